//! Reads all of a tree from the log, and goes on past damage. What trees share is read once.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::link::NodeRef;
use super::node::Node;
use super::{Child, EXTENT_TAG, FOREIGN_TAG, Nodes, Place, Tree};
use crate::address::Address;
use crate::codec::digest;
use crate::{Error, Extent, Foreign, ObjectId, Result};

/// A range of keys that cannot be read, or cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// The first key.
    pub start: Vec<u8>,
    /// The first key after the range, unless it reaches the end of the tree.
    pub end: Option<Vec<u8>>,
    /// The entry at `start` is sound, but not the data of its extent.
    pub is_data: bool,
    /// What is wrong.
    pub what: String,
}

impl Flaw {
    /// A flaw in all of a subtree. The nodes above it fill in its bounds.
    fn whole(what: impl ToString) -> Self {
        Self { start: Vec::new(), end: None, is_data: false, what: what.to_string() }
    }

    /// Whether it touches the keys from `start` up to, but without, `end`.
    pub fn overlaps(&self, start: &[u8], end: &[u8]) -> bool {
        self.start[..] < *end && self.end.as_ref().is_none_or(|own| *start < own[..])
    }
}

/// What a parent must know of a subtree.
#[derive(Default)]
struct Summary {
    /// None if its top node is unreadable.
    level: Option<u8>,
    /// Its lowest and highest readable keys.
    keys: Option<(Vec<u8>, Vec<u8>)>,
    data_bytes: u64,
    flaws: Vec<Flaw>,
}

#[derive(Default)]
pub(crate) struct Checker {
    subtrees: HashMap<Address, Rc<Summary>>,
    sound_extents: HashSet<(Address, u32)>,
    buffer: Vec<u8>,
    /// The objects that can no longer be read.
    pub lost_objects: HashSet<ObjectId>,
    pub read_bytes: u64,
    /// Whether the bucket's copies are checked too.
    pub audits: bool,
    /// Why the bucket did not answer. That is no flaw of a tree, and nothing more is read.
    outage: Option<String>,
}

impl Checker {
    pub fn check(&mut self, nodes: &Nodes, tree: &Tree) -> Result<Vec<Flaw>> {
        let flaws = tree.root().map(|root| self.child(nodes, root).1).unwrap_or_default();
        self.outage.clone().map_or(Ok(flaws), |why| Err(Error::Remote(why)))
    }

    fn unless_down<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = self.outage.clone().map_or_else(|| read(self), |why| Err(Error::Remote(why)));
        if let Err(Error::Remote(why)) = &result {
            self.outage = Some(why.clone());
        }
        result
    }

    fn load(&self, nodes: &Nodes, stored: NodeRef) -> Result<Arc<Node>> {
        let node = nodes.read(stored)?;
        if self.audits {
            let bad = || Error::damaged(format!("the tree node at {} differs", stored.address));
            let check =
                |bytes: &[u8]| (digest(bytes) == stored.digest).then_some(()).ok_or_else(bad);
            nodes.log.mirror.audit((stored.address, stored.len), &check)?;
        }
        Ok(node)
    }

    fn child(&mut self, nodes: &Nodes, child: &Child) -> (Rc<Summary>, Vec<Flaw>) {
        let summary = match child.place() {
            Place::Memory(node) => Rc::new(self.node(nodes, &node)),
            Place::Log(stored) if let Some(known) = self.subtrees.get(&stored.address) => {
                known.clone()
            }
            Place::Log(stored) => {
                self.read_bytes += u64::from(stored.len);
                let summary = Rc::new(match self.unless_down(|this| this.load(nodes, stored)) {
                    Ok(node) => self.node(nodes, &node),
                    Err(error) => {
                        Summary { flaws: vec![Flaw::whole(error.cause())], ..Summary::default() }
                    }
                });
                self.subtrees.insert(stored.address, summary.clone());
                summary
            }
        };
        let mut flaws = summary.flaws.clone();
        if summary.level.is_some() && summary.data_bytes != child.data_bytes {
            flaws.push(Flaw::whole("a tree node's sum of data is wrong"));
        }
        (summary, flaws)
    }

    fn node(&mut self, nodes: &Nodes, node: &Node) -> Summary {
        let mut summary = Summary {
            level: Some(node.level),
            data_bytes: node.data_bytes(),
            ..Summary::default()
        };
        if node.is_leaf() {
            let last = node.entries.len().checked_sub(1);
            summary.keys =
                last.map(|last| (node.entries.key(0).into(), node.entries.key(last).into()));
            for (key, value) in node.entries.iter() {
                let checked = match value {
                    [EXTENT_TAG, extent @ ..] => {
                        self.unless_down(|this| this.extent(nodes, extent))
                    }
                    [FOREIGN_TAG, foreign @ ..] => self.foreign(foreign),
                    _ => Ok(()),
                };
                if let Err(error) = checked {
                    let (start, end) = (key.into(), Some([key, &[0]].concat()));
                    summary.flaws.push(Flaw { start, end, is_data: true, what: error.cause() });
                }
            }
        }
        for (index, child) in node.children.iter().enumerate() {
            let lower = node.entries.key(index);
            let upper = (index + 1 < node.entries.len()).then(|| node.entries.key(index + 1));
            let (below, mut flaws) = self.child(nodes, child);
            let is_in_place = below.level.is_none_or(|level| level + 1 == node.level)
                && below.keys.as_ref().is_none_or(|(first, last)| {
                    *lower <= first[..] && upper.is_none_or(|upper| last[..] < *upper)
                });
            if !is_in_place {
                flaws.push(Flaw::whole("a tree node is out of order"));
            }
            summary.flaws.extend(flaws.into_iter().map(|flaw| Flaw {
                start: if flaw.start.is_empty() { lower.into() } else { flaw.start },
                end: flaw.end.or_else(|| upper.map(Vec::from)),
                ..flaw
            }));
            if let Some((first, last)) = below.keys.clone() {
                summary.keys = Some((summary.keys.take().map_or(first, |(first, _)| first), last));
            }
        }
        summary
    }

    fn foreign(&self, encoded: &[u8]) -> Result<()> {
        let object = Foreign::decode(encoded)?.object;
        if self.lost_objects.contains(&object.id()) { Err(object.changed()) } else { Ok(()) }
    }

    fn extent(&mut self, nodes: &Nodes, encoded: &[u8]) -> Result<()> {
        let extent = Extent::decode(encoded)?;
        if !self.sound_extents.contains(&extent.footprint()) {
            self.buffer.resize(extent.size(), 0);
            self.read_bytes += extent.size() as u64;
            extent.read(&nodes.log, &mut self.buffer)?;
            if self.audits {
                nodes.log.mirror.audit(extent.footprint(), &|blocks| extent.check(blocks))?;
            }
            self.sound_extents.insert(extent.footprint());
        }
        Ok(())
    }
}
