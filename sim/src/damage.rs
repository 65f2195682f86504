//! A flipped bit: no read gives other bytes, `verify` names what cannot be read, and gc harms no more.

use std::collections::BTreeSet;

use ramet_fs::{Ino, Workspaces};

use crate::model::{Ref, State, Tree};
use crate::observe;
use crate::op::{Chore, Op};
use crate::perform::Process;
use crate::run::{Checked, Run, VOLUMES};

const VOLUME: &str = VOLUMES[0];

/// The paths of a ref that cannot be read. All the others must be as expected.
fn unreadable(workspaces: &Workspaces, name: &str, expected: &Tree) -> Checked<BTreeSet<String>> {
    let files = workspaces.files(VOLUME, name).and_then(|files| files.tree());
    let real = files.map_err(|error| format!("{name}: {error}"))?;
    if let Ok(found) = observe::tree(&real) {
        return expected
            .difference(&found)
            .map_or(Ok(BTreeSet::new()), |how| Err(format!("in {name}, {how}")));
    }
    let mut paths = BTreeSet::new();
    for (path, (_, node)) in &expected.0 {
        match real.resolve(Ino::ROOT, path.as_bytes()).and_then(|ino| observe::node(&real, ino)) {
            Ok(found) if found == *node => {}
            Err(error) if error.code() == "damaged" => drop(paths.insert(path.clone())),
            other => return Err(format!("in {name}, {path} reads as {other:?}, not {node:?}")),
        }
    }
    Ok(paths)
}

/// Each ref's unreadable paths.
fn survey(workspaces: &Workspaces, state: &State) -> Checked<Vec<(String, String)>> {
    let mut all = Vec::new();
    for (name, Ref { tree, .. }) in &state.refs {
        all.extend(
            unreadable(workspaces, name, tree)?.into_iter().map(|path| (name.clone(), path)),
        );
    }
    Ok(all)
}

impl Run<'_> {
    /// Whatever has crashed and failed, `verify` finds no damage where no bit has flipped.
    pub fn check_sound(&self, process: &Process, volume: &str) -> Checked {
        match self.machine.disk.calmly(|| process.workspaces.verify(volume)) {
            Ok(verified) if verified.damage.is_empty() => Ok(()),
            Err(error) if error.code() == "no_volume" => Ok(()),
            other => Err(format!("{volume} does not verify: {other:?}")),
        }
    }

    pub fn check_damage(&mut self, process: Process) -> Checked {
        let states = self.leave_unflushed_records(process)?;
        let part = ["", "", ".log", "anchor"][self.rng.usize(..4)];
        let Some(place) = self
            .machine
            .disk
            .flip_bit(|path| path.contains("/volumes/app.") && path.contains(part))
        else {
            return Ok(());
        };
        self.note(format_args!("a bit flips in {place}"));
        self.tally.add("bits flipped", 1);

        let workspaces = self.machine.start().map_err(|error| error.to_string())?;
        let salvaged =
            workspaces.salvage(VOLUME).map_err(|error| format!("salvage failed: {error}"))?;
        self.note(format_args!("{salvaged:?}"));
        let expected = match salvaged {
            None => self.history(VOLUME).now.clone(),
            Some(_) => {
                self.tally.add("flips that needed a salvage", 1);
                drop(workspaces);
                self.machine.disk.cut_power();
                return self.check_salvaged(&states);
            }
        };
        let lost = survey(&workspaces, &expected)?;
        self.tally.add("flips that made a file unreadable", (!lost.is_empty()).into());
        let verified =
            workspaces.verify(VOLUME).map_err(|error| format!("verify failed: {error}"))?;
        self.note(format_args!("{verified:?}"));
        self.tally.add("flips that verify repaired", verified.repaired.len() as u64);
        for (name, path) in &lost {
            let mut named = verified.damage.iter().filter(|damage| damage.reference == *name);
            if !named.any(|damage| {
                damage.path.as_ref().is_some_and(|named| path.as_bytes().starts_with(named))
            }) {
                return Err(format!("verify does not name {path} of {name}, which cannot be read"));
            }
        }
        let volume = workspaces.store().volume(VOLUME).map_err(|error| error.to_string())?;
        match volume.collect() {
            Err(error) if verified.damage.is_empty() => Err(format!("gc failed: {error}")),
            _ if survey(&workspaces, &expected)? != lost => {
                Err("gc changed what can be read".into())
            }
            _ => Ok(()),
        }
    }

    /// Works on, and stops with all synced and attested. Returns each state since a flush.
    fn leave_unflushed_records(&mut self, mut process: Process) -> Checked<Vec<State>> {
        self.step(&mut process, VOLUME, &Op::Chore(Chore::Flush))?;
        let mut states = vec![self.history(VOLUME).now.clone()];
        for _ in 0..self.rng.u32(..20) {
            let op = self.draw(&process, VOLUME);
            if !matches!(op, Op::DeleteVolume) {
                self.step(&mut process, VOLUME, &op)?;
                states.push(self.history(VOLUME).now.clone());
            }
        }
        process.upload = None;
        for chore in [Chore::Sync, Chore::Attest, Chore::Sync] {
            self.step(&mut process, VOLUME, &Op::Chore(chore))?;
        }
        self.stop_machine(Some(process));
        Ok(states)
    }

    /// The volume opens by itself again, and each ref is as it was at some time since the flush.
    fn check_salvaged(&mut self, states: &[State]) -> Checked {
        let workspaces = self.machine.start().map_err(|error| error.to_string())?;
        let volume = workspaces
            .store()
            .volume(VOLUME)
            .map_err(|error| format!("after a salvage: {error}"))?;
        for info in volume.refs().iter().filter(|info| !info.is_automatic()) {
            let mut trees = states.iter().flat_map(|state| state.refs.values());
            if !trees.any(|once| unreadable(&workspaces, &info.name, &once.tree).is_ok()) {
                return Err(format!("a salvage left {} as no ref ever was", info.name));
            }
        }
        let mut lasting = states[0]
            .refs
            .keys()
            .filter(|name| states.iter().all(|state| state.refs.contains_key(*name)));
        let missing = lasting.find(|name| volume.get(name).is_err());
        missing.map_or(Ok(()), |name| Err(format!("a salvage lost {name}")))
    }
}
