//! The head of the log: the segment and the group that are being filled.
//!
//! - Space is reserved before anything is accepted, so writing a group cannot meet a full disk.
//! - A segment is synced before its successor is made.
//! - After a failed write or sync the head is stopped for good.

use std::sync::Arc;

use parking_lot::Mutex;

use super::group::OpenGroup;
use super::segments::{Holder, Segments};
use crate::address::{Address, BLOCK, Position, SegmentId};
use crate::codec::len32;
use crate::host::DiskFile;
use crate::{Error, Result, Tuning};

/// A sync of at most this much is small, and has the disk prepare this much room for more like it.
const SMALL_SYNC_BYTES: u64 = 32 << 10;
const PREPARED_BYTES: u32 = 512 << 10;

/// The file of the segment that is being filled.
pub(super) struct HeadFile {
    file: Arc<dyn DiskFile>,
    /// The kernel reports a failure to one sync only, so syncs take turns and remember it.
    sync_failed: Mutex<bool>,
}

impl HeadFile {
    fn new(file: Arc<dyn DiskFile>) -> Arc<Self> {
        Arc::new(Self { file, sync_failed: Mutex::new(false) })
    }

    pub fn sync(&self) -> Result<()> {
        let mut failed = self.sync_failed.lock();
        if *failed {
            return Err(Error::Stopped("an earlier sync failed".into()));
        }
        crate::timed!("store", "sync");
        self.file.sync().inspect_err(|_| *failed = true).map_err(Error::Io)
    }
}

pub(super) struct Head {
    writer: u64,
    /// None until the first write of this opening, which starts a new segment, and while the head rests.
    pub file: Option<Arc<HeadFile>>,
    is_resting: bool,
    /// Where the open group begins.
    pub start: Address,
    pub group: OpenGroup,
    /// The length of the file.
    reserved: u32,
    /// The end of the room that is prepared for small syncs.
    prepared: Position,
    pub synced: Position,
    /// The end of the last group with records, while no header says that it was synced.
    pub unattested: Option<Position>,
    /// The size of all groups written in this opening, and of those among them that are synced.
    pub written_bytes: u64,
    pub synced_bytes: u64,
    pub stopped: Option<String>,
}

impl Head {
    pub fn new(writer: u64, end: Address) -> Self {
        Self {
            writer,
            file: None,
            is_resting: false,
            start: end,
            group: OpenGroup::default(),
            reserved: end.offset,
            prepared: end.position(),
            synced: end.position(),
            unattested: None,
            written_bytes: 0,
            synced_bytes: 0,
            stopped: None,
        }
    }

    pub fn check(&self) -> Result<()> {
        self.stopped.clone().map_or(Ok(()), |cause| Err(Error::Stopped(cause)))
    }

    pub fn stop(&mut self, cause: &Error) -> Error {
        if self.stopped.is_none() {
            tracing::error!(%cause, "the log takes no more writes");
        }
        Error::Stopped(self.stopped.get_or_insert_with(|| cause.to_string()).clone())
    }

    /// Lets go of the file if all is synced, so that no failure of a write can go unheard. False if it does not.
    pub fn rest(&mut self) -> bool {
        let is_clean = self.group.is_empty() && self.synced_bytes == self.written_bytes;
        let rests = is_clean && self.file.take().is_some();
        self.is_resting |= rests;
        rests
    }

    /// Reserved and not yet spoken for.
    pub fn spare_bytes(&self) -> u32 {
        (self.reserved - self.start.offset).saturating_sub(len32(self.group.content_bytes()))
    }

    /// Whether the open group can take `more` bytes as it is.
    pub fn fits(&self, more: usize) -> bool {
        self.start.offset.saturating_add(self.group.disk_bytes_with(more)) <= self.reserved
    }

