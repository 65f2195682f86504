//! The log: a volume's only home for data, tree nodes and records.
//!
//! A chain of segments holds groups. An append joins the open group in memory and gets its final
//! address at once; the group is written when it is full or someone syncs.

pub(crate) mod container;
pub(crate) mod group;
mod head;
mod scan;
mod segment;
mod segments;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};

use self::head::Head;
pub(crate) use self::scan::Tail;
pub(crate) use self::segments::{Holder, OpenFiles, Segments};
use crate::address::{Address, BLOCK_BYTES, Position};
use crate::ballast::Ballast;
use crate::remote::Mirror;
use crate::{Error, Intent, Result, Tuning};

pub(crate) struct Log {
    pub segments: Segments,
    /// What a bucket holds of this log and of other hosts' logs.
    pub mirror: Mirror,
    /// The id of this opening.
    pub writer: u64,
    tuning: Tuning,
    ballast: Arc<Ballast>,
    head: Mutex<Head>,
    /// Taken before `head` by whoever syncs, so that all who wait meanwhile share the next sync.
    syncing: Mutex<()>,
    /// A copy of the head's start, never ahead of it: bytes before it are in a file.
    written: AtomicU64,
}

/// How far the log has come in this opening.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub appended_bytes: u64,
    pub unsynced_bytes: u64,
    /// Reserved on disk and not used yet.
    pub spare_bytes: u64,
}

/// The locked head, which tells readers how far it got when it is let go.
struct Locked<'a>(MutexGuard<'a, Head>, &'a AtomicU64);

impl Deref for Locked<'_> {
    type Target = Head;

    fn deref(&self) -> &Head {
        &self.0
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Head {
        &mut self.0
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.1.store(self.0.start.position().0, Ordering::Release);
    }
}

impl Log {
    /// Continues a log that is durable up to `end`.
    pub fn new(
        segments: Segments,
        mirror: Mirror,
        end: Address,
        writer: u64,
        tuning: Tuning,
        ballast: Arc<Ballast>,
    ) -> Self {
        let (head, written) =
            (Mutex::new(Head::new(writer, end)), AtomicU64::new(end.position().0));
        Self { segments, mirror, writer, tuning, ballast, head, syncing: Mutex::new(()), written }
    }

