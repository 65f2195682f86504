//! The machine of each branch, and how it takes part in checkpoints.
//!
//! - Saved device state exists only in a tree that was frozen while the guest was paused. It leaves the
//!   head before the disk changes: old memory over a newer disk would corrupt the guest's file system.
//! - So a branch whose machine does not run needs nothing from here to be forked or rolled back.
//! - A guest's memory is given up only after every step that can fail. A save needs only the local disk.
//! - Each branch has a lock of its own, and no lock of the store is held across a call to a guest.
//!   A wait for the bucket under that lock ends when the daemon stops or the branch is taken over.

mod activity;
mod backing;
mod bucket;
mod budget;
mod config;
mod disk;
mod errand;
mod exec;
mod jobs;
mod outlet;
mod pages;
mod parts;
mod ports;
mod promote;
mod relay;
mod running;
mod shares;
mod upkeep;
mod whereabouts;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;
use ramet_egress::Egress;
use ramet_fs::{Files, NewBranches, NewCheckpoint, RolledBack, Tree, Workspaces};
use ramet_store::remote::HostId;
use ramet_store::{RefId, RefInfo, Volume, VolumeId};

use self::backing::Backing;
use self::budget::Budget;
pub use self::config::{Change, Config, Share, WORKSPACE};
pub use self::errand::Errand;
use self::exec::Door;
pub use self::exec::{Execution, Output};
pub use self::parts::NewMachine;
use self::parts::Parts;
pub use self::relay::Owners;
use self::running::Running;
pub use self::running::Start;
pub use self::shares::only_with_shares;
pub use self::upkeep::Unsaved;
use crate::error::Doing;
use crate::hypervisor::{Directory, Hypervisors};
use crate::wire::Command;
use crate::{Error, Result};

/// All the machines of a store.
pub struct Machines {
    this: Weak<Self>,
    workspaces: Arc<Workspaces>,
    egress: Arc<Egress>,
    owners: Arc<dyn Owners>,
    hypervisors: Hypervisors,
    budget: Budget,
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
    /// Set while the machine is being saved, because another host has taken its branch.
    is_leaving: AtomicBool,
}

/// Where a machine stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// Under the hypervisor with this process id.
    Running(u32),
    /// It was running on the host with this id and name, when that last published.
    Elsewhere(HostId, String),
    /// Its memory is in the tree.
    Suspended,
    /// It has only its disk.
    Stopped,
}

