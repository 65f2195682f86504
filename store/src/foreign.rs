//! A foreign extent: a run of bytes in an object of someone else's bucket.
//!
//! It keeps nothing of the log alive, so gc and the remote pass over it. The store makes no request
//! for it either: a [`ForeignReader`] does.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::address::Address;
use crate::codec::{Reader, Writer, digest};
use crate::tree::{Child, Node, Nodes, Place};
use crate::{Error, Extent, Result, Snapshot, Store, Volume};

/// One version of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignObject {
    /// Below the prefix that the volume shows.
    pub key: String,
    /// In bytes.
    pub size: u64,
    /// Without quotes.
    pub etag: String,
}

/// Stands for a [`ForeignObject`] in tables.
pub type ObjectId = [u8; 16];

impl ForeignObject {
    /// A digest of all three fields.
    pub fn id(&self) -> ObjectId {
        digest(self.encode(&mut Vec::new()))
    }

    /// An extent of all its bytes, if it has any.
    pub fn data(&self) -> Option<Data> {
        let whole = || Foreign { len: self.size, offset: 0, object: self.clone() };
        (self.size > 0).then(|| Data::Foreign(whole()))
    }

    /// The error for a read that finds another version, or none.
    pub fn changed(&self) -> Error {
        Error::UpstreamChanged(self.key.clone())
    }

    fn encode<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        out.varint(self.size).bytes(self.etag.as_bytes()).bytes(self.key.as_bytes())
    }
}

/// A range of a [`ForeignObject`]; never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Foreign {
    len: u64,
    offset: u64,
    /// The object.
    pub object: ForeignObject,
}

impl Foreign {
    /// As with an extent in the log, the length comes first.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.object.encode(out.varint(self.len).varint(self.offset));
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let mut input = Reader::new(bytes, "a foreign extent");
        let (len, offset) = (input.varint()?, input.varint()?);
        let object =
            ForeignObject { size: input.varint()?, etag: input.string()?, key: input.string()? };
        let is_within = offset.checked_add(len).is_some_and(|end| end <= object.size);
        input.require(len > 0 && is_within && input.is_empty())?;
        Ok(Self { len, offset, object })
    }
}

/// An extent of either kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    /// In the volume's log.
    Own(Extent),
    /// In an object.
    Foreign(Foreign),
}

impl Data {
    /// How many bytes it holds; never zero.
    pub fn size(&self) -> usize {
        match self {
            Self::Own(extent) => extent.size(),
            Self::Foreign(foreign) => usize::try_from(foreign.len).unwrap_or(usize::MAX),
        }
    }

    /// A part of it. The range must be within it and not empty.
    pub fn slice(&self, range: Range<usize>) -> Self {
        match self {
            Self::Own(extent) => Self::Own(extent.slice(range)),
            Self::Foreign(Foreign { offset, object, .. }) => Self::Foreign(Foreign {
                len: range.len() as u64,
                offset: offset + range.start as u64,
                object: object.clone(),
            }),
        }
    }
}

/// Gets the bytes of foreign extents.
pub trait ForeignReader: Send + Sync {
    /// Fills `out` from `offset` of that very version of an object of `volume`, or fails.
    fn read(
        &self,
        volume: &Arc<Volume>,
        object: &ForeignObject,
        offset: u64,
        out: &mut [u8],
    ) -> Result<()>;
}

impl Store {
    /// Says who reads the foreign extents of all volumes.
    pub fn set_foreign_reader(&self, reader: Arc<dyn ForeignReader>) {
        *self.shared.foreign_reader.lock() = Some(reader);
    }
}

impl Snapshot {
    /// As [`Self::read`], for an extent of either kind.
    pub fn read_data(&self, data: &Data, out: &mut [u8]) -> Result<()> {
        let foreign = match data {
            Data::Own(extent) => return self.read(extent, out),
            Data::Foreign(foreign) => foreign,
        };
        let volume = self.nodes.volume.get().and_then(Weak::upgrade).ok_or(Error::Gone)?;
        let reader = volume.shared.foreign_reader.lock().clone();
        let reader = reader.ok_or_else(|| Error::NoCredentials(volume.name().into()))?;
        reader.read(&volume, &foreign.object, foreign.offset, out)
    }
}

impl Volume {
    /// The objects that any ref or any snapshot in use points to, as of one instant.
    pub fn foreign_objects(&self) -> Result<HashSet<ObjectId>> {
        let trees = self.table.lock().live_trees();
        let mut walk = Walk::default();
        let mut roots = trees.iter().filter_map(|tree| tree.root());
        roots.try_for_each(|root| walk.visit(&self.nodes, root))?;
        Ok(walk.found)
    }
}

#[derive(Default)]
struct Walk {
    written: HashSet<Address>,
    /// By its place in memory, which lasts while the node is held here.
    unwritten: HashMap<usize, Arc<Node>>,
    found: HashSet<ObjectId>,
}

impl Walk {
    fn visit(&mut self, nodes: &Nodes, child: &Child) -> Result<()> {
        let node = match child.place() {
            _ if !child.has_data() => return Ok(()),
            Place::Log(stored) if !self.written.insert(stored.address) => return Ok(()),
            Place::Log(stored) => nodes.read(stored)?,
            Place::Memory(node) => {
                if self.unwritten.insert(Arc::as_ptr(&node).addr(), node.clone()).is_some() {
                    return Ok(());
                }
                node
            }
        };
        for foreign in node.foreign_extents() {
            self.found.insert(foreign?.object.id());
        }
        node.children().iter().try_for_each(|child| self.visit(nodes, child))
    }
}
