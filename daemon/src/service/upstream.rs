//! Volumes that show an existing bucket. All of this dials out, so it is the owner's alone.

use ramet_fs::Files;
use ramet_fs::import::Imported;
use ramet_fs::upstream::{self, Action, Clash, Exchanged, Pull, require_url};
use ramet_protocol::bucket::Access;
use ramet_protocol::keys::Right::{Admin, Read, Write};
use ramet_protocol::refs::RefPath;
use ramet_protocol::review::Status;
use ramet_protocol::upstream::*;
use ramet_protocol::volumes::Created;
use ramet_protocol::{Doing, Error, FilePath, Result, units};

use super::Service;
use super::changes::list_conflicts;

fn skipped(done: &Exchanged) -> Vec<SkippedView> {
    let view = |(path, why): &(Vec<u8>, &str)| SkippedView {
        path: FilePath(path.clone()),
        reason: (*why).to_owned(),
    };
    done.skipped.iter().map(view).collect()
}

fn changes(done: &Exchanged) -> Vec<KeyChange> {
    let view = |(key, action, size): &(String, Action, u64)| KeyChange {
        status: match action {
            Action::Add => Status::Added,
            Action::Change => Status::Changed,
            Action::Remove => Status::Removed,
        },
        path: FilePath(key.clone().into_bytes()),
        size_bytes: *size,
    };
    done.changes.iter().map(view).collect()
}

/// A clash's stable name, and its words for people.
fn describe(clash: Clash) -> (&'static str, &'static str) {
    match clash {
        Clash::BothChanged => ("both_changed", "changed here and in the bucket"),
        Clash::FileAndFolder => ("file_and_folder", "a folder on one side, a file on the other"),
        Clash::Unreadable => ("unreadable", "holds bytes of an object that has changed since"),
    }
}

/// `written` is what a push had done before it met a conflict.
fn conflict(done: &Exchanged, written: Vec<KeyChange>, pull: &str) -> Error {
    let count = units::count(done.conflicts.len() as u64, "conflict", "conflicts");
    let mut message = match written.len() as u64 {
        0 => format!("{count}, and nothing has changed"),
        some => format!("{count}, after {}", units::count(some, "write", "writes")),
    };
    message += &list_conflicts(done.conflicts.iter().map(|(key, clash)| {
        format!("{}: {}", FilePath(key.clone().into_bytes()), describe(*clash).1)
    }));
    let ways = [
        (Clash::BothChanged, format!("choose a side with `{pull} --prefer upstream|local`")),
        (Clash::FileAndFolder, "move aside what is in the way".into()),
        (Clash::Unreadable, "replace or remove each file that cannot be read".into()),
    ];
    let ways =
        ways.into_iter().filter(|(clash, _)| done.conflicts.iter().any(|one| one.1 == *clash));
    let view = |(key, clash): &(String, Clash)| serde_json::json!({ "path": FilePath(key.clone().into_bytes()), "reason": describe(*clash).0 });
    let conflicts: Vec<_> = done.conflicts.iter().map(view).collect();
    let hint = ways.map(|(_, way)| way).collect::<Vec<_>>().join("; ");
    let mut error = Error::new("conflict", message).hint(hint);
    error.details =
        Some(Box::new(serde_json::json!({ "conflicts": conflicts, "written": written })));
    error
}

impl Service {
    fn exchanged(
        &self,
        files: &Files,
        action: &str,
        is_dry: bool,
        done: Exchanged,
    ) -> Result<ExchangeView> {
        if !is_dry {
            self.record_on(files, action, units::count(done.changes.len() as u64, "key", "keys"));
        }
        Ok(ExchangeView {
            url: require_url(files.volume())?,
            changes: changes(&done),
            skipped: skipped(&done),
            kept_bytes: done.kept_bytes,
            undo: done.undo.map(|undo| self.ref_view(files.volume(), undo)),
        })
    }

    pub(super) fn create_from_bucket(&self, name: &str, access: Access) -> Result<Created> {
        self.require_owner("a volume from a bucket")?;
        let (main, listed) = self.daemon.create_from_bucket(name, access)?;
        let mut imported = Imported::default();
        for (key, _, size) in &listed.changes {
            *(if key.ends_with('/') { &mut imported.directories } else { &mut imported.files }) +=
                1;
            imported.bytes += size;
        }
        Ok(Created { skipped: skipped(&listed), ..self.created(&main, imported) })
    }

    pub fn get_upstream(&self, name: &str) -> Result<UpstreamView> {
        self.require_owner("upstream")?;
        let volume = self.volume(name, (Read, "upstream"))?;
        let access = self.daemon.settings.get().upstreams.remove(&volume.id().to_string());
        Ok(UpstreamView {
            url: require_url(&volume)?,
            has_credentials: access.is_some(),
            endpoint: access.and_then(|access| access.endpoint().map(str::to_owned)),
        })
    }

    pub fn set_upstream(&self, name: &str, access: Access) -> Result<UpstreamView> {
        self.require_owner("upstream")?;
        let volume = self.volume(name, (Admin, "upstream"))?;
        self.daemon.set_upstream(&volume, access)?;
        self.record(Some(volume.id()), "upstream", name, "new credentials");
        self.get_upstream(name)
    }

    pub fn push(&self, at: &RefPath, request: &PushRequest) -> Result<ExchangeView> {
        self.require_owner("push")?;
        let (files, label) = (self.open(at, (Read, "push"))?, at.label());
        let branch =
            if files.is_writable() { label.clone() } else { format!("{}/BRANCH", at.volume) };
        let pushed = self.daemon.workspaces.push(&files, request.dry_run).map_err(Error::from);
        let pushed = pushed.and_then(|done| match done.conflicts.is_empty() {
            true => self.exchanged(&files, "push", request.dry_run, done),
            false => Err(conflict(&done, changes(&done), &format!("ramet pull {branch}"))),
        });
        pushed.doing(format_args!("push {label}"))
    }

    pub fn pull(&self, at: &RefPath, request: &PullRequest) -> Result<ExchangeView> {
        self.require_owner("pull")?;
        let (files, label) = (self.open(at, (Write, "pull"))?, at.label());
        let prefer = request.prefer.map(|side| match side {
            PullSide::Upstream => upstream::Side::Upstream,
            PullSide::Local => upstream::Side::Local,
        });
        let pulled = self.daemon.workspaces.pull(&files, Pull { dry_run: request.dry_run, prefer });
        let pulled = pulled.map_err(Error::from).and_then(|done| match done.conflicts.is_empty() {
            true => self.exchanged(&files, "pull", request.dry_run, done),
            false => Err(conflict(&done, Vec::new(), &format!("ramet pull {label}"))),
        });
        pulled.doing(format_args!("pull into {label}"))
    }
}
