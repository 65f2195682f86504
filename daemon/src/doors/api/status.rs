//! The daemon itself: its state, its end, and the description of its API.

use axum::Json;
use ramet_protocol::Result;
use ramet_protocol::status::{RestartRequest, Status, Stopped};
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_status))
        .routes(routes!(stop))
        .routes(routes!(restart))
        .routes(routes!(get_metrics))
        .routes(routes!(get_openapi))
}

/// Describe the daemon
#[utoipa::path(get, path = "/v1/status", tag = "daemon",
    security(("key" = ["admin"])), responses((status = OK, description = "Its state", body = Status)))]
async fn get_status(call: Call) -> Reply<Status> {
    call.json(Service::status).await
}

/// Unmount, make everything durable, and end
#[utoipa::path(post, path = "/v1/stop", tag = "daemon",
    security(("owner" = [])), responses((status = OK, description = "The store is closed", body = Stopped)))]
async fn stop(call: Call) -> Reply<Stopped> {
    call.0.stop().await.map(Json)
}

/// Have another binary take over the mounts and listeners
#[utoipa::path(post, path = "/v1/restart", tag = "daemon", request_body = RestartRequest,
    security(("owner" = [])), responses((status = OK, description = "All is at rest. The next status tells the outcome")))]
async fn restart(call: Call, Input(request): Input<RestartRequest>) -> Reply<()> {
    call.0.restart(request).await.map(Json)
}

/// Give metrics in Prometheus's text format
#[utoipa::path(get, path = "/v1/metrics", tag = "daemon",
    security(("key" = ["read"])), responses((status = OK, description = "The metrics", body = String)))]
async fn get_metrics(call: Call) -> Result<String> {
    call.0.blocking(Service::metrics).await
}

/// Describe this API
#[utoipa::path(get, path = "/v1/openapi.json", tag = "daemon",
    security(("key" = [])), responses((status = OK, description = "An OpenAPI document", body = Object)))]
async fn get_openapi() -> Json<utoipa::openapi::OpenApi> {
    Json(super::document())
}
