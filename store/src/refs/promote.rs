//! What a promote does to the refs, and the checkpoint at which two refs last met.
//!
//! - What was promoted becomes a checkpoint that both sides follow, so the next promote between
//!   them measures from there.
//! - That checkpoint becomes the base of the side that was forked from the other, which keeps it.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::plan::Plan;
use super::{Ref, RefId, RefInfo, RefKind, RefLock, Table};
use crate::{Intent, Result};

/// A promote whose trees are ready. The source's tree must not have changed since they were made.
pub struct Promotion<'a> {
    /// The branch or checkpoint that is promoted.
    pub source: &'a Ref,
    /// Where source and target last met: see [`Ref::merge_base`].
    pub base: Option<RefId>,
    /// Has the tree that the target gets.
    pub result: &'a Ref,
    /// If only some of the source's changes are taken: has the base's tree with just those.
    pub part: Option<&'a Ref>,
}

impl Table {
    /// See [`Ref::merge_base`].
    fn merge_base(&self, source: &RefInfo, target: RefId) -> Option<&RefInfo> {
        let mut barren = HashSet::new();
        let mut is_theirs = |id| id == target || self.leads_to(id, |id| id == target, &mut barren);
        let mut pending = vec![source.id];
        if source.host.is_some() {
            let taken_by_others = (self.infos().filter(|info| info.host != source.host))
                .filter(|info| info.kind == RefKind::Checkpoint && info.origin == Some(source.id));
            pending.extend(taken_by_others.map(|info| info.id).filter(|id| is_theirs(*id)));
        }
        // Whatever lies behind a common checkpoint is older than that.
        let (mut seen, mut common) = (HashSet::new(), HashSet::new());
        while let Some(id) = pending.pop() {
            let Some(info) = self.info(id).filter(|_| seen.insert(id)) else { continue };
            if info.kind == RefKind::Checkpoint && (info.origin == Some(target) || is_theirs(id)) {
                common.insert(id);
            } else {
                pending.extend(info.predecessors());
            }
        }
        let mut candidates: Vec<_> = common.iter().filter_map(|id| self.info(*id)).collect();
        candidates.sort_by_key(|info| Reverse((info.created, info.id)));
        candidates.into_iter().find(|info| {
            common.len() == 1
                || !self.leads_to(info.id, |id| common.contains(&id), &mut HashSet::new())
        })
    }

    /// Whether a branch took a checkpoint in itself, and does not merely descend from one that did.
    fn was_promoted_into(&self, checkpoint: RefId, branch: RefId) -> bool {
        let is_of_branch = |info: &RefInfo| {
            info.id == branch || (info.kind == RefKind::Checkpoint && info.origin == Some(branch))
        };
        self.naming(checkpoint).any(|info| is_of_branch(info) && info.parents.contains(&checkpoint))
    }
}

impl Ref {
    /// The latest checkpoint in this ref's past that `target` has had too.
    ///
    /// One that was taken of `target` counts even if a rollback has left it behind. So a promote
    /// brings the fork's own changes, and not those that the rollback undid. One that was taken of
    /// this ref by a host that only follows it counts too: its own host never hears of that.
    pub fn merge_base(&self, target: &Self) -> Result<Option<Self>> {
        let table = self.volume().table.lock();
        let Some(latest) = table.merge_base(&table.row(self.id())?.info, target.id()) else {
            return Ok(None);
        };
        Ok(Some(Self { slot: table.row(latest.id)?.slot.clone(), ..self.clone() }))
    }

    /// Keeps its tree as it is, even if it follows another host's, until the result is dropped.
    pub fn hold_still(&self) -> impl Sized {
        self.slot.writer.lock()
    }
}

impl RefLock<'_> {
    /// Gives the branch the result's tree. Returns the checkpoint that keeps what it had before.
    pub fn promote(&self, promotion: &Promotion) -> Result<RefInfo> {
        self.branch.volume().change_refs(Intent::Grow, |plan| {
            let mut target = plan.info(self.branch.id())?;
            let mut source = plan.info(promotion.source.id())?;
            // Applying a change that names a missing tree would stop the volume.
            plan.info(promotion.result.id())?;
            let met = promotion.base.and_then(|id| plan.info(id).ok());
            let old_base = source.base;
            // As when a fork is brought up to date with the branch that it came from.
            let goes_down = old_base.is_none()
                || (target.base.is_some()
                    && target.base == promotion.base
                    && old_base != target.base);

            let message = format!("{} before {} was promoted into it", target.name, source.name);
            let undo = plan.keep_for_undo(&mut target, message);
            let taken = plan.keep_promoted(&mut source, &target, met.as_ref(), promotion.part)?;
            target.parents.push(taken);
            if goes_down {
                target.base = target.base.and(Some(taken));
            } else if source.id != taken {
                source.base = Some(taken);
            }
            if source.host.is_none() {
                plan.put(&source, None);
            }
            plan.put(&target, Some(promotion.result.id()));

            // The branch of a promoted checkpoint goes on from there, unless it has left it behind.
            if let Some(mut branch) = source.origin.and_then(|id| plan.info(id).ok())
                && source.kind == RefKind::Checkpoint
                && !goes_down
                && branch.id != target.id
                && branch.host.is_none()
                && branch.base == old_base
                && plan.table.leads_to(source.id, |id| id == branch.id, &mut HashSet::new())
            {
                branch.base = Some(taken);
                plan.put(&branch, None);
            }
            Ok(undo)
        })
    }
}

impl Plan<'_> {
    /// A checkpoint of what is promoted. The caller puts `source`.
    fn keep_promoted(
        &mut self,
        source: &mut RefInfo,
        target: &RefInfo,
        met: Option<&RefInfo>,
        part: Option<&Ref>,
    ) -> Result<RefId> {
        let is_branch = source.kind == RefKind::Branch;
        let origin = if is_branch { Some(source.id) } else { source.origin };
        // This promote supersedes the last one between the two, so a long series keeps only one.
        let last = met.filter(|met| source.base == Some(met.id) && met.origin == origin);
        let last = last.filter(|last| self.table.was_promoted_into(last.id, target.id));
        let base = last.map_or(source.base, |last| last.base);
        if !is_branch && part.is_none() {
            source.base = base;
            return Ok(source.id);
        }
        let (what, tree, parents) = match part {
            Some(part) => {
                let parents = met.iter().map(|met| met.id).collect();
                ("the part of ", self.info(part.id())?.id, parents)
            }
            None => ("", source.id, std::mem::take(&mut source.parents)),
        };
        let message = format!("{what}{} that was promoted into {}", source.name, target.name);
        let taken = RefInfo {
            parents,
            base,
            origin,
            lineage: source.lineage,
            ..self.describe_automatic(message)
        };
        self.put(&taken, Some(tree));
        if is_branch {
            source.parents.push(taken.id);
        }
        Ok(taken.id)
    }
}
