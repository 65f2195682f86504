//! Buckets, which are volumes and refs: listing, making and deleting them.

use ramet_fs::NewBranches;
use ramet_store::MAIN;
use s3s::dto::{
    self, CreateBucketInput, CreateBucketOutput, DeleteBucketInput, DeleteBucketOutput,
};
use s3s::dto::{ListBucketsInput, ListBucketsOutput};
use s3s::{S3ErrorCode, S3Request, S3Response, S3Result, s3_error};

use super::caller::{Caller, bucket_name, owner, split_name};
use super::config::AfterFork;
use super::errors::OrS3;
use super::{REGION, headers};

/// Names the ref that a new bucket forks.
const FROM_HEADER: &str = "x-ramet-from";

pub(super) fn list(
    caller: &Caller,
    request: S3Request<ListBucketsInput>,
) -> S3Result<S3Response<ListBucketsOutput>> {
    let input = request.input;
    let (prefix, after) =
        (input.prefix.as_deref().unwrap_or_default(), input.continuation_token.unwrap_or_default());
    let (store, grant) = (caller.workspaces.store(), &caller.key.grant);
    let mut found = Vec::new();
    for (id, volume) in store.volumes() {
        // A volume that is deleted meanwhile, or cannot be opened, does not hide the others.
        for info in store.volume_by_id(id).map(|volume| volume.refs()).unwrap_or_default() {
            let name = bucket_name(&volume, &info.name);
            let is_noise = info.is_automatic() && grant.covers_volume(id);
            if grant.reaches(id, info.id) && !is_noise && name.starts_with(prefix) && name > after {
                found.push((name, info.created));
            }
        }
    }
    found.sort();
    let limit =
        usize::try_from(input.max_buckets.unwrap_or(i32::MAX)).ok().filter(|limit| *limit > 0);
    let limit =
        limit.ok_or_else(|| s3_error!(InvalidArgument, "max-buckets must be at least 1."))?;
    let continuation_token = (found.len() > limit).then(|| found[limit - 1].0.clone());
    let describe = |(name, created)| dto::Bucket {
        name: Some(name),
        creation_date: headers::time(created),
        bucket_region: Some(REGION.into()),
    };
    let buckets = Some(found.into_iter().take(limit).map(describe).collect());
    Ok(S3Response::new(ListBucketsOutput {
        buckets,
        continuation_token,
        owner: owner(),
        prefix: input.prefix,
    }))
}

pub(super) fn create(
    caller: &Caller,
    request: S3Request<CreateBucketInput>,
    after_fork: &AfterFork,
) -> S3Result<S3Response<CreateBucketOutput>> {
    let name = &request.input.bucket;
    let (volume, reference) = split_name(name);
    let from =
        request.headers.get(FROM_HEADER).map(|from| String::from_utf8_lossy(from.as_bytes()));
    let exists = caller.bucket(name).is_ok();
    if reference == MAIN && from.is_some() {
        return Err(s3_error!(
            InvalidArgument,
            "With {FROM_HEADER}, name the new bucket VOLUME--BRANCH."
        ));
    } else if exists && reference != MAIN {
        // To succeed would tell the caller that it has a fresh fork.
        return Err(s3_error!(BucketAlreadyOwnedByYou, "The bucket {name} exists."));
    } else if !exists && !caller.covers_volume(volume) {
        return Err(caller.denied());
    } else if reference != MAIN {
        let source = caller.workspaces.files(volume, from.as_deref().unwrap_or(MAIN)).or_s3()?;
        let branches = NewBranches { names: vec![reference.to_owned()], ..NewBranches::default() };
        caller.workspaces.branch(&source, &branches).or_s3()?;
        after_fork(source.volume()).map_err(|why| s3_error!(InternalError, "{why}"))?;
    } else if !exists {
        // As in us-east-1, making a bucket that one already has is no error.
        match caller.workspaces.create_volume(volume).or_s3() {
            Err(error) if *error.code() != S3ErrorCode::BucketAlreadyOwnedByYou => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(S3Response::new(CreateBucketOutput { location: Some(format!("/{name}")) }))
}

pub(super) fn delete(
    caller: &Caller,
    request: S3Request<DeleteBucketInput>,
) -> S3Result<S3Response<DeleteBucketOutput>> {
    let name = &request.input.bucket;
    let bucket = caller.writable(name)?;
    let (volume, reference) = split_name(name);
    let is_allowed = if reference == MAIN {
        caller.key.grant.scope.is_none()
    } else {
        caller.covers_volume(volume)
    };
    if !is_allowed {
        return Err(caller.denied());
    }
    bucket.destroy(&caller.workspaces).or_s3()?;
    Ok(S3Response::new(DeleteBucketOutput::default()))
}
