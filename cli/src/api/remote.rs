//! The remote: setting it, waiting for it, and the hosts that share it.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use ramet_store::remote::{HostInfo, Remote};
use ramet_store::{Ref, Volume};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::refs::RefPath;
use super::{Input, Reply, Routes, Shared};
use crate::daemon::Daemon;
use crate::daemon::remote::RemoteSettings;
use crate::error::{Doing, Error, Result};
use crate::units;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_remote, set_remote))
        .routes(routes!(sync))
        .routes(routes!(takeover))
        .routes(routes!(list_hosts))
        .routes(routes!(forget_host))
}

/// A store's remote, as this host last saw it.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct RemoteView {
    pub url: String,
    pub endpoint: Option<String>,
    /// The id of this store among the bucket's hosts.
    pub host: String,
    /// The most that published data may take on the local disk.
    pub cache_bytes: Option<u64>,
    /// What has been fetched and is still on the local disk.
    pub fetched_bytes: u64,
    pub volumes: Vec<PublicationView>,
}

/// How far one volume is published.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct PublicationView {
    pub name: String,
    /// The number of its newest manifest.
    pub manifest: u64,
    /// What it takes in the bucket.
    pub stored_bytes: u64,
    /// This host's refs that were made, changed or deleted since they were published.
    pub unpublished: Vec<String>,
    /// The size of the upload that is under way.
    pub upload_bytes: u64,
    /// The part of that which is done.
    pub sent_bytes: u64,
    /// Why the last try to publish failed.
    pub problem: Option<Error>,
    /// What other hosts have done to this one's work since the daemon started, newest first.
    pub notices: Vec<String>,
}

/// A ref in the bucket.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct PublishedView {
    /// The one host that may change it.
    pub host: String,
    /// Whether that is another host, so that the ref is read-only here.
    pub followed: bool,
    /// When that host captured the tree that the bucket has, in RFC 3339.
    pub as_of: String,
    /// Whether that is the tree here.
    pub current: bool,
}

impl PublishedView {
    pub fn of(reference: &Ref) -> Option<Self> {
        let status = reference.published()?;
        Some(Self {
            host: status.host.to_string(),
            followed: reference.info().ok()?.host.is_some(),
            as_of: units::rfc3339(status.as_of),
            current: status.is_current,
        })
    }
}

impl PublicationView {
    fn of(volume: &Volume) -> Self {
        let publication = volume.publication();
        Self {
            name: volume.name().to_owned(),
            manifest: publication.manifest,
            stored_bytes: publication.stored_bytes,
            unpublished: publication.unpublished_refs,
            upload_bytes: publication.upload_bytes,
            sent_bytes: publication.sent_bytes,
            problem: publication
                .problem
                .map(|(why, hint)| hint.iter().fold(Error::new("remote", why), Error::hint)),
            notices: publication.notices,
        }
    }
}

impl RemoteView {
    pub fn of(daemon: &Daemon) -> Option<Self> {
        let store = daemon.workspaces.store();
        let (saved, remote) = (daemon.settings.get().remote?, store.remote()?);
        let volumes = store.volumes().into_iter().filter_map(|(_, name)| store.volume(&name).ok());
        Some(Self {
            endpoint: saved.access.endpoint().map(String::from),
            url: saved.access.url,
            host: remote.host().to_string(),
            cache_bytes: saved.cache_bytes,
            fetched_bytes: remote.cache_use().bytes,
            volumes: volumes.map(|volume| PublicationView::of(&volume)).collect(),
        })
    }

    fn required(daemon: &Daemon) -> Reply<Self> {
        Self::of(daemon).map(Json).ok_or_else(no_remote)
    }
}

fn no_remote() -> Error {
    Error::new("no_remote", "the store has no remote")
        .hint("`ramet remote set s3://BUCKET/PREFIX` gives it one")
}

fn remote_of(daemon: &Daemon) -> Result<Remote<'_>> {
    daemon.workspaces.store().remote().ok_or_else(no_remote)
}

/// Describe the remote, and how far each volume is published
#[utoipa::path(get, path = "/v1/remote", tag = "remote",
    responses((status = OK, description = "It makes no request to the bucket", body = RemoteView)))]
async fn get_remote(State(daemon): Shared) -> Reply<RemoteView> {
    daemon.blocking(RemoteView::required).await
}

/// Set the remote, and attach the volumes that it holds
#[utoipa::path(put, path = "/v1/remote", tag = "remote", request_body = RemoteSettings,
    responses((status = OK, description = "The remote", body = RemoteView)))]
