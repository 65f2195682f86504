//! Finds the ranges of each segment that some tree reaches.

use std::collections::HashSet;

use super::ranges::{Live, Ranges, keep};
use crate::Result;
use crate::address::Address;
use crate::tree::{Child, Nodes, Place, Tree};

/// Whether to leave out an extent, or a node with all beneath it.
///
/// The address must go by reference. By value, Rust 1.95 with optimisation uses one copy of it for
/// this call and for [`keep`], so a callee that changes its own argument moves what is marked.
pub(crate) type Skip<'a> = &'a dyn Fn(&Address, u32) -> Result<bool>;

pub(crate) struct Marker<'a> {
    nodes: &'a Nodes,
    skip: Skip<'a>,
    seen: HashSet<Address>,
    pub live: Live,
}

pub(crate) fn mark(
    nodes: &Nodes,
    trees: impl IntoIterator<Item = impl AsRef<Tree>>,
    skip: Skip,
) -> Result<Live> {
    let mut marker = Marker::new(nodes, skip);
    marker.add(trees)?;
    Ok(marker.live)
}

impl<'a> Marker<'a> {
    pub fn new(nodes: &'a Nodes, skip: Skip<'a>) -> Self {
        Self { nodes, skip, seen: HashSet::new(), live: Live::new() }
    }

    /// Marks more trees. After an error the marker is of no use.
    pub fn add(&mut self, trees: impl IntoIterator<Item = impl AsRef<Tree>>) -> Result<()> {
        for tree in trees {
            tree.as_ref().root().map_or(Ok(()), |root| self.visit(root))?;
        }
        self.live.values_mut().for_each(Ranges::tidy);
        Ok(())
    }

    fn visit(&mut self, child: &Child) -> Result<()> {
        let node = match child.place() {
            Place::Memory(node) => node,
            Place::Log(stored) if !self.seen.insert(stored.address) => return Ok(()),
            Place::Log(stored) if (self.skip)(&stored.address, stored.len)? => return Ok(()),
            Place::Log(stored) => {
                keep(&mut self.live, (stored.address, stored.len));
                self.nodes.read(stored)?
            }
        };
        for extent in node.extents() {
            let (address, len) = extent?.footprint();
            if !(self.skip)(&address, len)? {
                keep(&mut self.live, (address, len));
            }
        }
        node.children().iter().try_for_each(|child| self.visit(child))
    }
}
