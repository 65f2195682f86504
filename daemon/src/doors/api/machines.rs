//! The machine of a branch.

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::response::Response;
use ramet_protocol::Result;
use ramet_protocol::machines::{
    MachineChange, MachineRequest, MachineView, MachinesQuery, StartRequest,
};
use ramet_protocol::refs::RefPath;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply, blocking_reader, first_line};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_machines))
        .routes(routes!(get_machine, create_machine, set_machine, remove_machine))
        .routes(routes!(start_machine))
        .routes(routes!(suspend_machine))
        .routes(routes!(stop_machine))
        .routes(routes!(export_root_disk))
        .routes(routes!(get_console))
}

/// List the machines of all branches
#[utoipa::path(get, path = "/v1/machines", tag = "machines", params(MachinesQuery),
    security(("key" = ["read"])), responses((status = OK, description = "By volume, oldest first", body = [MachineView])))]
async fn list_machines(call: Call, Query(query): Query<MachinesQuery>) -> Reply<Vec<MachineView>> {
    call.json(move |service| service.list_machines(query.volume.as_deref())).await
}

/// Describe a ref's machine
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine", tag = "machines", params(RefPath),
    security(("key" = ["read"])), responses((status = OK, description = "The machine", body = MachineView)))]
async fn get_machine(call: Call, Path(at): Path<RefPath>) -> Reply<MachineView> {
    call.json(move |service| service.get_machine(&at)).await
}

/// Give a branch a machine
///
/// The body is a `MachineRequest` on one line, and then three sparse streams as for a disk: an ext4 root disk,
/// a kernel, and a cpio archive of its modules.
#[utoipa::path(put, path = "/v1/volumes/{volume}/refs/{ref}/machine", tag = "machines", params(RefPath),
    request_body(content = MachineRequest, content_type = "application/octet-stream"),
    security(("key" = ["exec"])), responses((status = OK, description = "The machine; null after a dry run", body = Option<MachineView>)))]
async fn create_machine(
    call: Call,
    Path(at): Path<RefPath>,
    body: Body,
) -> Reply<Option<MachineView>> {
    let mut body = blocking_reader(body);
    call.json(move |service| service.create_machine(&at, first_line(&mut body)?, body)).await
}

/// Change a machine's settings
#[utoipa::path(patch, path = "/v1/volumes/{volume}/refs/{ref}/machine", tag = "machines", params(RefPath),
    request_body = MachineChange,
    security(("key" = ["exec"])), responses((status = OK, description = "The machine", body = MachineView)))]
async fn set_machine(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<MachineChange>,
) -> Reply<MachineView> {
    call.json(move |service| service.set_machine(&at, request)).await
}

/// Remove a branch's machine, with its root disk
#[utoipa::path(delete, path = "/v1/volumes/{volume}/refs/{ref}/machine", tag = "machines", params(RefPath),
    security(("key" = ["exec"])), responses((status = OK, description = "The machine as it was", body = MachineView)))]
async fn remove_machine(call: Call, Path(at): Path<RefPath>) -> Reply<MachineView> {
    call.json(move |service| service.remove_machine(&at)).await
}

/// Resume or boot a machine
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/start", tag = "machines", params(RefPath),
    request_body = StartRequest,
    security(("key" = ["exec"])), responses((status = OK, description = "It runs", body = MachineView)))]
async fn start_machine(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<StartRequest>,
) -> Reply<MachineView> {
    call.json(move |service| service.start_machine(&at, &request)).await
}

/// Save a machine's memory in its branch, and end its hypervisor
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/suspend", tag = "machines", params(RefPath),
    security(("key" = ["exec"])), responses((status = OK, description = "It no longer runs", body = MachineView)))]
async fn suspend_machine(call: Call, Path(at): Path<RefPath>) -> Reply<MachineView> {
    call.json(move |service| service.suspend_machine(&at)).await
}

/// Shut a machine down, and drop its memory
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/stop", tag = "machines", params(RefPath),
    security(("key" = ["exec"])), responses((status = OK, description = "It is stopped", body = MachineView)))]
async fn stop_machine(call: Call, Path(at): Path<RefPath>) -> Reply<MachineView> {
    call.json(move |service| service.stop_machine(&at)).await
}

/// Download the root disk, as a sparse stream
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine/disk", tag = "machines", params(RefPath),
    security(("key" = ["read", "exec"])), responses((status = OK, description = "As for making a disk", body = String, content_type = "application/octet-stream")))]
async fn export_root_disk(call: Call, Path(at): Path<RefPath>) -> Result<Response> {
    call.download("application/octet-stream", move |service| service.export_root_disk(&at)).await
}

/// Read the end of a running machine's console
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine/console", tag = "machines", params(RefPath),
    security(("key" = ["read"])), responses((status = OK, description = "Up to 64 KiB", body = String, content_type = "application/json")))]
async fn get_console(call: Call, Path(at): Path<RefPath>) -> Reply<String> {
    call.json(move |service| service.console(&at)).await
}
