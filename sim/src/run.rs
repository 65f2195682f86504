//! One run: operations on the store and on the model, and the check of each outcome.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use fastrand::Rng;
use ramet_fs::Error;

use crate::disk::ROOMY_BYTES;
use crate::model::{History, Ref, State};
use crate::op::{Change, Op};
use crate::perform::Process;
use crate::workload::Workload;
use crate::{Failure, Fault, Machine, Tally, observe};

/// Most operations go to the first.
pub(crate) const VOLUMES: [&str; 2] = ["app", "side"];
const PROCESSES_PER_RUN: usize = 20;
const TWO_DAYS: Duration = Duration::from_secs(2 * 24 * 60 * 60);

/// `Err` says which promise was broken.
pub(crate) type Checked<T = ()> = Result<T, String>;

type Trace<'a> = Option<&'a mut dyn FnMut(fmt::Arguments)>;

pub(crate) struct Run<'a> {
    pub rng: Rng,
    pub machine: Machine,
    pub histories: BTreeMap<&'static str, History>,
    pub tally: Tally,
    trace: Trace<'a>,
}

/// Runs one seed, and tells `trace` of each step.
pub fn run(seed: u64, trace: Trace) -> Result<Tally, Failure> {
    let mut rng = Rng::with_seed(seed);
    let mut run = Run {
        machine: Machine::new(rng.u64(..)),
        rng,
        histories: VOLUMES.into_iter().map(|name| (name, History::default())).collect(),
        tally: Tally::default(),
        trace,
    };
    let result = catch_unwind(AssertUnwindSafe(|| run.whole()));
    result.unwrap_or_else(|_| Err("a panic".into())).map_err(|why| Failure {
        seed,
        why,
        command: "replay",
    })?;
    Ok(run.tally)
}

