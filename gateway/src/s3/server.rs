//! The S3 listener.

use std::sync::Arc;
use std::time::Duration;

use ramet_fs::Workspaces;
use ramet_fs::bucket::Uploads;
use ramet_store::descriptor_share;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::front::Front;
use super::{Config, Keyring};
use crate::Result;
use crate::door::Door;

const MAX_CONNECTIONS: usize = 2048;
const EXPIRY_PERIOD: Duration = Duration::from_secs(600);

/// A running S3 gateway. Dropping it stops it too, without waiting.
pub struct Server {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Server {
    /// Serves `workspaces` to the holders of the keys on `keyring`.
    pub fn start(
        listener: TcpListener,
        workspaces: Arc<Workspaces>,
        keyring: Arc<dyn Keyring>,
        config: Config,
    ) -> Result<Self> {
        let front = Front::new(workspaces.clone(), keyring, &config)?;
        let (stop, stopping) = oneshot::channel();
        let connections = descriptor_share(4, MAX_CONNECTIONS);
        // A client that cuts its body short still gets its error, and no request is dropped half done.
        let door = Door {
            connections,
            patience: config.patience,
            half_close: true,
            tls: config.tls,
            gate: config.gate,
        };
        let task = tokio::spawn(async move {
            tokio::select! {
                () = door.serve(listener, front, stopping) => {}
                () = expire_uploads(workspaces, config.upload_lifetime) => {}
            }
        });
        Ok(Self { stop, task })
    }

    /// Stops, and waits until no connection is left.
    pub async fn stop(self) {
        drop(self.stop);
        if let Err(error) = self.task.await {
            tracing::error!(%error, "the S3 listener failed");
        }
    }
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
