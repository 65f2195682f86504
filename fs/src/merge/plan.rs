//! What a promote would do: by which method, to which paths, and with whose machine.

use std::sync::Arc;

use ramet_store::{Draft, Error as StoreError, Ref};

use super::decide::{Compared, Decisions, Rules};
use super::{Conflict, Method, Notes, Promote, Promoted, Reason, Side};
use crate::diff::effect::{BASE, Effect, SOURCE, TARGET};
use crate::diff::{Diff, MachineDiff, Selection, machine_is_touched};
use crate::{Error, Files, Ino, Result, Tree, upstream};

/// The three trees of one promote, at one instant.
pub(super) struct Plan<'a> {
    /// The checkpoint at which the two last met.
    pub base: Option<Ref>,
    base_tree: Option<Tree>,
    source: Tree,
    target: Tree,
    source_name: &'a str,
    /// Before any path is looked at.
    method: Method,
    /// Such as an upload that began before the fork. The source's tree lacks it, and a merge keeps it.
    has_open_orphan: bool,
    source_guest: Guest,
    target_guest: Guest,
    how: &'a Promote,
    compared: &'a Compared,
}

/// Where a side's machine has its memory. A plan is the same whether or not one that runs has just been saved.
#[derive(Clone, Copy)]
struct Guest {
    runs: bool,
    is_saved: bool,
}

impl Guest {
    fn of(files: &Files, tree: &Tree) -> Result<Self> {
        let runs = files.holds().lock().machine().is_some();
        Ok(Self { runs, is_saved: is_saved(tree)? })
    }

    fn has_memory(self) -> bool {
        self.runs || self.is_saved
    }
}

fn is_saved(tree: &Tree) -> Result<bool> {
    Ok(tree.lookup(Ino::MACHINE, crate::SAVED_STATE[0])?.is_some())
}

/// The decisions on the files and on the machine.
pub(super) struct Merge {
    effect: Arc<Effect>,
    conflicts: Vec<Conflict>,
    notes: Notes,
    takes_machine: bool,
    has_target_changed_files: bool,
}

impl<'a> Plan<'a> {
    pub fn new(
        from: &'a Files,
        into: &Files,
        how: &'a Promote,
        compared: &'a Compared,
    ) -> Result<Self> {
        if from.volume().id() != into.volume().id() {
            return Err(Error::Invalid("a promote stays within one volume"));
        }
        if from.reference().id() == into.reference().id() {
            let why = format!("{} cannot be promoted into itself", from.reference().label());
            return Err(StoreError::refused(why, "name another branch with --into").into());
        }
        let base = from.reference().merge_base(into.reference())?;
        let (source, target) = (from.tree()?, into.tree()?);
        let base_tree = base.as_ref().map(Ref::snapshot).transpose()?.map(Tree);
        let (is_whole, orphans) = (how.selection.is_everything(), target.orphans()?);
        let has_open_orphan = orphans.into_iter().any(|ino| into.holds().lock().is_held(ino));
        let (source_guest, target_guest) = (Guest::of(from, &source)?, Guest::of(into, &target)?);
        // Whether the target's machine may go is for a merge to decide.
        let would_cost_machine = || {
            Ok::<_, Error>(
                (target_guest.has_memory() || how.machine == Some(Side::Target))
                    && machines_differ([(&source, source_guest), (&target, target_guest)])?,
            )
        };
        let method = match &base_tree {
            _ if how.replace && is_whole => Method::Replace,
            None => return Err(unrelated(from.reference(), into.reference())),
            _ if how.replace => Method::Replace,
            Some(base) if base.0.is(&source.0) && !source_guest.runs => Method::UpToDate,
            Some(base)
                if is_whole
                    && base.0.is(&target.0)
                    && !has_open_orphan
                    && !would_cost_machine()? =>
            {
                Method::FastForward
            }
            Some(_) => Method::Merge,
        };
        let source_name = from.reference().name();
        Ok(Self {
            base,
            base_tree,
            source,
            target,
            source_name,
            method,
            has_open_orphan,
            source_guest,
            target_guest,
            how,
            compared,
        })
    }

