//! One host's way to the others, on which answers are lost and bits flip.

use std::io;
use std::sync::{Arc, Weak};

use ramet_fs::{Error, Files, NewBranches, Result, Workspaces};
use ramet_store::remote::{HostId, Peers};
use ramet_store::{Error as StoreError, Volume, VolumeId};

use super::VOLUME;
use super::versions::version_of;
use super::world::{Host, World};

/// An answer of more is bytes of the log.
const SHORT_ANSWER_BYTES: usize = 8;

pub(super) struct Network(pub Weak<World>);

impl Peers for Network {
    fn ask(&self, host: HostId, _: VolumeId, question: Vec<u8>) -> io::Result<Vec<u8>> {
        let world = self.0.upgrade().ok_or(io::ErrorKind::NotConnected)?;
        let mut answer = world
            .visit(host, |volume, _| Ok(volume.answer(&question)?))
            .map_err(io::Error::other)?;
        if answer.len() > SHORT_ANSWER_BYTES {
            world.count("reads from a lender");
            if world.before_request() {
                let place = world.pick(answer.len());
                answer[place] ^= 1;
            }
        }
        Ok(answer)
    }
}

impl World {
    /// Has another host do something, unless it is down or busy. Any failure there is one of the remote here.
    fn visit<T>(
        self: &Arc<Self>,
        id: HostId,
        act: impl FnOnce(&Arc<Volume>, &Workspaces) -> Result<T>,
    ) -> Result<T> {
        let failed = |why: String| Error::from(StoreError::Remote(why));
        let is_lost = self.before_request();
        let mut idle = self.hosts.iter().filter_map(|host| host.try_lock());
        let host = idle.find(|host| host.id == Some(id) && !is_lost);
        let mut host = host.ok_or_else(|| failed(format!("host {id} does not answer")))?;
        let done = self
            .process(&mut host)
            .and_then(|process| act(&process.store().volume(VOLUME)?, &process));
        if self.bury_if_crashed(&mut host) {
            return Err(failed(format!("host {id} has crashed")));
        }
        done.map_err(|error| failed(error.to_string()))
    }

    /// Forks another host's branch as that host has it now.
    pub fn fork_directly(
        self: &Arc<Self>,
        host: &mut Host,
        files: &Files,
        name: String,
    ) -> Result<()> {
        let (process, reference) = (self.process(host)?, files.reference());
        let Some(lender) = reference.info()?.host else { return Ok(()) };
        let (offer, version) = self.visit(lender, |volume, theirs| {
            let lent = volume.get_by_id(reference.id())?.lend()?;
            let version = version_of(&theirs.files_by_id(volume.id(), lent)?.tree()?)?;
            Ok((volume.offer(lent, files.volume().known_manifest())?, version))
        })?;
        host.lenders.insert(lender);
        let made = process.branch_offered(
            files,
            &offer,
            &NewBranches { names: vec![name], ..Default::default() },
        )?;
        self.count("direct forks");
        host.synced.push(version);
        if self.check(&process.files_by_id(files.volume().id(), made[0].id)?.tree()?, host)?
            != version
        {
            self.violate(format!("a direct fork of version {version} shows another"));
        }
        Ok(())
    }

    /// Lets every loan be published. A host that is left with one from an exiled lender is exiled too.
    pub fn settle_loans(self: &Arc<Self>) -> Result<()> {
        for round in 0..=self.hosts.len() * 2 {
            for host in &self.hosts {
                let mut host = host.lock();
                host.machine.disk.withdraw_faults();
                if self.is_exiled(&host) {
                    continue;
                }
                let Err(error) = self.attached(&mut host).and_then(|volume| Ok(volume.exchange()?))
                else {
                    continue;
                };
                let mut promises = self.promises.lock();
                if round >= self.hosts.len()
                    && !host.lenders.is_disjoint(&promises.exiled)
                    && error.code() == "refused"
                {
                    promises.exiled.extend(host.id);
                    self.count("hosts whose lender was lost");
                } else if round == self.hosts.len() * 2 {
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}
