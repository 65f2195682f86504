//! Disks: files that NBD clients use as block devices.

use axum::body::Body;
use axum::extract::{Path, Query};
use ramet_protocol::disks::{DiskQuery, DiskView};
use ramet_protocol::refs::RefPath;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Reply, blocking_reader};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(create_disk))
}

/// Make a disk from a sparse stream
///
/// The body is records of `offset:u64 length:u32 bytes`, little-endian, in rising order. The last record has no
/// bytes, and its offset is the disk's size. The file appears whole or not at all.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/disks", tag = "disks", params(RefPath, DiskQuery),
    request_body(content = String, content_type = "application/octet-stream"),
    security(("key" = ["write"])), responses((status = OK, description = "The disk", body = DiskView)))]
async fn create_disk(
    call: Call,
    Path(at): Path<RefPath>,
    Query(query): Query<DiskQuery>,
    body: Body,
) -> Reply<DiskView> {
    call.json(move |service| service.create_disk(&at, &query.path, blocking_reader(body))).await
}
