//! A socket's two directions, as bodies of HTTP.

use axum::body::Body;
use futures::{StreamExt, TryStreamExt};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::io::{ReaderStream, StreamReader};
use tokio_util::task::AbortOnDropHandle;

const CHUNK_BYTES: usize = 128 << 10;

pub fn send_from(socket: OwnedReadHalf) -> Body {
    Body::from_stream(ReaderStream::with_capacity(socket, CHUNK_BYTES))
}

pub async fn receive_into(body: Body, mut socket: OwnedWriteHalf) -> std::io::Result<u64> {
    let mut body = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    tokio::io::copy_buf(&mut body, &mut socket).await
}

/// Joins a request's body to a socket, for as long as the answer's body, which it returns, is wanted.
pub fn splice(body: Body, socket: UnixStream) -> Body {
    let (from, to) = socket.into_split();
    let receiving = AbortOnDropHandle::new(tokio::spawn(receive_into(body, to)));
    Body::from_stream(send_from(from).into_data_stream().inspect(move |_| _ = &receiving))
}