impl Machines {
    /// Takes over `directory`, and clears what an earlier daemon left there. Running guests may have `memory_bytes` together.
    pub fn new(
        workspaces: Arc<Workspaces>,
        egress: Arc<Egress>,
        owners: Arc<dyn Owners>,
        directory: PathBuf,
        memory_bytes: Option<u64>,
    ) -> Result<Arc<Self>> {
        Directory::clear_all(&directory.join("running"));
        ramet_fs::fuse::clear_dead(&directory.join("files"))?;
        let hypervisors = Hypervisors::new(&directory);
        let (backing, slots, closed) = Default::default();
        let machines = Arc::new_cyclic(|this| {
            let this = this.clone();
            Self {
                this,
                workspaces,
                egress,
                owners,
                hypervisors,
                budget: Budget::new(memory_bytes),
                directory,
                backing,
                slots,
                closed,
            }
        });
        let watched = Arc::downgrade(&machines);
        thread::Builder::new()
            .name("machines".into())
            .spawn(move || upkeep::tidy(&watched))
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
            0 => whereabouts::find(&self.workspaces, files)?
                .map_or(State::Stopped, |(host, name)| State::Elsewhere(host, name)),
            pid => State::Running(pid),
        };
        Ok(Some((config, state)))
    }

    /// The branches whose machines run.
    pub fn running(&self) -> Vec<Files> {
        self.all()
            .iter()
            .filter(|slot| slot.pid.load(Ordering::Relaxed) != 0)
            .map(|slot| slot.files.clone())
            .collect()
    }

    /// Removes a branch's machine with its root disk. It does not wait for the bucket.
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

    /// Boots a machine that is stopped and suspends it, so that its forks need no boot.
    pub fn warm(&self, files: &Files) -> Result<()> {
        self.with_machine(files, |running| {
            if running.is_some() || Parts::of(files)?.is_saved()? {
                return Ok(());
            }
            self.ensure_running(files, running, false)?;
            Running::suspend(running)
        })
    }

    /// Runs a command, and wakes the machine for it if need be.
    pub fn exec(&self, files: &Files, command: Command) -> Result<(Start, Execution)> {
        let _lease = files.lease();
        let (start, door) = self.enter(files)?;
        Ok((start, Execution::begin(door, command)?))
    }

    fn enter(&self, files: &Files) -> Result<(Start, Door)> {
        self.with_machine(files, |running| {
            self.ensure_running(files, running, false)
                .map(|(start, running)| (start, running.door()))
        })
    }

    /// Changes a machine's settings. Its hardware follows at its next cold boot.
    pub fn change(&self, files: &Files, change: &Change) -> Result<()> {
        self.with_machine(files, |running| {
            let config = parts::change_config(files, change)?;
            running.iter_mut().for_each(|running| running.idle = config.idle());
            Ok(files.sync()?)
        })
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
        self.sync_guest(files);
        let parts = Parts::of(files)?;
        parts.require_config().map(|_| parts.tree)
    }

    /// Has a running guest write out its caches, if it will: one that hangs still has disks worth having.
    fn sync_guest(&self, files: &Files) {
        self.enter_if_running(files).map(|door| door.sync());
    }

    /// Saves the machine's memory in its branch, and ends its hypervisor. If that fails, it runs on.
    pub fn suspend(&self, files: &Files) -> Result<()> {
        self.with_machine(files, |running| match running {
            None => self.await_bucket(files),
            Some(_) => {
                let published = || self.await_bucket(files).map(|()| None::<()>);
                Running::suspend_unless(running, "was suspended", published).map(drop)
            }
        })
    }

    /// Shuts the machine down, and drops its memory. If the guest had to be killed, returns why.
    /// It does not wait for the bucket.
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

    /// Ends the machine once its disks are synced, and drops its memory. No process is told, so none seems to have finished.
    pub fn halt(&self, files: &Files) -> Result<()> {
        self.sync_guest(files);
        self.with_machine(files, |running| {
            *running = None;
            parts::clear_memory(files, 0)
        })
    }

    /// Freezes a branch as a checkpoint. Without `memory`, that holds a machine's disks alone.
    pub fn checkpoint(&self, files: &Files, new: &NewCheckpoint, memory: bool) -> Result<RefInfo> {
        let made =
            self.capture(files, memory, || Ok(files.reference().checkpoint_unsynced(new)?))?;
        self.workspaces.confirm(files, std::slice::from_ref(&made))?;
        Ok(made)
    }

    /// Forks a ref, with its machine.
    pub fn branch(&self, files: &Files, new: &NewBranches) -> Result<Vec<RefInfo>> {
        let made = self.capture(files, true, || Ok(files.reference().fork_unsynced(new)?))?;
        self.workspaces.confirm(files, &made)?;
        Ok(made)
    }

    /// Freezes a branch, with its machine, for another host's fork.
    pub fn lend(&self, files: &Files) -> Result<RefId> {
        self.capture(files, true, || self.workspaces.lend(files))
    }

    /// Calls `freeze` at an instant when the branch's tree holds the whole machine, or without `memory` the
    /// disks alone. A guest is paused meanwhile, so `freeze` must not sync.
    fn capture<T>(
        &self,
        files: &Files,
        memory: bool,
        freeze: impl FnOnce() -> ramet_fs::Result<T>,
    ) -> Result<T> {
        let slot =
            if memory || !files.is_writable() { self.find(files) } else { Some(self.slot(files)) };
        let Some(slot) = slot else { return Ok(freeze()?) };
        if !memory {
            self.sync_guest(files);
        }
        let made = self.with(&slot, |running| match memory {
            true => Running::capture(running, freeze),
            false => parts::without_saved(files, freeze),
        })?;
        Ok(made?)
    }

    /// Rolls a branch back with its machine suspended: what is replaced keeps its processes if the guest is
    /// well enough to be saved. A machine that ran runs again, if it has memory.
    pub fn rollback(&self, files: &Files, to: Option<&str>) -> Result<RolledBack> {
        if Parts::of(files).and_then(|parts| parts.config()).is_ok_and(|config| config.is_none()) {
            return Ok(self.workspaces.rollback(files, to)?);
        }
        self.with(&self.slot(files), |running| {
            let ran = running.is_some();
            if ran {
                // A refusal must not cost the machine its running commands.
                files.reference().check_rollback(to)?;
                files.check_only_machine("roll back")?;
            }
            let refusal = || Ok(self.await_bucket(files).err());
            match Running::suspend_unless(running, "was suspended", refusal) {
                Ok(None) => {}
                Ok(Some(refusal)) => return Err(refusal),
                Err(error) => {
                    tracing::warn!("{} is stopped without its memory: {error}", address(files));
                    *running = None;
                }
            }
            let done = self.workspaces.rollback(&files.local(), to).map_err(Error::from);
            let done =
                done.and_then(|done| self.publish_or_undo(files, &done.undo.name).map(|()| done));
            if ran {
                self.resume_if_saved(files, running)?;
            }
            done
        })
    }

    /// After a command has given a branch another machine. If the bucket fails, the branch gets the checkpoint
    /// `undo` back, unless somebody has written to it meanwhile.
    fn publish_or_undo(&self, files: &Files, undo: &str) -> Result<()> {
        let replaced = files.tree()?;
        let Err(error) = self.await_bucket(files) else { return Ok(()) };
        if files.tree()?.snapshot().is(replaced.snapshot())
            && self.workspaces.rollback(&files.local(), Some(undo)).is_ok()
        {
            return Err(error);
        }
        Err(Error::refused(
            format!("it has taken effect on this host, and the bucket does not have that: {error}"),
            format!("`ramet rollback {} {undo}` undoes it", address(files)),
        ))
    }

    /// Makes all changes so far as durable as the volume asks.
    fn await_bucket(&self, files: &Files) -> Result<()> {
        let slot = self.slot(files);
        let is_set = |flag: &AtomicBool| flag.load(Ordering::SeqCst);
        bucket::sync(files, || is_set(&self.closed) || is_set(&slot.is_leaving))
    }

    /// Calls `delete`, and then kills the machines of the branches that are gone, even if it failed
    /// halfway. A deletion that is refused thus disturbs none.
    pub fn delete<T>(&self, delete: impl FnOnce() -> T) -> T {
        let deleted = delete();
        for slot in self.all() {
            let (volume, branch) = key(&slot.files);
            let volume = self.workspaces.store().volume_by_id(volume);
            if volume.and_then(|volume| volume.get_by_id(branch)).is_err() {
                self.with(&slot, |running| *running = None);
            }
        }
        deleted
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
            shares::check(&running.config)?;
            return running.thaw().map(|()| (Start::Running, running));
        }
        if self.closed.load(Ordering::SeqCst) {
            return Err(Error::refused("the daemon is stopping", "run the command again"));
        }
        let (started, start) = Running::start(self, files, cold, self.vacate(&self.slot(files)))?;
        Ok((start, running.insert(started)))
    }

    fn with_machine<T>(
        &self,
        files: &Files,
        act: impl FnOnce(&mut Option<Running>) -> Result<T>,
    ) -> Result<T> {
        require_branch(files)?;
        Parts::of(files)?.require_config()?;
        self.with(&self.slot(files), act)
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
                is_leaving: AtomicBool::default(),
            })
        };
        self.slots.lock().entry(key(files)).or_insert_with(empty).clone()
    }

    fn all(&self) -> Vec<Arc<Slot>> {
        self.slots.lock().values().cloned().collect()
    }

    /// Runs `act` under a slot's lock, with a guest that has died already cleared away.
    fn with<T>(&self, slot: &Slot, act: impl FnOnce(&mut Option<Running>) -> T) -> T {
        let mut running = slot.running.lock();
        if let Some(fault) = running.as_ref().and_then(|running| running.link().fault()) {
            tracing::warn!("the guest of {} {fault}", address(&slot.files));
            *running = None;
        }
        let result = act(&mut running);
        let pid = running.as_ref().map_or(0, Running::pid);
        let had_pid = slot.pid.swap(pid, Ordering::Relaxed) != 0;
        drop(running);
        if had_pid != (pid != 0) {
            self.announce(slot.files.volume());
        }
        result
    }

    /// Brings what other hosts know of a volume's running machines up to date. False if that fails.
    fn announce(&self, volume: &Arc<Volume>) -> bool {
        let running = || {
            let slots = self.slots.lock();
            let runs = slots.iter().filter(|(_, slot)| slot.pid.load(Ordering::Relaxed) != 0);
            runs.filter(|(key, _)| key.0 == volume.id()).map(|(key, _)| key.1).collect()
        };
        let announced = whereabouts::announce(&self.workspaces, volume, running);
        announced
            .inspect_err(|error| tracing::debug!("cannot list the running machines: {error}"))
            .is_ok()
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
