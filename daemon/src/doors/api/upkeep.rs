//! Looking after volumes: gc, verification and settings.

use axum::extract::Path;
use ramet_protocol::upkeep::{
    GcRequest, GcView, SettingsRequest, SettingsView, VerifyRequest, VerifyView,
};
use ramet_protocol::volumes::VolumePath;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(gc))
        .routes(routes!(verify))
        .routes(routes!(get_settings, set_settings))
}

/// Free the space of all that no ref and no reader reaches, on the disk and in the bucket
///
/// Writers go on meanwhile. A volume that fails does not stop the others.
#[utoipa::path(post, path = "/v1/gc", tag = "volumes", request_body = GcRequest,
    security(("key" = ["admin"])), responses((status = OK, description = "By volume", body = [GcView])))]
async fn gc(call: Call, Input(request): Input<GcRequest>) -> Reply<Vec<GcView>> {
    call.json(move |service| service.gc(request)).await
}

/// Check every checksum on the disk and in the bucket, and name each damaged file
#[utoipa::path(post, path = "/v1/verify", tag = "volumes", request_body = VerifyRequest,
    security(("key" = ["admin"])), responses((status = OK, description = "By volume; damage is no failure of the request", body = [VerifyView])))]
async fn verify(call: Call, Input(request): Input<VerifyRequest>) -> Reply<Vec<VerifyView>> {
    call.json(move |service| service.verify(request)).await
}

/// Describe a volume's settings
#[utoipa::path(get, path = "/v1/volumes/{volume}/settings", tag = "volumes", params(VolumePath),
    security(("key" = ["read"])), responses((status = OK, description = "The settings", body = SettingsView)))]
async fn get_settings(call: Call, Path(at): Path<VolumePath>) -> Reply<SettingsView> {
    call.json(move |service| service.get_settings(&at.volume)).await
}

/// Change a volume's settings
#[utoipa::path(post, path = "/v1/volumes/{volume}/settings", tag = "volumes", params(VolumePath),
    request_body = SettingsRequest,
    security(("key" = ["admin"])), responses((status = OK, description = "The settings now", body = SettingsView)))]
async fn set_settings(
    call: Call,
    Path(at): Path<VolumePath>,
    Input(request): Input<SettingsRequest>,
) -> Reply<SettingsView> {
    call.json(move |service| service.set_settings(&at.volume, &request)).await
}
