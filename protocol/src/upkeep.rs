//! Gc, verification and settings.

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::Error;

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

/// Tells a field that is null from one that is left out.
fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<u64>>, D::Error> {
    Option::deserialize(field).map(Some)
}
