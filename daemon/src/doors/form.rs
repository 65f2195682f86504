//! A form with files, read in bounded memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Multipart, Request};
use futures::{Stream, StreamExt, TryStreamExt};
use ramet_protocol::{Error, Result};

/// The parser keeps all that it reads while it looks for the next part.
const UNREAD_BYTES_MAX: usize = 64 << 20;

pub struct Form {
    parts: Multipart,
    unread: Arc<AtomicUsize>,
}

pub struct Part<C> {
    pub name: String,
    pub file_name: Option<String>,
    pub content: C,
}

impl Form {
    /// Its route must lift the usual limit on a body.
    pub async fn of(request: Request) -> Result<Self> {
        let unread = Arc::new(AtomicUsize::new(0));
        let counted = unread.clone();
        let count = move |chunk: Result<Bytes, axum::Error>| {
            let chunk = chunk.map_err(io::Error::other)?;
            let is_within = counted.fetch_add(chunk.len(), Ordering::Relaxed) < UNREAD_BYTES_MAX;
            if is_within {
                Ok(chunk)
            } else {
                Err(io::Error::other("the form has no end of its part"))
            }
        };
        let request = request.map(|body| Body::from_stream(body.into_data_stream().map(count)));
        Ok(Self {
            parts: Multipart::from_request(request, &()).await.map_err(Error::misuse)?,
            unread,
        })
    }

    pub async fn next(
        &mut self,
    ) -> Result<Option<Part<impl Stream<Item = io::Result<Bytes>> + Unpin>>> {
        let Some(field) = self.parts.next_field().await.map_err(Error::misuse)? else {
            return Ok(None);
        };
        let (name, file_name, unread) = (
            field.name().unwrap_or_default().into(),
            field.file_name().map(String::from),
            &self.unread,
        );
        let content =
            field.inspect(|_| unread.store(0, Ordering::Relaxed)).map_err(io::Error::other);
        Ok(Some(Part { name, file_name, content }))
    }
}
