//! Deleting refs, by request or because their time is up.
//!
//! - A branch's base outlives its name: deleting it leaves an automatic checkpoint in its place.
//! - An automatic base goes with the last branch that names it.
//! - History closes over a deleted checkpoint: what followed it follows its parents.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::Plan;
use super::{MAIN, RefChange, RefId, RefInfo, RefKind};
use crate::{Error, Intent, Result, Volume};

impl Volume {
    /// Deletes refs, all or none. Returns them with the automatic checkpoints that went too.
    pub fn delete_refs(&self, ids: &[RefId]) -> Result<Vec<RefInfo>> {
        self.change_refs(Intent::Free, |plan| {
            let needed = bases_of(plan, &ids.iter().copied().collect());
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
                if info.is_automatic() && needed.contains(id) {
                    let why = format!("{label} is the base of a branch");
                    return Err(Error::refused(
                        why,
                        "it goes by itself with the last branch forked from it",
                    ));
                }
            }
            plan.delete(ids.iter().copied().collect())
        })
    }

    /// If `main` is the only ref, ends it, so that nothing is forked from a volume that is about to
    /// be deleted. Returns whether it did. It writes nothing: a restart brings the volume back.
    pub fn close_if_only_main(&self) -> bool {
        let mut table = self.table.lock();
        let is_alone = table.rows().filter(|row| row.info.kind != RefKind::Hidden).count() == 1;
        if is_alone {
            // The log stops first, so that no flush can record the emptied table.
            self.nodes.log.close("the volume was deleted");
            table.close();
        }
        is_alone
    }

    /// The refs whose time is up, and automatic checkpoints that serve nothing. With `all_automatic`,
    /// every automatic checkpoint that is not a branch's base.
    pub fn expired(&self, all_automatic: bool) -> Vec<RefId> {
        let (now, table) = (self.now(), self.table.lock());
        let infos = || table.rows().map(|row| &row.info);
        let needed: BTreeSet<RefId> = infos()
            .filter(|info| info.kind == RefKind::Branch)
            .filter_map(|info| info.base)
            .collect();
        let is_over = |info: &&RefInfo| match info.is_automatic() {
            true => {
                !needed.contains(&info.id)
                    && (all_automatic || info.expires.is_none_or(|at| at <= now))
            }
            false => info.expires.is_some_and(|at| at <= now),
        };
        infos().filter(is_over).map(|info| info.id).collect()
    }
}

/// The bases of all branches but those in `going`.
fn bases_of(plan: &Plan, going: &BTreeSet<RefId>) -> BTreeSet<RefId> {
    let staying = plan.table.rows().map(|row| &row.info).filter(|info| !going.contains(&info.id));
    staying.filter(|info| info.kind == RefKind::Branch).filter_map(|info| info.base).collect()
}

impl Plan<'_> {
    fn delete(&mut self, mut going: BTreeSet<RefId>) -> Result<Vec<RefInfo>> {
        let (table, needed) = (self.table, bases_of(self, &going));
        for id in going.clone() {
            if let Some(base) = table.row(id)?.info.base.and_then(|base| table.row(base).ok())
                && base.info.is_automatic()
                && base.info.expires.is_none()
                && !needed.contains(&base.info.id)
            {
                going.insert(base.info.id);
            }
        }

        let deleted = going.iter().map(|id| self.info(*id)).collect::<Result<Vec<_>>>()?;
        let mut stand_ins = BTreeMap::new();
        for info in deleted.iter().filter(|info| needed.contains(&info.id)) {
            let described = self.describe_automatic(format!("{} when it was deleted", info.name));
            stand_ins.insert(
                info.id,
                RefInfo { origin: info.origin, created: info.created, ..described },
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
            followed
        };
        for info in &deleted {
            if let Some(stand_in) = stand_ins.get(&info.id) {
                self.put(
                    &RefInfo { parents: follow(&info.parents), ..stand_in.clone() },
                    Some(info.id),
                );
            }
            self.push(RefChange::Delete(info.id));
        }

        let replace = |id: Option<RefId>| match id {
            Some(id) if going.contains(&id) => stand_ins.get(&id).map(|stand_in| stand_in.id),
            other => other,
        };
        for info in table.rows().map(|row| &row.info).filter(|info| !going.contains(&info.id)) {
            if info.parents.iter().chain(&info.base).chain(&info.mark).any(|id| going.contains(id))
            {
                let (parents, base, mark) =
                    (follow(&info.parents), replace(info.base), replace(info.mark));
                self.put(&RefInfo { parents, base, mark, ..info.clone() }, None);
            }
        }
        Ok(deleted)
    }
}
