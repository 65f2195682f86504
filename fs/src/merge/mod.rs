//! Promote: brings what one ref has changed into a branch, all at once or not at all.
//!
//! - Both sides' writers wait while it runs, so no write falls between the merge and its result.
//!   Files that may need the upstream bucket are compared before that.
//! - The result is built in a hidden draft, and one record of the log makes it the target's tree.
//! - One [`Plan`] is behind a review and a promote, so the two cannot disagree.
//! - It costs what the two sides changed, however large the tree is.

mod apply;
mod decide;
mod git;
mod git_refs;
mod lines;
mod plan;
mod times;
mod units;

use ramet_store::{Draft, Promotion, Ref, RefInfo, RefLock};

use self::decide::Compared;
pub use self::lines::{Overlap, merge_lines};
use self::plan::Plan;
use crate::diff::{Diff, Group, Selection};
use crate::files::Machine;
use crate::{Error, Files, Result, Workspaces};

/// One of the two refs of a promote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The ref that is promoted.
    Source,
    /// The branch that it is promoted into.
    Target,
}

/// Why a path cannot be merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Both sides made it, with different content.
    BothAdded,
    /// Both sides changed it, differently.
    BothChanged,
    /// The source removed or moved what the target changed.
    RemovedInSource,
    /// The target removed or moved what the source changed.
    RemovedInTarget,
    /// One side has a folder there, and the other something else.
    FileAndFolder,
    /// One side moved a folder, and the other put something in it.
    FolderMoved,
    /// Both sides changed a database.
    Database,
    /// One side removed a git directory, and the other changed it. No preference removes it.
    Repository,
    /// Both sides changed git refs that are kept as a reftable. No preference settles it.
    Reftable,
    /// Both sides changed the machine. It has no path.
    Machine,
}

/// A path that the two sides disagree on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// From the root, with no leading `/`.
    pub path: Vec<u8>,
    /// What each side did.
    pub reason: Reason,
    /// For a text: where the edits overlap.
    pub lines: Vec<Overlap>,
}

/// A git ref that both sides moved, so that it stays the target's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeptRef {
    /// The path of the git directory.
    pub repository: Vec<u8>,
    /// As in `refs/heads/main`.
    pub name: Vec<u8>,
    /// The new ref that has the source's tip.
    pub kept_as: Vec<u8>,
}

/// Where a promote does something else than take the source's version.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// The texts that are merged line by line.
    pub merged: Vec<Vec<u8>>,
    /// The caches that both sides changed, which stay the target's.
    pub kept_caches: Vec<Vec<u8>>,
    /// The git refs that stay the target's.
    pub kept_refs: Vec<KeptRef>,
    /// What the filters hold back.
    pub left_out: Vec<Group>,
    /// Whether they hold back a machine that the source changed.
    pub leaves_machine_out: bool,
}

/// How to promote.
#[derive(Clone, Debug, Default)]
pub struct Promote {
    /// Changes nothing, and says what would change.
    pub dry_run: bool,
    /// The side that wins each conflict over a path.
    pub prefer: Option<Side>,
    /// The side whose machine the target has afterwards.
    pub machine: Option<Side>,
    /// Discards the target's own changes.
    pub replace: bool,
    /// The paths to promote. The source's other changes are left for a later promote.
    pub selection: Selection,
    /// The [id](Diff::id) of what was reviewed. Anything else is refused.
    pub expect: Option<String>,
    /// Folds nothing in a dry run's preview.
    pub all: bool,
}

/// How the target gets its new tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// It has all that the source changed.
    UpToDate,
    /// It had not changed, so it takes the source's tree.
    FastForward,
    /// A three-way merge by path.
    Merge,
    /// It takes the source's files, whatever it had.
    Replace,
}

/// What a promote did, or would do.
pub struct Promoted {
    /// How.
    pub method: Method,
    /// The conflicts that no option settles. If there are any, nothing has changed.
    pub conflicts: Vec<Conflict>,
    /// The conflicts that an option settles.
    pub settled: Vec<Conflict>,
    /// What is not simply the source's.
    pub notes: Notes,
    /// Whether the target gets the source's machine.
    pub takes_machine: bool,
    /// Whether that ends processes of the target's own, running or suspended.
    pub ends_processes: bool,
    /// Whether it then gets none of the source's either.
    pub drops_memory: bool,
    /// For a dry run: what would change in the target. An open conflict shows the source's side.
    pub preview: Option<Diff>,
    /// The automatic checkpoint that keeps what the target had, if it has changed.
    pub undo: Option<RefInfo>,
}

