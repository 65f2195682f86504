//! What the daemon holds: one store, its settings, keys, mounts, listeners and audit log.
//!
//! - The store's lock is taken first, so only its holder touches the socket, the settings and the mounts.
//! - The daemon never touches a path under one of its own mounts: it would wait for itself.
//! - Stopping ends the sources of writes first, and closes the store last.

pub mod audit;
mod editing;
mod egress;
pub mod grant;
pub mod inheritance;
pub mod keys;
pub mod listeners;
pub mod metrics;
pub mod mounts;
mod nbd;
pub mod passes;
pub mod peers;
pub mod port_links;
mod records;
pub mod remote;
pub mod restart;
pub mod sandboxes;
pub mod settings;
mod sockets;
pub mod streams;
mod upstream;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use parking_lot::Mutex;
use ramet_egress::Egress;
use ramet_fs::Workspaces;
use ramet_protocol::store_dir::StoreDir;
use ramet_protocol::{Error, Result};
use ramet_vmm::machine::{Machines, Unsaved};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use self::audit::Audit;
use self::editing::Editing;
use self::inheritance::Inheritance;
use self::keys::Keys;
use self::listeners::Listeners;
use self::mounts::Mounts;
use self::nbd::Nbd;
use self::passes::Passes;
use self::peers::Peers;
use self::port_links::PortLinks;
use self::remote::Publisher;
use self::restart::Succession;
use self::sandboxes::Sandboxes;
use self::settings::SettingsFile;
use crate::cloud;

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
    pub(crate) listeners: listeners::Options,
    /// Serve NBD on this Unix socket [default: nbd.sock in the store]
    #[arg(long, value_name = "SOCKET")]
    nbd: Option<PathBuf>,
    /// The memory that running guests may have together; 0 goes back to all of the host's
    #[arg(long, value_name = "SIZE", value_parser = ramet_protocol::units::parse_size)]
    guest_memory: Option<u64>,
    /// Send guests' connections through the daemon's $HTTPS_PROXY, but for the hosts in $NO_PROXY
    #[arg(long)]
    use_proxy: bool,
    /// Connect guests directly again
    #[arg(long, conflicts_with = "use_proxy")]
    no_use_proxy: bool,
    #[arg(long, hide = true, value_parser = Succession::parse)]
    pub(crate) succession: Option<Succession>,
}

impl Options {
    /// Whether this process goes on from a daemon that has restarted.
    pub fn is_successor(&self) -> bool {
        self.succession.is_some()
    }
}

/// What all operations share.
pub struct Daemon {
    pub dir: StoreDir,
    pub workspaces: Arc<Workspaces>,
    pub settings: Arc<SettingsFile>,
    pub egress: Arc<Egress>,
    pub mounts: Mounts,
    pub keys: Arc<Keys>,
    pub port_links: PortLinks,
    pub sandboxes: Sandboxes,
    pub passes: Passes,
    pub editing: Editing,
    pub audit: Audit,
    pub listeners: Listeners,
    pub nbd: Nbd,
    pub machines: Arc<Machines>,
    pub peers: Arc<Peers>,
    publisher: Publisher,
    /// Resumes the machines that ran before a restart.
    waking: Mutex<Option<JoinHandle<()>>>,
    pub started: SystemTime,
    /// Why this binary serves on, and not the one that was to take over.
    pub restart_failure: Option<String>,
    /// Cancelled once `stop` has done its work.
    pub stopped: CancellationToken,
    outcome: OnceCell<Result<Vec<String>>>,
}

impl Daemon {
    /// Opens the store, and brings back what its settings name.
    pub fn start(dir: StoreDir, options: &Options, left: &mut Inheritance) -> Result<Arc<Self>> {
        dir.create()?;
        let workspaces = Workspaces::open_dir(dir.path())?;
        let settings = Arc::new(SettingsFile::load(dir.settings())?);
        settings.update(|saved| {
            saved.guest_memory_bytes =
                options.guest_memory.or(saved.guest_memory_bytes).filter(|bytes| *bytes > 0);
            saved.use_proxy = options.use_proxy || (saved.use_proxy && !options.no_use_proxy);
        })?;
        remote::reconnect(&workspaces, &settings)?;
        // Before any read, which may be of a direct fork.
        let peers = Peers::new(&workspaces, &settings);
        peers.connect();
        let held = left.mounts.drain(..).map(|mount| mount.hold(&workspaces));
        let inherited = held
            .filter_map(|held| held.inspect_err(|error| tracing::error!("{error}")).ok())
            .collect();
        // The end of a lease leaves its holder time to come back.
        left.leased
            .iter()
            .filter_map(|ids| ids.find(&workspaces))
            .for_each(|files| drop(files.lease()));
        let reservation = workspaces.reserve_locks();
        for locks in left.locks.drain(..) {
            locks.reserve(&workspaces).unwrap_or_else(|error| tracing::error!("{error}"));
        }
        left.failure.iter().for_each(|why| tracing::error!("the restart has failed: {why}"));
        let egress = egress::open(&dir, &workspaces, settings.get().use_proxy)?;
        let publisher = Publisher::start(&workspaces)?;
        upstream::restore(&workspaces, &settings);
        let keys = Keys::open(dir.path())?;
        let nbd = Nbd::start(&dir, &workspaces, &settings, options.nbd.as_deref())?;
        let machines = Machines::new(
            workspaces.clone(),
            egress.clone(),
            peers.clone(),
            dir.path().canonicalize()?.join("machines"),
            settings.get().guest_memory_bytes,
        )?;
        let mounts = Mounts::new(&dir, &workspaces, &settings)?;
        mounts.restore(options.mount.as_deref(), options.no_mount, inherited)?;
        let (own, ran) = (
            machines.clone(),
            Vec::from_iter(left.machines.iter().filter_map(|ids| ids.find(&workspaces))),
        );
        let wake = move || {
            own.wake(&ran);
            drop(reservation);
        };
        let waking = Mutex::new(Some(thread::Builder::new().spawn(wake)?));
        Ok(Arc::new(Self {
            waking,
            port_links: PortLinks::open(dir.path())?,
            sandboxes: Sandboxes::open(dir.path()),
            passes: Passes::open(dir.path())?,
            editing: Editing::default(),
            audit: Audit::new(dir.path()),
            listeners: Listeners::new(&workspaces, &settings, &peers, left),
            peers,
            dir,
            workspaces,
            settings,
            egress,
            mounts,
            keys,
            nbd,
            machines,
            publisher,
            started: SystemTime::now(),
            restart_failure: left.failure.take(),
            stopped: CancellationToken::new(),
            outcome: OnceCell::new(),
        }))
    }

