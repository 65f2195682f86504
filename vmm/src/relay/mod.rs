//! FUSE over a stream: a view of a ref for a kernel that is elsewhere, in a guest or across the network.

mod line;
mod pump;
mod server;
mod tether;
mod vetting;

pub(crate) use self::pump::{Far, Pump, Stage};
pub use self::server::{Terms, serve};
pub use self::tether::{Dial, Kernel, Tether};
