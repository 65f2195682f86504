//! The listener and its connections.
//!
//! - Connections are bounded in number, and each wait on a client has a deadline.
//! - Stopping lets requests in flight finish for a few seconds, and then cuts them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use ramet_fs::Workspaces;
use ramet_fs::bucket::Uploads;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Config;
use super::front::Front;
use crate::{Error, Keys, Result};

const MAX_CONNECTIONS: usize = 2048;
/// Bounds a request's headers, and what a connection buffers each way.
const BUFFER_BYTES: usize = 128 << 10;
const GRACE: Duration = Duration::from_secs(3);
const EXPIRY_PERIOD: Duration = Duration::from_secs(600);

/// A running S3 gateway. Dropping it stops it too, without waiting.
pub struct Server {
    address: SocketAddr,
    url: String,
    warning: Option<String>,
    stop: watch::Sender<()>,
    task: JoinHandle<()>,
}

impl Server {
    /// Listens, and serves every volume of `workspaces` to the holders of `keys`.
    pub async fn start(
        workspaces: Arc<Workspaces>,
        keys: Arc<Keys>,
        config: Config,
    ) -> Result<Self> {
        let tls = config.tls.as_ref().map(super::Tls::acceptor).transpose()?;
        let front = Front::new(workspaces.clone(), keys, &config)?;
        let (listener, address) =
            listen(config.address).map_err(|error| Error::Listen(config.address, error))?;
        let url = config.url(address)?;
        let warning = config.warning().inspect(|warning| tracing::warn!("{warning}"));
        let (stop, stopping) = watch::channel(());
        let door = Arc::new(Door { front, tls, patience: config.patience, stopping });
        let task = tokio::spawn(async move {
            tokio::select! {
                () = door.accept(listener) => {}
                () = expire_uploads(workspaces, config.upload_lifetime) => {}
            }
        });
        Ok(Self { address, url, warning, stop, task })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The endpoint to give to clients, with no trailing slash.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// What is unsafe about its settings.
    pub fn warning(&self) -> Option<String> {
        self.warning.clone()
    }

    /// Stops, and waits until no connection is left.
    pub async fn stop(self) {
        drop(self.stop);
        if let Err(error) = self.task.await {
            tracing::error!(%error, "the S3 listener failed");
        }
    }
}

fn listen(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(1024)?, bound))
}

async fn expire_uploads(workspaces: Arc<Workspaces>, lifetime: Duration) {
    loop {
        sleep(lifetime.min(EXPIRY_PERIOD)).await;
        for volume in workspaces.store().open_volumes() {
            let (workspaces, name) = (workspaces.clone(), volume.name().to_owned());
            let expire = move || Uploads::expire(&workspaces, &volume, lifetime);
            match tokio::task::spawn_blocking(expire).await {
                Ok(Ok(count @ 1..)) => {
                    tracing::info!(volume = name, count, "freed abandoned uploads")
                }
                Ok(Err(error)) => {
                    tracing::warn!(volume = name, %error, "cannot free abandoned uploads")
                }
                _ => {}
            }
        }
    }
}

struct Door {
    front: Front,
    tls: Option<TlsAcceptor>,
    patience: Duration,
    /// Closes when the server is to stop.
    stopping: watch::Receiver<()>,
}

impl Door {
    async fn stopped(&self) {
        let _ = self.stopping.clone().changed().await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(self.clone().greet(stream))),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept an S3 connection");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
                Some(_) = connections.join_next() => {}
                () = self.stopped() => break,
            }
        }
        drop(listener);
        let _ = timeout(GRACE, async { while connections.join_next().await.is_some() {} }).await;
        connections.shutdown().await;
    }

    async fn greet(self: Arc<Self>, stream: TcpStream) {
        // The kernel drops a peer that takes none of a response for this long, which unpins what it was reading.
        let stall_ms = u32::try_from((self.patience * 10).as_millis()).unwrap_or(u32::MAX);
        let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, stall_ms);
        let _ = stream.set_nodelay(true);
        match &self.tls {
            None => self.serve(stream).await,
            Some(tls) => match timeout(self.patience, tls.accept(stream)).await {
                Ok(Ok(stream)) => self.serve(stream).await,
                _ => tracing::debug!("a TLS handshake failed"),
            },
        }
    }

    async fn serve(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin) {
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(self.front.answer(request).await) });
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.patience)
            .max_buf_size(BUFFER_BYTES)
            .max_headers(256)
            // A client that cuts its body short still gets its error, and no request is dropped half done.
            .half_close(true)
            .serve_connection(TokioIo::new(&mut stream), service);
        tokio::select! {
            _ = &mut connection => {}
            () = self.stopped() => {
                std::pin::Pin::new(&mut connection).graceful_shutdown();
                let _ = connection.await;
                return;
            }
        }
        drop(connection);
        // Closing with unread input resets the connection, and the client would never see why it was refused.
        let linger = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(GRACE, linger).await;
    }
}
