//! A body that breaks off when the key that it travels under ends.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::body::{Body, Frame, SizeHint};

use super::Failure;

/// See [`cut_short`].
pub struct Cut<B> {
    body: B,
    /// `None` once it has resolved.
    end: parking_lot::Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>,
}

/// The same body, which fails as soon as `end` resolves.
pub fn cut_short<B>(body: B, end: impl Future<Output = ()> + Send + 'static) -> Cut<B> {
    Cut { body, end: Some(Box::pin(end) as Pin<Box<_>>).into() }
}

impl<B: Body<Error: Into<Failure>> + Unpin> Body for Cut<B> {
    type Data = B::Data;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<B::Data>, Failure>>> {
        let end = self.end.get_mut();
        end.take_if(|end| end.as_mut().poll(context).is_ready());
        if end.is_none() {
            return Poll::Ready(Some(Err(
                io::Error::other("the key is revoked or has expired").into()
            )));
        }
        Pin::new(&mut self.body).poll_frame(context).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
