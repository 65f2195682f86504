//! The requests about what a file holds, its attributes, and the space that is left for it.

use fuser::{FileAttr, WriteFlags};
use ramet_store::{Error as StoreError, Intent, Space};

use super::adapter::{Adapter, BLOCK_BYTES};
use crate::edit::Piece;
use crate::tree::distance;
use crate::view::{NodeId, Notice};
use crate::{Error, Result, SetInode};

const BLOCK: u64 = BLOCK_BYTES as u64;

/// The most that one request copies, so that its answer fits 32 bits.
const MAX_COPY_BYTES: u64 = 1 << 30;

/// Access control lists live under this prefix. Storing one without enforcing it would be a lie,
/// and `cp -p` would skip its `chmod`.
const SYSTEM_XATTR_PREFIX: &[u8] = b"system.";

fn check_xattr_name(name: &[u8]) -> Result<()> {
    if name.starts_with(SYSTEM_XATTR_PREFIX) { Err(Error::NotSupported) } else { Ok(()) }
}

impl Adapter {
    pub fn write_data(
        &self,
        id: NodeId,
        offset: u64,
        data: &[u8],
        how: WriteFlags,
        open_flags: i32,
    ) -> Result<()> {
        // The kernel's idea of where the file ends may be behind another view's write.
        let appends =
            open_flags & libc::O_APPEND != 0 && !how.contains(WriteFlags::FUSE_WRITE_CACHE);
        let (placed, mode_changed) = self.edit(id, Intent::Grow, |edit, node| {
            let placed = if appends { edit.tree().inode(node.ino)?.size } else { offset };
            edit.write(node.ino, placed, data)?;
            Ok((
                placed,
                edit.drop_privileges(node.ino, how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID))?,
            ))
        })?;
        self.view
            .notices
            .push((placed != offset).then(|| Notice::Data(id, placed.min(offset)..u64::MAX)));
        self.view.notices.push(mode_changed.then_some(Notice::Attributes(id)));
        Ok(())
    }

    pub fn attributes(&self, id: NodeId) -> Result<FileAttr> {
        if self.view.is_listing(id) {
            return Ok(self.identity.listing(id));
        }
        self.inspect(id, |tree, ino| {
            Ok(self.identity.attributes(id, &tree.find_inode(ino)?.ok_or(Error::Stale)?))
        })
    }

    pub fn space(&self, id: NodeId) -> Result<Space> {
        let store = self.workspaces.store();
        Ok(match (self.view.is_listing(id), self.view.volume_of(id)) {
            (false, _) => self.view.node(id)?.files.volume().space(),
            (true, Some(volume)) => store.volume_by_id(volume)?.space(),
            (true, None) => store.space(),
        }?)
    }

    pub fn set_attributes(
        &self,
        id: NodeId,
        size: Option<u64>,
        set: &SetInode,
        drop_setuid: bool,
    ) -> Result<FileAttr> {
        // Cutting a file is a way out of a full disk, and so is making a folder writable in order
        // to empty it. No size or mode takes any space.
        let intent = if size.is_some() || set.mode.is_some() { Intent::Free } else { Intent::Grow };
        self.edit(id, intent, |edit, node| {
            if let Some(size) = size {
                edit.truncate(node.ino, size)?;
            }
            if drop_setuid || size.is_some() || set.uid.or(set.gid).is_some() {
                edit.drop_privileges(node.ino, drop_setuid)?;
            }
            Ok(self.identity.attributes(id, &edit.set(node.ino, set)?))
        })
    }

    /// Space cannot be reserved in a log, so allocating only lengthens the file, as a write of zeros would.
    pub fn allocate(&self, id: NodeId, offset: u64, len: u64, mode: i32) -> Result<()> {
        let clears = match mode & !libc::FALLOC_FL_KEEP_SIZE {
            0 => false,
            libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE => true,
            _ => return Err(Error::NotSupported),
        };
        self.edit(id, if clears { Intent::Free } else { Intent::Grow }, |edit, node| {
            let end = offset.saturating_add(len);
            let size = edit.tree().inode(node.ino)?.size;
            if mode & libc::FALLOC_FL_KEEP_SIZE == 0 && end > size {
                edit.truncate(node.ino, end)?;
                let start = offset.max(size);
                let first = start..end.min(start.next_multiple_of(BLOCK));
                for part in [first.end.max(end / BLOCK * BLOCK)..end, first] {
                    edit.write(node.ino, part.start, &vec![0; distance(part.start, part.end)])?;
                }
            }
            if clears { edit.punch(node.ino, offset, len) } else { Ok(()) }
        })
    }

    /// The next data or hole, by whole blocks; none at or past the end of the file.
    pub fn seek(&self, id: NodeId, offset: i64, whence: i32) -> Result<Option<u64>> {
        self.inspect(id, |tree, ino| {
            let size = tree.inode(ino)?.size;
            let Some(mut offset) = u64::try_from(offset).ok().filter(|offset| *offset < size)
            else {
                return Ok(None);
            };
            let mut ranges = tree.data_ranges(ino, offset / BLOCK * BLOCK).map(|range| {
                range.map(|range| range.start / BLOCK * BLOCK..range.end.next_multiple_of(BLOCK))
            });
            match whence {
                libc::SEEK_DATA => {
                    Ok(ranges.next().transpose()?.map(|range| range.start.max(offset)))
                }
                libc::SEEK_HOLE => {
                    while let Some(range) =
                        ranges.next().transpose()?.filter(|range| range.start <= offset)
                    {
                        offset = range.end;
                    }
                    Ok(Some(offset.min(size)))
                }
                _ => Err(Error::Invalid("an unknown way to seek")),
            }
        })
    }

    pub fn copy(
        &self,
        from: NodeId,
        from_offset: u64,
        to: NodeId,
        to_offset: u64,
        len: u64,
    ) -> Result<u64> {
        let (source, ino) = self.inspect(from, |tree, ino| Ok((tree.clone(), ino)))?;
        let len = len.min(MAX_COPY_BYTES).min(source.inode(ino)?.size.saturating_sub(from_offset));
        let (target, mut done) = (self.view.node(to)?.files.clone(), 0);
        while done < len {
            let (range, offset) =
                (from_offset + done..from_offset + len, to_offset.saturating_add(done));
            match Piece::fetch(&source, ino, range, &target.tree()?).and_then(|piece| {
                self.edit(to, Intent::Grow, |edit, node| piece.put(edit, node.ino, offset))
            }) {
                Ok(copied @ 1..) => done += copied,
                Err(error) if done == 0 => return Err(error),
                _ => break,
            }
        }
        Ok(done)
    }

    pub fn sync(&self, id: NodeId) -> Result<()> {
        if self.view.is_listing(id) {
            return Ok(());
        }
        let node = self.view.node(id)?;
        node.files.sync()?;
        // The branch may have been lost to another host and taken back, without what was written.
        if node.files.volume().waits_for_remote() { node.check() } else { Ok(()) }
    }

    /// The sync that ends a write. It never gives `EINTR`, after which the caller would write again.
    pub fn sync_written(&self, id: NodeId) -> Result<()> {
        self.sync(id).map_err(|error| match error {
            Error::Store(cause @ StoreError::Interrupted) => {
                StoreError::Remote(cause.to_string()).into()
            }
            other => other,
        })
    }

    pub fn xattr(&self, id: NodeId, name: &[u8]) -> Result<Vec<u8>> {
        check_xattr_name(name)?;
        let value = if self.view.is_listing(id) {
            None
        } else {
            self.inspect(id, |tree, ino| tree.xattr(ino, name))?
        };
        value.ok_or(Error::NoAttribute)
    }

    /// Each name with a NUL after it.
    pub fn xattr_names(&self, id: NodeId) -> Result<Vec<u8>> {
        let names = if self.view.is_listing(id) {
            Vec::new()
        } else {
            self.inspect(id, |tree, ino| tree.xattr_names(ino))?
        };
        Ok(names.into_iter().flat_map(|name| name.into_iter().chain([0])).collect())
    }

    pub fn put_xattr(&self, id: NodeId, name: &[u8], value: &[u8], flags: i32) -> Result<()> {
        check_xattr_name(name)?;
        self.edit(id, Intent::Grow, |edit, node| match edit.tree().xattr(node.ino, name)? {
            Some(_) if flags & libc::XATTR_CREATE != 0 => Err(Error::Exists),
            None if flags & libc::XATTR_REPLACE != 0 => Err(Error::NoAttribute),
            _ => edit.set_xattr(node.ino, name, value),
        })
    }
}
