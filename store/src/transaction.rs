//! A transaction: changes to a private copy of a branch's tree, which one record makes real.
//!
//! All that can fail (loading nodes, finding space) happens before the record is appended. What
//! follows is the swap of a pointer, so memory and log cannot come to disagree.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::codec::Writer;
use crate::record::{Edit, MAX_RECORD_BYTES, Record};
use crate::refs::NO_FLOOR;
use crate::tree::{BYTES_TAG, EXTENT_TAG, FOREIGN_TAG, check_entry, data_size};
use crate::{Data, Entry, Error, Extent, Intent, MAX_EXTENT_BYTES, RefLock, Result, Snapshot};

/// An extent grows no further than this, since each step logs all its checksums again.
const MAX_GROWN_BYTES: usize = 128 << 10;
/// From here on, a caller that batches should commit.
const LARGE_RECORD_BYTES: usize = 256 << 10;
const LARGE_DATA_BYTES: u64 = 4 << 20;

/// The one open set of changes to a branch. Dropping it discards them.
///
/// It reads as a [`Snapshot`] that includes its own changes. A clone of that snapshot is safe from
/// gc only while the transaction lasts.
pub struct Transaction<'a> {
    writing: Writing<'a>,
    working: Snapshot,
    edits: Vec<u8>,
    intent: Intent,
    /// The size of the extents that were put, and of the data that was written for them.
    put_bytes: u64,
    written_bytes: u64,
    /// An edit failed half-way, so `working` is not what `edits` says.
    broken: bool,
}

/// The branch's lock. Until it goes, gc keeps the data that the transaction has written.
struct Writing<'a>(RefLock<'a>);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.branch.slot.floor.store(NO_FLOOR, Ordering::SeqCst);
    }
}

impl Deref for Transaction<'_> {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.working
    }
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(lock: RefLock<'a>, intent: Intent) -> Result<Self> {
        let working = lock.branch.snapshot()?;
        let edits = Vec::with_capacity(512);
        Ok(Self {
            writing: Writing(lock),
            working,
            edits,
            intent,
            put_bytes: 0,
            written_bytes: 0,
            broken: false,
        })
    }

    /// Whether a caller that batches many changes should commit now.
    pub fn is_large(&self) -> bool {
        self.edits.len() >= LARGE_RECORD_BYTES || self.written_bytes >= LARGE_DATA_BYTES
    }

    fn edit(&mut self, edit: Edit) -> Result<()> {
        edit.encode(&mut self.edits);
        let applied = match self.edits.len() {
            ..MAX_RECORD_BYTES => edit.apply(&mut self.working.tree, &self.working.nodes),
            _ => Err(Error::Limit {
                what: "the bytes of one atomic change",
                limit: MAX_RECORD_BYTES as u64,
            }),
        };
        if applied.is_err() {
            self.working.tree = Arc::unwrap_or_clone(self.working.pin.clone());
            self.broken = true;
        }
        applied
    }

    fn put_tagged(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        check_entry(key, value)?;
        self.put_bytes = self.put_bytes.wrapping_add(data_size(value));
        self.edit(Edit::Put { key, value })
    }

    /// Sets a key to plain bytes.
    pub fn put(&mut self, key: &[u8], bytes: &[u8]) -> Result<()> {
        self.put_tagged(key, Vec::with_capacity(1 + bytes.len()).u8(BYTES_TAG).raw(bytes))
    }

    /// Sets a key to an extent: one just written, or one from a snapshot of this volume that the
    /// caller keeps until the commit.
    pub fn put_extent(&mut self, key: &[u8], extent: &Extent) -> Result<()> {
        let mut value = Vec::with_capacity(64);
        extent.encode(value.u8(EXTENT_TAG));
        self.put_tagged(key, &value)
    }

    /// As [`Self::put_extent`], for an extent of either kind.
    pub fn put_data(&mut self, key: &[u8], data: &Data) -> Result<()> {
        match data {
            Data::Own(extent) => self.put_extent(key, extent),
            Data::Foreign(foreign) => {
                let mut value = vec![FOREIGN_TAG];
                foreign.encode(&mut value);
                self.put_tagged(key, &value)
            }
        }
    }

    /// Copies an entry, whatever its value is, from a snapshot that the caller keeps until the commit.
    pub fn put_entry(&mut self, entry: &Entry) -> Result<()> {
        self.put_tagged(entry.key(), entry.tagged())
    }

    /// As [`Self::put_entry`], under another key.
    pub fn put_entry_as(&mut self, key: &[u8], entry: &Entry) -> Result<()> {
        self.put_tagged(key, entry.tagged())
    }

    /// Removes a key, if it is there.
    pub fn delete(&mut self, key: &[u8]) -> Result<()> {
        self.edit(Edit::Delete { key })
    }

    /// Removes the keys from `start` up to, but without, `end`.
    pub fn delete_range(&mut self, start: &[u8], end: &[u8]) -> Result<()> {
        self.edit(Edit::DeleteRange { start, end })
    }

    /// Appends data to the log: at least one byte, at most [`MAX_EXTENT_BYTES`].
    pub fn write(&mut self, data: &[u8]) -> Result<Extent> {
        if data.is_empty() || data.len() > MAX_EXTENT_BYTES {
            return Err(Error::Limit {
                what: "an extent's length",
                limit: MAX_EXTENT_BYTES as u64,
            });
        }
        self.protect_writes();
        let address = self.working.nodes.log.append_data(data, self.intent)?;
        self.written_bytes += data.len() as u64;
        Ok(Extent::new(address, data))
    }

    /// Writes `data` right behind `extent` and returns both as one, if the log has not moved on.
    /// This keeps a file that is written in small pieces from needing an extent for each.
    pub fn continue_extent(&mut self, extent: &Extent, data: &[u8]) -> Option<Extent> {
        let end = extent.end().filter(|_| extent.size() + data.len() <= MAX_GROWN_BYTES)?;
        self.protect_writes();
        self.working.nodes.log.continue_data(end, data).then(|| {
            self.written_bytes += data.len() as u64;
            self.put_bytes = self.put_bytes.wrapping_sub(extent.size() as u64);
            let mut grown = extent.clone();
            grown.grow(data);
            grown
        })
    }

    fn protect_writes(&self) {
        let floor = &self.writing.0.branch.slot.floor;
        floor.fetch_min(self.working.nodes.log.written().0, Ordering::SeqCst);
    }

    /// Makes the changes visible, all at once. They are durable after the next sync.
    pub fn commit(self) -> Result<()> {
        let Self { writing, working, edits, intent, put_bytes, broken, .. } = self;
        if broken {
            return Err(Error::refused(
                "a step of this change failed",
                "try the whole change again",
            ));
        }
        if edits.is_empty() {
            return Ok(());
        }
        let Snapshot { tree, pin, .. } = working;
        let dropped_bytes =
            pin.data_bytes().wrapping_add(put_bytes).saturating_sub(tree.data_bytes());
        drop(pin);

        let (volume, id) = (writing.0.branch.volume(), writing.0.branch.id());
        let mut table = volume.table.lock();
        table.row(id)?;
        table.check_open()?;
        let prefix = Record::edits_prefix(id, volume.next_number.load(Ordering::Relaxed));
        volume.nodes.log.append_record(&[&prefix, &edits], intent)?;
        let replaced = table.set_root(id, tree);
        volume.backlog.add_record(prefix.len() + edits.len());
        // A removal frees nodes even where it drops no data.
        volume.backlog.add_dropped(dropped_bytes + u64::from(intent == Intent::Free));
        drop(table);
        drop(replaced);
        Ok(())
    }
}
