//! Reading one frozen version of a ref's files.

use std::ops::Range;

use ramet_store::codec::Reader;
use ramet_store::{Cursor, Data, Snapshot};

use crate::keys::{Key, ORPHANAGE, Parsed, Part};
use crate::{Error, Ino, Inode, Kind, MAX_NAME_BYTES, Result};

/// One version of a ref's files. It never changes, and gc frees nothing that it reaches.
#[derive(Clone)]
pub struct Tree(pub(crate) Snapshot);

/// A name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Any bytes but `/` and NUL.
    pub name: Vec<u8>,
    /// What it names.
    pub ino: Ino,
    /// The type of what it names.
    pub kind: Kind,
    /// Its place in `readdir` order, which never changes.
    pub cookie: u64,
}

/// An extent, and where in its file it begins.
pub(crate) struct Placed {
    pub start: u64,
    pub extent: Data,
}

impl Placed {
    pub fn end(&self) -> u64 {
        self.start + self.extent.size() as u64
    }

    /// The part within `range`, which it must overlap.
    pub fn clip(&self, range: &Range<u64>) -> Self {
        let (start, end) = (self.start.max(range.start), self.end().min(range.end));
        Self {
            start,
            extent: self.extent.slice(distance(self.start, start)..distance(self.start, end)),
        }
    }
}

/// The distance between two offsets in one extent or one buffer.
pub(crate) fn distance(from: u64, to: u64) -> usize {
    usize::try_from(to - from).unwrap_or(usize::MAX)
}

impl Tree {
    /// The store's view of it.
    pub fn snapshot(&self) -> &Snapshot {
        &self.0
    }

    /// The entries of one part of an inode, from those whose rest is `from`.
    pub(crate) fn part(&self, ino: Ino, part: Part, from: &[u8]) -> Cursor {
        self.0.range(&Key::new(ino, part).bytes(from), &Key::after(ino, part))
    }

    pub(crate) fn value(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        Ok(self.0.get(key)?.map(|entry| entry.bytes().map(Vec::from)).transpose()?)
    }

    /// An inode, if the tree has it.
    pub fn find_inode(&self, ino: Ino) -> Result<Option<Inode>> {
        Ok(self
            .0
            .get(&Key::new(ino, Part::Inode))?
            .map(|entry| Inode::decode(entry.bytes()?))
            .transpose()?)
    }

    /// An inode.
    pub fn inode(&self, ino: Ino) -> Result<Inode> {
        self.find_inode(ino)?.ok_or(Error::NotFound)
    }

    /// The inode of a regular file.
    pub(crate) fn file(&self, ino: Ino) -> Result<Inode> {
        let inode = self.inode(ino)?;
        match inode.kind {
            Kind::File => Ok(inode),
            Kind::Directory => Err(Error::IsDirectory),
            _ => Err(Error::Invalid("not a regular file")),
        }
    }

