//! What a host does in one step.

use std::sync::Arc;

use ramet_fs::{Error, Files, NewBranches, NewCheckpoint, Result, Tree, Workspaces};
use ramet_store::{RefInfo, RefKind, Volume};

use super::VOLUME;
use super::versions::{Change, content_of, perform, version_of};
use super::world::{Host, World};
use crate::Fault;

#[derive(Clone, Copy, Debug)]
enum Op {
    Write,
    CopyFromPin,
    Checkpoint,
    Fork,
    ForkDirectly,
    Delete,
    Read,
    Pin,
    Publish,
    Exchange,
    Cycle,
    TakeOver,
    Collect,
    CollectRemote,
    Evict,
    DamageCache,
    Crash,
    Forget,
    Destroy,
}

const WEIGHTS: [(Op, usize); 19] = [
    (Op::Write, 60),
    (Op::CopyFromPin, 10),
    (Op::Checkpoint, 6),
    (Op::Fork, 14),
    (Op::ForkDirectly, 14),
    (Op::Delete, 12),
    (Op::Read, 14),
    (Op::Pin, 8),
    (Op::Publish, 26),
    (Op::Exchange, 22),
    (Op::Cycle, 8),
    (Op::TakeOver, 10),
    (Op::Collect, 6),
    (Op::CollectRemote, 14),
    (Op::Evict, 8),
    (Op::DamageCache, 3),
    (Op::Crash, 7),
    (Op::Forget, 1),
    (Op::Destroy, 1),
];
/// What a request may get for no fault of the store's.
const EXPECTED_CODES: [&str; 6] =
    ["remote", "name_in_use", "read_only", "gone", "refused", "no_volume"];

impl World {
    /// Has one host that is not busy do one thing.
    pub fn step(self: &Arc<Self>) {
        let index = self.pick(self.hosts.len());
        let Some(mut host) = self.hosts[index].try_lock() else { return };
        let mut ops = WEIGHTS.iter().flat_map(|(op, weight)| std::iter::repeat_n(*op, *weight));
        let op = ops.nth(self.pick(WEIGHTS.iter().map(|(_, weight)| weight).sum()));
        let op = op.unwrap_or(Op::Write);
        self.trace(format_args!("host {index}: {op:?}"));
        let result = self.perform(&mut host, op);
        self.trace(format_args!("host {index}: {op:?}: {result:?}"));
        if !self.bury_if_crashed(&mut host)
            && let Err(error) = result
            && !EXPECTED_CODES.contains(&error.code())
            && !self.is_exiled(&host)
        {
            self.violate(format!("{op:?} on host {index} failed: {error}"));
        }
    }

    pub fn bury_if_crashed(&self, host: &mut Host) -> bool {
        let has_crashed = host.machine.disk.has_crashed();
        if has_crashed {
            self.count("crashes");
            (host.process, host.pin) = (None, None);
            if self.pick(2) == 0 { host.machine.disk.kill() } else { host.machine.disk.cut_power() }
        }
        has_crashed
    }

    pub fn is_exiled(&self, host: &Host) -> bool {
        host.id.is_some_and(|id| self.promises.lock().exiled.contains(&id))
    }

