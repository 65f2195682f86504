//! What a guest boots from: a kernel, and an initramfs of its modules and the agent.

mod cpio;
mod kernel;
mod modules;

pub use kernel::Kernel;
pub(crate) use kernel::{has_pvh_entry, unpack_kernel};

use crate::{Error, Result};

const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));

/// Fails if this build has no guest agent.
pub fn check_agent() -> Result<()> {
    let hint = "install the static C library (libc6-dev or glibc-static), and build ramet again";
    AGENT
        .first()
        .map(drop)
        .ok_or_else(|| Error::missing("this build of ramet has no guest agent", hint))
}

/// The initramfs for a kernel whose [`Kernel::modules`] are given. The agent is always this build's.
pub fn initrd(modules: &[u8]) -> Result<Vec<u8>> {
    check_agent()?;
    let mut archive = cpio::Archive::default();
    archive.file("init", AGENT);
    Ok([modules, &archive.finish()].concat())
}
