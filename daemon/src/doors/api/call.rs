//! What every handler does with a request's body, the service, and its answer.

use std::io::{self, BufRead, BufWriter, Read, Write};

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use ramet_protocol::{Error, Result};
use serde::de::DeserializeOwned;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::service::{Download, Service};

/// A handler's answer.
pub type Reply<T> = Result<Json<T>>;

/// A handler's only way to the daemon: the service, for whoever the door has let in.
pub struct Call(pub Service);

impl<S: Send + Sync> FromRequestParts<S> for Call {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts
            .extensions
            .remove()
            .map(Self)
            .ok_or_else(|| Error::new("internal", "the request has no caller"))
    }
}

impl Call {
    pub async fn json<T: Send + 'static>(
        self,
        work: impl FnOnce(&Service) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        self.0.blocking(work).await.map(Json)
    }

    pub async fn download(
        self,
        media_type: &'static str,
        work: impl FnOnce(&Service) -> Result<Download> + Send + 'static,
    ) -> Result<Response> {
        Ok(([(CONTENT_TYPE, media_type)], blocking_body(self.0.blocking(work).await?))
            .into_response())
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
pub fn blocking_reader(body: Body) -> impl BufRead + Send + 'static {
    let chunks = body
        .into_data_stream()
        .map_err(|error| io::Error::new(io::ErrorKind::UnexpectedEof, error));
    SyncIoBridge::new(StreamReader::new(chunks))
}

/// Reads the line of JSON that begins a streamed body.
pub fn first_line<T: DeserializeOwned>(body: &mut impl BufRead) -> Result<T> {
    const MAX_LINE_BYTES: u64 = 1 << 20;
    let mut line = Vec::new();
    body.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(Error::broken_body)?;
    serde_json::from_slice(&line)
        .map_err(|error| Error::misuse(format!("the request's first line is wrong: {error}")))
}

/// A response's body, which blocking code writes. If that fails, the client sees a stream that breaks off.
pub fn blocking_body(produce: Download) -> Body {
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
