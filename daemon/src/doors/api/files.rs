//! A ref's files without a mount: listing, reading, and copying in, out and between refs.

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::response::Response;
use ramet_protocol::Result;
use ramet_protocol::files::{
    ArchiveQuery, Copied, CopyRequest, FileView, ListQuery, ReadQuery, Settled, WriteQuery,
};
use ramet_protocol::refs::RefPath;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply, blocking_reader};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_files))
        .routes(routes!(read_file, write_file))
        .routes(routes!(read_archive, write_archive))
        .routes(routes!(copy_files))
        .routes(routes!(settle))
}

/// List a folder, or describe a file
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/files", tag = "files", params(RefPath, ListQuery),
    security(("key" = ["read"])), responses((status = OK, description = "By name", body = [FileView])))]
async fn list_files(
    call: Call,
    Path(at): Path<RefPath>,
    Query(query): Query<ListQuery>,
) -> Reply<Vec<FileView>> {
    call.json(move |service| service.list_files(&at, &query)).await
}

/// Read a file
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/file", tag = "files", params(RefPath, ReadQuery),
    security(("key" = ["read"])), responses((status = OK, description = "One version of its bytes", content_type = "application/octet-stream")))]
async fn read_file(
    call: Call,
    Path(at): Path<RefPath>,
    Query(query): Query<ReadQuery>,
) -> Result<Response> {
    call.download("application/octet-stream", move |service| service.read_file(&at, &query.path))
        .await
}

/// Read a folder as a tar archive
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/archive", tag = "files", params(RefPath, ArchiveQuery),
    security(("key" = ["read"])), responses((status = OK, description = "One version of it", content_type = "application/x-tar")))]
async fn read_archive(
    call: Call,
    Path(at): Path<RefPath>,
    Query(query): Query<ArchiveQuery>,
) -> Result<Response> {
    call.download("application/x-tar", move |service| service.read_archive(&at, &query)).await
}

/// Write a file
///
/// It appears whole, or not at all.
#[utoipa::path(put, path = "/v1/volumes/{volume}/refs/{ref}/file", tag = "files", params(RefPath, WriteQuery),
    request_body(content_type = "application/octet-stream"),
    security(("key" = ["write"])), responses((status = OK, description = "Every view shows it", body = Copied)))]
async fn write_file(
    call: Call,
    Path(at): Path<RefPath>,
    Query(query): Query<WriteQuery>,
    body: Body,
) -> Reply<Copied> {
    call.json(move |service| service.write_file(&at, &query, blocking_reader(body))).await
}

/// Write a folder from a tar archive or a zip file
///
/// Nothing changes unless the whole archive arrives. Then each file appears whole.
#[utoipa::path(put, path = "/v1/volumes/{volume}/refs/{ref}/archive", tag = "files", params(RefPath, WriteQuery),
    request_body(content_type = "application/x-tar"),
    security(("key" = ["write"])), responses((status = OK, description = "Every view shows it", body = Copied)))]
async fn write_archive(
    call: Call,
    Path(at): Path<RefPath>,
    Query(query): Query<WriteQuery>,
    body: Body,
) -> Reply<Copied> {
    call.json(move |service| service.write_archive(&at, &query, blocking_reader(body))).await
}

/// Copy a file or a folder from any ref into this branch
///
/// Within a volume it moves no data.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/copy", tag = "files", params(RefPath),
    request_body = CopyRequest,
    security(("key" = ["write"])), responses((status = OK, description = "Every view shows it", body = Copied)))]
async fn copy_files(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<CopyRequest>,
) -> Reply<Copied> {
    call.json(move |service| service.copy_files(&at, request)).await
}

/// Make a ref's changes durable, and wait until every view shows them
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/settle", tag = "files", params(RefPath),
    security(("key" = ["read"])), responses((status = OK, description = "Where the ref is mounted", body = Settled)))]
async fn settle(call: Call, Path(at): Path<RefPath>) -> Reply<Settled> {
    call.json(move |service| service.settle(&at)).await
}
