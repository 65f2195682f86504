//! The operations that the gateway has. s3s answers every other with NotImplemented.

use s3s::dto::*;
use s3s::{S3, S3Request, S3Response, S3Result};

use super::caller::{Caller, OWNER, owner};
use super::errors::blocking;
use super::{REGION, buckets, copy, cors, listing, multipart, read, tags, write};

pub(super) struct Operations;

/// Implements each `operation(Input) -> Output = function` by calling the function where it may block.
macro_rules! operations {
    ($($name:ident($input:ty) -> $output:ty = $function:expr;)*) => {
        #[async_trait::async_trait]
        impl S3 for Operations {
            async fn put_object(&self, request: S3Request<PutObjectInput>) -> S3Result<S3Response<PutObjectOutput>> {
                write::put(request).await
            }

            async fn upload_part(&self, request: S3Request<UploadPartInput>) -> S3Result<S3Response<UploadPartOutput>> {
                multipart::put_part(request).await
            }

            $(async fn $name(&self, request: S3Request<$input>) -> S3Result<S3Response<$output>> {
                let caller = Caller::of(&request)?;
                let function: fn(&Caller, S3Request<$input>) -> S3Result<S3Response<$output>> = $function;
                blocking(move || function(&caller, request)).await
            })*
        }
    };
}

operations! {
    get_object(GetObjectInput) -> GetObjectOutput = read::get;
    head_object(HeadObjectInput) -> HeadObjectOutput = read::head;
    get_object_attributes(GetObjectAttributesInput) -> GetObjectAttributesOutput = read::attributes;
    delete_object(DeleteObjectInput) -> DeleteObjectOutput = write::delete;
    delete_objects(DeleteObjectsInput) -> DeleteObjectsOutput = write::delete_many;
    copy_object(CopyObjectInput) -> CopyObjectOutput = copy::object;
    get_object_tagging(GetObjectTaggingInput) -> GetObjectTaggingOutput = tags::get;
    put_object_tagging(PutObjectTaggingInput) -> PutObjectTaggingOutput = tags::put;
    delete_object_tagging(DeleteObjectTaggingInput) -> DeleteObjectTaggingOutput = tags::delete;

    create_multipart_upload(CreateMultipartUploadInput) -> CreateMultipartUploadOutput = multipart::begin;
    upload_part_copy(UploadPartCopyInput) -> UploadPartCopyOutput = copy::part;
    complete_multipart_upload(CompleteMultipartUploadInput) -> CompleteMultipartUploadOutput = multipart::complete;
    abort_multipart_upload(AbortMultipartUploadInput) -> AbortMultipartUploadOutput = multipart::abort;
    list_parts(ListPartsInput) -> ListPartsOutput = multipart::list_parts;

    list_objects(ListObjectsInput) -> ListObjectsOutput = listing::objects;
    list_objects_v2(ListObjectsV2Input) -> ListObjectsV2Output = listing::objects_v2;
    list_object_versions(ListObjectVersionsInput) -> ListObjectVersionsOutput = listing::versions;
    list_multipart_uploads(ListMultipartUploadsInput) -> ListMultipartUploadsOutput = listing::uploads;

    list_buckets(ListBucketsInput) -> ListBucketsOutput = buckets::list;
    create_bucket(CreateBucketInput) -> CreateBucketOutput = buckets::create;
    delete_bucket(DeleteBucketInput) -> DeleteBucketOutput = buckets::delete;
    get_bucket_cors(GetBucketCorsInput) -> GetBucketCorsOutput = cors::get;
    put_bucket_cors(PutBucketCorsInput) -> PutBucketCorsOutput = cors::put;
    delete_bucket_cors(DeleteBucketCorsInput) -> DeleteBucketCorsOutput = cors::delete;
    head_bucket(HeadBucketInput) -> HeadBucketOutput = |caller, request| {
        let output = HeadBucketOutput { bucket_region: Some(REGION.into()), ..Default::default() };
        reply(caller.check_bucket(&request.input.bucket), output)
    };

    // Clients ask these along the way. Each answer is true: us-east-1, no versions, and no grants.
    get_bucket_location(GetBucketLocationInput) -> GetBucketLocationOutput =
        |caller, request| reply(caller.check_bucket(&request.input.bucket), Default::default());
    get_bucket_versioning(GetBucketVersioningInput) -> GetBucketVersioningOutput =
        |caller, request| reply(caller.check_bucket(&request.input.bucket), Default::default());
    get_bucket_acl(GetBucketAclInput) -> GetBucketAclOutput = |caller, request| {
        reply(caller.check_bucket(&request.input.bucket), GetBucketAclOutput { owner: owner(), grants: private() })
    };
    get_object_acl(GetObjectAclInput) -> GetObjectAclOutput = |caller, request| {
        let output = GetObjectAclOutput { owner: owner(), grants: private(), ..Default::default() };
        reply(caller.object(&request.input.bucket, &request.input.key), output)
    };
}

/// Gives `output` if what it describes was `found`.
fn reply<T>(found: S3Result<impl Sized>, output: T) -> S3Result<S3Response<T>> {
    found.map(|_| S3Response::new(output))
}

fn private() -> Option<Vec<Grant>> {
    let type_ = Type::from_static(Type::CANONICAL_USER);
    let grantee = Grantee {
        id: Some(OWNER.into()),
        display_name: Some(OWNER.into()),
        email_address: None,
        uri: None,
        type_,
    };
    Some(vec![Grant {
        grantee: Some(grantee),
        permission: Some(Permission::from_static(Permission::FULL_CONTROL)),
    }])
}
