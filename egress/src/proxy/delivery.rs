//! Learns when a reply has reached the guest.
//!
//! An effect counts as seen only then. Were it earlier, a checkpoint could hold the mark and not
//! the reply, and its restored guest would be free to try again.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Guest;
use crate::ledger::Flight;

/// The effects whose whole replies the server has taken, and has yet to flush.
pub type Receipts = Mutex<Vec<Flight>>;

/// The stream under an HTTP server, which flushes it only when its own buffer is empty.
pub struct Watched<S> {
    stream: S,
    guest: Arc<Guest>,
    receipts: Arc<Receipts>,
}

impl<S> Watched<S> {
    pub fn new(stream: S, guest: Arc<Guest>, receipts: Arc<Receipts>) -> Self {
        Self { stream, guest, receipts }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        // A guest that has its reply may hang up before the flush reports, which wakes this.
        if !self.receipts.lock().is_empty() {
            return Poll::Pending;
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        for flight in self.receipts.lock().drain(..) {
            self.guest.land(flight);
            context.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
