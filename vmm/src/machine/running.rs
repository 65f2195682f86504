//! One running machine: starting it from its branch, and saving it there.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ramet_fs::disk::ROOT_DISK;
use ramet_fs::fuse::Locking;
use ramet_fs::{Claim, Files, Ino, Vacate};

use super::activity::Activity;
use super::backing::Folder;
use super::budget::Allowance;
use super::disk::Disk;
use super::exec::Door;
use super::outlet::Outlet;
use super::pages::Stored;
use super::parts::{self, KERNEL, MEMORY, MODULES, Parts, Saved, Views};
use super::relay::{Relay, Source};
use super::{Config, Machines, address, shares};
use crate::guest::Guest;
use crate::hypervisor::{Directory, Driver, Hardware, Hypervisor, Identity, Origin};
use crate::link::Link;
use crate::relay::Terms;
use crate::wire::{self, JobInfo, Request};
use crate::{Error, Result, boot};

const SAVED_JOBS: usize = 8;

/// How a machine came to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    /// It ran already.
    Running,
    /// From its saved memory.
    Resumed,
    /// From its disk, under this hypervisor.
    Booted(Identity),
}

/// Dropping it kills the guest. The fields go in an order that lets nothing write after its claim.
pub struct Running {
    disk: Attached,
    guest: Guest,
    outlet: Outlet,
    relays: Arc<Vec<Relay>>,
    _folder: Folder,
    _claim: Arc<Claim>,
    files: Files,
    mounted: Vec<Files>,
    memory: Ino,
    stored: Stored,
    pub config: Arc<Config>,
    hardware: Hardware,
    identity: Identity,
    abilities: u64,
    activity: Activity,
    _allowance: Allowance,
    /// It is suspended once nothing has used it for this long.
    pub idle: Option<Duration>,
    /// Whether the workload may be frozen, by a save that the guest was too slow for.
    frozen: bool,
}

/// A disk whose waits end when this is dropped. A hypervisor that is in one cannot die.
struct Attached(Arc<Disk>);

impl Drop for Attached {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl Running {
    /// If it fails, the branch still has its saved memory.
    pub fn start(
        machines: &Machines,
        files: &Files,
        cold: bool,
        vacate: Vacate,
    ) -> Result<(Self, Start)> {
        // From here on nothing can give the branch another tree, so state, memory and disk belong together.
        let claim = Arc::new(files.claim_for_machine(Parts::of(files)?.ino(ROOT_DISK)?, vacate)?);
        let parts = Parts::of(files)?;
        let config = parts.require_config()?;
        shares::check(&config)?;
        let hypervisors = machines.hypervisors();
        if let Some(saved) = if cold { None } else { parts.saved()? } {
            let hypervisor = hypervisor_for(machines, files, &config, &saved)?;
            let origin = Origin::Restore(&saved.devices);
            let hardware = saved.hardware.unwrap_or(config.hardware());
            return Ok((
                Self::launch(machines, claim.clone(), &*hypervisor, hardware, origin, saved.views)?,
                Start::Resumed,
            ));
        }
        let (kernel, initrd) = (parts.read(KERNEL)?, boot::initrd(&parts.read(MODULES)?)?);
        let boot = |hypervisor: &dyn Hypervisor| {
            let running = Self::launch(
                machines,
                claim.clone(),
                hypervisor,
                config.hardware(),
                Origin::Boot { kernel: &kernel, initrd: &initrd },
                Views::new(),
            )?;
            Ok((running, Start::Booted(hypervisor.identity().clone())))
        };
        let hypervisor = hypervisors.choose(config.hypervisor, config.jail)?;
        let emulation_would_do = config.hypervisor != Some(Driver::Firecracker) && !config.jail;
        match boot(&*hypervisor) {
            Err(error @ Error::Silent(_))
                if emulation_would_do && hypervisor.identity().cpu.is_some() =>
            {
                let booted = hypervisors
                    .emulator()
                    .and_then(|emulator| boot(&*emulator))
                    .map_err(|_| error)?;
                hypervisors.condemn_kvm().map(|()| booted)
            }
            booted => booted,
        }
    }

