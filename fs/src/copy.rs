//! Copies a file or a folder into a live branch. Within a volume it shares extents.
//!
//! - A file that would replace a folder, or the reverse, is refused before anything changes.
//! - Each file appears whole, in place of the old one. One that is the same already is left alone.
//! - No data is read while an edit is open: it may come from a bucket, and writers would wait.

use std::collections::HashMap;

use ramet_store::Error as StoreError;

use crate::diff::Node;
use crate::diff::compare::Item;
use crate::diff::walk::{Place, walk};
use crate::edit::{Batch, Piece, XATTRS_AT_ONCE};
use crate::{
    Edit, Error, Files, Ino, Kind, NewInode, Result, SetInode, Staged, Tree, bucket, path,
};

const TARGET: usize = 0;
const SOURCE: usize = 1;

/// A larger file is filled under no name, in as many records as it needs.
const MAX_INLINE_BYTES: u64 = 256 << 10;

/// Where and how to copy.
#[derive(Clone, Debug, Default)]
pub struct CopyOptions {
    /// The path in the branch, as a user gave it: see [`lands_inside`]. Missing folders are made.
    pub to: Vec<u8>,
    /// The source's own name. Empty, `to` is the copy's path whatever is there.
    pub name: Vec<u8>,
    /// Removes from a folder what its source lacks.
    pub delete: bool,
    /// Keeps times of modification. Otherwise a copy is new, so that build tools notice it.
    pub preserve: bool,
    /// A file that replaces another takes that one's permission bits, as it has none of its own.
    pub keep_modes: bool,
}

/// What a copy did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Copied {
    /// The copy's path.
    pub path: Vec<u8>,
    /// Everything but directories, whether it had to be written or was the same already.
    pub files: u64,
    /// Their sizes.
    pub bytes: u64,
    /// What `delete` removed.
    pub removed: u64,
}

/// Whether a copy of `name` goes into the target `to`, and not in its place. That is as with `cp`,
/// but that a folder copied to a folder of its own name is laid over it, which restores it.
pub fn lands_inside(to: &[u8], to_is_folder: bool, name: &[u8], is_folder: bool) -> bool {
    let is_namesake = is_folder && path::split(to).1 == name;
    !name.is_empty() && (to.ends_with(b"/") || (to_is_folder && !is_namesake))
}

impl Tree {
    /// What a path from the root names, if anything.
    pub fn find(&self, path: &[u8]) -> Result<Option<Node>> {
        let (mut node, mut reached) = (Node::directory(Ino::ROOT), Vec::new());
        for name in path::names(&path::normalize(path)?) {
            if !node.is_directory() {
                return Err(self.no_folder(&reached, node)?);
            }
            let Some(entry) = self.lookup(node.ino, name)? else { return Ok(None) };
            (node, reached) = (Node::from(&entry), path::join(&reached, name));
        }
        Ok(Some(node))
    }

    /// Why a path cannot go on through `node`.
    fn no_folder(&self, path: &[u8], node: Node) -> Result<Error> {
        let path = path::display(path);
        let (why, hint) = match node.kind {
            Kind::Symlink => (
                format!(
                    "{path} is a symbolic link to {}",
                    path::display(&self.read_link(node.ino)?)
                ),
                "no link is followed here: name the folder that it points to",
            ),
            _ => (format!("{path} is a file, not a folder"), "no path can lead through it"),
        };
        Ok(StoreError::refused(why, hint).into())
    }
}

impl Files {
    /// Copies `top` and all that is beneath it from a tree of any volume, and commits.
    pub fn copy_from(&self, source: &Tree, top: Node, how: &CopyOptions) -> Result<Copied> {
        let target = self.tree()?;
        let mut to = path::normalize(&how.to)?;
        let to_is_folder = target.find(&to)?.is_some_and(Node::is_directory);
        if lands_inside(&how.to, to_is_folder, &how.name, top.is_directory()) {
            to = path::join(&to, &how.name);
        } else if !top.is_directory() && (to.is_empty() || how.to.ends_with(b"/")) {
            return Err(Error::Invalid("the target is a folder, so add the file's name to it"));
        }
        let places = walk([&target, source], [target.find(&to)?, Some(top)], None)?;
        let clash = |place: &&Place<2>| match place.nodes {
            [Some(old), Some(new)] => old.is_directory() != new.is_directory(),
            _ => false,
        };
        // Not even `delete` lets a file take the place of the folder that was named.
        if let Some(place) = places.iter().take(if how.delete { 1 } else { usize::MAX }).find(clash)
        {
            let (old, new) = match place.directory(TARGET) {
                Some(_) => ("folder", "file"),
                None => ("file", "folder"),
            };
            let path = path::display(&path::join(&to, &place.path_from(&places, 0)));
            let why = format!("{path} is a {old}, and a {new} would replace it");
            return Err(StoreError::refused(why, "remove it first, or copy to another path").into());
        }
        let copied = Copied { path: to, ..Copied::default() };
        let (batch, links) = (Batch::new(self), HashMap::new());
        let mut copier = Copier { files: self, target: &target, source, how, batch, links, copied };
        if how.delete {
            for place in places[1..].iter().rev() {
                if place.nodes[SOURCE].is_none() || clash(&place) {
                    copier.remove(&places[place.parent], place)?;
                }
            }
        }
        copier.copy_all(&places)?;
        self.commit()?;
        Ok(copier.copied)
    }

