//! The headers that are stored with an object, and the values that the wire carries.

use std::time::{Duration, SystemTime};

use http::header::{AsHeaderName, HeaderMap, HeaderName, HeaderValue};
use ramet_store::Timestamp;
use s3s::dto::{self, ETag};
use s3s::{S3Result, s3_error};

use super::tags;

/// The standard headers that an object keeps, and that a `response-…` parameter overrides.
pub(super) const CONTENT_HEADERS: [&str; 6] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
];
const MAX_USER_BYTES: usize = 2 << 10;
const MAX_STORED_BYTES: usize = 4 << 10;
/// The last second of the year 9999.
const LAST_SECOND: i64 = 253_402_300_799;

pub(super) fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

/// Sets a header, unless HTTP cannot carry it.
pub(super) fn set(headers: &mut HeaderMap, name: &str, value: &str) {
    if let (Ok(name), Ok(value)) =
        (HeaderName::try_from(name), HeaderValue::from_bytes(value.as_bytes()))
    {
        headers.insert(name, value);
    }
}

/// The headers of a request that belong to its object.
pub(super) fn to_store(headers: &HeaderMap) -> S3Result<Vec<(String, String)>> {
    let (mut stored, mut user_bytes) = (Vec::new(), 0);
    for name in headers.keys().map(HeaderName::as_str) {
        let user_name = name.strip_prefix("x-amz-meta-");
        if user_name.is_none() && !CONTENT_HEADERS.contains(&name) {
            continue;
        }
        let values =
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let mut value = values.collect::<Vec<_>>().join(",");
        if name == "content-encoding" {
            // That one describes the request, not the object.
            value = value
                .split(',')
                .filter(|coding| coding.trim() != "aws-chunked")
                .collect::<Vec<_>>()
                .join(",");
        }
        user_bytes += user_name.map_or(0, |name| name.len() + value.len());
        if user_name.is_some() || !value.is_empty() {
            stored.push((name.to_owned(), value.trim().to_owned()));
        }
    }
    let bytes: usize = stored.iter().map(|(name, value)| name.len() + value.len()).sum();
    if user_bytes > MAX_USER_BYTES || bytes > MAX_STORED_BYTES {
        return Err(s3_error!(
            MetadataTooLarge,
            "An object keeps 2 KiB of user metadata, and 4 KiB of headers in all."
        ));
    }
    stored.extend(tags::to_header(tags::parse(text(headers, tags::HEADER).unwrap_or_default()))?);
    Ok(stored)
}

/// A file's time, within the years that HTTP can write, to the second as S3 has it.
pub(super) fn system_time(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.seconds.clamp(0, LAST_SECOND).unsigned_abs())
}

pub(super) fn time(time: Timestamp) -> Option<dto::Timestamp> {
    Some(system_time(time).into())
}

pub(super) fn etag(etag: &str) -> Option<ETag> {
    Some(ETag::Strong(etag.to_owned()))
}

pub(super) fn size(bytes: u64) -> Option<i64> {
    i64::try_from(bytes).ok()
}

pub(super) fn count(count: usize) -> Option<i32> {
    i32::try_from(count).ok()
}

/// The size of a page: what the client asked for, to at most 1,000.
pub(super) fn page_size(asked: Option<i32>) -> S3Result<usize> {
    let asked = usize::try_from(asked.unwrap_or(i32::MAX));
    asked
        .map(|asked| asked.min(1000))
        .map_err(|_| s3_error!(InvalidArgument, "The size of a page cannot be negative."))
}