    /// Whether the target gets the source's tree as it is, so that no path needs deciding.
    pub fn takes_whole_tree(&self) -> bool {
        self.how.selection.is_everything()
            && matches!(self.method, Method::FastForward | Method::Replace)
    }

    pub fn outcome_of_whole_tree(&self) -> Result<Promoted> {
        Ok(self.outcome(self.method, self.machines_differ()?))
    }

    fn outcome(&self, method: Method, takes_machine: bool) -> Promoted {
        // The source's memory fits only the source's very files.
        let brings_memory = self.source_guest.has_memory()
            && (method == Method::FastForward || self.takes_whole_tree());
        let ends_processes = takes_machine && self.target_guest.has_memory();
        let drops_memory = ends_processes && !brings_memory;
        let (conflicts, settled, notes, preview, undo) = Default::default();
        Promoted {
            method,
            conflicts,
            settled,
            notes,
            takes_machine,
            ends_processes,
            drops_memory,
            preview,
            undo,
        }
    }

    /// Refuses to take a machine while either guest runs unsaved.
    pub fn check_guests(&self, promoted: &Promoted) -> Result<()> {
        let source_is_unsaved = self.source_guest.runs && !self.source_guest.is_saved;
        match promoted.takes_machine && (source_is_unsaved || self.target_guest.runs) {
            true => {
                Err(Error::Busy("a machine that is running cannot be promoted or replaced".into()))
            }
            false => Ok(()),
        }
    }

    fn machines_differ(&self) -> Result<bool> {
        machines_differ([(&self.source, self.source_guest), (&self.target, self.target_guest)])
    }

    pub fn decide(&self) -> Result<(Merge, Promoted)> {
        let how = self.how;
        let merge = self.merge(self.trees(), how.prefer, how.machine)?;
        let is_settled = |conflict: &Conflict| match conflict.reason {
            Reason::Machine => how.machine.is_some(),
            Reason::Reftable => false,
            _ => how.prefer.is_some(),
        };
        let (settled, conflicts) = merge.conflicts.iter().cloned().partition(is_settled);
        let method = if merge.is_empty() && self.part()?.is_some_and(|part| part.is_empty()) {
            Method::UpToDate
        } else if self.method == Method::Merge
            && merge.takes_machine
            && how.selection.is_everything()
            && !(merge.has_target_changed_files || self.has_open_orphan)
        {
            // At most the target's machine has changed, and that loses: the source's keeps its memory.
            Method::FastForward
        } else {
            self.method
        };
        let (notes, outcome) = (merge.notes.clone(), self.outcome(method, merge.takes_machine));
        Ok((merge, Promoted { conflicts, settled, notes, ..outcome }))
    }

    /// What would land, with each open conflict gone the source's way.
    pub fn review(&self, merge: &Merge, promoted: &Promoted) -> Result<Diff> {
        if promoted.conflicts.is_empty() {
            return merge.review(self.how.all);
        }
        let or_source = |side: Option<Side>| side.or(Some(Side::Source));
        self.merge(self.trees(), or_source(self.how.prefer), or_source(self.how.machine))?
            .review(self.how.all)
    }

    /// A draft of the target with the merge's result.
    pub fn build(&self, merge: &Merge, target: &Ref) -> Result<Draft> {
        let is_whole = self.how.selection.is_everything();
        // Where the result has just the source's files, the source's times are right for them.
        let draft = merge.build(target, merge.has_target_changed_files || !is_whole)?;
        if is_whole {
            Files::new(draft.reference().clone()).add_notes_of(&self.source)?;
        }
        Ok(draft)
    }

    /// For a promote of some paths: the base with just those changes, which is the next base.
    pub fn build_part(&self) -> Result<Option<Draft>> {
        self.part()?.zip(self.base.as_ref()).map(|(part, base)| part.build(base, false)).transpose()
    }

    fn part(&self) -> Result<Option<Merge>> {
        let base = self.base_tree.as_ref().filter(|_| !self.how.selection.is_everything());
        base.map(|base| self.merge([base, &self.source, base], Some(Side::Source), None))
            .transpose()
    }

    fn trees(&self) -> [&Tree; 3] {
        let base = self.base_tree.as_ref().filter(|_| !self.how.replace);
        [base.unwrap_or(&self.target), &self.source, &self.target]
    }

