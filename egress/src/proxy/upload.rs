//! The body of a request on its way out: bounded, timed and hashed.

use std::sync::{Arc, OnceLock};

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::Limits;
use super::refusal::Refusal;

/// A body up to this size is read before any of it leaves, so its entry has its hash from the start.
const HELD_BYTES: usize = 256 << 10;

pub type Upload = UnsyncBoxBody<Bytes, Refusal>;

pub fn empty() -> Upload {
    Empty::new().map_err(|never| match never {}).boxed_unsync()
}

/// A body whose start has been read.
pub struct Prepared {
    pub body: Upload,
    /// `None` if the guest has not said.
    pub length: Option<u64>,
    pub progress: Progress,
}

/// What is known of a body while it goes out.
pub struct Progress {
    /// Set when all of it has been read.
    pub hash: Arc<OnceLock<String>>,
    /// When a part of it was last read.
    pub moved: watch::Receiver<Instant>,
}

struct Source {
    body: Incoming,
    limits: Limits,
    read_bytes: u64,
    hasher: blake3::Hasher,
    hash: Arc<OnceLock<String>>,
    moved: watch::Sender<Instant>,
}

pub async fn prepare(
    body: Incoming,
    limits: Limits,
    hasher: blake3::Hasher,
) -> Result<Prepared, Refusal> {
    let length = body.size_hint().exact();
    check_size(length.unwrap_or(0), limits)?;
    let (moved, watched) = watch::channel(Instant::now());
    let hash = Arc::<OnceLock<String>>::default();
    let progress = Progress { hash: hash.clone(), moved: watched };
    let mut source = Source { body, limits, read_bytes: 0, hasher, hash, moved };

    let mut start = BytesMut::new();
    while start.len() <= HELD_BYTES {
        let Some(part) = source.next().await? else {
            let length = Some(start.len() as u64);
            let body = Full::new(start.freeze()).map_err(|never| match never {}).boxed_unsync();
            return Ok(Prepared { body, length, progress });
        };
        start.extend_from_slice(&part);
    }
    let rest = stream::try_unfold(source, |mut source| async move {
        Ok(source.next().await?.map(|part| (part, source)))
    });
    let parts = stream::iter([Ok(start.freeze())]).chain(rest).map_ok(Frame::data);
    Ok(Prepared { body: StreamBody::new(parts).boxed_unsync(), length, progress })
}

impl Source {
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        let frame = timeout(self.limits.request_wait, self.body.frame()).await;
        let frame =
            frame.map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body stalls"))?;
        let frame = frame.transpose().map_err(|_| Refusal::malformed("the body is broken"))?;
        // Trailers end a body, and are dropped.
        let part = frame.and_then(|frame| frame.into_data().ok());
        if let Some(part) = &part {
            self.read_bytes += part.len() as u64;
            check_size(self.read_bytes, self.limits)?;
            self.hasher.update(part);
        }
        if part.is_none() || self.body.is_end_stream() {
            self.hash.get_or_init(|| format!("keyed:{}", self.hasher.finalize()));
        }
        self.moved.send_replace(Instant::now());
        Ok(part)
    }
}

fn check_size(bytes: u64, limits: Limits) -> Result<(), Refusal> {
    if bytes <= limits.body_bytes {
        return Ok(());
    }
    let why = format!("a request's body may have at most {} bytes", limits.body_bytes);
    Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why))
}
