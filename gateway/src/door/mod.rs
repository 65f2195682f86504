//! An HTTP listener whose clients cannot use up the daemon.
//!
//! - Connections are bounded in number. At the bound, the one that has been idle longest makes way
//!   for a new one, and each that is answered is closed.
//! - Each wait for a handshake or for a request's head has a deadline.
//! - Stopping lets requests in flight finish for a few seconds, and then cuts them.

mod address;
mod cut;
mod gate;
mod handover;
mod tls;

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::header::{CONNECTION, EXPECT, HeaderValue};
use http::{Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

pub use self::address::{listen, public_url};
pub use self::cut::{Cut, cut_short};
pub use self::gate::Gate;
use self::gate::Pass;
pub use self::handover::Handover;
pub use self::tls::{Certificate, Tls};

/// Bounds a request's headers, and what a connection buffers each way.
const BUFFER_BYTES: usize = 128 << 10;
const GRACE: Duration = Duration::from_secs(3);
/// A connection that has been idle for less may be about to send a request.
const IDLE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(50);

/// Where connections come from.
pub trait Listener: Send + Sync {
    /// One of them.
    type Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static;
    /// The next, whose peer may take none of a response for `stall`, where the kernel can see to that.
    fn next(&self, stall: Duration) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

impl Listener for TcpListener {
    type Stream = TcpStream;

    async fn next(&self, stall: Duration) -> io::Result<TcpStream> {
        let (stream, _) = self.accept().await?;
        let stall_ms = u32::try_from(stall.as_millis()).unwrap_or(u32::MAX);
        let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, stall_ms);
        // A peer that has vanished is noticed even while neither side has anything to say.
        let _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
        let _ = rustix::net::sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60));
        let _ = stream.set_nodelay(true);
        Ok(stream)
    }
}

impl Listener for UnixListener {
    type Stream = UnixStream;

    async fn next(&self, _: Duration) -> io::Result<UnixStream> {
        Ok(self.accept().await?.0)
    }
}

/// Answers requests.
pub trait Answer: Send + Sync + 'static {
    /// A response's body.
    type Body: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
        + Send
        + 'static;
    /// Answers one.
    fn answer(
        &self,
        request: Request<Incoming>,
    ) -> impl Future<Output = Response<Self::Body>> + Send;
}

/// In the extensions of a request that has taken one of the last free connections. Whoever refuses
/// most such requests keeps those connections for the rest.
#[derive(Clone, Copy)]
pub struct Crowded;

/// What a listener allows its clients.
pub struct Door {
    /// The most that are open at once: see [`ramet_store::descriptor_share`].
    pub connections: usize,
    /// How long a client may take over a handshake, or until a request's head is whole. A TCP peer
    /// that takes none of a response is dropped after ten times as long.
    pub patience: Duration,
    /// Whether a request goes on when its client has closed its side. If not, its answer is dropped.
    pub half_close: bool,
    /// Serve HTTPS, not HTTP.
    pub tls: Option<TlsAcceptor>,
    /// Pauses it.
    pub gate: Arc<Gate>,
}

struct Room<A> {
    door: Door,
    answer: A,
    open: AtomicUsize,
    busy: Arc<AtomicUsize>,
}

/// One connection.
struct Seat {
    /// `None` from a request's head to the end of its response.
    idle_since: Mutex<Option<Instant>>,
    leave: Notify,
    pass: Pass,
}

/// A request in flight.
struct Busy(Arc<Seat>, Arc<AtomicUsize>);