    /// Copies in what `fill` makes, given an empty folder that nobody sees. It returns the top of
    /// what to copy. If it fails, the branch has not changed.
    pub fn receive<E: From<Error>>(
        &self,
        how: &CopyOptions,
        fill: impl FnOnce(&Self, Ino) -> Result<Ino, E>,
    ) -> Result<Copied, E> {
        self.reference().check_writable().map_err(Error::from)?;
        let draft = self.reference().draft().map_err(Error::from)?;
        let files = Self::new(draft.reference().clone());
        let folder = NewInode::directory(0o755);
        let (folder, _) = files.edit(|edit| edit.create(Ino::MACHINE, b".received", folder))?;
        let ino = fill(&files, folder)?;
        let tree = files.tree()?;
        Ok(self.copy_from(&tree, Node { ino, kind: tree.inode(ino)?.kind }, how)?)
    }
}

struct Copier<'a> {
    files: &'a Files,
    /// The branch as it was when the copy began.
    target: &'a Tree,
    source: &'a Tree,
    how: &'a CopyOptions,
    batch: Batch<'a>,
    /// The copy of each file that has several names.
    links: HashMap<Ino, Ino>,
    copied: Copied,
}

impl Copier<'_> {
    fn remove(&mut self, parent: &Place<2>, place: &Place<2>) -> Result<()> {
        if let Some((directory, node)) = parent.directory(TARGET).zip(place.nodes[TARGET]) {
            self.batch.edit()?.remove(directory, place.name(), node.is_directory())?;
            self.copied.removed += u64::from(!node.is_directory());
        }
        Ok(())
    }

    fn copy_all(&mut self, places: &[Place<2>]) -> Result<()> {
        let path = self.copied.path.clone();
        let (above, top_name) = path::split(&path);
        let new_folder = NewInode::directory(0o755);
        let mut top_directory = Ino::ROOT;
        for name in path::names(above) {
            top_directory = self.batch.edit()?.ensure_directory(top_directory, name, new_folder)?;
        }
        // The copy of each folder.
        let mut inos = vec![Ino::ROOT; places.len()];
        for (index, place) in places.iter().enumerate() {
            let Some(item) = Item::at(self.source, place.nodes[SOURCE])? else { continue };
            let (directory, name) = match index {
                0 => (top_directory, top_name),
                _ => (inos[place.parent], place.name()),
            };
            if !item.inode.is_directory() {
                self.copy_file(item, place.nodes[TARGET], directory, name)?;
            } else if !name.is_empty() {
                let ino = self.batch.edit()?.ensure_directory(directory, name, new_folder)?;
                // The folder that the user named keeps its own attributes.
                if index > 0 || place.nodes[TARGET].is_none() {
                    bucket::carry_metadata(self.batch.copy_attributes(&item, ino)?, &item, ino)?;
                }
                inos[index] = ino;
            }
        }
        for (place, ino) in places.iter().zip(inos).filter(|_| self.how.preserve) {
            if let Some(directory) = place.directory(SOURCE) {
                copy_time(self.batch.edit()?, &Item::new(self.source, directory)?, ino)?;
            }
        }
        self.batch.finish()
    }

    fn copy_file(
        &mut self,
        mut item: Item,
        old: Option<Node>,
        directory: Ino,
        name: &[u8],
    ) -> Result<()> {
        self.copied.files += 1;
        self.copied.bytes += item.inode.size;
        if let Some(ino) = self.links.get(&item.ino) {
            let edit = self.batch.edit()?;
            let is_linked = edit.tree().lookup(directory, name)?.is_some_and(|old| old.ino == *ino);
            return if is_linked { Ok(()) } else { edit.replace(*ino, directory, name).map(drop) };
        }
        let old = Item::at(self.target, old)?;
        if let Some(old) = old.as_ref().filter(|old| old.inode.kind == Kind::File)
            && self.how.keep_modes
        {
            item.inode.mode = old.inode.mode & 0o777;
        }
        let is_current = |old: &Item| !self.how.preserve || old.inode.mtime == item.inode.mtime;
        let old = old.filter(|old| is_current(old) && old.inode.size == item.inode.size);
        if old.is_some() {
            self.batch.finish()?;
        }
        let ino = match &old {
            Some(old) if old.is_same(&item)? => old.ino,
            _ => self.write_file(&item, directory, name)?,
        };
        if item.inode.links > 1 {
            self.links.insert(item.ino, ino);
        }
        Ok(())
    }

    fn write_file(&mut self, item: &Item, directory: Ino, name: &[u8]) -> Result<Ino> {
        let inode = &item.inode;
        let new = NewInode { kind: inode.kind, device: inode.device, ..NewInode::file(inode.mode) };
        let is_file = inode.kind == Kind::File;
        if !is_file
            || (inode.size <= MAX_INLINE_BYTES
                && item.tree.xattr_names(item.ino)?.len() <= XATTRS_AT_ONCE)
        {
            let mut piece = None;
            if is_file && inode.size > 0 {
                if !item.tree.0.is_sibling(&self.target.0) {
                    self.batch.finish()?;
                }
                piece = Some(Piece::fetch(item.tree, item.ino, 0..inode.size, self.target)?);
            }
            let edit = self.batch.edit()?;
            if edit.tree().lookup(directory, name)?.is_some() {
                edit.unlink(directory, name)?;
            }
            let (ino, _) = match inode.kind {
                Kind::Symlink => {
                    edit.symlink(directory, name, &item.tree.read_link(item.ino)?, new)?
                }
                _ => edit.create(directory, name, new)?,
            };
            let mut done = piece.map_or(Ok(0), |piece| piece.put(edit, ino, 0))?;
            while is_file && done < inode.size {
                done += edit.copy(item.tree, item.ino, done..inode.size, ino, done)?;
            }
            return describe(&mut self.batch, item, ino, self.how).map(|()| ino);
        }
        self.batch.finish()?;
        let staged = self.stage(item, new)?;
        // Of its own, so that after a failure its edit ends before the staged file is dropped.
        let mut batch = Batch::new(self.files);
        describe(&mut batch, item, staged.ino(), self.how)?;
        batch.edit()?.replace(staged.ino(), directory, name)?;
        batch.finish().map(|()| staged.ino())
    }

    fn stage(&self, item: &Item, new: NewInode) -> Result<Staged> {
        let staged = self.files.stage(new)?;
        self.files.edit(|edit| edit.truncate(staged.ino(), item.inode.size))?;
        for mut range in item.tree.data_runs(item.ino)? {
            while !range.is_empty() {
                let piece = Piece::fetch(item.tree, item.ino, range.clone(), self.target)?;
                range.start +=
                    self.files.edit(|edit| piece.put(edit, staged.ino(), range.start))?;
            }
        }
        Ok(staged)
    }
}

