//! The Model Context Protocol: tools for a coding agent, over HTTP or over a pair of streams.

mod arguments;
mod excerpt;
mod tools;

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use futures::TryStreamExt;
use http::Request;
use rmcp::ServiceExt;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::io::{ReaderStream, StreamReader};

use self::tools::Tools;
use crate::service::Service;

pub const PATH: &str = "/mcp";

/// Each request stands alone, with its own key. The listener has checked its `Host` and `Origin`.
pub async fn answer(service: Service, request: Request<Body>) -> Response {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .disable_allowed_hosts();
    let server = StreamableHttpService::new(
        move || Ok(Tools(service.clone())),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    server.handle(request).await.map(Body::new)
}

/// Serves what a client would write to standard input. `held` is dropped when the session ends.
pub fn converse(service: Service, input: Body, held: impl Send + 'static) -> Body {
    let input = StreamReader::new(input.into_data_stream().map_err(std::io::Error::other));
    let (output, answers) = tokio::io::duplex(64 << 10);
    tokio::spawn(async move {
        if let Ok(session) = Tools(service).serve((input, output)).await {
            let _ = session.waiting().await;
        }
        tokio::task::spawn_blocking(move || drop(held));
    });
    Body::from_stream(ReaderStream::new(answers))
}
