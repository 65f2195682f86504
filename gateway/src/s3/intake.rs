//! A request's body on its way to s3s: under a deadline, soundly framed and, if it is a document, verified.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use http::request::Parts;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame};
use parking_lot::Mutex;
use s3s::{Body, S3Error, S3Result, s3_error};
use tokio::time::{Instant, timeout};

use super::checksum::Verifier;
use super::chunked::Chunks;
use super::guard;
use super::headers::text;
use crate::door::Cut;

/// Room for 10,000 parts with checksums, or 1,000 keys to delete.
pub(super) const MAX_DOCUMENT_BYTES: usize = 4 << 20;
/// A client earns its patience back with so many bytes, so a trickle cannot hold a request open.
const PROGRESS_BYTES: usize = 16 << 10;

/// What became of one request's body.
#[derive(Clone)]
pub(super) struct Intake(Arc<Outcome>);

struct Outcome {
    finished: AtomicBool,
    fault: Mutex<Option<S3Error>>,
}

impl Intake {
    pub fn new(body: &Cut<Body>) -> Self {
        Self(Arc::new(Outcome {
            finished: AtomicBool::new(body.is_end_stream()),
            fault: Mutex::new(None),
        }))
    }

    /// Whether all of the body has been read.
    pub fn is_finished(&self) -> bool {
        self.0.finished.load(Ordering::Relaxed)
    }

    /// Why the body failed, if it did.
    pub fn fault(&self) -> Option<S3Error> {
        self.0.fault.lock().take()
    }

    /// The body to hand to s3s.
    pub fn watch(&self, head: &Parts, body: Cut<Body>, patience: Duration) -> S3Result<Body> {
        let payload = text(&head.headers, "x-amz-content-sha256").unwrap_or_default();
        let chunks =
            payload.starts_with("STREAMING-").then(|| Chunks::new(!payload.contains("UNSIGNED")));
        if body.is_end_stream() && chunks.is_none() {
            return Ok(Body::empty());
        }
        // s3s parses the XML of a POST before any operation sees it, so its digests are checked here.
        let is_document = head.method == Method::POST;
        if is_document && chunks.is_some() {
            return Err(s3_error!(
                NotImplemented,
                "A POST cannot be in aws-chunked encoding. Send its body whole."
            ));
        }
        let completes_upload = guard::query(&head.uri).any(|(name, _)| name == "uploadId");
        let document = is_document
            .then(|| Verifier::for_document(&head.headers, !completes_upload))
            .transpose()?;
        let reader = Reader {
            body,
            chunks,
            document: document.map(|verifier| (verifier, 0)),
            patience,
            waited: Duration::ZERO,
            progress: 0,
            held: Bytes::new(),
        };
        let frames = futures::stream::try_unfold(
            (reader, self.clone()),
            |(mut reader, intake)| async move {
                match reader.next().await {
                    Ok(Some(bytes)) => Ok(Some((Frame::data(bytes), (reader, intake)))),
                    Ok(None) => {
                        intake.0.finished.store(true, Ordering::Relaxed);
                        Ok(None)
                    }
                    Err(fault) => {
                        *intake.0.fault.lock() = Some(fault);
                        Err(std::io::Error::other("the request's body failed"))
                    }
                }
            },
        );
        Ok(Body::http_body_unsync(StreamBody::new(futures::StreamExt::fuse(frames))))
    }
}

struct Reader {
    body: Cut<Body>,
    chunks: Option<Chunks>,
    /// With its length so far.
    document: Option<(Verifier, usize)>,
    patience: Duration,
    /// Time spent waiting for the client, and bytes received, since it last earned its patience back.
    waited: Duration,
    progress: usize,
    /// Received, and not yet through `chunks`.
    held: Bytes,
}

impl Reader {
    async fn next(&mut self) -> S3Result<Option<Bytes>> {
        loop {
            if let Some(chunks) = &mut self.chunks
                && let Some(bytes) = chunks.pass(&mut self.held)?
            {
                return Ok(Some(bytes));
            }
            let bytes = self.receive().await?;
            self.check_document(bytes.as_deref())?;
            let Some(bytes) = bytes else {
                return self.chunks.take().map_or(Ok(()), Chunks::finish).map(|()| None);
            };
            if self.chunks.is_none() {
                return Ok(Some(bytes));
            }
            self.held = bytes;
        }
    }

    /// The verdict comes before the last bytes go on, since s3s may ask for nothing after them.
    fn check_document(&mut self, bytes: Option<&[u8]>) -> S3Result<()> {
        let Some((verifier, length)) = &mut self.document else { return Ok(()) };
        verifier.update(bytes.unwrap_or_default());
        *length += bytes.map_or(0, <[u8]>::len);
        if *length > MAX_DOCUMENT_BYTES {
            return Err(s3_error!(MaxMessageLengthExceeded, "An XML body holds at most 4 MiB."));
        }
        let whole = self.document.take_if(|_| bytes.is_none() || self.body.is_end_stream());
        whole.map_or(Ok(()), |(verifier, _)| verifier.finish(None).map(drop))
    }

    async fn receive(&mut self) -> S3Result<Option<Bytes>> {
        let began = Instant::now();
        let frame = timeout(self.patience.saturating_sub(self.waited), self.body.frame()).await;
        let frame = frame
            .map_err(|_| s3_error!(RequestTimeout, "The body of the request came too slowly."))?;
        let frame = frame
            .transpose()
            .map_err(|_| s3_error!(IncompleteBody, "The body of the request was cut short."))?;
        let bytes = frame.map(|frame| frame.into_data().unwrap_or_default());
        self.waited += began.elapsed();
        self.progress += bytes.as_ref().map_or(0, Bytes::len);
        if self.progress >= PROGRESS_BYTES {
            (self.waited, self.progress) = (Duration::ZERO, 0);
        }
        Ok(bytes)
    }
}
