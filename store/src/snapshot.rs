//! A frozen version of a ref's tree.

use std::sync::Arc;

use crate::tree::{Cursor, Diff, Entry, Nodes, Tree};
use crate::{Extent, Result};

/// One version of a tree. It never changes, blocks nobody, and gc frees nothing that it reaches.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) tree: Tree,
    pub(crate) nodes: Arc<Nodes>,
    /// The committed version that this is, or began as. The volume watches its count.
    pub(crate) pin: Arc<Tree>,
}

impl Snapshot {
    /// The entry with this key.
    pub fn get(&self, key: &[u8]) -> Result<Option<Entry>> {
        self.tree.get(&self.nodes, key)
    }

    /// The entries from `start` up to, but without, `end`.
    pub fn range(&self, start: &[u8], end: &[u8]) -> Cursor {
        Cursor::new(self.clone(), start, end)
    }

    /// What differs in `newer`.
    pub fn diff(&self, newer: &Self) -> Diff {
        Diff::new(self.clone(), newer.clone())
    }

    /// Fills `out`, which has the extent's size, with its bytes. Damage is an error.
    pub fn read(&self, extent: &Extent, out: &mut [u8]) -> Result<()> {
        extent.read(&self.nodes.log, out)
    }

    /// The size of all its extents, shared or not.
    pub fn data_bytes(&self) -> u64 {
        self.tree.data_bytes()
    }

    /// Whether both are the very same version. Equal content reached separately does not count.
    pub fn is(&self, other: &Self) -> bool {
        self.tree.is(&other.tree)
    }

    /// Whether both are of one volume, so that they can share extents.
    pub fn is_sibling(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.nodes, &other.nodes)
    }
}
