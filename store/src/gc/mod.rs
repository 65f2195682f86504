//! Garbage collection, beside running writers.
//!
//! - Refs, snapshots and open transactions are captured in one step, and flushed into both slots
//!   of the anchor. Every later tree is made of those and of bytes after the floor.
//! - Marking reads those trees. Any error in it frees nothing.
//! - Sweeping changes files and never an address, so no tree is rewritten.

pub(crate) mod mark;
pub(crate) mod ranges;
mod sweep;

use std::sync::atomic::Ordering;

use self::sweep::Effort;
use crate::{Error, Result, Volume, waiting};

/// What one gc did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Collected {
    /// Given back to the disk.
    pub freed_bytes: u64,
    /// The data and nodes that refs and snapshots reach.
    pub live_bytes: u64,
    /// What the volume takes on disk now.
    pub stored_bytes: u64,
}

impl Volume {
    /// Frees the space of all that no ref and no snapshot reaches.
    pub fn collect(&self) -> Result<Collected> {
        self.collect_if(|| true)
    }

    /// Collects if that is still wanted once any other gc has ended.
    pub(crate) fn collect_if(&self, wanted: impl FnOnce() -> bool) -> Result<Collected> {
        self.collect_with(Effort::Thorough, wanted)
    }

    /// Frees what is cheap to free, and leaves the rest to a later gc.
    pub(crate) fn collect_quickly(&self) -> Result<Collected> {
        self.collect_with(Effort::Quick, || true).inspect(|_| self.backlog.add_dropped(1))
    }

    fn collect_with(&self, effort: Effort, wanted: impl FnOnce() -> bool) -> Result<Collected> {
        let _turn = waiting::lock(&self.collecting)?;
        if !wanted() {
            return Ok(Collected::default());
        }
        crate::timed!("store", "gc");
        let (log, tuning) = (&self.nodes.log, &self.shared.tuning);
        let (stored_before, appended_before) = (self.stored_bytes(), self.log_bytes());
        let dropped = self.backlog.dropped_bytes.swap(0, Ordering::Relaxed);
        let head_is_large = log.written().offset() > tuning.growth_bytes / 8;
        let result = self.mark_and_sweep(head_is_large, effort);
        let live_bytes = result.inspect_err(|_| self.backlog.add_dropped(dropped))?;
        self.shared.ballast.refill();

        let (stored_bytes, appended) = (self.stored_bytes(), self.log_bytes());
        self.backlog.collected_at.store(appended, Ordering::Relaxed);
        let freed_bytes =
            (stored_before + (appended - appended_before)).saturating_sub(stored_bytes);
        crate::metrics::GC_FREED_BYTES.add(freed_bytes);
        tracing::debug!(volume = self.name(), freed_bytes, live_bytes, stored_bytes, "collected");
        Ok(Collected { freed_bytes, live_bytes, stored_bytes })
    }

    /// Returns the bytes that are alive.
    fn mark_and_sweep(&self, head_is_large: bool, effort: Effort) -> Result<u64> {
        // The segment that is being filled cannot be repacked, so a large one is ended first.
        if head_is_large {
            match self.nodes.log.start_segment() {
                Ok(()) | Err(Error::NoSpace) => {}
                Err(error) => return Err(error),
            }
        }
        let roots = self.flush_roots()?;
        let live = self.mark_local(roots.trees.into_iter().chain(roots.catalogs).collect())?;
        sweep::sweep(&self.nodes.log, &live, roots.floor, &self.shared.tuning, effort)?;
        *self.backlog.spared.lock() = roots.pins;
        Ok(ranges::total_bytes(&live))
    }
}
