//! The daemon: one store, and everything that serves it.
//!
//! - The store's lock is taken first, so only its holder touches the socket, the settings and the mounts.
//! - The daemon never touches a path under one of its own mounts: it would wait for itself.
//! - Stopping ends the sources of writes first, and closes the store last.

mod egress;
pub mod metrics;
pub mod mounts;
mod nbd;
pub mod process;
pub mod remote;
pub mod s3;
pub mod settings;
mod upstream;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use ramet_egress::Egress;
use ramet_fs::Workspaces;
use ramet_gateway::Keys;
use ramet_vmm::machine::Machines;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use self::mounts::Mounts;
use self::nbd::Nbd;
use self::remote::Publisher;
use self::s3::S3;
use self::settings::SettingsFile;
use crate::error::{Error, Result};
use crate::store_dir::StoreDir;

/// The flags of `serve`. Each is saved in the store, and holds for later starts.
#[derive(clap::Args)]
pub struct Options {
    /// Mount the whole store here, as DIR/VOLUME/REF [default: ~/mnt/ramet, or STORE.mnt for another store]
    #[arg(long, value_name = "DIR")]
    mount: Option<PathBuf>,
    /// Do not mount the whole store
    #[arg(long, conflicts_with = "mount")]
    no_mount: bool,
    #[command(flatten)]
    s3: s3::Options,
    #[command(flatten)]
    metrics: metrics::Options,
    /// Serve NBD on this Unix socket [default: nbd.sock in the store]
    #[arg(long, value_name = "SOCKET")]
    nbd: Option<PathBuf>,
}

/// What the API's handlers share.
pub struct Daemon {
    pub dir: StoreDir,
    pub workspaces: Arc<Workspaces>,
    pub settings: Arc<SettingsFile>,
    pub egress: Arc<Egress>,
    pub mounts: Mounts,
    pub s3: S3,
    pub nbd: Nbd,
    pub machines: Arc<Machines>,
    publisher: Publisher,
    pub metrics_url: OnceLock<String>,
    pub started: SystemTime,
    /// Cancelled once `stop` has done its work.
    pub stopped: CancellationToken,
    outcome: OnceCell<Result<()>>,
}

impl Daemon {
    /// Opens the store, and brings back what its settings name.
    async fn start(dir: StoreDir, options: Options) -> Result<Arc<Self>> {
        dir.create()?;
        let workspaces = Workspaces::open_dir(dir.path())?;
        let settings = Arc::new(SettingsFile::load(dir.settings())?);
        let egress = egress::open(&dir, &workspaces)?;
        let publisher = Publisher::start(&workspaces, &settings)?;
        upstream::restore(&workspaces, &settings);
        let s3 =
            S3::start(&workspaces, Keys::open(dir.path())?, &egress, &settings, options.s3).await?;
        let nbd = Nbd::start(&dir, &workspaces, &settings, options.nbd.as_deref())?;
        let machines = Machines::new(
            workspaces.clone(),
            egress.clone(),
            dir.path().canonicalize()?.join("machines"),
        )?;
        let mounts = Mounts::new(&dir, &workspaces, &settings)?;
        mounts.restore(options.mount.as_deref(), options.no_mount)?;
        let daemon = Arc::new(Self {
            dir,
            workspaces,
            settings,
            egress,
            mounts,
            s3,
            nbd,
            machines,
            publisher,
            metrics_url: OnceLock::new(),
            started: SystemTime::now(),
            stopped: CancellationToken::new(),
            outcome: OnceCell::new(),
        });
        metrics::listen(&daemon, &options.metrics).await?;
        Ok(daemon)
    }

    /// Runs `work`, which may wait for the disk, off the threads that serve the network.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let daemon = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&daemon))
            .await
            .map_err(|error| Error::new("internal", error))?
    }

    /// Stops serving and makes everything durable. Every caller gets the outcome of the first.
    pub async fn stop(self: &Arc<Self>) -> Result<()> {
        let outcome = self.outcome.get_or_init(|| self.close()).await.clone();
        self.stopped.cancel();
        outcome
    }

    async fn close(self: &Arc<Self>) -> Result<()> {
        tracing::info!("stopping");
        crate::bucket::begin_to_stop();
        // From here on, a new command waits for the store's lock and starts the next daemon.
        let _ = std::fs::remove_file(self.dir.socket());
        self.s3.stop().await;
        self.blocking(|daemon| {
            daemon.machines.close();
            daemon.nbd.close();
            daemon.mounts.close();
            if let Err(error) = daemon.egress.log.save() {
                tracing::warn!(%error, "the access log is lost");
            }
            daemon.publisher.close(&daemon.workspaces);
            Ok(daemon.workspaces.close()?)
        })
        .await
    }
}
