//! Lets go of local bytes that the bucket holds.
//!
//! Eviction is gc with a narrower idea of what is alive: in the oldest segments, nothing that a
//! live pack of a confirmed state holds. What is not published is never evicted, and nothing is
//! by a host that the bucket no longer counts as a member.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Remote;
use super::pack::Pack;
use super::session::Session;
use crate::address::Address;
use crate::gc::mark::mark;
use crate::gc::ranges::{Live, keep};
use crate::log::Holder;
use crate::tree::Tree;
use crate::{Error, Result, Volume};

/// The disk is short when less than a tenth of it is free, and less than this.
const AMPLE_FREE_BYTES: u64 = 2 << 30;

impl Volume {
    /// Whether an address is in another host's segment, or in one that has left this host's disk.
    pub(super) fn is_only_remote(&self, address: Address) -> bool {
        let log = &self.nodes.log;
        (log.mirror.loans.any() || log.mirror.may_hold(address))
            && !log.segments.contains(address.segment)
    }

    /// What local gc must keep of some trees. It does not look beneath what only the bucket holds.
    pub(crate) fn mark_local(&self, trees: Vec<Arc<Tree>>) -> Result<Live> {
        let (log, state) = (&self.nodes.log, self.nodes.log.mirror.state());
        if state.number == 0 {
            return mark(&self.nodes, trees, &|_, _| Ok(false));
        }
        let evicted_below = log.mirror.evicted_below.load(Ordering::Relaxed);
        // If the bucket cannot say what a pack holds, the bytes stay. It is asked only once, since
        // each try may take a whole timeout.
        let unanswered = RefCell::new(HashSet::new());
        let open = |pack: &Pack| {
            if unanswered.borrow().contains(&pack.id) {
                return Err(Error::Remote(format!("the index of {} is out of reach", pack.id)));
            }
            log.mirror.index(pack).inspect_err(|_| _ = unanswered.borrow_mut().insert(pack.id))
        };
        let is_evicted = |address: Address, len| {
            if address.segment.number >= evicted_below {
                return Ok(false);
            }
            match state.holds(address, len, open) {
                Err(error @ (Error::WouldWait | Error::Interrupted)) => Err(error),
                held => Ok(held.unwrap_or(false)),
            }
        };
        let skip =
            |&address: &Address, len| Ok(self.is_only_remote(address) || is_evicted(address, len)?);
        let mut live = mark(&self.nodes, trees, &skip)?;

        // Another host's tree can bring back bytes that were dead when a segment was repacked.
        for (id, ranges) in live.iter_mut().filter(|(id, _)| log.segments.contains(**id)) {
            if let Holder::Packed(container) = log.segments.holder(*id)? {
                let mut held = Live::new();
                container.ranges().for_each(|range| keep(&mut held, range));
                *ranges = ranges.within(held.entry(*id).or_default());
            }
        }
        Ok(live)
    }

    /// Frees about `bytes` of published data, oldest first.
    pub fn evict(self: &Arc<Self>, bytes: u64) -> Result<()> {
        let mut session = Session::begin(self)?;
        let (mut passed, mut below) = (0, 0);
        for (id, size) in self.nodes.log.segments.sizes() {
            if passed < bytes {
                (passed, below) = (passed + size, id.number.saturating_add(1));
            }
        }
        let moves = session.mirror.evicted_below.load(Ordering::Relaxed) < below;
        let known = session.state().number;
        if known == 0 || !moves && session.memory.evicted_at == known {
            return Ok(());
        }
        match session.catch_up() {
            // A bucket that is down still holds what it has confirmed.
            Ok(()) | Err(Error::Remote(_)) => {}
            // This host is cut off, or the bucket has lost objects: these may be the last copies.
            Err(Error::Refused { .. }) => return Ok(()),
            Err(error) => return Err(error),
        }
        let state = session.state();
        session.mirror.evicted_below.fetch_max(below, Ordering::Relaxed);
        session.mirror.save(&state, session.memory.token)?;
        session.memory.evicted_at = state.number;
        drop(session);
        self.collect().map(drop)
    }
}

impl Remote<'_> {
    /// Keeps the published bytes on the local disk within their limit, and the disk from filling.
    /// A volume that fails does not hold up the others.
    pub(super) fn trim(&self) -> Result<()> {
        let mut volumes = self.store.open_volumes();
        volumes.retain(|volume| self.store.volume_by_id(volume.id()).is_ok());
        volumes.sort_by_cached_key(|volume| std::cmp::Reverse(volume.stored_bytes()));
        let limit = self.link.options().cache_bytes.map_or(u64::MAX, |bytes| bytes / 2);
        let mut outcome = Ok(());
        for volume in &volumes {
            let stored: u64 = volumes.iter().map(|volume| volume.stored_bytes()).sum();
            let space = self.store.space()?;
            let ample = AMPLE_FREE_BYTES.min(space.total / 10);
            // Each goes further than it must, so that the next write does not start it again.
            let over_limit = if stored > limit { stored - limit / 4 * 3 } else { 0 };
            let over_disk = if space.free < ample { 2 * ample - space.free } else { 0 };
            if over_limit == 0 && over_disk == 0 {
                break;
            }
            outcome = outcome.and(volume.evict(over_limit.max(over_disk)));
        }
        outcome
    }
}
