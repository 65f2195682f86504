//! The daemon itself: its state, its end, and the description of its API.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use ramet_store::Volume;
use ramet_store::waiting::without_waiting;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::machines::HypervisorView;
use super::{Reply, Routes, Shared};
use crate::daemon::Daemon;
use crate::daemon::mounts::MountView;
use crate::error::{Doing, Error, Result};
use crate::units;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_status))
        .routes(routes!(stop))
        .routes(routes!(get_metrics))
        .routes(routes!(get_openapi))
}

/// All that the listener for scrapers offers.
pub fn metrics_router() -> axum::Router<Arc<Daemon>> {
    axum::Router::new().route("/metrics", axum::routing::get(get_metrics))
}

/// A running daemon.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    /// RFC 3339.
    pub started: String,
    #[schema(value_type = String)]
    pub store: PathBuf,
    #[schema(value_type = String)]
    pub socket: PathBuf,
    pub volumes: u64,
    /// What is left on the store's disk.
    pub free_bytes: u64,
    pub mounts: Vec<MountView>,
    /// Where metrics are served over TCP, if they are.
    pub metrics: Option<String>,
    pub s3: crate::daemon::s3::View,
    /// The NBD server's Unix socket.
    #[schema(value_type = String)]
    pub nbd: PathBuf,
    pub machines: HypervisorView,
    pub remote: Option<super::remote::RemoteView>,
    /// The volumes that take no more writes, and why.
    #[serde(default)]
    pub problems: Vec<Error>,
}

impl Status {
    pub fn of(daemon: &Daemon) -> Result<Self> {
        let store = daemon.workspaces.store();
        let listed: HashMap<_, _> = store.volumes().into_iter().collect();
        let is_listed = |volume: &&Arc<Volume>| listed.contains_key(&volume.id());
        let problem = |volume: &Arc<Volume>| {
            volume.check_running().doing(format_args!("write to {}", volume.name())).err()
        };
        Ok(Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            started: units::rfc3339(daemon.started),
            store: daemon.dir.path().to_owned(),
            socket: daemon.dir.socket(),
            volumes: listed.len() as u64,
            free_bytes: store.space()?.free,
            mounts: daemon.mounts.list(),
            metrics: daemon.metrics_url.get().cloned(),
            s3: daemon.s3.view.clone(),
            nbd: daemon.nbd.socket().to_owned(),
            machines: HypervisorView::of(daemon.machines.hypervisors()),
            // A volume that needs the bucket to open is left out until something else opens it.
            remote: without_waiting(|| super::remote::RemoteView::of(daemon)),
            problems: store.open_volumes().iter().filter(is_listed).filter_map(problem).collect(),
        })
    }
}

/// The outcome of a request to stop.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Stopped {
    /// The process that has closed the store and is about to end; null if none ran.
    pub pid: Option<u32>,
    /// The volumes of which the bucket lacks something. The next start publishes it.
    #[serde(default)]
    pub unpublished: Vec<String>,
}

/// Describe the daemon
#[utoipa::path(get, path = "/v1/status", tag = "daemon", responses((status = OK, description = "Its state", body = Status)))]
async fn get_status(State(daemon): Shared) -> Reply<Status> {
    daemon.blocking(Status::of).await.map(Json)
}

/// Unmount, make everything durable, and end
#[utoipa::path(post, path = "/v1/stop", tag = "daemon",
    responses((status = OK, description = "The store is closed", body = Stopped)))]
async fn stop(State(daemon): Shared) -> Reply<Stopped> {
    // In a task of its own, so that a client that hangs up cannot leave the daemon half stopped.
    let unpublished = tokio::spawn(async move { daemon.stop_if_room().await })
        .await
        .map_err(|error| Error::new("internal", error))??;
    Ok(Json(Stopped { pid: Some(std::process::id()), unpublished }))
}

/// Give metrics in Prometheus's text format
#[utoipa::path(get, path = "/v1/metrics", tag = "daemon",
    responses((status = OK, description = "The metrics", body = String)))]
async fn get_metrics(State(daemon): Shared) -> Result<String> {
    daemon.blocking(crate::daemon::metrics::render).await
}

/// Describe this API
#[utoipa::path(get, path = "/v1/openapi.json", tag = "daemon",
    responses((status = OK, description = "An OpenAPI document", body = Object)))]
async fn get_openapi() -> Json<utoipa::openapi::OpenApi> {
    Json(super::document())
}
