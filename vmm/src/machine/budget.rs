//! The memory that running guests may have together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result};

pub struct Budget {
    limit_mib: u64,
    taken_mib: Arc<AtomicU64>,
}

/// One guest's part, until it is dropped.
pub struct Allowance(u64, Arc<AtomicU64>);

impl Budget {
    /// By default, all of the host's memory.
    pub fn new(limit_bytes: Option<u64>) -> Self {
        let host = rustix::system::sysinfo();
        let limit_bytes = limit_bytes.unwrap_or(host.totalram * u64::from(host.mem_unit));
        Self { limit_mib: limit_bytes >> 20, taken_mib: Arc::default() }
    }

    pub fn take(&self, memory_mib: u32) -> Result<Allowance> {
        let (wanted, limit) = (u64::from(memory_mib), self.limit_mib);
        let earlier = self.taken_mib.fetch_add(wanted, Ordering::SeqCst);
        let allowance = Allowance(wanted, self.taken_mib.clone());
        if earlier + wanted <= limit {
            return Ok(allowance);
        }
        Err(Error::refused(
            format!(
                "its {wanted} MiB do not fit: running guests have {earlier} MiB, and the limit is {limit} MiB"
            ),
            "suspend another with `ramet vm suspend`, or start the daemon with a higher --guest-memory",
        ))
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0, Ordering::SeqCst);
    }
}
