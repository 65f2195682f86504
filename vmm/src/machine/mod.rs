//! The machine of each branch, and how it takes part in checkpoints.
//!
//! - Saved device state exists only in a tree that was frozen while the guest was paused. It leaves the
//!   head, durably, before the guest runs: old memory over a newer disk would corrupt the guest's file system.
//! - So a branch whose machine does not run needs nothing from here to be forked or rolled back.
//! - Each branch has a lock of its own, and no lock of the store is held across a call to a guest.

mod backing;
mod exec;
mod outlet;
mod parts;
mod promote;
mod relay;
mod running;
mod vetting;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use ramet_egress::Egress;
use ramet_fs::{Files, RolledBack, Tree, Workspaces};
use ramet_store::{RefId, VolumeId};

use self::backing::Backing;
pub use self::exec::{Execution, Output, WORKSPACE};
use self::parts::Parts;
pub use self::parts::{Config, NewMachine, Share};
use self::running::Running;
pub use self::running::Start;
use crate::error::Doing;
use crate::hypervisor::{Directory, Hypervisors};
use crate::wire::Command;
use crate::{Error, Result};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

/// All the machines of a store.
pub struct Machines {
    workspaces: Arc<Workspaces>,
    egress: Arc<Egress>,
    hypervisors: Hypervisors,
    /// Holds the hypervisors' directories and their private mount.
    directory: PathBuf,
    /// Mounted when the first machine starts.
    backing: Mutex<Option<Arc<Backing>>>,
    slots: Mutex<HashMap<(VolumeId, RefId), Arc<Slot>>>,
    closed: AtomicBool,
}

struct Slot {
    files: Files,
    running: Mutex<Option<Running>>,
    /// The hypervisor's, or 0. It can be read while a slow step holds the lock.
    pid: AtomicU32,
}

/// Where a machine stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Under the hypervisor with this process id.
    Running(u32),
    /// Its memory is in the tree.
    Suspended,
    /// It has only its disk.
    Stopped,
}

impl Machines {
    /// Takes over `directory`, and clears what an earlier daemon left there.
    pub fn new(
        workspaces: Arc<Workspaces>,
        egress: Arc<Egress>,
        directory: PathBuf,
    ) -> Result<Arc<Self>> {
        Directory::clear_all(&directory.join("running"));
        ramet_fs::fuse::clear_dead(&directory.join("files"))?;
        let hypervisors = Hypervisors::new(&directory);
        let (backing, slots, closed) = Default::default();
        let machines =
            Arc::new(Self { workspaces, egress, hypervisors, directory, backing, slots, closed });
        let watched = Arc::downgrade(&machines);
        thread::Builder::new()
            .name("machines".into())
            .spawn(move || tidy(&watched))
            .doing("start a thread")?;
        Ok(machines)
    }

    /// What this host offers.
    pub fn hypervisors(&self) -> &Hypervisors {
        &self.hypervisors
    }

    /// The machine of a ref, if it has one.
    pub fn describe(&self, files: &Files) -> Result<Option<(Config, State)>> {
        let parts = Parts::of(files)?;
        let Some(config) = parts.config()? else { return Ok(None) };
        let state = match self.find(files).map_or(0, |slot| slot.pid.load(Ordering::Relaxed)) {
            0 if parts.is_saved()? => State::Suspended,
            0 => State::Stopped,
            pid => State::Running(pid),
        };
        Ok(Some((config, state)))
    }

    /// Removes a branch's machine with its root disk.
    pub fn remove(&self, files: &Files) -> Result<()> {
        self.with_machine(files, |running| {
            *running = None;
            parts::remove(files)
        })
    }

    /// Makes the machine run. With `cold` it boots from its disk even if it has saved memory.
    pub fn start(&self, files: &Files, cold: bool) -> Result<Start> {
        self.with_machine(files, |running| {
            if cold && running.is_some() {
                return Err(Error::refused(
                    format!("{} is running", address(files)),
                    "`ramet vm stop` it first",
                ));
            }
            self.ensure_running(files, running, cold).map(|(start, _)| start)
        })
    }

