//! The listings of a bucket: objects in both versions of the call, object versions, and uploads.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ramet_fs::bucket::{Query, Uploads, common_prefix, is_within};
use s3s::dto::{
    self, CommonPrefix, EncodingType, ListMultipartUploadsInput, ListMultipartUploadsOutput,
};
use s3s::dto::{
    ListObjectVersionsInput, ListObjectVersionsOutput, ListObjectsInput, ListObjectsOutput,
};
use s3s::dto::{ListObjectsV2Input, ListObjectsV2Output, MultipartUpload, ObjectVersion};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::caller::{Caller, owner};
use super::errors::OrS3;
use super::presign::encode_path;
use super::xml::with_keys;
use super::{checksum, headers};

const STANDARD: &str = "STANDARD";

/// What every listing is asked.
struct Listing {
    prefix: String,
    delimiter: String,
    limit: usize,
    encoding: Option<EncodingType>,
}

/// A page, ready for the wire.
struct Listed {
    objects: Vec<dto::Object>,
    prefixes: Vec<CommonPrefix>,
    /// The last item, not encoded, if more follow.
    next: Option<String>,
}

impl Listing {
    fn new(
        prefix: Option<String>,
        delimiter: Option<String>,
        limit: Option<i32>,
        encoding: Option<EncodingType>,
    ) -> S3Result<Self> {
        if encoding.as_ref().is_some_and(|encoding| encoding.as_str() != EncodingType::URL) {
            return Err(s3_error!(InvalidArgument, "The only encoding type is url."));
        }
        let (prefix, delimiter) = (prefix.unwrap_or_default(), delimiter.unwrap_or_default());
        Ok(Self { prefix, delimiter, limit: headers::page_size(limit)?, encoding })
    }

    fn encode(&self, text: &str) -> Option<String> {
        Some(if self.encoding.is_some() { encode_path(text) } else { text.to_owned() })
    }

    fn delimiter(&self) -> Option<String> {
        self.encode(&self.delimiter).filter(|delimiter| !delimiter.is_empty())
    }

    fn page(
        &self,
        caller: &Caller,
        bucket: &str,
        after: &str,
        with_owner: bool,
    ) -> S3Result<Listed> {
        let (prefix, delimiter, within) = (&self.prefix, &self.delimiter, caller.holder.path());
        let page =
            caller.list(bucket, &Query { prefix, delimiter, after, limit: self.limit, within })?;
        let next = page.items.last().filter(|_| page.truncated).map(|item| item.key.clone());
        let mut listed = Listed { objects: Vec::new(), prefixes: Vec::new(), next };
        for item in page.items {
            let key = self.encode(&item.key);
            let Some(object) = item.object else {
                listed.prefixes.push(CommonPrefix { prefix: key });
                continue;
            };
            let checksum = object.metadata.checksum.as_ref();
            listed.objects.push(dto::Object {
                key,
                e_tag: headers::etag(&object.metadata.etag),
                size: headers::size(object.size),
                last_modified: headers::time(object.modified),
                checksum_algorithm: checksum
                    .map(|checksum| vec![checksum::algorithm_name(checksum)]),
                checksum_type: checksum.map(checksum::type_name),
                owner: with_owner.then(owner).flatten(),
                storage_class: Some(dto::ObjectStorageClass::from_static(STANDARD)),
                restore_status: None,
            });
        }
        Ok(listed)
    }
}

pub(super) fn objects(
    caller: &Caller,
    request: S3Request<ListObjectsInput>,
) -> S3Result<S3Response<ListObjectsOutput>> {
    let input = request.input;
    let listing = Listing::new(input.prefix, input.delimiter, input.max_keys, input.encoding_type)?;
    let marker = input.marker.unwrap_or_default();
    let page = listing.page(caller, &input.bucket, &marker, true)?;
    Ok(with_keys(ListObjectsOutput {
        name: Some(input.bucket),
        marker: listing.encode(&marker),
        max_keys: headers::count(listing.limit),
        is_truncated: Some(page.next.is_some()),
        next_marker: page.next.and_then(|next| listing.encode(&next)),
        contents: Some(page.objects),
        common_prefixes: Some(page.prefixes),
        delimiter: listing.delimiter(),
        // In this call alone, SDKs do not decode the prefix.
        prefix: Some(listing.prefix),
        encoding_type: listing.encoding,
        ..Default::default()
    }))
}

pub(super) fn objects_v2(
    caller: &Caller,
    request: S3Request<ListObjectsV2Input>,
) -> S3Result<S3Response<ListObjectsV2Output>> {
    let input = request.input;
    let listing = Listing::new(input.prefix, input.delimiter, input.max_keys, input.encoding_type)?;
    let after = match input.continuation_token.as_ref().filter(|token| !token.is_empty()) {
        Some(token) => (BASE64_URL_SAFE_NO_PAD
            .decode(token)
            .ok()
            .and_then(|key| String::from_utf8(key).ok()))
        .ok_or_else(|| {
            s3_error!(InvalidArgument, "The continuation token is not one that a listing gave.")
        })?,
        None => input.start_after.clone().unwrap_or_default(),
    };
    let page = listing.page(caller, &input.bucket, &after, input.fetch_owner == Some(true))?;
    Ok(with_keys(ListObjectsV2Output {
        name: Some(input.bucket),
        prefix: listing.encode(&listing.prefix),
        start_after: input.start_after.and_then(|key| listing.encode(&key)),
        continuation_token: input.continuation_token,
        max_keys: headers::count(listing.limit),
        key_count: headers::count(page.objects.len() + page.prefixes.len()),
        is_truncated: Some(page.next.is_some()),
        next_continuation_token: page.next.map(|next| BASE64_URL_SAFE_NO_PAD.encode(next)),
        contents: Some(page.objects),
        common_prefixes: Some(page.prefixes),
        delimiter: listing.delimiter(),
        encoding_type: listing.encoding,
        ..Default::default()
    }))
}