    fn launch(
        machines: &Machines,
        claim: Arc<Claim>,
        hypervisor: &dyn Hypervisor,
        hardware: Hardware,
        origin: Origin,
        views: Views,
    ) -> Result<Self> {
        let allowance = machines.budget.take(hardware.memory_mib)?;
        let (files, memory_bytes) = (&claim.files().clone(), u64::from(hardware.memory_mib) << 20);
        let parts = Parts::of(files)?;
        let (config, memory) = (parts.require_config()?, parts.ino(MEMORY)?);
        let (boots, is_saved) = (matches!(origin, Origin::Boot { .. }), parts.is_saved()?);
        let sources = sources(machines, files, &config, views)?;
        let backing = machines.backing()?;
        if boots && !is_saved {
            parts::clear_memory(files, memory_bytes)?;
        }
        // A longer disk does saved memory no harm. The guest makes use of it only once it runs.
        let (ino, growth) = (parts.ino(ROOT_DISK)?, config.disk_bytes.filter(|_| boots));
        if let Some(bytes) = growth
            && bytes > parts.tree.inode(ino)?.size
        {
            files.edit(|edit| edit.truncate(ino, bytes))?;
        }
        let disk = Disk::new(&claim, is_saved);
        let folder = backing.offer(&disk, memory, memory_bytes)?;
        let directory = Directory::create(
            machines.directory.join("running").join(folder.name()),
            folder.path(),
        )?;
        let outlet = Outlet::new(&machines.egress, files)?;
        let mut guest = Guest::launch(hypervisor, directory, hardware, origin, outlet.service())?;
        let disk = Attached(disk);
        guest.start()?;
        let abilities = guest.link().abilities()?;

        let mounted = sources.iter().map(|source| source.files.clone()).collect();
        let relays = sources
            .into_iter()
            .map(|source| Relay::open(&machines.workspaces, guest.link(), source));
        let relays = Arc::new(relays.collect::<Result<_>>()?);
        let (files, identity) = (files.clone(), hypervisor.identity().clone());
        let mut running = Self {
            disk,
            guest,
            outlet,
            relays,
            _folder: folder,
            _claim: claim,
            files,
            mounted,
            memory,
            stored: Stored::default(),
            idle: config.idle(),
            config: config.into(),
            hardware,
            identity,
            abilities,
            activity: Activity::new(),
            _allowance: allowance,
            frozen: true,
        };
        running.thaw()?;
        running.disk.0.release()?;
        if boots && is_saved {
            parts::clear_memory(&running.files, memory_bytes)?;
        }
        // A machine must boot even so, and the next boot tries again.
        if let Some(Err(error)) = growth.map(|bytes| running.link().ask(&Request::Grow { bytes })) {
            tracing::warn!("the root disk of {} has not grown: {error}", address(&running.files));
        }
        Ok(running)
    }

    pub fn link(&self) -> &Arc<Link> {
        self.guest.link()
    }

    pub fn pid(&self) -> u32 {
        self.guest.process().pid()
    }

    pub fn console(&self) -> String {
        self.guest.process().console()
    }

    pub fn door(&self) -> Door {
        let (link, relays) = (self.link().clone(), Arc::downgrade(&self.relays));
        Door {
            link,
            relays,
            disk: self.disk.0.clone(),
            mounted: self.mounted.clone(),
            config: self.config.clone(),
            abilities: self.abilities,
            visit: self.activity.visit(),
        }
    }

    /// Whether no command and no connection has used it for its time. It may still have a job.
    pub fn seems_idle(&self) -> bool {
        if self.outlet.has_been_used() {
            drop(self.activity.visit());
        }
        self.idle.is_some_and(|time| self.activity.has_been_quiet_for(time))
    }

    /// Lets a frozen workload run, as the machine of this branch and at today's time.
    pub fn thaw(&mut self) -> Result<()> {
        if self.frozen {
            self.link().wake(&self.files.reference().info()?.name, &self.outlet.certificate)?;
            self.frozen = false;
        }
        Ok(())
    }

    /// Calls `act` while the branch holds the whole of the machine in `slot`, if one runs.
    pub fn capture<T>(slot: &mut Option<Self>, act: impl FnOnce() -> T) -> Result<T> {
        let Some(running) = slot else { return Ok(act()) };
        let views = running.freeze()?;
        let result = running.save(views, Vec::new()).map(|()| act());
        Self::carry_on(slot);
        result
    }

    /// Saves the machine in `slot`, if one runs, and ends it. After a failure it runs on.
    pub fn suspend(slot: &mut Option<Self>) -> Result<()> {
        Self::suspend_unless(slot, "was suspended", || Ok(None::<()>)).map(drop)
    }

    /// As [`Self::suspend`], but the machine runs on if `objection`, which is called once it is saved, gives one.
    /// Else its commands hear that "the guest {why}". The save is on the local disk, and perhaps not in the bucket.
    pub fn suspend_unless<T>(
        slot: &mut Option<Self>,
        why: &str,
        objection: impl FnOnce() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let Some(running) = slot else { return Ok(None) };
        let views = running.freeze()?;
        let jobs = running.door().jobs().unwrap_or_default();
        let last =
            jobs[jobs.len().saturating_sub(SAVED_JOBS)..].iter().map(JobInfo::encode).collect();
        let saved = running.save(views, last).and_then(|()| Ok(running.files.local().sync()?));
        let objection = saved.and_then(|()| objection());
        if let Ok(None) = objection {
            running.disk.0.end();
            running.link().end(why);
            *slot = None;
        }
        Self::carry_on(slot);
        objection
    }

