//! What a volume is in the bucket after one manifest, and the changes that lead to the next.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::HostId;
use super::pack::{Index, Pack, PackId};
use crate::address::{Address, SegmentId};
use crate::tree::{StoredRoot, Tree};
use crate::{RefId, RefInfo, RefKind, Result, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Header {
    /// How many ranges of ref ids and inode numbers have been given to hosts.
    pub ranges: u64,
    /// The volume has been deleted. The last member to leave removes its objects.
    pub closing: bool,
    /// What the last gc left, by which the next is timed.
    pub collected_packs: u64,
    pub collected_bytes: u64,
}

/// Tells a host's manifests apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    /// Saved by the host before it writes. One that it does not know comes from a copy of its store.
    pub token: u64,
    /// Drawn for each attempt.
    pub nonce: u64,
    pub time: Timestamp,
}

/// A host that has the volume, and that gc therefore waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Member {
    pub name: String,
    /// It needs no pack that is still condemned by this manifest or an earlier one.
    pub acknowledged: u64,
    /// Of its last manifest.
    pub stamp: Stamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Published {
    /// With no host in it.
    pub info: RefInfo,
    pub root: Option<StoredRoot>,
    pub host: HostId,
    /// When its host captured this tree.
    pub as_of: Timestamp,
}

#[derive(Clone, Debug)]
pub(super) enum Change {
    Header(Header),
    Member(HostId, Member),
    Leave(HostId),
    Ref(Arc<Published>),
    Unref(RefId),
    Pack(Arc<Pack>),
    Unpack(PackId),
}

#[derive(Default)]
pub(super) struct State {
    /// Zero while there is no manifest.
    pub number: u64,
    /// Of the delta with that number.
    pub digest: [u8; 16],
    pub header: Header,
    pub members: BTreeMap<HostId, Member>,
    pub refs: BTreeMap<RefId, Arc<Published>>,
    pub packs: BTreeMap<PackId, Arc<Pack>>,
    by_segment: OnceLock<BTreeMap<SegmentId, Vec<Arc<Pack>>>>,
}

impl Published {
    pub fn tree(&self) -> Arc<Tree> {
        Arc::new(self.root.into())
    }

    /// Its description in the table of refs of `host`.
    pub fn info_at(&self, host: HostId) -> RefInfo {
        RefInfo { host: Some(self.host).filter(|owner| *owner != host), ..self.info.clone() }
    }
}

impl Clone for State {
    fn clone(&self) -> Self {
        Self {
            members: self.members.clone(),
            refs: self.refs.clone(),
            packs: self.packs.clone(),
            by_segment: OnceLock::new(),
            ..*self
        }
    }
}

impl State {
    pub fn apply(&mut self, change: Change) {
        self.by_segment.take();
        match change {
            Change::Header(header) => self.header = header,
            Change::Member(host, member) => drop(self.members.insert(host, member)),
            Change::Leave(host) => drop(self.members.remove(&host)),
            Change::Ref(published) => drop(self.refs.insert(published.info.id, published)),
            Change::Unref(id) => drop(self.refs.remove(&id)),
            Change::Pack(pack) => drop(self.packs.insert(pack.id, pack)),
            Change::Unpack(id) => drop(self.packs.remove(&id)),
        }
    }

    /// The changes that make it of an earlier state.
    pub fn changes_since(&self, earlier: &Self) -> Vec<Change> {
        let mut changes = vec![Change::Header(self.header)];
        for (id, member) in differences(&earlier.members, &self.members, Member::eq) {
            changes.push(member.map_or(Change::Leave(id), |member| Change::Member(id, member)));
        }
        for (id, published) in differences(&earlier.refs, &self.refs, Arc::ptr_eq) {
            changes.push(published.map_or(Change::Unref(id), Change::Ref));
        }
        for (id, pack) in differences(&earlier.packs, &self.packs, Arc::ptr_eq) {
            changes.push(pack.map_or(Change::Unpack(id), Change::Pack));
        }
        changes
    }

