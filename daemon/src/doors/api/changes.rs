//! What a ref has changed, and promoting that into a branch.

use axum::extract::Path;
use axum::response::Response;
use ramet_protocol::Result;
use ramet_protocol::changes::{DiffRequest, PromoteRequest, Promoted};
use ramet_protocol::refs::RefPath;
use ramet_protocol::review::DiffView;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(diff)).routes(routes!(patch)).routes(routes!(promote))
}

/// List what a promote of a ref would land, or how it differs from another
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/diff", tag = "changes", params(RefPath),
    request_body = DiffRequest,
    security(("key" = ["read"])), responses((status = OK, description = "The changes", body = DiffView)))]
async fn diff(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<DiffRequest>,
) -> Reply<DiffView> {
    call.json(move |service| service.diff(&at, &request)).await
}

/// Give a diff as a patch for `git apply`
///
/// Comments at its top name all that a patch cannot hold.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/patch", tag = "changes", params(RefPath),
    request_body = DiffRequest,
    security(("key" = ["read"])), responses((status = OK, description = "The patch", content_type = "text/x-diff")))]
async fn patch(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<DiffRequest>,
) -> Result<Response> {
    call.download("text/x-diff", move |service| service.patch(&at, &request)).await
}

/// Bring a ref's changes into a branch
///
/// It happens whole or not at all. A `conflict` changes nothing, and lists `details.conflicts`.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/promote", tag = "changes", params(RefPath),
    request_body = PromoteRequest,
    security(("key" = ["promote"])), responses((status = OK, description = "Every view shows it", body = Promoted)))]
async fn promote(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<PromoteRequest>,
) -> Reply<Promoted> {
    call.json(move |service| service.promote(&at, request)).await
}
