//! Volumes that show an existing bucket: their credentials, push and pull.

use axum::extract::Path;
use ramet_protocol::bucket::Access;
use ramet_protocol::refs::RefPath;
use ramet_protocol::upstream::{ExchangeView, PullRequest, PushRequest, UpstreamView};
use ramet_protocol::volumes::VolumePath;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_upstream, set_upstream))
        .routes(routes!(push))
        .routes(routes!(pull))
}

/// Describe the bucket that a volume shows
#[utoipa::path(get, path = "/v1/volumes/{volume}/upstream", tag = "upstream", params(VolumePath),
    security(("owner" = [])), responses((status = OK, description = "The bucket", body = UpstreamView)))]
async fn get_upstream(call: Call, Path(at): Path<VolumePath>) -> Reply<UpstreamView> {
    call.json(move |service| service.get_upstream(&at.volume)).await
}

/// Give this host credentials for the bucket that a volume shows
#[utoipa::path(put, path = "/v1/volumes/{volume}/upstream", tag = "upstream", params(VolumePath),
    request_body = Access,
    security(("owner" = [])), responses((status = OK, description = "They list the bucket", body = UpstreamView)))]
async fn set_upstream(
    call: Call,
    Path(at): Path<VolumePath>,
    Input(request): Input<Access>,
) -> Reply<UpstreamView> {
    call.json(move |service| service.set_upstream(&at.volume, request)).await
}

/// Write a ref's changes to the bucket that its volume shows
///
/// A `conflict` lists `details.conflicts`, and in `details.written` what was written before it arose.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/push", tag = "upstream", params(RefPath),
    request_body = PushRequest,
    security(("owner" = [])), responses((status = OK, description = "The bucket has them", body = ExchangeView)))]
async fn push(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<PushRequest>,
) -> Reply<ExchangeView> {
    call.json(move |service| service.push(&at, &request)).await
}

/// Take into a branch what has changed in the bucket that its volume shows
///
/// It happens whole or not at all. A `conflict` changes nothing, and lists `details.conflicts`.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/pull", tag = "upstream", params(RefPath),
    request_body = PullRequest,
    security(("owner" = [])), responses((status = OK, description = "Every view shows it", body = ExchangeView)))]
async fn pull(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<PullRequest>,
) -> Reply<ExchangeView> {
    call.json(move |service| service.pull(&at, &request)).await
}
