//! Buckets, which are volumes and refs: listing, making and deleting them.

use ramet_store::MAIN;
use s3s::dto::{
    self, CreateBucketInput, CreateBucketOutput, DeleteBucketInput, DeleteBucketOutput,
};
use s3s::dto::{ListBucketsInput, ListBucketsOutput};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::caller::{Caller, bucket_name, owner, split_name};
use super::{REGION, Use, headers};

/// Names the ref that a new bucket forks.
const FROM_HEADER: &str = "x-ramet-from";

pub(super) fn list(
    caller: &Caller,
    request: S3Request<ListBucketsInput>,
) -> S3Result<S3Response<ListBucketsOutput>> {
    let input = request.input;
    let (prefix, after) =
        (input.prefix.as_deref().unwrap_or_default(), input.continuation_token.unwrap_or_default());
    let refs = caller.holder.refs().into_iter();
    let mut found =
        Vec::from_iter(refs.map(|(volume, info)| (bucket_name(&volume, &info.name), info.created)));
    found.retain(|(name, _)| name.starts_with(prefix) && *name > after);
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
) -> S3Result<S3Response<CreateBucketOutput>> {
    let name = &request.input.bucket;
    let (volume, reference) = split_name(name);
    let from =
        request.headers.get(FROM_HEADER).map(|from| String::from_utf8_lossy(from.as_bytes()));
    let made = match from {
        Some(_) if reference == MAIN => {
            return Err(s3_error!(
                InvalidArgument,
                "With {FROM_HEADER}, name the new bucket VOLUME--BRANCH."
            ));
        }
        // As in us-east-1, making a bucket that one already has is no error. But a fork must be fresh.
        None if reference == MAIN => caller.holder.create_volume(volume).or_else(|refusal| {
            caller.holder.open(volume, MAIN, Use::Write).map(drop).map_err(|_| refusal)
        }),
        from => caller.holder.fork(volume, from.as_deref().unwrap_or(MAIN), reference),
    };
    made?;
    Ok(S3Response::new(CreateBucketOutput { location: Some(format!("/{name}")) }))
}

pub(super) fn delete(
    caller: &Caller,
    request: S3Request<DeleteBucketInput>,
) -> S3Result<S3Response<DeleteBucketOutput>> {
    caller.bucket(&request.input.bucket, Use::Find)?;
    let (volume, reference) = split_name(&request.input.bucket);
    caller.holder.delete_if_empty(volume, reference)?;
    Ok(S3Response::new(DeleteBucketOutput::default()))
}
