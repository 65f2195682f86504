//! The API on the store's Unix socket. Whoever can open that is the owner.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use http::Request;
use hyper::body::Incoming;
use ramet_gateway::door::{Answer, Door};
use ramet_protocol::{Doing, Result};
use ramet_store::descriptor_share;
use tokio::task::JoinHandle;

use super::api::Api;
use crate::service::Service;
use crate::state::Daemon;

const MAX_CONNECTIONS: usize = 8192;
/// Its clients are the daemon's own user, whose idle connections go only when there are too many.
const PATIENCE: Duration = Duration::from_secs(7 * 24 * 3600);

struct Socket {
    api: Api,
    owner: Service,
}

impl Answer for Socket {
    type Body = Body;

    async fn answer(&self, request: Request<Incoming>) -> Response {
        self.api.answer(self.owner.clone(), request.map(Body::new)).await
    }
}

/// Serves until the daemon has stopped.
pub fn serve(daemon: &Arc<Daemon>) -> Result<JoinHandle<()>> {
    let listener = daemon
        .listeners
        .sockets
        .listen_in(&daemon.dir)
        .doing(format_args!("listen on {}", daemon.dir.socket().display()))?;
    let connections = descriptor_share(8, MAX_CONNECTIONS);
    let door = Door {
        connections,
        patience: PATIENCE,
        half_close: false,
        tls: None,
        gate: daemon.listeners.gate.clone(),
    };
    let socket = Socket { api: Api::new(), owner: Service::for_owner(daemon) };
    Ok(tokio::spawn(door.serve(listener, socket, daemon.stopped.clone().cancelled_owned())))
}
