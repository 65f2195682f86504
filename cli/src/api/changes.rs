//! What a ref has changed, and promoting that into a branch.

use axum::Json;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use ramet_fs::diff::{Change, Diff, Group, RefMove, Selection};
use ramet_fs::{Files, merge};
use ramet_store::MAIN;
use ramet_vmm::machine;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::refs::{RefPath, RefView};
use super::review::*;
use super::{Input, Reply, Routes, Shared, blocking_body};
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::ref_path::FilePath;
use crate::units;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(diff)).routes(routes!(patch)).routes(routes!(promote))
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiffRequest {
    /// The ref to compare with. Without it, a fork shows what a promote would land, and any other
    /// ref what has changed since its last checkpoint.
    pub against: Option<String>,
    /// Compare with the ref's base, which shows just its own changes.
    pub base: bool,
    /// As for a promote.
    pub into: Option<String>,
    pub prefer: Option<Side>,
    pub machine: Option<Side>,
    pub replace: bool,
    /// Only these paths or patterns, and what is beneath them.
    pub paths: Vec<FilePath>,
    /// Not these. One with no slash matches at any depth.
    pub exclude: Vec<FilePath>,
    /// Fold nothing.
    pub all: bool,
    /// Count the lines of each change.
    pub stat: bool,
    /// Fail with `stale_review` unless the diff has this id.
    pub expect: Option<String>,
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Source,
    Target,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PromoteRequest {
    /// The target branch; by default `main`.
    pub into: Option<String>,
    /// Change nothing, and say what would change.
    pub dry_run: bool,
    /// The side that wins each conflict over a path.
    pub prefer: Option<Side>,
    /// The side that wins if both changed the machine.
    pub machine: Option<Side>,
    /// Discard the target's own changes.
    pub replace: bool,
    /// Only these paths or patterns. The other changes are left for a later promote.
    pub paths: Vec<FilePath>,
    /// Not these. One with no slash matches at any depth.
    pub exclude: Vec<FilePath>,
    /// The `id` of a diff or a dry run. Unless just that would land, it fails with `stale_review`.
    pub expect: Option<String>,
    /// Fold nothing in a dry run's preview.
    pub all: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    UpToDate,
    FastForward,
    Merge,
    Replace,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Promoted {
    pub source: String,
    pub target: String,
    pub method: Method,
    /// For a dry run: what `expect` takes.
    pub id: Option<String>,
    /// The conflicts that `prefer` or `machine` settled.
    pub settled: Vec<ConflictView>,
    pub notes: Notes,
    /// For a dry run: what would change in the target.
    pub preview: Option<DiffView>,
    /// Whether the target's machine loses its processes, and will boot cold.
    pub memory_dropped: bool,
    /// An automatic checkpoint of what the target held before, kept for a day.
    pub undo: Option<RefView>,
}

impl From<Side> for merge::Side {
    fn from(side: Side) -> Self {
        match side {
            Side::Source => Self::Source,
            Side::Target => Self::Target,
        }
    }
}

fn groups(groups: &[Group]) -> Vec<GroupView> {
    let view = |Group { path, is_folder, files, bytes }: &Group| GroupView {
        path: FilePath(path.clone()),
        folder: *is_folder,
        files: *files,
        bytes: *bytes,
    };
    groups.iter().map(view).collect()
}

fn notes(notes: &merge::Notes) -> Notes {
    let paths = |paths: &[Vec<u8>]| paths.iter().cloned().map(FilePath).collect();
    let kept = |kept: merge::KeptRef| KeptRefView {
        repository: FilePath(kept.repository),
        name: FilePath(kept.name),
        kept_as: FilePath(kept.kept_as),
    };
    Notes {
        merged: paths(&notes.merged),
        kept_caches: paths(&notes.kept_caches),
        kept_refs: notes.kept_refs.iter().cloned().map(kept).collect(),
        left_out: groups(&notes.left_out),
        machine_left_out: notes.leaves_machine_out,
    }
}

fn conflicts(conflicts: &[merge::Conflict]) -> Vec<ConflictView> {
    let span =
        |lines: &std::ops::Range<usize>| LineSpan { first: lines.start + 1, count: lines.len() };
    let view = |conflict: &merge::Conflict| ConflictView {
        path: FilePath(conflict.path.clone()),
        reason: match conflict.reason {
            merge::Reason::BothAdded => Reason::BothAdded,
            merge::Reason::BothChanged => Reason::BothChanged,
            merge::Reason::RemovedInSource => Reason::RemovedInSource,
            merge::Reason::RemovedInTarget => Reason::RemovedInTarget,
            merge::Reason::FileAndFolder => Reason::FileAndFolder,
            merge::Reason::FolderMoved => Reason::FolderMoved,
            merge::Reason::Database => Reason::Database,
            merge::Reason::Repository => Reason::Repository,
            merge::Reason::Reftable => Reason::Reftable,
            merge::Reason::Machine => Reason::Machine,
        },
        lines: (conflict.lines.iter())
            .map(|lines| OverlapView { source: span(&lines.source), target: span(&lines.target) })
            .collect(),
    };
    conflicts.iter().map(view).collect()
}

fn git_ref(moved: RefMove) -> GitRefView {
    let commits = moved.commits.into_iter();
    GitRefView {
        repository: FilePath(moved.repository),
        name: FilePath(moved.name),
        old: moved.old.map(FilePath),
        new: moved.new.map(FilePath),
        commits: commits
            .map(|commit| CommitView { id: commit.id, subject: commit.subject })
            .collect(),
        more_commits: moved.has_more,
    }
}

/// A plain comparison, or with `plan` what that promote would land.
fn view(
    against: &Files,
    diff: &Diff,
    plan: Option<&merge::Promoted>,
    all: bool,
    stat: bool,
) -> Result<DiffView> {
    let view = |change: &Change| {
        let lines = if stat { diff.lines(change)? } else { None };
        Ok(ChangeView {
            status: match (&change.old, &change.new) {
                (None, _) => Status::Added,
                (_, None) => Status::Removed,
                _ if change.renamed_from().is_some() => Status::Renamed,
                _ => Status::Changed,
            },
            path: FilePath(diff.path(change.subject())),
            kind: change.subject().node.kind.into(),
            from: change.renamed_from().map(|old| FilePath(diff.path(old))),
            modified: change.is_modified,
            lines: lines.map(|lines| LineCounts { added: lines.added, removed: lines.removed }),
            can_run: diff.can_run(change),
            in_patch: diff.is_in_patch(change)?,
        })
    };
    let changes = diff.changes.iter().filter(|change| !change.is_implied).map(view);
    let parts = diff.machine.iter().flat_map(|machine| &machine.parts);
    Ok(DiffView {
        id: diff.id()?,
        against: against.reference().name().to_owned(),
        is_promote: plan.is_some(),
        changes: changes.collect::<Result<_>>()?,
        folded: groups(&diff.folded),
        ignored: diff.folded.iter().map(|group| group.files).sum(),
        git_refs: diff.refs.iter().cloned().map(git_ref).collect(),
        machine: diff.machine.is_some(),
        machine_parts: parts.map(|(name, _)| FilePath(name.clone())).collect(),
        root_disk: diff.machine.iter().flat_map(|machine| groups(&machine.groups(all))).collect(),
        conflicts: plan.map(|plan| conflicts(&plan.conflicts)).unwrap_or_default(),
        notes: match plan {
            Some(plan) => notes(&plan.notes),
            None => Notes { left_out: groups(&diff.left_out()?), ..Notes::default() },
        },
    })
}

fn selection(paths: &[FilePath], exclude: &[FilePath]) -> Result<Selection> {
    let bytes = |paths: &[FilePath]| paths.iter().map(|path| path.0.clone()).collect::<Vec<_>>();
    Ok(Selection::new(&bytes(paths), &bytes(exclude))?)
}

/// The branch that a request measures a promote into, unless it asks for a plain comparison.
fn promoted_into(daemon: &Daemon, files: &Files, request: &DiffRequest) -> Result<Option<Files>> {
    let is_asked =
        request.into.is_some() || request.replace || request.prefer.or(request.machine).is_some();
    if request.against.is_some() || request.base {
        let both = "a diff is either a comparison with one ref, or what a promote would land";
        let is_double = is_asked || (request.base && request.against.is_some());
        return if is_double { Err(Error::misuse(both)) } else { Ok(None) };
    }
    let target =
        daemon.workspaces.files(files.volume().name(), request.into.as_deref().unwrap_or(MAIN));
    Ok(match target {
        target if is_asked => Some(target?),
        Ok(target) if files.reference().info()?.base.is_some() && !target.is(files) => {
            files.reference().merge_base(target.reference())?.map(|_| target)
        }
        _ => None,
    })
}

fn compared_with(daemon: &Daemon, files: &Files, against: Option<&str>) -> Result<Files> {
    let (info, volume, label) =
        (files.reference().info()?, files.volume(), files.reference().label());
    match (against, info.base.or(info.mark).or(info.parents.first().copied())) {
        (Some(name), _) => daemon.workspaces.files(volume.name(), name).map_err(|error| {
            let refs = format!("`ramet list {}` shows the refs", volume.name());
            Error::from(error).hint(format!("{refs}; a path goes after --path"))
        }),
        (None, Some(id)) => Ok(daemon.workspaces.files_by_id(volume.id(), id)?),
        (None, None) => {
            Err(Error::new("refused", format!("{label} has no base and no earlier checkpoint"))
                .hint(format!("name the ref to compare with: `ramet diff {label} REF`")))
        }
    }
}

/// A running guest writes out its caches first, so that its root disk is reviewed as a promote would take it.
fn current_tree(daemon: &Daemon, files: &Files) -> Result<ramet_fs::Tree> {
    match daemon.machines.synced_tree(files) {
        Err(ramet_vmm::Error::NoMachine(_)) => Ok(files.tree()?),
        synced => Ok(synced?),
    }
}

fn compare(daemon: &Daemon, path: &RefPath, request: &DiffRequest) -> Result<(DiffView, Diff)> {
    let (files, selection) = (path.files(daemon)?, selection(&request.paths, &request.exclude)?);
    let tree = current_tree(daemon, &files)?;
    let (against, diff, plan) = if let Some(target) = promoted_into(daemon, &files, request)? {
        current_tree(daemon, &target)?;
        let how = merge::Promote {
            prefer: request.prefer.map(Into::into),
            machine: request.machine.map(Into::into),
            replace: request.replace,
            all: request.all,
            selection,
            ..merge::Promote::default()
        };
        let (diff, plan) = daemon.workspaces.review(&files, &target, &how)?;
        (target, diff, Some(plan))
    } else {
        let against = compared_with(daemon, &files, request.against.as_deref())?;
        let diff = Diff::new(&current_tree(daemon, &against)?, &tree, &selection, request.all)?;
        (against, diff, None)
    };
    let view = view(&against, &diff, plan.as_ref(), request.all, request.stat)?;
    if request.expect.as_ref().is_some_and(|id| *id != view.id) {
        return Err(Error::new("stale_review", "the diff has changed since it had that id")
            .hint("ask again"));
    }
    Ok((view, diff))
}

/// List what a promote of a ref would land, or how it differs from another
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/diff", tag = "changes", params(RefPath),
    request_body = DiffRequest, responses((status = OK, description = "The changes", body = DiffView)))]
