//! Commands in a guest. Request and response both stream, as lines of JSON.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Error;

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExecRequest {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// `NAME=VALUE` entries.
    pub environment: Vec<String>,
    /// Absolute, or relative to `/workspace`.
    pub directory: String,
    /// Runs it on a terminal of this many rows and columns.
    pub terminal: Option<(u16, u16)>,
    /// Kills its process group after this long, with the error `timeout`.
    pub timeout_ms: Option<u64>,
}

/// A later line of the request.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ExecInput {
    /// In base64.
    Stdin(String),
    Resize(u16, u16),
}

/// A line of the response. The last is `exit` or `error`.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExecEvent {
    Notice(String),
    /// In base64.
    Stdout(String),
    /// In base64.
    Stderr(String),
    Exit(u8),
    Error(Error),
}