    /// The changes by which a host joins, and is given the next range.
    pub fn joining(&self, host: HostId, name: &str) -> Vec<Change> {
        let member =
            Member { name: name.into(), acknowledged: self.number, stamp: Stamp::default() };
        let header = Header { ranges: self.header.ranges + 1, ..self.header };
        vec![Change::Header(header), Change::Member(host, member)]
    }

    /// The packs with a part of a segment: live ones first, and the newest of those first.
    pub fn packs_of(&self, segment: SegmentId) -> &[Arc<Pack>] {
        let index = self.by_segment.get_or_init(|| {
            let mut packs: Vec<_> = self.packs.values().collect();
            packs.sort_by_key(|pack| (pack.condemned.is_some(), std::cmp::Reverse(pack.added)));
            let mut index = BTreeMap::<_, Vec<_>>::new();
            for pack in packs {
                pack.spans.keys().for_each(|id| index.entry(*id).or_default().push(pack.clone()));
            }
            index
        });
        index.get(&segment).map_or(&[], Vec::as_slice)
    }

    /// Whether its live packs hold all of a range, by the indexes that `open` gives.
    pub fn holds(
        &self,
        mut address: Address,
        len: u32,
        open: impl Fn(&Pack) -> Result<Arc<Index>>,
    ) -> Result<bool> {
        let end = address.plus(len);
        'runs: while address < end {
            for pack in self.packs_of(address.segment) {
                if pack.condemned.is_none()
                    && pack.spans(address)
                    && let Some(run) = open(pack)?.run_at(address)
                {
                    address = address.plus(run);
                    continue 'runs;
                }
            }
            return Ok(false);
        }
        Ok(true)
    }

    /// The branches and checkpoints, without the hosts' scratch trees.
    pub fn named_refs(&self) -> impl Iterator<Item = &Arc<Published>> {
        self.refs.values().filter(|published| published.info.kind != RefKind::Hidden)
    }

    pub fn live_packs(&self) -> impl Iterator<Item = &Arc<Pack>> {
        self.packs.values().filter(|pack| pack.condemned.is_none())
    }

    /// In gc, a byte that several packs hold counts for the first of these.
    pub fn live_packs_newest_first(&self) -> Vec<&Arc<Pack>> {
        let mut packs: Vec<_> = self.live_packs().collect();
        packs.sort_by_key(|pack| std::cmp::Reverse(pack.added));
        packs
    }

    /// The condemned packs that `host` may still need.
    pub fn unacknowledged(&self, host: HostId) -> impl Iterator<Item = &Arc<Pack>> {
        let acknowledged = self.members.get(&host).map_or(0, |member| member.acknowledged);
        self.packs.values().filter(move |pack| pack.condemned.is_some_and(|at| at > acknowledged))
    }

    /// The condemned packs that every member has given up.
    pub fn abandoned(&self) -> impl Iterator<Item = &Arc<Pack>> {
        let oldest = self.members.values().map(|member| member.acknowledged).min().unwrap_or(0);
        self.packs.values().filter(move |pack| pack.condemned.is_some_and(|at| at <= oldest))
    }

    /// `NAME (ID)`, for messages.
    pub fn describe(&self, host: HostId) -> String {
        match self.members.get(&host).filter(|member| !member.name.is_empty()) {
            Some(member) => format!("{} ({host})", member.name),
            None => host.to_string(),
        }
    }
}

/// The keys whose values differ, with the new value if there is one.
fn differences<'a, K: Copy + Ord, V: Clone>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
    is_same: fn(&V, &V) -> bool,
) -> impl Iterator<Item = (K, Option<V>)> + 'a {
    let gone = old.keys().filter(|key| !new.contains_key(key)).map(|key| (*key, None));
    let put =
        new.iter().filter(move |(key, value)| !old.get(key).is_some_and(|old| is_same(old, value)));
    gone.chain(put.map(|(key, value)| (*key, Some(value.clone()))))
}

/// What some packs take in the bucket.
pub(super) fn total_size<'a>(packs: impl IntoIterator<Item = &'a Arc<Pack>>) -> u64 {
    packs.into_iter().map(|pack| u64::from(pack.size)).sum()
}