    /// Runs a command, and wakes the machine for it if need be.
    pub fn exec(&self, files: &Files, command: Command) -> Result<(Start, Execution)> {
        let (start, door) = self.with_machine(files, |running| {
            self.ensure_running(files, running, false)
                .map(|(start, running)| (start, running.door()))
        })?;
        Ok((start, Execution::begin(door, command)?))
    }

    /// What a running machine's console last showed.
    pub fn console(&self, files: &Files) -> Result<String> {
        let console =
            self.with_machine(files, |running| Ok(running.as_ref().map(Running::console)))?;
        console.ok_or_else(|| {
            Error::refused(format!("{} is not running", address(files)), "`ramet vm start` it")
        })
    }

    /// The branch's tree, with all that a running guest has written to its root disk so far.
    pub fn synced_tree(&self, files: &Files) -> Result<Tree> {
        self.find(files).map(|slot| slot.with(|running| running.as_ref().map(Running::sync)));
        let parts = Parts::of(files)?;
        parts.require_config().map(|_| parts.tree)
    }

    /// Saves the machine's memory in its branch, and ends its hypervisor.
    pub fn suspend(&self, files: &Files) -> Result<()> {
        self.with_machine(files, Running::suspend)
    }

    /// Shuts the machine down, and drops its memory. If the guest had to be killed, returns why.
    pub fn stop(&self, files: &Files) -> Result<Option<Error>> {
        self.with_machine(files, |running| {
            // A suspended guest wakes to shut down, so that its processes end in order.
            let woken = if Parts::of(files)?.is_saved()? {
                self.ensure_running(files, running, false).map(drop)
            } else {
                Ok(())
            };
            let unclean =
                woken.and_then(|()| running.take().map_or(Ok(()), Running::shut_down)).err();
            parts::clear_memory(files, 0)?;
            Ok(unclean)
        })
    }

    /// Calls `freeze`, which makes a checkpoint of the branch, at an instant when its tree holds the whole machine.
    /// Without `memory`, when it holds the disks alone.
    pub fn capture<T>(
        &self,
        files: &Files,
        memory: bool,
        freeze: impl FnOnce() -> ramet_fs::Result<T>,
    ) -> Result<T> {
        let slot =
            if memory || !files.is_writable() { self.find(files) } else { Some(self.slot(files)) };
        let Some(slot) = slot else { return Ok(freeze()?) };
        slot.with(|running| match running {
            _ if memory => Ok(Running::capture(running, freeze)??),
            Some(running) => {
                running.sync();
                Ok(freeze()?)
            }
            None => Ok(parts::without_saved(files, freeze)??),
        })
    }

    /// Rolls a branch back with its machine suspended: what is replaced keeps its processes if the guest is
    /// well enough to be saved. A machine that ran runs again, if it has memory.
    pub fn rollback(&self, files: &Files, to: Option<&str>) -> Result<RolledBack> {
        self.slot(files).with(|running| {
            let ran = running.is_some();
            if ran {
                // A refusal must not cost the machine its running commands.
                files.reference().check_rollback(to)?;
                files.check_only_machine("roll back")?;
            }
            suspend_or_kill(files, running);
            let done = self.workspaces.rollback(files, to);
            if ran {
                self.resume_if_saved(files, running)?;
            }
            Ok(done?)
        })
    }

    /// Calls `delete`, and then kills the machines of the branches that are gone, even if it failed
    /// halfway. A deletion that is refused thus disturbs none.
    pub fn delete<T>(&self, delete: impl FnOnce() -> T) -> T {
        let deleted = delete();
        for slot in self.all() {
            let (volume, branch) = key(&slot.files);
            let volume = self.workspaces.store().volume_by_id(volume);
            if volume.and_then(|volume| volume.get_by_id(branch)).is_err() {
                slot.with(|running| *running = None);
            }
        }
        deleted
    }

