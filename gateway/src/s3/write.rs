//! PutObject, DeleteObject and DeleteObjects.

use http::HeaderMap;
use ramet_fs::bucket::{Condition, Metadata, Stored};
use s3s::dto::{
    self, DeleteObjectInput, DeleteObjectOutput, DeleteObjectsInput, DeleteObjectsOutput,
    DeletedObject,
};
use s3s::dto::{ObjectIdentifier, PutObjectInput, PutObjectOutput};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::access::check_version;
use super::caller::Caller;
use super::checksum::{self, Verifier};
use super::errors::{OrS3, blocking};
use super::transfer::Inbound;
use super::xml::with_keys;
use super::{conditions, headers};

const MAX_DELETES: usize = 1000;

pub(super) async fn put(
    request: S3Request<PutObjectInput>,
) -> S3Result<S3Response<PutObjectOutput>> {
    let caller = Caller::of(&request)?;
    let PutObjectInput { bucket, key, body, .. } = request.input;
    let inbound = Inbound::new(body, &request.headers, request.trailing_headers);
    let stored = store(caller, bucket, key, &request.headers, inbound).await?;
    Ok(S3Response::with_headers(PutObjectOutput::default(), receipt(&stored)))
}

pub(super) async fn store(
    caller: Caller,
    name: String,
    key: String,
    request: &HeaderMap,
    body: Inbound,
) -> S3Result<Stored> {
    let condition = conditions::for_write(request);
    let headers = headers::to_store(request)?;
    let verifier = Verifier::for_object(request, None)?;
    // The name is resolved once: a staged file belongs to its ref, not to a later one of the same name.
    let resolved = std::sync::Arc::new(std::sync::OnceLock::new());
    let stage = {
        let (caller, name, key, condition, resolved) =
            (caller.clone(), name.clone(), key.clone(), condition.clone(), resolved.clone());
        move || {
            let bucket = caller.destination(&name, &key)?;
            bucket.check(&key, &condition).or_s3()?;
            resolved.get_or_init(|| bucket).stage().or_s3()
        }
    };
    let (content, metadata) = body.receive(verifier, stage).await?;
    blocking(move || {
        let bucket = resolved.get().cloned().map_or_else(|| caller.destination(&name, &key), Ok)?;
        bucket.put(&key, content, Metadata { headers, ..metadata }, &condition).or_s3()
    })
    .await
}

/// The headers that acknowledge an object or a part.
pub(super) fn receipt(stored: &Stored) -> HeaderMap {
    let mut receipt = HeaderMap::new();
    headers::set(&mut receipt, "etag", &format!("\"{}\"", stored.metadata.etag));
    if let Some(checksum) = &stored.metadata.checksum {
        checksum::add_headers(&mut receipt, checksum, 0);
    }
    receipt
}

pub(super) fn delete(
    caller: &Caller,
    request: S3Request<DeleteObjectInput>,
) -> S3Result<S3Response<DeleteObjectOutput>> {
    let input = request.input;
    let condition = Condition {
        size: input.if_match_size.map(i64::cast_unsigned),
        modified_seconds: input.if_match_last_modified_time.as_ref().and_then(conditions::seconds),
        ..conditions::for_write(&request.headers)
    };
    let outcomes =
        caller.destination(&input.bucket, &input.key)?.delete(&[(input.key, condition)]).or_s3()?;
    outcomes.into_iter().try_for_each(OrS3::or_s3)?;
    Ok(S3Response::new(DeleteObjectOutput::default()))
}

pub(super) fn delete_many(
    caller: &Caller,
    request: S3Request<DeleteObjectsInput>,
) -> S3Result<S3Response<DeleteObjectsOutput>> {
    let bucket = caller.writable(&request.input.bucket)?;
    let dto::Delete { objects, quiet } = request.input.delete;
    if objects.len() > MAX_DELETES {
        return Err(s3_error!(MalformedXML, "One request deletes at most {MAX_DELETES} keys."));
    }
    let admit = |object: &ObjectIdentifier| {
        caller.check_key(&object.key).and(check_version(object.version_id.as_deref()))
    };
    let admissions: Vec<_> = objects.iter().map(admit).collect();
    let admitted = objects.iter().zip(&admissions).filter(|(_, admission)| admission.is_ok());
    let keys: Vec<_> =
        admitted.map(|(object, _)| (object.key.clone(), condition_of(object))).collect();
    let mut outcomes = bucket.delete(&keys).or_s3()?.into_iter();
    let (mut deleted, mut errors) = (Vec::new(), Vec::new());
    for (object, admission) in objects.into_iter().zip(admissions) {
        let (key, version_id) = (Some(object.key), object.version_id);
        match admission.and_then(|()| outcomes.next().transpose().or_s3()) {
            Ok(_) if quiet == Some(true) => {}
            Ok(_) => deleted.push(DeletedObject { key, version_id, ..Default::default() }),
            Err(error) => {
                let (code, message) =
                    (Some(error.code().as_str().to_owned()), error.message().map(str::to_owned));
                errors.push(dto::Error { code, key, message, version_id });
            }
        }
    }
    Ok(with_keys(DeleteObjectsOutput {
        deleted: Some(deleted),
        errors: Some(errors),
        ..Default::default()
    }))
}

fn condition_of(object: &ObjectIdentifier) -> Condition {
    Condition {
        if_match: object.e_tag.as_ref().map(|etag| conditions::parse_tags(etag.value(), false)),
        if_none_match: None,
        size: object.size.map(i64::cast_unsigned),
        modified_seconds: object.last_modified_time.as_ref().and_then(conditions::seconds),
    }
}
