//! What a key may do, and to which part of the store.

use std::collections::BTreeSet;
use std::time::SystemTime;

use ramet_fs::bucket::is_within;
use ramet_protocol::keys::Right;
use ramet_store::{RefId, VolumeId};
use serde::{Deserialize, Serialize};

/// What a key may do.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)] // A limit that this version does not know must not be dropped.
pub struct Grant {
    /// `None` for the whole store.
    pub scope: Option<Scope>,
    pub rights: BTreeSet<Right>,
    /// It may also read the root disks of the machines in its scope.
    pub root_disk: bool,
    /// Over S3 it may make volumes and delete empty buckets without `admin`, as far as its scope goes.
    pub keeps_buckets: bool,
    /// It opens no door but S3.
    pub s3_only: bool,
    pub expires: Option<SystemTime>,
}

/// The part of a store that a key is held to. It holds ids, so it never opens a later ref of the same name.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    pub volume: u64,
    /// `None` for every ref of the volume, present and future.
    pub reference: Option<u64>,
    /// Empty for all of the ref.
    pub path: String,
    /// How the scope was spelled when the key was made.
    pub label: String,
}

impl Grant {
    /// What an S3 client expects of a key for which no rights were named.
    pub fn usual(scope: Option<Scope>, read_only: bool) -> Self {
        let forks = scope.as_ref().is_none_or(|scope| scope.reference.is_none());
        let rights =
            [(Right::Read, true), (Right::Write, !read_only), (Right::Fork, !read_only && forks)];
        let rights = rights.into_iter().filter_map(|(right, has)| has.then_some(right)).collect();
        Self {
            scope,
            rights,
            root_disk: false,
            keeps_buckets: !read_only,
            s3_only: false,
            expires: None,
        }
    }

    /// Whether it has a right within its scope. A command in a machine can write its branch.
    pub fn has(&self, right: Right) -> bool {
        self.rights.contains(&right)
            || (right == Right::Write && self.rights.contains(&Right::Exec))
    }

    /// Whether it covers every ref of the volume.
    pub fn covers(&self, volume: VolumeId) -> bool {
        self.scope
            .as_ref()
            .is_none_or(|scope| scope.volume == volume.0 && scope.reference.is_none())
    }

    /// Whether it covers any part of the volume.
    pub fn enters(&self, volume: VolumeId) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.volume == volume.0)
    }

    /// Whether it covers any part of the ref.
    pub fn reaches(&self, volume: VolumeId, reference: RefId) -> bool {
        let only = self.scope.as_ref().and_then(|scope| scope.reference);
        self.enters(volume) && only.is_none_or(|only| only == reference.0)
    }

    /// The path that it is held to within a ref; empty for none.
    pub fn path(&self) -> &str {
        self.scope.as_ref().map_or("", |scope| &scope.path)
    }

    /// Whether all that `other` covers is in its scope.
    pub fn spans(&self, other: &Self) -> bool {
        let Some(inner) = &other.scope else { return self.scope.is_none() };
        match inner.reference {
            None => self.covers(VolumeId(inner.volume)),
            Some(reference) => {
                self.reaches(VolumeId(inner.volume), RefId(reference))
                    && is_within(&inner.path, self.path())
            }
        }
    }

    /// In what `other` goes beyond it, if it does.
    pub fn exceeded_by(&self, other: &Self) -> Option<String> {
        if let Some(right) = other.rights.iter().find(|right| !self.has(**right)) {
            return Some(format!("the right {right}"));
        }
        let faults = [
            (!self.spans(other), "a wider scope"),
            (other.root_disk && !self.root_disk && !self.has(Right::Exec), "root disks"),
            (
                self.expires.is_some_and(|own| other.expires.is_none_or(|end| end > own)),
                "a longer life",
            ),
        ];
        faults.into_iter().find_map(|(is_fault, what)| is_fault.then(|| what.to_owned()))
    }
}
