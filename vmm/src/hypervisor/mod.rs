//! The two drivers, behind one small trait.
//!
//! A hypervisor runs in a directory of its own and is given relative paths only, so that a snapshot
//! names nothing of this host:
//!
//! | Path | What |
//! |---|---|
//! | `kernel`, `initrd` | for a boot |
//! | `files/disk` | the root disk |
//! | `files/memory` | the memory to restore, which never changes |
//! | `files/next-memory` | where Firecracker writes the pages that changed |

mod choice;
mod confinement;
mod directory;
mod firecracker;
mod jail;
mod process;
mod qemu;
mod tsc;

use std::fmt;
use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

pub use choice::Hypervisors;
pub use directory::Directory;
pub use process::Process;
use serde::{Deserialize, Serialize};

use crate::Result;

/// Which driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Driver {
    /// The production hypervisor. It needs KVM.
    Firecracker,
    /// QEMU's `microvm`, which also runs without KVM.
    Qemu,
}

impl fmt::Display for Driver {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Firecracker => "firecracker",
            Self::Qemu => "qemu",
        })
    }
}

/// What a snapshot depends on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The driver.
    pub driver: Driver,
    /// The hypervisor's version.
    pub version: String,
    /// The processor's model and a hash of its features; `None` under emulation.
    pub cpu: Option<String>,
    /// The version of Firecracker's snapshots, which even a patch release may raise.
    #[serde(default)]
    pub snapshots: Option<String>,
}

impl Identity {
    /// Whether a snapshot of `saved` loads here.
    pub fn restores(&self, saved: &Self) -> bool {
        let same_release = self.version.split('.').take(2).eq(saved.version.split('.').take(2));
        let formats = self.snapshots.as_ref().zip(saved.snapshots.as_ref());
        let same_format = formats.map_or(same_release, |(ours, theirs)| ours == theirs);
        self.driver == saved.driver && self.cpu == saved.cpu && same_format
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{} {} on {}",
            self.driver,
            self.version,
            self.cpu.as_deref().unwrap_or("an emulated CPU")
        )
    }
}

/// The virtual hardware of a machine.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Hardware {
    /// Its memory.
    pub memory_mib: u32,
    /// Its processors.
    pub cpus: u8,
}

/// How a guest begins.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// By booting this kernel, as it was given, with this initramfs.
    Boot {
        /// A `vmlinuz` or a `vmlinux`.
        kernel: &'a [u8],
        /// A cpio archive.
        initrd: &'a [u8],
    },
    /// From this device state, and `files/memory`.
    Restore(&'a [u8]),
}

/// A program that runs guests.
pub trait Hypervisor: Send + Sync {
    /// What its snapshots depend on.
    fn identity(&self) -> &Identity;

    /// What stands between a guest and the host, in words.
    fn isolation(&self) -> String;

    /// Starts a guest, paused, and returns the socket that its agent will arrive on.
    fn launch(
        &self,
        directory: &Directory,
        hardware: Hardware,
        origin: Origin,
    ) -> Result<(Box<dyn Vm>, UnixListener)>;
}

/// Takes runs of guest memory, by offset. A run may equal what is stored.
pub type PageSink<'a> = &'a mut dyn FnMut(u64, &[u8]) -> io::Result<()>;

/// A launched guest. Dropping it kills the hypervisor.
pub trait Vm: Send {
    /// The hypervisor's process.
    fn process(&self) -> &Arc<Process>;

    /// Stops the processors.
    fn pause(&mut self) -> Result<()>;

    /// Starts the processors.
    fn resume(&mut self) -> Result<()>;

    /// Brings the stored memory of a paused guest up to date, through `pages` or `files/next-memory`, and
    /// returns the device state. With `full` it trusts nothing of what earlier saves stored.
    fn save(&mut self, full: bool, pages: PageSink) -> Result<Vec<u8>>;

    /// Whether a save resets the agent's connection, so that it dials again.
    fn save_resets_channel(&self) -> bool;
}

/// The kernel's command line under either driver. A panic ends the hypervisor at once.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 pci=off i8042.noaux i8042.nomux i8042.dumbkbd \
    cryptomgr.notests random.trust_cpu=on";
