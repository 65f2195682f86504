//! Ways to a server in a guest.

use axum::body::Body;
use axum::extract::{Path, Query};
use ramet_protocol::Result;
use ramet_protocol::ports::{PortQuery, UrlRequest, UrlView, UrlsRevoked};
use ramet_protocol::refs::RefPath;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};
use crate::service::splice;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(connect_to_port))
        .routes(routes!(make_port_link, revoke_port_links))
}

/// Connect to a port of a machine, which is woken if it is suspended
///
/// The two bodies stream at once, and are the two directions of one TCP connection.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/connect", tag = "machines", params(RefPath, PortQuery),
    request_body(content = String, content_type = "application/octet-stream"),
    security(("key" = ["exec"])), responses((status = OK, description = "What the server sends", body = String, content_type = "application/octet-stream")))]
async fn connect_to_port(
    call: Call,
    Path(at): Path<RefPath>,
    Query(query): Query<PortQuery>,
    body: Body,
) -> Result<Body> {
    Ok(splice(
        body,
        call.0.blocking(move |service| service.connect_to_port(&at, query.port)).await?,
    ))
}

/// Make an expiring link to a port of a machine
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/urls", tag = "machines", params(RefPath),
    request_body = UrlRequest,
    security(("key" = ["exec"])), responses((status = OK, description = "The link", body = UrlView)))]
async fn make_port_link(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<UrlRequest>,
) -> Reply<UrlView> {
    call.json(move |service| service.make_port_link(&at, &request)).await
}

/// Revoke every link to a machine's ports
#[utoipa::path(delete, path = "/v1/volumes/{volume}/refs/{ref}/machine/urls", tag = "machines", params(RefPath),
    security(("key" = ["exec"])), responses((status = OK, description = "How many there were", body = UrlsRevoked)))]
async fn revoke_port_links(call: Call, Path(at): Path<RefPath>) -> Reply<UrlsRevoked> {
    call.json(move |service| service.revoke_port_links(&at)).await
}
