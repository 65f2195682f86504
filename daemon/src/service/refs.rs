//! Branches and checkpoints: making them, going back to them, and their history.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ramet_fs::{NewBranches, NewCheckpoint};
use ramet_protocol::keys::Right::{Admin, Fork, Read, Write};
use ramet_protocol::refs::*;
use ramet_protocol::{Doing, Error, Result, units};
use ramet_store::{RefId, RefInfo, RefKind, Timestamp, Volume};

use super::remote::published_view;
use super::{Service, or_owner};
use crate::state::peers::Errand;

/// The most branches that one request makes.
const MAX_COUNT: u32 = 10_000;

/// A century, which keeps every expiry a date that can be written.
const MAX_TTL_SECONDS: u64 = 36_500 * 86_400;

pub(super) fn kind_of(info: &RefInfo) -> Kind {
    if info.kind == RefKind::Checkpoint { Kind::Checkpoint } else { Kind::Branch }
}

fn check_ttl(seconds: Option<u64>) -> Result<Option<Duration>> {
    if seconds.is_some_and(|seconds| !(1..=MAX_TTL_SECONDS).contains(&seconds)) {
        return Err(Error::misuse("the time to live must be from a second to a century"));
    }
    Ok(seconds.map(Duration::from_secs))
}

impl Service {
    /// Refs that `info` names are left out if they are deleted, or the caller does not see them.
    pub(super) fn ref_view(&self, volume: &Arc<Volume>, info: RefInfo) -> RefView {
        let name_of = |id: RefId| {
            let other = volume.get_by_id(id).ok()?.info().ok()?;
            self.sees(volume.id(), &other).then_some(other.name)
        };
        let reference = volume.get_by_id(info.id).ok();
        let snapshot = reference.as_ref().and_then(|reference| reference.snapshot().ok());
        RefView {
            volume: volume.name().to_owned(),
            id: info.id.0,
            kind: kind_of(&info),
            automatic: info.is_automatic(),
            created: units::rfc3339(info.created),
            expires: info.expires.map(units::rfc3339),
            parents: info.parents.iter().copied().filter_map(name_of).collect(),
            base: info.base.and_then(name_of),
            origin: info.origin.and_then(name_of),
            size_bytes: snapshot.map_or(0, |snapshot| snapshot.data_bytes()),
            unique_bytes: None,
            unseen_effects: None,
            published: reference.as_ref().and_then(published_view),
            by: or_owner(info.maker),
            name: info.name,
            message: info.message,
        }
    }

    fn ref_views(&self, volume: &Arc<Volume>, infos: Vec<RefInfo>) -> Vec<RefView> {
        infos.into_iter().map(|info| self.ref_view(volume, info)).collect()
    }

    pub fn list_refs(&self, volume: &str, query: &RefsQuery) -> Result<Vec<RefView>> {
        let volume = self.browse(volume, "list")?;
        let mut refs = volume.refs();
        refs.retain(|info| {
            (query.all == Some(true) || !info.is_automatic())
                && query.kind.is_none_or(|kind| kind == kind_of(info))
                && info.name.starts_with(query.prefix.as_deref().unwrap_or(""))
                && self.may(volume.id(), info, Read)
        });
        refs.sort_by_key(|info| info.kind == RefKind::Checkpoint);
        let mut views = self.ref_views(&volume, refs);
        if query.unique == Some(true) {
            let unique = match volume.unique_bytes() {
                // The refs themselves are known without the bucket.
                Err(ramet_store::Error::Remote(_)) => return Ok(views),
                counted => counted.map_err(|error| {
                    Error::from(error).hint("`ramet list --quick` does not read the refs' trees")
                })?,
            };
            for view in &mut views {
                view.unique_bytes = Some(unique.get(&RefId(view.id)).copied().unwrap_or(0));
            }
        }
        Ok(views)
    }

    pub fn get_ref(&self, at: &RefPath) -> Result<RefView> {
        let files = self.open_part(at, (Read, "describe"))?;
        Ok(self.ref_view(files.volume(), files.reference().info()?))
    }

    pub fn log(&self, name: &str, query: &LogQuery) -> Result<Vec<RefView>> {
        let volume = self.browse(name, "log")?;
        let tip = query
            .reference
            .as_ref()
            .map(|tip| self.open_part(&RefPath::new(name, tip), (Read, "log")));
        let mut refs = history(volume.refs(), tip.transpose()?.map(|tip| tip.reference().id()));
        refs.retain(|info| self.may(volume.id(), info, Read));
        Ok(self.ref_views(&volume, refs))
    }

