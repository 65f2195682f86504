//! Who may write when space is short.
//!
//! New data needs room on the disk, a whole ballast and a quota that is not used up; before it is
//! refused, gc gets one try. A change that frees space needs only enough ballast to be flushed.

use std::sync::atomic::Ordering;

use super::Volume;
use crate::{Error, Result, Space, waiting};

const QUOTA_PROPERTY: &str = "quota";

/// What a change does to the space that a volume takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// It may add data, so a full disk or a quota refuses it.
    Grow,
    /// It saves what exists only in memory, such as a guest's. A full disk refuses it, and a quota does not.
    Save,
    /// It removes data, so it may use the space that is held back.
    Free,
}

impl Volume {
    /// The space that the volume's data takes on disk, dead or alive.
    pub fn stored_bytes(&self) -> u64 {
        self.nodes.log.segments.stored_bytes().saturating_sub(self.nodes.log.progress().spare_bytes)
    }

    /// The most that [`Self::stored_bytes`] may reach.
    pub fn quota(&self) -> Option<u64> {
        Some(self.quota.load(Ordering::Relaxed)).filter(|quota| *quota != u64::MAX)
    }

    /// Sets or lifts the quota, durably.
    pub fn set_quota(&self, quota: Option<u64>) -> Result<()> {
        let result =
            self.set_property(QUOTA_PROPERTY, quota.map(|bytes| bytes.to_le_bytes().into()));
        self.load_quota();
        result
    }

    pub(super) fn load_quota(&self) {
        let table = self.table.lock();
        let stored = table.properties.get(QUOTA_PROPERTY).and_then(|bytes| bytes.first_chunk());
        self.quota
            .store(stored.map_or(u64::MAX, |bytes| u64::from_le_bytes(*bytes)), Ordering::Relaxed);
    }

    /// The volume as a file system: what it takes, and what the disk and the quota still allow.
    pub fn space(&self) -> Result<Space> {
        let used = self.stored_bytes();
        let on_disk = self.shared.space()?.free + self.nodes.log.progress().spare_bytes;
        let free = on_disk.min(self.quota().map_or(u64::MAX, |quota| quota.saturating_sub(used)));
        Ok(Space { total: used + free, free })
    }

    /// Lets a transaction begin, or says why not.
    pub(crate) fn admit(&self, intent: Intent) -> Result<()> {
        match intent {
            Intent::Grow => {
                self.keep_pace_with_gc()?;
                self.check_quota()?;
                self.check_disk()?;
            }
            Intent::Save => self.check_disk()?,
            Intent::Free => self.check_ballast()?,
        }
        self.keep_up()
    }

    /// Lets a change of refs begin. It takes too little space to count against a quota, and
    /// deleting a ref is the last way out of a full disk.
    pub(crate) fn admit_ref_change(&self, intent: Intent) -> Result<()> {
        match intent {
            Intent::Grow | Intent::Save => self.check_disk().and_then(|()| self.keep_up()),
            Intent::Free => self.nodes.log.write_full_group(),
        }
    }

    /// Records, replaced nodes and the padding of syncs die without any data being dropped.
    fn may_hold_garbage(&self) -> bool {
        self.backlog.dropped_bytes() > 0
            || self.uncollected_bytes() >= self.shared.tuning.group_bytes.into()
    }

    fn check_quota(&self) -> Result<()> {
        let Some(limit) = self.quota() else { return Ok(()) };
        if self.stored_bytes() >= limit && (self.may_hold_garbage() || self.collecting.is_locked())
        {
            // A gc takes long, and may need the bucket.
            waiting::check()?;
            self.collect_if(|| self.may_hold_garbage())?;
        }
        match self.stored_bytes() < limit {
            true => Ok(()),
            false => Err(Error::Quota { volume: self.name.clone(), limit }),
        }
    }

    fn check_disk(&self) -> Result<()> {
        self.with_reclaim(|| match self.shared.ballast.refill() {
            true => self.nodes.log.reserve(self.shared.tuning.group_bytes as usize),
            false => Err(Error::NoSpace),
        })
    }

    fn check_ballast(&self) -> Result<()> {
        let ballast = &self.shared.ballast;
        self.with_reclaim(|| {
            let flush_bytes = || self.nodes.dirty_count() * self.shared.tuning.leaf_bytes as u64;
            match ballast.refill()
                || ballast.held_bytes() >= flush_bytes() + 4 * ballast.step_bytes()
            {
                true => Ok(()),
                false => Err(Error::NoSpace),
            }
        })
    }

    /// Tries `check` again after gc has been through each volume that may hold dead data.
    fn with_reclaim(&self, check: impl Fn() -> Result<()>) -> Result<()> {
        match check() {
            Err(Error::NoSpace) => {}
            result => return result,
        }
        waiting::check()?;
        for volume in self.shared.open_volumes() {
            if let Err(error) = volume.collect_if(|| volume.may_hold_garbage()) {
                tracing::warn!(volume = volume.name(), %error, "gc could not make room");
            }
        }
        match (check(), self.shared.link.get()) {
            (Err(Error::NoSpace), Some(link)) => {
                link.make_room()?;
                check()
            }
            (result, _) => result,
        }
    }
}
