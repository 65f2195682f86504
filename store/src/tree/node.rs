//! A node of the tree, and its bytes in the log.

use std::ops::Range;
use std::sync::Arc;

use super::entries::Entries;
use super::link::{Child, StoredRoot};
use crate::codec::{Reader, Writer};
use crate::{Data, Error, Extent, Foreign, Result};

/// The longest key.
pub const MAX_KEY_BYTES: usize = 1024;
/// The longest value.
pub const MAX_VALUE_BYTES: usize = 64 << 10;
pub(super) const MAX_NODE_BYTES: usize = 1 << 20;
const MAX_LEVEL: u8 = 40;

/// The first byte of each value says what it is, so that gc finds pointers without knowing keys.
pub(crate) const BYTES_TAG: u8 = 0;
pub(crate) const EXTENT_TAG: u8 = 1;
pub(crate) const FOREIGN_TAG: u8 = 2;

/// A leaf (level 0) holds keys and tagged values. An inner node holds a child for each key: the
/// lowest key that may be in that child, but for the first, which is empty.
#[derive(Clone, Default)]
pub(crate) struct Node {
    pub(super) level: u8,
    pub(super) entries: Entries,
    pub(super) children: Vec<Child>,
}

/// Refuses a key and tagged value that a tree cannot hold.
pub(crate) fn check_entry(key: &[u8], value: &[u8]) -> Result<()> {
    match value.split_first() {
        _ if key.len() > MAX_KEY_BYTES => {
            Err(Error::Limit { what: "a key's length", limit: MAX_KEY_BYTES as u64 })
        }
        Some((&BYTES_TAG, bytes)) if bytes.len() > MAX_VALUE_BYTES => {
            Err(Error::Limit { what: "a value's length", limit: MAX_VALUE_BYTES as u64 })
        }
        Some((&BYTES_TAG, _)) => Ok(()),
        Some((&EXTENT_TAG, extent)) => Extent::decode(extent).map(drop),
        Some((&FOREIGN_TAG, foreign)) => Foreign::decode(foreign).map(drop),
        _ => Err(Error::damaged("a value has an unknown tag")),
    }
}

/// The size of a tagged value that is an extent of either kind, without decoding the rest.
pub(crate) fn data_size(value: &[u8]) -> u64 {
    match value {
        [EXTENT_TAG | FOREIGN_TAG, rest @ ..] => {
            Reader::new(rest, "an extent").varint().unwrap_or(0)
        }
        _ => 0,
    }
}

impl Node {
    pub fn is_leaf(&self) -> bool {
        self.level == 0
    }

    pub fn children(&self) -> &[Child] {
        &self.children
    }

    /// The extents in the log among a leaf's values.
    pub fn extents(&self) -> impl Iterator<Item = Result<Extent>> {
        self.values_with(EXTENT_TAG).map(Extent::decode)
    }

    /// The foreign extents among a leaf's values.
    pub fn foreign_extents(&self) -> impl Iterator<Item = Result<Foreign>> {
        self.values_with(FOREIGN_TAG).map(Foreign::decode)
    }

    fn values_with(&self, tag: u8) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().filter_map(move |(_, value)| value.strip_prefix(&[tag]))
    }

    /// The size of all extents beneath it.
    pub(super) fn data_bytes(&self) -> u64 {
        match self.is_leaf() {
            true => self.data_bytes_in(0..self.entries.len()),
            false => {
                self.children.iter().map(|child| child.data_bytes).fold(0, u64::saturating_add)
            }
        }
    }

    /// The size of the extents among some entries of a leaf.
    pub(super) fn data_bytes_in(&self, entries: Range<usize>) -> u64 {
        entries.map(|index| data_size(self.entries.get(index).1)).fold(0, u64::saturating_add)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.entries.memory_bytes()
            + self.children.capacity() * size_of::<Child>()
    }

    /// The child whose range holds `key`.
    pub(super) fn child_index(&self, key: &[u8]) -> usize {
        self.entries.partition_point(1, |bound| bound <= key) - 1
    }

    /// `children` are this node's children, as they are stored.
    pub(super) fn encode(&self, children: &[StoredRoot]) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.entries.content_bytes() + 48 * children.len() + 16);
        self.entries.encode(out.u8(self.level));
        for child in children {
            child.encode(&mut out);
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut input = Reader::new(bytes, "a tree node");
        let level = input.u8()?;
        let entries = Entries::decode(&mut input, MAX_NODE_BYTES)?;
        let mut children = Vec::new();
        for (key, value) in entries.iter() {
            match level {
                0 => check_entry(key, value).map_err(|_| input.malformed())?,
                _ => children.push(StoredRoot::decode(&mut input)?.into()),
            }
        }
        children.shrink_to_fit();
        input.require(level <= MAX_LEVEL && entries.len() > 0 && input.is_empty())?;
        Ok(Self { level, entries, children })
    }
}

/// One key and its value. It keeps its leaf in memory.
#[derive(Clone)]
pub struct Entry {
    pub(super) leaf: Arc<Node>,
    pub(super) index: usize,
}

impl Entry {
    /// The key.
    pub fn key(&self) -> &[u8] {
        self.leaf.entries.key(self.index)
    }

    /// The value with its tag.
    pub(crate) fn tagged(&self) -> &[u8] {
        self.leaf.entries.get(self.index).1
    }

    /// The value, which must be plain bytes.
    pub fn bytes(&self) -> Result<&[u8]> {
        let bytes = self.tagged().strip_prefix(&[BYTES_TAG]);
        bytes.ok_or_else(|| Error::damaged("an extent stands where plain bytes should"))
    }

    /// The value, which must be an extent of either kind.
    pub fn data(&self) -> Result<Data> {
        match self.tagged().strip_prefix(&[FOREIGN_TAG]) {
            Some(foreign) => Foreign::decode(foreign).map(Data::Foreign),
            None => self.extent().map(Data::Own),
        }
    }

    /// The value, which must be an extent in the log.
    pub fn extent(&self) -> Result<Extent> {
        let extent = self.tagged().strip_prefix(&[EXTENT_TAG]);
        Extent::decode(
            extent.ok_or_else(|| Error::damaged("plain bytes stand where an extent should"))?,
        )
    }
}
