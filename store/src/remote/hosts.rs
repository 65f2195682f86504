//! The hosts of a bucket, and moving refs between them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::chain::Chain;
use super::peers::card_key;
use super::session::Session;
use super::state::{Change, Published, State, total_size};
use super::{HostId, Remote};
use crate::{Error, Ref, RefInfo, RefKind, Result, Snapshot, Timestamp, Volume, VolumeId};

/// A host, as the manifests of all volumes show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostInfo {
    /// Its id.
    pub id: HostId,
    /// Its machine's name when it attached.
    pub name: String,
    /// When it last wrote a manifest, by its own clock.
    pub last_published: Timestamp,
    /// The branches and checkpoints that belong to it.
    pub refs: u64,
    /// The condemned packs that it has not acknowledged.
    pub withheld_bytes: u64,
}

fn moved(published: &Published, host: HostId) -> Change {
    Change::Ref(Arc::new(Published { host, ..published.clone() }))
}

/// Keeps a branch from changing while another host takes it. Dropping it lets writers in again.
pub struct Fence(Ref);

impl Drop for Fence {
    fn drop(&mut self) {
        self.0.slot.heir.store(0, Ordering::SeqCst);
    }
}

impl Ref {
    /// Refuses changes as if `heir` had the branch already, so that the next publish is its last here.
    pub fn fence(&self, heir: HostId) -> Result<Fence> {
        let _writer = self.lock()?;
        self.slot.heir.store(heir.0, Ordering::SeqCst);
        Ok(Fence(self.clone()))
    }

    /// Makes this host the ref's one writer, from its last published tree on. Returns the host that
    /// had it. That one keeps what it had not published as a new branch, if it ever comes back.
    pub fn take_over(&self) -> Result<Option<HostId>> {
        let mut session = Session::begin(self.volume())?;
        session.catch_up()?;
        let (host, mut previous) = (session.link.host, None);
        session.commit(|state| {
            if state.header.closing {
                return Err(Error::Gone);
            }
            self.volume().flush()?;
            let foreign = state.refs.get(&self.id()).filter(|published| published.host != host);
            previous = foreign.map(|published| published.host).or(previous);
            Ok(foreign.map(|published| moved(published, host)).into_iter().collect())
        })?;
        match self.info()?.host {
            None => Ok(previous),
            Some(host) => Err(Error::Followed { label: self.label(), host }),
        }
    }
}

impl Volume {
    /// Whether another host has the volume too, and so may have refs that are not published yet.
    pub fn is_shared(&self) -> bool {
        self.nodes.log.mirror.state().members.len() > 1
    }

    /// The scratch tree of every other host that has or had the volume, as last published.
    pub fn foreign_scratches(&self) -> Vec<Snapshot> {
        // Under this lock no acknowledgement can miss the pins.
        let mut table = self.table.lock();
        let (state, own) = (self.nodes.log.mirror.state(), table.scratch_id());
        let is_foreign = |info: &RefInfo| info.kind == RefKind::Hidden && info.id != own;
        let pinned = |published: &Arc<Published>| {
            let pin = published.tree();
            table.pin(&pin);
            Snapshot { tree: published.root.into(), nodes: self.nodes.clone(), pin }
        };
        state.refs.values().filter(|published| is_foreign(&published.info)).map(pinned).collect()
    }
}

impl Remote<'_> {
    /// The newest state of every volume in the bucket, deleted ones included.
    fn states(&self) -> Result<Vec<(VolumeId, Arc<State>)>> {
        self.link.each(&self.markers()?, 1, |(_, volume)| {
            let state = Chain { link: self.link, volume: *volume }.read(Arc::default())?;
            Ok((*volume, state))
        })
    }

    /// Every host that has any volume of the bucket.
    pub fn hosts(&self) -> Result<Vec<HostInfo>> {
        let mut hosts = BTreeMap::new();
        for (_, state) in self.states()? {
            for (id, member) in &state.members {
                let host = hosts.entry(*id).or_insert_with(|| HostInfo {
                    id: *id,
                    name: member.name.clone(),
                    last_published: member.stamp.time,
                    refs: 0,
                    withheld_bytes: 0,
                });
                host.last_published = host.last_published.max(member.stamp.time);
                host.refs += state.named_refs().filter(|own| own.host == *id).count() as u64;
                host.withheld_bytes += total_size(state.unacknowledged(*id));
            }
        }
        Ok(hosts.into_values().collect())
    }

    /// Removes a host that will never come back, so that gc no longer waits for it. Its refs become
    /// this host's; returns how many they are.
    pub fn forget(&self, lost: HostId) -> Result<u64> {
        let host = self.host();
        if lost == host {
            return Err(Error::refused(
                format!("{lost} is this host"),
                "run the command on a host that stays",
            ));
        }
        self.discover()?;
        let mut inherited = 0;
        for (id, state) in self.states()? {
            if !state.members.contains_key(&lost) {
                continue;
            }
            let leaving = |state: &State| state.members.get(&lost).map(|_| Change::Leave(lost));
            let volume = match self.store.volume_by_id(id) {
                Err(Error::Gone) if state.header.closing => {
                    let while_closing =
                        |state: &State| leaving(state).filter(|_| state.header.closing);
                    Chain { link: self.link, volume: id }
                        .commit(state, |state| while_closing(state).into_iter().collect())?;
                    continue;
                }
                volume => volume?,
            };
            let (mut session, mut count) = (Session::begin(&volume)?, 0);
            session.catch_up()?;
            session.commit(|state| {
                // A ref of this host that the table lacks counts as deleted, even after a salvage.
                volume.flush()?;
                let refs = state.named_refs().filter(|published| published.host == lost);
                let mut changes: Vec<_> = refs.map(|published| moved(published, host)).collect();
                count = count.max(changes.len() as u64);
                changes.extend(leaving(state));
                Ok(changes)
            })?;
            inherited += count;
            session.round()?;
        }
        self.link.delete(&[card_key(lost)])?;
        self.discover().map(|()| inherited)
    }
}
