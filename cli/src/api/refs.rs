//! Branches and checkpoints: making them, going back to them, and their history.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use ramet_fs::{Files, NewBranches, NewCheckpoint};
use ramet_store::{RefId, RefInfo, RefKind, Volume};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::remote::PublishedView;
use super::volumes::{self, Deleted, VolumePath};
use super::{Input, Reply, Routes, Shared};
use crate::address::Address;
use crate::daemon::Daemon;
use crate::error::{Doing, Error, Result};
use crate::units;

/// The most branches that one request makes.
const MAX_COUNT: u32 = 10_000;

/// A century, which keeps every expiry a date that can be written.
const MAX_TTL_SECONDS: u64 = 36_500 * 86_400;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_refs))
        .routes(routes!(get_ref, delete_ref))
        .routes(routes!(log))
        .routes(routes!(checkpoint))
        .routes(routes!(branch))
        .routes(routes!(rollback))
        .routes(routes!(set_ttl))
        .routes(routes!(lease))
}

/// The part of a route that names a ref.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct RefPath {
    /// A volume's name.
    pub volume: String,
    /// The name of a branch or a checkpoint.
    #[serde(rename = "ref")]
    pub reference: String,
}

impl RefPath {
    /// `VOLUME/REF`.
    pub fn label(&self) -> String {
        format!("{}/{}", self.volume, self.reference)
    }

    pub fn files(&self, daemon: &Daemon) -> Result<Files> {
        Ok(daemon.workspaces.files(&self.volume, &self.reference)?)
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = RefKind)]
pub enum Kind {
    Branch,
    Checkpoint,
}

impl Kind {
    fn of(info: &RefInfo) -> Self {
        if info.kind == RefKind::Checkpoint { Self::Checkpoint } else { Self::Branch }
    }
}

/// A branch or a checkpoint.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct RefView {
    pub volume: String,
    pub name: String,
    /// Never reused, unlike the name.
    pub id: u64,
    pub kind: Kind,
    /// Whether Ramet made this checkpoint by itself, as a base or as the undo of a rollback.
    pub automatic: bool,
    /// RFC 3339.
    pub created: String,
    /// When it is deleted by itself, in RFC 3339.
    pub expires: Option<String>,
    pub message: String,
    /// The checkpoints that it follows.
    pub parents: Vec<String>,
    /// The checkpoint that holds what a branch started with.
    pub base: Option<String>,
    /// The ref that a branch was forked from, or the branch that a checkpoint was taken of.
    pub origin: Option<String>,
    /// The data in its files, shared or not.
    pub size_bytes: u64,
    /// The data that no other ref holds. Only a list with `unique=true` has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unique_bytes: Option<u64>,
    /// The effects in the ledger that it has not seen. Only the answer to a fork has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unseen_effects: Option<usize>,
    /// Null until it is first in the remote.
    pub published: Option<PublishedView>,
}

impl RefView {
    /// Refs that `info` names and that have been deleted are left out.
    pub fn of(volume: &Arc<Volume>, info: RefInfo) -> Self {
        let name_of = |id: RefId| Some(volume.get_by_id(id).ok()?.info().ok()?.name);
        let snapshot = volume.get_by_id(info.id).and_then(|reference| reference.snapshot());
        Self {
            volume: volume.name().to_owned(),
            id: info.id.0,
            kind: Kind::of(&info),
            automatic: info.is_automatic(),
            created: units::rfc3339(info.created),
            expires: info.expires.map(units::rfc3339),
            parents: info.parents.iter().copied().filter_map(name_of).collect(),
            base: info.base.and_then(name_of),
            origin: info.origin.and_then(name_of),
            size_bytes: snapshot.map_or(0, |snapshot| snapshot.data_bytes()),
            unique_bytes: None,
            unseen_effects: None,
            published: volume.get_by_id(info.id).ok().as_ref().and_then(PublishedView::of),
            name: info.name,
            message: info.message,
        }
    }

    fn all(volume: &Arc<Volume>, infos: impl IntoIterator<Item = RefInfo>) -> Vec<Self> {
        infos.into_iter().map(|info| Self::of(volume, info)).collect()
    }

