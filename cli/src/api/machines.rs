//! The machine of a branch.

use std::io::BufReader;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use ramet_fs::disk::{ROOT_DISK, sparse};
use ramet_fs::{Files, Ino};
use ramet_store::RefKind;
use ramet_vmm::hypervisor::{Driver, Hypervisors};
use ramet_vmm::machine::{self, Config, NewMachine, Start};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::refs::RefPath;
use super::{Input, Reply, Routes, Shared, blocking_body, blocking_reader, first_line};
use crate::address::Address;
use crate::daemon::Daemon;
use crate::error::{Doing, Error, Result};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_machines))
        .routes(routes!(get_machine, create_machine, remove_machine))
        .routes(routes!(start_machine))
        .routes(routes!(suspend_machine))
        .routes(routes!(stop_machine))
        .routes(routes!(export_root_disk))
        .routes(routes!(get_console))
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MachineRequest {
    pub memory_mib: u32,
    pub cpus: u8,
    /// `firecracker` or `qemu`. By default, the best that the host offers at each boot.
    #[schema(value_type = Option<String>)]
    pub hypervisor: Option<Driver>,
    /// Runs Firecracker under its jailer.
    #[serde(default)]
    pub jail: bool,
    /// `NAME=VALUE` entries for every command.
    #[serde(default)]
    pub environment: Vec<String>,
    #[serde(default)]
    pub shares: Vec<ShareView>,
    /// Only checks that the machine can be made.
    #[serde(default)]
    pub dry_run: bool,
}

/// Another ref, mounted in the guest.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ShareView {
    /// `VOLUME/REF`.
    pub address: String,
    pub directory: String,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct MachineView {
    pub volume: String,
    /// The ref's.
    pub name: String,
    /// `running`, `suspended` (its memory is saved) or `stopped`.
    pub state: String,
    /// The hypervisor's process, while it runs on this host.
    pub pid: Option<u32>,
    /// The id of the other host that it runs on, as that last published.
    #[serde(default)]
    pub host: Option<String>,
    /// That host's name.
    #[serde(default)]
    pub host_name: Option<String>,
    pub memory_mib: u32,
    pub cpus: u8,
    pub disk_bytes: u64,
    pub shares: Vec<ShareView>,
    /// What the request's sender should know, such as that a boot was cold.
    pub notices: Vec<String>,
}

impl MachineView {
    fn of(daemon: &Daemon, files: &Files) -> Result<Option<Self>> {
        let Some((config, state)) = daemon.machines.describe(files)? else { return Ok(None) };
        let (host, host_name) = match &state {
            machine::State::Elsewhere(host, name) => (Some(host.to_string()), Some(name.clone())),
            _ => (None, None),
        };
        let (state, pid) = match state {
            machine::State::Elsewhere(..) => ("running", None),
            machine::State::Running(pid) => ("running", Some(pid)),
            machine::State::Suspended => ("suspended", None),
            machine::State::Stopped => ("stopped", None),
        };
        let share = |share: machine::Share| ShareView {
            address: share.address,
            directory: share.directory,
            read_only: share.read_only,
        };
        let tree = files.tree()?;
        Ok(Some(Self {
            volume: files.volume().name().to_owned(),
            name: files.reference().info()?.name,
            state: state.to_owned(),
            pid,
            host,
            host_name,
            memory_mib: config.memory_mib,
            cpus: config.cpus,
            disk_bytes: tree.inode(tree.resolve(Ino::MACHINE, ROOT_DISK)?)?.size,
            shares: config.shares.into_iter().map(share).collect(),
            notices: Vec::new(),
        }))
    }

    /// `VOLUME/NAME`.
    pub fn address(&self) -> String {
        format!("{}/{}", self.volume, self.name)
    }
}

/// What would run a new machine.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct HypervisorView {
    /// Such as `firecracker 1.16.1`; null if there is none.
    pub name: Option<String>,
    /// What stands between a guest and the host.
    pub isolation: Option<String>,
    /// What keeps this host from Firecracker, or from any hypervisor.
    pub problem: Option<Error>,
}

impl HypervisorView {
    pub fn of(hypervisors: &Hypervisors) -> Self {
        match hypervisors.choose(None, false) {
            Ok(best) => Self {
                name: Some(format!("{} {}", best.identity().driver, best.identity().version)),
                isolation: Some(best.isolation()),
                problem: hypervisors
                    .choose(Some(Driver::Firecracker), false)
                    .err()
                    .map(Error::from),
            },
            Err(error) => Self { name: None, isolation: None, problem: Some(error.into()) },
        }
    }

