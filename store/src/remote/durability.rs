//! Whether a sync waits for the bucket.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::{Ref, Result, Volume};

const DURABILITY_PROPERTY: &str = "durability";

impl Volume {
    /// Whether each sync by a user waits for the bucket.
    pub fn waits_for_remote(&self) -> bool {
        self.shared.link.get().is_some() && self.property(DURABILITY_PROPERTY).is_some()
    }

    /// Sets that, durably, for this host.
    pub fn set_waits_for_remote(&self, waits: bool) -> Result<()> {
        if waits {
            self.nodes.log.mirror.link()?;
        }
        self.set_property(DURABILITY_PROPERTY, waits.then(|| b"remote".into()))
    }

    /// Makes every earlier change as durable as the volume asks. It must not be called with a lock
    /// of a ref.
    pub fn sync_as_asked(self: &Arc<Self>) -> Result<()> {
        self.sync()?;
        if self.waits_for_remote() { self.publish() } else { Ok(()) }
    }
}

impl Ref {
    /// As [`Volume::sync_as_asked`]. Where that waits for the bucket, this also fails if the bucket
    /// has this ref's changes only under another name, because another host has the ref or its name.
    pub fn sync_as_asked(&self) -> Result<()> {
        self.volume().sync_as_asked()?;
        if !self.volume().waits_for_remote() {
            return Ok(());
        }
        self.info()?;
        match self.slot.has_lost_changes.load(Ordering::SeqCst) {
            true => self.check_writable(),
            false => Ok(()),
        }
    }
}
