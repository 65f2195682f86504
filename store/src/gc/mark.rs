//! Finds the ranges of each segment that some tree reaches.

use std::collections::HashSet;

use super::ranges::{Live, Ranges, keep};
use crate::address::Address;
use crate::tree::{Child, Nodes, Place, Tree};
use crate::{Extent, Result};

/// Whether to leave out an extent, or a node with all beneath it.
///
/// The address must go by reference. By value, Rust 1.95 with optimisation uses one copy of it for
/// this call and for [`keep`], so a callee that changes its own argument moves what is marked: see
/// rust-lang/rust#155241.
pub(crate) type Skip<'a> = &'a dyn Fn(&Address, u32) -> Result<bool>;

pub(crate) struct Marker<'a> {
    nodes: &'a Nodes,
    skip: Skip<'a>,
    seen: HashSet<Address>,
    pub live: Live,
    /// If it is set, each extent that is marked is added to it.
    pub extents: Option<Vec<Extent>>,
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
        Self { nodes, skip, seen: HashSet::new(), live: Live::new(), extents: None }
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
            let extent = extent?;
            let (address, len) = extent.footprint();
            if !(self.skip)(&address, len)? {
                keep(&mut self.live, (address, len));
                if let Some(extents) = &mut self.extents {
                    extents.push(extent);
                }
            }
        }
        node.children().iter().try_for_each(|child| self.visit(child))
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::{Intent, MAIN, Store};

    /// This crate is optimised in tests too, which the fault in [`Skip`]'s description needs.
    #[test]
    fn a_skip_that_moves_its_own_copy_of_an_address_moves_nothing_that_is_marked() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open_dir(directory.path()).unwrap();
        let volume = store.begin_volume("app").unwrap().finish().unwrap();
        let main = volume.get(MAIN).unwrap();
        let mut change = main.begin(Intent::Grow).unwrap();
        let extent = change.write(&[7; 5000]).unwrap();
        change.put_extent(b"key", &extent).unwrap();
        change.commit().unwrap();

        let moving: Skip = &|&(mut address), len| {
            black_box(&mut address).offset += len;
            Ok(false)
        };
        let live = mark(&volume.nodes, [main.slot.tree().unwrap()], black_box(moving)).unwrap();
        let (address, len) = extent.footprint();
        let marked: Vec<_> =
            live[&address.segment].iter().map(|range| (range.start, range.end)).collect();
        assert_eq!(marked, [(address.offset, address.offset + len)]);
    }
}
