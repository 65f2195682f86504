//! The audit log.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// The way by which a request came in.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Door {
    /// The store's Unix socket.
    Socket,
    /// The API on TCP.
    Api,
    S3,
    /// E2B's API.
    E2b,
    Mcp,
    /// The reviewer's page.
    Page,
}

impl fmt::Display for Door {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// One thing that was done, or refused.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct AuditEntry {
    /// RFC 3339.
    pub time: String,
    /// `owner`, a key's id and label, or `nobody` for a request with no valid key.
    pub by: String,
    pub door: Door,
    /// As the command is called: `branch`, `key create`, `vm exec`, …
    pub action: String,
    /// `VOLUME` or `VOLUME/REF`; empty for the whole store.
    pub target: String,
    /// For people. For a refusal, its cause.
    pub detail: String,
    pub refused: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// Only what concerns this volume.
    pub volume: Option<String>,
    /// How many of the newest entries to give; by default 1,000.
    pub limit: Option<usize>,
}
