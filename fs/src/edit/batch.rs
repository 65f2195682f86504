//! Changes that are too many for one record, and files that come whole from another tree.

use ramet_store::Intent;

use super::Edit;
use crate::diff::compare::Item;
use crate::keys::{Key, Parsed, Part};
use crate::{Files, Ino, Inode, Result, SetInode};

/// So many extended attributes of the largest size fill half a record.
pub(crate) const XATTRS_AT_ONCE: usize = 64;

/// A series of edits, each as large as suits a record. Dropping it discards the last.
pub(crate) struct Batch<'a> {
    files: &'a Files,
    open: Option<Edit<'a>>,
}

impl<'a> Batch<'a> {
    pub fn new(files: &'a Files) -> Self {
        Self { files, open: None }
    }

    /// The edit for the next change. All earlier changes may be committed first.
    pub fn edit(&mut self) -> Result<&mut Edit<'a>> {
        if self.open.as_ref().is_some_and(Edit::is_large) {
            self.finish()?;
        }
        self.same_edit()
    }

    fn same_edit(&mut self) -> Result<&mut Edit<'a>> {
        let edit = match self.open.take() {
            Some(edit) => edit,
            None => Edit::new(self.files.reference().begin(Intent::Grow)?, self.files),
        };
        Ok(self.open.insert(edit))
    }

    /// Commits all changes so far, and lets other writers in.
    pub fn finish(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), Edit::commit)
    }

    /// Gives a free name to a copy of `item`, which is of this volume, with its times and extents
    /// and, if that is free too, its number. A directory arrives empty.
    ///
    /// A large file takes several records, so this is for a draft.
    pub fn graft(&mut self, item: &Item, directory: Ino, name: &[u8]) -> Result<Ino> {
        let edit = self.edit()?;
        let is_free = edit.tree().find_inode(item.ino)?.is_none();
        let ino = if is_free { item.ino } else { Ino::next(edit.files.volume()) };
        let links = if item.inode.is_directory() { 2 } else { 1 };
        edit.put_inode(ino, &Inode { links, ..item.inode.clone() })?;
        let parent = edit.tree().inode(directory)?;
        edit.attach(directory, parent, name, ino, item.inode.kind)?;
        for part in [Part::Xattr, Part::Extent, Part::Target, Part::Object] {
            for entry in item.tree.part(item.ino, part, &[]) {
                let entry = entry?;
                let key = Key::new(ino, part).bytes(Parsed::new(entry.key())?.rest);
                self.edit()?.transaction.put_entry_as(&key, &entry)?;
            }
        }
        Ok(ino)
    }

    /// Gives an inode the mode, the owner and the extended attributes of `item`, and returns the
    /// edit that has the last of that. It is the open one, up to [`XATTRS_AT_ONCE`] old and new ones.
    pub fn copy_attributes(&mut self, item: &Item, to: Ino) -> Result<&mut Edit<'a>> {
        let Inode { mode, uid, gid, .. } = item.inode;
        let set =
            SetInode { mode: Some(mode), uid: Some(uid), gid: Some(gid), ..SetInode::default() };
        let edit = self.same_edit()?;
        edit.set(to, &set)?;
        let old = edit.tree().xattr_names(to)?.into_iter().map(|name| (name, None));
        let new = item.xattrs()?.into_iter().map(|(name, value)| (name, Some(value)));
        for (index, (name, value)) in old.chain(new).enumerate() {
            let edit = if index < XATTRS_AT_ONCE { self.same_edit() } else { self.edit() }?;
            match value {
                Some(value) => edit.set_xattr(to, &name, &value)?,
                None => edit.remove_xattr(to, &name)?,
            }
        }
        self.same_edit()
    }
}
