//! Leases, which keep a ref from expiring under a running command. They do not stand against a deletion by name.

use std::time::Duration;

use ramet_store::Timestamp;

use crate::Files;

/// How long a ref outlives the command under which its time ran out: enough to promote it, or to give it more.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Leases {
    count: usize,
    grace_ends: Timestamp,
}

/// Its ref does not expire until this is dropped.
pub struct Lease(Files);

impl Files {
    /// Keeps the ref from expiring.
    pub fn lease(&self) -> Lease {
        self.holds().lock().leases.count += 1;
        Lease(self.clone())
    }

    /// Whether the ref's time is up, and no lease puts that off.
    pub fn has_expired(&self) -> bool {
        self.time_is_up() && !self.is_leased()
    }

    pub(crate) fn is_leased(&self) -> bool {
        let now = self.volume().now();
        let leases = &self.holds().lock().leases;
        leases.count > 0 || now < leases.grace_ends
    }

    fn time_is_up(&self) -> bool {
        let expires = self.reference().info().ok().and_then(|info| info.expires);
        expires.is_some_and(|expires| expires <= self.volume().now())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let grace_ends = self.0.time_is_up().then(|| self.0.volume().now().after(GRACE));
        let leases = &mut self.0.holds().lock().leases;
        leases.count -= 1;
        leases.grace_ends = grace_ends.unwrap_or(leases.grace_ends);
    }
}