impl Drop for Busy {
    fn drop(&mut self) {
        *self.0.idle_since.lock() = Some(Instant::now());
        self.1.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Door {
    /// Serves until `stop`, and returns when no connection is left.
    pub async fn serve(self, listener: impl Listener, answer: impl Answer, stop: impl Future) {
        let room =
            Arc::new(Room { door: self, answer, open: AtomicUsize::new(0), busy: Arc::default() });
        // A seat that has been told to leave is in `tasks` alone.
        let (mut tasks, mut seats) = (JoinSet::new(), HashMap::new());
        let (mut waiting, mut stop) = (None, pin!(stop));
        let (gate, mut accepting) = (&room.door.gate, None);
        let mut changes = gate.watch();
        loop {
            let is_shut = *changes.borrow_and_update();
            if let Some(stream) = waiting.take_if(|_| tasks.len() < room.door.connections) {
                let idle_since = Mutex::new(Some(Instant::now()));
                let seat = Arc::new(Seat { idle_since, leave: Notify::new(), pass: gate.enter() });
                seats.insert(tasks.spawn(room.clone().greet(stream, seat.clone())).id(), seat);
            } else if waiting.is_some() {
                let idle =
                    seats.iter().filter_map(|(id, seat)| Some(((*seat.idle_since.lock())?, *id)));
                let longest = idle
                    .min_by_key(|(since, _)| *since)
                    .filter(|(since, _)| since.elapsed() >= IDLE);
                if let Some(seat) = longest.and_then(|(_, id)| seats.remove(&id)) {
                    seat.leave.notify_one();
                }
            }
            if is_shut {
                let is_idle = |seat: &Seat| {
                    seat.idle_since.lock().is_some_and(|since| since.elapsed() >= IDLE)
                };
                seats
                    .extract_if(|_, seat| is_idle(seat))
                    .for_each(|(_, seat)| seat.leave.notify_one());
                accepting.take_if(|_| waiting.is_none());
            } else {
                accepting.get_or_insert_with(|| gate.enter());
            }
            room.open.store(tasks.len(), Ordering::Relaxed);
            tokio::select! {
                accepted = listener.next(room.door.patience * 10), if waiting.is_none() && !is_shut => match accepted {
                    Ok(stream) => waiting = Some(stream),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(4 * RETRY).await;
                    }
                },
                Some(ended) = tasks.join_next_with_id() => {
                    seats.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                }
                () = sleep(RETRY), if waiting.is_some() || is_shut => {}
                _ = changes.changed() => {}
                _ = &mut stop => break,
            }
        }
        drop((listener, waiting));
        seats.values().for_each(|seat| seat.leave.notify_one());
        let _ = timeout(GRACE, async { while tasks.join_next().await.is_some() {} }).await;
        tasks.shutdown().await;
    }
}

impl<A: Answer> Room<A> {
    async fn greet(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin, seat: Arc<Seat>) {
        let Some(tls) = &self.door.tls else { return self.converse(stream, &seat).await };
        let greeted = tokio::select! {
            greeted = timeout(self.door.patience, tls.accept(stream)) => greeted,
            () = seat.leave.notified() => return,
        };
        match greeted {
            Ok(Ok(stream)) => self.converse(stream, &seat).await,
            _ => tracing::debug!("a TLS handshake failed"),
        }
    }

    async fn converse(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin, seat: &Arc<Seat>) {
        let handover = &Mutex::new(None);
        let service = service_fn(|mut request: Request<Incoming>| async move {
            *seat.idle_since.lock() = None;
            seat.pass.describe(format!("{} {}", request.method(), request.uri().path()));
            let (others, most) = (self.busy.fetch_add(1, Ordering::Relaxed), self.door.connections);
            let busy = Busy(seat.clone(), self.busy.clone());
            if others >= most - most / 8 {
                request.extensions_mut().insert(Crowded);
            }
            // hyper sends no 100 Continue for an empty body, after which the AWS CLI misreads the connection's next answer.
            let is_last = request.headers().contains_key(EXPECT) && request.body().is_end_stream();
            let mut response = self.answer.answer(request).await;
            *handover.lock() = response.extensions_mut().remove::<Handover>();
            if is_last || self.open.load(Ordering::Relaxed) >= most || self.door.gate.is_shut() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response.map(|body| until_dropped(body, busy)))
        });
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.door.patience)
            .max_buf_size(BUFFER_BYTES)
            .max_headers(256)
            .half_close(self.door.half_close)
            .serve_connection(TokioIo::new(&mut stream), service);
        tokio::select! {
            _ = &mut connection => {}
            () = seat.leave.notified() => {
                std::pin::Pin::new(&mut connection).graceful_shutdown();
                // That lets a request finish. One whose head is still not whole is cut.
                while timeout(GRACE, &mut connection).await.is_err()
                    && seat.idle_since.lock().is_none_or(|since| since.elapsed() < GRACE)
                {}
                return;
            }
        }
        let early = connection.into_parts().read_buf;
        let handover = handover.lock().take();
        if let Some(handover) = handover {
            *seat.idle_since.lock() = None;
            return tokio::select! {
                () = handover.join(stream, &early) => {}
                () = seat.leave.notified() => {}
            };
        }
        // Closing with unread input resets the connection, and the client would never see why it was refused.
        let linger = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(GRACE, linger).await;
    }
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The same body, which keeps its request in flight.
fn until_dropped<B>(body: B, busy: Busy) -> UnsyncBoxBody<B::Data, Failure>
where
    B: Body<Error: Into<Failure>> + Send + 'static,
{
    let holding = move |error: B::Error| {
        let _held = &busy;
        error.into()
    };
    body.map_err(holding).boxed_unsync()
}
