//! The files inside a machine's root disk, with no guest and no mount. The routes mirror those of a ref's own files.

use axum::extract::{Path, Query};
use axum::response::Response;
use ramet_protocol::Result;
use ramet_protocol::files::{ArchiveQuery, FileView, ListQuery, ReadQuery};
use ramet_protocol::refs::RefPath;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Reply};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_root_disk))
        .routes(routes!(read_root_disk_file))
        .routes(routes!(read_root_disk_archive))
}

/// List a folder of the root disk, or describe a file
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine/files", tag = "machines", params(RefPath, ListQuery),
    security(("key" = ["read", "exec"])), responses((status = OK, description = "By name", body = [FileView])))]
async fn list_root_disk(
    call: Call,
    Path(at): Path<RefPath>,
    Query(query): Query<ListQuery>,
) -> Reply<Vec<FileView>> {
    call.json(move |service| service.list_root_disk(&at, &query)).await
}

/// Read a file of the root disk
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine/file", tag = "machines", params(RefPath, ReadQuery),
    security(("key" = ["read", "exec"])), responses((status = OK, description = "One version of its bytes", content_type = "application/octet-stream")))]
async fn read_root_disk_file(
    call: Call,
    Path(at): Path<RefPath>,
    Query(query): Query<ReadQuery>,
) -> Result<Response> {
    call.download("application/octet-stream", move |service| {
        service.read_root_disk_file(&at, &query.path)
    })
    .await
}

/// Read a folder of the root disk as a tar archive
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine/archive", tag = "machines", params(RefPath, ArchiveQuery),
    security(("key" = ["read", "exec"])), responses((status = OK, description = "One version of it", content_type = "application/x-tar")))]
async fn read_root_disk_archive(
    call: Call,
    Path(at): Path<RefPath>,
    Query(query): Query<ArchiveQuery>,
) -> Result<Response> {
    call.download("application/x-tar", move |service| service.read_root_disk_archive(&at, &query))
        .await
}
