//! Mounting and unmounting.

use axum::extract::Query;
use ramet_protocol::mounts::{MountRequest, MountView, UnmountQuery};
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_mounts, mount, unmount))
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
