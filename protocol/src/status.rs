//! The daemon itself.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Error;
use crate::machines::HypervisorView;
use crate::mounts::MountView;
use crate::remote::RemoteView;

/// A running daemon.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    /// RFC 3339.
    pub started: String,
    /// Why the binary of the last restart did not take over, if it did not.
    pub restart_failure: Option<String>,
    #[schema(value_type = String)]
    pub store: PathBuf,
    #[schema(value_type = String)]
    pub socket: PathBuf,
    pub volumes: u64,
    /// What is left on the store's disk.
    pub free_bytes: u64,
    pub mounts: Vec<MountView>,
    /// Where metrics are served over TCP, if they are.
    pub metrics: Option<String>,
    /// The API on TCP.
    #[serde(default)]
    pub api: ListenerView,
    pub s3: ListenerView,
    /// The NBD server's Unix socket.
    #[schema(value_type = String)]
    pub nbd: PathBuf,
    pub machines: HypervisorView,
    pub remote: Option<RemoteView>,
    /// The volumes that take no more writes, and why.
    #[serde(default)]
    pub problems: Vec<Error>,
}

/// A request to have another binary take over.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RestartRequest {
    /// Its absolute path.
    #[schema(value_type = String)]
    pub program: PathBuf,
    /// Cut off the requests that do not end within ten seconds, and do not refuse.
    #[serde(default)]
    pub force: bool,
}

/// The outcome of a request to stop.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Stopped {
    /// The process that has closed the store and is about to end; null if none ran.
    pub pid: Option<u32>,
    /// The volumes of which the bucket lacks something. The next start publishes it.
    #[serde(default)]
    pub unpublished: Vec<String>,
}

/// The state of a listener: that of S3, or of the API.
#[derive(Clone, Default, Deserialize, Serialize, ToSchema)]
#[schema(as = S3)]
pub struct ListenerView {
    /// The endpoint for clients; null if it is off or down.
    pub url: Option<String>,
    /// Where it listens.
    pub address: Option<String>,
    /// Why it is down.
    pub problem: Option<Error>,
    /// What is unsafe about its settings.
    pub warning: Option<String>,
}

impl fmt::Display for ListenerView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.url, &self.problem, &self.warning) {
            (Some(url), _, Some(warning)) => write!(f, "{url} (warning: {warning})"),
            (Some(url), _, None) => f.write_str(url),
            (None, Some(problem), _) => write!(f, "down: {problem}"),
            (None, None, _) => f.write_str("off"),
        }
    }
}
