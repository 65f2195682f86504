//! Reads a git directory that lies in a tree, without running git.
//!
//! An attempt wrote it, so nothing in it is trusted: what is malformed or too large reads as absent.

pub mod index;
pub mod objects;
pub mod refs;

use crate::diff::Node;
use crate::{Error, Ino, Kind, Result, Tree, path};

/// Whatever is read whole is at most this large.
const MAX_FILE_BYTES: usize = 256 << 20;

/// A `.git` folder, a submodule's folder in one, or a bare repository.
#[derive(Clone, Copy)]
pub struct Repository<'a> {
    tree: &'a Tree,
    top: Ino,
}

impl<'a> Repository<'a> {
    /// The repository in a folder, if that has what git looks for.
    pub fn at(tree: &'a Tree, folder: Option<Ino>) -> Result<Option<Self>> {
        let Some(top) = folder else { return Ok(None) };
        let found = Self { tree, top };
        Ok((found.has(b"HEAD")? && found.has(b"objects")?).then_some(found))
    }

    /// The git directory of the checkout at `folder`. A `.git` file may point to it.
    pub fn of_checkout(tree: &'a Tree, folder: Ino) -> Result<Option<Self>> {
        let checkout = Self { tree, top: folder };
        let Some(pointer) = checkout.read(b".git")? else {
            return Ok(checkout.folder(b".git")?.map(|top| Self { tree, top }));
        };
        let target = pointer.strip_prefix(b"gitdir: ").unwrap_or_default().trim_ascii_end();
        // A linked worktree names an absolute path, of which only the end is in the tree.
        let skipped = if target.starts_with(b"/") { 0..path::names(target).count() } else { 0..1 };
        for skip in skipped {
            let mut top = Some(if target.starts_with(b"/") { Ino::ROOT } else { folder });
            for name in path::names(target).skip(skip) {
                top = match (top, name) {
                    (None, _) => break,
                    (Some(top), b"..") => tree.parent(top)?.map(|(parent, _)| parent),
                    (Some(top), name) => Self { tree, top }.folder(name)?,
                };
            }
            if let Some(top) = top {
                return Ok(Some(Self { tree, top }));
            }
        }
        Ok(None)
    }

    fn find(&self, path: &[u8]) -> Result<Option<Node>> {
        match self.tree.resolve(self.top, path) {
            Ok(ino) => Ok(Some(Node { ino, kind: self.tree.inode(ino)?.kind })),
            Err(Error::NotFound | Error::NotDirectory | Error::NameTooLong) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn has(&self, path: &[u8]) -> Result<bool> {
        Ok(self.find(path)?.is_some())
    }

    fn file(&self, path: &[u8]) -> Result<Option<Ino>> {
        Ok(self.find(path)?.filter(|node| node.kind == Kind::File).map(|node| node.ino))
    }

    fn folder(&self, path: &[u8]) -> Result<Option<Ino>> {
        Ok(self.find(path)?.filter(|node| node.is_directory()).map(|node| node.ino))
    }

    fn read(&self, path: &[u8]) -> Result<Option<Vec<u8>>> {
        self.file(path)?.map(|ino| self.tree.read(ino, 0, MAX_FILE_BYTES)).transpose()
    }

    fn names_in(&self, path: &[u8]) -> Result<Vec<Vec<u8>>> {
        let entries = self.folder(path)?.into_iter().flat_map(|ino| self.tree.entries(ino, b""));
        entries.map(|entry| Ok(entry?.name)).collect()
    }
}

/// What a path is to git, as far as its names tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// It is not in a `.git`.
    Outside,
    /// A folder in `.git` whose files are judged by their names.
    Folder,
    /// A folder of hooks.
    Hooks,
    /// Objects, refs, logs and the like, which git only reads.
    Data,
    /// All else in `.git`. It may make git run a program, or look elsewhere.
    Setting,
}

impl Part {
    /// The part of an entry of this folder. `kind` is that of a file, if any version is one.
    pub fn of_entry(self, name: &[u8], kind: Kind) -> Self {
        // A submodule may be named like a folder of data, so these count at any depth.
        const SETTINGS: [&[u8]; 7] = [
            b"config",
            b"config.worktree",
            b"attributes",
            b"alternates",
            b"commondir",
            b"gitdir",
            b"git-rebase-todo",
        ];
        const FOLDERS: [&[u8]; 6] =
            [b"objects", b"refs", b"logs", b"reftable", b"lfs", b"rr-cache"];
        const FILES: [&[u8]; 5] = [b"index", b"packed-refs", b"refs", b"AUTO_MERGE", b"gc.log"];
        const ENDINGS: [&[u8]; 3] = [b"HEAD", b"MSG", b".lock"];
        match (self, kind) {
            (Self::Outside, _) if !name.eq_ignore_ascii_case(b".git") => Self::Outside,
            (Self::Hooks, Kind::Directory) => Self::Hooks,
            (_, Kind::Directory) if name == b"hooks" => Self::Hooks,
            (Self::Data, Kind::Directory) => Self::Data,
            (_, Kind::Directory) if FOLDERS.contains(&name) => Self::Data,
            (_, Kind::Directory) => Self::Folder,
            (Self::Hooks, Kind::File) if name.ends_with(b".sample") => Self::Data,
            (Self::Data, Kind::File) if !SETTINGS.contains(&name) => Self::Data,
            (Self::Folder, Kind::File)
                if FILES.contains(&name)
                    || ENDINGS.iter().any(|ending| name.ends_with(ending))
                    || name.starts_with(b"sharedindex.") =>
            {
                Self::Data
            }
            _ => Self::Setting,
        }
    }
}

/// Takes the first `len` bytes off `input`.
fn take<'a>(input: &mut &'a [u8], len: usize) -> Option<&'a [u8]> {
    input.split_off(..len)
}

fn take_u32(input: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(take(input, 4)?.try_into().ok()?))
}

/// Git's number for offsets: seven bits a byte, highest first, each continuation adding one.
fn take_offset(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0_u64;
    loop {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
