//! Gc in the bucket.
//!
//! - Any host may *condemn* a pack that no published tree needs, after copying what is alive in
//!   sparse and small packs into new ones.
//! - Each member then *acknowledges* that, and in the same manifest *reprieves* the packs that its
//!   unpublished trees and its readers need.
//! - A pack is deleted once every member has acknowledged it. No clock has a say.

use std::collections::HashSet;
use std::sync::Arc;

use super::bucket::{pack_key, packs_of};
use super::pack::{Pack, PackId};
use super::publish::adding;
use super::session::Session;
use super::state::{Change, Header, Member, Published, total_size};
use crate::address::Address;
use crate::gc::mark::{Marker, mark};
use crate::gc::ranges::{Live, intersect, keep, subtract, take};
use crate::{Result, Volume};

/// Gc runs by itself when the packs have doubled since the last, and grown by at least this.
const MIN_GROWTH_PACKS: u64 = 256;
const MIN_GROWTH_BYTES: u64 = 1 << 30;

/// What one gc did in the bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reclaimed {
    /// What the volume's packs take less than before.
    pub freed_bytes: u64,
    /// What they take now.
    pub stored_bytes: u64,
    /// The part of that which goes once other hosts have acknowledged it.
    pub condemned_bytes: u64,
}

impl Volume {
    /// Publishes, and frees the space in the bucket that no host needs.
    pub fn collect_remote(self: &Arc<Self>) -> Result<Reclaimed> {
        let mut session = Session::begin(self)?;
        session.catch_up()?;
        session.round()?;
        let before = total_size(session.state().packs.values());
        session.collect()?;
        let state = session.state();
        let stored_bytes = total_size(state.packs.values());
        Ok(Reclaimed {
            freed_bytes: before.saturating_sub(stored_bytes),
            stored_bytes,
            condemned_bytes: stored_bytes - total_size(state.live_packs()),
        })
    }
}

impl Session<'_> {
    /// Only the host that added the newest pack collects, so that not all do at once.
    pub fn gc_is_due(&self) -> bool {
        let state = self.state();
        let Header { collected_packs, collected_bytes, .. } = state.header;
        let has_doubled = |now: u64, then: u64, least| now.saturating_sub(then) >= then.max(least);
        let newest = state.live_packs().max_by_key(|pack| pack.added);
        newest.is_some_and(|pack| pack.id.host == self.link.host)
            && (has_doubled(state.live_packs().count() as u64, collected_packs, MIN_GROWTH_PACKS)
                || has_doubled(total_size(state.live_packs()), collected_bytes, MIN_GROWTH_BYTES))
    }

    pub fn collect(&mut self) -> Result<()> {
        let Self { volume, mirror, link, .. } = *self;
        let listed = link.list(&packs_of(volume.id()))?;
        let base = self.state();
        link.each(&base.live_packs().collect::<Vec<_>>(), 2, |pack| mirror.index(pack).map(drop))?;
        let mut marker = Marker::new(&volume.nodes, &|_, _| Ok(false));
        marker.add(base.refs.values().map(|published| published.tree()))?;
        let copies = self.compact(&base, marker.live.clone())?;

        let mut planned_members = HashSet::new();
        self.commit(|state| {
            marker.add(state.refs.values().map(|published| published.tree()))?;
            let mut rest = marker.live.clone();
            for pack in &copies {
                subtract(&mut rest, &mirror.index(pack)?.held);
            }
            let mut changes: Vec<Change> = adding(state, &copies).collect();
            let mut header = Header {
                collected_packs: copies.len() as u64,
                collected_bytes: copies.iter().map(|pack| u64::from(pack.size)).sum(),
                ..state.header
            };
            for pack in state.live_packs_newest_first() {
                if take(&mut rest, &mirror.index(pack)?.held).is_empty() {
                    changes.push(with_verdict(pack, Some(state.number + 1)));
                } else {
                    header.collected_packs += 1;
                    header.collected_bytes += u64::from(pack.size);
                }
            }
            changes.push(Change::Header(header));
            planned_members = state.members.keys().copied().collect();
            Ok(changes)
        })?;

        // No earlier manifest of this host can land any more, and a host that was no member after
        // the listing will never name what it had uploaded before.
        let state = self.state();
        let is_stray = |id: &PackId| {
            !state.packs.contains_key(id)
                && (id.host == link.host || !planned_members.contains(&id.host))
        };
        let strays = listed.iter().filter_map(|name| PackId::parse(name)).filter(is_stray);
        self.delete_packs(strays)?;
        self.round()
    }

    /// Gives up the condemned packs, but for those that a tree of this host needs.
    pub fn acknowledge(&mut self) -> Result<()> {
        let (base, host) = (self.state(), self.link.host);
        let condemned: Vec<_> = base.unacknowledged(host).collect();
        if condemned.is_empty() {
            return Ok(());
        }
        // After this flush no crash leads back to another tree. A published one needs only live packs.
        let trees = self.volume.flush_roots()?.trees;
        let root_of = |published: &Arc<Published>| published.root.map(|root| root.node.address);
        let published: HashSet<Address> = base.refs.values().filter_map(root_of).collect();
        let reached =
            mark(&self.volume.nodes, trees, &|address, _| Ok(published.contains(address)))?;
        let mut reprieved = Vec::new();
        for pack in condemned {
            let mut spanned = Live::new();
            for (id, span) in &pack.spans {
                keep(&mut spanned, (id.at(span.start), span.end.saturating_sub(span.start)));
            }
            if !intersect(&reached, &spanned).is_empty() {
                let mut needed = intersect(&reached, &self.mirror.index(pack)?.held);
                self.mirror.subtract_held(&base, &mut needed)?;
                reprieved.extend((!needed.is_empty()).then_some(pack));
            }
        }
        self.commit(|state| {
            let is_as_seen = |pack: &&&Arc<Pack>| {
                state.packs.get(&pack.id).is_some_and(|now| now.condemned == pack.condemned)
            };
            let reprieves =
                reprieved.iter().filter(is_as_seen).map(|pack| with_verdict(pack, None));
            let member = state.members.get(&host).cloned();
            let member = member.map(|member| Member { acknowledged: base.number, ..member });
            Ok(reprieves.chain(member.map(|member| Change::Member(host, member))).collect())
        })
    }

    pub fn delete_abandoned(&mut self) -> Result<()> {
        let ids: Vec<PackId> = self.state().abandoned().map(|pack| pack.id).collect();
        self.delete_packs(ids.iter().copied())?;
        self.commit(|state| {
            let listed = ids.iter().filter(|id| state.packs.contains_key(id));
            Ok(listed.copied().map(Change::Unpack).collect())
        })
    }

    fn delete_packs(&self, ids: impl Iterator<Item = PackId>) -> Result<()> {
        self.link.delete(&ids.map(|id| pack_key(self.volume.id(), id)).collect::<Vec<_>>())
    }
}

fn with_verdict(pack: &Pack, condemned: Option<u64>) -> Change {
    Change::Pack(Arc::new(Pack { condemned, ..pack.clone() }))
}
