//! What other hosts ask of this one. A visitor is never this store's owner: it has a key's rights at most.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ramet_fs::Files;
use ramet_protocol::audit::Door;
use ramet_protocol::keys::Right;
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, Result};
use ramet_store::remote::HostId;
use ramet_store::{RefId, VolumeId, waiting};

use super::changes::current_tree;
use super::{Caller, Service};
use crate::state::Daemon;
use crate::state::grant::Grant;
use crate::state::keys::Key;
use crate::state::peers::{Target, Visitor};

/// How long a branch takes no change, while it waits for the host that has asked for it.
const HANDOVER: Duration = Duration::from_secs(30);

/// Whom another host has vouched for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Visit {
    OfOwner,
    OfKey,
}

/// A host that has proved itself.
pub struct Host {
    daemon: Arc<Daemon>,
    id: HostId,
    name: String,
}

impl Host {
    pub fn admit(daemon: &Arc<Daemon>, token: &str) -> Result<Self> {
        let (id, name) = daemon.peers.recognise(token).ok_or_else(|| {
            let why = "the bucket knows no such host";
            Service::turn_away(daemon, Door::Api, "another host's request", why);
            Error::new("unauthorized", why)
        })?;
        Ok(Self { daemon: daemon.clone(), id, name })
    }

    pub fn service_for(&self, Visitor { key, door }: Visitor) -> Service {
        let place = format!("on host {}", self.name);
        let (visit, key) = match key {
            Some((id, label, grant)) if label.is_empty() => {
                (Visit::OfKey, Key::visiting(id, place, grant))
            }
            Some((id, label, grant)) => {
                (Visit::OfKey, Key::visiting(id, format!("{label}, {place}"), grant))
            }
            None => {
                let rights = <Right as clap::ValueEnum>::value_variants().iter().copied().collect();
                let grant = Grant { rights, root_disk: true, ..Grant::usual(None, false) };
                (Visit::OfOwner, Key::visiting("owner".into(), place, grant))
            }
        };
        Service {
            daemon: self.daemon.clone(),
            caller: Caller::Key(key.into()),
            door,
            visit: Some(visit),
        }
    }

    fn files(&self, at: Target) -> Result<Files> {
        Ok(self.daemon.workspaces.files_by_id(VolumeId(at.volume), RefId(at.reference))?)
    }

    /// What this host calls a ref.
    pub fn path(&self, at: Target) -> Result<RefPath> {
        self.files(at).map(|files| RefPath::new(files.volume().name(), files.reference().name()))
    }

    pub fn answer(&self, volume: u64, question: &[u8]) -> Result<Vec<u8>> {
        Ok(self.daemon.workspaces.store().volume_by_id(VolumeId(volume))?.answer(question)?)
    }

    pub fn flush(&self, at: Target) -> Result<()> {
        current_tree(&self.daemon, &self.files(at)?).map(drop)
    }

    pub fn lend(&self, at: Target, by: Visitor, known: u64) -> Result<Vec<u8>> {
        let service = self.service_for(by);
        let files = service.open(&self.path(at)?, (Right::Fork, "branch"))?;
        let lent = service.as_maker(|| self.daemon.machines.lend(&files))?;
        service.record_on(&files, "branch", "to another host");
        Ok(files.volume().offer(lent, known)?)
    }

    /// Returns whether the branch's machine ran. If the takeover does not follow, the branch goes on here.
    pub fn leave(&self, at: Target, by: Visitor) -> Result<bool> {
        let (service, machines) = (self.service_for(by), &self.daemon.machines);
        let files = service.open(&self.path(at)?, (Right::Admin, "takeover"))?;
        // Most of it goes while the machine still runs.
        files.volume().publish()?;
        let ran = machines.running().iter().any(|running| running.is(&files));
        if ran {
            machines.suspend(&files)?;
        }
        let (machines, own) = (machines.clone(), files.clone());
        let go_on = move || {
            if ran && own.is_writable() {
                let started = machines.start(&own, false);
                started.map_or_else(|error| tracing::warn!("{error}"), drop);
            }
        };
        let fenced = files.reference().fence(self.id);
        let published = fenced.and_then(|fence| files.volume().publish().map(|()| fence));
        let fence = published.inspect_err(|_| go_on())?;
        service.record_on(&files, "takeover", "to another host");
        thread::Builder::new().spawn(move || {
            let deadline = Instant::now() + HANDOVER;
            while files.is_writable() && Instant::now() < deadline {
                thread::sleep(waiting::POLL);
            }
            drop(fence);
            go_on();
        })?;
        Ok(ran)
    }
}
