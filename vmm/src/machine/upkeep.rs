//! How machines end when no command of theirs asks for it: the daemon stops, another host takes the branch, its
//! time is up, nothing uses them, or the guest dies.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::Duration;

use ramet_fs::{Files, Vacate};

use super::running::Running;
use super::{Machines, Slot, address};
use crate::Error;
use crate::link::patience;
use crate::wire::ability;

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

/// A machine whose memory could not be saved.
pub struct Unsaved {
    /// `VOLUME/BRANCH`.
    pub branch: String,
    /// Why not.
    pub error: Error,
}

impl Machines {
    /// Suspends every machine to the local disk, and starts no more. Those that it returns still run.
    pub fn suspend_all(&self) -> Vec<Unsaved> {
        self.closed.store(true, Ordering::SeqCst);
        let suspend = |slot: &Slot| {
            let error = self.with(slot, Running::suspend).err()?;
            Some(Unsaved { branch: address(&slot.files), error })
        };
        let slots = self.all();
        thread::scope(|scope| {
            let saves: Vec<_> = slots.iter().map(|slot| scope.spawn(|| suspend(slot))).collect();
            saves.into_iter().filter_map(|save| save.join().ok().flatten()).collect()
        })
    }

    /// As [`Self::suspend_all`]. But if one lacks only space, which its user can make, all run again, and it is the error.
    pub fn suspend_all_if_room(&self) -> Result<Vec<Unsaved>, Box<Unsaved>> {
        let ran = self.running();
        let mut unsaved = self.suspend_all();
        let Some(index) = unsaved.iter().position(|it| it.error.code() == "no_space") else {
            return Ok(unsaved);
        };
        self.go_on(&ran);
        Err(unsaved.swap_remove(index).into())
    }

    /// Undoes [`Self::suspend_all`], for the branches whose machines `ran`. One that cannot wake stays suspended.
    pub fn go_on(&self, ran: &[Files]) {
        self.closed.store(false, Ordering::SeqCst);
        self.wake(ran);
    }

    /// Resumes the machines that are suspended.
    pub fn wake(&self, ran: &[Files]) {
        let wake =
            |files| self.with(&self.slot(files), |running| self.resume_if_saved(files, running));
        thread::scope(|scope| ran.iter().for_each(|files| drop(scope.spawn(move || wake(files)))));
    }

    /// Kills the machines that [`Self::suspend_all`] has left, and unmounts their files.
    pub fn close(&self) {
        self.all().iter().for_each(|slot| self.with(slot, |running| *running = None));
        self.backing.lock().take();
    }

    /// What saves a slot's machine when its branch is taken. The caller keeps the volume from publishing, which
    /// the guest may be waiting for. So only the first call waits, and not for as long as the save would.
    pub(super) fn vacate(&self, slot: &Arc<Slot>) -> Vacate {
        let (machines, slot) = (self.this.clone(), Arc::downgrade(slot));
        Arc::new(move || {
            let Some((machines, slot)) = machines.upgrade().zip(slot.upgrade()) else { return };
            if slot.is_leaving.swap(true, Ordering::SeqCst) {
                return;
            }
            let (done, ended) = mpsc::channel::<()>();
            let leaving = slot.clone();
            let leave = move || {
                machines.with(&leaving, |running| leave(&leaving, running));
                drop(done);
            };
            match thread::Builder::new().name("machine-leaves".into()).spawn(leave) {
                Ok(_) => _ = ended.recv_timeout(patience() / 2),
                Err(_) => slot.is_leaving.store(false, Ordering::SeqCst),
            }
        })
    }
}

/// A guest that has a job, or cannot say, is asked again when its time has passed once more.
fn suspend_if_idle(slot: &Slot, running: &mut Option<Running>) {
    let Some(door) = running.as_ref().filter(|running| running.seems_idle()).map(Running::door)
    else {
        return;
    };
    let has_none = || door.jobs().is_ok_and(|jobs| jobs.iter().all(|job| job.ended.is_some()));
    if door.abilities & ability::JOBS == 0 || has_none() {
        match Running::suspend(running) {
            Ok(()) => tracing::info!("{} was idle, and is suspended", address(&slot.files)),
            Err(error) => {
                tracing::warn!("{} is idle, and cannot be suspended: {error}", address(&slot.files))
            }
        }
    }
}

fn leave(slot: &Slot, running: &mut Option<Running>) {
    let why = "was suspended, since another host has taken its branch: `ramet status` names the branch that keeps it";
    if let Err(error) = Running::suspend_unless(running, why, || Ok(None::<()>)) {
        tracing::warn!("{} is stopped without its memory: {error}", address(&slot.files));
        *running = None;
    }
    slot.is_leaving.store(false, Ordering::SeqCst);
}

/// Frees the disks of guests that have died, and ends those whose branch has expired or gone.
pub(super) fn tidy(machines: &Weak<Machines>) {
    // A crash leaves machines on a volume's list, and a new remote finds none there.
    let mut announced = HashSet::new();
    while let Some(machines) = machines.upgrade() {
        for slot in machines.all().iter().filter(|slot| !slot.running.is_locked()) {
            let is_over = || slot.files.reference().info().is_err() || slot.files.has_expired();
            let seems_idle = machines.with(slot, |running| {
                running.take_if(|_| is_over());
                running.as_ref().is_some_and(Running::seems_idle)
            });
            if seems_idle {
                let (machines, slot) = (machines.clone(), slot.clone());
                let rest = move || machines.with(&slot, |running| suspend_if_idle(&slot, running));
                let _ = thread::Builder::new().name("machine-rests".into()).spawn(rest);
            }
        }
        machines
            .slots
            .lock()
            .retain(|_, slot| Arc::strong_count(slot) > 1 || slot.running.lock().is_some());
        let store = machines.workspaces.store();
        if store.remote().is_some() && !machines.closed.load(Ordering::SeqCst) {
            let volumes = store.open_volumes().into_iter();
            let told = volumes.filter(|it| announced.contains(&it.id()) || machines.announce(it));
            announced = told.map(|volume| volume.id()).collect();
        }
        drop(machines);
        thread::sleep(TIDY_INTERVAL);
    }
}
