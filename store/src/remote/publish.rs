//! Publishing this host's refs.
//!
//! Packs are filled in the order of addresses, and a node is written after all that it points to.
//! So any first few packs hold whole subtrees, and may be committed before the refs are.
//!
//! Nodes and data are checked on their way out. Damage stops the upload before the pack that has it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::HostId;
use super::pack::{Pack, split};
use super::session::Session;
use super::state::{Change, Published, State};
use crate::address::Address;
use crate::gc::mark::Marker;
use crate::gc::ranges::total_bytes;
use crate::refs::SCRATCH;
use crate::{Error, Extent, RefId, Result, Volume};

/// Every ref of the table at one instant; `None` for another host's, and for one that waits for a lender.
type Captured = BTreeMap<RefId, Option<Arc<Published>>>;

impl Session<'_> {
    /// False if other hosts' work has made the capture unfit, and it must be done again.
    pub fn publish(&mut self) -> Result<bool> {
        let Self { volume, mirror, link, .. } = *self;
        let (base, as_of, host) = (self.state(), volume.now(), link.host);
        // A condemned pack may hold the only copy of evicted bytes, which would be sent as zeros.
        if base.unacknowledged(host).next().is_some() {
            return Ok(false);
        }
        // The trees stay pinned until they are uploaded.
        let (mut captured, mut changed) = (Captured::new(), Vec::new());
        let (mut borrowed, mut borrowed_ids) = (Vec::new(), HashSet::new());
        for ((mut info, tree), root) in volume.flush_refs()? {
            if info.id == SCRATCH {
                info.id = volume.table.lock().scratch_id();
            }
            let (id, is_own) = (info.id, info.host.is_none());
            if is_own && base.refs.get(&id).is_none_or(|published| published.root != root) {
                if info.base.is_some_and(|base| borrowed_ids.contains(&base))
                    || volume.is_borrowed(&base, &tree)?
                {
                    borrowed_ids.insert(id);
                    borrowed.push(info);
                    captured.insert(id, None);
                    continue;
                }
                changed.push(tree);
            }
            captured.insert(id, is_own.then(|| Arc::new(Published { info, root, host, as_of })));
        }
        self.memory.borrowed = borrowed;
        let is_there = |&address: &Address, len| {
            Ok(volume.is_only_remote(address) || mirror.holds(&base, address, len)?)
        };
        let mut marker = Marker::new(&volume.nodes, &is_there);
        marker.extents = Some(Vec::new());
        marker.add(&changed)?;
        let (mut missing, mut extents) = (marker.live, marker.extents.unwrap_or_default());
        mirror.subtract_held(&base, &mut missing)?;
        extents.sort_unstable_by_key(Extent::footprint);
        extents.dedup_by_key(|extent| extent.footprint());
        // While damage stays, each try fails here, and uploads nothing in vain.
        let damaged = Mutex::new(None);
        let check = |extent: &Extent| {
            check_local(volume, extent).inspect_err(|_| *damaged.lock() = Some(extent.clone()))
        };
        let suspect = self.memory.damaged.take().filter(|suspect| extents.contains(suspect));
        suspect
            .iter()
            .try_for_each(check)
            .inspect_err(|_| self.memory.damaged = suspect.clone())?;

        let (options, first) = (link.options(), link.first_pack_id());
        // Each extent is checked with the first pack that has a part of it.
        let mut unchecked = &extents[..];
        let with_extents = |content: Vec<(Address, u32)>| {
            let end = content.last().map(|(address, len)| address.plus(*len));
            let count = unchecked.partition_point(|extent| Some(extent.footprint().0) < end);
            (content, unchecked.split_off(..count).unwrap_or_default())
        };
        let contents = split(&missing, options.pack_bytes).into_iter().map(with_extents);
        let contents: Vec<_> = (0..).zip(contents).collect();
        let _counted = mirror.progress.begin_upload(total_bytes(&missing));
        let mut rest = &contents[..];
        loop {
            let batch;
            (batch, rest) = rest.split_at(rest.len().min(options.batch_packs));
            let packs = link.each(batch, 1, |(index, (content, extents))| {
                extents.iter().try_for_each(check)?;
                let read = |address, out: &mut [u8]| volume.nodes.log.read_local(address, out);
                let pack = link.upload(volume.id(), first.plus(*index), content, read)?;
                let bytes = content.iter().map(|(_, len)| u64::from(*len)).sum();
                mirror.progress.sent_bytes.fetch_add(bytes, Ordering::Relaxed);
                Ok(pack)
            });
            let packs = packs.inspect_err(|_| self.memory.damaged = damaged.lock().take())?;
            let mut is_fit = true;
            self.commit(|state| {
                let refs = ref_changes(state, host, &captured);
                is_fit = refs.is_some();
                let refs = refs.filter(|_| rest.is_empty()).into_iter().flatten();
                Ok(adding(state, &packs).chain(refs).collect())
            })?;
            if !is_fit || rest.is_empty() {
                return Ok(is_fit);
            }
        }
    }
}

fn check_local(volume: &Volume, extent: &Extent) -> Result<()> {
    let (address, len) = extent.footprint();
    let mut blocks = vec![0; len as usize];
    let read = volume.nodes.log.read_local(address, &mut blocks);
    read.and_then(|()| extent.check(&blocks)).map_err(|error| match error {
        Error::Damaged(what) => Error::damaged(format!("{what}, so it cannot be published")),
        other => other,
    })
}

/// The changes that add packs after `state`.
pub(super) fn adding(state: &State, packs: &[Pack]) -> impl Iterator<Item = Change> {
    packs
        .iter()
        .map(|pack| Change::Pack(Arc::new(Pack { added: state.number + 1, ..pack.clone() })))
}

/// What makes the refs of `host` in `state` those captured, unless it has since lost one of them or
/// a name, or has packs to acknowledge that the trees may need.
fn ref_changes(state: &State, host: HostId, captured: &Captured) -> Option<Vec<Change>> {
    if state.header.closing || state.unacknowledged(host).next().is_some() {
        return None;
    }
    let (mut changes, mut names) = (Vec::new(), HashMap::new());
    for published in state.named_refs() {
        let id = &published.info.id;
        if published.host == host && !captured.contains_key(id) {
            changes.push(Change::Unref(*id));
        } else {
            names.insert(&published.info.name, *id);
        }
    }
    for own in captured.values().flatten() {
        match state.refs.get(&own.info.id) {
            Some(old) if old.host != host => return None,
            Some(old) if (&old.info, old.root) == (&own.info, own.root) => {}
            None if names.contains_key(&own.info.name) => return None,
            _ => changes.push(Change::Ref(own.clone())),
        }
    }
    Some(changes)
}
