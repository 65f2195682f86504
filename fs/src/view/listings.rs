//! The volumes that a kernel has looked up, for as long as it holds them.

use std::collections::HashMap;

use ramet_store::codec::{Reader, Writer};
use ramet_store::{Result, VolumeId};

use super::NodeId;

#[derive(Default)]
pub(super) struct Listings {
    /// With lookups less forgets.
    by_node: HashMap<NodeId, (VolumeId, u64)>,
    by_volume: HashMap<VolumeId, NodeId>,
    last: u32,
}

impl Listings {
    pub fn hold(&mut self, volume: VolumeId) -> NodeId {
        let node = *self.by_volume.entry(volume).or_insert_with(|| {
            // Node 1 is the listing of volumes.
            self.last = self.last.wrapping_add(1).max(2);
            NodeId(self.last.into())
        });
        self.by_node.entry(node).or_insert((volume, 0)).1 += 1;
        node
    }

    pub fn forget(&mut self, node: NodeId, count: u64) {
        let Some((volume, held)) = self.by_node.get_mut(&node) else { return };
        *held = held.saturating_sub(count);
        if *held == 0 {
            self.by_volume.remove(volume);
            self.by_node.remove(&node);
        }
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        out.u32(self.last).varint(self.by_node.len() as u64);
        for (node, (volume, held)) in &self.by_node {
            out.u64(node.0).u64(volume.0).u64(*held);
        }
    }

    pub fn load(input: &mut Reader) -> Result<Self> {
        let mut listings = Self { last: input.u32()?, ..Self::default() };
        for _ in 0..input.varint()? {
            let (node, volume) = (NodeId(input.u64()?), VolumeId(input.u64()?));
            listings.by_node.insert(node, (volume, input.u64()?));
            listings.by_volume.insert(volume, node);
        }
        Ok(listings)
    }

    pub fn volume_of(&self, node: NodeId) -> Option<VolumeId> {
        self.by_node.get(&node).map(|(volume, _)| *volume)
    }

    pub fn node_of(&self, volume: VolumeId) -> Option<NodeId> {
        self.by_volume.get(&volume).copied()
    }
}