    /// Makes sure that `more` bytes can join the open group, which may be a new one afterwards.
    pub fn make_room(&mut self, more: usize, segments: &Segments, tuning: &Tuning) -> Result<()> {
        self.check()?;
        if self.is_resting {
            let Holder::Written(file) = segments.holder(self.start.segment)? else {
                return self.start_segment(more, segments);
            };
            (self.file, self.is_resting) = (Some(HeadFile::new(file)), false);
        }
        if self.fits(more) {
            return Ok(());
        }
        let needed = self.start.offset.saturating_add(self.group.disk_bytes_with(more));
        let is_fresh = self.start.offset == BLOCK && self.group.is_empty();
        let head = self.file.as_ref().filter(|_| needed <= tuning.segment_bytes || is_fresh);
        let Some(head) = head else { return self.start_segment(more, segments) };

        // The file doubles, so that a small volume stays small; a disk that is nearly full gives
        // just what is needed.
        let step = self.reserved.min(tuning.growth_bytes);
        let ample = (self.reserved + step).min(tuning.segment_bytes).max(needed);
        let grow = |to: u32| {
            head.file.allocate(self.reserved.into(), (to - self.reserved).into()).map(|()| to)
        };
        self.reserved = grow(ample).or_else(|_| grow(needed))?;
        segments.measure(self.start.segment, &*head.file)
    }

    /// Ends the present segment, and starts one with room for `more` bytes.
    pub fn start_segment(&mut self, more: usize, segments: &Segments) -> Result<()> {
        self.write_pending()?;
        if let Some(file) = self.file.clone() {
            file.sync().map_err(|error| self.stop(&error))?;
            (self.synced, self.synced_bytes) = (self.start.position(), self.written_bytes);
        }
        let limit = Error::Limit { what: "the number of segments", limit: u32::MAX.into() };
        let id = SegmentId {
            number: self.start.segment.number.checked_add(1).ok_or(limit)?,
            writer: self.writer,
        };
        let reserved = BLOCK + self.group.disk_bytes_with(more);
        let file = match segments.create(id, Some(self.start), reserved) {
            Ok(file) => file,
            Err(passing @ (Error::NoSpace | Error::OutOfDescriptors)) => return Err(passing),
            // The new segment may exist, and then the old one must not grow.
            Err(error) => return Err(self.stop(&error)),
        };
        (self.file, self.is_resting) = (Some(HeadFile::new(file)), false);
        (self.start, self.reserved, self.unattested) = (id.at(BLOCK), reserved, None);
        Ok(())
    }

    /// Before a sync, with no open group: if the sync is small, makes the next ones cheaper.
    pub fn prepare_small_syncs(&mut self) {
        let is_small = self.written_bytes - self.synced_bytes <= SMALL_SYNC_BYTES;
        if let Some(head) = &self.file
            && is_small
            && self.prepared <= self.start.position()
        {
            let len = PREPARED_BYTES.min(self.reserved - self.start.offset);
            head.file.expect_small_syncs(self.start.offset.into(), len as usize);
            self.prepared = self.start.plus(len).position();
        }
    }

    pub fn write_pending(&mut self) -> Result<()> {
        if self.group.is_empty() { self.check() } else { self.write_group() }
    }

    /// Writes the open group, even an empty one. There must be room for it.
    pub fn write_group(&mut self) -> Result<()> {
        self.check()?;
        let head = self.file.as_ref().ok_or(Error::Gone)?;
        let bytes = self.group.finish(self.start, self.synced);
        let len = len32(bytes.len());
        if let Err(error) = head.file.write_at(self.start.offset.into(), bytes) {
            // The group stays in memory, so that what it holds can still be read.
            return Err(self.stop(&Error::Io(error)));
        }
        self.start = self.start.plus(len);
        self.written_bytes += u64::from(len);
        self.unattested = match self.group.has_records() {
            true => Some(self.start.position()),
            false => self.unattested.filter(|end| *end > self.synced),
        };
        self.group.clear();
        Ok(())
    }
}
