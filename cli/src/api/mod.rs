//! The daemon's HTTP+JSON API. Each family of routes has a file, with its bodies, its handlers and a `routes`
//! function; the OpenAPI document is generated from them.

pub mod changes;
pub mod disks;
pub mod egress;
pub mod exec;
pub mod files;
pub mod keys;
pub mod ledger;
pub mod machines;
pub mod mounts;
pub mod refs;
pub mod remote;
pub mod review;
pub mod root_disk;
pub mod secrets;
pub mod status;
pub mod upkeep;
pub mod upstream;
pub mod volumes;

use std::io::{self, BufRead, BufWriter, Read, Write};
use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, MatchedPath, Request};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::TryStreamExt;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use ramet_gateway::door::{Answer, Crowded};
use ramet_store::metrics::{API_FAILURES, Latency};
use serde::de::DeserializeOwned;
use tokio_util::io::{StreamReader, SyncIoBridge};
use utoipa::OpenApi;
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::daemon::Daemon;
use crate::error::{Error, Failure, Result};

pub const OTHER_VERSION_HINT: &str =
    "if the daemon is of another version, run `ramet stop` and try again";

/// The routes of one family.
pub type Routes = OpenApiRouter<Arc<Daemon>>;

/// A handler's way to the daemon.
pub type Shared = axum::extract::State<Arc<Daemon>>;

/// A handler's answer.
pub type Reply<T> = Result<Json<T>>;

fn routes() -> Routes {
    let families = [
        // Volumes and their refs.
        volumes::routes(),
        refs::routes(),
        changes::routes(),
        files::routes(),
        // Disks and machines.
        disks::routes(),
        machines::routes(),
        exec::routes(),
        root_disk::routes(),
        upkeep::routes(),
        remote::routes(),
        upstream::routes(),
        // The daemon and its doors.
        status::routes(),
        mounts::routes(),
        keys::routes(),
        // What guests may do outside, and have done.
        egress::routes(),
        secrets::routes(),
        ledger::routes(),
    ];
    families.into_iter().fold(OpenApiRouter::with_openapi(Document::openapi()), Routes::merge)
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Ramet",
        description = "The API of a Ramet daemon, on the Unix socket `api.sock` in its store."
    ),
    components(schemas(Failure))
)]
struct Document;

/// The OpenAPI document. Every operation can fail in the same way, which is added here once.
pub fn document() -> utoipa::openapi::OpenApi {
    let mut document = routes().into_openapi();
    let failure = ResponseBuilder::new()
        .description("A failure, with a stable code")
        .content("application/json", Content::new(Some(Ref::from_schema_name("Failure"))))
        .build();
    for item in document.paths.paths.values_mut() {
        let operations =
            [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".to_owned(), failure.clone().into());
        }
    }
    document
}

pub fn router(daemon: Arc<Daemon>) -> Router {
    Router::from(routes()).layer(axum::middleware::from_fn(around)).with_state(daemon)
}

/// A router, behind a listener.
pub struct Routed(pub Router);

impl Answer for Routed {
    type Body = Body;

    async fn answer(&self, request: Request<Incoming>) -> Response {
        // The last connections are kept for the two requests that must always be answered.
        let is_urgent = ["/v1/status", "/v1/stop"].contains(&request.uri().path());
        if request.extensions().get::<Crowded>().is_some() && !is_urgent {
            return Error::new("overloaded", "the daemon has too many requests under way")
                .hint("try again when some have ended; `ulimit -Hn` at its start sets the bound")
                .into_response();
        }
        let Ok(response) = TowerToHyperService::new(self.0.clone()).call(request).await;
        response
    }
}

/// Times and logs each request, and gives the framework's own refusals the shape of every other failure.
async fn around(request: Request, next: Next) -> Response {
    let (method, uri, began) = (request.method().clone(), request.uri().clone(), Instant::now());
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .map(|route| format!("{method} {}", route.as_str()));
    let is_standard = ["GET", "PUT", "POST", "PATCH", "DELETE"].contains(&method.as_str());
    let _timer = route.filter(|_| is_standard).map(|route| Latency::of("api", &route).start());
    let response = next.run(request).await;
    let (status, path) = (response.status(), uri.path());
    tracing::debug!(%method, path, status = status.as_u16(), elapsed = ?began.elapsed());
    if !status.is_client_error()
        || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
    {
        return response;
    }
    match status {
        StatusCode::NOT_FOUND => Error::new("no_route", format!("the API has no {path}"))
            .hint(OTHER_VERSION_HINT)
            .into_response(),
        StatusCode::METHOD_NOT_ALLOWED => {
            Error::new("bad_method", format!("{path} does not take {method}")).into_response()
        }
        _ => {
            let text =
                axum::body::to_bytes(response.into_body(), 1 << 16).await.unwrap_or_default();
            Error::misuse(String::from_utf8_lossy(&text)).into_response()
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = self.status();
        if status.is_server_error() {
            API_FAILURES.add(1);
            tracing::error!(code = self.code, "{self}");
        }
        (status, Json(Failure { error: self })).into_response()
    }
}

/// A JSON request body. It needs no `Content-Type`, and no body at all stands for `{}`.
pub struct Input<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Input<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = Bytes::from_request(request, state).await.map_err(Error::misuse)?;
        serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes }).map(Self).map_err(
            |error| {
                Error::misuse(format!("the request's body is wrong: {error}"))
                    .hint("GET /v1/openapi.json describes it")
            },
        )
    }
}

/// A request's body, for blocking code to read. One that breaks off is an error to its reader.
pub fn blocking_reader(body: Body) -> impl Read + Send + 'static {
    SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)))
}

/// Reads the line of JSON that begins a streamed body.
pub fn first_line<T: DeserializeOwned>(body: &mut impl BufRead) -> Result<T> {
    const MAX_LINE_BYTES: u64 = 1 << 20;
    let mut line = Vec::new();
    body.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    serde_json::from_slice(&line)
        .map_err(|error| Error::misuse(format!("the request's first line is wrong: {error}")))
}

/// A response's body, which blocking code writes. If that fails, the client sees a stream that breaks off.
pub fn blocking_body(produce: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static) -> Body {
    const PIPE_BYTES: usize = 256 << 10;
    let (writer, reader) = tokio::io::duplex(PIPE_BYTES);
    let mut writer = BufWriter::with_capacity(PIPE_BYTES, SyncIoBridge::new(writer));
    let produced = tokio::task::spawn_blocking(move || {
        produce(&mut writer).and_then(|()| Ok(writer.flush()?))
    });
    let end = async {
        let produced =
            produced.await?.inspect_err(|error| tracing::error!("a response broke off: {error}"));
        produced.map(|()| Bytes::new()).map_err(io::Error::other)
    };
    let bytes = tokio_util::io::ReaderStream::with_capacity(reader, PIPE_BYTES);
    Body::from_stream(futures::StreamExt::chain(bytes, futures::stream::once(end)))
}
