//! Volumes: making, listing and deleting them, and deleting their refs.

use axum::body::Body;
use axum::extract::Path;
use ramet_protocol::address::Address;
use ramet_protocol::volumes::{
    CreateRequest, Created, DeleteRequest, Deleted, VolumePath, VolumeView,
};
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply, blocking_reader};
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_volumes, create_volume))
        .routes(routes!(get_volume, import_volume, delete_volume))
        .routes(routes!(delete_many))
}

/// List the volumes
#[utoipa::path(get, path = "/v1/volumes", tag = "volumes",
    security(("key" = [])), responses((status = OK, description = "By name", body = [VolumeView])))]
async fn list_volumes(call: Call) -> Reply<Vec<VolumeView>> {
    call.json(Service::list_volumes).await
}

/// Describe a volume
#[utoipa::path(get, path = "/v1/volumes/{volume}", tag = "volumes", params(VolumePath),
    security(("key" = ["read"])), responses((status = OK, description = "The volume", body = VolumeView)))]
async fn get_volume(call: Call, Path(at): Path<VolumePath>) -> Reply<VolumeView> {
    call.json(move |service| service.get_volume(&at.volume)).await
}

/// Make a volume that is empty, or shows a bucket
#[utoipa::path(post, path = "/v1/volumes", tag = "volumes", request_body = CreateRequest,
    security(("key" = ["admin"])), responses((status = OK, description = "The volume", body = Created)))]
async fn create_volume(call: Call, Input(request): Input<CreateRequest>) -> Reply<Created> {
    call.json(move |service| service.create_volume(request)).await
}

/// Make a volume from a tar archive or a zip file
///
/// The archive may be compressed with gzip, zstd, xz or bzip2. The volume appears whole, or not at all.
#[utoipa::path(put, path = "/v1/volumes/{volume}", tag = "volumes", params(VolumePath),
    request_body(content_type = "application/x-tar"),
    security(("key" = ["admin"])), responses((status = OK, description = "The volume", body = Created)))]
async fn import_volume(call: Call, Path(at): Path<VolumePath>, body: Body) -> Reply<Created> {
    call.json(move |service| service.import_volume(&at.volume, blocking_reader(body))).await
}

/// Delete a volume with all of its refs
#[utoipa::path(delete, path = "/v1/volumes/{volume}", tag = "volumes", params(VolumePath),
    security(("key" = ["admin"])), responses((status = OK, description = "It is gone", body = Deleted)))]
async fn delete_volume(call: Call, Path(at): Path<VolumePath>) -> Reply<Deleted> {
    call.json(move |service| {
        service.delete_all(&[Address { volume: at.volume, reference: None }], false)
    })
    .await
}

/// Delete several refs or volumes
///
/// Nothing is deleted if one is missing or mounted. The refs of one volume go in one atomic step.
#[utoipa::path(post, path = "/v1/delete", tag = "volumes", request_body = DeleteRequest,
    security(("key" = ["admin"])), responses((status = OK, description = "They are gone", body = Deleted)))]
async fn delete_many(call: Call, Input(request): Input<DeleteRequest>) -> Reply<Deleted> {
    call.json(move |service| service.delete(&request)).await
}
