//! What a ref has changed, and promoting that into a branch.

use axum::Json;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use ramet_fs::diff::{Change, Diff, Selection};
use ramet_fs::{Files, merge};
use ramet_store::MAIN;
use ramet_vmm::machine;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::files::FileKind;
use super::refs::{RefPath, RefView};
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
    /// The ref to measure from. By default the base; without one, the last checkpoint.
    pub against: Option<String>,
    /// Only these paths or patterns, and what is beneath them.
    pub paths: Vec<FilePath>,
    /// Not these. One with no slash matches at any depth.
    pub exclude: Vec<FilePath>,
    /// Also `.git`, and what a `.gitignore` covers.
    pub all: bool,
    /// Count the lines of each change.
    pub stat: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Added,
    Changed,
    Removed,
    Renamed,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct ChangeView {
    pub status: Status,
    pub path: FilePath,
    pub kind: FileKind,
    /// The path that it had before it was renamed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<FilePath>,
    /// False for a rename and nothing more.
    pub modified: bool,
    /// With `stat`, for all but a binary file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<LineCounts>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, ToSchema)]
pub struct LineCounts {
    pub added: usize,
    pub removed: usize,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct DiffView {
    /// The ref that the changes are measured from.
    pub against: String,
    /// By path. A folder is listed if it is empty, was renamed, or has new attributes.
    pub changes: Vec<ChangeView>,
    /// How many more files differ in `.git` or under the cover of a `.gitignore`.
    pub ignored: u64,
    /// Whether the ref's machine differs.
    pub machine: bool,
}

impl DiffView {
    fn of(against: &Files, diff: &Diff, stat: bool) -> Result<Self> {
        let view = |change: &Change| {
            let lines = if stat { diff.lines(change)? } else { None };
            Ok(ChangeView {
                status: match (&change.old, &change.new) {
                    (None, _) => Status::Added,
                    (_, None) => Status::Removed,
                    _ if change.renamed_from().is_some() => Status::Renamed,
                    _ => Status::Changed,
                },
                path: FilePath(change.subject().path.clone()),
                kind: change.subject().node.kind.into(),
                from: change.renamed_from().map(|path| FilePath(path.into())),
                modified: change.is_modified,
                lines: lines.map(|lines| LineCounts { added: lines.added, removed: lines.removed }),
            })
        };
        let changes = diff.changes.iter().filter(|change| !change.is_implied).map(view);
        Ok(Self {
            against: against.reference().name().to_owned(),
            changes: changes.collect::<Result<_>>()?,
            ignored: diff.ignored,
            machine: diff.machine,
        })
    }
}

fn selection(paths: &[FilePath], exclude: &[FilePath]) -> Result<Selection> {
    let bytes = |paths: &[FilePath]| paths.iter().map(|path| path.0.clone()).collect::<Vec<_>>();
    Ok(Selection::new(&bytes(paths), &bytes(exclude))?)
}

/// The ref that a request measures from, and the differences.
fn compare(daemon: &Daemon, path: &RefPath, request: &DiffRequest) -> Result<(Files, Diff)> {
    let files = path.files(daemon)?;
    let info = files.reference().info()?;
    let against =
        match (&request.against, info.base.or(info.mark).or(info.parents.first().copied())) {
            (Some(name), _) => daemon.workspaces.files(&path.volume, name).map_err(|error| {
                let refs = format!("`ramet list {}` shows the refs", path.volume);
                Error::from(error).hint(format!("{refs}; a path goes after --path"))
            })?,
            (None, Some(id)) => daemon.workspaces.files_by_id(files.volume().id(), id)?,
            (None, None) => {
                let label = files.reference().label();
                return Err(Error::new(
                    "refused",
                    format!("{label} has no base and no earlier checkpoint"),
                )
                .hint(format!("name the ref to compare with: `ramet diff {label} REF`")));
            }
        };
    let selection = selection(&request.paths, &request.exclude)?;
    let diff = Diff::new(&against.tree()?, &files.tree()?, &selection, request.all)?;
    Ok((against, diff))
}

/// List what a ref has changed
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/diff", tag = "changes", params(RefPath),
    request_body = DiffRequest, responses((status = OK, description = "The changes", body = DiffView)))]
async fn diff(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<DiffRequest>,
) -> Reply<DiffView> {
    daemon
        .blocking(move |daemon| {
            let (against, diff) = compare(daemon, &path, &request)?;
            DiffView::of(&against, &diff, request.stat).map(Json)
        })
        .await
}

/// Give what a ref has changed as a patch for `git apply`
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/patch", tag = "changes", params(RefPath),
    request_body = DiffRequest, responses((status = OK, description = "The patch", content_type = "text/x-diff")))]