    pub fn shut_down(mut self) -> Result<()> {
        self.disk.0.set_saving(true);
        self.thaw()?;
        self.link().ask(&Request::Shutdown)
    }

    /// Stops the workload, and returns what the guest knows of its mounts.
    fn freeze(&mut self) -> Result<Views> {
        // The guest writes out its caches first, and must not meet a full disk for that.
        self.files.past_quota().edit(|_| Ok::<_, Error>(()))?;
        self.disk.0.set_saving(true);
        self.try_freeze().inspect_err(|_| self.disk.0.set_saving(false))
    }

    fn try_freeze(&mut self) -> Result<Views> {
        self.frozen = true;
        self.link().ask(&Request::Freeze).inspect_err(|_| {
            // A guest that comes back finds this waiting. It will be late, so `frozen` stays set,
            // and the next command corrects the clock.
            let _ = self.link().send_wake(self.files.reference().name(), &self.outlet.certificate);
        })?;
        self.relays
            .iter()
            .map(Relay::save)
            .collect::<Result<_>>()
            .inspect_err(|_| drop(self.thaw()))
    }

    /// Pauses the guest, and leaves the branch suspended.
    fn save(&mut self, views: Views, jobs: Vec<Vec<u8>>) -> Result<()> {
        let (files, memory) = (&self.files, self.memory);
        let mut refusal = None;
        let devices = self.guest.save(&mut |offset, pages| {
            self.stored
                .update(files, memory, offset, pages)
                .map_err(|error| io::Error::other(refusal.insert(error).to_string()))
        });
        let devices = refusal.map_or(devices, |error| Err(error.into()))?;
        parts::put_saved(
            files,
            &Saved {
                identity: self.identity.clone(),
                hardware: Some(self.hardware),
                protocol: wire::VERSION,
                devices,
                views,
                jobs,
            },
        )?;
        self.disk.0.hold();
        Ok(())
    }

    /// Runs the guest again after a save. One that cannot is killed, and stays suspended if it was saved.
    fn carry_on(slot: &mut Option<Self>) {
        let Some(running) = slot else { return };
        running.disk.0.set_saving(false);
        let resumed = running.guest.carry_on().and_then(|()| running.disk.0.release());
        if let Err(error) = resumed {
            tracing::warn!("{} cannot go on after its save: {error}", address(&running.files));
            *slot = None;
        } else if let Err(error) = running.thaw() {
            tracing::warn!(
                "{} stays frozen until its next command: {error}",
                address(&running.files)
            );
        }
    }
}

/// The hypervisor that can load `saved`, or a refusal that names both.
fn hypervisor_for(
    machines: &Machines,
    files: &Files,
    config: &Config,
    saved: &Saved,
) -> Result<Box<dyn Hypervisor>> {
    let hypervisors = machines.hypervisors();
    let same = match saved.identity.cpu {
        None => hypervisors.emulator(),
        Some(_) => hypervisors.choose(Some(saved.identity.driver), config.jail),
    };
    let (saved, offered) = match same {
        _ if saved.protocol != wire::VERSION => (
            format!("an agent of protocol {}", saved.protocol),
            format!("protocol {}", wire::VERSION),
        ),
        Ok(same) if same.identity().restores(&saved.identity) => return Ok(same),
        Ok(other) => (saved.identity.to_string(), other.identity().to_string()),
        Err(error) => (saved.identity.to_string(), format!("no such hypervisor ({error})")),
    };
    Err(Error::Incompatible { branch: address(files), saved, offered })
}

/// The workspace, and the shares that have not been deleted.
fn sources(
    machines: &Machines,
    files: &Files,
    config: &Config,
    mut views: Views,
) -> Result<Vec<Source>> {
    let shares = config.shares.iter().filter_map(|share| {
        Some((share.files(&machines.workspaces)?, &*share.directory, share.read_only))
    });
    let source = |(files, directory, read_only): (Files, &str, bool)| {
        let terms = Terms { read_only, owner: config.owner, may_resume: true };
        let lines = machines.lines_to_owner(&files, terms)?;
        let terms =
            Terms { read_only: read_only || (lines.is_none() && !files.is_writable()), ..terms };
        let locking =
            if directory == config.workspace() { Locking::Local } else { Locking::Relayed };
        Ok(Source {
            locking,
            files,
            directory: directory.into(),
            terms,
            lines,
            saved: views.remove(directory),
        })
    };
    [(files.clone(), config.workspace(), false)].into_iter().chain(shares).map(source).collect()
}
