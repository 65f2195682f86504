//! The files that hold a volume's segments.
//!
//! - A segment is in one file: as it was written (`ID.log`, perhaps with holes), or repacked (`ID.pack`).
//! - A reader keeps its file open, so replacing or removing the file never disturbs it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use quick_cache::sync::Cache;

use super::container::{Codec, Container, Packer, Sink};
use super::segment;
use crate::address::{Address, SegmentId};
use crate::host::{Disk, DiskFile, TEMPORARY_SUFFIX, publish};
use crate::{Error, Result};

const MAX_OPEN_FILES: usize = 4096;

/// The segments that are open for reading, of all volumes together.
pub(crate) struct OpenFiles {
    holders: Cache<(u64, SegmentId), Holder>,
    next_owner: AtomicU64,
}

impl Default for OpenFiles {
    fn default() -> Self {
        let holders = Cache::new(crate::descriptor_share(8, MAX_OPEN_FILES));
        Self { holders, next_owner: AtomicU64::new(0) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Written,
    Packed,
}

#[derive(Clone, Copy)]
struct Listed {
    form: Form,
    stored_bytes: u64,
}

/// An open segment.
#[derive(Clone)]
pub(crate) enum Holder {
    Written(Arc<dyn DiskFile>),
    Packed(Arc<Container>),
}

pub(crate) struct Segments {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    /// Held to open a file, so that `open_files` never gains one that has been replaced.
    listed: RwLock<BTreeMap<SegmentId, Listed>>,
    open_files: Arc<OpenFiles>,
    /// Tells these segments from others among the open files.
    owner: u64,
    stored_bytes: AtomicU64,
}

fn file_name(id: SegmentId, form: Form) -> String {
    format!("{id}.{}", if form == Form::Written { "log" } else { "pack" })
}

impl Holder {
    pub fn read(&self, address: Address, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Written(file) => Ok(file.read_at(address.offset.into(), out)?),
            Self::Packed(container) => container.read(address, out),
        }
    }
}

impl Drop for Segments {
    fn drop(&mut self) {
        self.close();
    }
}

impl Segments {
    /// Lists the directory, and clears away what an interrupted step left in it.
    pub fn open(
        disk: Arc<dyn Disk>,
        open_files: Arc<OpenFiles>,
        directory: PathBuf,
    ) -> Result<Self> {
        // A killed daemon may have left names that are not durable yet.
        disk.sync_dir(&directory)?;
        let names = disk.list(&directory)?;
        let segments = Self {
            disk,
            directory,
            listed: RwLock::default(),
            owner: open_files.next_owner.fetch_add(1, Ordering::Relaxed),
            open_files,
            stored_bytes: AtomicU64::new(0),
        };
        for name in names {
            let path = segments.directory.join(&name);
            let (id, form) = match name.split_once('.') {
                _ if name.ends_with(TEMPORARY_SUFFIX) => {
                    segments.disk.remove(&path)?;
                    continue;
                }
                Some((id, "log")) => (SegmentId::parse(id), Form::Written),
                Some((id, "pack")) => (SegmentId::parse(id), Form::Packed),
                _ => continue,
            };
            // "log" sorts before "pack", so a finished container takes the place of its source.
            if let Some(id) = id {
                segments.install(id, form, segments.disk.open(&path)?.allocated()?)?;
            }
        }
        Ok(segments)
    }

    pub fn ids(&self) -> Vec<SegmentId> {
        self.listed.read().keys().copied().collect()
    }

    pub fn contains(&self, id: SegmentId) -> bool {
        self.listed.read().contains_key(&id)
    }

    /// The space that each file takes, oldest first.
    pub fn sizes(&self) -> Vec<(SegmentId, u64)> {
        self.listed.read().iter().map(|(id, listed)| (*id, listed.stored_bytes)).collect()
    }

    /// The space that all files take.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes.load(Ordering::Relaxed)
    }

