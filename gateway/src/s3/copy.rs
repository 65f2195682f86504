//! CopyObject and UploadPartCopy. The source is read only if a checksum of it is wanted that it does not have.

use std::ops::Range;

use http::HeaderMap;
use ramet_fs::bucket::{Algorithm, Checksum, Metadata, Object};
use s3s::dto::{
    self, CopyObjectInput, CopyObjectOutput, CopyObjectResult, CopyPartResult, CopySource,
};
use s3s::dto::{MetadataDirective, TaggingDirective, UploadPartCopyInput, UploadPartCopyOutput};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::access::check_version;
use super::caller::Caller;
use super::checksum::{self, Hasher, with_checksum};
use super::conditions::{self, Verdict};
use super::errors::OrS3;
use super::multipart::part_number;
use super::transfer::{MAX_PIECE_BYTES, read_piece};
use super::{headers, tags};

pub(super) fn object(
    caller: &Caller,
    request: S3Request<CopyObjectInput>,
) -> S3Result<S3Response<CopyObjectOutput>> {
    let input = &request.input;
    let bucket = caller.destination(&input.bucket, &input.key)?;
    let source = open_source(caller, &input.copy_source, &request.headers)?;
    let mut metadata = Metadata { upload: String::new(), ..source.metadata.clone() };
    let algorithm = checksum::requested(&request.headers)?;
    let is_itself = matches!(&input.copy_source, CopySource::Bucket { bucket, key, .. }
        if **bucket == input.bucket && **key == input.key);
    match input
        .metadata_directive
        .as_ref()
        .map_or(MetadataDirective::COPY, MetadataDirective::as_str)
    {
        MetadataDirective::REPLACE => metadata.headers = headers::to_store(&request.headers)?,
        MetadataDirective::COPY if is_itself && algorithm.is_none() => {
            return Err(s3_error!(
                InvalidRequest,
                "Copying an object to itself needs new metadata or a new checksum."
            ));
        }
        MetadataDirective::COPY => {}
        other => {
            return Err(s3_error!(
                InvalidArgument,
                "The metadata directive is COPY or REPLACE, not {other}."
            ));
        }
    }
    let tagged = match input
        .tagging_directive
        .as_ref()
        .map_or(TaggingDirective::COPY, TaggingDirective::as_str)
    {
        TaggingDirective::COPY => tags::among(&source.metadata.headers),
        TaggingDirective::REPLACE => {
            tags::to_header(tags::parse(input.tagging.as_deref().unwrap_or_default()))?
        }
        other => {
            return Err(s3_error!(
                InvalidArgument,
                "The tagging directive is COPY or REPLACE, not {other}."
            ));
        }
    };
    tags::replace(&mut metadata, tagged);
    if let Some(algorithm) = algorithm {
        metadata.checksum = Some(checksum_of(&source, 0..source.size, algorithm)?);
        metadata.parts.clear();
    }
    let stored = bucket
        .copy(&source, &input.key, metadata, &conditions::for_write(&request.headers))
        .or_s3()?;
    let Metadata { etag, checksum, parts, .. } = &stored.metadata;
    let result = CopyObjectResult {
        e_tag: headers::etag(etag),
        last_modified: headers::time(stored.modified),
        checksum_type: checksum.as_ref().map(checksum::type_name),
        ..Default::default()
    };
    let copy_object_result = Some(with_checksum!(result, checksum, parts.len()));
    Ok(S3Response::new(CopyObjectOutput { copy_object_result, ..Default::default() }))
}

pub(super) fn part(
    caller: &Caller,
    request: S3Request<UploadPartCopyInput>,
) -> S3Result<S3Response<UploadPartCopyOutput>> {
    let input = &request.input;
    let number = part_number(input.part_number)?;
    let uploads = caller.uploads(&input.bucket, &input.key)?;
    let wanted = uploads.open(&input.upload_id, &input.key).or_s3()?.plan.checksum;
    let source = open_source(caller, &input.copy_source, &request.headers)?;
    let range = match input.copy_source_range.as_deref().map(dto::Range::parse) {
        None => 0..source.size,
        Some(Ok(dto::Range::Int { first, last: Some(last) })) if last < source.size => {
            first..last + 1
        }
        Some(Ok(dto::Range::Int { last: Some(_), .. })) => {
            return Err(s3_error!(
                InvalidRange,
                "The range lies outside the source's {} bytes.",
                source.size
            ));
        }
        Some(_) => {
            return Err(s3_error!(
                InvalidArgument,
                "The range of a copy has the form bytes=FIRST-LAST."
            ));
        }
    };
    let checksum =
        wanted.map(|wanted| checksum_of(&source, range.clone(), wanted.algorithm)).transpose()?;
    let metadata = Metadata { etag: source.part_etag(&range), checksum, ..Metadata::default() };
    let stored = uploads
        .put_part(&input.upload_id, number, uploads.share(&source, range).or_s3()?, metadata)
        .or_s3()?;
    let (e_tag, last_modified) =
        (headers::etag(&stored.metadata.etag), headers::time(stored.modified));
    let result = with_checksum!(
        CopyPartResult { e_tag, last_modified, ..Default::default() },
        &stored.metadata.checksum,
        0
    );
    Ok(S3Response::new(UploadPartCopyOutput {
        copy_part_result: Some(result),
        ..Default::default()
    }))
}

/// The source of a copy, if the caller may read it and its conditions hold.
fn open_source(caller: &Caller, source: &CopySource, request: &HeaderMap) -> S3Result<Object> {
    let CopySource::Bucket { bucket, key, version_id } = source else {
        return Err(s3_error!(
            NotImplemented,
            "The source of a copy is BUCKET/KEY; there are no access points."
        ));
    };
    check_version(version_id.as_deref())?;
    let object = caller.object(bucket, key)?;
    match conditions::for_read(request, "x-amz-copy-source-", &object) {
        Verdict::Proceed => Ok(object),
        Verdict::NotModified | Verdict::Failed => Err(conditions::failed()),
    }
}

fn checksum_of(source: &Object, mut range: Range<u64>, algorithm: Algorithm) -> S3Result<Checksum> {
    let known = source
        .metadata
        .checksum
        .as_ref()
        .filter(|known| known.algorithm == algorithm && !known.composite);
    if let Some(known) = known.filter(|_| range == (0..source.size)) {
        return Ok(known.clone());
    }
    let mut hasher = Hasher::new(algorithm);
    while !range.is_empty() {
        hasher.update(&read_piece(source, &mut range, MAX_PIECE_BYTES)?);
    }
    Ok(hasher.finish())
}
