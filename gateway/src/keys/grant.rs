//! What a key may do.

use std::time::SystemTime;

use ramet_store::{RefId, VolumeId};
use serde::{Deserialize, Serialize};

/// What a key may do. The default is all files, for ever.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)] // A limit that this version does not know must not be dropped.
pub struct Grant {
    /// `None` for the whole store.
    pub scope: Option<Scope>,
    /// It may change nothing.
    pub read_only: bool,
    /// It may also read the root disks of the machines in its scope. The owner key always may.
    #[serde(default)]
    pub root_disk: bool,
    /// It stops working at this time.
    pub expires: Option<SystemTime>,
}

/// The part of a store that a key is held to. It holds ids, so it never opens a later ref of the same name.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    volume: u64,
    reference: Option<u64>,
    path: String,
    /// How the scope was spelled when the key was made.
    pub label: String,
}

impl Scope {
    /// Every ref of a volume, present and future.
    pub fn volume(volume: VolumeId, label: String) -> Self {
        Self { volume: volume.0, reference: None, path: String::new(), label }
    }

    /// One ref: all of it if `path` is empty, else that path and what lies under it.
    pub fn reference(volume: VolumeId, reference: RefId, path: &str, label: String) -> Self {
        Self {
            volume: volume.0,
            reference: Some(reference.0),
            path: path.trim_end_matches('/').to_owned(),
            label,
        }
    }
}

impl Grant {
    /// Whether it covers every ref of the volume.
    pub(crate) fn covers_volume(&self, volume: VolumeId) -> bool {
        self.scope
            .as_ref()
            .is_none_or(|scope| scope.volume == volume.0 && scope.reference.is_none())
    }

    /// Whether it covers any part of the ref.
    pub(crate) fn reaches(&self, volume: VolumeId, reference: RefId) -> bool {
        let reaches = |scope: &Scope| {
            scope.volume == volume.0 && scope.reference.is_none_or(|id| id == reference.0)
        };
        self.scope.as_ref().is_none_or(reaches)
    }

    /// The path that it is held to within a ref; empty for none.
    pub(crate) fn path(&self) -> &str {
        self.scope.as_ref().map_or("", |scope| &scope.path)
    }
}
