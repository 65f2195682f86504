//! GetObject, HeadObject and GetObjectAttributes.

use std::ops::Range;

use http::{HeaderMap, Uri};
use ramet_fs::bucket::{Checksum, Object, PartSummary};
use s3s::dto::{
    self, GetObjectAttributesInput, GetObjectAttributesOutput, GetObjectInput, GetObjectOutput,
};
use s3s::dto::{
    GetObjectAttributesParts, HeadObjectInput, HeadObjectOutput, ObjectPart, StorageClass,
};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::caller::Caller;
use super::checksum::{self, with_checksum};
use super::conditions::{self, Verdict};
use super::headers::{self, CONTENT_HEADERS, set, text};
use super::transfer::{MIN_PIECE_BYTES, outbound, read_piece};
use super::{guard, tags, xml};

pub(super) fn get(
    caller: &Caller,
    request: S3Request<GetObjectInput>,
) -> S3Result<S3Response<GetObjectOutput>> {
    let input = &request.input;
    let object = caller.object(&input.bucket, &input.key)?;
    let wanted = Wanted { key: &input.key, range: input.range, part: input.part_number };
    let (mut range, mut headers) = wanted.answer(&object, &request.headers, &request.uri)?;
    // The first piece is read before the status is sent: one step serves a small object, or reports its damage.
    let first = read_piece(&object, &mut range, MIN_PIECE_BYTES)?;
    // s3s answers 206 only if it writes this header itself.
    let content_range =
        headers.remove("content-range").and_then(|value| value.to_str().map(str::to_owned).ok());
    let output = GetObjectOutput {
        body: Some(outbound(first, object, range)),
        content_range,
        ..Default::default()
    };
    Ok(S3Response::with_headers(output, headers))
}

pub(super) fn head(
    caller: &Caller,
    request: S3Request<HeadObjectInput>,
) -> S3Result<S3Response<HeadObjectOutput>> {
    let HeadObjectInput { bucket, key, range, part_number: part, .. } = request.input;
    let wanted = Wanted { key: &key, range, part };
    let (_, headers) =
        wanted.answer(&caller.object(&bucket, &key)?, &request.headers, &request.uri)?;
    Ok(S3Response::with_headers(HeadObjectOutput::default(), headers))
}

/// What a GET or a HEAD asks for.
struct Wanted<'a> {
    key: &'a str,
    range: Option<dto::Range>,
    part: Option<i32>,
}

impl Wanted<'_> {
    /// The bytes to send, and the headers to send them with.
    fn answer(
        &self,
        object: &Object,
        request: &HeaderMap,
        uri: &Uri,
    ) -> S3Result<(Range<u64>, HeaderMap)> {
        let mut headers = self.describe(object, uri);
        match conditions::for_read(request, "", object) {
            Verdict::Proceed => {}
            Verdict::Failed => return Err(conditions::failed()),
            Verdict::NotModified => {
                let mut unchanged = s3_error!(NotModified);
                unchanged.set_headers(headers);
                return Err(unchanged);
            }
        }
        let selected = self.select(object, request)?;
        let range = selected.clone().unwrap_or(0..object.size);
        set(&mut headers, "content-length", &(range.end - range.start).to_string());
        if selected.is_some() && !range.is_empty() {
            set(
                &mut headers,
                "content-range",
                &format!("bytes {}-{}/{}", range.start, range.end - 1, object.size),
            );
        }
        let parts = &object.metadata.parts;
        let part =
            self.part.and_then(|number| parts.get(usize::try_from(number).ok()?.checked_sub(1)?));
        if part.is_some() {
            set(&mut headers, "x-amz-mp-parts-count", &parts.len().to_string());
        }
        if text(request, "x-amz-checksum-mode")
            .is_some_and(|mode| mode.eq_ignore_ascii_case("enabled"))
        {
            // A client checks what it receives, so a checksum is sent only with the bytes that it covers.
            let (checksum, parts) = match part {
                Some(part) => (part_checksum(object, part), 0),
                None => (
                    object.metadata.checksum.clone().filter(|_| range == (0..object.size)),
                    parts.len(),
                ),
            };
            checksum.inspect(|checksum| checksum::add_headers(&mut headers, checksum, parts));
        }
        Ok((range, headers))
    }

    /// `None` for the whole object.
    fn select(&self, object: &Object, request: &HeaderMap) -> S3Result<Option<Range<u64>>> {
        match (self.range.filter(|_| conditions::allows_range(request, object)), self.part) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => {
                Err(s3_error!(InvalidRequest, "Give a range or a part number, not both."))
            }
            (None, Some(number)) => {
                match usize::try_from(number).ok().and_then(|number| object.part(number)) {
                    None => Err(s3_error!(InvalidPart, "The object has no part {number}.")),
                    range => Ok(range),
                }
            }
            (Some(range), None) => range.check(object.size).map(Some).map_err(|_| {
                let mut error = s3_error!(
                    InvalidRange,
                    "The range lies outside the object's {} bytes.",
                    object.size
                );
                let mut headers = HeaderMap::new();
                set(&mut headers, "content-range", &format!("bytes */{}", object.size));
                error.set_headers(headers);
                error
            }),
        }
    }

    fn describe(&self, object: &Object, uri: &Uri) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(16);
        set(&mut headers, "etag", &format!("\"{}\"", object.metadata.etag));
        set(
            &mut headers,
            "last-modified",
            &httpdate::fmt_http_date(headers::system_time(object.modified)),
        );
        set(&mut headers, "accept-ranges", "bytes");
        let guess = mime_guess::from_path(self.key).first_raw();
        set(&mut headers, "content-type", guess.unwrap_or("application/octet-stream"));
        for (name, value) in &object.metadata.headers {
            match name == tags::HEADER {
                true => {
                    set(&mut headers, "x-amz-tagging-count", &tags::parse(value).len().to_string())
                }
                false => set(&mut headers, name, value),
            }
        }
        for (parameter, value) in guard::query(uri) {
            if let Some(name) =
                parameter.strip_prefix("response-").filter(|name| CONTENT_HEADERS.contains(name))
            {
                set(&mut headers, name, &value);
            }
        }
        headers
    }
}

