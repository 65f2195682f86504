//! The remote: setting it, waiting for it, and the hosts that share it.

use axum::extract::Path;
use ramet_protocol::refs::RefPath;
use ramet_protocol::remote::{
    HostPath, HostView, PublicationView, RemoteSettings, RemoteView, SyncRequest, TakenOver,
};
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_remote, set_remote))
        .routes(routes!(sync))
        .routes(routes!(takeover))
        .routes(routes!(list_hosts))
        .routes(routes!(forget_host))
}

/// Describe the remote, and how far each volume is published
#[utoipa::path(get, path = "/v1/remote", tag = "remote",
    security(("key" = ["admin"])), responses((status = OK, description = "It makes no request to the bucket", body = RemoteView)))]
async fn get_remote(call: Call) -> Reply<RemoteView> {
    call.json(Service::get_remote).await
}

/// Set the remote, and attach the volumes that it holds
#[utoipa::path(put, path = "/v1/remote", tag = "remote", request_body = RemoteSettings,
    security(("owner" = [])), responses((status = OK, description = "The remote", body = RemoteView)))]
async fn set_remote(call: Call, Input(request): Input<RemoteSettings>) -> Reply<RemoteView> {
    call.json(move |service| service.set_remote(request)).await
}

/// Wait until the bucket has all earlier changes, and take in those of other hosts
#[utoipa::path(post, path = "/v1/sync", tag = "remote", request_body = SyncRequest,
    security(("key" = ["write"])), responses((status = OK, description = "By volume", body = [PublicationView])))]
async fn sync(call: Call, Input(request): Input<SyncRequest>) -> Reply<Vec<PublicationView>> {
    call.json(move |service| service.sync(request)).await
}

/// Move a ref to this host, and fence the host that had it
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/takeover", tag = "remote", params(RefPath),
    security(("key" = ["admin"])), responses((status = OK, description = "It is this host's", body = TakenOver)))]
async fn takeover(call: Call, Path(at): Path<RefPath>) -> Reply<TakenOver> {
    call.json(move |service| service.takeover(&at)).await
}

/// List the hosts that share the bucket
#[utoipa::path(get, path = "/v1/hosts", tag = "remote",
    security(("key" = ["admin"])), responses((status = OK, description = "By id", body = [HostView])))]
async fn list_hosts(call: Call) -> Reply<Vec<HostView>> {
    call.json(Service::list_hosts).await
}

/// Forget a host that will never come back, and make its refs this host's
#[utoipa::path(delete, path = "/v1/hosts/{host}", tag = "remote", params(HostPath),
    security(("owner" = [])), responses((status = OK, description = "The host as it was", body = HostView)))]
async fn forget_host(call: Call, Path(at): Path<HostPath>) -> Reply<HostView> {
    call.json(move |service| service.forget_host(&at.host)).await
}
