//! The daemon itself: its state, its metrics and its end.

use std::collections::HashMap;
use std::sync::Arc;

use ramet_protocol::keys::Right::{Admin, Read};
use ramet_protocol::machines::HypervisorView;
use ramet_protocol::status::{RestartRequest, Status, Stopped};
use ramet_protocol::{Doing, Error, Result, units};
use ramet_store::Volume;
use ramet_store::waiting::without_waiting;
use ramet_vmm::hypervisor::{Driver, Hypervisors};

use super::Service;
use crate::state::metrics;

/// What would run a new machine on this host.
pub fn hypervisor_view(hypervisors: &Hypervisors) -> HypervisorView {
    match hypervisors.choose(None, false) {
        Ok(best) => HypervisorView {
            name: Some(format!("{} {}", best.identity().driver, best.identity().version)),
            isolation: Some(best.isolation()),
            problem: hypervisors.choose(Some(Driver::Firecracker), false).err().map(Error::from),
        },
        Err(error) => HypervisorView { name: None, isolation: None, problem: Some(error.into()) },
    }
}

impl Service {
    pub fn status(&self) -> Result<Status> {
        self.require_unscoped((Admin, "status"))?;
        let (daemon, store) = (&self.daemon, self.daemon.workspaces.store());
        let listed: HashMap<_, _> = store.volumes().into_iter().collect();
        let is_listed = |volume: &&Arc<Volume>| listed.contains_key(&volume.id());
        let problem = |volume: &Arc<Volume>| {
            volume.check_running().doing(format_args!("write to {}", volume.name())).err()
        };
        Ok(Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            started: units::rfc3339(daemon.started),
            restart_failure: daemon.restart_failure.clone(),
            store: daemon.dir.path().to_owned(),
            socket: daemon.dir.socket(),
            volumes: listed.len() as u64,
            free_bytes: store.space()?.free,
            mounts: without_waiting(|| daemon.mounts.list()),
            metrics: daemon.listeners.metrics_url.get().cloned(),
            api: daemon.listeners.api.get().cloned().unwrap_or_default(),
            s3: daemon.listeners.s3.get().cloned().unwrap_or_default(),
            nbd: daemon.nbd.socket().to_owned(),
            machines: hypervisor_view(daemon.machines.hypervisors()),
            // A volume that needs the bucket to open is left out until something else opens it.
            remote: without_waiting(|| self.remote_view()),
            problems: store.open_volumes().iter().filter(is_listed).filter_map(problem).collect(),
        })
    }

    pub fn metrics(&self) -> Result<String> {
        self.require_unscoped((Read, "metrics"))?;
        metrics::render(&self.daemon)
    }

    pub async fn restart(self, RestartRequest { program, force }: RestartRequest) -> Result<()> {
        self.require_owner("restart")?;
        if !program.is_absolute() {
            return Err(Error::misuse("`program` must be the absolute path of a ramet binary"));
        }
        self.daemon.restart(program, force).await
    }

    pub async fn stop(self) -> Result<Stopped> {
        self.require_owner("stop")?;
        // In a task of its own, so that a client that hangs up cannot leave the daemon half stopped.
        let stopping = tokio::spawn(async move { self.daemon.stop_if_room().await });
        let unpublished = stopping.await.map_err(|error| Error::new("internal", error))??;
        Ok(Stopped { pid: Some(std::process::id()), unpublished })
    }
}
