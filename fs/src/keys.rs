//! The keys that files have in a ref's tree: `inode number | part | rest`, numbers big-endian.
//!
//! All of one inode lies together, so one range delete removes it, and a diff of two trees yields
//! its changes in a row.

use std::ops::Deref;

use smallvec::SmallVec;

use crate::{Ino, Kind};

/// Its keys are those of the orphans: inodes with no name, kept while something holds them.
pub(crate) const ORPHANAGE: Ino = Ino(0);
/// Its keys are the notes of a tree. It has no inode either.
pub(crate) const NOTEBOOK: Ino = Ino(3);
/// Its keys are what a tree knows of its upstream bucket. It has no inode either.
pub(crate) const UPSTREAM: Ino = Ino(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// The inode itself.
    Inode = 0,
    /// `directory | name`: one of the inode's names.
    Name = 1,
    /// `name`: an extended attribute.
    Xattr = 2,
    /// `end offset`: an extent. Keyed by its end, the first key past an offset is the one to read.
    Extent = 3,
    /// `name`, with `/` after a directory's: an entry. That is the order of keys in a bucket.
    Entry = 4,
    /// `cookie`: the same entry, in the stable order of `readdir`.
    Cookie = 5,
    /// A symbolic link's target.
    Target = 6,
    /// What the bucket view keeps of an object.
    Object = 7,
    /// `inode number`, under [`ORPHANAGE`].
    Orphan = 8,
    /// `key`, under [`NOTEBOOK`].
    Note = 9,
    /// The bucket's URL, under [`UPSTREAM`].
    Url = 10,
    /// `object's key`, under [`UPSTREAM`]: what the tree last saw there.
    Seen = 11,
}

#[derive(Clone)]
pub(crate) struct Key(SmallVec<[u8; 64]>);

impl Deref for Key {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Key {
    pub fn new(ino: Ino, part: Part) -> Self {
        Self(SmallVec::new()).number(ino.0).bytes(&[part as u8])
    }

    /// The first key after all of one part.
    pub fn after(ino: Ino, part: Part) -> Self {
        Self(SmallVec::new()).number(ino.0).bytes(&[part as u8 + 1])
    }

    /// The first key after all of one inode.
    pub fn after_inode(ino: Ino) -> Self {
        Self(SmallVec::new()).number(ino.0).bytes(&[u8::MAX])
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn name(ino: Ino, directory: Ino, name: &[u8]) -> Self {
        Self::new(ino, Part::Name).number(directory.0).bytes(name)
    }

    pub fn extent(ino: Ino, end: u64) -> Self {
        Self::new(ino, Part::Extent).number(end)
    }

    pub fn entry(directory: Ino, name: &[u8], kind: Kind) -> Self {
        Self::new(directory, Part::Entry).bytes(name).bytes(if kind == Kind::Directory {
            b"/"
        } else {
            b""
        })
    }

    pub fn orphan(ino: Ino) -> Self {
        Self::new(ORPHANAGE, Part::Orphan).number(ino.0)
    }
}

/// A stored key, taken apart.
#[derive(Clone, Copy)]
pub(crate) struct Parsed<'a> {
    pub ino: Ino,
    part: u8,
    pub rest: &'a [u8],
}

impl<'a> Parsed<'a> {
    pub fn new(key: &'a [u8]) -> ramet_store::Result<Self> {
        let (ino, rest) = split_number(key)?;
        let (part, rest) = rest.split_first().ok_or_else(malformed)?;
        Ok(Self { ino: Ino(ino), part: *part, rest })
    }

    pub fn is(&self, part: Part) -> bool {
        self.part == part as u8
    }

    /// The number that the rest begins with, and what follows it.
    pub fn number(&self) -> ramet_store::Result<(u64, &'a [u8])> {
        split_number(self.rest)
    }

    /// The name in the key of an entry.
    pub fn entry_name(&self) -> &'a [u8] {
        self.rest.strip_suffix(b"/").unwrap_or(self.rest)
    }
}

fn split_number(bytes: &[u8]) -> ramet_store::Result<(u64, &[u8])> {
    let (number, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
    Ok((u64::from_be_bytes(*number), rest))
}

fn malformed() -> ramet_store::Error {
    ramet_store::Error::damaged("a key of the file tree is malformed")
}
