//! Promote: brings what one ref has changed into a branch, all at once or not at all.
//!
//! - Both sides' writers wait while it runs, so no write falls between the merge and its result.
//!   Files that may need the upstream bucket are compared before that.
//! - The result is built in a hidden draft, and one record of the log makes it the target's tree.
//! - It costs what the source changed, however large the tree is and whatever the target did.

mod apply;
mod decide;

use ramet_store::{Draft, Error as StoreError, Promotion, Ref, RefInfo, RefLock};

use self::decide::{Compared, Decisions};
use crate::diff::{Diff, Selection, files_differ, machine_differs};
use crate::{Error, Files, Ino, Result, Tree, Workspaces, upstream};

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
}

/// How to promote.
#[derive(Clone, Debug, Default)]
pub struct Promote {
    /// Changes nothing, and says what would change.
    pub dry_run: bool,
    /// The side that wins each conflict over a path.
    pub prefer: Option<Side>,
    /// The side that wins if both changed the machine.
    pub machine: Option<Side>,
    /// Discards the target's own changes.
    pub replace: bool,
    /// The paths to promote. The source's other changes are left for a later promote.
    pub selection: Selection,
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
    /// For a dry run: what would change in the target.
    pub preview: Option<Diff>,
    /// The automatic checkpoint that keeps what the target had, if it has changed.
    pub undo: Option<RefInfo>,
}

/// The decisions on the files and on the machine.
struct Merge<'a> {
    files: Decisions<'a>,
    /// None if the target keeps its machine.
    machine: Option<Decisions<'a>>,
    is_machine_contested: bool,
}