/// Gives a copy all that its source has besides content.
fn describe(batch: &mut Batch, item: &Item, ino: Ino, how: &CopyOptions) -> Result<()> {
    let edit = batch.copy_attributes(item, ino)?;
    bucket::carry_metadata(edit, item, ino)?;
    if how.preserve { copy_time(edit, item, ino) } else { Ok(()) }
}

fn copy_time(edit: &mut Edit, item: &Item, ino: Ino) -> Result<()> {
    edit.set(ino, &SetInode { mtime: Some(item.inode.mtime), ..SetInode::default() }).map(drop)
}

#[cfg(test)]
mod tests {
    use ramet_store::Store;

    use super::*;
    use crate::{MAX_XATTR_BYTES, Workspaces};

    #[test]
    fn more_extended_attributes_than_a_record_holds_are_copied() {
        let directory = tempfile::tempdir().unwrap();
        let workspaces = Workspaces::new(Store::open_dir(directory.path()).unwrap());
        let main = workspaces.create_volume("app").unwrap();
        for new in [NewInode::file(0o644), NewInode::directory(0o755)] {
            let name = format!("{:?}", new.kind).into_bytes();
            let (ino, _) = main.edit(|edit| edit.create(Ino::ROOT, &name, new)).unwrap();
            for count in 0..130 {
                let (name, value) = (format!("user.{count}"), vec![count; MAX_XATTR_BYTES]);
                main.edit(|edit| edit.set_xattr(ino, name.as_bytes(), &value)).unwrap();
            }
            let how = CopyOptions { to: [&name[..], b"-copy"].concat(), ..CopyOptions::default() };
            main.copy_from(&main.tree().unwrap(), Node { ino, kind: new.kind }, &how).unwrap();
            let tree = main.tree().unwrap();
            let [source, copy] = [&name, &how.to]
                .map(|path| Item::new(&tree, tree.resolve(Ino::ROOT, path).unwrap()).unwrap());
            assert!(copy.is_same(&source).unwrap());
        }
    }
}
