//! Volumes: making, listing and deleting them, and deleting their refs.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use ramet_fs::import::{Imported, import};
use ramet_fs::{Files, Ino};
use ramet_store::{RefKind, Volume, VolumeId};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::upstream::{self, SkippedView};
use super::{Input, Reply, Routes, Shared, blocking_reader};
use crate::address::Address;
use crate::bucket::Access;
use crate::daemon::Daemon;
use crate::error::{Doing, Error, Result};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_volumes, create_volume))
        .routes(routes!(get_volume, import_volume, delete_volume))
        .routes(routes!(delete_many))
}

/// The part of a route that names a volume.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct VolumePath {
    /// A volume's name.
    pub volume: String,
}

/// A family of refs that share blocks.
#[derive(Default, Deserialize, Serialize, ToSchema)]
pub struct VolumeView {
    pub name: String,
    /// Never reused, unlike the name.
    pub id: String,
    pub branches: u64,
    /// Automatic ones too.
    pub checkpoints: u64,
    /// What the volume takes on the local disk.
    pub stored_bytes: u64,
    /// What has been appended to its log since the daemon started.
    pub log_bytes: u64,
    /// Why the volume cannot be opened, if it cannot. Its counts are then zero.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Error>,
}

impl VolumeView {
    pub fn of(volume: &Volume) -> Self {
        let refs = volume.refs();
        let count = |kind| refs.iter().filter(|info| info.kind == kind).count() as u64;
        Self {
            name: volume.name().to_owned(),
            id: volume.id().to_string(),
            branches: count(RefKind::Branch),
            checkpoints: count(RefKind::Checkpoint),
            stored_bytes: volume.stored_bytes(),
            log_bytes: volume.log_bytes(),
            problem: None,
        }
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateRequest {
    pub name: String,
    /// A bucket to show in place. Without one the volume is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Access>,
}

/// A new volume, and what its `main` was filled with.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Created {
    pub volume: VolumeView,
    /// Everything but directories.
    pub files: u64,
    pub directories: u64,
    pub bytes: u64,
    /// Where `main` is on the mount of the whole store, if there is one.
    #[schema(value_type = Option<String>)]
    pub path: Option<std::path::PathBuf>,
    /// The keys of a bucket that a tree cannot hold.
    #[serde(default)]
    pub skipped: Vec<SkippedView>,
}

impl Created {
    pub fn new(
        daemon: &Daemon,
        main: &Files,
        Imported { files, directories, bytes }: Imported,
    ) -> Self {
        let volume = VolumeView::of(main.volume());
        let path = daemon
            .mounts
            .whole_store()
            .map(|mount| mount.join(&volume.name).join(ramet_store::MAIN));
        Self { volume, files, directories, bytes, path, skipped: Vec::new() }
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteRequest {
    /// Each is `VOLUME/REF`, or `VOLUME` for a whole volume.
    pub addresses: Vec<String>,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Deleted {
    /// The addresses of what is gone.
    pub deleted: Vec<String>,
}

/// List the volumes
#[utoipa::path(get, path = "/v1/volumes", tag = "volumes",
    responses((status = OK, description = "By name", body = [VolumeView])))]
async fn list_volumes(State(daemon): Shared) -> Reply<Vec<VolumeView>> {
    daemon
        .blocking(|daemon| {
            let store = daemon.workspaces.store();
            let view = |(id, name): (VolumeId, _)| match store.volume_by_id(id) {
                Ok(volume) => VolumeView::of(&volume),
                Err(error) => VolumeView {
                    name,
                    id: id.to_string(),
                    problem: Some(error.into()),
                    ..Default::default()
                },
            };
            Ok(Json(store.volumes().into_iter().map(view).collect()))
        })
        .await
}

/// Describe a volume
#[utoipa::path(get, path = "/v1/volumes/{volume}", tag = "volumes", params(VolumePath),
    responses((status = OK, description = "The volume", body = VolumeView)))]
async fn get_volume(State(daemon): Shared, Path(path): Path<VolumePath>) -> Reply<VolumeView> {
    daemon
        .blocking(move |daemon| {
            Ok(Json(VolumeView::of(&*daemon.workspaces.store().volume(&path.volume)?)))
        })
        .await
}

/// Make a volume that is empty, or shows a bucket
#[utoipa::path(post, path = "/v1/volumes", tag = "volumes", request_body = CreateRequest,
    responses((status = OK, description = "The volume", body = Created)))]
