//! Volumes that show an existing bucket: their credentials, push and pull.

use axum::Json;
use axum::extract::{Path, State};
use ramet_fs::import::Imported;
use ramet_fs::upstream::{self, Action, Clash, Exchanged, Pull, require_url};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::changes::list_conflicts;
use super::refs::{RefPath, RefView};
use super::review::Status;
use super::volumes::{Created, VolumePath};
use super::{Input, Reply, Routes, Shared};
use crate::bucket::Access;
use crate::daemon::Daemon;
use crate::error::{Doing, Error, Result};
use crate::ref_path::FilePath;
use crate::units;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_upstream, set_upstream))
        .routes(routes!(push))
        .routes(routes!(pull))
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct UpstreamView {
    pub url: String,
    /// Whether this host has been given a way in.
    pub has_credentials: bool,
    /// The server that this host asks, if it is not the provider's own.
    pub endpoint: Option<String>,
}

/// A key that a tree cannot hold, or a path that a bucket cannot.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct SkippedView {
    pub path: FilePath,
    /// For people.
    pub reason: String,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct KeyChange {
    pub status: Status,
    pub path: FilePath,
    /// Zero for a removal.
    pub size_bytes: u64,
}

/// What a push or a pull did, or would do.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct ExchangeView {
    pub url: String,
    /// By path.
    pub changes: Vec<KeyChange>,
    pub skipped: Vec<SkippedView>,
    /// The old bytes that a push copies into the volume, since a ref still needs them.
    pub kept_bytes: u64,
    /// An automatic checkpoint of what the branch held before a pull, kept for a day.
    pub undo: Option<RefView>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PushRequest {
    /// Write nothing, and say what would be written.
    pub dry_run: bool,
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum PullSide {
    Upstream,
    Local,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequest {
    /// Change nothing, and say what would change.
    pub dry_run: bool,
    /// The side that wins where both have changed a file.
    pub prefer: Option<PullSide>,
}

fn skipped(done: &Exchanged) -> Vec<SkippedView> {
    let view = |(path, why): &(Vec<u8>, &str)| SkippedView {
        path: FilePath(path.clone()),
        reason: (*why).to_owned(),
    };
    done.skipped.iter().map(view).collect()
}

fn changes(done: &Exchanged) -> Vec<KeyChange> {
    let view = |(key, action, size): &(String, Action, u64)| KeyChange {
        status: match action {
            Action::Add => Status::Added,
            Action::Change => Status::Changed,
            Action::Remove => Status::Removed,
        },
        path: FilePath(key.clone().into_bytes()),
        size_bytes: *size,
    };
    done.changes.iter().map(view).collect()
}

/// A clash's stable name, and its words for people.
fn describe(clash: Clash) -> (&'static str, &'static str) {
    match clash {
        Clash::BothChanged => ("both_changed", "changed here and in the bucket"),
        Clash::FileAndFolder => ("file_and_folder", "a folder on one side, a file on the other"),
        Clash::Unreadable => ("unreadable", "holds bytes of an object that has changed since"),
    }
}

/// `written` is what a push had done before it met a conflict.
fn conflict(done: &Exchanged, written: Vec<KeyChange>, pull: &str) -> Error {
    let count = units::count(done.conflicts.len() as u64, "conflict", "conflicts");
    let mut message = match written.len() as u64 {
        0 => format!("{count}, and nothing has changed"),
        some => format!("{count}, after {}", units::count(some, "write", "writes")),
    };
    message += &list_conflicts(done.conflicts.iter().map(|(key, clash)| {
        format!("{}: {}", FilePath(key.clone().into_bytes()), describe(*clash).1)
    }));
    let ways = [
        (Clash::BothChanged, format!("choose a side with `{pull} --prefer upstream|local`")),
        (Clash::FileAndFolder, "move aside what is in the way".into()),
        (Clash::Unreadable, "replace or remove each file that cannot be read".into()),
    ];
    let ways =
        ways.into_iter().filter(|(clash, _)| done.conflicts.iter().any(|one| one.1 == *clash));
    let view = |(key, clash): &(String, Clash)| serde_json::json!({ "path": FilePath(key.clone().into_bytes()), "reason": describe(*clash).0 });
    let conflicts: Vec<_> = done.conflicts.iter().map(view).collect();
    let hint = ways.map(|(_, way)| way).collect::<Vec<_>>().join("; ");
    let mut error = Error::new("conflict", message).hint(hint);
    error.details =
        Some(Box::new(serde_json::json!({ "conflicts": conflicts, "written": written })));
    error
}

fn answer(files: &ramet_fs::Files, done: Exchanged) -> Reply<ExchangeView> {
    Ok(Json(ExchangeView {
        url: require_url(files.volume())?,
        changes: changes(&done),
        skipped: skipped(&done),
        kept_bytes: done.kept_bytes,
        undo: done.undo.map(|undo| RefView::of(files.volume(), undo)),
    }))
}

/// Makes a volume that shows a bucket.
pub fn create(daemon: &Daemon, name: &str, access: Access) -> Result<Created> {
    let (main, listed) = daemon.create_from_bucket(name, access)?;
    let mut imported = Imported::default();
    for (key, _, size) in &listed.changes {
        *(if key.ends_with('/') { &mut imported.directories } else { &mut imported.files }) += 1;
        imported.bytes += size;
    }
    Ok(Created { skipped: skipped(&listed), ..Created::new(daemon, &main, imported) })
}

fn view(daemon: &Daemon, name: &str) -> Reply<UpstreamView> {
    let volume = daemon.workspaces.store().volume(name)?;
    let access = daemon.settings.get().upstreams.remove(&volume.id().to_string());
    Ok(Json(UpstreamView {
        url: require_url(&volume)?,
        has_credentials: access.is_some(),
        endpoint: access.and_then(|access| access.endpoint().map(str::to_owned)),
    }))
}

/// Describe the bucket that a volume shows
#[utoipa::path(get, path = "/v1/volumes/{volume}/upstream", tag = "upstream", params(VolumePath),
    responses((status = OK, description = "The bucket", body = UpstreamView)))]
