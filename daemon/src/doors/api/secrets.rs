//! The credentials that the proxy adds. No route gives a value back.

use axum::extract::Path;
use ramet_protocol::secrets::{SecretRequest, SecretView};
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_secrets)).routes(routes!(set_secret, delete_secret))
}

/// List the secrets
#[utoipa::path(get, path = "/v1/secrets", tag = "egress",
    security(("key" = ["admin"])), responses((status = OK, description = "The secrets", body = [SecretView])))]
async fn list_secrets(call: Call) -> Reply<Vec<SecretView>> {
    call.json(Service::list_secrets).await
}

/// Store or replace a secret
#[utoipa::path(put, path = "/v1/secrets/{name}", tag = "egress", params(("name" = String, Path)),
    request_body = SecretRequest,
    security(("key" = ["admin"])), responses((status = OK, description = "The secret", body = SecretView)))]
async fn set_secret(
    call: Call,
    Path(name): Path<String>,
    Input(request): Input<SecretRequest>,
) -> Reply<SecretView> {
    call.json(move |service| service.set_secret(name, request)).await
}

/// Forget a secret
#[utoipa::path(delete, path = "/v1/secrets/{name}", tag = "egress", params(("name" = String, Path)),
    security(("key" = ["admin"])), responses((status = OK, description = "What it was", body = SecretView)))]
async fn delete_secret(call: Call, Path(name): Path<String>) -> Reply<SecretView> {
    call.json(move |service| service.delete_secret(&name)).await
}