    /// Reads all that [`Self::start`] would, and changes nothing that a mount shows.
    pub fn try_out(dir: &StoreDir, left: Inheritance) -> Result<()> {
        let workspaces = Workspaces::new(ramet_store::Store::open_dir(dir.path())?);
        let settings = SettingsFile::load(dir.settings())?;
        remote::reconnect(&workspaces, &settings)?;
        left.mounts.into_iter().try_for_each(|mount| mount.hold(&workspaces).map(drop))?;
        egress::open(dir, &workspaces, settings.get().use_proxy)?;
        listeners::certificate(&settings.get())?;
        Keys::open(dir.path())?;
        PortLinks::open(dir.path())?;
        Passes::open(dir.path()).map(drop)
    }

    /// Runs `work`, which may wait for the disk, off the threads that serve the network.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let daemon = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&daemon))
            .await
            .map_err(|error| Error::new("internal", error))?
    }

    /// Stops serving and makes everything durable. Every caller gets the outcome of the first: the volumes that
    /// are left to publish, or all that could not be saved.
    pub async fn stop(self: &Arc<Self>) -> Result<Vec<String>> {
        let close = async || {
            cloud::begin_to_stop();
            self.close(self.blocking(|daemon| Ok(daemon.machines.suspend_all())).await?).await
        };
        let outcome = self.outcome.get_or_init(close).await.clone();
        self.stopped.cancel();
        outcome
    }

    /// As [`Self::stop`], for a user who can hear a refusal: it goes on serving if a machine's memory does not fit.
    pub async fn stop_if_room(self: &Arc<Self>) -> Result<Vec<String>> {
        let suspend = |daemon: &Self| {
            cloud::begin_to_stop();
            daemon.machines.suspend_all_if_room().map_err(|unsaved| {
                cloud::go_on();
                let Unsaved { branch, error } = *unsaved;
                let why = format!(
                    "the daemon runs on, since it cannot save the memory of {branch}: {error}"
                );
                Error::new(error.code(), why).hint(format!(
                    "make room, or give that memory up with `ramet vm stop {branch}`"
                ))
            })
        };
        let close = async || Ok::<_, Error>(self.close(self.blocking(suspend).await?).await);
        let outcome = self.outcome.get_or_try_init(close).await?.clone();
        self.stopped.cancel();
        outcome
    }

    async fn close(self: &Arc<Self>, unsaved: Vec<Unsaved>) -> Result<Vec<String>> {
        tracing::info!("stopping");
        // From here on, a new command waits for the store's lock and starts the next daemon.
        let _ = std::fs::remove_file(self.dir.socket());
        self.listeners.stop().await;
        self.blocking(|daemon| {
            let mut failures: Vec<_> = (unsaved.into_iter())
                .map(|Unsaved { branch, error }| {
                    format!("the memory of {branch}, which will boot cold: {error}")
                })
                .collect();
            daemon.machines.close();
            daemon.nbd.close();
            daemon.mounts.close();
            if let Err(error) = daemon.egress.log.save() {
                failures.push(format!("the guests' access log: {error}"));
            }
            daemon.publisher.close(&daemon.workspaces);
            let mut unpublished = daemon.workspaces.store().open_volumes();
            unpublished.retain(|volume| !volume.publication().unpublished_refs.is_empty());
            unpublished.retain(|_| daemon.workspaces.store().remote().is_some());
            failures.extend(unpublished.iter().filter(|volume| volume.waits_for_remote()).map(
                |volume| {
                    format!(
                        "{} in the bucket: it is in this store, and the next start publishes it",
                        volume.name()
                    )
                },
            ));
            match daemon.workspaces.close() {
                Err(error) if failures.is_empty() => return Err(error.into()),
                closed => failures.extend(closed.err().map(|error| format!("the store: {error}"))),
            }
            if failures.is_empty() {
                return Ok(unpublished.iter().map(|volume| volume.name().to_owned()).collect());
            }
            let list = failures.join("\n  ");
            Err(Error::new("io", format!("the daemon has stopped, and could not save\n  {list}")))
        })
        .await
    }
}
