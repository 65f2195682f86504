//! Making, naming, moving and removing inodes.

use ramet_store::codec::Writer;

use super::Edit;
use crate::keys::{Key, Part};
use crate::view::Change;
use crate::{
    Entry, Error, Ino, Inode, Kind, MAX_DEPTH, MAX_LINK_BYTES, NewInode, Result, SAVED_STATE, path,
};

const SETGID: u16 = 0o2000;

/// What a rename does when the new name is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rename {
    /// Removes what has the name.
    Replace,
    /// Fails.
    NoReplace,
    /// Swaps the two. The new name must be in use.
    Exchange,
}

impl Edit<'_> {
    /// Makes a file, a directory or a special file.
    pub fn create(&mut self, directory: Ino, name: &[u8], new: NewInode) -> Result<(Ino, Inode)> {
        if new.kind == Kind::Symlink {
            return Err(Error::Invalid("a symbolic link needs a target"));
        }
        self.create_named(directory, name, &new, 0)
    }

    /// The directory of this name, which is made as `new` if the name is free.
    pub(crate) fn ensure_directory(
        &mut self,
        parent: Ino,
        name: &[u8],
        new: NewInode,
    ) -> Result<Ino> {
        let found = self.tree().lookup(parent, name)?;
        match found {
            None => Ok(self.create(parent, name, new)?.0),
            Some(entry) if entry.kind == Kind::Directory => Ok(entry.ino),
            Some(_) => Err(Error::NotDirectory),
        }
    }

    /// As [`Self::ensure_directory`], for each name of a path from the root.
    pub(crate) fn ensure_path(&mut self, path: &[u8], new: NewInode) -> Result<Ino> {
        path::names(path)
            .try_fold(Ino::ROOT, |parent, name| self.ensure_directory(parent, name, new))
    }

    /// Makes a symbolic link; `new` gives its owner.
    pub fn symlink(
        &mut self,
        directory: Ino,
        name: &[u8],
        target: &[u8],
        new: NewInode,
    ) -> Result<(Ino, Inode)> {
        match target.len() {
            1..=MAX_LINK_BYTES if !target.contains(&0) => {}
            ..=MAX_LINK_BYTES => {
                return Err(Error::Invalid("a link's target is empty or holds a NUL"));
            }
            _ => return Err(Error::NameTooLong),
        }
        let new = NewInode { kind: Kind::Symlink, mode: 0o777, ..new };
        let (ino, inode) = self.create_named(directory, name, &new, target.len() as u64)?;
        self.transaction.put(&Key::new(ino, Part::Target), target)?;
        Ok((ino, inode))
    }

    fn create_named(
        &mut self,
        directory: Ino,
        name: &[u8],
        new: &NewInode,
        size: u64,
    ) -> Result<(Ino, Inode)> {
        let (parent, None) = self.place(directory, name)? else { return Err(Error::Exists) };
        let mut inode = Inode { size, links: 1, ..self.new_inode(&new.inside(&parent)) };
        if inode.is_directory() {
            if self.tree().ancestors(directory)?.len() >= MAX_DEPTH {
                return Err(Error::NameTooLong);
            }
            inode.links = 2;
        }
        let ino = Ino::next(self.files.volume());
        self.put_inode(ino, &inode)?;
        self.attach(directory, parent, name, ino, inode.kind)?;
        Ok((ino, inode))
    }

    /// Makes a regular file with no name. It is freed when the edit ends, unless it has one by then.
    pub fn create_nameless(&mut self, new: NewInode) -> Result<(Ino, Inode)> {
        if new.kind != Kind::File {
            return Err(Error::Invalid("only a regular file can be made without a name"));
        }
        let (ino, inode) = (Ino::next(self.files.volume()), self.new_inode(&new));
        self.put_inode(ino, &inode)?;
        self.nameless.push(ino);
        Ok((ino, inode))
    }

    /// Gives an inode one more name.
    pub fn link(&mut self, ino: Ino, directory: Ino, name: &[u8]) -> Result<Inode> {
        let mut inode = self.linkable(ino)?;
        let (parent, None) = self.place(directory, name)? else { return Err(Error::Exists) };
        if inode.links == 0 && self.tree().is_orphan(ino)? {
            self.transaction.delete(&Key::orphan(ino))?;
        }
        inode.links = inode.links.checked_add(1).ok_or(Error::NotPermitted)?;
        self.update_inode(ino, &mut inode)?;
        self.attach(directory, parent, name, ino, inode.kind)?;
        Ok(inode)
    }

    fn linkable(&self, ino: Ino) -> Result<Inode> {
        match self.tree().find_inode(ino)? {
            Some(inode) if inode.is_directory() => Err(Error::NotPermitted),
            Some(inode) if inode.links > 0 || self.nameless.contains(&ino) => Ok(inode),
            // A rollback may bring back an earlier state of a staged file, which must get no name.
            Some(inode) if self.files.holds().lock().is_held(ino) => Ok(inode),
            _ => Err(Error::Stale),
        }
    }

    /// Gives an inode a name, in place of anything but a directory that has it.
    pub fn replace(&mut self, ino: Ino, directory: Ino, name: &[u8]) -> Result<Inode> {
        self.linkable(ino)?;
        if self.place(directory, name)?.1.is_some() {
            self.unlink(directory, name)?;
        }
        self.link(ino, directory, name)
    }

    /// Removes a name of anything but a directory.
    pub fn unlink(&mut self, directory: Ino, name: &[u8]) -> Result<()> {
        self.remove(directory, name, false)
    }

    /// Has the machine boot cold.
    pub(crate) fn discard_saved_state(&mut self) -> Result<()> {
        SAVED_STATE.iter().try_for_each(|name| match self.unlink(Ino::MACHINE, name) {
            Err(Error::NotFound) => Ok(()),
            unlinked => unlinked,
        })
    }

    /// Removes an empty directory.
    pub fn remove_dir(&mut self, directory: Ino, name: &[u8]) -> Result<()> {
        self.remove(directory, name, true)
    }

    pub(crate) fn remove(&mut self, directory: Ino, name: &[u8], is_directory: bool) -> Result<()> {
        let (parent, Some(entry)) = self.place(directory, name)? else {
            return Err(Error::NotFound);
        };
        match (is_directory, entry.kind == Kind::Directory) {
            (true, false) => return Err(Error::NotDirectory),
            (false, true) => return Err(Error::IsDirectory),
            (true, true) if !self.tree().is_empty(entry.ino)? => return Err(Error::NotEmpty),
            _ => self.files.check_claim(entry.ino)?,
        }
        let mut inode = self.tree().inode(entry.ino)?;
        inode.links = if is_directory { 0 } else { inode.links.saturating_sub(1) };
        if inode.links == 0 {
            self.nameless.push(entry.ino);
        }
        self.update_inode(entry.ino, &mut inode)?;
        self.detach(directory, parent, &entry)
    }

    /// Moves a name.
    pub fn rename(
        &mut self,
        from: Ino,
        name: &[u8],
        to: Ino,
        new_name: &[u8],
        how: Rename,
    ) -> Result<()> {
        let source = self.place(from, name)?.1.ok_or(Error::NotFound)?;
        let target = self.place(to, new_name)?.1;
        match (&target, how) {
            (None, Rename::Exchange) => return Err(Error::NotFound),
            (Some(_), Rename::NoReplace) => return Err(Error::Exists),
            (Some(target), _) if target.ino == source.ino => return Ok(()),
            _ => {}
        }
        let swapped = target.as_ref().filter(|_| how == Rename::Exchange);
        for (moved, into) in [(Some(&source), to), (swapped, from)] {
            if let Some(moved) = moved.filter(|moved| moved.kind == Kind::Directory && from != to) {
                self.check_move(moved.ino, into)?;
            }
        }
        match swapped {
            Some(other) => self.detach(to, self.tree().inode(to)?, other)?,
            None if target.is_some() => {
                self.remove(to, new_name, source.kind == Kind::Directory)?
            }
            None => {}
        }
        self.detach(from, self.tree().inode(from)?, &source)?;
        // The name takes a place that has just become free, or a listing that renames as it goes would never end.
        let place = target.as_ref().or((from == to).then_some(&source)).map(|entry| entry.cookie);
        self.reattach(&source, to, new_name, place)?;
        swapped.map_or(Ok(()), |other| self.reattach(other, from, name, Some(source.cookie)))
    }

    fn reattach(
        &mut self,
        moved: &Entry,
        directory: Ino,
        name: &[u8],
        cookie: Option<u64>,
    ) -> Result<()> {
        self.attach_at(
            cookie,
            directory,
            self.tree().inode(directory)?,
            name,
            moved.ino,
            moved.kind,
        )?;
        if moved.kind == Kind::Directory {
            // A cached listing holds the old `..`.
            self.changes.push(Change::Data(moved.ino, 0..u64::MAX));
        }
        self.update_inode(moved.ino, &mut self.tree().inode(moved.ino)?)
    }

    /// Refuses to move a directory into itself, or to where any directory in it would be too deep.
    fn check_move(&self, moved: Ino, parent: Ino) -> Result<()> {
        let tree = self.tree();
        let ancestors = tree.ancestors(parent)?;
        if moved == parent || ancestors.iter().any(|(above, _)| *above == moved) {
            return Err(Error::Invalid("a directory cannot move into itself"));
        }
        let depth = ancestors.len() + 1;
        let mut pending =
            Vec::from_iter((depth > tree.ancestors(moved)?.len()).then_some((moved, depth)));
        while let Some((directory, depth)) = pending.pop() {
            if depth > MAX_DEPTH {
                return Err(Error::NameTooLong);
            }
            // Its links count the directories in it, so one that has only files is not listed.
            let count = tree.inode(directory)?.links.saturating_sub(2) as usize;
            let is_other =
                |entry: &Result<Entry>| matches!(entry, Ok(entry) if entry.kind != Kind::Directory);
            for entry in tree.entries(directory, b"").filter(|entry| !is_other(entry)).take(count) {
                pending.push((entry?.ino, depth + 1));
            }
        }
        Ok(())
    }

    /// The inode of a live directory, and what has a valid name in it.
    fn place(&self, directory: Ino, name: &[u8]) -> Result<(Inode, Option<Entry>)> {
        if matches!(name, b"" | b"." | b"..") || name.iter().any(|byte| matches!(byte, b'/' | 0)) {
            return Err(Error::Invalid("a name cannot be empty, `.` or `..`, or hold `/` or NUL"));
        }
        let tree = self.tree();
        match tree.inode(directory)? {
            parent if !parent.is_directory() => Err(Error::NotDirectory),
            parent if parent.links == 0 => Err(Error::NotFound),
            parent => Ok((parent, tree.lookup(directory, name)?)),
        }
    }

    /// Adds an entry at the end of a directory's listing.
    pub(super) fn attach(
        &mut self,
        directory: Ino,
        parent: Inode,
        name: &[u8],
        ino: Ino,
        kind: Kind,
    ) -> Result<()> {
        self.attach_at(None, directory, parent, name, ino, kind)
    }

    /// Writes an entry's three keys, and the change to its directory.
    fn attach_at(
        &mut self,
        cookie: Option<u64>,
        directory: Ino,
        mut parent: Inode,
        name: &[u8],
        ino: Ino,
        kind: Kind,
    ) -> Result<()> {
        let cookie = cookie.unwrap_or(parent.next_cookie);
        parent.next_cookie = parent.next_cookie.saturating_add(1);
        parent.links = parent.links.saturating_add(u32::from(kind == Kind::Directory));
        let mut value = Vec::with_capacity(16 + name.len());
        let shared = value.varint(ino.0).u8(kind as u8).len();
        self.transaction.put(&Key::entry(directory, name, kind), value.varint(cookie))?;
        value.truncate(shared);
        self.transaction.put(&Key::new(directory, Part::Cookie).number(cookie), value.raw(name))?;
        self.transaction.put(&Key::name(ino, directory, name), &[])?;
        self.touch_directory(directory, parent, name)
    }

    /// Undoes [`Self::attach`].
    fn detach(&mut self, directory: Ino, mut parent: Inode, entry: &Entry) -> Result<()> {
        parent.links = parent.links.saturating_sub(u32::from(entry.kind == Kind::Directory));
        self.transaction.delete(&Key::entry(directory, &entry.name, entry.kind))?;
        self.transaction.delete(&Key::new(directory, Part::Cookie).number(entry.cookie))?;
        self.transaction.delete(&Key::name(entry.ino, directory, &entry.name))?;
        if entry.kind != Kind::Directory {
            self.changes.push(Change::Unlinked(directory, entry.name.clone()));
        }
        self.touch_directory(directory, parent, &entry.name)
    }

    fn touch_directory(&mut self, directory: Ino, mut inode: Inode, name: &[u8]) -> Result<()> {
        (inode.mtime, inode.ctime) = (self.now, self.now);
        self.changes.push(Change::Entry(directory, name.into()));
        self.changes.push(Change::Data(directory, 0..u64::MAX));
        self.put_inode(directory, &inode)
    }
}

impl NewInode {
    /// As it is made in `parent`: a setgid directory hands down its group, and to directories its bit.
    pub(crate) fn inside(mut self, parent: &Inode) -> Self {
        if parent.mode & SETGID != 0 {
            self.gid = parent.gid;
            if self.kind == Kind::Directory {
                self.mode |= SETGID;
            }
        }
        self
    }
}
