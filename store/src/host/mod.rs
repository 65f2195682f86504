//! All that the store takes from the machine, behind traits so that a simulator can stand in.

mod clock;
mod disk;
mod local;

use std::sync::Arc;

pub use clock::{Clock, SystemClock, Timestamp};
pub use disk::{Disk, DiskFile, Space};
pub(crate) use disk::{TEMPORARY_SUFFIX, publish};
pub use local::LocalDisk;

/// A source of ids that must not collide.
pub trait Random: Send + Sync {
    /// 64 fresh bits.
    fn next(&self) -> u64;
}

/// Bits from the kernel's generator, by way of the standard library's hash keys.
pub struct SystemRandom;

impl Random for SystemRandom {
    fn next(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
    }
}

/// Disk, clock and randomness.
#[derive(Clone)]
#[allow(missing_docs, reason = "the traits are described")]
pub struct Host {
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
}

impl Host {
    /// The real machine.
    pub fn system() -> Self {
        Self {
            disk: Arc::new(LocalDisk),
            clock: Arc::new(SystemClock),
            random: Arc::new(SystemRandom),
        }
    }
}
