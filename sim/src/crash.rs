//! How a process ends, and what the next one must find.

use ramet_store::MAIN;

use crate::Fault;
use crate::model::{History, is_automatic};
use crate::op::{Change, Op};
use crate::perform::Process;
use crate::run::{Checked, Run, VOLUMES};

/// The most that a volume with no files may take, beside what its last segment has reserved.
const EMPTY_VOLUME_BYTES: u64 = 64 << 10;

impl Run<'_> {
    fn schedule(&mut self, fault: Fault, within_calls: u32) {
        let calls = self.rng.u32(..within_calls);
        self.note(format_args!("{fault:?} strikes after {calls} calls"));
        self.machine.disk.schedule(fault, calls);
    }

    pub fn schedule_faults(&mut self) {
        if self.rng.u8(..4) > 0 {
            let within = 16 << self.rng.u32(..5);
            self.schedule(Fault::Crash, within);
        }
        for (fault, within) in [(Fault::Write, 40), (Fault::Sync, 12), (Fault::Read, 200)] {
            while self.rng.u8(..7) == 0 {
                self.schedule(fault, within);
            }
        }
    }

    /// Ends a process: by a crash, or now and then by a clean stop.
    pub fn end(&mut self, process: Process) -> Checked {
        self.check_pins(&process)?;
        let disk = self.machine.disk.clone();
        let is_clean =
            !disk.has_crashed() && self.rng.u8(..8) == 0 && process.workspaces.close().is_ok();
        if is_clean {
            self.note(format_args!("a clean stop"));
            self.tally.add("clean stops", 1);
            // What became of a volume that could not be made or deleted is still open.
            let existing =
                self.histories.values_mut().filter(|history| !history.now.refs.is_empty());
            existing.for_each(|history| history.others.clear());
        } else {
            self.tally.add("crashes", 1);
        }
        self.stop_machine(Some(process));
        Ok(())
    }

    pub fn stop_machine(&mut self, process: Option<Process>) {
        let disk = self.machine.disk.clone();
        for fault in disk.struck() {
            self.tally.add(&format!("faults that struck: {fault:?}"), 1);
        }
        // A process that is killed runs no destructor, so what these do must not reach the disk.
        disk.schedule(Fault::Crash, 0);
        drop(process);
        let (how, stop): (_, fn(_)) = match self.rng.u8(..3) {
            0 => ("kills", crate::SimDisk::kill),
            _ => ("power cuts", crate::SimDisk::cut_power),
        };
        stop(&disk);
        self.note(format_args!("--- one of the {how}"));
        self.tally.add(how, 1);
    }

    /// Starts processes until one gets through recovery, and checks the prefix promise on it.
    pub fn recover(&mut self) -> Checked<Process> {
        let disk = self.machine.disk.clone();
        let process = loop {
            match self.rng.u8(..16) {
                0..3 => self.schedule(Fault::Crash, 16),
                3 => {
                    let fault = [Fault::Write, Fault::Sync, Fault::Read][self.rng.usize(..3)];
                    self.schedule(fault, 12);
                }
                _ => {}
            }
            let started = self.machine.start().and_then(|workspaces| {
                for (_, name) in workspaces.store().volumes() {
                    workspaces.store().volume(&name)?;
                }
                Ok(Process::new(workspaces))
            });
            match started {
                Ok(process) if !disk.has_crashed() => break process,
                Err(error) if disk.struck().is_empty() || error.code() == "damaged" => {
                    return Err(format!("recovery failed: {error}"));
                }
                _ => {
                    self.tally.add("crashes", 1);
                    self.tally.add("crashes during recovery", 1);
                    self.stop_machine(started.ok());
                }
            }
        };
        for volume in VOLUMES {
            let found = self.look(&process, volume)?;
            let history = self.history(volume);
            let now = history
                .matching(&found)
                .map_err(|how| format!("after a crash, {volume}: {how}"))?;
            let has_lost = history.now.difference(&found).is_some();
            // What recovery has shown must never be lost afterwards.
            *history = History { now, others: Vec::new() };
            self.tally.add("recoveries that lost unsynced work", has_lost.into());
        }
        Ok(process)
    }

    /// Once all is deleted and collected, next to nothing is stored.
    pub fn check_nothing_leaks(&mut self, mut process: Process) -> Checked {
        for volume in VOLUMES {
            let state = self.history(volume).now.clone();
            let Some(main) = state.refs.get(MAIN) else { continue };
            let remove =
                |(path, (_, node)): (&String, &(u64, crate::model::Node))| Change::Remove {
                    path: path.clone(),
                    is_directory: node.kind == ramet_fs::Kind::Directory,
                };
            let changes = main.tree.0.iter().rev().map(remove).collect();
            let names = state.refs.into_keys().filter(|name| name != MAIN && !is_automatic(name));
            let ops = [
                Op::DeleteRefs { names: names.collect() },
                Op::Edit { branch: MAIN.into(), changes, midway: None, commits: true },
                Op::Gc { drop_automatic: true },
            ];
            ops.iter().try_for_each(|op| self.step(&mut process, volume, op))?;
            let real =
                process.workspaces.store().volume(volume).map_err(|error| error.to_string())?;
            let (stored, refs) = (real.stored_bytes(), real.refs().len());
            if refs > 1 || stored > EMPTY_VOLUME_BYTES + u64::from(self.machine.tuning.growth_bytes)
            {
                return Err(format!("emptied, {volume} keeps {refs} refs and {stored} bytes"));
            }
        }
        Ok(())
    }
}
