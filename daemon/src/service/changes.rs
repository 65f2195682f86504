//! What a ref has changed, and promoting that into a branch.

use ramet_fs::diff::{Diff, Selection};
use ramet_fs::{Files, merge};
use ramet_protocol::changes::*;
use ramet_protocol::keys::Right::{Promote, Read};
use ramet_protocol::refs::RefPath;
use ramet_protocol::review::{ConflictView, DiffView, Reason};
use ramet_protocol::{Error, FilePath, Result, units};
use ramet_store::MAIN;

use super::review::{Review, conflicts, notes, view};
use super::{Download, Service};
use crate::state::Daemon;

const DIFF: (ramet_protocol::keys::Right, &str) = (Read, "diff");

fn side(side: Side) -> merge::Side {
    match side {
        Side::Source => merge::Side::Source,
        Side::Target => merge::Side::Target,
    }
}

fn selection(paths: &[FilePath], exclude: &[FilePath]) -> Result<Selection> {
    let bytes = |paths: &[FilePath]| paths.iter().map(|path| path.0.clone()).collect::<Vec<_>>();
    Ok(Selection::new(&bytes(paths), &bytes(exclude))?)
}

/// A running guest writes out its caches first, so that its root disk is reviewed as a promote would take it.
pub(super) fn current_tree(daemon: &Daemon, files: &Files) -> Result<ramet_fs::Tree> {
    match daemon.machines.synced_tree(files) {
        Err(ramet_vmm::Error::NoMachine(_)) => Ok(files.tree()?),
        synced => Ok(synced?),
    }
}

impl Service {
    pub fn diff(&self, at: &RefPath, request: &DiffRequest) -> Result<DiffView> {
        Ok(self.review(at, request)?.view)
    }

    pub fn patch(&self, at: &RefPath, request: &DiffRequest) -> Result<Download> {
        let review = self.review(at, request)?;
        review.diff.check_patch()?;
        Ok(Box::new(move |out| {
            review.write_rest(out)?;
            Ok(review.diff.write_patch(out)?)
        }))
    }

    pub fn review(&self, at: &RefPath, request: &DiffRequest) -> Result<Review> {
        let files = self.open(at, DIFF)?;
        self.refresh(&files, false)?;
        let (selection, all) = (selection(&request.paths, &request.exclude)?, request.all);
        let (against, diff, plan) = if let Some(target) = self.promoted_into(&files, request)? {
            self.refresh(&target, false)?;
            [&files, &target]
                .into_iter()
                .try_for_each(|side| current_tree(&self.daemon, side).map(drop))?;
            let (prefer, machine, replace) =
                (request.prefer.map(side), request.machine.map(side), request.replace);
            let how =
                merge::Promote { prefer, machine, replace, all, selection, ..Default::default() };
            let (diff, plan) = self.daemon.workspaces.review(&files, &target, &how)?;
            (target, diff, Some(plan))
        } else {
            let against = self.compared_with(&files, request.against.as_deref())?;
            let diff = Diff::new(
                &current_tree(&self.daemon, &against)?,
                &current_tree(&self.daemon, &files)?,
                &selection,
                all,
            )?;
            (against, diff, None)
        };
        let view = view(&against, &diff, plan.as_ref(), all, request.stat)?;
        if request.expect.as_ref().is_some_and(|id| *id != view.id) {
            return Err(Error::new("stale_review", "the diff has changed since it had that id")
                .hint("ask again"));
        }
        Ok(Review::new(view, diff))
    }

    /// The branch that a request measures a promote into, unless it asks for a plain comparison.
    fn promoted_into(&self, files: &Files, request: &DiffRequest) -> Result<Option<Files>> {
        let is_asked = request.into.is_some()
            || request.replace
            || request.prefer.or(request.machine).is_some();
        if request.against.is_some() || request.base {
            let both = "a diff is either a comparison with one ref, or what a promote would land";
            let is_double = is_asked || (request.base && request.against.is_some());
            return if is_double { Err(Error::misuse(both)) } else { Ok(None) };
        }
        let volume = files.volume();
        if is_asked {
            return self
                .open(&RefPath::new(volume.name(), request.into.as_deref().unwrap_or(MAIN)), DIFF)
                .map(Some);
        }
        match self.daemon.workspaces.files(volume.name(), MAIN) {
            Ok(main) if files.reference().info()?.base.is_some() && !main.is(files) => {
                let is_readable = self.may(volume.id(), &main.reference().info()?, Read);
                Ok(files
                    .reference()
                    .merge_base(main.reference())?
                    .filter(|_| is_readable)
                    .map(|_| main))
            }
            _ => Ok(None),
        }
    }

