//! The daemon as a process: its limits, log and signals.

use std::fs;
use std::io::{self, IsTerminal};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use ramet_protocol::status::Status;
use ramet_protocol::store_dir::StoreDir;
use ramet_protocol::{Error, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::service::Service;
use crate::state::inheritance::Inheritance;
use crate::state::{Daemon, Options};
use crate::{doors, succession};

/// How long the last responses may take to leave, once the store is closed.
const FAREWELL: Duration = Duration::from_secs(2);

/// More than all listeners have connections, so that no request waits for the thread of another.
/// They are started as they are needed.
const MAX_THREADS: usize = 32_768;

/// Runs the daemon until it is told to stop. `ready` is called once it answers requests, with a way to its status.
pub fn run(
    dir: StoreDir,
    options: Options,
    ready: impl FnOnce(&dyn Fn() -> Result<Status>) -> Result<()>,
) -> Result<()> {
    start_logging()?;
    raise_file_limit();
    let mut inheritance =
        match options.succession.clone().map(|next| succession::advance(&dir, next)).transpose()? {
            Some(Some(inheritance)) => inheritance,
            Some(None) => return Ok(()),
            // A daemon that restarts lets go of the store's lock for a moment, but never of its socket.
            None if dir.with_socket(|path| UnixStream::connect(path)).is_ok() => {
                return Err(ramet_store::Error::Locked(dir.path().into()).into());
            }
            None => Inheritance::default(),
        };
    #[cfg(target_env = "gnu")]
    tune_allocator();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_name("ramet-net")
        .max_blocking_threads(MAX_THREADS)
        .build()?;
    let outcome = runtime.block_on(async {
        let mut signals = Signals::listen()?;
        let daemon = Daemon::start(dir, &options, &mut inheritance)?;
        let served = serve(&daemon, options, &mut signals, ready).await;
        // If `serve` failed before it could stop the daemon, the mounts must still go.
        let stopped = daemon.stop().await;
        let _ = fs::remove_file(daemon.dir.pid_file());
        served.and(stopped.map(drop))
    });
    // An upload whose client has stalled must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

async fn serve(
    daemon: &Arc<Daemon>,
    options: Options,
    signals: &mut Signals,
    ready: impl FnOnce(&dyn Fn() -> Result<Status>) -> Result<()>,
) -> Result<()> {
    doors::open(daemon, options.listeners).await?;
    let server = doors::serve_socket(daemon)?;
    // A full disk must not keep the daemon from starting: it is the way to free space.
    if let Err(error) = fs::write(daemon.dir.pid_file(), format!("{}\n", std::process::id())) {
        tracing::warn!(%error, "cannot write the pid file");
    }
    // The directory that the daemon was started in stays free to unmount.
    std::env::set_current_dir("/")?;
    tracing::info!(store = %daemon.dir.path().display(), version = env!("CARGO_PKG_VERSION"), "ready");
    ready(&|| Service::for_owner(daemon).status())?;

    tokio::select! {
        () = daemon.stopped.cancelled() => {}
        () = signals.next() => tokio::select! {
            _ = daemon.stop() => {}
            () = signals.next() => {
                tracing::warn!("a second signal: ending at once; the next start recovers all that was synced");
                std::process::exit(1);
            }
        }
    }
    let _ = tokio::time::timeout(FAREWELL, server).await;
    Ok(())
}

fn start_logging() -> Result<()> {
    // fuser takes the end of a guest's mount for a request that is cut short.
    let usual = "info,fuser=error,fuser::request=off";
    let wanted = std::env::var("RAMET_LOG").unwrap_or_else(|_| usual.to_owned());
    // s3s logs the signature that a refused request should have had, so no directive may turn it on.
    let directives = wanted.split(',').filter(|directive| !directive.contains("s3s"));
    let filter = EnvFilter::try_new(directives.chain(["s3s=off"]).collect::<Vec<_>>().join(","))
        .map_err(|error| {
            Error::misuse(format!("RAMET_LOG={wanted} is not a log filter: {error}"))
                .hint("try RAMET_LOG=debug")
        })?;
    let colour = io::stderr().is_terminal();
    let logger =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_ansi(colour);
    // Reporting that the log cannot be written would panic, on a full disk of all times.
    logger.log_internal_errors(false).init();
    Ok(())
}

/// Segments, mounts and clients each take descriptors, and the usual soft limit is only 1,024.
fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Each FUSE worker has a zeroed buffer of 16 MiB, and uses one of them. Fresh from the kernel, the
/// rest costs nothing. But once glibc has freed such a buffer, it serves the next from its heaps and
/// clears them, so each mount and each running guest would hold 64 MiB.
#[cfg(target_env = "gnu")]
fn tune_allocator() {
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 12 << 20), (libc::M_TRIM_THRESHOLD, 12 << 20)]
    {
        // SAFETY: it takes two integers, and no other thread runs yet.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// The signals that ask the daemon to stop.
struct Signals([Signal; 3]);

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