async fn diff(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<DiffRequest>,
) -> Reply<DiffView> {
    daemon.blocking(move |daemon| Ok(Json(compare(daemon, &path, &request)?.0))).await
}

/// Give a diff as a patch for `git apply`
///
/// Comments at its top name all that a patch cannot hold.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/patch", tag = "changes", params(RefPath),
    request_body = DiffRequest, responses((status = OK, description = "The patch", content_type = "text/x-diff")))]
async fn patch(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<DiffRequest>,
) -> Result<impl IntoResponse> {
    let (view, diff) = daemon
        .blocking(move |daemon| {
            let (view, diff) = compare(daemon, &path, &request)?;
            Ok(diff.check_patch().map(|()| (view, diff))?)
        })
        .await?;
    let body = blocking_body(move |out| {
        let unheld = view.changes.iter().filter(|change| !change.in_patch);
        for line in
            unheld.map(|change| format!("not in this patch: {}", change.label())).chain(view.rest())
        {
            writeln!(out, "# {line}")?;
        }
        Ok(diff.write_patch(out)?)
    });
    Ok(([(CONTENT_TYPE, "text/x-diff")], body))
}

/// Bring a ref's changes into a branch
///
/// It happens whole or not at all. A `conflict` changes nothing, and lists `details.conflicts`.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/promote", tag = "changes", params(RefPath),
    request_body = PromoteRequest, responses((status = OK, description = "Every view shows it", body = Promoted)))]
