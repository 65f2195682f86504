//! One request on one connection, for code that blocks. The connection moves only while someone waits on it.

use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 128 << 10;

pub type Body = BoxBody<Bytes, io::Error>;

pub fn whole(bytes: &[u8]) -> Body {
    Full::new(Bytes::copy_from_slice(bytes)).map_err(io::Error::other).boxed()
}

/// A connection, before its request.
pub struct Connection {
    runtime: Runtime,
    sender: hyper::client::conn::http1::SendRequest<Body>,
}

impl Connection {
    pub fn open<S: AsyncRead + AsyncWrite + Send + Unpin + 'static>(
        connect: impl Future<Output = io::Result<S>>,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let sender = runtime.block_on(async {
            let handshake = hyper::client::conn::http1::handshake(TokioIo::new(connect.await?));
            let (sender, connection) = handshake.await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            Ok::<_, io::Error>(sender)
        })?;
        Ok(Self { runtime, sender })
    }

    /// Returns once the response has begun. The request's body goes on being sent while that is read.
    pub fn send(mut self, request: http::Request<Body>) -> io::Result<Response> {
        let response =
            self.runtime.block_on(self.sender.send_request(request)).map_err(with_cause)?;
        Ok(Response {
            status: response.status(),
            body: response.into_body(),
            chunk: Bytes::new(),
            connection: self,
        })
    }
}

/// The library's own message does not say what the connection did.
fn with_cause(error: hyper::Error) -> io::Error {
    io::Error::other(
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string),
    )
}

/// A response's status, and its body to read.
pub struct Response {
    pub status: http::StatusCode,
    body: Incoming,
    chunk: Bytes,
    connection: Connection,
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let Some(frame) = self.connection.runtime.block_on(self.body.frame()) else {
                return Ok(0);
            };
            self.chunk = frame.map_err(with_cause)?.into_data().unwrap_or_default();
        }
        (&mut self.chunk).reader().read(buffer)
    }
}

/// Writes a request's body, from another thread than its connection's. Only `finish` ends it, so a
/// dropped one never looks complete.
pub struct Chunks {
    /// `None` is the end.
    sender: mpsc::Sender<Option<Bytes>>,
    pending: Vec<u8>,
}

impl Chunks {
    pub fn new() -> (Self, Body) {
        let (sender, mut receiver) = mpsc::channel::<Option<Bytes>>(2);
        let frames = futures::stream::poll_fn(move |context| {
            receiver.poll_recv(context).map(|next| match next {
                Some(chunk) => chunk.map(|chunk| Ok(Frame::data(chunk))),
                None => Some(Err(io::Error::other("the request broke off"))),
            })
        });
        (Self { sender, pending: Vec::new() }, StreamBody::new(frames).boxed())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.flush().and_then(|()| self.send(None))
    }

    /// Whether the daemon stopped listening, as it does when it has refused the request.
    pub fn was_cut_off(&self) -> bool {
        self.sender.is_closed()
    }

    fn send(&self, chunk: Option<Bytes>) -> io::Result<()> {
        self.sender.blocking_send(chunk).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() >= CHUNK_BYTES {
            self.flush()?;
        }
        self.pending.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let chunk = std::mem::take(&mut self.pending);
        if chunk.is_empty() { Ok(()) } else { self.send(Some(chunk.into())) }
    }
}
