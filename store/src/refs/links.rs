//! Indexes of the table of refs, and the questions about history that they answer.
//!
//! Each promote leaves a checkpoint for a day, so a busy volume has a long history. With these, a
//! command costs as much as the refs near its own, however long that is.

use std::collections::{BTreeSet, HashSet};

use super::{RefId, RefInfo, Table};

#[derive(Default)]
pub(super) struct Links {
    /// Each parent, base or mark, with a ref that names it as such.
    named_by: BTreeSet<(RefId, RefId)>,
    /// This host's automatic checkpoints that last for as long as a ref is measured from them.
    pub bases: BTreeSet<RefId>,
    requests: BTreeSet<(String, RefId)>,
}

impl Links {
    pub fn add(&mut self, info: &RefInfo) {
        self.named_by.extend(info.predecessors().chain(info.mark).map(|id| (id, info.id)));
        if info.is_only_a_base() && info.host.is_none() {
            self.bases.insert(info.id);
        }
        if !info.request.is_empty() {
            self.requests.insert((info.request.clone(), info.id));
        }
    }

    pub fn remove(&mut self, info: &RefInfo) {
        for id in info.predecessors().chain(info.mark) {
            self.named_by.remove(&(id, info.id));
        }
        self.bases.remove(&info.id);
        self.requests.remove(&(info.request.clone(), info.id));
    }
}

impl RefInfo {
    /// The checkpoints that it follows or is measured from.
    pub(super) fn predecessors(&self) -> impl Iterator<Item = RefId> {
        self.parents.iter().copied().chain(self.base)
    }
}

impl Table {
    pub(super) fn info(&self, id: RefId) -> Option<&RefInfo> {
        self.row(id).ok().map(|row| &row.info)
    }

    /// The refs that have a checkpoint as a parent, as their base or as their mark.
    pub(super) fn naming(&self, id: RefId) -> impl Iterator<Item = &RefInfo> {
        let links = self.links.named_by.range((id, RefId(0))..=(id, RefId(u64::MAX)));
        links.filter_map(|(_, id)| self.info(*id))
    }

    /// The refs that were made by the request with this id.
    pub(super) fn made_by(&self, request: &str) -> impl Iterator<Item = &RefInfo> {
        let (first, last) = ((request.into(), RefId(0)), (request.into(), RefId(u64::MAX)));
        self.links.requests.range(first..=last).filter_map(|(_, id)| self.info(*id))
    }

    /// Whether a ref that comes after `from` is wanted. Those in `barren` are known to lead to
    /// none, and a search that fails adds to them.
    pub(super) fn leads_to(
        &self,
        from: RefId,
        is_wanted: impl Fn(RefId) -> bool,
        barren: &mut HashSet<RefId>,
    ) -> bool {
        let (mut pending, mut seen) = (vec![from], HashSet::from([from]));
        while let Some(id) = pending.pop() {
            for next in self.naming(id).filter(|next| next.predecessors().any(|other| other == id))
            {
                if is_wanted(next.id) {
                    return true;
                }
                if !barren.contains(&next.id) && seen.insert(next.id) {
                    pending.push(next.id);
                }
            }
        }
        barren.extend(seen);
        false
    }
}
