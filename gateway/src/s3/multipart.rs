//! Multipart uploads, from their beginning to their completion.

use http::HeaderMap;
use ramet_fs::bucket::{Algorithm, Checksum, MAX_PARTS, Part, Plan, Stored, Uploads};
use s3s::dto::{
    self, AbortMultipartUploadInput, AbortMultipartUploadOutput, ChecksumType, CompletedPart,
};
use s3s::dto::{
    CompleteMultipartUploadInput, CompleteMultipartUploadOutput, CreateMultipartUploadInput,
};
use s3s::dto::{
    CreateMultipartUploadOutput, ListPartsInput, ListPartsOutput, UploadPartInput, UploadPartOutput,
};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::caller::{Caller, owner};
use super::checksum::{self, Verifier, field, with_checksum};
use super::errors::{OrS3, blocking};
use super::transfer::Inbound;
use super::write::receipt;
use super::{conditions, headers};

pub(super) fn part_number(number: i32) -> S3Result<u16> {
    let number = u16::try_from(number).ok().filter(|number| (1..=MAX_PARTS).contains(number));
    number.ok_or_else(|| s3_error!(InvalidArgument, "Parts are numbered from 1 to {MAX_PARTS}."))
}

pub(super) fn begin(
    caller: &Caller,
    request: S3Request<CreateMultipartUploadInput>,
) -> S3Result<S3Response<CreateMultipartUploadOutput>> {
    let CreateMultipartUploadInput { bucket, key, checksum_type, .. } = request.input;
    let uploads = caller.uploads(&bucket, &key)?;
    let checksum = checksum::requested(&request.headers)?
        .map(|algorithm| kind(algorithm, checksum_type.as_ref()));
    let plan = Plan {
        key: key.clone(),
        headers: headers::to_store(&request.headers)?,
        checksum: checksum.transpose()?,
    };
    // The time comes first, so that the uploads of one key are listed in the order in which they began.
    let (now, nonce) = (
        caller.workspaces.store().now(),
        ring::rand::generate::<[u8; 12]>(&ring::rand::SystemRandom::new())
            .map_err(|_| s3_error!(InternalError))?
            .expose(),
    );
    let id = format!("{:010x}{:08x}{}", now.seconds, now.nanos, hex::encode(nonce));
    let output = CreateMultipartUploadOutput {
        bucket: Some(bucket),
        key: Some(key),
        upload_id: Some(id.clone()),
        checksum_algorithm: plan.checksum.as_ref().map(checksum::algorithm_name),
        checksum_type: plan.checksum.as_ref().map(checksum::type_name),
        ..Default::default()
    };
    uploads.begin(&id, plan).or_s3()?;
    Ok(S3Response::new(output))
}

/// The kind of checksum that an upload is to have.
fn kind(algorithm: Algorithm, asked: Option<&ChecksumType>) -> S3Result<Checksum> {
    let may_be_composite = algorithm != Algorithm::Crc64Nvme;
    let composite = match asked.map(ChecksumType::as_str) {
        None => may_be_composite,
        Some(ChecksumType::COMPOSITE) if may_be_composite => true,
        Some(ChecksumType::FULL_OBJECT) if checksum::as_crc(algorithm).is_some() => false,
        Some(other) => {
            return Err(s3_error!(
                InvalidRequest,
                "The checksum type {other} does not go with this algorithm."
            ));
        }
    };
    Ok(Checksum { algorithm, composite, digest: Vec::new() })
}

pub(super) async fn put_part(
    request: S3Request<UploadPartInput>,
) -> S3Result<S3Response<UploadPartOutput>> {
    let caller = Caller::of(&request)?;
    let UploadPartInput { bucket, key, upload_id, body, .. } = request.input;
    let number = part_number(request.input.part_number)?;
    let (uploads, id, plan) = blocking(move || {
        let uploads = caller.uploads(&bucket, &key)?;
        let upload = uploads.open(&upload_id, &key).or_s3()?;
        Ok((uploads, upload.id, upload.plan))
    })
    .await?;
    let verifier =
        Verifier::for_object(&request.headers, plan.checksum.map(|checksum| checksum.algorithm))?;
    let (inbound, staging) =
        (Inbound::new(body, &request.headers, request.trailing_headers), uploads.clone());
    let (content, metadata) = inbound.receive(verifier, move || staging.stage().or_s3()).await?;
    let stored = blocking(move || uploads.put_part(&id, number, content, metadata).or_s3()).await?;
    Ok(S3Response::with_headers(UploadPartOutput::default(), receipt(&stored)))
}

pub(super) fn complete(
    caller: &Caller,
    request: S3Request<CompleteMultipartUploadInput>,
) -> S3Result<S3Response<CompleteMultipartUploadOutput>> {
    let mut input = request.input;
    let uploads = caller.uploads(&input.bucket, &input.key)?;
    let listed = input
        .multipart_upload
        .take()
        .and_then(|upload| upload.parts)
        .filter(|parts| !parts.is_empty());
    let listed = listed
        .ok_or_else(|| s3_error!(MalformedXML, "The request must list at least one part."))?;
    let earlier = || uploads.completed(&input.upload_id, &input.key).or_s3();
    let stored = match earlier()? {
        Some(stored) => stored,
        // A retry may have raced the attempt that it repeats.
        None => join(&uploads, &input, listed, &request.headers)
            .or_else(|error| earlier()?.ok_or(error))?,
    };
    let metadata = stored.metadata;
    let output = CompleteMultipartUploadOutput {
        location: Some(request.uri.path().to_owned()),
        bucket: Some(input.bucket),
        key: Some(input.key),
        e_tag: headers::etag(&metadata.etag),
        checksum_type: metadata.checksum.as_ref().map(checksum::type_name),
        ..Default::default()
    };
    Ok(S3Response::new(with_checksum!(output, &metadata.checksum, metadata.parts.len())))
}

