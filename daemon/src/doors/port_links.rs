//! Passes the requests of a link to a port of a guest. Each link has a host name, and so an origin, of its own.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use http::header::{self, HeaderValue};
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use ramet_gateway::door::{Handover, cut_short};
use ramet_protocol::{Error, Result};
use tokio::net::UnixStream;

use crate::service::Service;
use crate::state::Daemon;

pub async fn answer(daemon: &Arc<Daemon>, token: &str, request: Request<Incoming>) -> Response {
    relay(Service::follow_port_link(daemon, token).await, request).await
}

/// Passes a request to the server at the other end of a socket, until the future resolves.
pub async fn relay(
    way: Result<(UnixStream, impl Future<Output = ()> + Send + 'static)>,
    request: Request<Incoming>,
) -> Response {
    let passed = async { pass(way?, request).await };
    let mut response = passed.await.unwrap_or_else(|error| {
        let status = if ["gone", "unauthorized"].contains(&&*error.code) {
            error.status()
        } else {
            StatusCode::BAD_GATEWAY
        };
        let hint = error.hint.as_ref().map(|hint| format!("hint: {hint}\n")).unwrap_or_default();
        (
            status,
            [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")],
            format!("ramet: {}\n{hint}", error.message),
        )
            .into_response()
    });
    // The origin is the secret, so other sites are not told it.
    response.headers_mut().insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    response
}

async fn pass(
    (socket, ended): (UnixStream, impl Future<Output = ()> + Send + 'static),
    request: Request<Incoming>,
) -> Result<Response> {
    let ended = ended.boxed().shared();
    let failed = |error| {
        Error::new("in_guest", format!("the guest's server gave no answer in HTTP: {error}"))
    };
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.map_err(failed)?;
    tokio::spawn(futures::future::select(Box::pin(connection.with_upgrades()), ended.clone()));
    let mut response = sender.send_request(request).await.map_err(failed)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let server = hyper::upgrade::on(&mut response).await.map_err(failed)?;
        response.extensions_mut().insert(Handover::new(TokioIo::new(server), ended.clone()));
    }
    Ok(response.map(|body| Body::new(cut_short(body, ended))))
}