async fn promote(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<PromoteRequest>,
) -> Reply<Promoted> {
    let how = merge::Promote {
        dry_run: request.dry_run,
        prefer: request.prefer.map(Into::into),
        machine: request.machine.map(Into::into),
        replace: request.replace,
        selection: selection(&request.paths, &request.exclude)?,
        expect: request.expect,
        all: request.all,
    };
    daemon
        .blocking(move |daemon| {
            let source = path.files(daemon)?;
            let target =
                daemon.workspaces.files(&path.volume, request.into.as_deref().unwrap_or(MAIN))?;
            let state =
                || Ok::<_, Error>(daemon.machines.describe(&target)?.map(|(_, state)| state));
            let had_memory = state()?.is_some_and(|state| state != machine::State::Stopped);
            let done = daemon.machines.promote(&source, &target, &how)?;
            if !done.conflicts.is_empty() {
                return Err(conflict(&source, &target, conflicts(&done.conflicts)));
            }
            let preview =
                done.preview.as_ref().map(|diff| view(&target, diff, Some(&done), how.all, false));
            let preview = preview.transpose()?;
            Ok(Json(Promoted {
                source: source.reference().name().to_owned(),
                target: target.reference().name().to_owned(),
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
                memory_dropped: had_memory && state()? == Some(machine::State::Stopped),
                undo: done.undo.map(|undo| RefView::of(target.volume(), undo)),
            }))
        })
        .await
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
pub fn list_conflicts(conflicts: impl ExactSizeIterator<Item = String>) -> String {
    const LISTED: usize = 50;
    let rest = (conflicts.len() > LISTED).then(|| "… --json lists them all".to_owned());
    conflicts.take(LISTED).chain(rest).flat_map(|line| ["\n  ".to_owned(), line]).collect()
}
