//! The Connect protocol, in JSON. A stream is frames of a flag, a length and a message; the last says how it ended.

use std::io;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use futures::{Stream, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use ramet_protocol::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::Failed;

pub const MESSAGE_BYTES_MAX: usize = 16 << 20;
/// Proxies cut a stream that is silent for long.
const KEEPALIVE: Duration = Duration::from_secs(25);
const LAST: u8 = 2;

pub fn code(error: &Error) -> &'static str {
    match (&*error.code, error.status().as_u16()) {
        ("no_sandbox" | "guest", _) => "unavailable",
        ("timeout", _) => "deadline_exceeded",
        ("exists", _) => "already_exists",
        ("in_guest", _) | (_, 400) => "invalid_argument",
        (_, 401) => "unauthenticated",
        (_, 403) => "permission_denied",
        (_, 404) => "not_found",
        (_, 409 | 422 | 507) => "failed_precondition",
        _ => "internal",
    }
}

/// The answer to a call that has one.
pub fn answer(result: Result<Value>) -> Response {
    result.map(Json).map_err(|error| Failed::inside(error).of_a_call(true)).into_response()
}

/// The messages of a request that is a stream.
pub struct Messages(Box<dyn AsyncRead + Send + Unpin>);

impl Messages {
    pub fn new(body: Body) -> Self {
        Self(Box::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other))))
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let mut flag = [0];
        if self.0.read(&mut flag).await.map_err(Error::broken_body)? == 0 || flag == [LAST] {
            return Ok(None);
        }
        let length = self.0.read_u32().await.map_err(Error::broken_body)? as usize;
        if flag != [0] || length > MESSAGE_BYTES_MAX {
            return Err(Error::misuse(
                "a message is JSON of at most 16 MiB, and is not compressed",
            ));
        }
        let mut message = vec![0; length];
        self.0.read_exact(&mut message).await.map_err(Error::broken_body)?;
        serde_json::from_slice(&message).map(Some).map_err(Error::misuse)
    }

    pub async fn first<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.next().await?.ok_or_else(|| Error::misuse("the request has no message"))
    }
}

fn frame(flag: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    [&[flag][..], &u32::try_from(text.len()).unwrap_or(u32::MAX).to_be_bytes(), text.as_bytes()]
        .concat()
        .into()
}

/// An answer that is a stream, with `keepalive` in its pauses.
pub fn stream(
    messages: Result<impl Stream<Item = Result<Value>> + Send + 'static>,
    keepalive: Value,
) -> Response {
    let messages: stream::BoxStream<_> = match messages {
        Ok(messages) => Box::pin(messages),
        Err(error) => Box::pin(stream::iter([Err(error)])),
    };
    let frames = stream::unfold(Some((messages, keepalive)), async |state| {
        let (mut messages, keepalive) = state?;
        let (flag, message) = match tokio::time::timeout(KEEPALIVE, messages.try_next()).await {
            Err(_) => (0, keepalive.clone()),
            Ok(Ok(Some(message))) => (0, message),
            Ok(Ok(None)) => (LAST, json!({})),
            Ok(Err(error)) => {
                (LAST, json!({"error": Failed::inside(error).of_a_call(true).body()}))
            }
        };
        Some((
            Ok::<_, Error>(frame(flag, &message)),
            (flag != LAST).then_some((messages, keepalive)),
        ))
    });
    ([(CONTENT_TYPE, "application/connect+json")], Body::from_stream(frames)).into_response()
}
