//! Copies what is alive in sparse and small packs into new ones, so that gc can condemn them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Link;
use super::pack::{Pack, PackId, split};
use super::session::Session;
use super::state::State;
use crate::address::Address;
use crate::codec::len32;
use crate::gc::ranges::{Live, take, total_bytes};
use crate::{Error, Result, VolumeId};

/// Packs under an eighth of the full size are joined once there are this many.
const MANY_SMALL_PACKS: usize = 8;

/// A pack, and what is alive in it.
type Source<'a> = (&'a Arc<Pack>, Live);

impl Session<'_> {
    /// Returns the new packs, which no manifest names yet.
    pub fn compact(&self, state: &State, live: Live) -> Result<Vec<Pack>> {
        let (link, volume) = (self.link, self.volume.id());
        let pack_bytes = u64::from(link.options().pack_bytes);
        let sources = self.worth_copying(state, live, pack_bytes)?;
        let first = link.first_pack_id();
        let groups: Vec<_> = (0..).zip(group(sources, pack_bytes)).collect();
        let copies =
            link.each(&groups, 1, |(index, group)| copy(link, volume, group, first.plus(*index)))?;
        Ok(copies.into_iter().flatten().collect())
    }

    fn worth_copying<'a>(
        &self,
        state: &'a State,
        mut live: Live,
        pack_bytes: u64,
    ) -> Result<Vec<Source<'a>>> {
        let (mut sources, mut small) = (Vec::new(), Vec::new());
        for pack in state.live_packs_newest_first() {
            let index = self.mirror.index(pack)?;
            let alive = take(&mut live, &index.held);
            match total_bytes(&alive) {
                0 => {}
                bytes if bytes < index.container.held_bytes() / 2 => sources.push((pack, alive)),
                bytes if bytes < pack_bytes / 8 => small.push((pack, alive)),
                _ => {}
            }
        }
        if small.len() >= MANY_SMALL_PACKS {
            sources.append(&mut small);
        }
        Ok(sources)
    }
}

/// Puts together the sources of each new pack, in the order of their addresses.
fn group(mut sources: Vec<Source<'_>>, pack_bytes: u64) -> Vec<Vec<Source<'_>>> {
    sources.sort_by_key(|(_, alive)| {
        alive.first_key_value().map(|(id, ranges)| (*id, ranges.iter().next().map(|r| r.start)))
    });
    let (mut groups, mut room) = (Vec::<Vec<_>>::new(), 0);
    for source in sources {
        let bytes = total_bytes(&source.1);
        match groups.last_mut() {
            Some(group) if bytes <= room => group.push(source),
            _ => {
                groups.push(vec![source]);
                room = pack_bytes;
            }
        }
        room = room.saturating_sub(bytes);
    }
    groups
}

/// Uploads the pack `id`, unless all of its sources are damaged.
fn copy(link: &Link, volume: VolumeId, sources: &[Source], id: PackId) -> Result<Option<Pack>> {
    let mut parts = BTreeMap::<Address, Vec<u8>>::new();
    for (pack, alive) in sources {
        let source = match link.download(volume, pack) {
            Err(Error::Damaged(what)) => {
                tracing::warn!(what, "gc leaves a damaged pack as it is");
                continue;
            }
            source => source?,
        };
        for (address, len) in split(alive, u32::MAX).into_iter().flatten() {
            let bytes = parts.entry(address).or_insert(vec![0; len as usize]);
            source.container.read(address, bytes)?;
        }
    }
    if parts.is_empty() {
        return Ok(None);
    }
    let lengths: Vec<_> = parts.iter().map(|(at, bytes)| (*at, len32(bytes.len()))).collect();
    let read = |address, out: &mut [u8]| {
        out.copy_from_slice(&parts[&address]);
        Ok(())
    };
    link.upload(volume, id, &lengths, read).map(Some)
}
