//! An existing bucket, a volume's *upstream*, shown in place.
//!
//! - A file's foreign extent names one version of an object. A read gives that version's bytes or
//!   an error, never other bytes.
//! - Each tree records what it last saw of each key. `push` and `pull` measure both sides from there.
//! - No push replaces bytes that a ref still needs before the volume has a durable copy of them.
//! - A volume holds the bucket's URL, and no credentials: each host is given its own.

mod fetch;
mod kept;
mod listing;
mod pull;
mod push;
mod seen;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
pub use ramet_store::ForeignObject;
use ramet_store::{
    Data, Error as StoreError, ForeignReader, MAIN, MAX_EXTENT_BYTES, ObjectId, Timestamp, Volume,
    VolumeId,
};

use self::fetch::Fetches;
use self::listing::Listing;
pub use self::pull::{Pull, Side};
pub(crate) use self::seen::carry_seen;
use crate::{Ino, Result, Tree, Workspaces};

/// What a listing says of an object.
#[derive(Clone, Debug)]
pub struct Listed {
    /// Its key may be anything.
    pub object: ForeignObject,
    /// When it was written.
    pub modified: Timestamp,
}

/// The objects under one prefix of a bucket that others write too.
pub trait Upstream: Send + Sync {
    /// Every object.
    fn list(&self) -> ramet_store::Result<Vec<Listed>>;
    /// Every version, in a bucket that keeps those which are replaced or deleted.
    fn list_versions(&self) -> ramet_store::Result<Vec<ForeignObject>> {
        Ok(Vec::new())
    }
    /// The object that has a key now.
    fn head(&self, key: &str) -> ramet_store::Result<Option<ForeignObject>>;
    /// A range of that very version; `None` if the bucket no longer has it.
    fn get(
        &self,
        object: &ForeignObject,
        range: Range<u64>,
    ) -> ramet_store::Result<Option<Vec<u8>>>;
    /// Writes a file as `key`, if that still has `old`. `None` if it has not, which may be the
    /// answer to a retry of this very write.
    fn put(
        &self,
        key: &str,
        old: Option<&ForeignObject>,
        tree: &Tree,
        ino: Ino,
    ) -> Result<Option<ForeignObject>>;
    /// Deletes that very version. False if the key has another.
    fn delete(&self, object: &ForeignObject) -> ramet_store::Result<bool>;
}

/// What happens to a file or an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Action {
    Add,
    Change,
    Remove,
}

/// Why a key cannot be pushed or pulled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clash {
    /// The branch and the bucket have both changed it, differently.
    BothChanged,
    /// One side has a folder where the other has a file.
    FileAndFolder,
    /// The file holds bytes of an object that has changed since.
    Unreadable,
}

/// What a push or a pull did, or would do. Each list is in the order of the keys.
#[derive(Debug, Default)]
pub struct Exchanged {
    /// Each key, what happens to it, and its new size.
    pub changes: Vec<(String, Action, u64)>,
    /// What no option settles.
    pub conflicts: Vec<(String, Clash)>,
    /// What the other side cannot hold, and why.
    pub skipped: Vec<(Vec<u8>, &'static str)>,
    /// The old bytes that a push copies into the volume.
    pub kept_bytes: u64,
    /// The automatic checkpoint that keeps what the branch had before a pull.
    pub undo: Option<ramet_store::RefInfo>,
}

impl Exchanged {
    fn sorted(mut self) -> Self {
        self.changes.sort_by(|a, b| a.0.cmp(&b.0));
        self.conflicts.sort_by(|a, b| a.0.cmp(&b.0));
        self
    }
}

/// This host's way into the upstream of each volume.
#[derive(Default)]
pub(crate) struct Upstreams {
    buckets: Mutex<HashMap<VolumeId, Arc<dyn Upstream>>>,
    /// Held by whoever pushes, pulls or frees kept copies, so that the objects in use can only get fewer.
    turns: Mutex<HashMap<VolumeId, Arc<Mutex<()>>>>,
    fetches: Arc<Fetches>,
}

impl Upstreams {
    fn bucket(&self, volume: &Volume) -> ramet_store::Result<Arc<dyn Upstream>> {
        let bucket = self.buckets.lock().get(&volume.id()).cloned();
        bucket.ok_or_else(|| StoreError::NoCredentials(volume.name().into()))
    }

    fn turn(&self, volume: &Volume) -> Arc<Mutex<()>> {
        self.turns.lock().entry(volume.id()).or_default().clone()
    }

