//! The holder of a key, and the only way from a bucket's name to its files: each door checks the key's scope.

use std::sync::Arc;

use ramet_fs::Workspaces;
use ramet_fs::bucket::{Bucket, Object, Page, Query, RootBucket, Uploads, is_within};
use ramet_store::MAIN;
use s3s::dto::Owner;
use s3s::{S3Error, S3Request, S3Result, s3_error};

use super::errors::OrS3;
use super::guard;
use crate::Key;

/// The one account, which owns everything.
pub(super) const OWNER: &str = "ramet";
const SEPARATOR: &str = "--";
/// Ends the name of the bucket that shows a machine's root disk.
const ROOT_DISK_SUFFIX: &str = "--root";

pub(super) fn owner() -> Option<Owner> {
    Some(Owner { id: Some(OWNER.into()), display_name: Some(OWNER.into()) })
}

/// The bucket that shows a ref.
pub fn bucket_name(volume: &str, reference: &str) -> String {
    if reference == MAIN { volume.to_owned() } else { format!("{volume}{SEPARATOR}{reference}") }
}

/// The volume and the ref that a bucket shows.
pub(super) fn split_name(bucket: &str) -> (&str, &str) {
    bucket.split_once(SEPARATOR).unwrap_or((bucket, MAIN))
}

/// For `VOLUME--REF--root`, the bucket of that ref.
fn root_disk_of(bucket: &str) -> Option<&str> {
    bucket.strip_suffix(ROOT_DISK_SUFFIX).filter(|rest| rest.contains(SEPARATOR))
}

/// The holder of a key whose signature has been verified. Its methods block.
#[derive(Clone)]
pub(super) struct Caller {
    pub workspaces: Arc<Workspaces>,
    pub key: Arc<Key>,
}

impl Caller {
    pub fn of<T>(request: &S3Request<T>) -> S3Result<Self> {
        request.extensions.get().cloned().ok_or_else(guard::anonymous)
    }

    /// A bucket that the key reaches, if only in part.
    pub fn bucket(&self, name: &str) -> S3Result<Bucket> {
        if root_disk_of(name).is_some() {
            return Err(s3_error!(
                AccessDenied,
                "The bucket {name} is a root disk, which can only be read."
            ));
        }
        let (volume, reference) = split_name(name);
        match self.workspaces.files(volume, reference) {
            Ok(files) if self.key.grant.reaches(files.volume().id(), files.reference().id()) => {
                Ok(Bucket::new(files))
            }
            Err(error) if self.covers_volume(volume) => Err(error).or_s3(),
            // Outside its scope, a key does not learn what exists.
            _ => Err(self.denied()),
        }
    }

    /// The object under `key`.
    pub fn object(&self, bucket: &str, key: &str) -> S3Result<Object> {
        self.check_key(key)?;
        match self.root_disk(bucket)? {
            Some(disk) => disk.open(key).or_s3(),
            None => self.bucket(bucket)?.open(key).or_s3(),
        }
    }

    /// One page of a bucket's keys.
    pub fn list(&self, bucket: &str, query: &Query) -> S3Result<Page> {
        match self.root_disk(bucket)? {
            Some(disk) => disk.list(query).or_s3(),
            None => {
                ramet_fs::bucket::list(&self.bucket(bucket)?.files().tree().or_s3()?, query).or_s3()
            }
        }
    }

    /// Fails unless the bucket exists and the key reaches it.
    pub fn check_bucket(&self, name: &str) -> S3Result<()> {
        self.root_disk(name)?.map_or_else(|| self.bucket(name).map(drop), |_| Ok(()))
    }

    /// The root disk that a bucket shows, if its name says so.
    fn root_disk(&self, name: &str) -> S3Result<Option<RootBucket>> {
        let Some(bucket) = root_disk_of(name) else { return Ok(None) };
        if !(self.key.owner || self.key.grant.root_disk) {
            return Err(s3_error!(AccessDenied, "A root disk needs a key made with --root-disk."));
        }
        let disk = RootBucket::of(&self.bucket(bucket)?.files().tree().or_s3()?);
        disk.map(Some).map_err(|error| s3_error!(NoSuchBucket, "{error}"))
    }

    /// A bucket in which `key` may be written.
    pub fn destination(&self, bucket: &str, key: &str) -> S3Result<Bucket> {
        self.check_key(key)?;
        self.writable(bucket)
    }

    /// A bucket that takes writes. The keys are still to be checked.
    pub fn writable(&self, name: &str) -> S3Result<Bucket> {
        let bucket = self.bucket(name)?;
        if !bucket.files().is_writable() {
            return Err(s3_error!(
                AccessDenied,
                "The bucket {name} is read-only. Fork it to make changes."
            ));
        }
        Ok(bucket)
    }

    /// The uploads of a bucket in which `key` may be written.
    pub fn uploads(&self, bucket: &str, key: &str) -> S3Result<Uploads> {
        Uploads::of(&self.workspaces, &self.destination(bucket, key)?).or_s3()
    }

    pub fn check_key(&self, key: &str) -> S3Result<()> {
        if is_within(key, self.key.grant.path()) { Ok(()) } else { Err(self.denied()) }
    }

    /// Whether the key covers all of the volume with this name, or would if there were one.
    pub fn covers_volume(&self, name: &str) -> bool {
        let grant = &self.key.grant;
        grant.scope.is_none()
            || self
                .workspaces
                .store()
                .volume(name)
                .is_ok_and(|volume| grant.covers_volume(volume.id()))
    }

    pub fn denied(&self) -> S3Error {
        let scope = self.key.grant.scope.as_ref().map_or("the store", |scope| &scope.label);
        s3_error!(AccessDenied, "The key is held to {scope}.")
    }
}
