//! Conditional headers. They are read here, since s3s takes a list of ETags for a single one.

use std::time::SystemTime;

use http::HeaderMap;
use ramet_fs::bucket::{Condition, Object, Tags};
use s3s::dto::{Timestamp, TimestampFormat};
use s3s::{S3Error, s3_error};

use super::headers::{system_time, text};

/// The conditions of a write or a delete, which the bucket checks as it makes the change.
pub(super) fn for_write(headers: &HeaderMap) -> Condition {
    Condition {
        if_match: tags(headers, "if-match", false),
        if_none_match: tags(headers, "if-none-match", true),
        ..Condition::default()
    }
}

/// What a read's conditions say of an object.
#[derive(PartialEq)]
pub(super) enum Verdict {
    Proceed,
    NotModified,
    Failed,
}

/// Judges the four conditions whose headers begin with `prefix`, in the order of RFC 9110.
pub(super) fn for_read(headers: &HeaderMap, prefix: &str, object: &Object) -> Verdict {
    let modified = system_time(object.modified);
    let name = |condition: &str| format!("{prefix}{condition}");
    let is_expected = match tags(headers, &name("if-match"), false) {
        Some(tags) => tags.matches(object),
        None => date(headers, &name("if-unmodified-since")).is_none_or(|since| modified <= since),
    };
    let is_known = match tags(headers, &name("if-none-match"), true) {
        Some(tags) => tags.matches(object),
        None => date(headers, &name("if-modified-since")).is_some_and(|since| modified <= since),
    };
    match (is_expected, is_known) {
        (false, _) => Verdict::Failed,
        (true, true) => Verdict::NotModified,
        (true, false) => Verdict::Proceed,
    }
}

/// Whether `If-Range` lets a range be served. If not, the client's other bytes are stale and it gets the whole.
pub(super) fn allows_range(headers: &HeaderMap, object: &Object) -> bool {
    match date(headers, "if-range") {
        Some(date) => date == system_time(object.modified),
        None => tags(headers, "if-range", false).is_none_or(|tags| tags.matches(object)),
    }
}

pub(super) fn failed() -> S3Error {
    s3_error!(PreconditionFailed, "At least one of the preconditions you specified did not hold.")
}

/// The whole seconds of a time that s3s has parsed.
pub(super) fn seconds(time: &Timestamp) -> Option<i64> {
    let mut digits = Vec::new();
    time.format(TimestampFormat::EpochSeconds, &mut digits).ok()?;
    str::from_utf8(&digits).ok()?.split('.').next()?.parse().ok()
}

/// The ETags in a header's value. A weak one counts only if `weak`.
pub(super) fn parse_tags(list: &str, weak: bool) -> Tags {
    if list.trim() == "*" {
        return Tags::Any;
    }
    let tags = list
        .split(',')
        .map(str::trim)
        .map(|tag| tag.strip_prefix("W/").filter(|_| weak).unwrap_or(tag));
    Tags::OneOf(tags.map(|tag| tag.trim_matches('"').to_owned()).collect())
}

fn tags(headers: &HeaderMap, name: &str, weak: bool) -> Option<Tags> {
    headers.get(name).map(|value| parse_tags(&String::from_utf8_lossy(value.as_bytes()), weak))
}

fn date(headers: &HeaderMap, name: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text(headers, name)?).ok()
}
