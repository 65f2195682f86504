//! Volumes, and deleting them and their refs.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Error;
use crate::bucket::Access;
use crate::refs::Kind;
use crate::upstream::SkippedView;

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

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteRequest {
    /// Each is `VOLUME/REF`, or `VOLUME` for a whole volume. With a prefix or an age, each is a volume to choose refs in.
    pub addresses: Vec<String>,
    /// Only refs whose name starts with this. `main` and automatic checkpoints are never chosen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// Only refs that were made at least so long ago.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub older_than_seconds: Option<u64>,
    /// Only branches, or only checkpoints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    /// Keep the files and the root disk of each branch for a day, as an automatic checkpoint.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// Delete nothing, and say what would go.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Deleted {
    /// The addresses of what is gone.
    pub deleted: Vec<String>,
    /// The names of the checkpoints that `keep` has made.
    #[serde(default)]
    pub kept: Vec<String>,
}
