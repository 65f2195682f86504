//! Passing live mounts to another daemon. Their kernel sees only a pause.
//!
//! - A request that a worker has read dies with it. So each worker stops after an answer, and none may be parked.
//! - A notice can wait in the kernel for a request, beyond the reach of any signal. So notices stop before workers do.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::{Duration, Instant};

use fuser::{Session, SessionACL};
use ramet_store::codec::{Reader, Writer};

use super::adapter::Adapter;
use super::attributes::Generations;
use super::mount_point::refusal;
use super::{Mount, Options, Place, Scope, config};
use crate::view::{View, freeze};
use crate::{Error, Result, Workspaces};

/// How long the mounts stand still for a parked request, before they go on and another try is made.
const PARKED_WAIT: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_millis(1);

/// Mounts that take no request. Dropping it lets them go on.
pub struct Paused(Vec<(Adapter, PathBuf)>);

/// What another daemon needs to serve a mount.
pub struct Bequest {
    /// Where it is.
    pub path: PathBuf,
    /// Its connection to the kernel.
    pub device: OwnedFd,
    /// What the kernel holds.
    pub state: Vec<u8>,
}

/// A mount of an earlier daemon's, whose files are held but not yet served.
pub struct Inherited {
    device: OwnedFd,
    terms: Vec<u8>,
    generations: Generations,
    view: Arc<View>,
}

impl Paused {
    /// Fails if by the deadline some call still waits for a bucket or a lock, unless it `interrupts` those.
    pub fn new<'a>(
        mounts: impl Iterator<Item = &'a Mount>,
        deadline: Instant,
        interrupts: bool,
    ) -> Result<Self> {
        let placed = |mount: &Mount| {
            mount.place.as_ref().map(|Place(_, path)| (mount.adapter.clone(), path.clone()))
        };
        let mounts: Vec<_> = mounts.filter(|mount| mount.is_alive()).filter_map(placed).collect();
        loop {
            let (paused, is_late) = (Self(mounts.clone()), Instant::now() >= deadline);
            match paused.stop(is_late && interrupts) {
                Ok(()) => return Ok(paused),
                Err(path) if is_late => {
                    return Err(Error::Busy(format!(
                        "a call on {} waits for a bucket or a file lock",
                        path.display()
                    )));
                }
                Err(_) => drop(paused),
            }
            thread::sleep(PARKED_WAIT);
        }
    }

    /// Fails with a mount that does not come to rest.
    fn stop(&self, interrupts: bool) -> Result<(), PathBuf> {
        let wait = |time: Duration, is_done: fn(&Adapter) -> bool| {
            let deadline = Instant::now() + time;
            while let Some((_, path)) = self.0.iter().find(|(adapter, _)| !is_done(adapter)) {
                if Instant::now() >= deadline {
                    return Err(path.clone());
                }
                thread::sleep(TICK);
            }
            Ok(())
        };
        let interrupt =
            || self.0.iter().filter(|_| interrupts).for_each(|(adapter, _)| adapter.parked.close());
        interrupt();
        self.0.iter().for_each(|(adapter, _)| adapter.view.notices.set_paused(true));
        wait(Duration::from_secs(2), |adapter| adapter.view.notices.is_resting())?;
        for (adapter, path) in &self.0 {
            adapter.turns.set_paused(true);
            // An idle worker needs a request to answer. The last of these may go unanswered, and ends with the process.
            let (turns, own) = (adapter.turns.clone(), path.clone());
            let nudge = move || while turns.is_stopping() && rustix::fs::statvfs(&own).is_ok() {};
            thread::Builder::new().spawn(nudge).map_err(|_| path.clone())?;
        }
        wait(Duration::from_secs(5), |adapter| !adapter.turns.is_stopping())?;
        interrupt();
        wait(PARKED_WAIT, |adapter| adapter.parked.nodes().is_empty())
    }

    /// The process must end or be replaced next: the mounts stay paused, and their refs take no more changes.
    pub fn bequeath(mut self) -> io::Result<Vec<Bequest>> {
        let mounts = std::mem::take(&mut self.0);
        let views = freeze(&Vec::from_iter(mounts.iter().map(|(adapter, _)| adapter.view.clone())));
        let pack = |((adapter, path), view): ((Adapter, _), Vec<u8>)| {
            let mut state = Vec::new();
            state
                .bytes(adapter.terms.get().map_or(&[], Vec::as_slice))
                .u32(adapter.generations.0)
                .raw(&view);
            Ok(Bequest {
                path,
                device: adapter.turns.device.get().ok_or(io::ErrorKind::NotFound)?.try_clone()?,
                state,
            })
        };
        mounts.into_iter().zip(views).map(pack).collect()
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        for (adapter, _) in &self.0 {
            adapter.turns.set_paused(false);
            adapter.view.notices.set_paused(false);
        }
    }
}

impl Inherited {
    /// It must come before all other use of the store's files.
    pub fn new(workspaces: &Workspaces, device: OwnedFd, state: &[u8]) -> Result<Self> {
        let mut input = Reader::new(state, "an earlier daemon's mount");
        let (terms, generations) = (input.bytes()?.into(), Generations(input.u32()?));
        Ok(Self { device, terms, generations, view: View::thaw(workspaces, input)? })
    }

    /// Takes the kernel's requests from now on. The arguments are those with which it was mounted.
    pub fn serve(
        self,
        workspaces: &Arc<Workspaces>,
        scope: &Scope,
        path: &Path,
        options: &Options,
    ) -> Result<Mount> {
        let Self { device, terms, generations, view } = self;
        // A session begins with an INIT, which the kernel does not repeat. So it is given one, and then the device.
        let connect = |adapter: Adapter| {
            let ((ours, theirs), turns) = (UnixDatagram::pair()?, adapter.turns.clone());
            ours.send(&terms)?;
            let session = Session::from_fd(adapter, theirs.into(), SessionACL::All, config())?;
            // SAFETY: both descriptors are open, and no thread uses the session's yet.
            if unsafe {
                libc::dup3(device.as_raw_fd(), session.as_fd().as_raw_fd(), libc::O_CLOEXEC)
            } < 0
            {
                return Err(io::Error::last_os_error());
            }
            let _ = turns.device.set(device);
            Ok(session)
        };
        let mut mount = Mount::serve(workspaces, view, scope, options, Some(generations), connect)
            .map_err(|error| {
                refusal(format!("cannot take {} over: {error}", path.display()), "mount it again")
            })?;
        mount.is_inherited = true;
        Ok(mount.at(path))
    }

    /// Lets go of its files, and of the kernel.
    pub fn abandon(self) {
        self.view.close(&AtomicBool::new(false));
    }
}