    /// Suspends every machine, and starts no more.
    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        let slots = self.all();
        thread::scope(|scope| {
            slots.iter().for_each(|slot| {
                _ = scope.spawn(move || slot.with(|running| suspend_or_kill(&slot.files, running)))
            })
        });
        self.backing.lock().take();
    }

    fn resume_if_saved(&self, files: &Files, running: &mut Option<Running>) -> Result<()> {
        if Parts::of(files)?.is_saved()?
            && let Err(error) = self.ensure_running(files, running, false)
        {
            tracing::warn!("{} stays suspended: {error}", address(files));
        }
        Ok(())
    }

    fn ensure_running<'a>(
        &self,
        files: &Files,
        running: &'a mut Option<Running>,
        cold: bool,
    ) -> Result<(Start, &'a mut Running)> {
        if let Some(running) = running {
            return running.thaw().map(|()| (Start::Running, running));
        }
        if self.closed.load(Ordering::SeqCst) {
            return Err(Error::refused("the daemon is stopping", "run the command again"));
        }
        let (started, start) = Running::start(self, files, cold)?;
        Ok((start, running.insert(started)))
    }

    fn with_machine<T>(
        &self,
        files: &Files,
        act: impl FnOnce(&mut Option<Running>) -> Result<T>,
    ) -> Result<T> {
        require_branch(files)?;
        Parts::of(files)?.require_config()?;
        self.slot(files).with(act)
    }

    fn backing(&self) -> Result<Arc<Backing>> {
        let mut backing = self.backing.lock();
        let mounted =
            backing.clone().map_or_else(|| Backing::mount(self.directory.join("files")), Ok)?;
        Ok(backing.insert(mounted).clone())
    }

    fn find(&self, files: &Files) -> Option<Arc<Slot>> {
        self.slots.lock().get(&key(files)).cloned()
    }

    fn slot(&self, files: &Files) -> Arc<Slot> {
        let empty = || {
            Arc::new(Slot {
                files: files.clone(),
                running: Mutex::default(),
                pid: AtomicU32::default(),
            })
        };
        self.slots.lock().entry(key(files)).or_insert_with(empty).clone()
    }

    fn all(&self) -> Vec<Arc<Slot>> {
        self.slots.lock().values().cloned().collect()
    }
}

impl Slot {
    /// Runs `act` under the lock, with a guest that has died already cleared away.
    fn with<T>(&self, act: impl FnOnce(&mut Option<Running>) -> T) -> T {
        let mut running = self.running.lock();
        if let Some(fault) = running.as_ref().and_then(|running| running.link().fault()) {
            tracing::warn!("the guest of {} {fault}", address(&self.files));
            *running = None;
        }
        let result = act(&mut running);
        self.pid.store(running.as_ref().map_or(0, Running::pid), Ordering::Relaxed);
        result
    }
}

/// Frees the disks of guests that have died, and ends those whose branch has expired or gone to another host.
fn tidy(machines: &Weak<Machines>) {
    while let Some(machines) = machines.upgrade() {
        let now = machines.workspaces.store().now();
        for slot in machines.all().iter().filter(|slot| !slot.running.is_locked()) {
            let expires = slot.files.reference().info().map_or(Some(now), |info| info.expires);
            let is_over =
                expires.is_some_and(|expires| expires <= now) || !slot.files.is_writable();
            slot.with(|running| running.take_if(|_| is_over).map(drop));
        }
        machines
            .slots
            .lock()
            .retain(|_, slot| Arc::strong_count(slot) > 1 || slot.running.lock().is_some());
        drop(machines);
        thread::sleep(TIDY_INTERVAL);
    }
}

fn suspend_or_kill(files: &Files, running: &mut Option<Running>) {
    if let Err(error) = Running::suspend(running) {
        tracing::warn!("{} is stopped without saving its memory: {error}", address(files));
        *running = None;
    }
}

fn key(files: &Files) -> (VolumeId, RefId) {
    (files.volume().id(), files.reference().id())
}

fn require_branch(files: &Files) -> Result<()> {
    match files.reference().check_writable() {
        Err(ramet_store::Error::ReadOnly(address)) => Err(Error::refused(
            format!("{address} is read-only"),
            format!("fork it first: `ramet branch {address} NAME`"),
        )),
        checked => Ok(checked?),
    }
}

/// `VOLUME/REF`.
fn address(files: &Files) -> String {
    format!(
        "{}/{}",
        files.volume().name(),
        files.reference().info().map(|info| info.name).unwrap_or_default()
    )
}