fn part_checksum(object: &Object, part: &PartSummary) -> Option<Checksum> {
    let whole = object.metadata.checksum.as_ref().filter(|_| !part.digest.is_empty())?;
    Some(Checksum { digest: part.digest.clone(), ..whole.clone() })
}

pub(super) fn attributes(
    caller: &Caller,
    request: S3Request<GetObjectAttributesInput>,
) -> S3Result<S3Response<GetObjectAttributesOutput>> {
    let input = &request.input;
    let object = caller.object(&input.bucket, &input.key)?;
    if conditions::for_read(&request.headers, "", &object) == Verdict::Failed {
        return Err(conditions::failed());
    }
    let metadata = &object.metadata;
    let mut output = GetObjectAttributesOutput {
        last_modified: headers::time(object.modified),
        ..Default::default()
    };
    for name in input.object_attributes.iter().flat_map(|list| list.as_str().split(',')) {
        match name.trim() {
            "ETag" => output.e_tag = headers::etag(&metadata.etag),
            "ObjectSize" => output.object_size = headers::size(object.size),
            "StorageClass" => {
                output.storage_class = Some(StorageClass::from_static(StorageClass::STANDARD))
            }
            "ObjectParts" if metadata.parts.is_empty() => {}
            "ObjectParts" => output.object_parts = Some(page_of_parts(&object, input)?),
            "Checksum" => {
                output.checksum = metadata.checksum.as_ref().map(|sum| {
                    let typed = dto::Checksum {
                        checksum_type: Some(checksum::type_name(sum)),
                        ..Default::default()
                    };
                    with_checksum!(typed, Some(sum), metadata.parts.len())
                });
            }
            other => return Err(s3_error!(InvalidArgument, "Objects have no attribute {other}.")),
        }
    }
    Ok(xml::with_bare_etag(output))
}

fn page_of_parts(
    object: &Object,
    input: &GetObjectAttributesInput,
) -> S3Result<GetObjectAttributesParts> {
    let all = &object.metadata.parts;
    let limit = headers::page_size(input.max_parts)?;
    let start = usize::try_from(input.part_number_marker.unwrap_or(0)).unwrap_or(0).min(all.len());
    let end = (start + limit).min(all.len());
    let describe = |index: usize| {
        let (part_number, size) = (headers::count(index + 1), headers::size(all[index].size));
        with_checksum!(
            ObjectPart { part_number, size, ..Default::default() },
            &part_checksum(object, &all[index]),
            0
        )
    };
    Ok(GetObjectAttributesParts {
        is_truncated: Some(end < all.len()),
        max_parts: headers::count(limit),
        part_number_marker: headers::count(start),
        next_part_number_marker: headers::count(end),
        parts: Some((start..end).map(describe).collect()),
        total_parts_count: headers::count(all.len()),
    })
}