    pub fn checkpoint(&self, at: &RefPath, request: CheckpointRequest) -> Result<RefView> {
        let files = self.open(at, (Write, "checkpoint"))?;
        if let Some(owner) = self.owner_of(&files) {
            return owner.change(&files, "/checkpoint", &request);
        }
        let CheckpointRequest { name, message, no_memory, request_id } = request;
        let new = NewCheckpoint { name, message, request: request_id.unwrap_or_default() };
        let made = self.as_maker(|| self.daemon.machines.checkpoint(&files, &new, !no_memory))?;
        self.record_on(&files, "checkpoint", format_args!("as {}", made.name));
        Ok(self.ref_view(files.volume(), made))
    }

    pub fn branch(&self, at: &RefPath, request: BranchRequest) -> Result<Vec<RefView>> {
        let (files, daemon) = (self.open(at, (Fork, "branch"))?, &self.daemon);
        let names = match request.count {
            None => vec![request.name],
            Some(count @ 1..=MAX_COUNT) => {
                (1..=count).map(|number| format!("{}-{number}", request.name)).collect()
            }
            Some(count) => {
                return Err(Error::misuse(format!(
                    "the count must be from 1 to {MAX_COUNT}, not {count}"
                )));
            }
        };
        let left = self.time_left(files.volume(), files.reference().info()?);
        let ttl = self.within(left, check_ttl(request.ttl_seconds)?.or(left), "branch", at)?;
        let new = NewBranches {
            names,
            ttl,
            independent: request.independent,
            request: request.request_id.unwrap_or_default(),
        };
        let (volume, owner) =
            (files.volume(), (!request.published).then(|| self.owner_of(&files)).flatten());
        let made = self.as_maker(|| match owner {
            None => Ok(daemon.machines.branch(&files, &new)?),
            Some(owner) => {
                let lend = Errand::Lend {
                    at: (&files).into(),
                    by: self.visitor(),
                    known: volume.known_manifest(),
                };
                let offer =
                    owner.call(lend, Vec::new()).map_err(|error| match error.hint.clone() {
                        Some(hint) if error.code == "host_down" => {
                            error.hint(format!("{hint}; or fork that with --published"))
                        }
                        _ => error,
                    })?;
                Ok::<_, Error>(daemon.workspaces.branch_offered(&files, &offer, &new)?)
            }
        })?;
        // One entry for all, so that no request can push the others out of the log.
        if let [first, more @ ..] = &made[..] {
            let more = more.last().map(|last| format!(", up to {}", last.name)).unwrap_or_default();
            let label = format!("{}/{}", at.volume, first.name);
            self.record(
                Some(volume.id()),
                "branch",
                &label,
                format_args!("from {}{more}", at.reference),
            );
        }
        daemon.egress.rules.inherit(volume).doing("give the new branches their egress rules")?;
        // Siblings have seen the same. Counting here spares nearly every fork a second request.
        let unseen_effects = made.first().and_then(|first| {
            let first = daemon.workspaces.files_by_id(volume.id(), first.id).ok()?;
            Some(daemon.egress.ledger.unseen(&first).ok()?.len())
        });
        Ok(self
            .ref_views(volume, made)
            .into_iter()
            .map(|view| RefView { unseen_effects, ..view })
            .collect())
    }

    /// How long what the caller makes of a ref may last: as long as the branch that it was given to start from.
    fn time_left(&self, volume: &Arc<Volume>, mut info: RefInfo) -> Option<Duration> {
        let (mut end, mut visited) = (None::<Timestamp>, HashSet::new());
        let get = |id: Option<RefId>| volume.get_by_id(id?).ok()?.info().ok();
        while !self.may(volume.id(), &info, Admin) {
            let is_given = info.kind == RefKind::Branch && !self.has_made(&info);
            end = if info.kind == RefKind::Branch { info.expires } else { end };
            // Where the caller has deleted a step of the way, its base leads past that.
            match get(info.origin).or_else(|| get(info.base).filter(|_| self.has_made(&info))) {
                Some(origin) if !is_given && visited.insert(origin.id) => info = origin,
                // If the way back is lost, the last limit on it stands.
                _ => return end.map(|end| end.since(volume.now())),
            }
        }
        None
    }

    fn within(
        &self,
        left: Option<Duration>,
        ttl: Option<Duration>,
        action: &str,
        at: &RefPath,
    ) -> Result<Option<Duration>> {
        match left.filter(|left| ttl.is_none_or(|ttl| ttl > *left)) {
            None => Ok(ttl),
            Some(left) => {
                let why = format!(
                    "the key's forks cannot outlive their source, which has {}s left",
                    left.as_secs()
                );
                Err(self.forbid(action, &at.label(), why))
            }
        }
    }

