//! Mounts.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Error;

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MountRequest {
    /// An absolute path to an empty directory, which is made if it is missing.
    #[schema(value_type = String)]
    pub path: PathBuf,
    /// `VOLUME` or `VOLUME/REF`. Leave it out to mount the whole store.
    pub address: Option<String>,
    #[serde(default)]
    pub read_only: bool,
    /// Its file locks hold against guests' shares and other shared mounts. Opening a file takes longer.
    #[serde(default)]
    pub shared: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UnmountQuery {
    /// The absolute path of the mount.
    #[param(value_type = String)]
    pub path: PathBuf,
}

/// A directory that shows one ref, or the whole store.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct MountView {
    #[schema(value_type = String)]
    pub path: PathBuf,
    /// `VOLUME/REF`, or null for the whole store.
    pub address: Option<String>,
    pub read_only: bool,
    #[serde(default)]
    pub shared: bool,
    /// Why the directory is not mounted now, if it is not.
    pub problem: Option<Error>,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub struct RelayQuery {
    /// The user that the files show as belonging to.
    pub uid: u32,
    /// Their group.
    pub gid: u32,
    /// Without it the key must be allowed to write.
    pub read_only: bool,
    /// Refuses a later ref of the same name.
    pub id: Option<u64>,
}
