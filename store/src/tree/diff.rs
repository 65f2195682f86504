//! Compares two trees. Subtrees that they share are skipped unread, so it costs what changed.

use std::cmp::Ordering;

use super::link::Child;
use super::node::Entry;
use crate::{Result, Snapshot};

/// A key whose value differs between two snapshots.
#[derive(Clone)]
pub enum Difference {
    /// Only the old snapshot has the key.
    Removed(Entry),
    /// Only the new one has it.
    Added(Entry),
    /// The old entry, and the new one.
    Changed(Entry, Entry),
}

impl Difference {
    /// The key.
    pub fn key(&self) -> &[u8] {
        let (Self::Removed(entry) | Self::Added(entry) | Self::Changed(entry, _)) = self;
        entry.key()
    }

    /// The entry in the old snapshot, and the one in the new.
    pub fn sides(&self) -> (Option<&Entry>, Option<&Entry>) {
        match self {
            Self::Removed(old) => (Some(old), None),
            Self::Added(new) => (None, Some(new)),
            Self::Changed(old, new) => (Some(old), Some(new)),
        }
    }
}

enum Pending {
    Entry(Entry),
    /// A subtree and its level, which for a root is taken to be above all others.
    Subtree(Child, u8),
}

/// What is left of one tree, with the lowest keys on top.
struct Side {
    snapshot: Snapshot,
    stack: Vec<Pending>,
}

impl Side {
    fn new(snapshot: Snapshot) -> Self {
        let stack =
            snapshot.tree.root.iter().map(|root| Pending::Subtree(root.clone(), u8::MAX)).collect();
        Self { snapshot, stack }
    }

    fn subtree(&self) -> Option<(&Child, u8)> {
        match self.stack.last()? {
            Pending::Subtree(child, level) => Some((child, *level)),
            Pending::Entry(_) => None,
        }
    }

    fn key(&self) -> Option<&[u8]> {
        match self.stack.last()? {
            Pending::Entry(entry) => Some(entry.key()),
            Pending::Subtree(..) => None,
        }
    }

    fn pop_entry(&mut self) -> Option<Entry> {
        match self.stack.pop()? {
            Pending::Entry(entry) => Some(entry),
            Pending::Subtree(..) => None,
        }
    }

    /// Replaces the subtree on top with what it holds.
    fn open(&mut self) -> Result<()> {
        let Some(Pending::Subtree(child, _)) = self.stack.pop() else { return Ok(()) };
        let node = self.snapshot.nodes.load(&child)?;
        self.stack.extend((0..node.entries.len()).rev().map(|index| match node.level {
            0 => Pending::Entry(Entry { leaf: node.clone(), index }),
            level => Pending::Subtree(node.children[index].clone(), level - 1),
        }));
        Ok(())
    }
}

/// The differences between two snapshots of one volume, in key order. It ends after its first error.
pub struct Diff {
    old: Side,
    new: Side,
}

impl Diff {
    pub(crate) fn new(old: Snapshot, new: Snapshot) -> Self {
        Self { old: Side::new(old), new: Side::new(new) }
    }

    fn advance(&mut self) -> Result<Option<Difference>> {
        let Self { old, new } = self;
        loop {
            match (old.subtree(), new.subtree()) {
                (Some((a, _)), Some((b, _))) if a.is(b) => {
                    old.stack.pop();
                    new.stack.pop();
                }
                (Some((_, old_level)), Some((_, new_level))) if old_level < new_level => {
                    new.open()?
                }
                (Some(_), _) => old.open()?,
                (None, Some(_)) => new.open()?,
                (None, None) => {
                    let order = match (old.key(), new.key()) {
                        (Some(a), Some(b)) => a.cmp(b),
                        (Some(_), None) => Ordering::Less,
                        (None, _) => Ordering::Greater,
                    };
                    match order {
                        Ordering::Less => return Ok(old.pop_entry().map(Difference::Removed)),
                        Ordering::Greater => return Ok(new.pop_entry().map(Difference::Added)),
                        Ordering::Equal => match old.pop_entry().zip(new.pop_entry()) {
                            Some((a, b)) if a.tagged() != b.tagged() => {
                                return Ok(Some(Difference::Changed(a, b)));
                            }
                            _ => {}
                        },
                    }
                }
            }
        }
    }
}

impl Iterator for Diff {
    type Item = Result<Difference>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.advance();
        if next.is_err() {
            self.old.stack.clear();
            self.new.stack.clear();
        }
        next.transpose()
    }
}
