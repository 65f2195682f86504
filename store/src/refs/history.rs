//! Checkpoint, branch and rollback. Each is one small record that moves root pointers.

use std::collections::HashSet;
use std::time::Duration;

use super::plan::Plan;
use super::{Draft, MAIN, Ref, RefId, RefInfo, RefKind, RefLock};
use crate::{Error, Intent, Result};

/// How long the tree that a rollback or a promote replaces is kept.
const UNDO_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_MESSAGE_BYTES: usize = 16 << 10;
const MAX_REQUEST_BYTES: usize = 128;

/// A checkpoint to make.
#[derive(Clone, Debug, Default)]
pub struct NewCheckpoint {
    /// With none it is `cp-N`.
    pub name: Option<String>,
    /// Shown in the log.
    pub message: String,
    /// If not empty, a second call with this id returns the first one's result.
    pub request: String,
}

/// Branches to make, all or none.
#[derive(Clone, Debug, Default)]
pub struct NewBranches {
    /// One for each.
    pub names: Vec<String>,
    /// They are deleted this long after they were made.
    pub ttl: Option<Duration>,
    /// Each starts a [lineage](RefInfo::lineage) of its own.
    pub independent: bool,
    /// If not empty, a second call with this id returns the first one's result.
    pub request: String,
}

/// The outcome of a rollback.
#[derive(Clone, Debug)]
pub struct RolledBack {
    /// The checkpoint whose tree the branch has now.
    pub to: RefInfo,
    /// The automatic checkpoint that keeps what the branch had before.
    pub undo: RefInfo,
}

impl Ref {
    /// Freezes this branch's tree as a checkpoint, which becomes the default of its rollback.
    pub fn checkpoint(&self, new: &NewCheckpoint) -> Result<RefInfo> {
        self.checkpoint_unsynced(new).and_then(|made| self.volume().sync().map(|()| made))
    }

    /// The same, which is durable only after the next sync.
    pub fn checkpoint_unsynced(&self, new: &NewCheckpoint) -> Result<RefInfo> {
        self.check_writable()?;
        if new.message.len() > MAX_MESSAGE_BYTES {
            return Err(Error::Limit {
                what: "the bytes of a message",
                limit: MAX_MESSAGE_BYTES as u64,
            });
        }
        self.volume().change_refs_unsynced(Intent::Grow, |plan| {
            let is_asked = |info: &RefInfo| {
                info.kind == RefKind::Checkpoint
                    && new.name.as_ref().is_none_or(|name| *name == info.name)
            };
            if let Some(made) = plan.made_by(&new.request, self.id(), is_asked)?.pop() {
                return Ok(made);
            }
            let name = new.name.clone().unwrap_or_else(|| plan.unused_checkpoint_name());
            self.check_writable()?;
            let mut branch = plan.info(self.id())?;
            let (message, request) = (new.message.clone(), new.request.clone());
            let described =
                RefInfo { message, request, ..plan.describe_named(RefKind::Checkpoint, &name)? };
            let checkpoint = plan.freeze(&mut branch, described);
            branch.mark = Some(checkpoint.id);
            plan.put(&branch, None);
            Ok(checkpoint)
        })
    }

    /// Keeps this branch's tree for a day, as it is before `action` ("its end").
    pub fn keep_for_undo(&self, action: &str) -> Result<RefInfo> {
        self.volume().change_refs(Intent::Free, |plan| {
            self.check_writable()?;
            let mut branch = plan.info(self.id())?;
            let undo = plan.keep_for_undo(&mut branch, format!("{} before {action}", self.name()));
            plan.put(&branch, None);
            Ok(undo)
        })
    }

    /// Has this branch deleted `ttl` from now, or never.
    pub fn set_ttl(&self, ttl: Option<Duration>) -> Result<RefInfo> {
        self.volume().change_refs(Intent::Free, |plan| {
            self.check_writable()?;
            if self.name() == MAIN {
                let why = format!("{} cannot expire", self.label());
                return Err(Error::refused(
                    why,
                    "every volume keeps its main branch: name another",
                ));
            }
            let expires = ttl.map(|ttl| plan.now.after(ttl));
            let branch = RefInfo { expires, ..plan.info(self.id())? };
            plan.put(&branch, None);
            Ok(branch)
        })
    }

