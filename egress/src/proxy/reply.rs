//! A server's reply on its way to the guest: streamed, timed and scrubbed.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, sleep};

use super::delivery::Receipts;
use super::refusal::Refusal;
use super::scrub::Scrubber;
use super::{Limits, headers};
use crate::ledger::Flight;

/// The body of the proxy's own answer, or of a server's.
pub type Reply = Either<Full<Bytes>, Relayed>;

pub fn whole(text: String) -> Reply {
    Either::Left(Full::from(text))
}

pub struct Relayed {
    body: Incoming,
    has_ended: bool,
    scrubber: Option<Scrubber>,
    wait: Duration,
    deadline: Pin<Box<Sleep>>,
    /// The effect that this answers, and where it goes once all of this has been taken.
    receipt: Option<(Flight, Arc<Receipts>)>,
}

pub fn relay(
    answer: Response<Incoming>,
    scrubber: Option<Scrubber>,
    limits: Limits,
    receipt: Option<(Flight, Arc<Receipts>)>,
) -> Result<Response<Reply>, Refusal> {
    let (mut head, body) = answer.into_parts();
    if head.status.is_informational() {
        return Err(Refusal::new(StatusCode::BAD_GATEWAY, "the server switched protocols"));
    }
    if let Some(scrubber) = &scrubber {
        let codings = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING];
        let mut codings = codings.iter().flat_map(|name| head.headers.get_all(name));
        if !body.is_end_stream() && codings.any(|name| name != "identity" && name != "chunked") {
            let why = "the reply is compressed, and so cannot be searched for this host's secret";
            return Err(Refusal::new(StatusCode::BAD_GATEWAY, why));
        }
        head.headers = scrubber.headers(&head.headers);
    }
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    headers::strip_hop_by_hop(&mut head.headers);
    let (wait, deadline) = (limits.reply_wait, Box::pin(sleep(limits.reply_wait)));
    let body = Relayed { has_ended: body.is_end_stream(), body, scrubber, wait, deadline, receipt };
    // A new head leaves the server's reason phrase behind, which could echo a secret too.
    let mut response = Response::new(Either::Right(body));
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    Ok(response)
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while !this.has_ended {
            let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(context) else {
                ready!(this.deadline.as_mut().poll(context));
                return Poll::Ready(Some(Err(io::ErrorKind::TimedOut.into())));
            };
            this.deadline.as_mut().reset(Instant::now() + this.wait);
            // Trailers end a body, and are dropped.
            let frame = frame.transpose().map_err(io::Error::other)?;
            let part = frame.and_then(|frame| frame.into_data().ok());
            this.has_ended = part.is_none() || this.body.is_end_stream();
            let mut part = part.unwrap_or_default();
            if let Some(scrubber) = &mut this.scrubber {
                part = scrubber.feed(&part, this.has_ended);
            }
            if !part.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(part))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        if let Some((flight, receipts)) = self.receipt.take().filter(|_| self.has_ended) {
            receipts.lock().push(flight);
        }
    }
}
