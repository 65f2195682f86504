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
    /// Absolute, or relative to where the branch is.
    pub directory: String,
    /// Runs it on a terminal of this many rows and columns.
    pub terminal: Option<(u16, u16)>,
    /// Kills it with all that it started after this long, with the error `timeout`. A job's status is then 124.
    pub timeout_ms: Option<u64>,
    /// `USER[:GROUP]`, each a name or a number. By default, the machine's.
    pub user: Option<String>,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct JobStarted {
    pub id: u64,
    /// What the request's sender should know, such as that a boot was cold.
    pub notices: Vec<String>,
}

/// A command that runs, or has run since the machine booted.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct JobView {
    pub id: u64,
    /// Of its first process, in the guest.
    pub pid: u64,
    /// The program and its arguments; long ones are cut.
    pub command: Vec<String>,
    pub user: String,
    /// Whether it was started with no client.
    pub detached: bool,
    pub terminal: bool,
    /// In RFC 3339.
    pub started: String,
    pub ended: Option<String>,
    /// As a shell gives it; null while it runs.
    pub status: Option<u8>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AttachRequest {
    pub job: u64,
    /// Goes on until the job ends, and gives its status. Else `exit` is 0, after the output so far.
    #[serde(default)]
    pub follow: bool,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KillRequest {
    pub job: u64,
    /// By default 9, which no process outlives.
    #[schema(minimum = 1, maximum = 64)]
    pub signal: Option<u8>,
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
