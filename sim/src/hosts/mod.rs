//! Several hosts on one bucket.
//!
//! Any request may fail, lose its reply, land late, or wait while other hosts do whole operations.
//! Hosts fork each other's live branches. They crash, are destroyed, and are forgotten while they still run. Whatever happens:
//!
//! - every tree that a host shows can be read, and is one that some host made (no live object is deleted);
//! - all that was published, or synced on a host that survives, is in some ref in the end;
//! - the trees published under one ref form one line (no two hosts publish one branch);
//! - once all is calm the hosts agree, `verify` finds nothing, and gc leaves no condemned pack.

mod bucket;
mod peers;
mod steps;
mod versions;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ramet_fs::{Error, Result};
use ramet_store::{RefId, Volume};

use self::world::{Host, World};
use crate::{Failure, Tally};

const VOLUME: &str = "app";
const STEPS: usize = 100;

/// Runs the history of one seed; with `traces`, prints each step.
pub fn run(seed: u64, traces: bool) -> Result<Tally, Failure> {
    let world = World::new(seed, traces);
    match catch_unwind(AssertUnwindSafe(|| world.whole())) {
        Ok(Ok(())) => world.count("histories"),
        Ok(Err(error)) => world.violate(format!("with no fault at work: {error}")),
        Err(_) => world.violate("a panic".into()),
    }
    let violation = world.violation.lock().take();
    let tally = world.tally.lock().clone();
    violation.map_or(Ok(tally), |why| Err(Failure { seed, why, command: "replay-hosts" }))
}

/// Runs the histories of several seeds, up to the first that breaks a promise.
pub fn run_many(mut seeds: Range<u64>) -> Result<Tally, Failure> {
    let mut tally = Tally::default();
    seeds.try_for_each(|seed| run(seed, false).map(|one| tally.absorb(&one))).map(|()| tally)
}

impl World {
    fn whole(self: &Arc<Self>) -> Result<()> {
        self.process(&mut self.hosts[0].lock())?.create_volume(VOLUME)?.volume().publish()?;
        self.is_calm.store(false, Ordering::Relaxed);
        for _ in 0..STEPS {
            self.step();
        }
        self.is_calm.store(true, Ordering::Relaxed);
        let late = std::mem::take(&mut self.objects.lock().late);
        late.into_iter().for_each(|write| _ = self.objects.lock().apply(write));
        if self.hosts.iter().any(|host| !host.lock().lenders.is_empty()) {
            self.settle_loans()?;
        }
        self.settle()
    }

    fn attached(self: &Arc<Self>, host: &mut Host) -> Result<Arc<Volume>> {
        let process = self.process(host)?;
        process.store().remote().ok_or(Error::NotFound)?.discover()?;
        Ok(process.store().volume(VOLUME)?)
    }

    /// The name and the version of each ref, all of it read and compared with the model.
    fn survey(self: &Arc<Self>, host: &mut Host) -> Result<BTreeMap<RefId, (String, usize)>> {
        let (process, volume) = (self.process(host)?, self.attached(host)?);
        let survey = |info: ramet_store::RefInfo| {
            let tree = process.files_by_id(volume.id(), info.id)?.tree()?;
            Ok((info.id, (info.name, self.check(&tree, host)?)))
        };
        volume.refs().into_iter().map(survey).collect()
    }

    fn settle(self: &Arc<Self>) -> Result<()> {
        let mut hosts: Vec<_> = self.hosts.iter().map(|host| host.lock()).collect();
        hosts.retain(|host| !self.is_exiled(host));
        for host in &mut hosts {
            host.machine.disk.withdraw_faults();
            host.pin.iter().try_for_each(|(tree, _)| self.check(tree, host).map(drop))?;
            (host.process, host.pin) = (None, None);
            host.machine.disk.cut_power();
            self.survey(host)?;
            self.promises.lock().kept.extend(&host.synced);
        }
        let mut newcomer = Host::new(self.rng.lock().u64(..));
        let volume = self.attached(&mut newcomer)?;
        let process = self.process(&mut newcomer)?;
        let remote = process.store().remote().ok_or(Error::NotFound)?;
        let exiled = self.promises.lock().exiled.clone();
        exiled.into_iter().try_for_each(|host| remote.forget(host).map(drop))?;
        for round in 0..5 {
            for host in &mut hosts {
                self.attached(host)?.exchange()?;
            }
            let reclaimed = volume.collect_remote()?;
            if round == 4 && reclaimed.condemned_bytes > 0 {
                self.violate("packs stay condemned though every host has answered".into());
            }
        }

        // The newcomer has read much while it collected; this one has nothing but the bucket.
        let refs = self.survey(&mut Host::new(self.rng.lock().u64(..)))?;
        for host in &mut hosts {
            if self.survey(host)? != refs {
                self.violate(format!("host {:?} does not show the refs of the bucket", host.id));
            }
        }
        for host in hosts.iter_mut().take(1) {
            if let Some(damage) = self.process(host)?.verify(VOLUME)?.damage.first() {
                self.violate(format!("host {:?} finds damage: {damage:?}", host.id));
            }
        }
        self.check_promises(&refs);
        Ok(())
    }

    fn check_promises(&self, refs: &BTreeMap<RefId, (String, usize)>) {
        let (promises, versions) = (self.promises.lock(), self.versions.lock());
        let mut heirs: Vec<usize> = refs.values().map(|(_, version)| *version).collect();
        heirs.extend(&promises.deleted);
        for kept in &promises.kept {
            if !heirs.iter().any(|heir| versions.follows(*heir, *kept)) {
                self.violate(format!("version {kept} was durable, and is lost"));
            }
        }
        for (id, (name, last)) in refs.iter().filter(|(id, _)| !promises.deleted_ids.contains(id)) {
            for seen in promises.published.get(id).into_iter().flatten() {
                if !versions.follows(*last, *seen) {
                    self.violate(format!("{name} was published as {seen}, and then as {last}"));
                }
            }
        }
    }
}
