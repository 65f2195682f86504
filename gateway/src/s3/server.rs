//! The S3 listener.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ramet_fs::Workspaces;
use ramet_fs::bucket::Uploads;
use ramet_store::descriptor_share;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::Config;
use super::front::Front;
use crate::door::Door;
use crate::{Error, Keys, Result};

const MAX_CONNECTIONS: usize = 2048;
const EXPIRY_PERIOD: Duration = Duration::from_secs(600);

/// A running S3 gateway. Dropping it stops it too, without waiting.
pub struct Server {
    address: SocketAddr,
    url: String,
    warning: Option<String>,
    stop: oneshot::Sender<()>,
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
        let (stop, stopping) = oneshot::channel();
        let connections = descriptor_share(4, MAX_CONNECTIONS);
        // A client that cuts its body short still gets its error, and no request is dropped half done.
        let door = Door { connections, patience: config.patience, half_close: true, tls };
        let task = tokio::spawn(async move {
            tokio::select! {
                () = door.serve(listener, front, stopping) => {}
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
