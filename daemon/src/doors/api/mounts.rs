//! Mounting and unmounting.

use axum::body::Body;
use axum::extract::{Path, Query};
use ramet_protocol::Result;
use ramet_protocol::mounts::{MountRequest, MountView, RelayQuery, UnmountQuery};
use ramet_protocol::refs::RefPath;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};
use crate::service::{Service, splice};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_mounts, mount, unmount)).routes(routes!(relay_mount))
}

/// List the mounts
#[utoipa::path(get, path = "/v1/mounts", tag = "mounts",
    security(("owner" = [])), responses((status = OK, description = "By path", body = [MountView])))]
async fn list_mounts(call: Call) -> Reply<Vec<MountView>> {
    call.json(Service::list_mounts).await
}

/// Mount a ref or the whole store, now and at every later start
#[utoipa::path(post, path = "/v1/mounts", tag = "mounts", request_body = MountRequest,
    security(("owner" = [])), responses((status = OK, description = "The mount", body = MountView)))]
async fn mount(call: Call, Input(request): Input<MountRequest>) -> Reply<MountView> {
    call.json(move |service| service.mount(&request)).await
}

/// Unmount a directory and forget it
#[utoipa::path(delete, path = "/v1/mounts", tag = "mounts", params(UnmountQuery),
    security(("owner" = [])), responses((status = OK, description = "What was mounted", body = MountView)))]
async fn unmount(call: Call, Query(query): Query<UnmountQuery>) -> Reply<MountView> {
    call.json(move |service| service.unmount(&query.path)).await
}

/// Serve a ref to the kernel of another machine, as `ramet mount` asks for
///
/// The two bodies stream at once, and carry FUSE messages.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/mount", tag = "mounts", params(RefPath, RelayQuery),
    request_body(content = String, content_type = "application/octet-stream"),
    security(("key" = ["write"])), responses((status = OK, description = "Replies and notices", body = String, content_type = "application/octet-stream")))]
async fn relay_mount(
    call: Call,
    Path(at): Path<RefPath>,
    Query(query): Query<RelayQuery>,
    body: Body,
) -> Result<Body> {
    Ok(splice(body, call.0.blocking(move |service| service.relay(&at, &query)).await?))
}