    /// `VOLUME/NAME`.
    pub fn address(&self) -> String {
        format!("{}/{}", self.volume, self.name)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ListQuery {
    /// Only branches, or only checkpoints.
    #[param(inline)]
    kind: Option<Kind>,
    /// Only names that start with this.
    prefix: Option<String>,
    /// Automatic checkpoints too.
    all: Option<bool>,
    /// Count the data that only each ref holds, which reads all the volume's metadata once.
    unique: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct LogQuery {
    /// Only this ref and the checkpoints that led to it.
    #[serde(rename = "ref")]
    reference: Option<String>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointRequest {
    /// Ramet picks a name if there is none.
    pub name: Option<String>,
    pub message: String,
    /// Takes a machine's disks without its memory, so that it boots cold from this checkpoint.
    pub no_memory: bool,
    /// A retry with the same id returns the first checkpoint, and makes no other.
    pub request_id: Option<String>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BranchRequest {
    pub name: String,
    /// Makes `NAME-1` to `NAME-count` instead of `NAME`: all of them, or none.
    #[schema(minimum = 1, maximum = 10_000)]
    pub count: Option<u32>,
    /// Deletes the branches after this long.
    #[schema(minimum = 1)]
    pub ttl_seconds: Option<u64>,
    /// A retry with the same id returns the first branches, and makes no others.
    pub request_id: Option<String>,
}

impl BranchRequest {
    fn into_new(self) -> Result<NewBranches> {
        let names = match self.count {
            None => vec![self.name],
            Some(count @ 1..=MAX_COUNT) => {
                (1..=count).map(|number| format!("{}-{number}", self.name)).collect()
            }
            Some(count) => {
                return Err(Error::misuse(format!(
                    "the count must be from 1 to {MAX_COUNT}, not {count}"
                )));
            }
        };
        let ttl = check_ttl(self.ttl_seconds)?;
        Ok(NewBranches { names, ttl, request: self.request_id.unwrap_or_default() })
    }
}

fn check_ttl(seconds: Option<u64>) -> Result<Option<Duration>> {
    if seconds.is_some_and(|seconds| !(1..=MAX_TTL_SECONDS).contains(&seconds)) {
        return Err(Error::misuse("the time to live must be from a second to a century"));
    }
    Ok(seconds.map(Duration::from_secs))
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TtlRequest {
    /// Deletes the branch this long from now. Null keeps it for good.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(minimum = 1, required = true)]
    pub ttl_seconds: Option<u64>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {
    /// A checkpoint. By default, the one that the branch last made by request or went back to, else its base.
    pub to: Option<String>,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct RolledBack {
    /// The checkpoint that the branch now equals.
    pub to: RefView,
    /// An automatic checkpoint of what the branch held before, kept for a day.
    pub undo: RefView,
}

/// List the refs of a volume
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs", tag = "refs", params(VolumePath, ListQuery),
    responses((status = OK, description = "Branches, then checkpoints, each oldest first", body = [RefView])))]
async fn list_refs(
    State(daemon): Shared,
    Path(path): Path<VolumePath>,
    query: Query<ListQuery>,
) -> Reply<Vec<RefView>> {
    daemon
        .blocking(move |daemon| {
            let volume = daemon.workspaces.store().volume(&path.volume)?;
            let mut refs = volume.refs();
            refs.retain(|info| {
                (query.all == Some(true) || !info.is_automatic())
                    && query.kind.is_none_or(|kind| kind == Kind::of(info))
                    && info.name.starts_with(query.prefix.as_deref().unwrap_or(""))
            });
            refs.sort_by_key(|info| info.kind == RefKind::Checkpoint);
            let mut views = RefView::all(&volume, refs);
            if query.unique == Some(true) {
                let unique = match volume.unique_bytes() {
                    // The refs themselves are known without the bucket.
                    Err(ramet_store::Error::Remote(_)) => return Ok(Json(views)),
                    counted => counted.map_err(|error| {
                        Error::from(error)
                            .hint("`ramet list --quick` does not read the refs' trees")
                    })?,
                };
                for view in &mut views {
                    view.unique_bytes = Some(unique.get(&RefId(view.id)).copied().unwrap_or(0));
                }
            }
            Ok(Json(views))
        })
        .await
}

/// Describe a ref
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}", tag = "refs", params(RefPath),
    responses((status = OK, description = "The ref", body = RefView)))]
async fn get_ref(State(daemon): Shared, Path(path): Path<RefPath>) -> Reply<RefView> {
    daemon
        .blocking(move |daemon| {
            let files = path.files(daemon)?;
            Ok(Json(RefView::of(files.volume(), files.reference().info()?)))
        })
        .await
}

/// Delete a ref
#[utoipa::path(delete, path = "/v1/volumes/{volume}/refs/{ref}", tag = "refs", params(RefPath),
    responses((status = OK, description = "It is gone", body = Deleted)))]
async fn delete_ref(State(daemon): Shared, Path(path): Path<RefPath>) -> Reply<Deleted> {
    let address = Address { volume: path.volume, reference: Some(path.reference) };
    daemon.blocking(|daemon| volumes::delete(daemon, &[address])).await
}

/// Give the history of a volume or of one ref
#[utoipa::path(get, path = "/v1/volumes/{volume}/log", tag = "refs", params(VolumePath, LogQuery),
    responses((status = OK, description = "Newest first, and every ref before its parents", body = [RefView])))]
async fn log(
    State(daemon): Shared,
    Path(path): Path<VolumePath>,
    query: Query<LogQuery>,
) -> Reply<Vec<RefView>> {
    daemon
        .blocking(move |daemon| {
            let volume = daemon.workspaces.store().volume(&path.volume)?;
            let tip = query.reference.as_ref().map(|name| volume.get(name)).transpose()?;
            Ok(Json(RefView::all(&volume, history(volume.refs(), tip.map(|tip| tip.id())))))
        })
        .await
}