    /// Fails if [`RefLock::rollback`] would be refused now. It changes nothing.
    pub fn check_rollback(&self, to: Option<&str>) -> Result<()> {
        self.check_writable()?;
        self.volume().change_refs_unsynced(Intent::Free, |plan| {
            plan.rollback_target(&plan.info(self.id())?, to).map(drop)
        })
    }

    /// Makes branches that start with this ref's tree.
    pub fn fork(&self, new: &NewBranches) -> Result<Vec<RefInfo>> {
        self.fork_unsynced(new).and_then(|made| self.volume().sync().map(|()| made))
    }

    /// The same, which is durable only after the next sync.
    pub fn fork_unsynced(&self, new: &NewBranches) -> Result<Vec<RefInfo>> {
        self.fork_from(new, |plan| plan.base_for_fork(self.id()))
    }

    /// Makes forks of this ref that start with the tree of the checkpoint which `base` gives. It does not sync.
    pub(crate) fn fork_from(
        &self,
        new: &NewBranches,
        base: impl FnOnce(&mut Plan) -> Result<RefId>,
    ) -> Result<Vec<RefInfo>> {
        self.volume().change_refs_unsynced(Intent::Grow, |plan| {
            let names: HashSet<&String> = new.names.iter().collect();
            if names.len() < new.names.len() {
                return Err(Error::refused(
                    "a name is given twice",
                    "give each branch its own name",
                ));
            }
            let is_asked =
                |info: &RefInfo| info.kind == RefKind::Branch && names.contains(&info.name);
            let mut branches = plan.made_by(&new.request, self.id(), is_asked)?;
            if !branches.is_empty() || names.is_empty() {
                return Ok(branches);
            }
            let (base, inherited) = (base(plan)?, plan.info(self.id())?.lineage);
            for name in &new.names {
                let described = plan.describe_named(RefKind::Branch, name)?;
                let branch = RefInfo {
                    parents: vec![base],
                    base: Some(base),
                    origin: Some(self.id()),
                    expires: new.ttl.map(|ttl| plan.now.after(ttl)),
                    request: new.request.clone(),
                    lineage: if new.independent { Some(described.id) } else { inherited },
                    ..described
                };
                plan.put(&branch, Some(base));
                branches.push(branch);
            }
            Ok(branches)
        })
    }
}

impl RefLock<'_> {
    /// Gives the branch the tree of a draft, as `action` ("its pull"). Returns the checkpoint that
    /// keeps what it had before.
    pub fn take(&self, draft: &Draft, action: &str) -> Result<RefInfo> {
        self.branch.volume().change_refs(Intent::Grow, |plan| {
            let mut branch = plan.info(self.branch.id())?;
            let draft = plan.info(draft.reference().id())?;
            let message = format!("{} before {action}", branch.name);
            let undo = plan.keep_for_undo(&mut branch, message);
            plan.put(&branch, Some(draft.id));
            Ok(undo)
        })
    }

    /// Gives the branch the tree of a checkpoint: the one named, else its mark, else its base.
    pub fn rollback(&self, to: Option<&str>) -> Result<RolledBack> {
        self.branch.volume().change_refs(Intent::Free, |plan| {
            let mut branch = plan.info(self.branch.id())?;
            let to = plan.rollback_target(&branch, to)?;
            let message = format!("{} before its rollback to {}", branch.name, to.name);
            let undo = plan.keep_for_undo(&mut branch, message);
            branch.parents = vec![to.id];
            // An undo checkpoint is never a default, or a second rollback would not stay put.
            if to.expires.is_none() {
                branch.mark = Some(to.id);
            }
            // Going back before a promote goes back to the base of that time too.
            if to.origin == Some(branch.id) && branch.base != Some(to.id) {
                branch.base = to.base.filter(|base| plan.table.row(*base).is_ok()).or(branch.base);
            } else if to.expires.is_none() {
                // It starts anew, as a fork of `to` would. Measured from a later base, it would
                // seem to have removed all that came after `to`, and a promote would remove that.
                branch.base = branch.base.and(Some(to.id));
            }
            plan.put(&branch, Some(to.id));
            Ok(RolledBack { to, undo })
        })
    }
}

