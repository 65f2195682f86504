//! Whether two files, each in a tree of its own, are the same.

use ramet_store::MAX_EXTENT_BYTES;

use super::{MAX_TEXT_BYTES, Node};
use crate::tree::distance;
use crate::{Ino, Inode, Kind, Result, Tree};

/// A file, a directory or anything else that a path names.
pub(crate) struct Item<'a> {
    pub tree: &'a Tree,
    pub ino: Ino,
    pub inode: Inode,
}

impl<'a> Item<'a> {
    pub fn new(tree: &'a Tree, ino: Ino) -> Result<Self> {
        Ok(Self { tree, ino, inode: tree.inode(ino)? })
    }

    pub fn at(tree: &'a Tree, node: Option<Node>) -> Result<Option<Self>> {
        node.map(|node| Self::new(tree, node.ino)).transpose()
    }

    /// What a regular file holds; none if it is binary.
    pub fn text(&self) -> Result<Option<Vec<u8>>> {
        if self.inode.kind != Kind::File || self.inode.size > MAX_TEXT_BYTES as u64 {
            return Ok(None);
        }
        Ok(Some(self.tree.read(self.ino, 0, MAX_TEXT_BYTES)?).filter(|text| !text.contains(&0)))
    }

    /// Whether a user would see no change. Times do not count, nor what is in a directory.
    pub fn is_same(&self, other: &Self) -> Result<bool> {
        Ok(self.has_same_attributes(other)? && self.has_same_content(other)?)
    }

    /// Whether it is the very same file, which nothing has touched but for its names.
    pub fn is_untouched(&self, other: &Self) -> Result<bool> {
        let (ours, theirs) = (&self.inode, &other.inode);
        let is_same_file = self.ino == other.ino
            && (ours.version, ours.mtime) == (theirs.version, theirs.mtime)
            && self.tree.object_metadata(self.ino)? == other.tree.object_metadata(other.ino)?;
        let are_directories = ours.is_directory() && theirs.is_directory();
        Ok((is_same_file || are_directories) && self.has_same_attributes(other)?)
    }

    pub fn has_same_attributes(&self, other: &Self) -> Result<bool> {
        let plain = |inode: &Inode| (inode.mode, inode.uid, inode.gid);
        Ok(plain(&self.inode) == plain(&other.inode)
            && self.xattrs()? == other.xattrs()?
            && self.marker()? == other.marker()?)
    }

    /// What S3 has stored under a directory's own key.
    pub fn marker(&self) -> Result<Option<Vec<u8>>> {
        if self.inode.is_directory() { self.tree.object_metadata(self.ino) } else { Ok(None) }
    }

    pub fn xattrs(&self) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let with_value = |name: Vec<u8>| {
            let value = self.tree.xattr(self.ino, &name)?.unwrap_or_default();
            Ok((name, value))
        };
        self.tree.xattr_names(self.ino)?.into_iter().map(with_value).collect()
    }

    pub fn has_same_content(&self, other: &Self) -> Result<bool> {
        let shape = |inode: &Inode| (inode.kind, inode.size, inode.device);
        Ok(match self.inode.kind {
            _ if shape(&self.inode) != shape(&other.inode) => false,
            Kind::File => {
                self.inode.version == other.inode.version || self.has_same_bytes(other)?
            }
            Kind::Symlink => self.tree.read_link(self.ino)? == other.tree.read_link(other.ino)?,
            _ => true,
        })
    }

    /// Reads neither the holes that both have, nor the extents that they share.
    fn has_same_bytes(&self, other: &Self) -> Result<bool> {
        let mut offset = 0;
        loop {
            let next_data = |item: &Self| -> Result<u64> {
                let range = item.tree.data_ranges(item.ino, offset).next().transpose()?;
                Ok(range.map_or(u64::MAX, |range| range.start))
            };
            let start = next_data(self)?.min(next_data(other)?);
            if start >= self.inode.size {
                return Ok(true);
            }
            offset = self.inode.size.min(start + MAX_EXTENT_BYTES as u64);
            let extents = |item: &Self| {
                let placed = item.tree.extents_in(item.ino, start..offset);
                placed
                    .map(|placed| placed.map(|placed| (placed.start, placed.extent)))
                    .collect::<Result<Vec<_>>>()
            };
            let bytes = |item: &Self| item.tree.read(item.ino, start, distance(start, offset));
            if extents(self)? == extents(other)? {
                continue;
            }
            match bytes(self).and_then(|ours| Ok(ours == bytes(other)?)) {
                Ok(true) => {}
                // Bytes that nobody can read any more are like no others.
                Err(error) if error.is_changed_upstream() => return Ok(false),
                result => return result,
            }
        }
    }
}

/// Applies a test of sameness to what may be absent. Two absences are the same.
pub(crate) fn both<'a>(
    a: Option<&Item<'a>>,
    b: Option<&Item<'a>>,
    test: impl FnOnce(&Item<'a>, &Item<'a>) -> Result<bool>,
) -> Result<bool> {
    match (a, b) {
        (Some(a), Some(b)) => test(a, b),
        (a, b) => Ok(a.is_none() && b.is_none()),
    }
}
