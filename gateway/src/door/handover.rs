//! A connection that leaves HTTP, as for a WebSocket.

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

type Parts = (Box<dyn Io>, BoxFuture<'static, ()>);

/// In the extensions of a response that switches protocols: what the client is then joined to.
#[derive(Clone)]
pub struct Handover(Arc<Mutex<Option<Parts>>>);

impl Handover {
    /// The two are parted when `end` resolves.
    pub fn new(
        peer: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        end: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        Self(Arc::new(Mutex::new(Some((Box::new(peer), Box::pin(end))))))
    }

    /// `early` is what the client has sent after its request.
    pub(super) async fn join(self, mut client: impl AsyncRead + AsyncWrite + Unpin, early: &[u8]) {
        let Some((mut peer, end)) = self.0.lock().take() else { return };
        let carry = async {
            peer.write_all(early).await?;
            tokio::io::copy_bidirectional(&mut client, &mut peer).await
        };
        tokio::select! {
            _ = carry => {}
            () = end => {}
        }
    }
}
