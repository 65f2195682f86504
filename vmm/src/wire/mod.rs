//! The protocol between the host and the guest's agent: many streams over one connection.
//!
//! The agent compiles these files too, so they use the standard library alone. A saved guest goes on
//! speaking the version that it booted with, which makes the protocol part of the format.

mod account;
mod errand;
mod fields;
mod frame;
pub mod fuse;
mod job;
pub mod locks;
mod message;
mod mux;
mod splice;

pub use account::Account;
pub use errand::{ERRAND_PROGRAM, Entry, Finding, Usage};
pub use frame::{PAYLOAD_BYTES_MAX, malformed};
pub use job::{JOBS_MAX, JobInfo};
pub use message::{Command, JobInput, Message, Request, Tag, WindowSize};
pub use mux::{Control, Event, Mux, Side, Stream};

/// Rises with each change that an older agent, or the FUSE state in its kernel, would not survive.
pub const VERSION: u8 = 1;

/// What an agent can do beyond the first one, as bits. A saved guest keeps the agent that it booted with,
/// which dies on a request that it does not know.
pub mod ability {
    /// Jobs, errands, and a choice of user.
    pub const JOBS: u64 = 1;
    /// Connections to its ports.
    pub const PORTS: u64 = 2;
    /// Its programs need no proxy to reach a host.
    pub const NETWORK: u64 = 4;
}

/// The vsock port that the agent dials.
pub const VSOCK_PORT: u32 = 52;

/// Where the agent offers the egress proxy.
pub const PROXY_ADDRESS: &str = "127.0.0.1:3128";

/// Where it puts the proxy's authority, in memory.
pub const CERTIFICATE: &str = "/dev/ramet/ca.pem";

/// Settings that have apt trust that authority, for which it has no variable.
pub const APT_CONFIG: &str = "/dev/ramet/apt.conf";

/// The agent's first words on the console: the hypervisor can run a kernel.
pub const BANNER: &str = "ramet: the agent is running";