async fn create_volume(
    State(daemon): Shared,
    Input(request): Input<CreateRequest>,
) -> Reply<Created> {
    daemon
        .blocking(move |daemon| {
            if let Some(access) = request.from {
                return upstream::create(daemon, &request.name, access).map(Json);
            }
            let main = daemon.workspaces.create_volume(&request.name)?;
            Ok(Json(Created::new(daemon, &main, Imported::default())))
        })
        .await
}

/// Make a volume from a tar archive or a zip file
///
/// The archive may be compressed with gzip, zstd, xz or bzip2. The volume appears whole, or not at all.
#[utoipa::path(put, path = "/v1/volumes/{volume}", tag = "volumes", params(VolumePath),
    request_body(content_type = "application/x-tar"),
    responses((status = OK, description = "The volume", body = Created)))]
async fn import_volume(
    State(daemon): Shared,
    Path(path): Path<VolumePath>,
    body: Body,
) -> Reply<Created> {
    let archive = blocking_reader(body);
    daemon
        .blocking(move |daemon| {
            let mut imported = Imported::default();
            let main = daemon.workspaces.create_volume_with(&path.volume, |main| {
                import(main, Ino::ROOT, archive, daemon.dir.path()).map(|counts| imported = counts)
            })?;
            Ok(Json(Created::new(daemon, &main, imported)))
        })
        .await
}

/// Delete a volume with all of its refs
#[utoipa::path(delete, path = "/v1/volumes/{volume}", tag = "volumes", params(VolumePath),
    responses((status = OK, description = "It is gone", body = Deleted)))]
async fn delete_volume(State(daemon): Shared, Path(path): Path<VolumePath>) -> Reply<Deleted> {
    daemon
        .blocking(|daemon| delete(daemon, &[Address { volume: path.volume, reference: None }]))
        .await
}

/// Delete several refs or volumes
///
/// Nothing is deleted if one is missing or mounted. The refs of one volume go in one atomic step.
#[utoipa::path(post, path = "/v1/delete", tag = "volumes", request_body = DeleteRequest,
    responses((status = OK, description = "They are gone", body = Deleted)))]
async fn delete_many(
    State(daemon): Shared,
    Input(request): Input<DeleteRequest>,
) -> Reply<Deleted> {
    let addresses =
        request.addresses.iter().map(|text| text.parse()).collect::<Result<Vec<_>>>()?;
    daemon.blocking(move |daemon| delete(daemon, &addresses)).await
}

pub fn delete(daemon: &Daemon, addresses: &[Address]) -> Reply<Deleted> {
    let mut volumes = BTreeSet::new();
    let mut refs: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for address in addresses {
        check_deletable(daemon, address).doing(format_args!("delete {address}"))?;
        match &address.reference {
            Some(name) => refs.entry(&address.volume).or_default().insert(name.clone()),
            None => volumes.insert(address.volume.as_str()),
        };
    }
    daemon.machines.delete(|| {
        for (volume, names) in refs.into_iter().filter(|(volume, _)| !volumes.contains(volume)) {
            daemon
                .workspaces
                .delete_refs(&daemon.workspaces.store().volume(volume)?, &Vec::from_iter(names))?;
        }
        for volume in volumes {
            let listed =
                daemon.workspaces.store().volumes().into_iter().find(|(_, name)| name == volume);
            daemon.workspaces.delete_volume(volume)?;
            listed.into_iter().for_each(|(id, _)| daemon.forget_upstream(id));
            daemon.egress.tidy();
        }
        Ok(Json(Deleted { deleted: addresses.iter().map(Address::to_string).collect() }))
    })
}

fn check_deletable(daemon: &Daemon, address: &Address) -> Result<()> {
    let store = daemon.workspaces.store();
    // A volume too damaged to open can still be deleted.
    let listed = || store.volumes().into_iter().find(|(_, name)| *name == address.volume);
    if address.reference.is_none()
        && let Some((id, _)) = listed()
    {
        return daemon.mounts.require_unmounted(id, None);
    }
    let volume = store.volume(&address.volume)?;
    if address.name() == ramet_store::MAIN {
        return Err(Error::new("refused", "every volume keeps its main branch")
            .hint(format!("`ramet delete {}` deletes the whole volume", address.volume)));
    }
    daemon.mounts.require_unmounted(volume.id(), Some(volume.get(address.name())?.id()))
}
