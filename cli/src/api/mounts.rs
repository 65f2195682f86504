//! Mounting and unmounting.

use std::path::PathBuf;

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Input, Reply, Routes, Shared};
use crate::address::Address;
use crate::daemon::mounts::MountView;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_mounts, mount, unmount))
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MountRequest {
    /// An absolute path to an empty directory, which is made if it is missing.
    #[schema(value_type = String)]
    pub path: PathBuf,
    /// `VOLUME` or `VOLUME/REF`. Leave it out to mount the whole store.
    pub address: Option<String>,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct UnmountQuery {
    /// The absolute path of the mount.
    #[param(value_type = String)]
    path: PathBuf,
}

/// List the mounts
#[utoipa::path(get, path = "/v1/mounts", tag = "mounts",
    responses((status = OK, description = "By path", body = [MountView])))]
async fn list_mounts(State(daemon): Shared) -> Reply<Vec<MountView>> {
    daemon.blocking(|daemon| Ok(Json(daemon.mounts.list()))).await
}

/// Mount a ref or the whole store, now and at every later start
#[utoipa::path(post, path = "/v1/mounts", tag = "mounts", request_body = MountRequest,
    responses((status = OK, description = "The mount", body = MountView)))]
async fn mount(State(daemon): Shared, Input(request): Input<MountRequest>) -> Reply<MountView> {
    let address: Option<Address> = request.address.as_deref().map(str::parse).transpose()?;
    daemon
        .blocking(move |daemon| {
            let files = address
                .map(|address| daemon.workspaces.files(&address.volume, address.name()))
                .transpose()?;
            daemon.mounts.mount(files.as_ref(), &request.path, request.read_only).map(Json)
        })
        .await
}

/// Unmount a directory and forget it
#[utoipa::path(delete, path = "/v1/mounts", tag = "mounts", params(UnmountQuery),
    responses((status = OK, description = "What was mounted", body = MountView)))]
async fn unmount(State(daemon): Shared, Query(query): Query<UnmountQuery>) -> Reply<MountView> {
    daemon.blocking(move |daemon| daemon.mounts.unmount(&query.path).map(Json)).await
}
