//! What a restart must not forget, in `settings.json`.
//!
//! The file is replaced whole, and is durable before a change takes effect.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use parking_lot::Mutex;
use ramet_store::host::save_private;
use serde::{Deserialize, Serialize};

use super::mounts::SavedMount;
use crate::error::{Doing, Error, Result};

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Settings {
    /// `None` until the first mount or unmount: the default mount then applies.
    pub mounts: Option<Vec<SavedMount>>,
    pub s3: super::s3::Saved,
    /// The NBD socket, if it is not the one in the store.
    pub nbd: Option<PathBuf>,
    pub remote: Option<super::remote::RemoteSettings>,
    /// The way into each volume's upstream bucket, by the volume's id.
    pub upstreams: BTreeMap<String, crate::bucket::Access>,
    pub metrics: Option<std::net::SocketAddr>,
    /// What a later version wrote, kept for it.
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

pub struct SettingsFile {
    path: PathBuf,
    current: Mutex<Settings>,
}

impl SettingsFile {
    pub fn load(path: PathBuf) -> Result<Self> {
        let current = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Settings::default()),
            Err(error) => Err(error.into()),
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| {
                Error::new("damaged", error)
                    .hint("mend the file, or move it aside to forget mounts, listeners and buckets; then, if the store had a remote, run `ramet remote set` first")
            }),
        };
        Ok(Self {
            current: Mutex::new(current.doing(format_args!("read {}", path.display()))?),
            path,
        })
    }

    pub fn get(&self) -> Settings {
        self.current.lock().clone()
    }

    /// Applies `change` and saves the result. If saving fails, nothing has changed.
    pub fn update(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let mut current = self.current.lock();
        let mut next = current.clone();
        change(&mut next);
        if next != *current {
            self.save(&next).doing(format_args!("save {}", self.path.display()))?;
            *current = next;
        }
        Ok(())
    }

    fn save(&self, settings: &Settings) -> io::Result<()> {
        save_private(&self.path, &serde_json::to_vec_pretty(settings)?)
    }
}