pub(super) fn versions(
    caller: &Caller,
    request: S3Request<ListObjectVersionsInput>,
) -> S3Result<S3Response<ListObjectVersionsOutput>> {
    let ListObjectVersionsInput {
        bucket,
        prefix,
        delimiter,
        max_keys,
        encoding_type,
        key_marker,
        ..
    } = request.input;
    let listing = Listing::new(prefix, delimiter, max_keys, encoding_type)?;
    let marker = key_marker.unwrap_or_default();
    let page = listing.page(caller, &bucket, &marker, true)?;
    let only_version = |object: dto::Object| ObjectVersion {
        key: object.key,
        version_id: Some("null".into()),
        is_latest: Some(true),
        e_tag: object.e_tag,
        size: object.size,
        last_modified: object.last_modified,
        checksum_algorithm: object.checksum_algorithm,
        checksum_type: object.checksum_type,
        owner: object.owner,
        storage_class: Some(dto::ObjectVersionStorageClass::from_static(STANDARD)),
        restore_status: None,
    };
    Ok(with_keys(ListObjectVersionsOutput {
        name: Some(bucket),
        prefix: listing.encode(&listing.prefix),
        key_marker: listing.encode(&marker),
        version_id_marker: Some(request.input.version_id_marker.unwrap_or_default()),
        max_keys: headers::count(listing.limit),
        is_truncated: Some(page.next.is_some()),
        next_version_id_marker: page.next.as_ref().map(|_| "null".into()),
        next_key_marker: page.next.and_then(|next| listing.encode(&next)),
        versions: Some(page.objects.into_iter().map(only_version).collect()),
        common_prefixes: Some(page.prefixes),
        delimiter: listing.delimiter(),
        encoding_type: listing.encoding,
        ..Default::default()
    }))
}

pub(super) fn uploads(
    caller: &Caller,
    request: S3Request<ListMultipartUploadsInput>,
) -> S3Result<S3Response<ListMultipartUploadsOutput>> {
    let input = request.input;
    let listing =
        Listing::new(input.prefix, input.delimiter, input.max_uploads, input.encoding_type)?;
    let all = Uploads::of(&caller.workspaces, &caller.bucket(&input.bucket, super::Use::Read)?)
        .and_then(|uploads| uploads.all())
        .or_s3()?;
    let (key_marker, id_marker) =
        (input.key_marker.unwrap_or_default(), input.upload_id_marker.unwrap_or_default());
    let mut output = ListMultipartUploadsOutput { is_truncated: Some(false), ..Default::default() };
    let (mut uploads, mut prefixes, mut last) = (Vec::new(), Vec::new(), None);
    for upload in &all {
        let key = upload.plan.key.as_str();
        let prefix = common_prefix(key, &listing.prefix, &listing.delimiter);
        let item = prefix.map_or((key, upload.id.as_str()), |prefix| (prefix, ""));
        let is_after = item.0 > key_marker.as_str()
            || !id_marker.is_empty() && item > (&key_marker, &id_marker);
        if !is_after
            || last == Some(item)
            || !key.starts_with(&listing.prefix)
            || !is_within(key, caller.holder.path())
        {
            continue;
        }
        if uploads.len() + prefixes.len() == listing.limit {
            output.is_truncated = Some(last.is_some());
            break;
        }
        last = Some(item);
        match prefix {
            Some(prefix) => prefixes.push(CommonPrefix { prefix: listing.encode(prefix) }),
            None => uploads.push(MultipartUpload {
                key: listing.encode(key),
                upload_id: Some(upload.id.clone()),
                initiated: headers::time(upload.began),
                checksum_algorithm: upload.plan.checksum.as_ref().map(checksum::algorithm_name),
                checksum_type: upload.plan.checksum.as_ref().map(checksum::type_name),
                initiator: owner()
                    .map(|dto::Owner { id, display_name }| dto::Initiator { id, display_name }),
                owner: owner(),
                storage_class: Some(dto::StorageClass::from_static(STANDARD)),
            }),
        }
    }
    Ok(with_keys(ListMultipartUploadsOutput {
        bucket: Some(input.bucket),
        prefix: listing.encode(&listing.prefix),
        key_marker: listing.encode(&key_marker),
        upload_id_marker: Some(id_marker.clone()),
        next_key_marker: last.and_then(|(key, _)| listing.encode(key)),
        next_upload_id_marker: last.map(|(_, id)| id.to_owned()),
        max_uploads: headers::count(listing.limit),
        uploads: Some(uploads),
        common_prefixes: Some(prefixes),
        delimiter: listing.delimiter(),
        encoding_type: listing.encoding,
        ..output
    }))
}
