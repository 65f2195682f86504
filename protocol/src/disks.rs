//! Disks: files that NBD clients use as block devices.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DiskQuery {
    /// The new file. Missing folders above it are made.
    pub path: String,
}

/// A disk, and the way to it.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct DiskView {
    /// `VOLUME/REF/PATH`, which is also the name of its export.
    pub address: String,
    pub size_bytes: u64,
    /// What is not a hole.
    pub data_bytes: u64,
    /// An NBD URI.
    pub uri: String,
}
