//! The files inside a machine's root disk, read with no guest and no kernel mount.
//!
//! A guest wrote the disk, so nothing in it is trusted. A journal is replayed in memory.

use std::io::Read;

use ext4_view::{Ext4, Ext4Error, Ext4Read, FileType, Metadata};
use ramet_store::Timestamp;

use crate::{Error, Ino, Kind, Result, Tree, path};

/// The root disk's name under [`Ino::MACHINE`].
pub const ROOT_DISK: &[u8] = b"disk";

/// Bounds a walk, since a damaged disk can hold a loop of directories.
pub(super) const VISITS_MAX: usize = 1 << 22;

/// The ext4 file system in one version of a root disk. Its paths start at its root, with or without a `/`.
pub struct RootDisk(Ext4);

/// A file of a root disk.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "they are those of stat")]
pub struct RootEntry {
    pub name: Vec<u8>,
    pub kind: Kind,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub mtime: Timestamp,
    /// All of its inode that can be seen, with the time of its last change, which no call can set.
    pub(super) stamp: Metadata,
}

struct Blocks(Tree, Ino);

impl Ext4Read for Blocks {
    fn read(
        &mut self,
        offset: u64,
        out: &mut [u8],
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let whole = self.0.read_into(self.1, offset, out)? == out.len();
        whole.then_some(()).ok_or_else(|| "the file system is larger than its disk".into())
    }
}

impl RootDisk {
    /// Opens the root disk of the machine in `tree`.
    pub fn open(tree: &Tree) -> Result<Self> {
        let disk = tree
            .lookup(Ino::MACHINE, ROOT_DISK)?
            .ok_or(Error::Invalid("the ref has no machine"))?;
        Self::open_file(tree, disk.ino)
    }

    /// Opens the file system in a file of `tree`.
    pub fn open_file(tree: &Tree, disk: Ino) -> Result<Self> {
        Ok(Self(Ext4::load(Box::new(Blocks(tree.clone(), disk)))?))
    }

    /// A small file's text, if it is one of at most `limit_bytes`.
    pub fn text(&self, path: &[u8], limit_bytes: u64) -> Option<String> {
        let text =
            std::io::read_to_string(self.reader(path, 0).ok()?.take(limit_bytes + 1)).ok()?;
        (text.len() as u64 <= limit_bytes).then_some(text)
    }

    /// Describes `path`. With `follow`, what a symlink there leads to, within the disk.
    pub fn entry(&self, path: &[u8], follow: bool) -> Result<RootEntry> {
        let at = absolute(path);
        let metadata = if follow { self.0.metadata(&*at) } else { self.0.symlink_metadata(&*at) }?;
        Ok(RootEntry::new(path.rsplit(|byte| *byte == b'/').next().unwrap_or_default(), &metadata))
    }

    /// The entries of a directory, in the order of S3 keys.
    pub fn entries(&self, path: &[u8]) -> Result<Vec<RootEntry>> {
        const ENTRIES_MAX: usize = 1 << 20;
        let mut entries = Vec::new();
        for (count, entry) in self.0.read_dir(&*absolute(path))?.enumerate() {
            let entry = entry?;
            if count >= ENTRIES_MAX {
                return Err(too_many("the entries of a directory in a root disk", ENTRIES_MAX));
            }
            if !matches!(entry.file_name().as_ref(), b"." | b"..") {
                entries.push(RootEntry::new(entry.file_name().as_ref(), &entry.metadata()?));
            }
        }
        entries.sort_by_cached_key(|entry| {
            [&entry.name[..], if entry.kind == Kind::Directory { b"/" } else { b"" }].concat()
        });
        Ok(entries)
    }

    /// Visits what the directory `top` holds, by its path from there, and each directory before its entries.
    pub fn walk<E: From<Error>>(
        &self,
        top: &[u8],
        recursive: bool,
        mut visit: impl FnMut(&[u8], &RootEntry) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut pending, mut visits) = (vec![Vec::new()], 0);
        while let Some(directory) = pending.pop() {
            let entries = self.entries(&path::join(top, &directory))?;
            visits += entries.len();
            if visits > VISITS_MAX {
                return Err(too_many("the entries of a listing of a root disk", VISITS_MAX).into());
            }
            for entry in entries {
                let below = path::join(&directory, &entry.name);
                visit(&below, &entry)?;
                pending.extend((recursive && entry.kind == Kind::Directory).then_some(below));
            }
        }
        Ok(())
    }

    /// Where a symlink points.
    pub fn read_link(&self, path: &[u8]) -> Result<Vec<u8>> {
        Ok(self.0.read_link(&*absolute(path))?.as_ref().to_vec())
    }

    /// A file's bytes from `offset` on.
    pub fn reader(&self, path: &[u8], offset: u64) -> Result<impl Read + use<>> {
        let mut file = self.0.open(&*absolute(path))?;
        file.seek_to(offset)?;
        Ok(file)
    }
}

impl RootEntry {
    fn new(name: &[u8], metadata: &Metadata) -> Self {
        let kind = match metadata.file_type() {
            FileType::Regular => Kind::File,
            FileType::Directory => Kind::Directory,
            FileType::Symlink => Kind::Symlink,
            FileType::Fifo => Kind::Fifo,
            FileType::Socket => Kind::Socket,
            FileType::CharacterDevice => Kind::CharDevice,
            FileType::BlockDevice => Kind::BlockDevice,
        };
        let mtime = Timestamp {
            seconds: metadata.modified().seconds(),
            nanos: metadata.modified().nanoseconds(),
        };
        let (mode, uid, gid, size) =
            (metadata.mode(), metadata.uid(), metadata.gid(), metadata.len());
        Self { name: name.to_vec(), kind, mode, uid, gid, size, mtime, stamp: metadata.clone() }
    }
}

pub(super) fn too_many(what: &'static str, limit: usize) -> Error {
    ramet_store::Error::Limit { what, limit: limit as u64 }.into()
}

fn absolute(path: &[u8]) -> Vec<u8> {
    [b"/", path].concat()
}

impl From<Ext4Error> for Error {
    fn from(error: Ext4Error) -> Self {
        match error {
            Ext4Error::NotFound => Self::NotFound,
            Ext4Error::IsADirectory => Self::IsDirectory,
            Ext4Error::NotADirectory => Self::NotDirectory,
            Ext4Error::PathTooLong => Self::NameTooLong,
            Ext4Error::IsASpecialFile => Self::Invalid("it is not a regular file"),
            Ext4Error::TooManySymlinks => Self::Invalid("it is a loop of symlinks"),
            Ext4Error::MalformedPath => Self::Invalid("it is not a path"),
            error => {
                let why = format!("the root disk cannot be read as ext4: {error}");
                ramet_store::Error::Refused {
                    why,
                    hint: "`ramet vm export` gives the disk to e2fsck".into(),
                }
                .into()
            }
        }
    }
}