    /// The entry with this name. What is no directory has none.
    pub fn lookup(&self, directory: Ino, name: &[u8]) -> Result<Option<Entry>> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::NameTooLong);
        }
        if name.contains(&b'/') {
            return Ok(None);
        }
        let found = match self.0.get(&Key::entry(directory, name, Kind::File))? {
            None => self.0.get(&Key::entry(directory, name, Kind::Directory))?,
            found => found,
        };
        found.as_ref().map(decode_entry).transpose()
    }

    /// What a `/`-separated path names. It follows no symbolic link, and skips empty components.
    pub fn resolve(&self, root: Ino, path: &[u8]) -> Result<Ino> {
        let (mut ino, mut kind) = (root, Kind::Directory);
        for name in path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
            if kind != Kind::Directory {
                return Err(Error::NotDirectory);
            }
            Entry { ino, kind, .. } = self.lookup(ino, name)?.ok_or(Error::NotFound)?;
        }
        Ok(ino)
    }

    /// A directory's entries from `from` on, in a bucket's order: a directory sorts as `name/`.
    pub fn entries(
        &self,
        directory: Ino,
        from: &[u8],
    ) -> impl Iterator<Item = Result<Entry>> + use<> {
        self.part(directory, Part::Entry, from).map(|entry| decode_entry(&entry?))
    }

    /// A directory's entries whose cookie is above `cookie`, in that order.
    pub fn entries_after(
        &self,
        directory: Ino,
        cookie: u64,
    ) -> impl Iterator<Item = Result<Entry>> + use<> {
        self.part(directory, Part::Cookie, &cookie.saturating_add(1).to_be_bytes()).map(|entry| {
            let entry = entry?;
            let mut input = Reader::new(entry.bytes()?, "a directory entry");
            let (ino, kind) = (Ino(input.varint()?), Kind::decode(&mut input)?);
            Ok(Entry {
                name: input.rest().into(),
                ino,
                kind,
                cookie: Parsed::new(entry.key())?.number()?.0,
            })
        })
    }

    /// Whether a directory has no entries.
    pub fn is_empty(&self, directory: Ino) -> Result<bool> {
        Ok(self.part(directory, Part::Entry, &[]).next().transpose()?.is_none())
    }

    fn each_name(&self, ino: Ino) -> impl Iterator<Item = Result<(Ino, Vec<u8>)>> + use<> {
        self.part(ino, Part::Name, &[]).map(|entry| {
            let entry = entry?;
            let (directory, name) = Parsed::new(entry.key())?.number()?;
            Ok((Ino(directory), name.into()))
        })
    }

    /// Each directory that names an inode, and the name.
    pub fn names(&self, ino: Ino) -> Result<Vec<(Ino, Vec<u8>)>> {
        self.each_name(ino).collect()
    }

    /// The directory that holds a directory, and the name in it; none for a root or an orphan.
    pub fn parent(&self, directory: Ino) -> Result<Option<(Ino, Vec<u8>)>> {
        if directory.is_root() { Ok(None) } else { self.each_name(directory).next().transpose() }
    }

    /// The directories above one, nearest first, each with the name of the one below it.
    pub fn ancestors(&self, mut directory: Ino) -> Result<Vec<(Ino, Vec<u8>)>> {
        let mut ancestors: Vec<(Ino, Vec<u8>)> = Vec::new();
        while let Some(step) = self.parent(directory)? {
            directory = step.0;
            // Comparing with the step half-way back finds any cycle.
            if ancestors.get(ancestors.len() / 2).is_some_and(|(earlier, _)| *earlier == directory)
            {
                return Err(ramet_store::Error::damaged("a directory contains itself").into());
            }
            ancestors.push(step);
        }
        Ok(ancestors)
    }

    /// Each path of an inode, from the root that it is under, with no leading `/`.
    pub fn paths(&self, ino: Ino) -> Result<Vec<Vec<u8>>> {
        let path = |(directory, name): (Ino, Vec<u8>)| {
            let above = self.ancestors(directory)?.into_iter().rev().map(|(_, name)| name);
            Ok(above.chain([name]).collect::<Vec<_>>().join(&b'/'))
        };
        self.each_name(ino).map(|name| path(name?)).collect()
    }

    /// The extents of a file that end after `offset`.
    pub(crate) fn extents(
        &self,
        ino: Ino,
        offset: u64,
    ) -> impl Iterator<Item = Result<Placed>> + use<> {
        self.part(ino, Part::Extent, &offset.saturating_add(1).to_be_bytes()).map(|entry| {
            let entry = entry?;
            let (end, extent) = (Parsed::new(entry.key())?.number()?.0, entry.data()?);
            let start = end.checked_sub(extent.size() as u64);
            let start = start
                .ok_or_else(|| ramet_store::Error::damaged("an extent begins before its file"))?;
            Ok(Placed { start, extent })
        })
    }

    /// The extents of a file within `range`, cut to it.
    pub(crate) fn extents_in(
        &self,
        ino: Ino,
        range: Range<u64>,
    ) -> impl Iterator<Item = Result<Placed>> + use<> {
        let mut extents = self.extents(ino, range.start);
        let mut reached = range.start;
        std::iter::from_fn(move || {
            let placed = match (reached < range.end).then(|| extents.next())?? {
                Ok(placed) => placed,
                Err(error) => return Some(Err(error)),
            };
            let wanted = std::mem::replace(&mut reached, placed.end())..range.end;
            (placed.start < range.end).then(|| Ok(placed.clip(&wanted)))
        })
    }

    /// Reads from a file; the result is short only at its end.
    pub fn read(&self, ino: Ino, offset: u64, len: usize) -> Result<Vec<u8>> {
        let size = self.file(ino)?.size;
        let mut out = vec![0; len.min(distance(offset.min(size), size))];
        self.fill(ino, offset, &mut out)?;
        Ok(out)
    }

    /// Reads from a file into a buffer, and returns how much; that is short only at its end.
    pub fn read_into(&self, ino: Ino, offset: u64, out: &mut [u8]) -> Result<usize> {
        let size = self.file(ino)?.size;
        let len = out.len().min(distance(offset.min(size), size));
        self.fill(ino, offset, &mut out[..len])?;
        Ok(len)
    }

    fn fill(&self, ino: Ino, offset: u64, out: &mut [u8]) -> Result<()> {
        let mut filled = 0;
        for placed in self.extents_in(ino, offset..offset.saturating_add(out.len() as u64)) {
            let placed = placed?;
            let (start, end) = (distance(offset, placed.start), distance(offset, placed.end()));
            out[filled..start].fill(0);
            self.0.read_data(&placed.extent, &mut out[start..end])?;
            filled = end;
        }
        out[filled..].fill(0);
        Ok(())
    }

    /// The ranges of a file from `from` on that are not holes. One may end where the next begins.
    pub fn data_ranges(
        &self,
        ino: Ino,
        from: u64,
    ) -> impl Iterator<Item = Result<Range<u64>>> + use<> {
        self.extents(ino, from)
            .map(move |placed| placed.map(|placed| placed.start.max(from)..placed.end()))
    }

    /// A symbolic link's target.
    pub fn read_link(&self, ino: Ino) -> Result<Vec<u8>> {
        self.value(&Key::new(ino, Part::Target))?.ok_or(Error::Invalid("not a symbolic link"))
    }

    /// An extended attribute.
    pub fn xattr(&self, ino: Ino, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.value(&Key::new(ino, Part::Xattr).bytes(name))
    }

    /// The names of an inode's extended attributes.
    pub fn xattr_names(&self, ino: Ino) -> Result<Vec<Vec<u8>>> {
        self.part(ino, Part::Xattr, &[])
            .map(|entry| Ok(Parsed::new(entry?.key())?.rest.into()))
            .collect()
    }

    /// What the bucket view has stored with an inode.
    pub fn object_metadata(&self, ino: Ino) -> Result<Option<Vec<u8>>> {
        self.value(&Key::new(ino, Part::Object))
    }

    pub(crate) fn is_orphan(&self, ino: Ino) -> Result<bool> {
        Ok(self.0.get(&Key::orphan(ino))?.is_some())
    }

    pub(crate) fn orphans(&self) -> Result<Vec<Ino>> {
        self.part(ORPHANAGE, Part::Orphan, &[])
            .map(|entry| Ok(Ino(Parsed::new(entry?.key())?.number()?.0)))
            .collect()
    }
}

pub(crate) fn decode_entry(entry: &ramet_store::Entry) -> Result<Entry> {
    let mut input = Reader::new(entry.bytes()?, "a directory entry");
    let (ino, kind, cookie) = (Ino(input.varint()?), Kind::decode(&mut input)?, input.varint()?);
    Ok(Entry { name: Parsed::new(entry.key())?.entry_name().into(), ino, kind, cookie })
}
