//! How a node points to a child: to its place in the log, or to a node that has none yet.
//!
//! - A node changes in place only while a single link leads to it. All else copies it.
//! - Writing a fresh node changes its cell, so every tree that shares it sees the address and the
//!   node is written once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

use super::node::{MAX_NODE_BYTES, Node};
use crate::Result;
use crate::address::Address;
use crate::codec::{Reader, Writer};

/// A node in the log, with the digest that its bytes must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeRef {
    pub address: Address,
    pub len: u32,
    pub digest: [u8; 16],
}

/// A subtree that is all in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoredRoot {
    pub node: NodeRef,
    pub data_bytes: u64,
}

impl StoredRoot {
    pub fn encode(self, out: &mut Vec<u8>) -> &mut Vec<u8> {
        let NodeRef { address, len, digest } = self.node;
        address.encode(out).varint(len.into()).raw(&digest).varint(self.data_bytes)
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        let node = NodeRef {
            address: Address::decode(input)?,
            len: input.narrow()?,
            digest: input.array()?,
        };
        input.require(node.len as usize <= MAX_NODE_BYTES)?;
        Ok(Self { node, data_bytes: input.varint()? })
    }
}

/// Counts one unwritten node for as long as it lives.
pub(super) struct Counted(Arc<AtomicU64>);

impl Counted {
    pub fn new(count: Arc<AtomicU64>) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(super) enum Cell {
    Fresh { node: Arc<Node>, _counted: Counted },
    Written(NodeRef),
}

#[derive(Clone)]
pub(super) enum Link {
    Stored(NodeRef),
    Shared(Arc<RwLock<Cell>>),
}

/// Where a child is at this moment.
pub(crate) enum Place {
    Log(NodeRef),
    Memory(Arc<Node>),
}

/// A subtree, and the size of the extents in it.
#[derive(Clone)]
pub(crate) struct Child {
    pub(super) link: Link,
    pub(super) data_bytes: u64,
}

impl From<StoredRoot> for Child {
    fn from(root: StoredRoot) -> Self {
        Self { link: Link::Stored(root.node), data_bytes: root.data_bytes }
    }
}

impl Child {
    pub fn place(&self) -> Place {
        match &self.link {
            Link::Stored(node) => Place::Log(*node),
            Link::Shared(cell) => match &*cell.read() {
                Cell::Written(node) => Place::Log(*node),
                Cell::Fresh { node, .. } => Place::Memory(node.clone()),
            },
        }
    }

    /// Whether any extent is beneath it.
    pub fn has_data(&self) -> bool {
        self.data_bytes > 0
    }

    /// Whether both are the very same subtree. Equal content in other nodes does not count.
    pub(super) fn is(&self, other: &Self) -> bool {
        if let (Link::Shared(a), Link::Shared(b)) = (&self.link, &other.link)
            && Arc::ptr_eq(a, b)
        {
            return true;
        }
        matches!((self.place(), other.place()), (Place::Log(a), Place::Log(b)) if a == b)
    }

    /// The node, if nothing else leads to it.
    pub(super) fn unshared(&mut self) -> Option<&mut Node> {
        let Link::Shared(cell) = &mut self.link else { return None };
        match Arc::get_mut(cell)?.get_mut() {
            Cell::Fresh { node, .. } => Some(Arc::make_mut(node)),
            Cell::Written(_) => None,
        }
    }
}
