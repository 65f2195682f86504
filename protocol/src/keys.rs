//! Keys, their rights, and links that share one file.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// What a key may do within its scope.
#[derive(
    Clone,
    Copy,
    Debug,
    Deserialize,
    Eq,
    Ord,
    PartialEq,
    PartialOrd,
    Serialize,
    ToSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// List, and read files, diffs, history and the ledger
    Read,
    /// Change files, checkpoint and roll back
    Write,
    /// Fork, and then read, write, run and delete its own forks
    Fork,
    /// Make machines and run commands in them, which includes writing
    Exec,
    /// Promote into a branch, and acknowledge the ledger
    Promote,
    /// Delete others' refs; keep keys, rules, secrets and settings; with no scope, make volumes
    Admin,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// An access key, without its secret.
#[derive(Deserialize, Serialize, ToSchema)]
#[schema(as = Key)]
pub struct KeyView {
    pub id: String,
    /// The store's own key, which `env` gives out by default.
    pub owner: bool,
    /// As it was spelled when the key was made; null for the whole store.
    pub scope: Option<String>,
    pub label: String,
    pub can: Vec<Right>,
    /// Whether it opens no door but S3, as the owner key and a link's do.
    pub s3_only: bool,
    /// The key that made it, and with which it is revoked.
    pub made_by: Option<String>,
    /// RFC 3339; after a restart, to within a minute.
    pub last_used: Option<String>,
    pub read_only: bool,
    /// Whether it reads the buckets `VOLUME--REF--root`.
    pub root_disk: bool,
    /// RFC 3339.
    pub created: String,
    /// RFC 3339.
    pub expires: Option<String>,
}

/// All that a client needs.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Credentials {
    #[serde(flatten)]
    pub key: KeyView,
    pub secret: String,
    pub region: String,
    /// Of S3; empty if that is off.
    pub endpoint: String,
    /// For `Authorization: Bearer`; null for a key that opens only S3.
    pub token: Option<String>,
    /// Of the API; null if that is not on TCP.
    pub url: Option<String>,
}

#[derive(Default, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    /// `VOLUME` for all its refs, `VOLUME/REF`, or `VOLUME/REF/PREFIX`. Leave it out for the whole store.
    pub scope: Option<String>,
    /// By default `read`, `write` and, unless the scope is within one ref, `fork`.
    pub can: Option<Vec<Right>>,
    /// Stands beside its id in the audit log and in a ref's history.
    #[serde(default)]
    pub label: String,
    #[serde(default)]
    pub read_only: bool,
    /// Lets it read the root disks of the machines in its scope, as `VOLUME--REF--root`.
    #[serde(default)]
    pub root_disk: bool,
    /// Leave it out for a key that lasts until it is revoked, or as long as the key that makes it.
    pub expires_seconds: Option<u64>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ShareRequest {
    /// `VOLUME/REF/PATH`, of a regular file.
    pub address: String,
    /// An hour by default, and seven days at most.
    pub expires_seconds: Option<u64>,
}

/// A URL with which anyone can read one file.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Link {
    pub url: String,
    /// The key that signed it and opens nothing else. Revoke it to end the link.
    pub key: KeyView,
}

/// What the owner lets an agent do beside reading and forking.
#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct AgentQuery {
    /// `VOLUME` or `VOLUME/REF`; by default the whole store.
    pub scope: Option<String>,
    pub promote: bool,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SignInRequest {
    /// The `VOLUME` or `VOLUME/REF` that the page shows first.
    pub address: Option<String>,
    /// Signs in with a new key, and not as the caller.
    pub key: Option<KeyRequest>,
}
