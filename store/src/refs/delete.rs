//! Deleting refs, by request or because their time is up.
//!
//! - A base outlives its name: deleting it leaves an automatic checkpoint in its place.
//! - An automatic base goes with the last ref that a diff or a promote would measure from it.
//! - History closes over a deleted checkpoint: what followed it follows its parents, but for those
//!   that another of its parents already leads to.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::plan::Plan;
use super::{MAIN, RefChange, RefId, RefInfo, RefKind, Table};
use crate::{Error, Intent, Result, Volume};

impl Volume {
    /// Deletes refs, all or none. Returns them with the automatic checkpoints that went too.
    pub fn delete_refs(&self, ids: &[RefId]) -> Result<Vec<RefInfo>> {
        self.change_refs(Intent::Free, |plan| {
            let going: BTreeSet<RefId> = ids.iter().copied().collect();
            let stays = |info: &RefInfo| !going.contains(&info.id);
            for id in ids {
                let info = plan.info(*id)?;
                let label = plan.label(&info.name);
                if info.name == MAIN || info.kind == RefKind::Hidden {
                    let hint =
                        format!("`ramet delete {} --yes` deletes the whole volume", plan.volume);
                    return Err(Error::refused(
                        format!("{label} cannot be deleted by itself"),
                        hint,
                    ));
                }
                if let Some(host) = info.host {
                    return Err(Error::Followed { label, host });
                }
                self.check_not_owed(&info)?;
                if info.is_automatic() && plan.table.is_needed(&info, stays) {
                    let why = format!("{label} is the base of another ref");
                    return Err(Error::refused(
                        why,
                        "it goes by itself with the last branch forked from it, and their checkpoints",
                    ));
                }
            }
            plan.delete(going)
        })
    }

    /// If `main` is the only ref, closes the volume to all changes, so that nothing is written to or
    /// forked from one that is about to be deleted. Returns whether it did. It writes nothing.
    pub fn close_if_only_main(&self) -> bool {
        let mut table = self.table.lock();
        let is_alone = table.rows().filter(|row| row.info.kind != RefKind::Hidden).count() == 1;
        table.is_closed |= is_alone;
        is_alone
    }

    /// Undoes [`Self::close_if_only_main`], after a deletion that failed.
    pub fn reopen(&self) {
        self.table.lock().is_closed = false;
    }

    /// Fails between [`Self::close_if_only_main`] and the outcome of that deletion.
    pub fn check_open(&self) -> Result<()> {
        self.table.lock().check_open()
    }

    /// The refs whose time is up, and automatic checkpoints that serve nothing. With `all_automatic`,
    /// every automatic checkpoint that is not a base. The newest come first, and so before their bases.
    pub fn expired(&self, all_automatic: bool) -> Vec<RefId> {
        let (now, table) = (self.now(), self.table.lock());
        let is_over = |info: &&RefInfo| match info.is_automatic() {
            true => all_automatic || info.expires.is_none_or(|at| at <= now),
            false => info.expires.is_some_and(|at| at <= now),
        };
        let own = table.infos().filter(|info| info.host.is_none() && !self.is_owed(info));
        let (automatic, named): (Vec<_>, Vec<_>) =
            own.filter(is_over).partition(|info| info.is_automatic());
        let mut going: BTreeSet<RefId> = automatic.iter().map(|info| info.id).collect();
        // One that must stay may need a base of its own.
        while !going.is_empty() {
            let stays = |info: &RefInfo| !(all_automatic && going.contains(&info.id));
            let is_needed =
                |id: &RefId| table.info(*id).is_some_and(|info| table.is_needed(info, stays));
            let needed: BTreeSet<RefId> = going.iter().copied().filter(is_needed).collect();
            if needed.is_empty() {
                break;
            }
            going.retain(|id| !needed.contains(id));
        }
        going.extend(named.iter().map(|info| info.id));
        going.into_iter().rev().collect()
    }
}

impl Table {
    pub fn check_open(&self) -> Result<()> {
        if self.is_closed {
            let hint = "try again if `ramet list` still shows it afterwards";
            return Err(Error::refused("the volume is being deleted", hint));
        }
        Ok(())
    }

