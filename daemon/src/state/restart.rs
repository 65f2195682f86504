//! Giving the process over to another binary, with its mounts and listeners.
//!
//! 1. The daemon brings its doors, machines and mounts to rest. Until then a failure lets everything go on.
//! 2. It becomes a *judge*, by an `exec` of its own binary: so it has let go of the store, and is still there to fall back on.
//! 3. The judge has the new binary make a *trial* start, which reads all and serves nothing.
//! 4. It becomes the new binary, or serves again itself.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use ramet_fs::{Files, LockReservation, fuse};
use ramet_protocol::store_dir::StoreDir;
use ramet_protocol::{Doing, Error, Result};
use ramet_vmm::machine::Unsaved;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::Daemon;
use super::inheritance::Inheritance;

/// How long requests may take to end. New ones wait meanwhile.
const DRAIN: Duration = Duration::from_secs(10);
/// How long the answer to the restart's own request may take to leave.
const FAREWELL: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(5);

/// The value of a hidden flag of `serve`. Later releases must read it.
#[derive(Clone, Deserialize, Serialize)]
pub struct Succession {
    /// The descriptor of the [`Inheritance`].
    pub file: RawFd,
    pub stage: Stage,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Judge(PathBuf),
    Trial,
    Serve,
}

impl Succession {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    pub fn command(&self, program: &Path, dir: &StoreDir) -> io::Result<Command> {
        let mut command = Command::new(program);
        command.arg("--store").arg(dir.path()).args([
            "serve",
            "--succession",
            &serde_json::to_string(self)?,
        ]);
        Ok(command)
    }
}

fn busy(why: impl std::fmt::Display) -> Error {
    Error::new("busy", why).hint("try again once that has ended, or cut it off with --force")
}

impl Daemon {
    /// Returns once all is at rest. The process is replaced a moment later.
    pub async fn restart(self: &Arc<Self>, program: PathBuf, force: bool) -> Result<()> {
        let (daemon, (answer, answered)) = (self.clone(), oneshot::channel());
        let leave = move |daemon: &Self| {
            daemon.waking.lock().take().map(JoinHandle::join);
            let reservation = daemon.workspaces.reserve_locks();
            let (ran, paused) = match daemon.come_to_rest(&program, force) {
                Ok(rest) => rest,
                Err(error) => return Ok(answer.send(Err(error)).is_ok()),
            };
            let _ = answer.send(Ok(()));
            daemon.drain(0, Instant::now() + FAREWELL);
            let Err(error) = daemon.leave(program, &ran, &reservation, paused);
            tracing::error!(
                "cannot restart, nor go on; the next start recovers all that was written: {error}"
            );
            std::process::exit(1)
        };
        // It takes the turn of a stop, and in a task of its own, which no client can cut short.
        tokio::spawn(async move {
            daemon.outcome.get_or_try_init(async || Err(daemon.blocking(leave).await)).await.is_ok()
        });
        answered.await.map_err(|_| Error::new("stopped", "the daemon is stopping"))?
    }

    fn come_to_rest(&self, program: &Path, force: bool) -> Result<(Vec<Files>, fuse::Paused)> {
        self.mounts.require_outside(program).map_err(|error| error.hint("install it elsewhere"))?;
        let (gate, mut ran) = (&self.listeners.gate, Vec::new());
        let mut rest = || {
            // Most of it, before anybody waits.
            self.workspaces.store().flush()?;
            gate.set_shut(true);
            let mut left = self.drain(1, Instant::now() + DRAIN);
            left.retain(|request| request != "POST /v1/restart");
            left.extend((self.nbd.clients() > 0).then(|| "a client of NBD".into()));
            if !force && !left.is_empty() {
                return Err(busy(format_args!(
                    "it would cut off {}",
                    left[..left.len().min(5)].join(", ")
                )));
            }
            ran = self.machines.running();
            if let Some(Unsaved { branch, error }) = self.machines.suspend_all().pop() {
                return Err(Error::new(
                    error.code(),
                    format!("the memory of {branch} cannot be saved: {error}"),
                )
                .hint(format!("mend that, or give that memory up with `ramet vm stop {branch}`")));
            }
            let paused = self
                .mounts
                .pause(Instant::now() + if force { Duration::ZERO } else { DRAIN }, force)
                .map_err(busy)?;
            self.sync_volumes().map(|()| paused)
        };
        match rest() {
            Ok(paused) => Ok((ran, paused)),
            Err(error) => {
                gate.set_shut(false);
                self.machines.go_on(&ran);
                Err(error).doing("restart")
            }
        }
    }

    /// Waits until no more than `count` connections are left, and describes those that are.
    fn drain(&self, count: usize, deadline: Instant) -> Vec<String> {
        loop {
            let left = self.listeners.gate.inside();
            if left.len() <= count || Instant::now() >= deadline {
                return left;
            }
            sleep(TICK);
        }
    }

    fn sync_volumes(&self) -> Result<()> {
        let store = self.workspaces.store();
        let volumes = store.open_volumes();
        Ok(volumes
            .iter()
            .filter(|volume| store.volume_by_id(volume.id()).is_ok())
            .try_for_each(|volume| volume.sync())?)
    }

    fn leave(
        &self,
        program: PathBuf,
        ran: &[Files],
        reservation: &LockReservation,
        paused: fuse::Paused,
    ) -> Result<Infallible> {
        tracing::info!(program = %program.display(), "restarting");
        self.machines.close();
        self.nbd.close();
        if let Err(error) = self.egress.log.save() {
            tracing::warn!(%error, "the last of the guests' access log is lost");
        }
        let (socket, listeners) = self.listeners.sockets.bequeath();
        let inheritance = Inheritance {
            socket,
            listeners,
            leased: self.workspaces.leased().iter().map(Into::into).collect(),
            machines: ran.iter().map(Into::into).collect(),
            locks: reservation.save().into_iter().map(Into::into).collect(),
            mounts: paused.bequeath()?.into_iter().map(Into::into).collect(),
            failure: None,
        };
        self.sync_volumes().unwrap_or_else(|error| tracing::warn!("{error}"));
        let file = inheritance.write()?;
        let next = Succession { file: file.as_raw_fd(), stage: Stage::Judge(program) };
        Err(next.command(Path::new("/proc/self/exe"), &self.dir)?.arg0("ramet").exec().into())
    }
}