/// The trees of a promote that is ready to be recorded; see [`Promotion`].
struct Prepared {
    base: Option<Ref>,
    /// None if the target gets the source's own tree.
    result: Option<Draft>,
    part: Option<Draft>,
}

impl Workspaces {
    /// What a promote would land, and how. The target need not be this host's, or a branch.
    pub fn review(
        &self,
        source: &Files,
        target: &Files,
        how: &Promote,
    ) -> Result<(Diff, Promoted)> {
        let compared = Compared::default();
        let plan = Plan::new(source, target, how, &compared)?;
        let (merge, promoted) = plan.decide()?;
        Ok((plan.review(&merge, &promoted)?, promoted))
    }

    /// Brings the changes of `source` into the branch `target`. Their machines may run, unless it takes the
    /// source's: that is [`Error::Busy`] until the source's is saved, and the target's suspended.
    pub fn promote(&self, source: &Files, target: &Files, how: &Promote) -> Result<Promoted> {
        let (from, into) = (source.reference(), target.reference());
        into.check_writable()?;
        let compared = Compared::default();
        if how.dry_run {
            return Ok(prepare(source, target, how, &compared)?.0);
        }
        plan_ahead(source, target, how, &compared)?;
        let (source_lock, target_lock) = lock_both(from, into)?;
        let (mut promoted, prepared) = prepare(source, target, how, &compared)?;
        let Some(Prepared { base, result, part }) = prepared else {
            drop((source_lock, target_lock));
            // A target that is up to date promises as much as one that has just been changed.
            let is_done = promoted.conflicts.is_empty();
            return if is_done { target.commit() } else { Ok(()) }.map(|()| promoted);
        };
        let promotion = Promotion {
            source: from,
            base: base.as_ref().map(Ref::id),
            result: result.as_ref().map_or(from, Draft::reference),
            part: part.as_ref().map(Draft::reference),
        };
        // No machine can start under the lock, and the draft has the disk of one that runs.
        let machine = if promoted.takes_machine { Machine::Goes } else { Machine::Stays };
        let undo = target.replace_locked_tree(target_lock, "promote into", machine, |lock| {
            let _source_lock = source_lock;
            Ok(lock.promote(&promotion)?)
        });
        self.announce(Some(target.volume().id()), &[]);
        promoted.undo = Some(undo?);
        Ok(promoted)
    }
}

/// Locks the older ref first, so that promotes in opposite directions cannot deadlock.
fn lock_both<'a>(source: &'a Ref, target: &'a Ref) -> Result<(impl Sized, RefLock<'a>)> {
    if source.id() < target.id() {
        return Ok((source.hold_still(), target.lock()?));
    }
    let target_lock = target.lock()?;
    Ok((source.hold_still(), target_lock))
}

/// Refuses what can never work, and reads ahead while writers still run if that may wait for a bucket.
fn plan_ahead(source: &Files, target: &Files, how: &Promote, compared: &Compared) -> Result<()> {
    let plan = Plan::new(source, target, how, compared)?;
    let may_wait = target.tree()?.upstream_url()?.is_some() || target.volume().is_shared();
    if may_wait && !plan.takes_whole_tree() { plan.decide().map(drop) } else { Ok(()) }
}

/// Decides a promote, and unless that is all there is to do, builds its trees.
fn prepare(
    source: &Files,
    target: &Files,
    how: &Promote,
    compared: &Compared,
) -> Result<(Promoted, Option<Prepared>)> {
    let plan = Plan::new(source, target, how, compared)?;
    let mut prepared = Prepared { base: plan.base.clone(), result: None, part: None };
    if plan.takes_whole_tree() && !how.dry_run && how.expect.is_none() {
        let promoted = plan.outcome_of_whole_tree()?;
        return plan.check_guests(&promoted).map(|()| (promoted, Some(prepared)));
    }
    let (merge, mut promoted) = plan.decide()?;
    let is_open = !promoted.conflicts.is_empty();
    if let Some(id) = how.expect.as_ref().filter(|_| !is_open)
        && merge.review(true)?.id()? != *id
    {
        return Err(Error::Unreviewed);
    }
    if how.dry_run {
        promoted.preview = Some(plan.review(&merge, &promoted)?);
    }
    if how.dry_run || is_open || promoted.method == Method::UpToDate {
        return Ok((promoted, None));
    }
    plan.check_guests(&promoted)?;
    if promoted.method != Method::FastForward && !plan.takes_whole_tree() {
        prepared.result = Some(plan.build(&merge, target.reference())?);
    }
    prepared.part = plan.build_part()?;
    Ok((promoted, Some(prepared)))
}
