//! Checkpoints of sandboxes, which serve as templates.

use std::sync::Arc;
use std::time::SystemTime;

use ramet_gateway::s3::bucket_name;
use ramet_protocol::keys::Right::Fork;
use ramet_protocol::refs::CheckpointRequest;
use ramet_protocol::{Error, Result};

use super::{Snapshot, new_name, path_of};
use crate::service::Service;

impl Service {
    pub fn snapshot_sandbox(
        &self,
        id: &str,
        name: Option<String>,
        memory: bool,
    ) -> Result<Arc<Snapshot>> {
        self.describe_sandbox(id)?;
        let (sandbox, files) = self.sandbox(id)?;
        let message = format!(
            "{} of the sandbox {id}",
            name.as_ref().map_or("a snapshot".into(), |name| format!("the snapshot {name:?}"))
        );
        let request = CheckpointRequest {
            name: Some(new_name('t')?),
            message,
            no_memory: !memory,
            request_id: None,
        };
        let made = self.checkpoint(&path_of(&files), request)?;
        let snapshot = Snapshot {
            id: bucket_name(&made.volume, &made.name),
            checkpoint: (sandbox.branch.0, made.id),
            name,
            sandbox: id.into(),
            created: SystemTime::now(),
            environment: sandbox.terms.environment.clone(),
        };
        self.daemon.sandboxes.snapshots.put(&snapshot.id.clone(), snapshot)
    }

    /// Those that the caller may fork, newest first. Each says whether the caller made it.
    fn snapshots_where(&self, wanted: impl Fn(&Snapshot) -> bool) -> Vec<(Arc<Snapshot>, bool)> {
        let mut all = self.daemon.sandboxes.snapshots.all();
        all.retain(|snapshot| wanted(snapshot));
        all.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.created));
        let usable = |snapshot: Arc<Snapshot>| {
            let files = self.by_ids(snapshot.checkpoint)?;
            let info = files.reference().info().ok()?;
            self.may(files.volume().id(), &info, Fork).then(|| (snapshot, self.has_made(&info)))
        };
        all.into_iter().filter_map(usable).collect()
    }

    pub fn list_snapshots(&self, wanted: impl Fn(&Snapshot) -> bool) -> Vec<Arc<Snapshot>> {
        self.snapshots_where(wanted).into_iter().map(|(snapshot, _)| snapshot).collect()
    }

    /// By its id or its name. A name counts only for its maker, so that no key can choose another's template.
    pub(super) fn find_snapshot(&self, name: &str) -> Option<Arc<Snapshot>> {
        let is_named = |snapshot: &Snapshot| {
            snapshot.name.as_ref().is_some_and(|own| own.split(':').next() == Some(name))
        };
        let mut found =
            self.snapshots_where(|snapshot| snapshot.id == name || is_named(snapshot)).into_iter();
        found
            .find(|(snapshot, is_own)| snapshot.id == name || *is_own)
            .map(|(snapshot, _)| snapshot)
    }

    pub fn delete_snapshot(&self, name: &str) -> Result<()> {
        let missing = || {
            Error::new("no_template", format!("there is no snapshot {name:?}"))
                .hint("`ramet delete` deletes any other template")
        };
        let snapshot =
            self.find_snapshot(name.split(':').next().unwrap_or_default()).ok_or_else(missing)?;
        self.delete_ref(&path_of(&self.by_ids(snapshot.checkpoint).ok_or_else(missing)?))?;
        self.daemon.sandboxes.snapshots.remove(&snapshot.id);
        Ok(())
    }
}
