//! One version of an object, and conditions on it.

use std::ops::Range;

use ramet_store::Timestamp;

use super::key::{Key, is_marker};
use super::{Error, Metadata, Result};
use crate::{Ino, Kind, Tree};

/// The MD5 of no bytes: the ETag of an empty directory that no PUT stored.
const EMPTY_ETAG: &str = "d41d8cd98f00b204e9800998ecf8427e";

/// One version of an object. It is pinned: later changes and gc leave it as it is.
#[derive(Clone)]
pub struct Object {
    pub(super) tree: Tree,
    pub(super) ino: Ino,
    pub(super) place: Place,
    /// In bytes.
    pub size: u64,
    /// The file's modification time.
    pub modified: Timestamp,
    /// What was stored with these bytes; only an ETag if they were written some other way.
    pub metadata: Metadata,
}

/// Where an object's bytes are.
#[derive(Clone)]
pub(super) enum Place {
    /// In the file `ino`.
    File,
    /// Here, since `ino` is a directory.
    Marker(Vec<u8>),
    /// At this path inside the root disk `ino`.
    RootDisk(String),
}

impl Object {
    /// The object under `key` in `tree`.
    pub fn open(tree: &Tree, key: &str) -> Result<Self> {
        let key = Key::parse(key).map_err(|_| Error::NoKey)?;
        let (_, ino) = key.find(tree)?.ok_or(Error::NoKey)?;
        Self::at(tree, ino)?.ok_or(Error::NoKey)
    }

    /// The object that `ino` is, if it is one.
    pub(super) fn at(tree: &Tree, ino: Ino) -> Result<Option<Self>> {
        let inode = tree.inode(ino)?;
        let stored = tree.object_metadata(ino)?;
        let tagged = |etag| Metadata { etag, ..Metadata::default() };
        let (metadata, place) =
            match (inode.kind, stored.as_deref().map(Metadata::decode).transpose()?) {
                (Kind::File, Some((version, metadata, _))) if version == inode.version => {
                    (metadata, Place::File)
                }
                // The suffix of a multipart ETag tells clients that this is no MD5 to check against.
                (Kind::File, _) => (tagged(tag(&[&inode.version.0]) + "-1"), Place::File),
                (Kind::Directory, Some((_, metadata, body))) => {
                    (metadata, Place::Marker(body.to_vec()))
                }
                (Kind::Directory, None) if is_marker(tree, ino)? => {
                    (tagged(EMPTY_ETAG.into()), Place::Marker(Vec::new()))
                }
                _ => return Ok(None),
            };
        let size = if let Place::Marker(body) = &place { body.len() as u64 } else { inode.size };
        Ok(Some(Self { tree: tree.clone(), ino, place, size, modified: inode.mtime, metadata }))
    }

    /// Up to `length` bytes from `offset`.
    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        match &self.place {
            _ if offset >= self.size => Ok(Vec::new()),
            Place::File => Ok(self.tree.read(self.ino, offset, length)?),
            Place::Marker(body) => {
                let start = usize::try_from(offset).unwrap_or(usize::MAX);
                Ok(body.iter().skip(start).take(length).copied().collect())
            }
            Place::RootDisk(path) => super::root_disk::read(&self.tree, path, offset, length),
        }
    }

    /// Where part `number` lies, counting from 1. An object that was not uploaded in parts has one.
    pub fn part(&self, number: usize) -> Option<Range<u64>> {
        let parts = &self.metadata.parts;
        if parts.is_empty() {
            return (number == 1).then_some(0..self.size);
        }
        let size = parts.get(number.checked_sub(1)?)?.size;
        let start = parts[..number - 1].iter().map(|part| part.size).sum();
        Some(start..start + size)
    }

    /// An ETag, as a part, for a range of these bytes. It takes no reading.
    pub fn part_etag(&self, range: &Range<u64>) -> String {
        let etag = &self.metadata.etag;
        if *range == (0..self.size) && !etag.contains('-') {
            return etag.clone();
        }
        tag(&[etag.as_bytes(), &range.start.to_le_bytes(), &range.end.to_le_bytes()])
    }
}

/// 32 hexadecimal digits that depend on all of `fields`.
pub(super) fn tag(fields: &[&[u8]]) -> String {
    blake3::hash(&fields.concat()).to_hex()[..32].to_owned()
}

/// The ETags that a condition names.
#[derive(Clone, Debug)]
pub enum Tags {
    /// `*`.
    Any,
    /// These, without quotes.
    OneOf(Vec<String>),
}

impl Tags {
    /// Whether `object` has one of them.
    pub fn matches(&self, object: &Object) -> bool {
        match self {
            Self::Any => true,
            Self::OneOf(tags) => tags.contains(&object.metadata.etag),
        }
    }
}

/// What must be true of the object that a write or a delete would replace.
#[derive(Clone, Debug, Default)]
pub struct Condition {
    /// It exists and has one of these ETags.
    pub if_match: Option<Tags>,
    /// It does not exist, or has none of these ETags.
    pub if_none_match: Option<Tags>,
    /// It has this size.
    pub size: Option<u64>,
    /// It was modified in this second.
    pub modified_seconds: Option<i64>,
}

impl Condition {
    /// Checks the inode that holds the key's name, if any does.
    pub(super) fn check(&self, tree: &Tree, holder: Option<Ino>) -> Result<()> {
        let needs_object =
            self.if_match.is_some() || self.size.is_some() || self.modified_seconds.is_some();
        if !needs_object && self.if_none_match.is_none() {
            return Ok(());
        }
        let holds = match holder.map(|ino| Object::at(tree, ino)).transpose()?.flatten() {
            Some(object) => {
                self.if_match.as_ref().is_none_or(|tags| tags.matches(&object))
                    && !self.if_none_match.as_ref().is_some_and(|tags| tags.matches(&object))
                    && self.size.is_none_or(|size| size == object.size)
                    && self
                        .modified_seconds
                        .is_none_or(|seconds| seconds == object.modified.seconds)
            }
            None if needs_object => return Err(Error::NoKey),
            // A symlink or a special file is no object, but it holds the name as it would against O_EXCL.
            None => match (holder, &self.if_none_match) {
                (Some(ino), Some(Tags::Any)) => tree.inode(ino)?.kind == Kind::Directory,
                _ => true,
            },
        };
        if holds { Ok(()) } else { Err(Error::Condition) }
    }
}
