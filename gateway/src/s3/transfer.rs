//! Moving an object's bytes between a connection and the store, in bounded memory.
//!
//! - A transfer holds two pieces at most: one on the network, and one with the store.
//! - Pieces shrink as transfers multiply, so that all together stay near one budget.
//! - Nothing received is returned until the body has ended cleanly, at its declared length, with true checksums.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures::StreamExt;
use http::HeaderMap;
use ramet_fs::Staged;
use ramet_fs::bucket::{Content, Metadata, Object};
use s3s::dto::StreamingBlob;
use s3s::{S3Error, S3Result, StdError, TrailingHeaders, s3_error};

use super::checksum::{Verifier, payload_mismatch};
use super::errors::{OrS3, blocking};
use super::guard::{MAX_PUT_BYTES, declared_length, too_large};

const BUDGET_BYTES: usize = 8 << 20;
pub(super) const MIN_PIECE_BYTES: usize = 64 << 10;
pub(super) const MAX_PIECE_BYTES: usize = 1 << 20;

static TRANSFERS: AtomicUsize = AtomicUsize::new(0);

/// One transfer's share of the budget.
struct Share(());

impl Share {
    fn take() -> Self {
        TRANSFERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    /// A power of two, so that pieces fall on the store's blocks.
    fn piece_bytes(&self) -> usize {
        let fair = BUDGET_BYTES / TRANSFERS.load(Ordering::Relaxed).max(1);
        1 << fair.clamp(MIN_PIECE_BYTES, MAX_PIECE_BYTES).ilog2()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        TRANSFERS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The body of a PUT.
pub(super) struct Inbound {
    body: Option<StreamingBlob>,
    declared: Option<u64>,
    trailers: Option<TrailingHeaders>,
    received: u64,
    /// Received, and not yet in a piece.
    held: Bytes,
}

impl Inbound {
    pub fn new(
        body: Option<StreamingBlob>,
        headers: &HeaderMap,
        trailers: Option<TrailingHeaders>,
    ) -> Self {
        Self { body, declared: declared_length(headers), trailers, received: 0, held: Bytes::new() }
    }

    /// Receives the body, with its ETag and checksum. `stage` is called, off this thread, if it is not a small one.
    pub async fn receive(
        mut self,
        mut verifier: Verifier,
        stage: impl FnOnce() -> S3Result<Staged> + Send + 'static,
    ) -> S3Result<(Content, Metadata)> {
        let content =
            if self.declared.is_some_and(|length| length <= Content::MAX_INLINE_BYTES as u64) {
                // Asking for more than was declared reads on to the end, where the signature is verified.
                let bytes = self.piece(Content::MAX_INLINE_BYTES + 1).await?;
                verifier.update(&bytes);
                Content::Inline(bytes)
            } else {
                let staged;
                (staged, verifier) = self.fill(blocking(stage).await?, verifier).await?;
                Content::Staged(staged)
            };
        match verifier.finish(self.trailers.and_then(|trailers| trailers.take()).as_ref()) {
            Ok((etag, checksum)) => {
                Ok((content, Metadata { etag, checksum, ..Metadata::default() }))
            }
            Err(error) => free(content, error).await,
        }
    }

    async fn fill(&mut self, staged: Staged, verifier: Verifier) -> S3Result<(Staged, Verifier)> {
        let share = Share::take();
        let mut sink = (staged, verifier);
        let mut next = self.piece(share.piece_bytes()).await;
        loop {
            let piece = match next {
                Ok(piece) if piece.is_empty() => return Ok(sink),
                Ok(piece) => piece,
                Err(error) => return free(sink, error).await,
            };
            let storing = blocking(move || {
                sink.1.update(&piece);
                sink.0.append(&piece).or_s3()?;
                Ok(sink)
            });
            next = self.piece(share.piece_bytes()).await;
            sink = storing.await?;
        }
    }

    /// The next `length` bytes; fewer only at the clean end of the body.
    async fn piece(&mut self, length: usize) -> S3Result<Vec<u8>> {
        let expected = self.declared.and_then(|declared| usize::try_from(declared).ok());
        let mut piece =
            Vec::with_capacity(expected.map_or(length, |expected| expected.min(length)));
        loop {
            piece.extend_from_slice(&self.held.split_to(self.held.len().min(length - piece.len())));
            let Some(body) = self.body.as_mut().filter(|_| piece.len() < length) else { break };
            // Letting go of the connection's buffer lets it be used again.
            self.held = Bytes::new();
            match body.next().await.transpose().map_err(|error| body_error(&error))? {
                Some(bytes) => {
                    (self.received, self.held) = (self.received + bytes.len() as u64, bytes)
                }
                None => self.body = None,
            }
            if self.received > MAX_PUT_BYTES {
                return Err(too_large());
            }
            let is_wrong = |declared| {
                self.received > declared || self.body.is_none() && self.received < declared
            };
            if self.declared.is_some_and(is_wrong) {
                return Err(s3_error!(
                    IncompleteBody,
                    "The body is not of the length that the request declared."
                ));
            }
        }
        Ok(piece)
    }
}

/// Frees what was staged, which writes to the store, and fails.
async fn free<T: Send + 'static>(staged: impl Send + 'static, error: S3Error) -> S3Result<T> {
    blocking(move || {
        drop(staged);
        Err(error)
    })
    .await
}

/// s3s does not export the errors of its body streams, so they are told apart by their text.
fn body_error(error: &StdError) -> S3Error {
    let text = error.to_string();
    if text.contains("SignatureMismatch") {
        s3_error!(SignatureDoesNotMatch, "The signature of a chunk or of the trailer is wrong.")
    } else if text.contains("Sha256Mismatch") {
        payload_mismatch()
    } else {
        s3_error!(IncompleteBody, "The body is cut short or malformed.")
    }
}

/// Reads a piece of `range` from its start, and moves the start past it.
pub(super) fn read_piece(object: &Object, range: &mut Range<u64>, limit: usize) -> S3Result<Bytes> {
    let length = usize::try_from(range.end - range.start).map_or(limit, |left| left.min(limit));
    let bytes = object.read(range.start, length).or_s3()?;
    range.start += length as u64;
    Ok(bytes.into())
}

/// The body of a GET: `first`, then `rest` of the object. Damage cuts the connection short of the declared length.
pub(super) fn outbound(first: Bytes, object: Object, rest: Range<u64>) -> StreamingBlob {
    if rest.is_empty() {
        return s3s::Body::from(first).into();
    }
    let pieces = futures::stream::try_unfold(
        (object, rest, Share::take()),
        |(object, mut rest, share)| async move {
            if rest.is_empty() {
                return Ok(None);
            }
            blocking(move || {
                Ok(Some((
                    read_piece(&object, &mut rest, share.piece_bytes())?,
                    (object, rest, share),
                )))
            })
            .await
        },
    );
    StreamingBlob::wrap(futures::stream::iter([Ok(first)]).chain(pieces))
}
