//! The work that a volume owes: syncs, flushes and gc.
//!
//! Background threads do it early. A writer that outruns them does it itself, which is all the
//! back-pressure there is, and lets the store run with no threads at all.

use std::sync::Weak;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Volume;
use crate::tree::Tree;
use crate::{Result, waiting};

/// How far overwrites may run ahead of gc in a small volume.
const MIN_CHURN_BYTES: u64 = 128 << 20;

#[derive(Default)]
pub(crate) struct Backlog {
    /// Bytes of records that the catalog does not reflect.
    pub record_bytes: AtomicU64,
    /// The log's length when the last flush began, and when the last gc did.
    pub flushed_at: AtomicU64,
    pub collected_at: AtomicU64,
    /// An upper estimate of the data that has lost a reference since the last gc.
    pub dropped_bytes: AtomicU64,
    /// The trees that the last gc kept only for a snapshot's sake.
    pub spared: Mutex<Vec<Weak<Tree>>>,
}

impl Backlog {
    pub fn add_record(&self, bytes: usize) {
        self.record_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn add_dropped(&self, bytes: u64) {
        self.dropped_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn dropped_bytes(&self) -> u64 {
        let has_let_go = self.spared.lock().iter().any(|tree| tree.strong_count() == 0);
        self.dropped_bytes.load(Ordering::Relaxed) + u64::from(has_let_go)
    }
}

/// How near a bound the volume is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pressure {
    Low,
    Half,
    Full,
}

impl Pressure {
    fn of(used: u64, limit: u64) -> Self {
        match used {
            _ if used >= limit => Self::Full,
            _ if used >= limit / 2 => Self::Half,
            _ => Self::Low,
        }
    }
}

impl Volume {
    fn flush_pressure(&self, appended_bytes: u64) -> Pressure {
        let tuning = &self.shared.tuning;
        let log_bytes =
            appended_bytes.saturating_sub(self.backlog.flushed_at.load(Ordering::Relaxed));
        let record_bytes = self.backlog.record_bytes.load(Ordering::Relaxed);
        if record_bytes == 0 {
            return Pressure::Low;
        }
        Pressure::of(log_bytes, tuning.max_unflushed_bytes)
            .max(Pressure::of(record_bytes, tuning.max_unflushed_record_bytes))
            .max(Pressure::of(self.nodes.dirty_count(), tuning.max_dirty_nodes))
    }

    /// What has been appended since the last gc.
    pub(crate) fn uncollected_bytes(&self) -> u64 {
        self.log_bytes().saturating_sub(self.backlog.collected_at.load(Ordering::Relaxed))
    }

    /// By the data that has replaced other data and waits for gc. A deleted fork drops much, but appends nothing.
    fn churn_pressure(&self) -> Pressure {
        let dropped = self.backlog.dropped_bytes();
        if dropped < MIN_CHURN_BYTES / 2 {
            return Pressure::Low;
        }
        let limit = MIN_CHURN_BYTES.max(self.stored_bytes() / 10);
        Pressure::of(dropped.min(self.uncollected_bytes()), limit)
    }

    /// Whether gc should run without a rest, to keep up with overwrites.
    pub(crate) fn is_churning(&self) -> bool {
        self.churn_pressure() > Pressure::Low
    }

    /// Whether a flush should start now, without waiting for a quiet moment.
    pub(crate) fn wants_flush(&self) -> bool {
        self.flush_pressure(self.log_bytes()) > Pressure::Low
    }

    /// Has a writer that outruns a gc wait for its end.
    pub(super) fn keep_pace_with_gc(&self) -> Result<()> {
        let churn = self.churn_pressure();
        if churn == Pressure::Full {
            drop(waiting::lock(&self.collecting)?);
        }
        if churn > Pressure::Low {
            self.shared.wake_collector.raise();
        }
        Ok(())
    }

    /// Keeps unsynced and unflushed work within bounds. Called before each change, with no lock.
    pub(super) fn keep_up(&self) -> Result<()> {
        self.nodes.log.write_full_group()?;
        let progress = self.nodes.log.progress();
        match self.flush_pressure(progress.appended_bytes) {
            Pressure::Full => {
                return self.flush_if(|| self.flush_pressure(self.log_bytes()) == Pressure::Full);
            }
            Pressure::Half => self.shared.wake_flusher.raise(),
            Pressure::Low => {}
        }
        match Pressure::of(progress.unsynced_bytes, self.shared.tuning.max_unsynced_bytes) {
            Pressure::Full => self.sync()?,
            Pressure::Half => self.shared.wake_syncer.raise(),
            Pressure::Low => {}
        }
        Ok(())
    }
}