    fn lock(&self) -> Locked<'_> {
        Locked(self.head.lock(), &self.written)
    }

    /// Locks the head, with room for `len` more bytes in its open group.
    fn lock_with_room(&self, len: usize, intent: Intent) -> Result<Locked<'_>> {
        let mut head = self.lock();
        let mut make_room = || head.make_room(len, &self.segments, &self.tuning);
        match intent {
            Intent::Grow | Intent::Save => make_room()?,
            Intent::Free => self.ballast.spend_on(make_room)?,
        }
        Ok(head)
    }

    /// Reserves space for `len` bytes ahead of their appends.
    pub fn reserve(&self, len: usize) -> Result<()> {
        self.lock_with_room(len, Intent::Grow).map(drop)
    }

    /// Appends file data. A block or more is aligned, so that its blocks can be punched one by one.
    pub fn append_data(&self, data: &[u8], intent: Intent) -> Result<Address> {
        self.append_payload(data, data.len() >= BLOCK_BYTES, intent)
    }

    /// Appends a tree node. A flush frees memory and leads to gc, so it may spend the ballast.
    pub fn append_node(&self, node: &[u8]) -> Result<Address> {
        self.append_payload(node, false, Intent::Free)
    }

    /// Makes sure that the next payload shares no block with the last.
    pub fn skip_to_next_block(&self) -> Result<()> {
        self.append_payload(&[], true, Intent::Free).map(drop)
    }

    fn append_payload(&self, payload: &[u8], aligned: bool, intent: Intent) -> Result<Address> {
        self.write_full_group()?;
        let mut head = self.lock_with_room(payload.len(), intent)?;
        let offset = head.group.push_payload(payload, aligned);
        Ok(head.start.plus(offset))
    }

    /// Appends data at `end`, if that is where the open group's last payload ends.
    pub fn continue_data(&self, end: Address, data: &[u8]) -> bool {
        let mut head = self.lock();
        let adjoins = !head.group.is_empty()
            && head.start.plus(head.group.payload_end()) == end
            && head.group.content_bytes() < self.tuning.group_bytes as usize
            && head.stopped.is_none()
            && head.fits(data.len());
        if adjoins {
            head.group.push_payload(data, false);
        }
        adjoins
    }

    /// Appends one record, given in parts.
    pub fn append_record(&self, parts: &[&[u8]], intent: Intent) -> Result<()> {
        let len = parts.iter().map(|part| part.len()).sum::<usize>();
        self.lock_with_room(len + 10, intent)?.group.push_record(parts);
        Ok(())
    }

    /// Writes the open group if it is full. Whoever appends calls this first, holding no lock.
    pub fn write_full_group(&self) -> Result<()> {
        let mut head = self.lock();
        if head.group.content_bytes() >= self.tuning.group_bytes as usize {
            head.write_group()?;
        }
        Ok(())
    }

    /// Ends the open group; all that is appended later lies at or after the address returned.
    pub fn cut(&self) -> Result<Address> {
        let mut head = self.lock();
        head.write_pending()?;
        Ok(head.start)
    }

    /// Starts a new segment, so that the present one can be repacked.
    pub fn start_segment(&self) -> Result<()> {
        self.lock().start_segment(0, &self.segments)
    }

    /// A position at or before every later append.
    pub fn written(&self) -> Position {
        Position(self.written.load(Ordering::Acquire))
    }

    pub fn progress(&self) -> Progress {
        let head = self.head.lock();
        let appended_bytes = head.written_bytes + head.group.content_bytes() as u64;
        let unsynced_bytes = appended_bytes - head.synced_bytes;
        Progress { appended_bytes, unsynced_bytes, spare_bytes: head.spare_bytes().into() }
    }

    /// Makes all earlier appends durable.
    pub fn sync(&self) -> Result<()> {
        // An open group is covered by any sync that gets past what is written now.
        let target = {
            let head = self.head.lock();
            head.written_bytes + u64::from(!head.group.is_empty())
        };
        let _turn = self.syncing.lock();
        let mut head = self.lock();
        if head.synced_bytes >= target {
            return Ok(());
        }
        head.write_pending()?;
        head.prepare_small_syncs();
        let (file, position, bytes) =
            (head.file.clone(), head.start.position(), head.written_bytes);
        drop(head);
        let result = file.ok_or(Error::Gone)?.sync();
        let mut head = self.lock();
        result.map_err(|error| head.stop(&error))?;
        head.synced = head.synced.max(position);
        head.synced_bytes = head.synced_bytes.max(bytes);
        Ok(())
    }

    /// On an idle log, writes down that its last records were synced, so that damage to them is
    /// never taken for a torn tail.
    pub fn attest(&self) -> Result<()> {
        let mut head = self.lock();
        if head.group.is_empty() && head.unattested.is_some_and(|end| end <= head.synced) {
            match head.make_room(0, &self.segments, &self.tuning) {
                Err(Error::NoSpace | Error::OutOfDescriptors) => return Ok(()),
                result => result?,
            }
            head.write_group()?;
        }
        Ok(())
    }

    /// Lets go of the head's file if it is synced. False if it does not.
    pub fn rest(&self) -> bool {
        let _turn = self.syncing.lock();
        self.lock().rest()
    }

    /// Fails once the log is stopped.
    pub fn check(&self) -> Result<()> {
        self.head.lock().check()
    }

    /// Refuses all further writes, and returns the error that they get.
    pub fn stop(&self, cause: &Error) -> Error {
        self.lock().stop(cause)
    }

    /// Stops the log and lets go of its files.
    pub fn close(&self, why: &str) {
        let mut head = self.lock();
        (head.stopped, head.file) = (Some(why.into()), None);
        self.segments.close();
    }

    /// Reads bytes that pass `check`: from this host's files, else from a lender or the bucket.
    pub fn read(
        &self,
        address: Address,
        out: &mut [u8],
        check: impl Fn(&[u8]) -> Result<()>,
    ) -> Result<()> {
        match self.read_local(address, out).and_then(|()| check(out)) {
            Err(_) if self.mirror.loans.any() && !self.segments.contains(address.segment) => {
                self.mirror.read_borrowed(address, out, &check)
            }
            Err(_) if self.mirror.may_hold(address) => self.mirror.read(address, out, &check),
            result => result,
        }
    }

    /// Reads appended bytes, unverified.
    pub fn read_local(&self, address: Address, out: &mut [u8]) -> Result<()> {
        if address.segment.writer == self.writer && address.position() >= self.written() {
            let head = self.head.lock();
            if address.segment == head.start.segment && address.offset >= head.start.offset {
                let bytes = head.group.payload(address.offset - head.start.offset, out.len());
                let missing = || Error::damaged(format!("nothing is stored at {address}"));
                out.copy_from_slice(bytes.ok_or_else(missing)?);
                return Ok(());
            }
        }
        self.segments.holder(address.segment)?.read(address, out)
    }
}