/// All of `refs`, or `tip` and its ancestors: newest first, each before its parents, and a
/// branch just before the checkpoint that it follows.
fn history(mut refs: Vec<RefInfo>, tip: Option<RefId>) -> Vec<RefInfo> {
    refs.sort_by_key(|info| Reverse((info.created, info.id)));
    let parents: HashMap<_, _> = refs.iter().map(|info| (info.id, &info.parents)).collect();
    let checkpoints_last = [RefKind::Branch, RefKind::Checkpoint].into_iter();
    let all = checkpoints_last.flat_map(|kind| refs.iter().filter(move |info| info.kind == kind));
    let mut pending = tip.map_or_else(|| all.map(|info| info.id).collect(), |tip| vec![tip]);

    // Oldest first; but clocks can step back, so a ref is ranked only after its parents.
    let (mut ranks, mut visited) = (HashMap::new(), HashSet::new());
    while let Some(id) = pending.pop() {
        if visited.insert(id) {
            pending.push(id);
            pending.extend(parents.get(&id).copied().into_iter().flatten());
        } else {
            let next = ranks.len();
            ranks.entry(id).or_insert(next);
        }
    }
    refs.retain(|info| ranks.contains_key(&info.id));
    refs.sort_by_key(|info| match info.kind {
        RefKind::Checkpoint => (Reverse(ranks.get(&info.id)), true, info.id),
        _ => (Reverse(info.parents.iter().filter_map(|id| ranks.get(id)).max()), false, info.id),
    });
    refs
}

/// Freeze a branch as a checkpoint
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/checkpoint", tag = "refs", params(RefPath),
    request_body = CheckpointRequest, responses((status = OK, description = "The checkpoint", body = RefView)))]
async fn checkpoint(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<CheckpointRequest>,
) -> Reply<RefView> {
    let CheckpointRequest { name, message, no_memory, request_id } = request;
    let new = NewCheckpoint { name, message, request: request_id.unwrap_or_default() };
    daemon
        .blocking(move |daemon| {
            let files = path.files(daemon)?;
            let made = daemon.machines.checkpoint(&files, &new, !no_memory)?;
            Ok(Json(RefView::of(files.volume(), made)))
        })
        .await
}

/// Fork a ref into one or many branches
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/branch", tag = "refs", params(RefPath),
    request_body = BranchRequest, responses((status = OK, description = "The branches", body = [RefView])))]
async fn branch(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<BranchRequest>,
) -> Reply<Vec<RefView>> {
    let new = request.into_new()?;
    daemon
        .blocking(move |daemon| {
            let files = path.files(daemon)?;
            let made = daemon.machines.branch(&files, &new)?;
            let inherited = daemon.egress.rules.inherit(files.volume());
            inherited.doing("give the new branches their egress rules")?;
            // Siblings have seen the same. Counting here spares nearly every fork a second request.
            let unseen_effects = made.first().and_then(|first| {
                let first = daemon.workspaces.files_by_id(files.volume().id(), first.id).ok()?;
                Some(daemon.egress.ledger.unseen(&first).ok()?.len())
            });
            let views = RefView::all(files.volume(), made).into_iter();
            Ok(Json(views.map(|view| RefView { unseen_effects, ..view }).collect()))
        })
        .await
}

/// Take a branch back to a checkpoint
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/rollback", tag = "refs", params(RefPath),
    request_body = RollbackRequest, responses((status = OK, description = "Every view shows it", body = RolledBack)))]
async fn rollback(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<RollbackRequest>,
) -> Reply<RolledBack> {
    daemon
        .blocking(move |daemon| {
            let files = path.files(daemon)?;
            let done = match daemon.machines.rollback(&files, request.to.as_deref()) {
                // This one names the action itself.
                Err(busy @ ramet_vmm::Error::Files(ramet_fs::Error::Busy(_))) => Err(busy.into()),
                done => done.doing(format_args!("roll back {}", path.label())),
            }?;
            let view = |info| RefView::of(files.volume(), info);
            Ok(Json(RolledBack { to: view(done.to), undo: view(done.undo) }))
        })
        .await
}

/// Change when a branch expires
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/ttl", tag = "refs", params(RefPath),
    request_body = TtlRequest, responses((status = OK, description = "The branch", body = RefView)))]
async fn set_ttl(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<TtlRequest>,
) -> Reply<RefView> {
    let ttl = check_ttl(request.ttl_seconds)?;
    daemon
        .blocking(move |daemon| {
            let files = path.files(daemon)?;
            let branch = files.reference().set_ttl(ttl)?;
            files.sync()?;
            Ok(Json(RefView::of(files.volume(), branch)))
        })
        .await
}

/// Keep a ref from expiring, until the client hangs up
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/lease", tag = "refs", params(RefPath),
    responses((status = OK, description = "An empty body, which ends when the daemon has stopped in order")))]
async fn lease(State(daemon): Shared, Path(path): Path<RefPath>) -> Result<Body> {
    let lease = daemon.blocking(move |daemon| Ok(path.files(daemon)?.lease())).await?;
    Ok(Body::from_stream(futures::stream::once(async move {
        daemon.stopped.cancelled().await;
        drop(lease);
        Ok::<_, Error>(Bytes::new())
    })))
}
