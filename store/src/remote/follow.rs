//! Brings the table of refs into line with what other hosts have published.
//!
//! - It compares the table with a state, and so can be repeated after a crash at any point.
//! - Only this host changes its own refs. One that it has lost, or whose name another host took
//!   first, is kept under a new name if it holds anything that the bucket does not.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::HostId;
use super::session::Session;
use super::state::{Published, State};
use crate::refs::{Plan, RefChange, Table};
use crate::{Intent, RefId, RefInfo, RefKind, Result, names};

/// How many refs one record adopts.
const ADOPTED_AT_ONCE: usize = 256;
/// Bounds the parents that a branch gains when it is taken over.
const MAX_LINKED: usize = 256;

/// What views must be told.
#[derive(Default)]
struct Outcome {
    has_changed: bool,
    replaced: Vec<RefId>,
    removed: Vec<RefInfo>,
}

impl Session<'_> {
    /// `previous` is a state that the table once reflected. A new copy of a volume is `attaching`,
    /// and takes this host's refs too.
    pub fn follow(&self, previous: &State, state: &State, attaching: bool) -> Result<()> {
        let mut outcome = Outcome::default();
        let result = self
            .update(previous, state, attaching, &mut outcome)
            .and_then(|()| self.remove(state, &mut outcome))
            .and_then(|()| self.adopt(state, attaching, &mut outcome));
        if outcome.has_changed && !attaching {
            self.link.watcher.refs_changed(self.volume, &outcome.replaced, &outcome.removed);
        }
        result.and_then(|()| self.volume.sync())
    }

    fn update(
        &self,
        previous: &State,
        state: &State,
        attaching: bool,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let host = self.link.host;
        for published in state.named_refs() {
            let id = &published.info.id;
            let Ok(reference) = self.volume.get_by_id(*id) else { continue };
            let (Ok(local), Ok(tree)) = (reference.info(), reference.slot.tree()) else { continue };
            let is_current = match published.host == host {
                true => local.host.is_none() && !attaching,
                false => {
                    local == self.described(&self.volume.table.lock(), state, published)
                        && tree.is(&published.tree())
                }
            };
            if is_current {
                continue;
            }
            drop(tree);
            if !attaching && local.host.is_none() {
                self.link.watcher.release(&reference)?;
            }
            outcome.has_changed = true;
            outcome.replaced.push(*id);
            let _writer = reference.slot.writer.lock();
            let mut swap = || {
                let notice = self.volume.change_refs_unsynced(Intent::Free, |plan| {
                    let Ok(row) = plan.table.row(*id) else { return Ok(None) };
                    let tree = row.slot.tree()?;
                    let mut versions = previous.refs.get(id).into_iter().chain([published]);
                    // A new copy's `main` is only a placeholder.
                    let is_lost = !attaching && row.info.host.is_none() && published.host != host;
                    let has_more = is_lost && !versions.any(|version| version.tree().is(&tree));
                    row.slot.has_lost_changes.fetch_or(has_more, Ordering::SeqCst);
                    let why = format!("host {} took it over", state.describe(published.host));
                    let kept = has_more.then(|| self.keep_aside(plan, &row.info, &why));
                    plan.push(self.adoption(plan, state, published));
                    Ok(kept.map(|(_, notice)| notice))
                })?;
                notice.into_iter().for_each(|notice| self.mirror.progress.notify(notice));
                Ok(())
            };
            match attaching {
                true => swap()?,
                false => self.link.watcher.replace(&reference, &mut swap)?,
            }
        }
        Ok(())
    }

    fn adoption(&self, plan: &Plan, state: &State, published: &Published) -> RefChange {
        let mut info = self.described(plan.table, state, published);
        let previous = plan.table.row(info.id).ok().and_then(|row| row.info.host);
        if info.kind == RefKind::Branch && info.host.is_none() && previous.is_some() {
            link_checkpoints(plan.table, &mut info, previous);
        }
        RefChange::Adopt { info, root: published.root }
    }

    /// A published ref as the table should describe it. Its host may not have seen yet that a
    /// checkpoint has gone, and may never: a stand-in that the table has for its base then stays.
    fn described(&self, table: &Table, state: &State, published: &Published) -> RefInfo {
        let mut info = published.info_at(self.link.host);
        let local = |id: RefId| table.row(id).ok().map(|row| &row.info);
        // One that only the table has is about to be removed, which makes that stand-in.
        let exists = |id: &RefId| local(*id).is_some() || state.refs.contains_key(id);
        let is_gone = |id: RefId| {
            local(id).is_none() && state.refs.get(&id).is_none_or(|old| old.host == self.link.host)
        };
        let base = local(info.id).and_then(|old| local(old.base?));
        let stand_in = base.filter(|base| base.host.is_none()).map(|base| base.id);
        info.parents.retain(exists);
        info.base =
            stand_in.filter(|_| info.base.is_some_and(is_gone)).or(info.base.filter(exists));
        info.mark = info.mark.filter(exists);
        info
    }

    /// Puts a copy of one of this host's refs under a new name. Returns its id, and what to say.
    fn keep_aside(&self, plan: &mut Plan, old: &RefInfo, why: &str) -> (RefId, String) {
        let name = aside_name(plan, &old.name, self.link.host);
        let notice = format!(
            "{}: {why}; this host's work is kept as {}",
            plan.label(&old.name),
            plan.label(&name)
        );
        let id = plan.describe(old.kind, |_| String::new()).id;
        let mut info = RefInfo { id, name, ..old.clone() };
        if old.kind == RefKind::Branch {
            (info.message, info.expires) = (format!("{} when {why}", old.name), None);
        }
        plan.put(&info, Some(old.id));
        (id, notice)
    }

    fn remove(&self, state: &State, outcome: &mut Outcome) -> Result<()> {
        let removed = self.volume.change_refs_unsynced(Intent::Free, |plan| {
            let infos = plan.table.infos();
            let gone =
                infos.filter(|info| info.host.is_some() && !state.refs.contains_key(&info.id));
            let gone: BTreeSet<RefId> = gone.map(|info| info.id).collect();
            // With no manifest known, nothing is known to be gone.
            if gone.is_empty() || state.number == 0 { Ok(Vec::new()) } else { plan.delete(gone) }
        })?;
        outcome.has_changed |= !removed.is_empty();
        outcome.removed.extend(removed);
        Ok(())
    }

    fn adopt(&self, state: &State, attaching: bool, outcome: &mut Outcome) -> Result<()> {
        let table = self.volume.table.lock();
        let is_new = |published: &&Arc<Published>| {
            (attaching || published.host != self.link.host) && table.row(published.info.id).is_err()
        };
        let new: Vec<_> = state.named_refs().filter(is_new).collect();
        drop(table);
        let namesakes = new.iter().filter_map(|new| self.volume.get(&new.info.name).ok());
        for namesake in namesakes.filter(|_| !attaching) {
            self.link.watcher.release(&namesake)?;
        }
        let mut rest = &new[..];
        while !rest.is_empty() {
            outcome.has_changed = true;
            let (count, evicted) = self.volume.change_refs_unsynced(Intent::Free, |plan| {
                // A plan does not see its own changes, so one record settles at most one clash.
                let batch = &rest[..rest.len().min(ADOPTED_AT_ONCE)];
                for (index, published) in batch.iter().enumerate() {
                    let clash = plan.table.named(&published.info.name).map(|row| &row.info);
                    let notice = clash.map(|old| self.give_up_name(plan, old, state, published));
                    plan.push(self.adoption(plan, state, published));
                    if clash.is_some() {
                        return Ok((index + 1, clash.cloned().zip(notice)));
                    }
                }
                Ok((batch.len(), None))
            })?;
            if let Some((old, notice)) = evicted {
                outcome.removed.push(old);
                self.mirror.progress.notify(notice);
            }
            rest = &rest[count..];
        }
        Ok(())
    }

    fn give_up_name(
        &self,
        plan: &mut Plan,
        old: &RefInfo,
        state: &State,
        winner: &Published,
    ) -> String {
        let why = format!("host {} published that name first", state.describe(winner.host));
        let (new, notice) = self.keep_aside(plan, old, &why);
        plan.push(RefChange::Delete(old.id));
        let moved = |id: RefId| if id == old.id { new } else { id };
        for info in plan.table.infos().filter(|info| info.id != old.id) {
            let updated = RefInfo {
                parents: info.parents.iter().copied().map(moved).collect(),
                base: info.base.map(moved),
                mark: info.mark.map(moved),
                origin: info.origin.map(moved),
                ..info.clone()
            };
            if updated != *info {
                plan.put(&updated, None);
            }
        }
        notice
    }
}