async fn set_remote(
    State(daemon): Shared,
    Input(request): Input<RemoteSettings>,
) -> Reply<RemoteView> {
    daemon
        .blocking(|daemon| daemon.set_remote(request).and_then(|()| RemoteView::required(daemon)))
        .await
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncRequest {
    /// Leave it out for every volume.
    pub volume: Option<String>,
}

/// Wait until the bucket has all earlier changes, and take in those of other hosts
#[utoipa::path(post, path = "/v1/sync", tag = "remote", request_body = SyncRequest,
    responses((status = OK, description = "By volume", body = [PublicationView])))]
async fn sync(
    State(daemon): Shared,
    Input(request): Input<SyncRequest>,
) -> Reply<Vec<PublicationView>> {
    daemon
        .blocking(move |daemon| {
            let (store, remote) = (daemon.workspaces.store(), remote_of(daemon)?);
            let exchange = |name: &String| -> Result<Arc<Volume>> {
                let volume = store.volume(name)?;
                volume.exchange().doing(format_args!("sync {name}"))?;
                Ok(volume)
            };
            let local = || store.volumes().into_iter().map(|(_, name)| name).collect::<Vec<_>>();
            let names = match request.volume {
                Some(name) if local().contains(&name) => vec![name],
                wanted => {
                    remote.discover()?;
                    wanted.map_or_else(local, |name| vec![name])
                }
            };
            // A volume that fails does not hold up the others.
            let outcomes: Vec<_> = names.iter().map(exchange).collect();
            let volumes = outcomes.into_iter().collect::<Result<Vec<_>>>()?;
            Ok(Json(volumes.iter().map(|volume| PublicationView::of(volume)).collect()))
        })
        .await
}

/// A ref that this host now writes.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct TakenOver {
    /// The host that had it; null if it was this one's already.
    pub from: Option<String>,
    /// When the tree that it goes on from was captured, in RFC 3339.
    pub as_of: Option<String>,
}

/// Move a ref to this host, and fence the host that had it
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/takeover", tag = "remote", params(RefPath),
    responses((status = OK, description = "It is this host's", body = TakenOver)))]
async fn takeover(State(daemon): Shared, Path(path): Path<RefPath>) -> Reply<TakenOver> {
    daemon
        .blocking(move |daemon| {
            remote_of(daemon)?;
            let reference = daemon.workspaces.store().volume(&path.volume)?.get(&path.reference)?;
            let from = reference.take_over()?.map(|host| host.to_string());
            Ok(Json(TakenOver {
                from,
                as_of: PublishedView::of(&reference).map(|view| view.as_of),
            }))
        })
        .await
}

/// A store that shares the bucket.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct HostView {
    pub id: String,
    /// Its machine's name.
    pub name: String,
    /// Whether it is this store.
    pub this: bool,
    /// When it last wrote a manifest, in RFC 3339. An idle host writes none.
    pub last_published: String,
    /// The branches and checkpoints that belong to it.
    pub refs: u64,
    /// What gc cannot delete from the bucket until this host answers or is forgotten.
    pub withheld_bytes: u64,
}

impl HostView {
    fn of(remote: &Remote, host: HostInfo) -> Self {
        Self {
            id: host.id.to_string(),
            name: host.name,
            this: host.id == remote.host(),
            last_published: units::rfc3339(host.last_published),
            refs: host.refs,
            withheld_bytes: host.withheld_bytes,
        }
    }
}

/// List the hosts that share the bucket
#[utoipa::path(get, path = "/v1/hosts", tag = "remote",
    responses((status = OK, description = "By id", body = [HostView])))]
async fn list_hosts(State(daemon): Shared) -> Reply<Vec<HostView>> {
    daemon
        .blocking(|daemon| {
            let remote = remote_of(daemon)?;
            Ok(Json(remote.hosts()?.into_iter().map(|host| HostView::of(&remote, host)).collect()))
        })
        .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct HostPath {
    /// A host's id.
    host: String,
}

/// Forget a host that will never come back, and make its refs this host's
#[utoipa::path(delete, path = "/v1/hosts/{host}", tag = "remote", params(HostPath),
    responses((status = OK, description = "The host as it was", body = HostView)))]
async fn forget_host(State(daemon): Shared, Path(path): Path<HostPath>) -> Reply<HostView> {
    daemon
        .blocking(move |daemon| {
            let remote = remote_of(daemon)?;
            let host = remote.hosts()?.into_iter().find(|host| host.id.to_string() == path.host);
            let host = host.ok_or_else(|| {
                Error::new("no_host", format!("there is no host {}", path.host))
                    .hint("`ramet host list` shows their ids")
            })?;
            let refs = remote.forget(host.id)?;
            Ok(Json(HostView { refs, ..HostView::of(&remote, host) }))
        })
        .await
}