    /// Whether a diff or a promote of a ref that `stays` would measure from a checkpoint: as its
    /// base, or further back as one at which its line met a branch that stays.
    fn is_needed(&self, base: &RefInfo, stays: impl Fn(&RefInfo) -> bool) -> bool {
        let origin = base.origin.and_then(|id| self.info(id)).filter(|origin| stays(origin));
        let (mut pending, mut seen) = (vec![base.id], HashSet::new());
        while let Some(id) = pending.pop() {
            for measured in self.naming(id).filter(|info| info.base == Some(id)) {
                if stays(measured) && !measured.is_only_a_base() {
                    return true;
                }
                if origin.is_some() && seen.insert(measured.id) {
                    pending.push(measured.id);
                }
            }
        }
        // Another host's fork cannot take what was last promoted from it for its base.
        let is_sibling =
            |id: &&RefId| self.info(**id).is_some_and(|info| info.origin == base.origin);
        origin.is_some_and(|fork| fork.host.is_some() && fork.base.is_some())
            && self.links.bases.iter().rfind(is_sibling) == Some(&base.id)
    }

    /// Those of `candidates` that lie behind one of `parents`. It looks no further back than the
    /// oldest candidate, so after a step of the clock it may miss one.
    fn behind(&self, parents: &[RefId], candidates: &HashSet<RefId>) -> HashSet<RefId> {
        let age = |info: &RefInfo| (info.created, info.id);
        let oldest = candidates.iter().filter_map(|id| self.info(*id)).map(age).min();
        let (mut pending, mut seen, mut found) = (parents.to_vec(), HashSet::new(), HashSet::new());
        while let Some(id) = pending.pop().filter(|_| found.len() < candidates.len()) {
            if let Some(info) = self.info(id).filter(|info| Some(age(info)) >= oldest) {
                found.extend(info.parents.iter().filter(|parent| candidates.contains(parent)));
                pending.extend(info.parents.iter().filter(|parent| seen.insert(**parent)));
            }
        }
        found
    }
}

impl Plan<'_> {
    /// Deletes `going`, with the automatic bases of this host that nothing needs afterwards.
    pub fn delete(&mut self, mut going: BTreeSet<RefId>) -> Result<Vec<RefInfo>> {
        let (table, bases) = (self.table, &self.table.links.bases);
        let needed: BTreeSet<RefId> = (going.union(bases).filter_map(|id| table.info(*id)))
            .filter(|base| table.is_needed(base, |info| !going.contains(&info.id)))
            .map(|base| base.id)
            .collect();
        going.extend(bases.difference(&needed));

        let deleted = going.iter().map(|id| self.info(*id)).collect::<Result<Vec<_>>>()?;
        let mut stand_ins = BTreeMap::new();
        for info in deleted.iter().filter(|info| needed.contains(&info.id)) {
            let described = self.describe_automatic(format!("{} when it was deleted", info.name));
            stand_ins.insert(
                info.id,
                RefInfo {
                    origin: info.origin,
                    lineage: info.lineage,
                    created: info.created,
                    ..described
                },
            );
        }
        let follow = |parents: &[RefId]| {
            let (mut followed, mut seen) = (Vec::new(), BTreeSet::new());
            let mut pending: Vec<RefId> = parents.iter().rev().copied().collect();
            while let Some(id) = pending.pop() {
                match (stand_ins.get(&id), table.row(id)) {
                    _ if !seen.insert(id) => {}
                    (Some(stand_in), _) => followed.push(stand_in.id),
                    (None, Ok(row)) if going.contains(&id) => {
                        pending.extend(row.info.parents.iter().rev())
                    }
                    (None, _) => followed.push(id),
                }
            }
            // The first is the ref's own line, and one that it had before says what was promoted.
            let own: HashSet<&RefId> = parents.iter().collect();
            let inherited = followed.iter().skip(1).filter(|id| !own.contains(id)).copied();
            let implied = table.behind(&followed, &inherited.collect());
            followed.retain(|id| !implied.contains(id));
            followed
        };
        let replace = |id: Option<RefId>| match id {
            Some(id) if going.contains(&id) => stand_ins.get(&id).map(|stand_in| stand_in.id),
            other => other,
        };
        let base_of = |info: &RefInfo| {
            let line = std::iter::successors(info.base, |id| table.row(*id).ok()?.info.base);
            line.take(going.len() + 1).find_map(|id| replace(Some(id)))
        };
        for info in &deleted {
            if let Some(stand_in) = stand_ins.get(&info.id) {
                self.put(
                    &RefInfo {
                        parents: follow(&info.parents),
                        base: base_of(info),
                        ..stand_in.clone()
                    },
                    Some(info.id),
                );
            }
            self.push(RefChange::Delete(info.id));
        }

        let naming = going.iter().flat_map(|id| table.naming(*id)).map(|info| (info.id, info));
        for info in
            BTreeMap::from_iter(naming).into_values().filter(|info| !going.contains(&info.id))
        {
            let (parents, base, mark) = (follow(&info.parents), base_of(info), replace(info.mark));
            self.put(&RefInfo { parents, base, mark, ..info.clone() }, None);
        }
        Ok(deleted)
    }
}
