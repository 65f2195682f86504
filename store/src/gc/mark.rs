//! Finds the ranges of each segment that some tree reaches.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::address::{Address, SegmentId};
use crate::tree::{Child, Nodes, Place, Tree};

/// Ranges of one segment. Once tidied they are sorted, and none touches the next.
#[derive(Default)]
pub(super) struct Ranges(Vec<Range<u32>>);

pub(super) type Live = BTreeMap<SegmentId, Ranges>;

impl Ranges {
    pub fn add(&mut self, range: Range<u32>) {
        match self.0.last_mut() {
            Some(last) if (last.start..=last.end).contains(&range.start) => {
                last.end = last.end.max(range.end)
            }
            _ => {
                // Tidying before the list grows keeps it in proportion to the distinct ranges.
                if self.0.len() == self.0.capacity() {
                    self.tidy();
                    self.0.reserve(self.0.len());
                }
                self.0.push(range);
            }
        }
    }

    fn tidy(&mut self) {
        self.0.sort_unstable_by_key(|range| range.start);
        self.0.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Range<u32>> {
        self.0.iter().cloned()
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|range| u64::from(range.end - range.start)).sum()
    }
}

struct Marker<'a> {
    nodes: &'a Nodes,
    seen: HashSet<Address>,
    live: Live,
}

pub(super) fn mark(nodes: &Nodes, trees: Vec<Arc<Tree>>) -> Result<Live> {
    let mut marker = Marker { nodes, seen: HashSet::new(), live: Live::new() };
    for tree in trees {
        tree.root().map_or(Ok(()), |root| marker.visit(root))?;
    }
    marker.live.values_mut().for_each(Ranges::tidy);
    Ok(marker.live)
}

impl Marker<'_> {
    fn keep(&mut self, (address, len): (Address, u32)) {
        self.live.entry(address.segment).or_default().add(address.offset..address.plus(len).offset);
    }

    fn visit(&mut self, child: &Child) -> Result<()> {
        let node = match child.place() {
            Place::Memory(node) => node,
            Place::Log(stored) if !self.seen.insert(stored.address) => return Ok(()),
            Place::Log(stored) => {
                self.keep((stored.address, stored.len));
                self.nodes.read(stored)?
            }
        };
        for extent in node.extents() {
            self.keep(extent?.footprint());
        }
        node.children().iter().try_for_each(|child| self.visit(child))
    }
}