    fn perform(self: &Arc<Self>, host: &mut Host, op: Op) -> Result<()> {
        let process = self.process(host)?;
        let remote = process.store().remote().ok_or(Error::NotFound)?;
        if process.store().volumes().is_empty() {
            return Ok(remote.discover()?);
        }
        let volume = process.store().volume(VOLUME)?;
        let mut refs = volume.refs();
        if matches!(op, Op::Write | Op::CopyFromPin) && self.pick(8) > 0 {
            refs.sort_by_key(|info| {
                !volume.get_by_id(info.id).is_ok_and(|found| found.is_writable())
            });
            refs.truncate(2);
        }
        if matches!(op, Op::ForkDirectly) {
            refs.sort_by_key(|info| info.host.is_none() || info.kind != RefKind::Branch);
            refs.truncate(2);
        }
        let info = refs.swap_remove(self.pick(refs.len()));
        let files = process.files_by_id(volume.id(), info.id)?;
        let name = format!("r{}", self.pick(5));
        self.trace(format_args!("  on {} ({}, of {:?}), {name}", info.name, info.id, info.host));
        match op {
            Op::Write => {
                let change = Change::draw(&mut self.rng.lock());
                self.change(host, &files, &change)?
            }
            Op::CopyFromPin => {
                if let Some((tree, version)) = host.pin.clone() {
                    self.change(host, &files, &Change::Copy(tree, version))?;
                }
            }
            Op::Checkpoint => {
                let new = NewCheckpoint { name: Some(name), ..NewCheckpoint::default() };
                process.checkpoint(&files, &new)?;
            }
            Op::Fork => {
                process.branch(&files, &NewBranches { names: vec![name], ..Default::default() })?;
            }
            Op::ForkDirectly => self.fork_directly(host, &files, name)?,
            Op::Delete => self.delete(&process, &files, info)?,
            Op::Read => {
                self.check(&files.tree()?, host)?;
                host.pin.iter().try_for_each(|(tree, _)| self.check(tree, host).map(drop))?;
            }
            Op::Pin => {
                let tree = files.tree()?;
                host.pin = Some((tree.clone(), self.check(&tree, host)?))
                    .filter(|_| !self.is_exiled(host));
            }
            Op::Publish => self.publish(&process, &volume, Volume::publish)?,
            Op::Exchange => self.publish(&process, &volume, Volume::exchange)?,
            Op::Cycle => {
                process.expire(&volume, false)?;
                remote.cycle(self.pick(61) as u64);
            }
            Op::TakeOver => {
                files.reference().take_over()?.iter().for_each(|_| self.count("takeovers"))
            }
            Op::Collect => drop(volume.collect()?),
            Op::CollectRemote => {
                if volume.collect_remote()?.freed_bytes > 0 {
                    self.count("gcs that freed space in the bucket");
                }
            }
            Op::Evict => volume.evict(1 << self.pick(24))?,
            Op::DamageCache => drop(host.machine.disk.flip_bit(|path| path.contains("cache/"))),
            Op::Crash => host.machine.disk.schedule(Fault::Crash, 1 << self.pick(7)),
            Op::Forget => {
                let mut others = remote.hosts()?;
                // The last host that anyone believes in is never forgotten.
                others.retain(|other| Some(other.id) != host.id && !self.is_exiled(host));
                if !others.is_empty() {
                    let other = others.swap_remove(self.pick(others.len())).id;
                    self.promises.lock().exiled.insert(other);
                    remote.forget(other)?;
                    self.count("forgotten hosts");
                }
            }
            Op::Destroy => {
                self.promises.lock().exiled.extend(host.id);
                *host = Host::new(self.rng.lock().u64(..));
                self.count("destroyed hosts");
            }
        }
        Ok(())
    }

    fn change(&self, host: &mut Host, files: &Files, change: &Change) -> Result<()> {
        let name = [b'a' + u8::try_from(self.pick(10)).unwrap_or(0)];
        let version = perform(files, &name, change, |parent| {
            self.versions.lock().add(parent, &name, change)
        })?;
        self.trace(format_args!("  made version {version}"));
        if self.pick(2) == 0 {
            files.sync()?;
            host.synced.push(version);
        }
        Ok(())
    }

    fn delete(&self, process: &Workspaces, files: &Files, info: RefInfo) -> Result<()> {
        // A user who deletes what another host has borrowed has been warned.
        if info.is_automatic() && info.expires.is_some() && files.reference().published().is_none()
        {
            return Ok(());
        }
        if info.host.is_none() && info.name != ramet_store::MAIN && !info.is_automatic() {
            let version = version_of(&files.tree()?)?;
            let mut promises = self.promises.lock();
            promises.deleted.push(version);
            promises.deleted_ids.insert(info.id);
        }
        process.delete_refs(files.volume(), &[info.name])
    }

    /// Reads a whole tree, compares it with the model, and returns its version.
    pub fn check(&self, tree: &Tree, host: &Host) -> Result<usize> {
        let (version, content) = (version_of(tree)?, content_of(tree)?);
        if !self.versions.lock().is(version, &content) {
            self.violate(format!(
                "host {:?} shows other bytes than version {version} has",
                host.id
            ));
        }
        Ok(version)
    }

    pub fn publish(
        &self,
        process: &Workspaces,
        volume: &Arc<Volume>,
        publish: fn(&Arc<Volume>) -> ramet_store::Result<()>,
    ) -> Result<()> {
        let version =
            |info: &RefInfo| version_of(&process.files_by_id(volume.id(), info.id)?.tree()?);
        let own =
            volume.refs().into_iter().filter(|info| info.host.is_none() && !info.is_automatic());
        let versions = own.map(|info| version(&info)).collect::<Result<Vec<_>>>()?;
        let notices = volume.publication().notices.len();
        publish(volume)?;
        self.count("publications");
        self.promises.lock().kept.extend(versions);
        for _ in notices..volume.publication().notices.len() {
            self.count("refs kept under a new name");
        }
        for info in volume.refs() {
            if volume.get_by_id(info.id)?.published().is_some_and(|status| status.is_current) {
                let version = version(&info)?;
                self.promises.lock().published.entry(info.id).or_default().insert(version);
            }
        }
        Ok(())
    }
}