impl Run<'_> {
    pub fn note(&mut self, line: fmt::Arguments) {
        if let Some(trace) = &mut self.trace {
            trace(line);
        }
    }

    pub fn history(&mut self, volume: &'static str) -> &mut History {
        self.histories.entry(volume).or_default()
    }

    fn whole(&mut self) -> Checked {
        let tuning = self.machine.tuning.clone();
        self.note(format_args!("{tuning:?}"));
        self.tally.add("runs", 1);
        for _ in 0..PROCESSES_PER_RUN {
            let mut process = self.recover()?;
            self.schedule_faults();
            for _ in 0..self.rng.u32(1..60) {
                if !self.machine.disk.has_crashed() {
                    self.event(&mut process)?;
                }
            }
            self.end(process)?;
        }
        self.machine.disk.leave_free(None);
        let process = self.recover()?;
        self.machine.disk.withdraw_faults();
        match self.rng.u8(..4) > 0 && !self.history(VOLUMES[0]).now.refs.is_empty() {
            true => self.check_damage(process),
            false => self.check_nothing_leaks(process),
        }
    }

    fn event(&mut self, process: &mut Process) -> Checked {
        let (disk, volume) =
            (self.machine.disk.clone(), VOLUMES[usize::from(self.rng.u8(..8) == 0)]);
        self.machine.wait(Duration::from_millis(self.rng.u64(..100)));
        match self.rng.u32(..200) {
            // A store that has had no chance to take its ballast back can promise nothing.
            0..2 if has_all_its_room(process) => self.fill_disk(),
            2..8 if disk.is_short() => {
                self.note(format_args!("the disk has room again"));
                disk.leave_free(None);
                Ok(())
            }
            8 => {
                self.note(format_args!("two days pass"));
                self.histories.values_mut().for_each(History::forget_automatic);
                self.machine.wait(TWO_DAYS);
                Ok(())
            }
            9..12 => self.check_live(process, volume).and_then(|()| self.check_pins(process)),
            16 if !disk.is_short() && disk.struck().is_empty() => self.check_sound(process, volume),
            12..16 => self.work_during_gc(process, volume),
            _ => {
                let op = self.draw(process, volume);
                self.step(process, volume, &op)
            }
        }
    }

    fn fill_disk(&mut self) -> Checked {
        let free = self.rng.usize(..32) * ramet_store::BLOCK_BYTES;
        self.note(format_args!("the disk has {free} bytes left"));
        self.machine.disk.leave_free(Some(free));
        Ok(())
    }

    pub fn draw(&mut self, process: &Process, volume: &'static str) -> Op {
        let (state, disk) = (&self.histories[volume].now, &self.machine.disk);
        Workload { rng: &mut self.rng, volume, state, process, disk }.op()
    }

    /// Holds a gc between marking and freeing while other operations go on. It has a thread for the
    /// sake of its stack alone: the two never run at once.
    fn work_during_gc(&mut self, process: &mut Process, name: &'static str) -> Checked {
        let disk = self.machine.disk.clone();
        // A writer that is short of space would wait for the gc.
        let is_roomy = has_all_its_room(process)
            && self.histories.values().all(|history| history.now.quota.is_none());
        let Some(volume) = process.workspaces.store().volume(name).ok().filter(|_| is_roomy) else {
            return Ok(());
        };
        disk.withdraw_errors();
        let ((held, is_held), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        disk.interrupt_freeing(self.rng.u32(..3), move || {
            // The wait ends when `release` is dropped.
            let _ = held.send(()).map(|()| released.recv());
        });
        let gc = std::thread::spawn(move || {
            let result = volume.collect();
            disk.withdraw_interruption();
            result
        });
        let mut checked = Ok(());
        if is_held.recv().is_ok() {
            self.note(format_args!("{name}: a gc has marked, and waits"));
            self.tally.add("gcs held between marking and freeing", 1);
            for _ in 0..self.rng.u32(1..12) {
                let op = self.draw(process, name);
                if checked.is_ok() && !op.waits_for_gc() && !self.machine.disk.has_crashed() {
                    checked = self.step(process, name, &op);
                }
            }
        }
        drop(release);
        let result = gc.join().map_err(|_| "gc panicked")?;
        self.note(format_args!("{name}: the gc ends: {result:?}"));
        match result {
            Err(error) if self.machine.disk.struck().is_empty() => {
                Err(format!("gc failed: {error}"))
            }
            _ => checked,
        }
    }

    /// Does one operation on both sides, and compares the outcomes.
    pub fn step(&mut self, process: &mut Process, volume: &'static str, op: &Op) -> Checked {
        if matches!(op, Op::Gc { drop_automatic: true }) {
            self.history(volume).forget_automatic();
        }
        let before = self.history(volume).now.clone();
        let result = process.perform(volume, op, &before);
        self.note(format_args!("{volume}: {op:?} -> {result:?}"));
        self.tally.add("operations", 1);
        match (result, before.after(op)) {
            (Ok(_), None) => Err(format!("{op:?} should have been refused")),
            (Ok(undo), Some(mut next)) => {
                if let (
                    Some(undo),
                    Op::Rollback { branch, .. } | Op::Promote { target: branch, .. },
                ) = (undo, op)
                {
                    self.tally.add("promotes", matches!(op, Op::Promote { .. }).into());
                    next.refs.insert(
                        undo,
                        Ref { tree: before.refs[branch].tree.clone(), ..Ref::default() },
                    );
                }
                self.history(volume).advance(next);
                if op.syncs() {
                    self.history(volume).others.clear();
                }
                Ok(())
            }
            (Err(error), next) if self.is_excused(&error, op, &before) => {
                self.tally.add(&format!("operations that failed with {}", error.code()), 1);
                self.after_failure(process, volume, op, &error, next)
            }
            (Err(Error::Stale), _) if is_stale_upload(process, op) => {
                process.upload = None;
                Ok(())
            }
            (Err(error), None) if !is_from_below(&error) => {
                self.tally.add("operations refused", 1);
                Ok(())
            }
            (Err(error), _) => Err(format!("{op:?} failed: {error}")),
        }
    }

    /// Whether something that the simulator did explains a failure.
    fn is_excused(&self, error: &Error, op: &Op, before: &State) -> bool {
        let (disk, struck) = (&self.machine.disk, self.machine.disk.struck());
        match error.code() {
            "io" => !struck.is_empty(),
            "stopped" => struck.iter().any(|fault| *fault != Fault::Read),
            "no_space" => !struck.is_empty() || disk.is_short() && !op.makes_room(),
            "quota" => before.quota.is_some() && !op.makes_room(),
            "name_in_use" => matches!(op, Op::CreateVolume) && !struck.is_empty(),
            _ => false,
        }
    }

    /// A failed edit has changed nothing. A command may have failed in the sync after its change.
    fn after_failure(
        &mut self,
        process: &Process,
        volume: &'static str,
        op: &Op,
        error: &Error,
        next: Option<State>,
    ) -> Checked {
        let is_doubtful = matches!(op, Op::CreateVolume | Op::DeleteVolume)
            || op.syncs() && error.code() == "stopped";
        let Some(next) = next.filter(|_| is_doubtful) else {
            return if self.rng.u8(..4) == 0 { self.check_live(process, volume) } else { Ok(()) };
        };
        let has_happened = !self.machine.disk.has_crashed()
            && next.difference(&self.look(process, volume)?).is_none();
        let history = self.history(volume);
        let other = if has_happened { std::mem::replace(&mut history.now, next) } else { next };
        history.admit_doubt(other);
        self.check_live(process, volume)
    }

    pub fn look(&self, process: &Process, volume: &'static str) -> Checked<State> {
        let found = self
            .machine
            .disk
            .calmly(|| observe::volume(&process.workspaces, volume, &self.histories[volume]));
        found.map_err(|error| format!("cannot read {volume}: {error}"))
    }

    /// A running store shows every operation that succeeded, and no other.
    pub fn check_live(&self, process: &Process, volume: &'static str) -> Checked {
        if self.machine.disk.has_crashed() {
            return Ok(());
        }
        let difference = self.histories[volume].now.difference(&self.look(process, volume)?);
        difference.map_or(Ok(()), |how| Err(format!("{volume} differs from the model: {how}")))
    }

    /// A pinned tree stays as it was, whatever has been deleted and collected since.
    pub fn check_pins(&self, process: &Process) -> Checked {
        for pin in process.pins.iter().filter(|_| !self.machine.disk.has_crashed()) {
            let found = self.machine.disk.calmly(|| observe::tree(&pin.real));
            let found = found.map_err(|error| format!("cannot read a pinned tree: {error}"))?;
            if let Some(how) = pin.expected.difference(&found) {
                return Err(format!("a pinned tree has changed: {how}"));
            }
        }
        Ok(())
    }
}

/// Whether the disk is roomy and the ballast whole.
fn has_all_its_room(process: &Process) -> bool {
    process.workspaces.store().space().is_ok_and(|space| space.free == ROOMY_BYTES as u64)
}

fn is_from_below(error: &Error) -> bool {
    matches!(error.code(), "io" | "stopped" | "no_space" | "quota" | "damaged")
}

fn is_stale_upload(process: &Process, op: &Op) -> bool {
    matches!(op, Op::Edit { changes, .. } if matches!(changes[..], [Change::Publish { .. }]))
        && process.upload.as_ref().is_some_and(|upload| upload.may_be_stale)
}