async fn get_upstream(State(daemon): Shared, Path(path): Path<VolumePath>) -> Reply<UpstreamView> {
    daemon.blocking(move |daemon| view(daemon, &path.volume)).await
}

/// Give this host credentials for the bucket that a volume shows
#[utoipa::path(put, path = "/v1/volumes/{volume}/upstream", tag = "upstream", params(VolumePath),
    request_body = Access, responses((status = OK, description = "They list the bucket", body = UpstreamView)))]
async fn set_upstream(
    State(daemon): Shared,
    Path(path): Path<VolumePath>,
    Input(access): Input<Access>,
) -> Reply<UpstreamView> {
    daemon
        .blocking(move |daemon| {
            daemon.set_upstream(&daemon.workspaces.store().volume(&path.volume)?, access)?;
            view(daemon, &path.volume)
        })
        .await
}

/// Write a ref's changes to the bucket that its volume shows
///
/// A `conflict` lists `details.conflicts`, and in `details.written` what was written before it arose.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/push", tag = "upstream", params(RefPath),
    request_body = PushRequest, responses((status = OK, description = "The bucket has them", body = ExchangeView)))]
async fn push(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<PushRequest>,
) -> Reply<ExchangeView> {
    daemon
        .blocking(move |daemon| {
            let files = path.files(daemon)?;
            let label = files.reference().label();
            let branch =
                if files.is_writable() { label.clone() } else { format!("{}/BRANCH", path.volume) };
            let pushed = daemon.workspaces.push(&files, request.dry_run).map_err(Error::from);
            let pushed = pushed.and_then(|done| match done.conflicts.is_empty() {
                true => answer(&files, done),
                false => Err(conflict(&done, changes(&done), &format!("ramet pull {branch}"))),
            });
            pushed.doing(format_args!("push {label}"))
        })
        .await
}

/// Take into a branch what has changed in the bucket that its volume shows
///
/// It happens whole or not at all. A `conflict` changes nothing, and lists `details.conflicts`.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/pull", tag = "upstream", params(RefPath),
    request_body = PullRequest, responses((status = OK, description = "Every view shows it", body = ExchangeView)))]
async fn pull(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<PullRequest>,
) -> Reply<ExchangeView> {
    let prefer = request.prefer.map(|side| match side {
        PullSide::Upstream => upstream::Side::Upstream,
        PullSide::Local => upstream::Side::Local,
    });
    daemon
        .blocking(move |daemon| {
            let files = path.files(daemon)?;
            let label = files.reference().label();
            let pulled = daemon.workspaces.pull(&files, Pull { dry_run: request.dry_run, prefer });
            let pulled =
                pulled.map_err(Error::from).and_then(|done| match done.conflicts.is_empty() {
                    true => answer(&files, done),
                    false => Err(conflict(&done, Vec::new(), &format!("ramet pull {label}"))),
                });
            pulled.doing(format_args!("pull into {label}"))
        })
        .await
}
