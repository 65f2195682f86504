//! Branches and checkpoints: making them, going back to them, and their history.

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query};
use futures::FutureExt;
use ramet_protocol::address::Address;
use ramet_protocol::refs::{
    BranchRequest, CheckpointRequest, LogQuery, RefPath, RefView, RefsQuery, RollbackRequest,
    RolledBack, TtlRequest,
};
use ramet_protocol::volumes::{Deleted, VolumePath};
use ramet_protocol::{Error, Result};
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};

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

/// List the refs of a volume
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs", tag = "refs", params(VolumePath, RefsQuery),
    security(("key" = ["read"])), responses((status = OK, description = "Branches, then checkpoints, each oldest first", body = [RefView])))]
async fn list_refs(
    call: Call,
    Path(at): Path<VolumePath>,
    Query(query): Query<RefsQuery>,
) -> Reply<Vec<RefView>> {
    call.json(move |service| service.list_refs(&at.volume, &query)).await
}

/// Describe a ref
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}", tag = "refs", params(RefPath),
    security(("key" = ["read"])), responses((status = OK, description = "The ref", body = RefView)))]
async fn get_ref(call: Call, Path(at): Path<RefPath>) -> Reply<RefView> {
    call.json(move |service| service.get_ref(&at)).await
}

/// Delete a ref
#[utoipa::path(delete, path = "/v1/volumes/{volume}/refs/{ref}", tag = "refs", params(RefPath),
    security(("key" = ["admin"])), responses((status = OK, description = "It is gone", body = Deleted)))]
async fn delete_ref(call: Call, Path(at): Path<RefPath>) -> Reply<Deleted> {
    call.json(move |service| {
        service.delete_all(&[Address { volume: at.volume, reference: Some(at.reference) }], false)
    })
    .await
}

/// Give the history of a volume or of one ref
#[utoipa::path(get, path = "/v1/volumes/{volume}/log", tag = "refs", params(VolumePath, LogQuery),
    security(("key" = ["read"])), responses((status = OK, description = "Newest first, and every ref before its parents", body = [RefView])))]
async fn log(
    call: Call,
    Path(at): Path<VolumePath>,
    Query(query): Query<LogQuery>,
) -> Reply<Vec<RefView>> {
    call.json(move |service| service.log(&at.volume, &query)).await
}

/// Freeze a branch as a checkpoint
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/checkpoint", tag = "refs", params(RefPath),
    request_body = CheckpointRequest,
    security(("key" = ["write"])), responses((status = OK, description = "The checkpoint", body = RefView)))]
async fn checkpoint(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<CheckpointRequest>,
) -> Reply<RefView> {
    call.json(move |service| service.checkpoint(&at, request)).await
}

/// Fork a ref into one or many branches
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/branch", tag = "refs", params(RefPath),
    request_body = BranchRequest,
    security(("key" = ["fork"])), responses((status = OK, description = "The branches", body = [RefView])))]
async fn branch(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<BranchRequest>,
) -> Reply<Vec<RefView>> {
    call.json(move |service| service.branch(&at, request)).await
}

/// Take a branch back to a checkpoint
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/rollback", tag = "refs", params(RefPath),
    request_body = RollbackRequest,
    security(("key" = ["write"])), responses((status = OK, description = "Every view shows it", body = RolledBack)))]
async fn rollback(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<RollbackRequest>,
) -> Reply<RolledBack> {
    call.json(move |service| service.rollback(&at, &request)).await
}

/// Change when a branch expires
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/ttl", tag = "refs", params(RefPath),
    request_body = TtlRequest,
    security(("key" = ["admin"])), responses((status = OK, description = "The branch", body = RefView)))]
async fn set_ttl(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<TtlRequest>,
) -> Reply<RefView> {
    call.json(move |service| service.set_ttl(&at, &request)).await
}

/// Keep a ref from expiring, until the client hangs up
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/lease", tag = "refs", params(RefPath),
    security(("owner" = [])), responses((status = OK, description = "An empty body, which ends when the daemon has stopped in order, or is about to restart")))]
async fn lease(call: Call, Path(at): Path<RefPath>) -> Result<Body> {
    let lease = call.0.blocking(move |service| service.lease(&at)).await?;
    Ok(Body::from_stream(lease.map(|()| Ok::<_, Error>(Bytes::new())).into_stream()))
}