    fn merge(
        &self,
        trees: [&Tree; 3],
        prefer: Option<Side>,
        machine: Option<Side>,
    ) -> Result<Merge> {
        let (selection, compared) = (&self.how.selection, self.compared);
        let rules = Rules { selection, prefer, source_name: self.source_name, compared };
        let Decisions { effect, mut conflicts, mut notes, touched, .. } =
            Decisions::new(trees, rules)?;
        let has_target_changed_files = touched[TARGET][0];

        // A guest that only ran has changed its memory and little else. That is no reason to stop the target's.
        let is_touched = |old: usize, new: usize| machine_is_touched(trees[old], trees[new]);
        let is_changed = |old: usize, new: usize| {
            MachineDiff::new(trees[old], trees[new]).map(|diff| !diff.is_empty())
        };
        // But a target that nothing has touched becomes the source, unless that only costs it its memory.
        let is_idle = || -> Result<bool> {
            Ok(!has_target_changed_files
                && !self.target_guest.runs
                && (self.source_guest.has_memory() || !self.target_guest.is_saved)
                && !is_touched(BASE, TARGET)?
                && is_saved(trees[BASE])? == is_saved(trees[TARGET])?)
        };
        let mut takes_machine = false;
        if self.takes_whole_tree() {
            takes_machine = self.machines_differ()?;
        } else if self.source_guest.runs
            || (is_touched(BASE, SOURCE)? && is_touched(TARGET, SOURCE)?)
        {
            let may_take = machine != Some(Side::Target);
            if may_take && selection.is_everything() && is_idle()? {
                takes_machine = true;
            } else if !selection.has_machine() {
                notes.leaves_machine_out = is_changed(BASE, SOURCE)?;
            } else if !(is_changed(BASE, SOURCE)? && is_changed(TARGET, SOURCE)?) {
                takes_machine = machine == Some(Side::Source);
            } else if is_changed(BASE, TARGET)? {
                conflicts.push(Conflict {
                    path: Vec::new(),
                    reason: Reason::Machine,
                    lines: Vec::new(),
                });
                takes_machine = machine == Some(Side::Source);
            } else {
                (takes_machine, notes.leaves_machine_out) = (may_take, !may_take);
            }
        }
        notes.left_out = effect.left_out()?;
        Ok(Merge {
            effect: effect.into(),
            conflicts,
            notes,
            takes_machine,
            has_target_changed_files,
        })
    }
}

impl Merge {
    fn is_empty(&self) -> bool {
        self.changes_nothing() && self.conflicts.is_empty()
    }

    fn changes_nothing(&self) -> bool {
        !self.takes_machine && self.effect.changes_nothing()
    }

    pub fn review(&self, all: bool) -> Result<Diff> {
        Diff::of(self.effect.clone(), self.takes_machine, all)
    }

    /// A draft of `target`, which has the third tree, with the result.
    fn build(&self, target: &Ref, renews_times: bool) -> Result<Draft> {
        let draft = target.draft()?;
        let (files, trees) = (Files::new(draft.reference().clone()), self.effect.trees.each_ref());
        let inos = self.effect.apply(&files)?;
        if renews_times && !self.effect.changes_nothing() {
            self.effect.renew_times(&files, &inos)?;
        }
        upstream::carry_seen(trees, &files)?;
        if self.takes_machine {
            let whole = Selection::default();
            Effect::of_replacing(trees[TARGET], trees[SOURCE], Ino::MACHINE, &whole)?
                .apply(&files)?;
            files.edit(|edit| edit.discard_saved_state())?;
        }
        Ok(draft)
    }
}

/// Whether two sides' machines may differ in anything, memory included.
fn machines_differ([(one, its), (other, others)]: [(&Tree, Guest); 2]) -> Result<bool> {
    Ok(its.runs
        || others.runs
        || its.is_saved != others.is_saved
        || machine_is_touched(one, other)?)
}

fn unrelated(source: &Ref, target: &Ref) -> Error {
    let why = format!("{} and {} have no checkpoint in common", source.label(), target.label());
    StoreError::refused(why, "--replace takes the source's whole tree; `ramet cp` takes a part")
        .into()
}
