//! What the store asks of a bucket, and the keys that it keeps there.

use std::io;
use std::ops::Range;

use super::pack::PackId;
use crate::{Error, Result, VolumeId};

/// A flat store of objects that are written whole. Reads and listings show every finished write.
///
/// A write that returns an error may have happened, or may yet happen. A request should give up
/// once [`crate::waiting::check`] fails.
pub trait Bucket: Send + Sync {
    /// An object or a range of it; `None` if there is no such object.
    fn get(&self, key: &str, range: Option<Range<u64>>) -> io::Result<Option<Vec<u8>>>;
    /// Writes an object.
    fn put(&self, key: &str, bytes: Vec<u8>) -> io::Result<()>;
    /// Writes an object unless the key is taken. False proves nothing: it may answer a retry of
    /// this very write, or a clash that stored nothing.
    fn create(&self, key: &str, bytes: Vec<u8>) -> io::Result<bool>;
    /// The names of the objects whose keys are `directory/NAME`.
    fn list(&self, directory: &str) -> io::Result<Vec<String>>;
    /// Deletes objects. One that is missing is no error.
    fn delete(&self, keys: &[String]) -> io::Result<()>;
}

pub(super) const VOLUMES: &str = "volumes";
const PROBE: &str = "ramet";

pub(super) fn failed(error: io::Error) -> Error {
    Error::Remote(error.to_string())
}

/// Refuses a bucket that lets a put-if-absent replace an object.
pub fn probe(bucket: &dyn Bucket) -> Result<()> {
    for _ in 0..2 {
        if !bucket
            .create(PROBE, b"This is the remote of a Ramet store.\n".into())
            .map_err(failed)?
        {
            return Ok(());
        }
    }
    Err(Error::refused(
        "the bucket ignores put-if-absent (If-None-Match), so hosts could overwrite each other",
        "use a server that honours conditional writes, or a newer release of this one",
    ))
}

/// The empty object by which other hosts find a volume.
pub(super) fn marker_key(name: &str, volume: VolumeId) -> String {
    format!("{VOLUMES}/{name}.{volume}")
}

pub(super) fn manifests_of(volume: VolumeId) -> String {
    format!("data/{volume}/manifests")
}

pub(super) fn packs_of(volume: VolumeId) -> String {
    format!("data/{volume}/packs")
}

pub(super) fn pack_key(volume: VolumeId, pack: PackId) -> String {
    format!("{}/{pack}", packs_of(volume))
}
