//! What a tree last saw of each key of its upstream.
//!
//! It is part of the tree, so it forks and rolls back with the files that it describes. A file has
//! changed since if its data version differs, and an object if its ETag or size does.

use ramet_store::codec::{Reader, Writer};
use ramet_store::{Entry, ForeignObject};

use crate::edit::Batch;
use crate::keys::{Key, Parsed, Part, UPSTREAM};
use crate::{Edit, Error, Files, Ino, Kind, Result, Tree, Version};

/// A longer key is cut here, to fit a key of the tree, and its value holds the tail.
const MAX_HEAD_BYTES: usize = 960;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Seen {
    pub object: ForeignObject,
    /// Of the file that had the object's bytes. None for a folder's marker, and where the branch
    /// has kept its own file against the object.
    pub version: Option<Version>,
}

/// What a tree has at a key's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Local {
    Nothing,
    File(Ino, Version),
    Folder(Ino),
    /// A symbolic link or a special file.
    Other,
}

impl Local {
    /// Whether it is what the tree had when it saw `seen`. A folder is no object.
    pub fn is_unchanged_since(self, seen: Option<&Seen>) -> bool {
        match (self, seen) {
            (Self::File(_, version), Some(seen)) => seen.version == Some(version),
            (Self::Nothing | Self::Folder(_), None) => true,
            _ => false,
        }
    }
}

fn split(key: &str) -> (Key, &[u8]) {
    let (head, tail) = key.as_bytes().split_at(key.len().min(MAX_HEAD_BYTES));
    let tree_key = Key::new(UPSTREAM, Part::Seen).bytes(head);
    match tail {
        [] => (tree_key, tail),
        _ => (tree_key.bytes(blake3::hash(tail).as_bytes()), tail),
    }
}

fn decode(entry: &Entry) -> Result<Seen> {
    let mut input = Reader::new(entry.bytes()?, "the record of an object");
    let (size, etag) = (input.varint()?, input.string()?);
    let version = input.option(|input| input.array().map(Version))?;
    let head = Parsed::new(entry.key())?.rest;
    let key = [&head[..head.len().min(MAX_HEAD_BYTES)], input.rest()].concat();
    let key = String::from_utf8(key).map_err(|_| input.malformed())?;
    Ok(Seen { object: ForeignObject { key, size, etag }, version })
}

impl Tree {
    pub(crate) fn upstream_url(&self) -> Result<Option<String>> {
        let url = self.value(&Key::new(UPSTREAM, Part::Url))?;
        Ok(url.map(|url| String::from_utf8_lossy(&url).into_owned()))
    }

    pub(super) fn seen(&self, key: &str) -> Result<Option<Seen>> {
        self.0.get(&split(key).0)?.as_ref().map(decode).transpose()
    }

    pub(super) fn all_seen(&self) -> impl Iterator<Item = Result<Seen>> + use<> {
        self.part(UPSTREAM, Part::Seen, &[]).map(|entry| decode(&entry?))
    }

    pub(super) fn local(&self, key: &str) -> Result<Local> {
        let ino = match self.resolve(Ino::ROOT, key.as_bytes()) {
            Err(Error::NotFound | Error::NotDirectory) => return Ok(Local::Nothing),
            ino => ino?,
        };
        let inode = self.inode(ino)?;
        Ok(match inode.kind {
            Kind::File => Local::File(ino, inode.version),
            Kind::Directory => Local::Folder(ino),
            _ => Local::Other,
        })
    }
}

impl Edit<'_> {
    pub(super) fn set_upstream_url(&mut self, url: &str) -> Result<()> {
        self.set_value(&Key::new(UPSTREAM, Part::Url), Some(url.as_bytes()))
    }

    pub(super) fn set_seen(&mut self, key: &str, seen: Option<&Seen>) -> Result<()> {
        let (tree_key, tail) = split(key);
        let value = seen.map(|Seen { object, version }| {
            let mut out = Vec::new();
            out.varint(object.size).bytes(object.etag.as_bytes());
            out.option(*version, |out, version| out.raw(&version.0)).raw(tail);
            out
        });
        self.set_value(&tree_key, value.as_deref())
    }
}

/// The last step of a merge of `[base, source, target]` into `draft`: wherever the result has the
/// source's file, it also takes what the source has since seen of that key.
pub(crate) fn carry_seen([base, source, target]: [&Tree; 3], draft: &Files) -> Result<()> {
    if source.upstream_url()?.is_none() {
        return Ok(());
    }
    let content = |tree: &Tree, key: &str| {
        Ok::<_, Error>(match tree.local(key)? {
            Local::File(_, version) => (Some(version), false),
            local => (None, key.ends_with('/') && local != Local::Nothing),
        })
    };
    let (result, mut batch) = (draft.tree()?, Batch::new(draft));
    for difference in base.0.diff(&source.0) {
        let difference = difference?;
        let parsed = Parsed::new(difference.key())?;
        if parsed.ino > UPSTREAM {
            break;
        }
        if parsed.ino < UPSTREAM || !parsed.is(Part::Seen) {
            continue;
        }
        let (old, new) = difference.sides();
        let (old, new) = (old.map(decode).transpose()?, new.map(decode).transpose()?);
        let Some(key) = new.as_ref().or(old.as_ref()).map(|seen| &seen.object.key) else {
            continue;
        };
        let theirs = content(source, key)?;
        if content(&result, key)? == theirs
            && (target.seen(key)? == old || content(target, key)? != theirs)
        {
            batch.edit()?.set_seen(key, new.as_ref())?;
        }
    }
    batch.finish()
}
