//! The ballast: space held back so that a full disk can still delete, flush and collect.
//!
//! It is let go a little at a time, since any other process may take what becomes free. While it
//! is short, the store takes no new data.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::Result;
use crate::host::{Disk, DiskFile};

pub(crate) struct Ballast {
    file: Mutex<Arc<dyn DiskFile>>,
    held: AtomicU64,
    full: u64,
}

impl Ballast {
    pub fn open(disk: &dyn Disk, path: &Path, full: u64) -> Result<Self> {
        let file = disk.open(path).or_else(|_| disk.create(path))?;
        let held = AtomicU64::new(file.size()?.min(file.allocated()?));
        let ballast = Self { file: Mutex::new(file), held, full };
        ballast.refill();
        Ok(ballast)
    }

    pub fn held_bytes(&self) -> u64 {
        self.held.load(Ordering::Relaxed)
    }

    pub fn missing_bytes(&self) -> u64 {
        self.full.saturating_sub(self.held_bytes())
    }

    /// What one call of [`Self::release`] lets go.
    pub fn step_bytes(&self) -> u64 {
        self.full.div_ceil(32)
    }

    /// Takes back all the space that it can get; true if it is whole.
    pub fn refill(&self) -> bool {
        if self.missing_bytes() == 0 {
            return true;
        }
        let file = self.file.lock();
        while let step @ 1.. = self.step_bytes().min(self.missing_bytes()) {
            if file.allocate(self.held_bytes(), step).is_err() {
                return false;
            }
            self.held.fetch_add(step, Ordering::Relaxed);
        }
        true
    }

    /// Runs `attempt` until it finds the space that it needs or the ballast is spent.
    pub fn spend_on<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Err(crate::Error::NoSpace) if self.release()? => {}
                result => return result,
            }
        }
    }

    fn release(&self) -> Result<bool> {
        let file = self.file.lock();
        let held = self.held_bytes();
        let kept = held.saturating_sub(self.step_bytes());
        file.truncate(kept)?;
        self.held.store(kept, Ordering::Relaxed);
        // Some file systems hand out freed blocks only after a commit.
        file.sync()?;
        Ok(held > 0)
    }
}
