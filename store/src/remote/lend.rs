//! A fork of another host's live branch, which does not wait for the bucket.
//!
//! - The *lender* freezes the branch as a checkpoint, and keeps that at least until it is published.
//! - It *offers* the nodes of that tree which the borrower cannot get from the bucket. The data is read later.
//! - The borrower takes the tree only while the lender has acknowledged every gc that it knows of. So each pack
//!   that the tree needs has been reprieved by the lender, or will be by the borrower.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::loans::{Content, Loan};
use super::state::State;
use crate::address::Address;
use crate::codec::{Reader, Writer};
use crate::refs::{Plan, RefChange};
use crate::tree::{Child, Place};
use crate::{Error, Intent, NewBranches, Ref, RefId, RefInfo, Result, Volume};

/// Time for the borrower to find it among the published refs.
const LIFETIME: Duration = Duration::from_secs(600);
/// In the place of a request's id, which no other automatic checkpoint has.
const LENT: &str = "\u{2}";
/// A tree with more in nodes to send goes by way of the bucket.
const MAX_OFFER_BYTES: usize = 32 << 20;

impl Ref {
    /// Freezes this branch for another host's fork. [`Volume::offer`] comes next.
    pub fn lend(&self) -> Result<RefId> {
        self.volume().change_refs_unsynced(Intent::Grow, |plan| {
            self.check_writable()?;
            let described =
                plan.describe_automatic(format!("{} when another host forked it", self.name()));
            let described = RefInfo {
                expires: Some(plan.now.after(LIFETIME)),
                request: LENT.into(),
                ..described
            };
            Ok(plan.freeze(&mut plan.info(self.id())?, described).id)
        })
    }

    /// Makes branches that start with the tree which this ref's host has offered. The caller syncs them.
    pub fn fork_offered(&self, offer: &[u8], new: &NewBranches) -> Result<Vec<RefInfo>> {
        let (volume, mut input) = (self.volume(), Reader::new(offer, "another host's offer"));
        let (lent, content) = (RefInfo::decode(&mut input)?, input.option(Content::decode)?);
        let lender = lent.host.ok_or_else(|| input.malformed())?;
        let mirror = &volume.nodes.log.mirror;
        if let Some(content) = content.filter(|_| !volume.waits_for_remote()) {
            let root = Some(content.root);
            let _turn = mirror.loans.add(Loan::new(lender, lent.id, content))?;
            let forked = self.fork_from(new, |plan| {
                if mirror.state().unacknowledged(lender).next().is_some() {
                    return Err(Error::WouldWait);
                }
                let info = self.describe_base(plan, &lent)?;
                plan.push(RefChange::Adopt { info: info.clone(), root });
                Ok(info.id)
            });
            if !matches!(forked, Err(Error::WouldWait)) {
                return forked;
            }
        }
        volume.hear_from(lender)?;
        self.fork_from(new, |plan| {
            let info = self.describe_base(plan, &lent)?;
            plan.put(&info, Some(plan.info(lent.id)?.id));
            Ok(info.id)
        })
    }

    /// The lender may yet delete the checkpoints that it has not published, so those that are known here stand beside them.
    fn describe_base(&self, plan: &mut Plan, lent: &RefInfo) -> Result<RefInfo> {
        let (known, mut parents) = (plan.info(self.id())?, lent.parents.clone());
        let is_known = |id: &RefId| plan.table.row(*id).is_ok();
        if !parents.iter().all(is_known) {
            parents.extend(known.parents.iter().filter(|id| !lent.parents.contains(id)));
        }
        let base = lent.base.filter(is_known).or(known.base);
        let described = plan.describe_automatic(format!("{} when it was forked", known.name));
        Ok(RefInfo { parents, base, origin: Some(known.id), lineage: known.lineage, ..described })
    }
}

impl Volume {
    /// What a host that knows the manifest with the number `known` needs to fork a lent checkpoint.
    pub fn offer(self: &Arc<Self>, lent: RefId, known: u64) -> Result<Vec<u8>> {
        self.flush()?;
        let (checkpoint, mirror) = (self.get_by_id(lent)?, &self.nodes.log.mirror);
        let (tree, state) = (checkpoint.slot.tree()?, mirror.state());
        let mut theirs = State::clone(&state);
        theirs.packs.retain(|_, pack| pack.added <= known);
        let mut content = None;
        if let Some((root, top)) = tree.write(&self.nodes)?.zip(tree.root())
            && !self.is_borrowed(&state, &tree)?
        {
            content = self.nodes_beyond(&theirs, top)?.map(|nodes| Content { root, nodes });
        }
        let mut out = Vec::new();
        RefInfo { host: Some(mirror.link()?.host), ..checkpoint.info()? }.encode(&mut out);
        out.option(content.as_ref(), |out, content| content.encode(out));
        Ok(out)
    }

    /// The nodes from `top` down that no live pack of `state` holds, unless they are too many.
    fn nodes_beyond(
        &self,
        state: &State,
        top: &Child,
    ) -> Result<Option<BTreeMap<Address, Vec<u8>>>> {
        let (mut nodes, mut pending, mut total) = (BTreeMap::new(), vec![top.clone()], 0);
        while let Some(child) = pending.pop() {
            let Place::Log(stored) = child.place() else { return Ok(None) };
            if self.nodes.log.mirror.holds(state, stored.address, stored.len)? {
                continue;
            }
            total += stored.len as usize;
            if total > MAX_OFFER_BYTES {
                return Ok(None);
            }
            pending.extend_from_slice(self.nodes.load_stored(stored)?.children());
            nodes.insert(stored.address, self.nodes.read_bytes(stored)?);
        }
        Ok(Some(nodes))
    }

    /// Whether a checkpoint may hold the only copy of what another host's fork is made of.
    pub(crate) fn is_owed(&self, info: &RefInfo) -> bool {
        info.request == LENT
            && info.is_automatic()
            && !self.nodes.log.mirror.state().refs.contains_key(&info.id)
    }

    /// Refuses to delete such a checkpoint, unless it may never be published for want of a third host.
    pub(crate) fn check_not_owed(&self, info: &RefInfo) -> Result<()> {
        if !self.is_owed(info) || self.nodes.log.mirror.loans.any() {
            return Ok(());
        }
        Err(Error::refused(
            format!(
                "another host has forked {}/{}, which is not published yet",
                self.name(),
                info.name
            ),
            "`ramet sync` publishes it",
        ))
    }
}
