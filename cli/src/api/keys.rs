//! Access keys, and links that share one file.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::{Path, State};
use ramet_fs::bucket::{self, Bucket};
use ramet_gateway::s3::{MAX_URL_LIFETIME, REGION, bucket_name, presign};
use ramet_gateway::{Grant, Key, Scope};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Input, Reply, Routes, Shared};
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::ref_path::FilePath;
use crate::units;

const MAX_KEY_LIFETIME: Duration = Duration::from_secs(36_500 * 86_400);
const DEFAULT_LINK_SECONDS: u64 = 3600;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_keys, create_key))
        .routes(routes!(revoke_key))
        .routes(routes!(get_owner_key))
        .routes(routes!(share))
}

/// An access key, without its secret.
#[derive(Deserialize, Serialize, ToSchema)]
#[schema(as = Key)]
pub struct KeyView {
    pub id: String,
    /// The store's own key, which `env` gives out by default.
    pub owner: bool,
    /// As it was spelled when the key was made; null for the whole store.
    pub scope: Option<String>,
    pub read_only: bool,
    /// Whether it reads the buckets `VOLUME--REF--root`.
    pub root_disk: bool,
    /// RFC 3339.
    pub created: String,
    /// RFC 3339.
    pub expires: Option<String>,
}

impl KeyView {
    fn of(key: &Arc<Key>) -> Self {
        Self {
            id: key.id.clone(),
            owner: key.owner,
            scope: key.grant.scope.as_ref().map(|scope| scope.label.clone()),
            read_only: key.grant.read_only,
            root_disk: key.owner || key.grant.root_disk,
            created: units::rfc3339(key.created),
            expires: key.grant.expires.map(units::rfc3339),
        }
    }
}

/// All that an S3 client needs.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Credentials {
    #[serde(flatten)]
    pub key: KeyView,
    pub secret: String,
    pub region: String,
    pub endpoint: String,
}

impl Credentials {
    fn of(key: &Arc<Key>, endpoint: String) -> Json<Self> {
        Json(Self {
            key: KeyView::of(key),
            secret: key.secret.clone(),
            region: REGION.to_owned(),
            endpoint,
        })
    }
}

#[derive(Default, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    /// `VOLUME` for all its refs, `VOLUME/REF`, or `VOLUME/REF/PREFIX`. Leave it out for the whole store.
    pub scope: Option<String>,
    #[serde(default)]
    pub read_only: bool,
    /// Lets it read the root disks of the machines in its scope, as `VOLUME--REF--root`.
    #[serde(default)]
    pub root_disk: bool,
    /// Leave it out for a key that lasts until it is revoked.
    pub expires_seconds: Option<u64>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ShareRequest {
    /// `VOLUME/REF/PATH`, of a regular file.
    pub address: String,
    /// An hour by default, and seven days at most.
    pub expires_seconds: Option<u64>,
}

/// A URL with which anyone can read one file.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Link {
    pub url: String,
    /// The key that signed it and opens nothing else. Revoke it to end the link.
    pub key: KeyView,
}

/// Splits `VOLUME[/REF[/PATH]]`. An empty component is refused: an unset variable must never widen a scope.
fn split(address: &str) -> Result<(&str, Option<&str>, &str)> {
    let mut parts = address.splitn(3, '/');
    let (volume, reference, path) = (parts.next().unwrap_or_default(), parts.next(), parts.next());
    let path = path.map(|path| path.strip_suffix('/').unwrap_or(path));
    let mut names = [volume]
        .into_iter()
        .chain(reference)
        .chain(path.into_iter().flat_map(|path| path.split('/')));
    if names.any(|name| matches!(name, "" | "." | "..")) {
        return Err(Error::misuse(format!(
            "{address:?} has an empty component, or one that is . or .."
        ))
        .hint("write VOLUME, VOLUME/REF or VOLUME/REF/PATH; is a shell variable unset?"));
    }
    Ok((volume, reference, path.unwrap_or_default()))
}

fn scope(daemon: &Daemon, address: &str) -> Result<Scope> {
    let (volume, reference, path) = split(address)?;
    let volume = daemon.workspaces.store().volume(volume)?;
    Ok(match reference {
        Some(name) => {
            Scope::reference(volume.id(), volume.get(name)?.id(), path, address.to_owned())
        }
        None => Scope::volume(volume.id(), address.to_owned()),
    })
}

