//! Access keys, and links that share one file.

use axum::extract::Path;
use ramet_protocol::keys::{Credentials, KeyRequest, KeyView, Link, ShareRequest};
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_keys, create_key))
        .routes(routes!(revoke_key))
        .routes(routes!(get_owner_key))
        .routes(routes!(share))
}

/// List the access keys
#[utoipa::path(get, path = "/v1/keys", tag = "keys",
    security(("key" = ["admin"])), responses((status = OK, description = "Those that have not expired, oldest first", body = [KeyView])))]
async fn list_keys(call: Call) -> Reply<Vec<KeyView>> {
    call.json(Service::list_keys).await
}

/// Make an access key
#[utoipa::path(post, path = "/v1/keys", tag = "keys", request_body = KeyRequest,
    security(("key" = ["admin"])), responses((status = OK, description = "The key; its secret is not given again", body = Credentials)))]
async fn create_key(call: Call, Input(request): Input<KeyRequest>) -> Reply<Credentials> {
    call.json(move |service| service.create_key(request)).await
}

/// Revoke an access key; the owner key is replaced by a new one
#[utoipa::path(delete, path = "/v1/keys/{id}", tag = "keys", params(("id" = String, Path, description = "The key's id")),
    security(("key" = ["admin"])), responses((status = OK, description = "The key that was revoked", body = KeyView)))]
async fn revoke_key(call: Call, Path(id): Path<String>) -> Reply<KeyView> {
    call.json(move |service| service.revoke_key(&id)).await
}

/// Get the key that may do everything
#[utoipa::path(get, path = "/v1/owner-key", tag = "keys",
    security(("owner" = [])), responses((status = OK, description = "The owner key", body = Credentials)))]
async fn get_owner_key(call: Call) -> Reply<Credentials> {
    call.json(Service::owner_key).await
}

/// Make a presigned URL for one file
#[utoipa::path(post, path = "/v1/links", tag = "keys", request_body = ShareRequest,
    security(("key" = ["read"])), responses((status = OK, description = "The link", body = Link)))]
async fn share(call: Call, Input(request): Input<ShareRequest>) -> Reply<Link> {
    call.json(move |service| service.share(&request)).await
}
