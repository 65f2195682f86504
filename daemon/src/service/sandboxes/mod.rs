//! Sandboxes: forks of a template that have a machine, a time to live, and tokens of their own.
//!
//! - A sandbox is its branch. Whoever may run commands there may use it, and it ends when that is deleted.
//! - A change of its state waits a moment for the uses that are under way, and keeps new ones out. So nothing wakes a
//!   machine that is being paused.
//! - Only a kill by one who may delete the branch loses files. Any other end keeps them for a day.

mod network;
mod snapshots;
mod times;
mod tokens;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ramet_fs::Files;
use ramet_gateway::s3::{bucket_name, split_name};
use ramet_protocol::keys::Right::{Exec, Fork};
use ramet_protocol::machines::{MachineView, StartRequest};
use ramet_protocol::refs::{BranchRequest, RefPath};
use ramet_protocol::{Error, Result};
use ramet_store::{RefId, VolumeId};

pub use self::tokens::Proof;
use super::Service;
pub use crate::state::sandboxes::{OnTimeout, Sandbox, Snapshot, Terms};

/// With one letter before them, they fit beside the longest name of a volume.
const ID_CHARS: usize = 14;
const LONGEST: Duration = Duration::from_secs(3650 * 86_400);
const FORKS_MAX: u32 = 100;

/// A sandbox, as one key sees it.
pub struct SandboxView {
    pub sandbox: Arc<Sandbox>,
    pub machine: MachineView,
    /// For its commands and files.
    pub access_token: String,
    /// For its ports.
    pub traffic_token: String,
    /// `PORT-ID.DOMAIN` leads to a port.
    pub domain: String,
}

fn new_name(letter: char) -> Result<String> {
    let mut random = [0; ID_CHARS];
    getrandom::fill(&mut random).map_err(std::io::Error::other)?;
    Ok([letter]
        .into_iter()
        .chain(random.map(|byte| char::from_digit(u32::from(byte % 32), 32).unwrap_or('0')))
        .collect())
}

fn path_of(files: &Files) -> RefPath {
    RefPath::new(files.volume().name(), files.reference().name())
}

fn ids(files: &Files) -> (u64, u64) {
    (files.volume().id().0, files.reference().id().0)
}

fn after(time: Duration) -> SystemTime {
    SystemTime::now() + time.min(LONGEST)
}

fn no_sandbox(id: &str) -> Error {
    Error::new("no_sandbox", format!("the sandbox {id:.40} was not found"))
}

impl Service {
    fn by_ids(&self, (volume, reference): (u64, u64)) -> Option<Files> {
        self.daemon.workspaces.files_by_id(VolumeId(volume), RefId(reference)).ok()
    }

    /// A sandbox that the caller may use, and its branch.
    fn sandbox(&self, id: &str) -> Result<(Arc<Sandbox>, Files)> {
        let sandbox = self.daemon.sandboxes.live.get(id).ok_or_else(|| no_sandbox(id))?;
        let files = self.by_ids(sandbox.branch).ok_or_else(|| no_sandbox(id))?;
        match self.open(&path_of(&files), (Exec, "sandbox")) {
            Err(error) if error.code != "forbidden" => Err(no_sandbox(id)),
            opened => Ok((sandbox, opened?)),
        }
    }

    /// Has `change` act on a sandbox and its record, alone and after whatever was due.
    fn change_sandbox<T>(
        &self,
        id: &str,
        change: impl FnOnce(&mut Sandbox, &Files) -> Result<T>,
    ) -> Result<(T, Arc<Sandbox>)> {
        self.sandbox(id)?;
        self.keep_time(id)?;
        let turn = self.daemon.sandboxes.live.turn(id);
        let _alone = turn.alone();
        let (sandbox, files) = self.sandbox(id)?;
        let mut sandbox = Sandbox::clone(&sandbox);
        let result = change(&mut sandbox, &files)?;
        Ok((result, self.daemon.sandboxes.live.put(id, sandbox)?))
    }