async fn patch(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<DiffRequest>,
) -> Result<impl IntoResponse> {
    let diff = daemon
        .blocking(move |daemon| {
            let (_, diff) = compare(daemon, &path, &request)?;
            Ok(diff.check_patch().map(|()| diff)?)
        })
        .await?;
    let body = blocking_body(move |out| Ok(diff.write_patch(out)?));
    Ok(([(CONTENT_TYPE, "text/x-diff")], body))
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Source,
    Target,
}

impl From<Side> for merge::Side {
    fn from(side: Side) -> Self {
        match side {
            Side::Source => Self::Source,
            Side::Target => Self::Target,
        }
    }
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
pub struct ConflictView {
    /// Empty for the machine.
    pub path: FilePath,
    /// `both_added`, `both_changed`, `removed_in_source`, `removed_in_target`, `file_and_folder`,
    /// `folder_moved` or `machine`.
    pub reason: String,
}

/// A reason's stable name, and its words for people.
fn describe(reason: merge::Reason) -> (&'static str, &'static str) {
    use merge::Reason::*;
    match reason {
        BothAdded => ("both_added", "added on both sides"),
        BothChanged => ("both_changed", "changed on both sides"),
        RemovedInSource => {
            ("removed_in_source", "removed or moved in the source, changed in the target")
        }
        RemovedInTarget => {
            ("removed_in_target", "changed in the source, removed or moved in the target")
        }
        FileAndFolder => ("file_and_folder", "a folder on one side, a file on the other"),
        FolderMoved => ("folder_moved", "moved on one side, added to on the other"),
        Machine => ("machine", "both sides changed the machine"),
    }
}

fn views(conflicts: &[merge::Conflict]) -> Vec<ConflictView> {
    let view = |conflict: &merge::Conflict| ConflictView {
        path: FilePath(conflict.path.clone()),
        reason: describe(conflict.reason).0.to_owned(),
    };
    conflicts.iter().map(view).collect()
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Promoted {
    pub source: String,
    pub target: String,
    pub method: Method,
    /// The conflicts that `prefer` or `machine` settled.
    pub settled: Vec<ConflictView>,
    /// For a dry run: what would change in the target.
    pub preview: Option<DiffView>,
    /// Whether the target's machine lost its processes, and will boot cold.
    pub memory_dropped: bool,
    /// An automatic checkpoint of what the target held before, kept for a day.
    pub undo: Option<RefView>,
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
                return Err(conflict(&source, &target, &done.conflicts));
            }
            Ok(Json(Promoted {
                source: source.reference().name().to_owned(),
                target: target.reference().name().to_owned(),
                method: match done.method {
                    merge::Method::UpToDate => Method::UpToDate,
                    merge::Method::FastForward => Method::FastForward,
                    merge::Method::Merge => Method::Merge,
                    merge::Method::Replace => Method::Replace,
                },
                settled: views(&done.settled),
                preview: done
                    .preview
                    .map(|diff| DiffView::of(&target, &diff, false))
                    .transpose()?,
                memory_dropped: had_memory && state()? == Some(machine::State::Stopped),
                undo: done.undo.map(|undo| RefView::of(target.volume(), undo)),
            }))
        })
        .await
}

fn conflict(source: &Files, target: &Files, conflicts: &[merge::Conflict]) -> Error {
    let mut message = format!(
        "cannot promote {} into {}, and nothing has changed: {}",
        source.reference().label(),
        target.reference().name(),
        units::count(conflicts.len() as u64, "conflict", "conflicts")
    );
    message += &list_conflicts(conflicts.iter().map(|conflict| match conflict.reason {
        merge::Reason::Machine => describe(conflict.reason).1.to_owned(),
        reason => format!("{}: {}", FilePath(conflict.path.clone()), describe(reason).1),
    }));
    let is_machine = |conflict: &merge::Conflict| conflict.reason == merge::Reason::Machine;
    let mut hints = Vec::new();
    if !conflicts.iter().all(is_machine) {
        hints.push("choose a side with --prefer source|target, or leave paths out with --exclude");
    }
    if conflicts.iter().any(is_machine) {
        hints.push("choose a machine with --machine source|target");
    }
    let mut error = Error::new("conflict", message).hint(hints.join("; "));
    error.details = Some(Box::new(serde_json::json!({ "conflicts": views(conflicts) })));
    error
}

/// The first conflicts, as lines to follow an error's message. Its details hold them all.
pub fn list_conflicts(conflicts: impl ExactSizeIterator<Item = String>) -> String {
    const LISTED: usize = 50;
    let rest = (conflicts.len() > LISTED).then(|| "… --json lists them all".to_owned());
    conflicts.take(LISTED).chain(rest).flat_map(|line| ["\n  ".to_owned(), line]).collect()
}