    /// Whether a file has the bytes of an object. It reads only where it must.
    fn matches(
        &self,
        volume: &Arc<Volume>,
        (tree, ino): (&Tree, Ino),
        object: &ForeignObject,
    ) -> Result<bool> {
        if tree.file(ino)?.size != object.size {
            return Ok(false);
        }
        if shows(tree, ino, object)? {
            return Ok(true);
        }
        let compare = |offset| -> Result<bool> {
            let ours = tree.read(ino, offset, MAX_EXTENT_BYTES)?;
            let mut theirs = vec![0; ours.len()];
            self.read(volume, object, offset, &mut theirs)?;
            Ok(ours == theirs)
        };
        let mut parts = (0..object.size).step_by(MAX_EXTENT_BYTES).map(compare);
        match parts.find(|same| !matches!(same, Ok(true))) {
            Some(Err(error)) if error.is_changed_upstream() => Ok(false),
            verdict => verdict.unwrap_or(Ok(true)),
        }
    }
}

impl ForeignReader for Upstreams {
    fn read(
        &self,
        volume: &Arc<Volume>,
        object: &ForeignObject,
        offset: u64,
        out: &mut [u8],
    ) -> ramet_store::Result<()> {
        if kept::read(volume, object, offset, out)? {
            return Ok(());
        }
        match self.fetches.read(&self.bucket(volume)?, volume.id(), object, offset, out) {
            // A push may have kept it and replaced it meanwhile.
            Err(StoreError::UpstreamChanged(_)) if kept::read(volume, object, offset, out)? => {
                Ok(())
            }
            result => result,
        }
    }
}

/// As [`Upstream::get`], but an answer of another length than the range's is an error.
fn get_range(
    bucket: &dyn Upstream,
    object: &ForeignObject,
    range: Range<u64>,
) -> ramet_store::Result<Option<Vec<u8>>> {
    let len = range.end - range.start;
    match bucket.get(object, range)? {
        Some(bytes) if bytes.len() as u64 != len => {
            let why = format!("a range of {:?} came with the wrong length", object.key);
            Err(StoreError::Upstream(why))
        }
        answer => Ok(answer),
    }
}

/// Whether a file is that object itself.
fn shows(tree: &Tree, ino: Ino, object: &ForeignObject) -> Result<bool> {
    let first: Option<Data> = tree.extents(ino, 0).next().transpose()?.map(|placed| placed.extent);
    Ok(tree.file(ino)?.size == object.size && first == object.data())
}

impl Workspaces {
    /// Gives this host a way into a volume's upstream, or takes it away.
    pub fn set_upstream(&self, volume: VolumeId, bucket: Option<Arc<dyn Upstream>>) {
        if bucket.is_none() {
            self.upstreams.turns.lock().remove(&volume);
        }
        let mut buckets = self.upstreams.buckets.lock();
        match bucket {
            Some(bucket) => buckets.insert(volume, bucket),
            None => buckets.remove(&volume),
        };
    }

    /// The objects that refs need, and that neither the bucket nor a kept copy has.
    pub(crate) fn lost_objects(&self, volume: &Arc<Volume>) -> Result<HashSet<ObjectId>> {
        if url(volume)?.is_none() {
            return Ok(HashSet::new());
        }
        let mut lost = volume.foreign_objects()?;
        let bucket = self.upstreams.bucket(volume)?;
        for listed in bucket.list()? {
            lost.remove(&listed.object.id());
        }
        if !lost.is_empty() {
            bucket.list_versions()?.iter().for_each(|version| _ = lost.remove(&version.id()));
        }
        let copies = kept::Copies::of(volume)?;
        let lost = lost.into_iter().map(|id| Ok(copies.find(id)?.is_none().then_some(id)));
        lost.filter_map(Result::transpose).collect()
    }
}

/// The URL of a volume's upstream, if it was made from one.
pub fn url(volume: &Arc<Volume>) -> Result<Option<String>> {
    Tree(volume.get(MAIN)?.snapshot()?).upstream_url()
}

/// As [`url`], for a command that needs one.
pub fn require_url(volume: &Arc<Volume>) -> Result<String> {
    let missing = || {
        let why = format!("{} was not made from a bucket", volume.name());
        StoreError::refused(
            why,
            "`ramet create VOLUME --from s3://BUCKET/PREFIX` makes one that is",
        )
    };
    Ok(url(volume)?.ok_or_else(missing)?)
}
