//! Looking after volumes: gc, verification and settings.

use axum::Json;
use axum::extract::{Path, State};
use ramet_store::Volume;
use ramet_store::remote::Reclaimed;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::volumes::VolumePath;
use super::{Input, Reply, Routes, Shared};
use crate::daemon::Daemon;
use crate::error::{Error, Result};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(gc))
        .routes(routes!(verify))
        .routes(routes!(get_settings, set_settings))
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GcRequest {
    /// Leave it out for every volume.
    pub volume: Option<String>,
    /// First delete every automatic checkpoint that is not a branch's base.
    #[serde(default)]
    pub drop_auto: bool,
}

/// What gc did to one volume.
#[derive(Default, Deserialize, Serialize, ToSchema)]
pub struct GcView {
    pub volume: String,
    /// Given back to the disk.
    pub freed_bytes: u64,
    /// What refs and readers reach.
    pub live_bytes: u64,
    /// What the volume takes on the local disk now.
    pub stored_bytes: u64,
    /// What gc did in the bucket, if the store has a remote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<RemoteGcView>,
    /// Why gc failed on this volume, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Error>,
}

/// What gc did to one volume in the bucket.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct RemoteGcView {
    pub freed_bytes: u64,
    /// What the volume takes there now.
    pub stored_bytes: u64,
    /// The part of that which goes once every other host has answered.
    pub condemned_bytes: u64,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VerifyRequest {
    /// Leave it out for every volume.
    pub volume: Option<String>,
    /// If the volume is too damaged to open, give up the changes that cannot be replayed. Needs `volume`.
    #[serde(default)]
    pub salvage: bool,
}

/// What verification found in one volume. It is sound if there is no `damage` and no `problem`.
#[derive(Default, Deserialize, Serialize, ToSchema)]
pub struct VerifyView {
    pub volume: String,
    pub refs: u64,
    /// What refs share is read once.
    pub read_bytes: u64,
    /// What was damaged, and has been written again with nothing lost.
    pub repaired: Vec<String>,
    /// What a salvage gave up.
    pub lost: Vec<String>,
    pub damage: Vec<DamageView>,
    /// Why the objects of its upstream bucket were not checked, if they were not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<String>,
    /// Why the volume could not be verified, if it could not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Error>,
}

/// One damaged file of one ref.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct DamageView {
    /// Empty for state of the volume's own, such as unfinished uploads.
    #[serde(rename = "ref")]
    pub reference: String,
    /// Begins with `/`, or with `machine:/`. Null if no readable name leads to the damage.
    pub path: Option<String>,
    pub what: String,
}

/// The settings to change. One that is left out stays as it is.
#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SettingsRequest {
    /// Null lifts the quota.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub quota_bytes: Option<Option<u64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub durability: Option<Durability>,
}

/// What a sync waits for.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    /// The local disk.
    Local,
    /// The bucket too.
    Remote,
}

/// Tells a field that is null from one that is left out.
fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<u64>>, D::Error> {
    Option::deserialize(field).map(Some)
}

/// A volume's settings.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct SettingsView {
    pub volume: String,
    /// The most that the volume may take on the local disk.
    pub quota_bytes: Option<u64>,
    /// What counts against the quota.
    pub stored_bytes: u64,
    pub durability: Durability,
}

impl SettingsView {
    fn of(volume: &Volume) -> Self {
        Self {
            volume: volume.name().into(),
            quota_bytes: volume.quota(),
            stored_bytes: volume.stored_bytes(),
            durability: match volume.waits_for_remote() {
                true => Durability::Remote,
                false => Durability::Local,
            },
        }
    }
}

/// The one volume that was asked for, or all.
fn chosen(daemon: &Daemon, volume: Option<String>) -> Result<Vec<String>> {
    let all: Vec<String> =
        daemon.workspaces.store().volumes().into_iter().map(|(_, name)| name).collect();
    match volume {
        None => Ok(all),
        Some(name) if all.contains(&name) => Ok(vec![name]),
        Some(name) => Err(ramet_store::Error::NoVolume(name).into()),
    }
}

/// Free the space of all that no ref and no reader reaches, on the disk and in the bucket
///
/// Writers go on meanwhile. A volume that fails does not stop the others.
#[utoipa::path(post, path = "/v1/gc", tag = "volumes", request_body = GcRequest,
    responses((status = OK, description = "By volume", body = [GcView])))]
async fn gc(State(daemon): Shared, Input(request): Input<GcRequest>) -> Reply<Vec<GcView>> {
    daemon
        .blocking(move |daemon| {
            let view = |volume: String| {
                let mut view = GcView { volume, ..GcView::default() };
                view.problem = view.fill(daemon, request.drop_auto).err();
                view
            };
            Ok(Json(chosen(daemon, request.volume)?.into_iter().map(view).collect()))
        })
        .await
}

