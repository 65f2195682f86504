//! An object's tags. They are kept among its headers, spelled as a request gives them.

use std::collections::HashSet;

use ramet_fs::bucket::Metadata;
use s3s::dto::{
    DeleteObjectTaggingInput, DeleteObjectTaggingOutput, GetObjectTaggingInput,
    GetObjectTaggingOutput, PutObjectTaggingInput, PutObjectTaggingOutput, Tag,
};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::caller::Caller;
use super::errors::OrS3;

pub(super) const HEADER: &str = "x-amz-tagging";

type Header = Option<(String, String)>;

pub(super) fn parse(text: &str) -> Vec<Tag> {
    let tag = |(key, value)| Tag { key: Some(key), value: Some(value) };
    form_urlencoded::parse(text.as_bytes()).into_owned().map(tag).collect()
}

pub(super) fn to_header(tags: Vec<Tag>) -> S3Result<Header> {
    let mut tags = Vec::from_iter(
        tags.into_iter().map(|tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default())),
    );
    let (mut keys, length) = (HashSet::new(), |text: &str| text.encode_utf16().count());
    if tags.len() > 10
        || !tags.iter().all(|(key, value)| {
            keys.insert(key) && (1..=128).contains(&length(key)) && length(value) <= 256
        })
    {
        return Err(s3_error!(
            InvalidTag,
            "An object has up to 10 tags, each with a key of its own of 1 to 128 characters, and a value of up to 256."
        ));
    }
    tags.sort();
    let text = form_urlencoded::Serializer::new(String::new()).extend_pairs(&tags).finish();
    Ok((!tags.is_empty()).then(|| (HEADER.into(), text)))
}

pub(super) fn among(headers: &[(String, String)]) -> Header {
    headers.iter().find(|(name, _)| name == HEADER).cloned()
}

pub(super) fn replace(metadata: &mut Metadata, tags: Header) {
    metadata.headers.retain(|(name, _)| name != HEADER);
    metadata.headers.extend(tags);
}

pub(super) fn get(
    caller: &Caller,
    request: S3Request<GetObjectTaggingInput>,
) -> S3Result<S3Response<GetObjectTaggingOutput>> {
    let object = caller.object(&request.input.bucket, &request.input.key)?;
    let tag_set = among(&object.metadata.headers).map(|(_, text)| parse(&text)).unwrap_or_default();
    Ok(S3Response::new(GetObjectTaggingOutput { tag_set, version_id: None }))
}

pub(super) fn put(
    caller: &Caller,
    request: S3Request<PutObjectTaggingInput>,
) -> S3Result<S3Response<PutObjectTaggingOutput>> {
    let PutObjectTaggingInput { bucket, key, tagging, .. } = request.input;
    set(caller, &bucket, &key, to_header(tagging.tag_set)?)
}

pub(super) fn delete(
    caller: &Caller,
    request: S3Request<DeleteObjectTaggingInput>,
) -> S3Result<S3Response<DeleteObjectTaggingOutput>> {
    set(caller, &request.input.bucket, &request.input.key, None)
}

fn set<T: Default>(
    caller: &Caller,
    bucket: &str,
    key: &str,
    tags: Header,
) -> S3Result<S3Response<T>> {
    caller.destination(bucket, key)?.amend(key, |metadata| replace(metadata, tags)).or_s3()?;
    Ok(S3Response::new(T::default()))
}