impl Plan<'_> {
    fn rollback_target(&self, branch: &RefInfo, to: Option<&str>) -> Result<RefInfo> {
        let label = self.label(&branch.name);
        let to = match (to, branch.mark.or(branch.base)) {
            (Some(name), _) => self.named(name)?,
            (None, Some(id)) => self.info(id)?,
            (None, None) => {
                let hint = format!(
                    "name one that `ramet log {label}` shows, or make one with `ramet checkpoint {label}`"
                );
                return Err(Error::refused(
                    format!("{label} has no checkpoint to go back to"),
                    hint,
                ));
            }
        };
        if to.kind != RefKind::Checkpoint {
            let other = self.label(&to.name);
            let hint = format!("make a checkpoint of it first: `ramet checkpoint {other} NAME`");
            return Err(Error::refused(format!("{other} is a branch, not a checkpoint"), hint));
        }
        Ok(to)
    }

    /// Puts a checkpoint of `branch`, which then follows it. The caller puts the branch.
    pub fn freeze(&mut self, branch: &mut RefInfo, described: RefInfo) -> RefInfo {
        let parents = std::mem::replace(&mut branch.parents, vec![described.id]);
        let checkpoint = RefInfo {
            parents,
            base: branch.base,
            origin: Some(branch.id),
            lineage: branch.lineage,
            ..described
        };
        self.put(&checkpoint, Some(branch.id));
        checkpoint
    }

    /// Keeps a branch's tree for a day, before it is replaced.
    pub fn keep_for_undo(&mut self, branch: &mut RefInfo, message: String) -> RefInfo {
        let expires = Some(self.now.after(UNDO_LIFETIME));
        let described = RefInfo { expires, ..self.describe_automatic(message) };
        self.freeze(branch, described)
    }

    /// A checkpoint with the tree of `source`: itself, the base of its last fork if it has not
    /// changed since, or a new one.
    pub fn base_for_fork(&mut self, source: RefId) -> Result<RefId> {
        let mut source = self.info(source)?;
        if source.kind == RefKind::Checkpoint {
            return Ok(source.id);
        }
        if let [latest] = source.parents[..]
            && let Ok(latest) = self.info(latest)
        {
            let is_own_base = latest.is_only_a_base() && latest.origin == Some(source.id);
            if is_own_base && self.same_tree(latest.id, source.id)? {
                return Ok(latest.id);
            }
        }
        let described = self.describe_automatic(format!("{} when it was forked", source.name));
        let base = self.freeze(&mut source, described);
        if source.host.is_none() {
            self.put(&source, None);
        }
        Ok(base.id)
    }

    /// The refs that an earlier call with this request id made, which must have asked the same.
    fn made_by(
        &self,
        request: &str,
        origin: RefId,
        is_asked: impl Fn(&RefInfo) -> bool,
    ) -> Result<Vec<RefInfo>> {
        if request.len() > MAX_REQUEST_BYTES {
            return Err(Error::Limit {
                what: "the bytes of a request id",
                limit: MAX_REQUEST_BYTES as u64,
            });
        }
        if request.contains(super::info::BEFORE_MAKER) {
            return Err(Error::refused(
                "the request id holds a control character",
                "use plain text",
            ));
        }
        if request.is_empty() {
            return Ok(Vec::new());
        }
        // Each caller has ids of its own.
        let maker = super::maker::current();
        let made: Vec<RefInfo> =
            self.table.made_by(request).filter(|info| info.maker == maker).cloned().collect();
        if made.iter().all(|info| info.origin == Some(origin) && is_asked(info)) {
            return Ok(made);
        }
        Err(Error::refused(
            format!("request id {request:?} was used for another request"),
            "give each request its own id",
        ))
    }

    fn unused_checkpoint_name(&self) -> String {
        let mut names =
            (self.table.next_ref..).map(|number| format!("cp-{}", RefId(number).suffix()));
        names.find(|name| self.table.named(name).is_none()).unwrap_or_default()
    }
}
