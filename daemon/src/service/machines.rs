//! The machine of a branch.

use std::io::BufRead;

use ramet_fs::disk::ROOT_DISK;
use ramet_fs::{Files, Ino};
use ramet_protocol::address::Address;
use ramet_protocol::keys::Right::{self, Exec, Read, Write};
use ramet_protocol::machines::*;
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Doing, Error, Result};
use ramet_store::RefKind;
use ramet_vmm::hypervisor::Driver;
use ramet_vmm::machine::{self, Change, Config, Machines, NewMachine, Share, Start};

use super::Service;

/// What a guest may do to a ref that it mounts.
fn rights_on(read_only: bool) -> &'static [Right] {
    if read_only { &[Read] } else { &[Read, Write] }
}

/// Waits for the bucket, where the volume asks for that, after a machine has ended for good. A failure cannot
/// bring it back, and so is only a notice.
fn publish_end(files: &Files) -> Option<String> {
    let error = files.sync().err()?;
    Some(format!("other hosts will see this only once it is published: {error}"))
}

impl Service {
    fn machine_view(&self, files: &Files) -> Result<Option<MachineView>> {
        let Some((config, state)) = self.daemon.machines.describe(files)? else { return Ok(None) };
        let (state, pid, host) = match state {
            machine::State::Elsewhere(id, name) => ("running", None, Some((id.to_string(), name))),
            machine::State::Running(pid) => ("running", Some(pid), None),
            machine::State::Suspended => ("suspended", None, None),
            machine::State::Stopped => ("stopped", None, None),
        };
        let at = config.workspace().to_owned();
        let shares = config
            .shares
            .into_iter()
            .filter(|share| self.key().is_none() || self.may_share(share, &[Read]) == Some(true));
        let share = |Share { address, directory, read_only, .. }| ShareView {
            address,
            directory,
            read_only,
        };
        let (tree, (host, host_name)) = (files.tree()?, host.unzip());
        Ok(Some(MachineView {
            volume: files.volume().name().to_owned(),
            name: files.reference().info()?.name,
            state: state.to_owned(),
            pid,
            host,
            host_name,
            memory_mib: config.memory_mib,
            cpus: config.cpus,
            disk_bytes: tree.inode(tree.resolve(Ino::MACHINE, ROOT_DISK)?)?.size,
            shares: shares.map(share).collect(),
            user: config.user.unwrap_or("root".into()),
            at,
            idle_seconds: config.idle_seconds,
            notices: Vec::new(),
        }))
    }

    /// None if the shared ref is gone.
    fn may_share(&self, share: &Share, rights: &[Right]) -> Option<bool> {
        let files = share.files(&self.daemon.workspaces)?;
        let info = files.reference().info().ok()?;
        Some(rights.iter().all(|right| self.may(files.volume().id(), &info, *right)))
    }

    /// Has `act` run a guest, which can do all that its shares allow, whoever made them. So the caller must be
    /// allowed as much. That is checked under the machine's lock, where no rollback can bring other shares.
    pub(super) fn run_guest<T>(
        &self,
        files: &Files,
        action: &'static str,
        act: impl FnOnce(&Machines) -> ramet_vmm::Result<T>,
    ) -> Result<T> {
        let Some(service) = self.key().map(|_| self.clone()) else {
            return Ok(act(&self.daemon.machines)?);
        };
        let may = move |share: &Share| {
            service.may_share(share, rights_on(share.read_only)) != Some(false)
        };
        machine::only_with_shares(may, || act(&self.daemon.machines)).map_err(|error| match error {
            ramet_vmm::Error::Share(_) => self.forbid(action, &files.reference().label(), error),
            error => error.into(),
        })
    }