    /// Has `work` begin something in a sandbox that runs, or that wakes on use.
    pub fn use_sandbox<T>(
        &self,
        id: &str,
        work: impl FnOnce(&RefPath, &Sandbox) -> Result<T>,
    ) -> Result<T> {
        self.sandbox(id)?;
        self.keep_time(id)?;
        if self.sandbox(id).is_ok_and(|(sandbox, _)| sandbox.paused && sandbox.terms.wakes) {
            self.connect_to_sandbox(id, times::USUAL)?;
        }
        let turn = self.daemon.sandboxes.live.turn(id);
        let _shared = turn.shared();
        let (sandbox, files) = self.sandbox(id)?;
        if sandbox.paused {
            return Err(no_sandbox(id).hint("it is paused, and `connect` resumes it"));
        }
        work(&path_of(&files), &sandbox)
    }

    /// `template` is a ref with a machine, named as its bucket is; or the name of one of the caller's snapshots.
    pub fn create_sandbox(
        &self,
        template: &str,
        lasts: Duration,
        mut terms: Terms,
    ) -> Result<SandboxView> {
        let name = template.split(':').next().unwrap_or_default();
        let snapshot = self.find_snapshot(name);
        let (volume, reference) =
            split_name(snapshot.as_ref().map_or(name, |snapshot| &snapshot.id));
        let source = self.open(&RefPath::new(volume, reference), (Fork, "sandbox create")).map_err(|error| match &*error.code {
            "no_volume" | "no_ref" => Error::new("no_template", format!("there is no template {name:?}")).hint(format!(
                "a template is a volume or VOLUME--REF with a machine, as after `ramet create {volume}` and `ramet vm create {volume} --image IMAGE`"
            )),
            _ => error,
        })?;
        for (name, value) in snapshot.iter().flat_map(|snapshot| &snapshot.environment) {
            terms.environment.entry(name.clone()).or_insert_with(|| value.clone());
        }
        let is_stopped = self.describe_machine(&source, Vec::new())?.state == "stopped";
        if is_stopped
            && source.is_writable()
            && !self.is_sandbox(&source)
            && self.allows(volume, Some(reference), Exec)
        {
            self.run_guest(&source, "sandbox create", |machines| machines.warm(&source))?;
            self.record_on(&source, "vm suspend", "booted as a template");
        }
        let independent = snapshot.is_none() && !self.is_sandbox(&source);
        let template = bucket_name(volume, reference);
        self.spawn_sandbox(&source, independent, template, lasts, terms, true)
    }

    /// Whether a ref is the branch of a sandbox, or a checkpoint of one.
    fn is_sandbox(&self, files: &Files) -> bool {
        let origin = files
            .reference()
            .info()
            .ok()
            .and_then(|info| info.origin)
            .filter(|_| !files.is_writable());
        let branch = origin.and_then(|origin| self.by_ids((files.volume().id().0, origin.0)));
        let branch = branch.as_ref().unwrap_or(files);
        self.daemon
            .sandboxes
            .live
            .get(branch.reference().name())
            .is_some_and(|sandbox| sandbox.branch == ids(branch))
    }

    fn spawn_sandbox(
        &self,
        source: &Files,
        independent: bool,
        template: String,
        lasts: Duration,
        terms: Terms,
        is_fence_new: bool,
    ) -> Result<SandboxView> {
        let id = new_name('s')?;
        let fork = BranchRequest {
            published: false,
            name: id.clone(),
            count: None,
            ttl_seconds: None,
            independent,
            request_id: None,
        };
        self.branch(&path_of(source), fork)?;
        let at = RefPath::new(source.volume().name(), &id);
        let start = || {
            let files = self.open(&at, (Exec, "sandbox create"))?;
            // A fork has its source's fence already, and only such rules as that still has.
            let opened = if is_fence_new {
                self.apply_fence(&files, &terms.fence, None)?
            } else {
                Vec::new()
            };
            self.start_machine(&at, &StartRequest::default())?;
            // Its time begins once it is ready.
            let (started, ends, holders) = (
                SystemTime::now(),
                after(lasts),
                Vec::from_iter(self.key().map(|key| key.id.clone())),
            );
            let sandbox = Sandbox {
                id: id.clone(),
                branch: ids(&files),
                template,
                started,
                ends,
                paused: false,
                holders,
                opened,
                terms,
            };
            self.sandbox_view(self.daemon.sandboxes.live.put(&id, sandbox)?, &files)
        };
        start().inspect_err(|_| drop(self.delete_ref(&at)))
    }