/// Has a branch that is taken over follow the checkpoints which forks and promotes on other hosts
/// took of it. Its `previous` host never heard of them.
fn link_checkpoints(table: &Table, branch: &mut RefInfo, previous: Option<HostId>) {
    let unlinked: Vec<_> = table
        .infos()
        .filter(|info| info.origin == Some(branch.id) && info.host != previous)
        .filter(|info| info.is_only_a_base())
        .collect();
    for taken in &unlinked[unlinked.len().saturating_sub(MAX_LINKED)..] {
        if !branch.parents.contains(&taken.id) {
            branch.parents.push(taken.id);
        }
        let was_promoted = table.infos().any(|info| info.parents.contains(&taken.id))
            && table.infos().all(|info| info.base != Some(taken.id));
        if was_promoted && taken.host.is_none() && taken.base == branch.base {
            branch.base = branch.base.and(Some(taken.id));
        }
    }
}

/// A free name that shows where a ref came from: `main-3fa9c1`.
fn aside_name(plan: &Plan, name: &str, host: HostId) -> String {
    let mark = format!("{:06x}", host.0 >> 24);
    let candidate = |count: u64| {
        let suffix = if count == 1 { mark.clone() } else { format!("{mark}-{count}") };
        let room = names::max_ref_chars(plan.volume).saturating_sub(suffix.len() + 1).max(1);
        format!("{}-{suffix}", name.get(..room).unwrap_or(name).trim_end_matches('-'))
    };
    (1..).map(candidate).find(|name| plan.table.named(name).is_none()).unwrap_or_default()
}