fn expiry(seconds: u64, longest: Duration) -> Result<SystemTime> {
    if !(1..=longest.as_secs()).contains(&seconds) {
        let hint = format!("choose from 1s to {}d", longest.as_secs() / 86_400);
        return Err(
            Error::misuse(format!("it cannot be made to expire in {seconds} seconds")).hint(hint)
        );
    }
    Ok(SystemTime::now() + Duration::from_secs(seconds))
}

/// List the access keys
#[utoipa::path(get, path = "/v1/keys", tag = "keys",
    responses((status = OK, description = "Those that have not expired, oldest first", body = [KeyView])))]
async fn list_keys(State(daemon): Shared) -> Json<Vec<KeyView>> {
    Json(daemon.s3.keys.list().iter().map(KeyView::of).collect())
}

/// Make an access key
#[utoipa::path(post, path = "/v1/keys", tag = "keys", request_body = KeyRequest,
    responses((status = OK, description = "The key; its secret is not given again", body = Credentials)))]
async fn create_key(
    State(daemon): Shared,
    Input(request): Input<KeyRequest>,
) -> Reply<Credentials> {
    if let Some(scope) = request.scope.as_ref().filter(|scope| scope.ends_with("/*")) {
        return Err(Error::misuse(format!("the scope {scope} is a pattern"))
            .hint("leave out the /*: a scope covers all that is beneath it"));
    }
    let endpoint = daemon.s3.url()?;
    let expires =
        request.expires_seconds.map(|seconds| expiry(seconds, MAX_KEY_LIFETIME)).transpose()?;
    daemon
        .blocking(move |daemon| {
            let scope = request.scope.map(|address| scope(daemon, &address)).transpose()?;
            let key = daemon.s3.keys.create(Grant {
                scope,
                read_only: request.read_only,
                root_disk: request.root_disk,
                expires,
            })?;
            Ok(Credentials::of(&key, endpoint))
        })
        .await
}

/// Revoke an access key; the owner key is replaced by a new one
#[utoipa::path(delete, path = "/v1/keys/{id}", tag = "keys", params(("id" = String, Path, description = "The key's id")),
    responses((status = OK, description = "The key that was revoked", body = KeyView)))]
async fn revoke_key(State(daemon): Shared, Path(id): Path<String>) -> Reply<KeyView> {
    daemon.blocking(move |daemon| Ok(Json(KeyView::of(&daemon.s3.keys.revoke(&id)?)))).await
}

/// Get the key that may do everything
#[utoipa::path(get, path = "/v1/owner-key", tag = "keys",
    responses((status = OK, description = "The owner key", body = Credentials)))]
async fn get_owner_key(State(daemon): Shared) -> Reply<Credentials> {
    daemon.blocking(|daemon| Ok(Credentials::of(&daemon.s3.keys.owner()?, daemon.s3.url()?))).await
}

/// Make a presigned URL for one file
#[utoipa::path(post, path = "/v1/links", tag = "keys", request_body = ShareRequest,
    responses((status = OK, description = "The link", body = Link)))]
async fn share(State(daemon): Shared, Input(request): Input<ShareRequest>) -> Reply<Link> {
    daemon.blocking(move |daemon| link(daemon, &request).map(Json)).await
}

fn link(daemon: &Daemon, request: &ShareRequest) -> Result<Link> {
    let (address, seconds) =
        (&request.address, request.expires_seconds.unwrap_or(DEFAULT_LINK_SECONDS));
    let (volume, Some(reference), path) =
        split(address).map(|(v, r, path)| (v, r.filter(|_| !path.is_empty()), path))?
    else {
        return Err(Error::misuse(format!("{address} names no file")).hint("write VOLUME/REF/PATH"));
    };
    let (endpoint, expires) = (daemon.s3.url()?, Some(expiry(seconds, MAX_URL_LIFETIME)?));
    let files = daemon.workspaces.files(volume, reference)?;
    super::files::locate(&files, &FilePath(path.into()))?;
    match Bucket::new(files).open(path) {
        Ok(_) => {}
        Err(bucket::Error::Files(error)) => return Err(error.into()),
        Err(_) => {
            return Err(Error::new("not_found", format!("{address} is not a regular file")).hint(
                "a link is to one file; for a directory, use `ramet env --read-only --scope`",
            ));
        }
    }
    let key = daemon.s3.keys.create(Grant {
        scope: Some(scope(daemon, address)?),
        read_only: true,
        root_disk: false,
        expires,
    })?;
    let url = presign(
        &endpoint,
        &key,
        &bucket_name(volume, reference),
        path,
        Duration::from_secs(seconds),
    );
    Ok(Link { url, key: KeyView::of(&key) })
}