    /// What to tell whoever has started a machine.
    pub(super) fn start_notices(&self, files: &Files, start: &Start) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        if let Start::Booted(identity) = start {
            notices.push(format!("cold boot from the root disk, under {identity}"));
        }
        if *start != Start::Running {
            let shares = self
                .daemon
                .machines
                .describe(files)?
                .into_iter()
                .flat_map(|(config, _)| config.shares);
            let lost = shares.filter(|share| share.files(&self.daemon.workspaces).is_none());
            notices.extend(lost.map(|share| {
                format!("{} is not mounted: {} has been deleted", share.directory, share.address)
            }));
        }
        Ok(notices)
    }

    pub(super) fn describe_machine(
        &self,
        files: &Files,
        notices: Vec<String>,
    ) -> Result<MachineView> {
        let view = self
            .machine_view(files)?
            .ok_or_else(|| ramet_vmm::Error::NoMachine(files.reference().label()))?;
        Ok(MachineView { notices, ..view })
    }

    /// Does `act`, which returns notices, and describes the machine as it then is.
    fn change_machine(
        &self,
        at: &RefPath,
        verb: &str,
        opened: Result<Files>,
        act: impl FnOnce(&Files) -> Result<Vec<String>>,
    ) -> Result<MachineView> {
        let changed = opened.and_then(|files| {
            let notices = act(&files)?;
            self.record_on(&files, &format!("vm {verb}"), "");
            self.describe_machine(&files, notices)
        });
        changed.doing(format_args!("{verb} {}", at.label()))
    }

    pub fn list_machines(&self, only: Option<&str>) -> Result<Vec<MachineView>> {
        let store = self.daemon.workspaces.store();
        let volumes = match only {
            Some(name) => vec![self.browse(name, "vm list")?],
            // The list of volumes says why one cannot be opened.
            None => self
                .visible_volumes()
                .iter()
                .filter_map(|(id, _)| store.volume_by_id(*id).ok())
                .collect(),
        };
        let mut machines = Vec::new();
        for volume in volumes {
            let mut branches = volume.refs();
            branches
                .retain(|info| info.kind == RefKind::Branch && self.may(volume.id(), info, Read));
            for info in branches {
                let files =
                    self.daemon.workspaces.files_by_id(volume.id(), info.id).map_err(Error::from);
                match files.and_then(|files| self.machine_view(&files)) {
                    Ok(machine) => machines.extend(machine),
                    // A branch may be deleted meanwhile.
                    Err(error) if error.code == "gone" => {}
                    Err(error) if only.is_some() => return Err(error),
                    Err(error) => tracing::warn!(
                        "cannot list the machine of {}/{}: {error}",
                        volume.name(),
                        info.name
                    ),
                }
            }
        }
        Ok(machines)
    }

    /// How many of a volume's machines that the caller sees run on this host. It reads no tree.
    pub fn running_machines(&self, volume: &str) -> usize {
        let is_seen = |files: &Files| {
            files.volume().name() == volume
                && self.allows(volume, Some(files.reference().name()), Read)
        };
        self.daemon.machines.running().into_iter().filter(is_seen).count()
    }

    pub fn get_machine(&self, at: &RefPath) -> Result<MachineView> {
        let described = self
            .open(at, (Read, "describe"))
            .and_then(|files| self.describe_machine(&files, Vec::new()));
        described.doing(format_args!("describe {}", at.label()))
    }

    /// `parts` are its root disk, its kernel and its modules.
    pub fn create_machine(
        &self,
        at: &RefPath,
        request: MachineRequest,
        mut parts: impl BufRead,
    ) -> Result<Option<MachineView>> {
        let MachineRequest {
            memory_mib,
            cpus,
            hypervisor,
            jail,
            environment,
            shares,
            user,
            at: place,
            idle_seconds,
            dry_run,
        } = request;
        let create = || -> Result<_> {
            let files = self.open(at, (Exec, "vm create"))?;
            let hypervisor = hypervisor
                .map(|name| serde_json::from_value::<Driver>(name.into()))
                .transpose()
                .map_err(Error::misuse)?;
            let shares =
                shares.into_iter().map(|share| self.resolve_share(share)).collect::<Result<_>>()?;
            let config = Config {
                memory_mib,
                cpus,
                hypervisor,
                jail,
                environment,
                shares,
                user: user.filter(|user| !user.is_empty()),
                at: place,
                idle_seconds,
                ..Config::default()
            };
            let machine = NewMachine::check(&files, &config)?;
            ramet_vmm::boot::check_agent()?;
            self.daemon.machines.hypervisors().choose(hypervisor, jail)?;
            if !dry_run {
                machine.receive(&mut parts)?;
                self.record_on(&files, "vm create", "");
            }
            self.machine_view(&files)
        };
        create().doing(format_args!("give {} a machine", at.label()))
    }

    fn resolve_share(
        &self,
        ShareView { address, directory, read_only }: ShareView,
    ) -> Result<Share> {
        let address: Address = address.parse()?;
        let files = self.open_address(&address, (Read, "share with a machine"))?;
        if !read_only {
            self.open_address(&address, (Write, "share with a machine"))?;
        }
        let (volume, reference) = (files.volume().id().0, files.reference().id().0);
        Ok(Share { address: address.label(), volume, reference, directory, read_only })
    }

    pub fn remove_machine(&self, at: &RefPath) -> Result<MachineView> {
        let files = self.open(at, (Exec, "vm remove"))?;
        let view = self.machine_view(&files)?;
        self.daemon.machines.remove(&files)?;
        self.record_on(&files, "vm remove", "");
        let view = view.ok_or_else(|| Error::new("no_machine", "the branch has no machine"))?;
        Ok(MachineView { notices: Vec::from_iter(publish_end(&files)), ..view })
    }

    pub fn start_machine(&self, at: &RefPath, request: &StartRequest) -> Result<MachineView> {
        self.change_machine(at, "start", self.open(at, (Exec, "vm start")), |files| {
            self.start_notices(
                files,
                &self
                    .run_guest(files, "vm start", |machines| machines.start(files, request.cold))?,
            )
        })
    }

    pub fn set_machine(&self, at: &RefPath, request: MachineChange) -> Result<MachineView> {
        let MachineChange { memory_mib, cpus, disk_bytes, idle_seconds } = request;
        self.change_machine(at, "set", self.open(at, (Exec, "vm set")), |files| {
            self.daemon
                .machines
                .change(files, &Change { memory_mib, cpus, disk_bytes, idle_seconds })?;
            let waits = memory_mib.is_some() || cpus.is_some() || disk_bytes.is_some();
            let notice = format!(
                "it takes effect at the next cold boot, as after `ramet vm stop {}`",
                at.label()
            );
            Ok(Vec::from_iter(waits.then_some(notice)))
        })
    }

    pub fn suspend_machine(&self, at: &RefPath) -> Result<MachineView> {
        self.change_machine(at, "suspend", self.open(at, (Exec, "vm suspend")), |files| {
            Ok(self.daemon.machines.suspend(files).map(|()| Vec::new())?)
        })
    }

    pub fn stop_machine(&self, at: &RefPath) -> Result<MachineView> {
        let notice = |error| format!("stopped without a shutdown, as by a power cut: {error}");
        self.change_machine(at, "stop", self.open(at, (Exec, "vm stop")), |files| {
            Ok(self
                .run_guest(files, "vm stop", |machines| machines.stop(files))?
                .map(notice)
                .into_iter()
                .chain(publish_end(files))
                .collect())
        })
    }

    pub fn console(&self, at: &RefPath) -> Result<String> {
        Ok(self.daemon.machines.console(&self.open(at, (Read, "vm console"))?)?)
    }
}