impl<'a> Merge<'a> {
    /// `trees` are base, source and target.
    fn new(trees: [&'a Tree; 3], how: &Promote, compared: &'a Compared) -> Result<Self> {
        let files = Decisions::new(trees, Ino::ROOT, &how.selection, how.prefer, compared)?;
        let [base, source, target] = trees;
        let is_offered = how.selection.has_machine()
            && machine_differs(base, source)?
            && machine_differs(target, source)?;
        let is_machine_contested = is_offered && machine_differs(base, target)?;
        let is_taken = is_offered && (!is_machine_contested || how.machine == Some(Side::Source));
        // With the target as its own base, every difference goes the source's way.
        let whole = || {
            Decisions::new(
                [target, source, target],
                Ino::MACHINE,
                &Selection::default(),
                None,
                compared,
            )
        };
        Ok(Self { files, machine: is_taken.then(whole).transpose()?, is_machine_contested })
    }

    fn is_empty(&self) -> bool {
        self.changes_nothing() && !self.is_machine_contested && self.files.conflicts.is_empty()
    }

    fn changes_nothing(&self) -> bool {
        self.machine.is_none() && self.files.sides.iter().all(|side| *side == Side::Target)
    }

    /// A draft of `target`, which has the third tree, with the merge's result.
    fn build(&self, target: &Ref) -> Result<Draft> {
        let draft = target.draft()?;
        let files = Files::new(draft.reference().clone());
        self.files.apply(&files)?;
        upstream::carry_seen(self.files.trees, &files)?;
        self.apply_machine(&files)?;
        Ok(draft)
    }

    /// The last step of a merge: `draft` has its files by now, and gets its machine, as one unit.
    fn apply_machine(&self, draft: &Files) -> Result<()> {
        if self.changes_nothing() {
            return Ok(());
        }
        self.machine.as_ref().map_or(Ok(()), |machine| machine.apply(draft))?;
        draft.edit(|edit| edit.discard_saved_state())
    }

    fn report_conflicts(&self, how: &Promote, promoted: &mut Promoted) {
        let machine = Conflict { path: Vec::new(), reason: Reason::Machine };
        let machine = Vec::from_iter(self.is_machine_contested.then_some(machine));
        for (conflicts, winner) in [(&self.files.conflicts, how.prefer), (&machine, how.machine)] {
            let list =
                if winner.is_some() { &mut promoted.settled } else { &mut promoted.conflicts };
            list.extend_from_slice(conflicts);
        }
    }
}

/// The trees of a promote that is ready to be recorded; see [`Promotion`].
struct Prepared {
    base: Option<Ref>,
    /// None if the target gets the source's own tree.
    result: Option<Draft>,
    part: Option<Draft>,
}

impl Workspaces {
    /// Brings the changes of `source` into the branch `target`.
    pub fn promote(&self, source: &Files, target: &Files, how: &Promote) -> Result<Promoted> {
        let (from, into) = (source.reference(), target.reference());
        if from.volume().id() != into.volume().id() {
            return Err(Error::Invalid("a promote stays within one volume"));
        }
        if from.id() == into.id() {
            let why = format!("{} cannot be promoted into itself", from.label());
            return Err(StoreError::refused(why, "name another branch with --into").into());
        }
        into.check_writable()?;
        let compared = Compared::default();
        if how.dry_run {
            return Ok(prepare(source, target, how, &compared)?.0);
        }
        compare_ahead(source, target, how, &compared)?;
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
        let undo = target.replace_locked_tree(target_lock, "promote into", |lock| {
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

/// Makes the comparisons of a merge while writers still run, if they may wait for an upstream bucket.
fn compare_ahead(source: &Files, target: &Files, how: &Promote, compared: &Compared) -> Result<()> {
    let (theirs, ours) = (source.tree()?, target.tree()?);
    if ours.upstream_url()?.is_none() {
        return Ok(());
    }
    let base = source.reference().merge_base(target.reference())?.filter(|_| !how.replace);
    let base = base.and_then(|base| base.snapshot().ok()).map_or_else(|| ours.clone(), Tree);
    if how.selection.is_everything() && base.0.is(&ours.0) {
        return Ok(());
    }
    Decisions::new([&base, &theirs, &ours], Ino::ROOT, &how.selection, how.prefer, compared)
        .map(drop)
}

/// Decides a promote, and unless that is all there is to do, builds its trees.
fn prepare(
    source: &Files,
    target: &Files,
    how: &Promote,
    compared: &Compared,
) -> Result<(Promoted, Option<Prepared>)> {
    let base = source.reference().merge_base(target.reference())?;
    let (theirs, ours) = (source.tree()?, target.tree()?);
    let base_tree = base.as_ref().map(Ref::snapshot).transpose()?.map(Tree);
    let is_whole = how.selection.is_everything();
    let method = match &base_tree {
        _ if how.replace && is_whole => Method::Replace,
        None => return Err(unrelated(source.reference(), target.reference())),
        _ if how.replace => Method::Replace,
        Some(base) if base.0.is(&theirs.0) => Method::UpToDate,
        Some(base) if is_whole && base.0.is(&ours.0) && !has_open_orphan(target, &ours)? => {
            Method::FastForward
        }
        Some(_) => Method::Merge,
    };
    let (conflicts, settled, preview, undo) = Default::default();
    let mut promoted = Promoted { method, conflicts, settled, preview, undo };
    let mut prepared = Prepared { base, result: None, part: None };
    if is_whole && !how.dry_run && matches!(method, Method::FastForward | Method::Replace) {
        return Ok((promoted, Some(prepared)));
    }

    let measured_from = base_tree.as_ref().filter(|_| !how.replace).unwrap_or(&ours);
    let merge = Merge::new([measured_from, &theirs, &ours], how, compared)?;
    merge.report_conflicts(how, &mut promoted);
    let part = match base_tree.as_ref().filter(|_| !is_whole) {
        Some(base) => {
            let how = Promote { prefer: Some(Side::Source), ..how.clone() };
            Some(Merge::new([base, &theirs, base], &how, compared)?)
        }
        None => None,
    };
    if merge.is_empty() && part.as_ref().is_some_and(Merge::is_empty) {
        promoted.method = Method::UpToDate;
    }
    // If only the target's machine has changed and that loses, the source's keeps its memory.
    if merge.machine.is_some()
        && method == Method::Merge
        && is_whole
        && !files_differ(measured_from, &ours)?
        && !has_open_orphan(target, &ours)?
    {
        promoted.method = Method::FastForward;
    }
    if how.dry_run {
        let machine = merge.machine.is_some();
        promoted.preview = Some(Diff { machine, ..merge.files.preview(false)? });
        return Ok((promoted, None));
    }
    if promoted.method == Method::UpToDate || !promoted.conflicts.is_empty() {
        return Ok((promoted, None));
    }
    if promoted.method != Method::FastForward {
        let result = merge.build(target.reference())?;
        if is_whole {
            Files::new(result.reference().clone()).add_notes_of(&theirs)?;
        }
        prepared.result = Some(result);
    }
    prepared.part =
        part.zip(prepared.base.as_ref()).map(|(part, base)| part.build(base)).transpose()?;
    Ok((promoted, Some(prepared)))
}

/// Such as an upload that began before the fork. The source's tree lacks it, and a merge keeps it.
fn has_open_orphan(target: &Files, tree: &Tree) -> Result<bool> {
    let orphans = tree.orphans()?;
    let holds = target.holds().lock();
    Ok(orphans.into_iter().any(|ino| holds.is_held(ino)))
}

fn unrelated(source: &Ref, target: &Ref) -> Error {
    let why = format!("{} and {} have no checkpoint in common", source.label(), target.label());
    StoreError::refused(why, "--replace takes the source's whole tree; `ramet cp` takes a part")
        .into()
}
