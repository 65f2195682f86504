//! Makes an asynchronous stream of a channel that blocks, with a thread for each direction.
//!
//! A flush ends only when the channel has taken every byte.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker, ready};
use std::thread;

use bytes::Bytes;
use futures::stream;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use super::Slot;

/// The most that is sent at once, and that waits meanwhile.
const BATCH_BYTES: usize = 128 << 10;

/// What a guest sends.
pub enum Piece {
    /// Its next bytes.
    Bytes(Vec<u8>),
    /// It has no more, and still listens.
    Shut,
}

/// One connection of a guest, as its channel carries it.
pub trait Pipe: Send + Sync + 'static {
    /// Tells the guest that the connection is taken. It is called first.
    fn accept(&self) -> io::Result<()>;
    /// `None` once the guest's program has left.
    fn receive(&self) -> Option<Piece>;
    /// When this returns, any later snapshot of the guest holds `bytes`.
    fn send(&self, bytes: &[u8]) -> io::Result<()>;
    /// Ends the connection, and any wait in `receive`.
    fn close(&self);
}

#[derive(Default)]
struct Outbox {
    state: Mutex<State>,
    filled: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    is_sending: bool,
    is_closed: bool,
    has_failed: bool,
    waker: Option<Waker>,
}

struct Writer(Arc<Outbox>);

pub fn bridge(
    pipe: impl Pipe,
    slot: Slot,
) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin> {
    // The threads keep the slot, so that a guest that does not read cannot pile them up.
    let held = Arc::new((pipe, slot.clone()));
    let writer = Writer(Arc::default());
    let (sending, outbox) = (held.clone(), writer.0.clone());
    thread::Builder::new().name("egress-send".into()).spawn(move || outbox.drain(&sending.0))?;

    let (sender, mut receiver) = mpsc::channel(1);
    thread::Builder::new().name("egress-receive".into()).spawn(move || {
        let parts = std::iter::from_fn(|| held.0.receive());
        // What comes after the proxy has hung up is dropped, so that the guest gets to read why.
        parts.for_each(|part| _ = sender.blocking_send(part));
        held.1.has_left.store(true, Ordering::Relaxed);
    })?;
    let mut is_shut = false;
    let reader = StreamReader::new(stream::poll_fn(move |context| {
        while !(is_shut && slot.passes_half_close.load(Ordering::Relaxed)) {
            match ready!(receiver.poll_recv(context)) {
                Some(Piece::Bytes(bytes)) => {
                    return Poll::Ready(Some(io::Result::Ok(Bytes::from(bytes))));
                }
                Some(Piece::Shut) => is_shut = true,
                None => break,
            }
        }
        Poll::Ready(None)
    }));
    Ok(tokio::io::join(reader, writer))
}

impl Outbox {
    fn drain(&self, pipe: &impl Pipe) {
        let (mut batch, mut sent) = (Vec::new(), pipe.accept());
        let mut state = self.state.lock();
        loop {
            (state.is_sending, state.has_failed) = (false, sent.is_err());
            if state.waiting.is_empty() || state.has_failed {
                state.wake();
            }
            let is_idle = |state: &mut State| state.waiting.is_empty() && !state.is_closed;
            self.filled.wait_while(&mut state, |state| is_idle(state) && !state.has_failed);
            if state.waiting.is_empty() || state.has_failed {
                break;
            }
            batch.clear();
            std::mem::swap(&mut batch, &mut state.waiting);
            state.is_sending = true;
            state.wake();
            sent = MutexGuard::unlocked(&mut state, || pipe.send(&batch));
        }
        drop(state);
        pipe.close();
    }
}

impl State {
    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl Writer {
    fn close(&self) {
        self.0.state.lock().is_closed = true;
        self.0.filled.notify_one();
    }

    fn poll_until(
        &self,
        context: &Context,
        is_ready: impl FnOnce(&State) -> bool,
    ) -> Poll<io::Result<MutexGuard<'_, State>>> {
        let mut state = self.0.state.lock();
        if state.has_failed {
            Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()))
        } else if is_ready(&state) {
            Poll::Ready(Ok(state))
        } else {
            state.waker = Some(context.waker().clone());
            Poll::Pending
        }
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_until(context, |state| state.waiting.len() < BATCH_BYTES).map_ok(|mut state| {
            let taken = bytes.len().min(BATCH_BYTES - state.waiting.len());
            state.waiting.extend_from_slice(&bytes[..taken]);
            self.0.filled.notify_one();
            taken
        })
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll_until(context, |state| state.waiting.is_empty() && !state.is_sending).map_ok(drop)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        // The guest gets no half of a connection: a server that has said all has ended it.
        self.as_mut().poll_flush(context).map_ok(|()| self.close())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.close();
    }
}
