//! A persistent B+tree of byte-ordered keys.
//!
//! A tree is a value: cloning it shares every node, and a change copies the path to the leaf that
//! it touches. That is all there is to a fork, so a read costs the same at any depth of forks.

mod check;
mod cursor;
mod diff;
mod entries;
mod link;
mod node;
mod nodes;
#[cfg(test)]
mod tests;
mod update;

pub(crate) use check::Checker;
pub use check::Flaw;
pub use cursor::Cursor;
pub use diff::{Diff, Difference};
pub(crate) use link::{Child, NodeRef, Place, StoredRoot};
pub(crate) use node::{BYTES_TAG, EXTENT_TAG, FOREIGN_TAG, Node, check_entry, data_size};
pub use node::{Entry, MAX_KEY_BYTES, MAX_VALUE_BYTES};
pub(crate) use nodes::{NodeCache, Nodes};

use crate::Result;

#[derive(Clone, Default)]
pub(crate) struct Tree {
    root: Option<Child>,
}

impl From<Option<StoredRoot>> for Tree {
    fn from(root: Option<StoredRoot>) -> Self {
        Self { root: root.map(Child::from) }
    }
}

impl Tree {
    pub fn root(&self) -> Option<&Child> {
        self.root.as_ref()
    }

    /// The size of all its extents.
    pub fn data_bytes(&self) -> u64 {
        self.root.as_ref().map_or(0, |root| root.data_bytes)
    }

    /// Whether both have the very same root.
    pub fn is(&self, other: &Self) -> bool {
        match (&self.root, &other.root) {
            (Some(a), Some(b)) => a.is(b),
            (a, b) => a.is_none() && b.is_none(),
        }
    }

    pub fn get(&self, nodes: &Nodes, key: &[u8]) -> Result<Option<Entry>> {
        let Some(root) = &self.root else { return Ok(None) };
        let mut node = nodes.load(root)?;
        while !node.is_leaf() {
            node = nodes.load(&node.children[node.child_index(key)])?;
        }
        let index = node.entries.lower_bound(key);
        let found = index < node.entries.len() && node.entries.key(index) == key;
        Ok(found.then_some(Entry { leaf: node, index }))
    }

    /// Appends every unwritten node to the log.
    pub fn write(&self, nodes: &Nodes) -> Result<Option<StoredRoot>> {
        self.root.as_ref().map(|root| nodes.write(root)).transpose()
    }
}
