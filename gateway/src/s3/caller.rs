//! The holder of a key, and the only way from a bucket's name to its files.

use std::sync::Arc;

use ramet_fs::Workspaces;
use ramet_fs::bucket::{Bucket, Object, Page, Query, RootBucket, Uploads, is_within};
use ramet_store::MAIN;
use s3s::dto::Owner;
use s3s::{S3Request, S3Result, s3_error};

use super::errors::OrS3;
use super::{Holder, Use, guard};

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
pub fn split_name(bucket: &str) -> (&str, &str) {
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
    pub holder: Arc<dyn Holder>,
}

impl Caller {
    pub fn of<T>(request: &S3Request<T>) -> S3Result<Self> {
        request.extensions.get().cloned().ok_or_else(guard::anonymous)
    }

    /// A bucket that the key may use so, if only in part.
    pub fn bucket(&self, name: &str, purpose: Use) -> S3Result<Bucket> {
        if root_disk_of(name).is_some() {
            return Err(s3_error!(
                AccessDenied,
                "The bucket {name} is a root disk, which can only be read."
            ));
        }
        let (volume, reference) = split_name(name);
        Ok(Bucket::new(self.holder.open(volume, reference, purpose)?))
    }

    /// The object under `key`.
    pub fn object(&self, bucket: &str, key: &str) -> S3Result<Object> {
        self.check_key(key)?;
        match self.root_disk(bucket)? {
            Some(disk) => disk.open(key).or_s3(),
            None => self.bucket(bucket, Use::Read)?.open(key).or_s3(),
        }
    }

    /// One page of a bucket's keys.
    pub fn list(&self, bucket: &str, query: &Query) -> S3Result<Page> {
        match self.root_disk(bucket)? {
            Some(disk) => disk.list(query).or_s3(),
            None => ramet_fs::bucket::list(
                &self.bucket(bucket, Use::Read)?.files().tree().or_s3()?,
                query,
            )
            .or_s3(),
        }
    }

    /// Fails unless the bucket exists and the key reaches it.
    pub fn check_bucket(&self, name: &str) -> S3Result<()> {
        self.root_disk(name)?.map_or_else(|| self.bucket(name, Use::Find).map(drop), |_| Ok(()))
    }

    /// The root disk that a bucket shows, if its name says so.
    fn root_disk(&self, name: &str) -> S3Result<Option<RootBucket>> {
        let Some(bucket) = root_disk_of(name) else { return Ok(None) };
        let disk = RootBucket::of(&self.bucket(bucket, Use::RootDisk)?.files().tree().or_s3()?);
        disk.map(Some).map_err(|error| s3_error!(NoSuchBucket, "{error}"))
    }

    /// A bucket in which `key` may be written.
    pub fn destination(&self, bucket: &str, key: &str) -> S3Result<Bucket> {
        self.check_key(key)?;
        self.writable(bucket)
    }

    /// A bucket that takes writes. The keys are still to be checked.
    pub fn writable(&self, name: &str) -> S3Result<Bucket> {
        let bucket = self.bucket(name, Use::Write)?;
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
        if is_within(key, self.holder.path()) {
            Ok(())
        } else {
            Err(self.holder.refuse_path().into())
        }
    }
}