impl GcView {
    /// The local disk comes first, so that a bucket which is down does not keep it full.
    fn fill(&mut self, daemon: &Daemon, drop_auto: bool) -> Result<()> {
        let store = daemon.workspaces.store();
        let volume = store.volume(&self.volume)?;
        let done = daemon.workspaces.collect(&volume, drop_auto)?;
        (self.freed_bytes, self.live_bytes, self.stored_bytes) =
            (done.freed_bytes, done.live_bytes, done.stored_bytes);
        if store.remote().is_some() {
            let Reclaimed { freed_bytes, stored_bytes, condemned_bytes } =
                volume.collect_remote().map_err(|error| {
                    let mut error = Error::from(error);
                    error.message += " (the local disk has been collected)";
                    error
                })?;
            self.remote = Some(RemoteGcView { freed_bytes, stored_bytes, condemned_bytes });
        }
        Ok(())
    }
}

/// Check every checksum on the disk and in the bucket, and name each damaged file
#[utoipa::path(post, path = "/v1/verify", tag = "volumes", request_body = VerifyRequest,
    responses((status = OK, description = "By volume; damage is no failure of the request", body = [VerifyView])))]
async fn verify(
    State(daemon): Shared,
    Input(request): Input<VerifyRequest>,
) -> Reply<Vec<VerifyView>> {
    if request.salvage && request.volume.is_none() {
        return Err(Error::misuse(
            "a salvage can lose changes, so it needs the name of one volume",
        ));
    }
    daemon
        .blocking(move |daemon| {
            let view = |volume: String| {
                let mut view = VerifyView { volume, ..VerifyView::default() };
                view.problem = view.fill(daemon, request.salvage).err();
                view
            };
            Ok(Json(chosen(daemon, request.volume)?.into_iter().map(view).collect()))
        })
        .await
}

impl VerifyView {
    fn fill(&mut self, daemon: &Daemon, salvage: bool) -> Result<()> {
        let (workspaces, name) = (&daemon.workspaces, &self.volume);
        if salvage && let Some(salvaged) = workspaces.salvage(name)? {
            let refs = workspaces.store().volume(name)?.refs();
            let rewound = refs.iter().filter(|info| salvaged.rewound.contains(&info.id));
            self.lost
                .extend(rewound.map(|info| format!("the latest changes to {name}/{}", info.name)));
            self.lost.extend(
                salvaged.cut.map(|what| format!("every change from this damage on: {what}")),
            );
            tracing::warn!(volume = name, lost = ?self.lost, "salvaged");
        }
        let verified = workspaces.verify(name).map_err(|error| match Error::from(error) {
            error if error.code != "damaged" => error,
            error if salvage => error.hint("restore the volume's directory from a backup"),
            error => error.hint(format!(
                "copy the store if you can, then `ramet verify {name} --salvage` keeps all that was written before the damage"
            )),
        })?;
        self.unchecked = verified.unchecked;
        let view = |damage: ramet_fs::Damage| DamageView {
            reference: damage.reference,
            path: damage.path.map(|path| String::from_utf8_lossy(&path).into_owned()),
            what: damage.what,
        };
        (self.refs, self.read_bytes, self.repaired) =
            (verified.refs, verified.read_bytes, verified.repaired);
        self.damage = verified.damage.into_iter().map(view).collect();
        Ok(())
    }
}

/// Describe a volume's settings
#[utoipa::path(get, path = "/v1/volumes/{volume}/settings", tag = "volumes", params(VolumePath),
    responses((status = OK, description = "The settings", body = SettingsView)))]
async fn get_settings(State(daemon): Shared, Path(path): Path<VolumePath>) -> Reply<SettingsView> {
    daemon
        .blocking(move |daemon| {
            Ok(Json(SettingsView::of(&*daemon.workspaces.store().volume(&path.volume)?)))
        })
        .await
}

/// Change a volume's settings
#[utoipa::path(post, path = "/v1/volumes/{volume}/settings", tag = "volumes", params(VolumePath),
    request_body = SettingsRequest,
    responses((status = OK, description = "The settings now", body = SettingsView)))]
async fn set_settings(
    State(daemon): Shared,
    Path(path): Path<VolumePath>,
    Input(request): Input<SettingsRequest>,
) -> Reply<SettingsView> {
    daemon
        .blocking(move |daemon| {
            let volume = daemon.workspaces.store().volume(&path.volume)?;
            // This one can be refused, and then nothing has changed.
            if let Some(durability) = request.durability {
                volume.set_waits_for_remote(durability == Durability::Remote)?;
            }
            if let Some(quota) = request.quota_bytes {
                volume.set_quota(quota)?;
            }
            Ok(Json(SettingsView::of(&volume)))
        })
        .await
}
