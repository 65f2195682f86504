//! What becomes of a sandbox whose time is up.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ramet_fs::Files;
use ramet_protocol::Result;
use ramet_protocol::audit::Door;

use super::{OnTimeout, Sandbox, path_of};
use crate::service::Service;
use crate::state::Daemon;

/// How long one lasts that a request has woken.
pub(super) const USUAL: Duration = Duration::from_secs(300);
const TICK: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(10);

impl Service {
    /// Ends or pauses each sandbox at its time, until the daemon stops.
    pub fn keep_sandbox_times(daemon: &Arc<Daemon>) -> Result<()> {
        let owner = Self { door: Door::E2b, ..Self::for_owner(daemon) };
        let keep = move || {
            let mut busy = HashMap::<String, JoinHandle<()>>::new();
            owner.forget_deleted_sandboxes();
            while !owner.daemon.stopped.is_cancelled() {
                busy.retain(|_, thread| !thread.is_finished());
                for sandbox in owner.daemon.sandboxes.live.all() {
                    if sandbox.is_overdue() && !busy.contains_key(&sandbox.id) {
                        let (owner, id) = (owner.clone(), sandbox.id.clone());
                        let act = move || {
                            if let Err(error) = owner.keep_time(&id) {
                                tracing::warn!("the sandbox {id} is past its time: {error}");
                                thread::sleep(RETRY);
                            }
                        };
                        busy.extend(
                            thread::Builder::new()
                                .spawn(act)
                                .map(|thread| (sandbox.id.clone(), thread)),
                        );
                    }
                }
                thread::sleep(TICK);
            }
        };
        Ok(thread::Builder::new().name("sandboxes".into()).spawn(keep).map(drop)?)
    }

    /// Drops the records of refs that are gone. A volume that cannot be opened just now keeps its own.
    pub(in crate::service) fn forget_deleted_sandboxes(&self) {
        let sandboxes = &self.daemon.sandboxes;
        let gone = sandboxes.live.all().into_iter().filter(|sandbox| self.is_gone(sandbox.branch));
        gone.for_each(|sandbox| sandboxes.live.remove(&sandbox.id));
        let gone = sandboxes
            .snapshots
            .all()
            .into_iter()
            .filter(|snapshot| self.is_gone(snapshot.checkpoint));
        gone.for_each(|snapshot| sandboxes.snapshots.remove(&snapshot.id));
    }

    fn is_gone(&self, (volume, reference): (u64, u64)) -> bool {
        let store = self.daemon.workspaces.store();
        match store.volume_by_id(ramet_store::VolumeId(volume)) {
            Ok(volume) => volume.get_by_id(ramet_store::RefId(reference)).is_err(),
            Err(_) => store.volumes().iter().all(|(id, _)| id.0 != volume),
        }
    }

    /// Does what is due, as the daemon's own act.
    pub(super) fn keep_time(&self, id: &str) -> Result<()> {
        let live = &self.daemon.sandboxes.live;
        let overdue = || live.get(id).filter(|sandbox| sandbox.is_overdue());
        let Some(turn) = overdue().map(|_| live.turn(id)) else { return Ok(()) };
        let _alone = turn.alone();
        let Some(sandbox) = overdue() else { return Ok(()) };
        if self.is_gone(sandbox.branch) {
            live.remove(id);
            return Ok(());
        }
        let owner = Self { door: Door::E2b, ..Self::for_owner(&self.daemon) };
        let (_, files) = owner.sandbox(id)?;
        match sandbox.terms.on_timeout {
            OnTimeout::Kill => owner.retire(id, &files, "its time is up"),
            OnTimeout::Pause { memory } => {
                owner.rest(&files, memory)?;
                live.put(id, Sandbox { paused: true, ..Sandbox::clone(&sandbox) }).map(drop)
            }
        }
    }

    /// Ends a sandbox, and keeps its files for a day. A branch that cannot be deleted, as one that is mounted, stays.
    pub(super) fn retire(&self, id: &str, files: &Files, why: &str) -> Result<()> {
        self.rest(files, false)?;
        let kept = self.keep_for_undo(files, "its end")?;
        self.daemon.sandboxes.live.remove(id);
        self.record_on(files, "sandbox end", format_args!("{why}; kept for a day as {kept}"));
        if let Err(error) =
            (Self { door: Door::E2b, ..Self::for_owner(&self.daemon) }).delete_ref(&path_of(files))
        {
            tracing::warn!("the sandbox {id} has ended, and its branch stays: {error}");
        }
        Ok(())
    }
}