fn join(
    uploads: &Uploads,
    input: &CompleteMultipartUploadInput,
    mut listed: Vec<CompletedPart>,
    request: &HeaderMap,
) -> S3Result<Stored> {
    let upload = uploads.open(&input.upload_id, &input.key).or_s3()?;
    // A part that was sent again may be listed again, and the later entry counts.
    listed.dedup_by(|later, earlier| {
        let is_resent = later.part_number == earlier.part_number;
        if is_resent {
            std::mem::swap(later, earlier);
        }
        is_resent
    });
    let name = |part: &CompletedPart| {
        let etag = part.e_tag.as_ref().map(|etag| etag.value().to_owned());
        Ok((part_number(part.part_number.unwrap_or(0))?, etag.unwrap_or_default()))
    };
    let parts = upload.choose(&listed.iter().map(name).collect::<S3Result<Vec<_>>>()?).or_s3()?;
    parts.iter().zip(listed).try_for_each(|(part, listed)| check_part(part, listed))?;
    let size: u64 = parts.iter().map(|part| part.object.size).sum();
    if input.mpu_object_size.is_some_and(|claimed| claimed.cast_unsigned() != size) {
        return Err(s3_error!(
            InvalidRequest,
            "The parts hold {size} bytes, not x-amz-mp-object-size."
        ));
    }
    let claim = checksum::claimed(request)?;
    let wanted = match (&upload.plan.checksum, claim) {
        (Some(planned), _) => Some(planned.clone()),
        (None, Some((algorithm, _))) => Some(kind(algorithm, input.checksum_type.as_ref())?),
        (None, None) => None,
    };
    let checksum = wanted.map(|wanted| checksum::join(&wanted, &parts)).transpose()?;
    if let Some(((algorithm, claimed), found)) = claim.zip(checksum.as_ref()) {
        // Clients send a composite checksum with its count of parts, or without.
        let is_same =
            [parts.len(), 0].into_iter().any(|count| checksum::encode(found, count) == claimed);
        if algorithm != found.algorithm || !is_same {
            return Err(checksum::mismatch(algorithm));
        }
    }
    uploads
        .complete(
            &upload,
            &parts,
            (checksum::join_etags(&parts), checksum),
            &conditions::for_write(request),
        )
        .or_s3()
}

/// Compares the checksums that the client lists for a part with the one that was verified when it came.
fn check_part(part: &Part, mut listed: CompletedPart) -> S3Result<()> {
    for algorithm in Algorithm::ALL {
        let known =
            part.object.metadata.checksum.as_ref().filter(|known| known.algorithm == algorithm);
        if field!(listed, algorithm)
            .take()
            .is_some_and(|claimed| known.is_none_or(|sum| checksum::encode(sum, 0) != claimed))
        {
            return Err(s3_error!(
                InvalidPart,
                "Part {} was uploaded with another checksum.",
                part.number
            ));
        }
    }
    Ok(())
}

pub(super) fn abort(
    caller: &Caller,
    request: S3Request<AbortMultipartUploadInput>,
) -> S3Result<S3Response<AbortMultipartUploadOutput>> {
    let input = request.input;
    let uploads = caller.uploads(&input.bucket, &input.key)?;
    let began = uploads.open(&input.upload_id, &input.key).or_s3()?.began;
    if input
        .if_match_initiated_time
        .is_some_and(|time| conditions::seconds(&time) != Some(began.seconds))
    {
        return Err(conditions::failed());
    }
    uploads.abort(&input.upload_id).or_s3()?;
    Ok(S3Response::new(AbortMultipartUploadOutput::default()))
}

pub(super) fn list_parts(
    caller: &Caller,
    request: S3Request<ListPartsInput>,
) -> S3Result<S3Response<ListPartsOutput>> {
    let input = request.input;
    let upload =
        caller.uploads(&input.bucket, &input.key)?.open(&input.upload_id, &input.key).or_s3()?;
    let limit = headers::page_size(input.max_parts)?;
    let marker = input.part_number_marker.unwrap_or(0).max(0);
    let mut parts = upload
        .parts(u16::try_from(marker).unwrap_or(MAX_PARTS).saturating_add(1), limit + 1)
        .or_s3()?;
    let is_truncated = Some(parts.len() > limit);
    parts.truncate(limit);
    let describe = |Part { number, object }: &Part| {
        let part = dto::Part {
            part_number: Some((*number).into()),
            e_tag: headers::etag(&object.metadata.etag),
            last_modified: headers::time(object.modified),
            size: headers::size(object.size),
            ..Default::default()
        };
        with_checksum!(part, &object.metadata.checksum, 0)
    };
    Ok(S3Response::new(ListPartsOutput {
        bucket: Some(input.bucket),
        key: Some(input.key),
        upload_id: Some(input.upload_id),
        part_number_marker: Some(marker),
        next_part_number_marker: parts.last().map(|part| part.number.into()),
        max_parts: headers::count(limit),
        is_truncated,
        parts: Some(parts.iter().map(describe).collect()),
        checksum_algorithm: upload.plan.checksum.as_ref().map(checksum::algorithm_name),
        checksum_type: upload.plan.checksum.as_ref().map(checksum::type_name),
        owner: owner(),
        storage_class: Some(dto::StorageClass::from_static(dto::StorageClass::STANDARD)),
        ..Default::default()
    }))
}
