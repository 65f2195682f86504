//! Branches and checkpoints.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::address::Address;
use crate::remote::PublishedView;

/// The part of a route that names a ref.
#[derive(Clone, Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct RefPath {
    /// A volume's name.
    pub volume: String,
    /// The name of a branch or a checkpoint.
    #[serde(rename = "ref")]
    pub reference: String,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = RefKind)]
pub enum Kind {
    Branch,
    Checkpoint,
}

/// A branch or a checkpoint.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct RefView {
    pub volume: String,
    pub name: String,
    /// Never reused, unlike the name.
    pub id: u64,
    pub kind: Kind,
    /// Whether Ramet made this checkpoint by itself, as a base or as the undo of a rollback.
    pub automatic: bool,
    /// RFC 3339.
    pub created: String,
    /// When it is deleted by itself, in RFC 3339.
    pub expires: Option<String>,
    pub message: String,
    /// Who made it: `owner`, or a key's id and label. For an automatic one, whose command did.
    #[serde(default)]
    pub by: String,
    /// The checkpoints that it follows.
    pub parents: Vec<String>,
    /// The checkpoint that holds what a branch started with.
    pub base: Option<String>,
    /// The ref that a branch was forked from, or the branch that a checkpoint was taken of.
    pub origin: Option<String>,
    /// The data in its files, shared or not.
    pub size_bytes: u64,
    /// The data that no other ref holds. Only a list with `unique=true` has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unique_bytes: Option<u64>,
    /// The effects in the ledger that it has not seen. Only the answer to a fork has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unseen_effects: Option<usize>,
    /// Null until it is first in the remote.
    pub published: Option<PublishedView>,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct RefsQuery {
    /// Only branches, or only checkpoints.
    #[param(inline)]
    pub kind: Option<Kind>,
    /// Only names that start with this.
    pub prefix: Option<String>,
    /// Automatic checkpoints too.
    pub all: Option<bool>,
    /// Count the data that only each ref holds, which reads all the volume's metadata once.
    pub unique: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    /// Only this ref and the checkpoints that led to it.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointRequest {
    /// Ramet picks a name if there is none.
    pub name: Option<String>,
    pub message: String,
    /// Takes a machine's disks without its memory, so that it boots cold from this checkpoint.
    pub no_memory: bool,
    /// A retry with the same id returns the first checkpoint, and makes no other.
    pub request_id: Option<String>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BranchRequest {
    pub name: String,
    /// Makes `NAME-1` to `NAME-count` instead of `NAME`: all of them, or none.
    #[schema(minimum = 1, maximum = 10_000)]
    pub count: Option<u32>,
    /// Deletes the branches after this long.
    #[schema(minimum = 1)]
    pub ttl_seconds: Option<u64>,
    /// Each is a job of its own: its effects and those of the volume's other branches do not stop each other.
    #[serde(default)]
    pub independent: bool,
    /// Of another host's branch, forks what the bucket has, and does not ask that host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub published: bool,
    /// A retry with the same id returns the first branches, and makes no others.
    pub request_id: Option<String>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TtlRequest {
    /// Deletes the branch this long from now. Null keeps it for good.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(minimum = 1, required = true)]
    pub ttl_seconds: Option<u64>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {
    /// A checkpoint. By default, the one that the branch last made by request or went back to, else its base.
    pub to: Option<String>,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct RolledBack {
    /// The checkpoint that the branch now equals.
    pub to: RefView,
    /// An automatic checkpoint of what the branch held before, kept for a day.
    pub undo: RefView,
}

impl RefPath {
    pub fn new(volume: &str, reference: &str) -> Self {
        Self { volume: volume.into(), reference: reference.into() }
    }

    /// `VOLUME/REF`.
    pub fn label(&self) -> String {
        format!("{}/{}", self.volume, self.reference)
    }
}

impl From<&Address> for RefPath {
    fn from(address: &Address) -> Self {
        Self::new(&address.volume, address.name())
    }
}

impl From<&RefPath> for Address {
    fn from(at: &RefPath) -> Self {
        Self { volume: at.volume.clone(), reference: Some(at.reference.clone()) }
    }
}

impl RefView {
    /// Whether it is a branch of this host's.
    pub fn is_writable(&self) -> bool {
        self.kind == Kind::Branch
            && !self.published.as_ref().is_some_and(|published| published.followed)
    }

    /// `VOLUME/NAME`.
    pub fn address(&self) -> String {
        format!("{}/{}", self.volume, self.name)
    }
}