    /// Each has the memory and the files that the source has, and shares its ledger.
    pub fn fork_sandbox(
        &self,
        id: &str,
        count: u32,
        lasts: Duration,
    ) -> Result<Vec<Result<SandboxView>>> {
        if !(1..=FORKS_MAX).contains(&count) {
            return Err(Error::misuse(format!("the count must be from 1 to {FORKS_MAX}")));
        }
        self.describe_sandbox(id)?;
        let (sandbox, files) = self.sandbox(id)?;
        let fork = |_| {
            self.spawn_sandbox(
                &files,
                false,
                sandbox.template.clone(),
                lasts,
                sandbox.terms.clone(),
                false,
            )
        };
        Ok((0..count).map(fork).collect())
    }

    pub fn describe_sandbox(&self, id: &str) -> Result<SandboxView> {
        self.sandbox(id)?;
        self.keep_time(id)?;
        let (sandbox, files) = self.sandbox(id)?;
        self.sandbox_view(sandbox, &files)
    }

    /// The first `limit` that are `wanted` of those that the caller may use, by the time at which they started.
    pub fn list_sandboxes(
        &self,
        newest_first: bool,
        limit: usize,
        wanted: impl Fn(&Sandbox) -> bool,
    ) -> Vec<SandboxView> {
        let mut all = self.daemon.sandboxes.live.all();
        all.retain(|sandbox| wanted(sandbox));
        all.sort_by_key(|sandbox| sandbox.started);
        if newest_first {
            all.reverse();
        }
        let view = |sandbox: Arc<Sandbox>| {
            let files = self.by_ids(sandbox.branch)?;
            let may_use = self.may(files.volume().id(), &files.reference().info().ok()?, Exec);
            may_use.then(|| self.sandbox_view(sandbox, &files).ok())?
        };
        all.into_iter().filter_map(view).take(limit).collect()
    }

    /// Resumes it if it is paused, and says whether it was. It then lasts at least so long.
    pub fn connect_to_sandbox(&self, id: &str, lasts: Duration) -> Result<(bool, SandboxView)> {
        let ((was_paused, files), sandbox) = self.change_sandbox(id, |sandbox, files| {
            let was_paused = std::mem::take(&mut sandbox.paused);
            if was_paused {
                self.start_machine(&path_of(files), &StartRequest::default())?;
            }
            sandbox.ends = if was_paused { after(lasts) } else { sandbox.ends.max(after(lasts)) };
            let newcomer =
                self.key().map(|key| key.id.clone()).filter(|key| !sandbox.holders.contains(key));
            sandbox.holders.extend(newcomer);
            Ok((was_paused, files.clone()))
        })?;
        Ok((was_paused, self.sandbox_view(sandbox, &files)?))
    }

    pub fn set_sandbox_timeout(&self, id: &str, lasts: Duration) -> Result<()> {
        let set = |sandbox: &mut Sandbox, _: &Files| {
            sandbox.ends = after(lasts);
            Ok(())
        };
        self.change_sandbox(id, set).map(drop)
    }

    /// False if it was paused already.
    pub fn pause_sandbox(&self, id: &str, memory: bool) -> Result<bool> {
        let pause = |sandbox: &mut Sandbox, files: &Files| match std::mem::replace(
            &mut sandbox.paused,
            true,
        ) {
            true => Ok(false),
            false => self.rest(files, memory).map(|()| true),
        };
        Ok(self.change_sandbox(id, pause)?.0)
    }

    fn rest(&self, files: &Files, memory: bool) -> Result<()> {
        if memory {
            return self.suspend_machine(&path_of(files)).map(drop);
        }
        self.daemon.machines.halt(files)?;
        self.record_on(files, "vm stop", "");
        Ok(files.sync()?)
    }

    pub fn kill_sandbox(&self, id: &str) -> Result<()> {
        self.sandbox(id)?;
        let turn = self.daemon.sandboxes.live.turn(id);
        let _alone = turn.alone();
        let (_, files) = self.sandbox(id)?;
        if self.may_delete(files.volume().id(), &files.reference().info()?) {
            self.delete_ref(&path_of(&files))?;
            self.daemon.sandboxes.live.remove(id);
            Ok(())
        } else {
            self.retire(id, &files, "killed")
        }
    }
}