    pub fn describe(&self) -> String {
        let best = self
            .name
            .as_ref()
            .zip(self.isolation.as_ref())
            .map(|(name, isolation)| format!("{name}; isolation: {isolation}"));
        let problem =
            self.problem.as_ref().map(|problem| format!(" ({problem})")).unwrap_or_default();
        format!("{}{problem}", best.as_deref().unwrap_or("no hypervisor"))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ListQuery {
    /// Only this volume's.
    volume: Option<String>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StartRequest {
    /// Boots from the disk, and drops the saved memory.
    pub cold: bool,
}

/// What to tell whoever has started a machine.
pub fn start_notices(daemon: &Daemon, files: &Files, start: &Start) -> Result<Vec<String>> {
    let mut notices = Vec::new();
    if let Start::Booted(identity) = start {
        notices.push(format!("cold boot from the root disk, under {identity}"));
    }
    if *start != Start::Running {
        let shares =
            daemon.machines.describe(files)?.into_iter().flat_map(|(config, _)| config.shares);
        let lost = shares.filter(|share| share.files(&daemon.workspaces).is_none());
        notices.extend(lost.map(|share| {
            format!("{} is not mounted: {} has been deleted", share.directory, share.address)
        }));
    }
    Ok(notices)
}

/// Waits for the bucket, where the volume asks for that, after a machine has ended for good. A failure cannot
/// bring it back, and so is only a notice.
fn publish_end(files: &Files) -> Option<String> {
    let error = files.sync().err()?;
    Some(format!("other hosts will see this only once it is published: {error}"))
}

/// Does `act`, which returns notices, and describes the machine as it then is.
async fn change(
    State(daemon): Shared,
    path: RefPath,
    verb: &str,
    act: impl FnOnce(&Daemon, &Files) -> Result<Vec<String>> + Send + 'static,
) -> Reply<MachineView> {
    let address = path.label();
    let what = format!("{verb} {address}");
    let work = move |daemon: &Daemon| {
        let files = path.files(daemon)?;
        let notices = act(daemon, &files)?;
        let view = MachineView::of(daemon, &files)?.ok_or(ramet_vmm::Error::NoMachine(address))?;
        Ok(Json(MachineView { notices, ..view }))
    };
    daemon.blocking(work).await.doing(what)
}

/// List the machines of all branches
#[utoipa::path(get, path = "/v1/machines", tag = "machines", params(ListQuery),
    responses((status = OK, description = "By volume, oldest first", body = [MachineView])))]
async fn list_machines(
    State(daemon): Shared,
    Query(query): Query<ListQuery>,
) -> Reply<Vec<MachineView>> {
    let list = move |daemon: &Daemon| {
        let store = daemon.workspaces.store();
        let volumes = match &query.volume {
            Some(name) => vec![store.volume(name)?],
            // The list of volumes says why one cannot be opened.
            None => {
                store.volumes().iter().filter_map(|(id, _)| store.volume_by_id(*id).ok()).collect()
            }
        };
        let mut machines = Vec::new();
        for volume in volumes {
            for info in volume.refs().into_iter().filter(|info| info.kind == RefKind::Branch) {
                let files =
                    daemon.workspaces.files_by_id(volume.id(), info.id).map_err(Error::from);
                match files.and_then(|files| MachineView::of(daemon, &files)) {
                    Ok(machine) => machines.extend(machine),
                    // A branch may be deleted meanwhile.
                    Err(error) if error.code == "gone" => {}
                    Err(error) if query.volume.is_some() => return Err(error),
                    Err(error) => tracing::warn!(
                        "cannot list the machine of {}/{}: {error}",
                        volume.name(),
                        info.name
                    ),
                }
            }
        }
        Ok(Json(machines))
    };
    daemon.blocking(list).await
}

/// Describe a ref's machine
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine", tag = "machines", params(RefPath),
    responses((status = OK, description = "The machine", body = MachineView)))]
async fn get_machine(daemon: Shared, Path(path): Path<RefPath>) -> Reply<MachineView> {
    change(daemon, path, "describe", |_, _| Ok(Vec::new())).await
}

/// Give a branch a machine
///
/// The body is a `MachineRequest` on one line, and then three sparse streams as for a disk: an ext4 root disk,
/// a kernel, and a cpio archive of its modules.
#[utoipa::path(put, path = "/v1/volumes/{volume}/refs/{ref}/machine", tag = "machines", params(RefPath),
    request_body(content = MachineRequest, content_type = "application/octet-stream"),
    responses((status = OK, description = "The machine; null after a dry run", body = Option<MachineView>)))]
