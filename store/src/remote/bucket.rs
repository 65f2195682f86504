//! What the store asks of a bucket, and the keys that it keeps there.

use std::io;
use std::ops::Range;

use super::pack::PackId;
use crate::{Error, VolumeId};

/// A flat store of objects that are written whole. Reads and listings show every finished write.
///
/// A write that returns an error may have happened, or may yet happen. A request should give up
/// once [`crate::waiting::check`] fails.
pub trait Bucket: Send + Sync {
    /// An object, or as much of a range as it has; `None` if there is no such object.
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

pub(super) fn failed(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::InvalidData {
        Error::damaged(error.to_string())
    } else {
        Error::Remote(error.to_string())
    }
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