    /// Without a name it is what the ref itself once held, so that needs no right of its own.
    fn compared_with(&self, files: &Files, against: Option<&str>) -> Result<Files> {
        let (info, volume, label) =
            (files.reference().info()?, files.volume(), files.reference().label());
        match (against, info.base.or(info.mark).or(info.parents.first().copied())) {
            (Some(name), _) => {
                self.open(&RefPath::new(volume.name(), name), DIFF).map_err(|error| {
                    match &*error.code {
                        "no_ref" => error.hint(format!(
                            "`ramet list {}` shows the refs; a path goes after --path",
                            volume.name()
                        )),
                        _ => error,
                    }
                })
            }
            (None, Some(id)) => Ok(self.daemon.workspaces.files_by_id(volume.id(), id)?),
            (None, None) => {
                Err(Error::new("refused", format!("{label} has no base and no earlier checkpoint"))
                    .hint(format!("name the ref to compare with: `ramet diff {label} REF`")))
            }
        }
    }

    pub fn promote(&self, at: &RefPath, request: PromoteRequest) -> Result<Promoted> {
        let source = self.open(at, (Read, "promote"))?;
        let into = RefPath::new(&at.volume, request.into.as_deref().unwrap_or(MAIN));
        // A dry run changes nothing, and shows what the target holds.
        let target = self.open(&into, (if request.dry_run { Read } else { Promote }, "promote"))?;
        if let Some(owner) = self.owner_of(&target) {
            return owner.show(&source).and_then(|()| owner.change(&source, "/promote", &request));
        }
        // What was reviewed is known by its id, and needs no word from the source's host.
        self.refresh(&source, !request.dry_run && request.expect.is_none())?;
        let how = merge::Promote {
            dry_run: request.dry_run,
            prefer: request.prefer.map(side),
            machine: request.machine.map(side),
            replace: request.replace,
            selection: selection(&request.paths, &request.exclude)?,
            expect: request.expect,
            all: request.all,
        };
        let done = self.as_maker(|| self.daemon.machines.promote(&source, &target, &how))?;
        if !done.conflicts.is_empty() {
            return Err(conflict(&source, &target, conflicts(&done.conflicts)));
        }
        if let Some(undo) = &done.undo {
            self.record_on(
                &target,
                "promote",
                format_args!("from {}; undo {}", at.reference, undo.name),
            );
        }
        let preview = done
            .preview
            .as_ref()
            .map(|diff| view(&target, diff, Some(&done), how.all, false))
            .transpose()?;
        Ok(Promoted {
            source: at.reference.clone(),
            target: into.reference,
            method: match done.method {
                merge::Method::UpToDate => Method::UpToDate,
                merge::Method::FastForward => Method::FastForward,
                merge::Method::Merge => Method::Merge,
                merge::Method::Replace => Method::Replace,
            },
            id: preview.as_ref().map(|preview| preview.id.clone()),
            settled: conflicts(&done.settled),
            notes: notes(&done.notes),
            preview,
            processes_ended: done.ends_processes,
            memory_dropped: done.drops_memory,
            undo: done.undo.map(|undo| self.ref_view(target.volume(), undo)),
        })
    }
}

fn conflict(source: &Files, target: &Files, conflicts: Vec<ConflictView>) -> Error {
    let message = format!(
        "cannot promote {} into {}, and nothing has changed: {}{}",
        source.reference().label(),
        target.reference().name(),
        units::count(conflicts.len() as u64, "conflict", "conflicts"),
        list_conflicts(conflicts.iter().map(ConflictView::describe)),
    );
    let hint = |conflict: &ConflictView| match conflict.reason {
        Reason::Machine => "choose a machine with --machine source|target",
        Reason::Reftable => {
            "run `git refs migrate --ref-format=files` on both sides, or leave it out with --exclude"
        }
        _ => "choose a side with --prefer source|target, or leave paths out with --exclude",
    };
    let hints = Vec::from_iter(std::collections::BTreeSet::from_iter(conflicts.iter().map(hint)));
    let mut error = Error::new("conflict", message).hint(hints.join("; "));
    error.details = Some(Box::new(serde_json::json!({ "conflicts": conflicts })));
    error
}

/// The first conflicts, as lines to follow an error's message. Its details hold them all.
pub(super) fn list_conflicts(conflicts: impl ExactSizeIterator<Item = String>) -> String {
    const LISTED: usize = 50;
    let rest = (conflicts.len() > LISTED).then(|| "… --json lists them all".to_owned());
    conflicts.take(LISTED).chain(rest).flat_map(|line| ["\n  ".to_owned(), line]).collect()
}
