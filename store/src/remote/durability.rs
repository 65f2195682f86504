//! Whether a sync waits for the bucket.

use std::sync::Arc;

use crate::{Result, Volume};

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