    pub fn set_ttl(&self, at: &RefPath, request: &TtlRequest) -> Result<RefView> {
        let (files, info) = self.find(at, "set ttl")?;
        if !self.may_delete(files.volume().id(), &info) {
            return Err(self.lacks((Admin, "set ttl"), &at.label()));
        }
        if let Some(owner) = self.owner_of(&files) {
            return owner.change(&files, "/ttl", request);
        }
        let ttl = self.within(
            self.time_left(files.volume(), info),
            check_ttl(request.ttl_seconds)?,
            "set ttl",
            at,
        )?;
        let branch = files.reference().set_ttl(ttl)?;
        self.record_on(
            &files,
            "set ttl",
            ttl.map_or("none".into(), |ttl| format!("{}s", ttl.as_secs())),
        );
        files.sync()?;
        Ok(self.ref_view(files.volume(), branch))
    }

    pub fn rollback(&self, at: &RefPath, request: &RollbackRequest) -> Result<RolledBack> {
        let files = self.open(at, (Write, "rollback"))?;
        if let Some(owner) = self.owner_of(&files) {
            request.to.iter().try_for_each(|to| owner.show_at(&RefPath::new(&at.volume, to)))?;
            return owner.change(&files, "/rollback", request);
        }
        // Without a name it goes back to what the branch itself once held.
        if let Some(to) = request.to.as_ref().filter(|_| self.key().is_some()) {
            let to = RefPath::new(&at.volume, to);
            if self.find(&to, "rollback")?.1.origin != Some(files.reference().id()) {
                self.open(&to, (Read, "rollback"))?;
            }
        }
        let done =
            match self.as_maker(|| self.daemon.machines.rollback(&files, request.to.as_deref())) {
                // This one names the action itself.
                Err(busy @ ramet_vmm::Error::Files(ramet_fs::Error::Busy(_))) => Err(busy.into()),
                done => done.doing(format_args!("roll back {}", at.label())),
            }?;
        self.record_on(
            &files,
            "rollback",
            format_args!("to {}; undo {}", done.to.name, done.undo.name),
        );
        let view = |info| self.ref_view(files.volume(), info);
        Ok(RolledBack { to: view(done.to), undo: view(done.undo) })
    }

    /// Keeps a ref from expiring while a command runs on the host. The result ends when the daemon has stopped, or is about to restart.
    pub fn lease(&self, at: &RefPath) -> Result<impl Future<Output = ()> + use<>> {
        self.require_owner("run")?;
        let files = self.open(at, (Read, "run"))?;
        self.record_on(&files, "run", "on the host");
        let (lease, stopped) = (files.lease(), self.daemon.stopped.clone());
        let mut gate = self.daemon.listeners.gate.watch();
        Ok(async move {
            tokio::select! {
                () = stopped.cancelled() => return,
                () = async { drop(gate.wait_for(|is_shut| *is_shut).await) } => {}
            }
            // Its holder asks for another, and is heard once the gate opens.
            tokio::spawn(async move { (gate.wait_for(|is_shut| !is_shut).await.is_ok(), lease).0 });
        })
    }
}

/// All of `refs`, or `tip` and its ancestors: newest first, each before its parents, and a
/// branch just before the checkpoint that it follows.
fn history(mut refs: Vec<RefInfo>, tip: Option<RefId>) -> Vec<RefInfo> {
    refs.sort_by_key(|info| Reverse((info.created, info.id)));
    let parents: HashMap<_, _> = refs.iter().map(|info| (info.id, &info.parents)).collect();
    let checkpoints_last = [RefKind::Branch, RefKind::Checkpoint].into_iter();
    let all = checkpoints_last.flat_map(|kind| refs.iter().filter(move |info| info.kind == kind));
    let mut pending = tip.map_or_else(|| all.map(|info| info.id).collect(), |tip| vec![tip]);

    // Oldest first; but clocks can step back, so a ref is ranked only after its parents.
    let (mut ranks, mut visited) = (HashMap::new(), HashSet::new());
    while let Some(id) = pending.pop() {
        if visited.insert(id) {
            pending.push(id);
            pending.extend(parents.get(&id).copied().into_iter().flatten());
        } else {
            let next = ranks.len();
            ranks.entry(id).or_insert(next);
        }
    }
    refs.retain(|info| ranks.contains_key(&info.id));
    refs.sort_by_key(|info| match info.kind {
        RefKind::Checkpoint => (Reverse(ranks.get(&info.id)), true, info.id),
        _ => (Reverse(info.parents.iter().filter_map(|id| ranks.get(id)).max()), false, info.id),
    });
    refs
}