    pub fn holder(&self, id: SegmentId) -> Result<Holder> {
        if let Some(holder) = self.open_files.holders.get(&(self.owner, id)) {
            return Ok(holder);
        }
        let listed = self.listed.read();
        let form =
            listed.get(&id).ok_or_else(|| Error::damaged(format!("segment {id} is missing")))?.form;
        let file = self.disk.open(&self.directory.join(file_name(id, form)))?;
        let holder = match form {
            Form::Written => Holder::Written(file),
            Form::Packed => Holder::Packed(Arc::new(Container::open(file)?)),
        };
        self.open_files.holders.insert((self.owner, id), holder.clone());
        Ok(holder)
    }

    /// Makes the file of a new segment, with `bytes` reserved.
    pub fn create(
        &self,
        id: SegmentId,
        previous_end: Option<Address>,
        bytes: u32,
    ) -> Result<Arc<dyn DiskFile>> {
        let file = publish(&*self.disk, &self.directory, &file_name(id, Form::Written), |file| {
            file.allocate(0, bytes.into())?;
            segment::write_header(file, id, previous_end)
        })?;
        self.install(id, Form::Written, bytes.into())?;
        Ok(file)
    }

    /// Replaces a segment's file with a container that `fill` writes.
    pub fn repack(
        &self,
        id: SegmentId,
        fill: impl FnOnce(&mut Packer) -> Result<()>,
    ) -> Result<()> {
        let file = publish(&*self.disk, &self.directory, &file_name(id, Form::Packed), |file| {
            let mut packer = Packer::new(Sink::File(file), Codec::Raw);
            fill(&mut packer)?;
            packer.finish().map(drop)
        })?;
        self.install(id, Form::Packed, file.allocated()?)
    }

    /// Takes note that a segment's file has grown or been punched.
    pub fn measure(&self, id: SegmentId, file: &dyn DiskFile) -> Result<()> {
        let bytes = file.allocated()?;
        if let Some(listed) = self.listed.write().get_mut(&id) {
            self.account(std::mem::replace(&mut listed.stored_bytes, bytes), bytes);
        }
        Ok(())
    }

    pub fn remove(&self, id: SegmentId) -> Result<()> {
        self.relist(id, None)
    }

    fn install(&self, id: SegmentId, form: Form, stored_bytes: u64) -> Result<()> {
        self.relist(id, Some(Listed { form, stored_bytes }))
    }

    fn relist(&self, id: SegmentId, new: Option<Listed>) -> Result<()> {
        let mut listed = self.listed.write();
        let old = match new {
            Some(new) => listed.insert(id, new),
            None => listed.remove(&id),
        };
        let closed = self.close_file(id);
        self.account(old.map_or(0, |old| old.stored_bytes), new.map_or(0, |new| new.stored_bytes));
        // Freeing a file's blocks takes a while, so it waits until the lock is gone.
        drop(listed);
        drop(closed);
        match old {
            Some(old) if new.is_none_or(|new| new.form != old.form) => {
                Ok(self.disk.remove(&self.directory.join(file_name(id, old.form)))?)
            }
            _ => Ok(()),
        }
    }

    fn account(&self, old_bytes: u64, new_bytes: u64) {
        self.stored_bytes.fetch_add(new_bytes.wrapping_sub(old_bytes), Ordering::Relaxed);
    }

    /// Lets go of every file, so that removing the directory frees its space.
    pub fn close(&self) {
        let mut listed = self.listed.write();
        std::mem::take(&mut *listed).into_keys().for_each(|id| drop(self.close_file(id)));
    }

    /// Lets go of every file until it is next read.
    pub fn close_files(&self) {
        self.ids().into_iter().for_each(|id| drop(self.close_file(id)));
    }

    fn close_file(&self, id: SegmentId) -> Option<Holder> {
        self.open_files.holders.remove(&(self.owner, id)).map(|(_, holder)| holder)
    }

    /// Has the next reads come from the disk, a container's index too.
    pub fn forget_caches(&self) -> Result<()> {
        for id in self.ids() {
            let listed = self.listed.read();
            if let Some(Listed { form, .. }) = listed.get(&id) {
                match self.disk.open(&self.directory.join(file_name(id, *form))) {
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                    file => file?.forget_cache()?,
                }
            }
            self.close_file(id);
        }
        Ok(())
    }

    pub fn sync_names(&self) -> Result<()> {
        Ok(self.disk.sync_dir(&self.directory)?)
    }
}
