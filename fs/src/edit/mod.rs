//! Changing a branch's files. All of one [`Edit`] is one record of the log: whole or absent.
//!
//! An inode that ends an edit with no name is freed in that same record, unless something holds
//! it. Then it becomes an orphan, and goes when the last hold does, or after a crash.

mod attributes;
mod batch;
mod data;
mod names;
mod notes;
mod piece;

use ramet_store::{Timestamp, Transaction};

pub(crate) use self::batch::{Batch, XATTRS_AT_ONCE};
pub use self::names::Rename;
pub(crate) use self::piece::Piece;
use crate::keys::{Key, Part};
use crate::view::Change;
use crate::{Files, Ino, Inode, NewInode, Result, Tree, Version};

/// A set of changes to one branch, which [`Files::edit`] makes real all at once.
///
/// A method that fails on its arguments has changed nothing, so the edit may go on.
pub struct Edit<'a> {
    transaction: Transaction<'a>,
    files: &'a Files,
    now: Timestamp,
    /// What other views must be told.
    changes: Vec<Change>,
    /// The inodes that may have no name when the edit ends.
    nameless: Vec<Ino>,
}

impl<'a> Edit<'a> {
    pub(crate) fn new(transaction: Transaction<'a>, files: &'a Files) -> Self {
        Self {
            transaction,
            files,
            now: files.volume().now(),
            changes: Vec::new(),
            nameless: Vec::new(),
        }
    }

    /// The files as this edit has them so far. Do not keep it past the edit.
    pub fn tree(&self) -> Tree {
        Tree((*self.transaction).clone())
    }

    /// The time that this edit's changes get.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Whether a caller that batches many changes should end this edit and begin another.
    pub fn is_large(&self) -> bool {
        self.transaction.is_large()
    }

    /// Sets or removes a key that no view caches.
    pub(crate) fn set_value(&mut self, key: &Key, value: Option<&[u8]>) -> Result<()> {
        Ok(match value {
            Some(bytes) => self.transaction.put(key, bytes),
            None => self.transaction.delete(key),
        }?)
    }

    fn put_inode(&mut self, ino: Ino, inode: &Inode) -> Result<()> {
        Ok(self.transaction.put(&Key::new(ino, Part::Inode), &inode.encode())?)
    }

    /// Stores an inode whose attributes have changed.
    fn update_inode(&mut self, ino: Ino, inode: &mut Inode) -> Result<()> {
        inode.ctime = self.now;
        self.changes.push(Change::Attributes(ino));
        self.put_inode(ino, inode)
    }

    fn new_inode(&self, new: &NewInode) -> Inode {
        Inode::new(new, self.now, Version::next(self.files.volume()))
    }

    /// Gives an empty tree its roots.
    pub(crate) fn create_roots(&mut self) -> Result<()> {
        for (ino, mode) in [(Ino::ROOT, 0o755), (Ino::MACHINE, 0o700)] {
            if self.tree().find_inode(ino)?.is_none() {
                self.put_inode(
                    ino,
                    &Inode { links: 2, ..self.new_inode(&NewInode::directory(mode)) },
                )?;
            }
        }
        Ok(())
    }

    /// Has an orphan freed when the edit ends, unless something holds it then.
    pub(crate) fn reap(&mut self, orphan: Ino) {
        self.nameless.push(orphan);
    }

    pub(crate) fn commit(mut self) -> Result<()> {
        // These reads may wait for a bucket, so they come before the lock.
        let mut nameless = Vec::new();
        for ino in std::mem::take(&mut self.nameless) {
            let tree = self.tree();
            if tree.find_inode(ino)?.is_some_and(|inode| inode.links == 0) {
                nameless.push((ino, tree.is_orphan(ino)?));
            }
        }
        // While this is locked no view can come to hold an inode, or miss one of the changes.
        let holds = self.files.holds().lock();
        for (ino, was_orphan) in nameless {
            let is_held = holds.is_held(ino);
            match (was_orphan, is_held) {
                (false, true) => self.transaction.put(&Key::orphan(ino), &[])?,
                (true, false) => self.transaction.delete(&Key::orphan(ino))?,
                _ => {}
            }
            if !is_held {
                self.transaction
                    .delete_range(&Key::new(ino, Part::Inode), &Key::after_inode(ino))?;
            }
        }
        self.transaction.commit()?;
        holds.announce(self.files.actor(), &self.changes);
        Ok(())
    }
}
