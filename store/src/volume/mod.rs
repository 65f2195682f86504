//! A volume: one log, and the refs whose trees live in it.
//!
//! Locks are taken in this order: a branch's writer, `collecting`, `catalog`, `table`, the log's head.

mod backlog;
mod catalog;
mod recovery;
mod salvage;
mod space;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use self::backlog::Backlog;
use self::catalog::Catalog;
pub use self::salvage::Salvaged;
pub use self::space::Intent;
use crate::refs::{RefChange, Table};
use crate::store::Shared;
use crate::tree::Nodes;
use crate::{Result, Timestamp};

/// Names a volume for good: an id is never reused, as a name may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VolumeId(pub u64);

impl VolumeId {
    /// Parses `NAME.ID`, as a volume is listed in the store's directory and in the bucket.
    pub(crate) fn parse_with_name(text: &str) -> Option<(&str, Self)> {
        let (name, id) = text.split_once('.')?;
        Some((name, Self(u64::from_str_radix(id, 16).ok()?)))
    }
}

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One family of trees that share blocks.
pub struct Volume {
    id: VolumeId,
    name: String,
    pub(crate) shared: Arc<Shared>,
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) table: Mutex<Table>,
    /// Held for the whole of a flush.
    catalog: Mutex<Catalog>,
    /// Held for the whole of a gc.
    pub(crate) collecting: Mutex<()>,
    pub(crate) backlog: Backlog,
    pub(crate) next_number: AtomicU64,
    next_unique: AtomicU64,
    /// A copy of the property, for the hot path; `u64::MAX` is none.
    quota: AtomicU64,
}

impl Volume {
    /// Its id.
    pub fn id(&self) -> VolumeId {
        self.id
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The time by the store's clock.
    pub fn now(&self) -> Timestamp {
        self.shared.host.clock.now()
    }

    /// A number that no committed change to any ref of this volume has used. It never rolls back.
    pub fn next_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    /// An id that is never given again, not even after a crash that loses its first use.
    pub fn unique_id(&self) -> (u64, u64) {
        (self.nodes.log.writer, self.next_unique.fetch_add(1, Ordering::Relaxed))
    }

    /// Fails if a failed write or sync has stopped the volume.
    pub fn check_running(&self) -> Result<()> {
        self.nodes.log.check()
    }

    /// Makes every earlier change durable. Callers that overlap share one sync of the disk.
    pub fn sync(&self) -> Result<()> {
        self.nodes.log.sync()
    }

    /// On an idle volume, writes down that its last changes were synced, so that damage to them is
    /// never taken for a torn write. The next sync makes that durable.
    pub fn attest(&self) -> Result<()> {
        self.nodes.log.attest()
    }

    /// The bytes appended to the log since the volume was opened.
    pub fn log_bytes(&self) -> u64 {
        self.nodes.log.progress().appended_bytes
    }

    /// A setting of the volume. Settings belong to no ref, so they never fork or roll back.
    pub fn property(&self, name: &str) -> Option<Vec<u8>> {
        self.table.lock().properties.get(name).cloned()
    }

    /// Sets or clears a setting, durably.
    pub fn set_property(&self, name: &str, value: Option<Vec<u8>>) -> Result<()> {
        catalog::check_property(name, value.as_deref().unwrap_or_default())?;
        self.change_refs(Intent::Free, |plan| {
            plan.push(RefChange::Property { name: name.into(), value });
            Ok(())
        })
    }

    /// Ends all use of the volume, without a flush, and lets go of its files.
    pub(crate) fn close(&self, why: &str) {
        let (_collecting, _catalog) = (self.collecting.lock(), self.catalog.lock());
        self.table.lock().close();
        self.nodes.forget_cached();
        self.nodes.log.close(why);
    }
}
