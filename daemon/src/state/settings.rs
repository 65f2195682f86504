//! What a restart must not forget, in `settings.json`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use ramet_protocol::bucket::Access;
use ramet_protocol::{Error, Result};
use ramet_store::saved::Saved;
use serde::{Deserialize, Serialize};

use super::mounts::SavedMount;

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Settings {
    /// `None` until the first mount or unmount: the default mount then applies.
    pub mounts: Option<Vec<SavedMount>>,
    pub s3: S3,
    pub api: Api,
    /// The NBD socket, if it is not the one in the store.
    pub nbd: Option<PathBuf>,
    pub remote: Option<Remote>,
    /// The way into each volume's upstream bucket, by the volume's id.
    pub upstreams: BTreeMap<String, Access>,
    pub metrics: Option<SocketAddr>,
    /// What running guests may have together, if not all of the host's memory.
    pub guest_memory_bytes: Option<u64>,
    /// Whether guests' connections go through `$HTTPS_PROXY`.
    pub use_proxy: bool,
    /// By which this host proves itself to others.
    pub host_secret: Option<String>,
    /// What a later version wrote, kept for it.
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)] // A version that cannot encrypt must not publish.
pub struct Remote {
    pub access: Access,
    #[serde(default)]
    pub cache_bytes: Option<u64>,
    /// What its objects are encrypted under. The user's key only opens this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// Where a listener is.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Port {
    pub off: bool,
    pub address: Option<SocketAddr>,
    pub last_port: Option<u16>,
    pub public_url: Option<String>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct S3 {
    #[serde(flatten)]
    pub port: Port,
    /// The certificate and its key. The API uses them too.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub domain: Option<String>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Api {
    #[serde(flatten)]
    pub port: Port,
    /// Whether the user has let it serve plain HTTP beyond loopback.
    pub in_the_clear: bool,
    /// What follows the token in the host name of a link to a port, if not `localhost`.
    pub link_domain: Option<String>,
    /// The URL by which other hosts reach it.
    pub advertised: Option<String>,
}

pub struct SettingsFile(Saved<Settings>);

impl SettingsFile {
    pub fn load(path: PathBuf) -> Result<Self> {
        Saved::load(path).map(Self).map_err(|error| {
            Error::new("damaged", error)
                .hint("mend the file, or move it aside to forget mounts, listeners and buckets; then, if the store had a remote, run `ramet remote set` first")
        })
    }

    pub fn get(&self) -> Settings {
        Settings::clone(&self.0.get())
    }

    /// Applies `change` and saves the result. If saving fails, nothing has changed.
    pub fn update(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        self.0.update(|settings| {
            change(settings);
            Ok(())
        })
    }
}