async fn create_machine(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    body: Body,
) -> Reply<Option<MachineView>> {
    let mut body = BufReader::new(blocking_reader(body));
    let what = format!("give {} a machine", path.label());
    let create = move |daemon: &Daemon| {
        let MachineRequest { memory_mib, cpus, hypervisor, jail, environment, shares, dry_run } =
            first_line(&mut body)?;
        let shares =
            shares.into_iter().map(|share| resolve_share(daemon, share)).collect::<Result<_>>()?;
        let (files, config) = (
            path.files(daemon)?,
            Config { memory_mib, cpus, hypervisor, jail, environment, shares },
        );
        let machine = NewMachine::check(&files, &config)?;
        ramet_vmm::boot::check_agent()?;
        daemon.machines.hypervisors().choose(hypervisor, jail)?;
        if !dry_run {
            machine.receive(&mut body)?;
        }
        MachineView::of(daemon, &files).map(Json)
    };
    daemon.blocking(create).await.doing(what)
}

fn resolve_share(
    daemon: &Daemon,
    ShareView { address, directory, read_only }: ShareView,
) -> Result<machine::Share> {
    let address: Address = address.parse()?;
    let files = daemon.workspaces.files(&address.volume, address.name())?;
    let (volume, reference) = (files.volume().id().0, files.reference().id().0);
    Ok(machine::Share { address: address.label(), volume, reference, directory, read_only })
}

/// Remove a branch's machine, with its root disk
#[utoipa::path(delete, path = "/v1/volumes/{volume}/refs/{ref}/machine", tag = "machines", params(RefPath),
    responses((status = OK, description = "The machine as it was", body = MachineView)))]
async fn remove_machine(daemon: Shared, Path(path): Path<RefPath>) -> Reply<MachineView> {
    let remove = move |daemon: &Daemon| {
        let files = path.files(daemon)?;
        let view = MachineView::of(daemon, &files)?;
        daemon.machines.remove(&files)?;
        let notices = Vec::from_iter(publish_end(&files));
        let view = view.map(|view| MachineView { notices, ..view });
        view.map(Json).ok_or_else(|| Error::new("no_machine", "the branch has no machine"))
    };
    daemon.blocking(remove).await
}

/// Resume or boot a machine
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/start", tag = "machines", params(RefPath),
    request_body = StartRequest, responses((status = OK, description = "It runs", body = MachineView)))]
async fn start_machine(
    daemon: Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<StartRequest>,
) -> Reply<MachineView> {
    let start = move |daemon: &Daemon, files: &Files| {
        start_notices(daemon, files, &daemon.machines.start(files, request.cold)?)
    };
    change(daemon, path, "start", start).await
}

/// Save a machine's memory in its branch, and end its hypervisor
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/suspend", tag = "machines", params(RefPath),
    responses((status = OK, description = "It no longer runs", body = MachineView)))]
async fn suspend_machine(daemon: Shared, Path(path): Path<RefPath>) -> Reply<MachineView> {
    change(daemon, path, "suspend", |daemon, files| {
        Ok(daemon.machines.suspend(files).map(|()| Vec::new())?)
    })
    .await
}

/// Shut a machine down, and drop its memory
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/stop", tag = "machines", params(RefPath),
    responses((status = OK, description = "It is stopped", body = MachineView)))]
async fn stop_machine(daemon: Shared, Path(path): Path<RefPath>) -> Reply<MachineView> {
    let notice = |error| format!("stopped without a shutdown, as by a power cut: {error}");
    change(daemon, path, "stop", move |daemon, files| {
        Ok(daemon.machines.stop(files)?.map(notice).into_iter().chain(publish_end(files)).collect())
    })
    .await
}

/// Download the root disk, as a sparse stream
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine/disk", tag = "machines", params(RefPath),
    responses((status = OK, description = "As for making a disk", body = String, content_type = "application/octet-stream")))]
async fn export_root_disk(State(daemon): Shared, Path(path): Path<RefPath>) -> Result<Body> {
    let tree = daemon
        .blocking(move |daemon| Ok(daemon.machines.synced_tree(&path.files(daemon)?)?))
        .await?;
    let disk = tree.resolve(Ino::MACHINE, ROOT_DISK)?;
    Ok(blocking_body(move |out| Ok(sparse::send(&tree, disk, out)?)))
}

/// Read the end of a running machine's console
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine/console", tag = "machines", params(RefPath),
    responses((status = OK, description = "Up to 64 KiB", body = String, content_type = "application/json")))]
async fn get_console(State(daemon): Shared, Path(path): Path<RefPath>) -> Reply<String> {
    daemon.blocking(move |daemon| Ok(Json(daemon.machines.console(&path.files(daemon)?)?))).await
}
