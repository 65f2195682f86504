//! Volumes that show an existing bucket.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::FilePath;
use crate::refs::RefView;
use crate::review::Status;

#[derive(Deserialize, Serialize, ToSchema)]
pub struct UpstreamView {
    pub url: String,
    /// Whether this host has been given a way in.
    pub has_credentials: bool,
    /// The server that this host asks, if it is not the provider's own.
    pub endpoint: Option<String>,
}

/// A key that a tree cannot hold, or a path that a bucket cannot.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct SkippedView {
    pub path: FilePath,
    /// For people.
    pub reason: String,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct KeyChange {
    pub status: Status,
    pub path: FilePath,
    /// Zero for a removal.
    pub size_bytes: u64,
}

/// What a push or a pull did, or would do.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct ExchangeView {
    pub url: String,
    /// By path.
    pub changes: Vec<KeyChange>,
    pub skipped: Vec<SkippedView>,
    /// The old bytes that a push copies into the volume, since a ref still needs them.
    pub kept_bytes: u64,
    /// An automatic checkpoint of what the branch held before a pull, kept for a day.
    pub undo: Option<RefView>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PushRequest {
    /// Write nothing, and say what would be written.
    pub dry_run: bool,
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum PullSide {
    Upstream,
    Local,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequest {
    /// Change nothing, and say what would change.
    pub dry_run: bool,
    /// The side that wins where both have changed a file.
    pub prefer: Option<PullSide>,
}
