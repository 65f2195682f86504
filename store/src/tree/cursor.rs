//! Walks a range of keys in order.

use std::sync::Arc;

use smallvec::SmallVec;

use super::link::Child;
use super::node::{Entry, Node};
use crate::{Result, Snapshot};

type Key = SmallVec<[u8; 32]>;

/// The entries of a snapshot in a range of keys. It ends after its first error.
pub struct Cursor {
    snapshot: Snapshot,
    /// Where to begin, until the first entry is asked for.
    start: Option<Key>,
    end: Key,
    /// From the root down: each node, and the index in it to visit next.
    path: SmallVec<[(Arc<Node>, usize); 6]>,
}

impl Cursor {
    pub(crate) fn new(snapshot: Snapshot, start: &[u8], end: &[u8]) -> Self {
        Self { snapshot, start: Some(start.into()), end: end.into(), path: SmallVec::new() }
    }

    /// Extends the path down to the first key of `child` that is not below `key`.
    fn descend(&mut self, child: &Child, key: &[u8]) -> Result<()> {
        let mut node = self.snapshot.nodes.load(child)?;
        while !node.is_leaf() {
            let index = node.child_index(key);
            let next = self.snapshot.nodes.load(&node.children[index])?;
            self.path.push((std::mem::replace(&mut node, next), index + 1));
        }
        let index = node.entries.lower_bound(key);
        self.path.push((node, index));
        Ok(())
    }

    fn advance(&mut self) -> Result<Option<Entry>> {
        if let Some(start) = self.start.take()
            && let Some(root) = self.snapshot.tree.root.clone()
        {
            self.descend(&root, &start)?;
        }
        while let Some((node, next)) = self.path.last_mut() {
            let index = std::mem::replace(next, *next + 1);
            if index == node.entries.len() {
                self.path.pop();
            } else if node.entries.key(index) >= &self.end[..] {
                self.path.clear();
            } else if node.is_leaf() {
                return Ok(Some(Entry { leaf: node.clone(), index }));
            } else {
                let child = node.children[index].clone();
                self.descend(&child, &[])?;
            }
        }
        Ok(None)
    }
}

impl Iterator for Cursor {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().inspect_err(|_| self.path.clear()).transpose()
    }
}
