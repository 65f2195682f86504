//! Asking for a diff or a promote.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::FilePath;
use crate::refs::RefView;
use crate::review::{ConflictView, DiffView, Notes};

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiffRequest {
    /// The ref to compare with. Without it, a fork shows what a promote would land, and any other
    /// ref what has changed since its last checkpoint.
    pub against: Option<String>,
    /// Compare with the ref's base, which shows just its own changes.
    pub base: bool,
    /// As for a promote.
    pub into: Option<String>,
    pub prefer: Option<Side>,
    pub machine: Option<Side>,
    pub replace: bool,
    /// Only these paths or patterns, and what is beneath them.
    pub paths: Vec<FilePath>,
    /// Not these. One with no slash matches at any depth.
    pub exclude: Vec<FilePath>,
    /// Fold nothing.
    pub all: bool,
    /// Count the lines of each change.
    pub stat: bool,
    /// Fail with `stale_review` unless the diff has this id.
    pub expect: Option<String>,
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Source,
    Target,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PromoteRequest {
    /// The target branch; by default `main`.
    pub into: Option<String>,
    /// Change nothing, and say what would change.
    pub dry_run: bool,
    /// The side that wins each conflict over a path.
    pub prefer: Option<Side>,
    /// The side whose machine the target has afterwards.
    pub machine: Option<Side>,
    /// Discard the target's own changes.
    pub replace: bool,
    /// Only these paths or patterns. The other changes are left for a later promote.
    pub paths: Vec<FilePath>,
    /// Not these. One with no slash matches at any depth.
    pub exclude: Vec<FilePath>,
    /// The `id` of a diff or a dry run. Unless just that would land, it fails with `stale_review`.
    pub expect: Option<String>,
    /// Fold nothing in a dry run's preview.
    pub all: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    UpToDate,
    FastForward,
    Merge,
    Replace,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Promoted {
    pub source: String,
    pub target: String,
    pub method: Method,
    /// For a dry run: what `expect` takes.
    pub id: Option<String>,
    /// The conflicts that `prefer` or `machine` settled.
    pub settled: Vec<ConflictView>,
    pub notes: Notes,
    /// For a dry run: what would change in the target.
    pub preview: Option<DiffView>,
    /// Whether the target's machine gives way to the source's, so that its own processes end.
    #[serde(default)]
    pub processes_ended: bool,
    /// Whether it gets none of the source's either, and will boot cold.
    pub memory_dropped: bool,
    /// An automatic checkpoint of what the target held before, kept for a day.
    pub undo: Option<RefView>,
}
