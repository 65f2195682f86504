//! The data that only one ref holds.
//!
//! Each node is read once, however many refs share it. That alone cannot tell who holds an extent,
//! since a copied leaf or a copied file points to the same data, so the extents' ranges are swept.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use crate::address::{Address, SegmentId};
use crate::tree::{Child, Nodes, Place};
use crate::{RefId, Result, Volume};

/// The one ref that reaches a node, or none if several do.
type Holder = Option<RefId>;

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Log(Address),
    /// The node's place in memory, which lasts while the walk holds it.
    Memory(usize),
}

struct Seen {
    holder: Holder,
    children: Vec<usize>,
    data: Vec<(SegmentId, Range<u32>)>,
}

struct Walk<'a> {
    nodes: &'a Nodes,
    indexes: HashMap<Identity, usize>,
    seen: Vec<Seen>,
    /// Keeps the places in memory from being used again.
    held: Vec<Arc<dyn Send + Sync>>,
}

impl Volume {
    /// For each ref that has any, the bytes of data that no other ref holds.
    pub fn unique_bytes(&self) -> Result<HashMap<RefId, u64>> {
        let table = self.table.lock();
        let trees = table.rows().map(|row| Ok((row.info.id, row.slot.tree()?)));
        let trees = trees.collect::<Result<Vec<_>>>()?;
        drop(table);
        let (indexes, seen, held) = Default::default();
        let mut walk = Walk { nodes: &self.nodes, indexes, seen, held };
        for (id, tree) in &trees {
            tree.root().map(|root| walk.visit(root, *id)).transpose()?;
        }
        Ok(sweep(walk.seen))
    }
}

impl Walk<'_> {
    fn visit(&mut self, child: &Child, holder: RefId) -> Result<usize> {
        let place = child.place();
        let identity = match &place {
            Place::Log(stored) => Identity::Log(stored.address),
            Place::Memory(node) => Identity::Memory(Arc::as_ptr(node).addr()),
        };
        if let Some(&index) = self.indexes.get(&identity) {
            self.share(index);
            return Ok(index);
        }
        let node = match place {
            Place::Log(stored) => self.nodes.read(stored)?,
            Place::Memory(node) => {
                self.held.push(node.clone());
                node
            }
        };
        let mut data: Vec<(SegmentId, Range<u32>)> = Vec::new();
        for extent in node.extents() {
            let (start, len) = extent?.footprint();
            let end = start.plus(len).offset;
            match data.last_mut() {
                Some((segment, last)) if segment.at(last.end) == start => last.end = end,
                _ => data.push((start.segment, start.offset..end)),
            }
        }
        data.shrink_to_fit();
        let with_data = node.children().iter().filter(|child| child.has_data());
        let children = with_data.map(|child| self.visit(child, holder)).collect::<Result<_>>()?;
        self.indexes.insert(identity, self.seen.len());
        self.seen.push(Seen { holder: Some(holder), children, data });
        Ok(self.seen.len() - 1)
    }

    fn share(&mut self, index: usize) {
        self.seen[index].holder = None;
        for child in std::mem::take(&mut self.seen[index].children) {
            self.share(child);
        }
    }
}

/// Adds up, for each ref, the stretches of the log that it alone covers.
fn sweep(seen: Vec<Seen>) -> HashMap<RefId, u64> {
    let mut segments: HashMap<SegmentId, Vec<(u32, i32, Holder)>> = HashMap::new();
    for Seen { holder, data, .. } in seen {
        for (segment, range) in data {
            let edges = [(range.start, 1, holder), (range.end, -1, holder)];
            segments.entry(segment).or_default().extend(edges);
        }
    }
    let mut unique = HashMap::new();
    for mut edges in segments.into_values() {
        edges.sort_unstable_by_key(|edge| edge.0);
        let (mut covering, mut reached) = (BTreeMap::<Holder, i32>::new(), 0);
        for (offset, step, holder) in edges {
            if let (1, Some(Some(only))) = (covering.len(), covering.keys().next()) {
                *unique.entry(*only).or_default() += u64::from(offset - reached);
            }
            reached = offset;
            let count = covering.entry(holder).or_default();
            *count += step;
            if *count == 0 {
                covering.remove(&holder);
            }
        }
    }
    unique
}
