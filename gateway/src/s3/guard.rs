//! Checks on a request's head that s3s does not make. They run before it reads any of the body.

use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, HeaderName, HeaderValue, RANGE};
use http::request::Parts;
use http::{HeaderMap, Uri};
use s3s::dto::Range;
use s3s::host::S3Host;
use s3s::{S3Result, s3_error};

use super::MAX_URL_LIFETIME;
use super::checksum::{self, Hasher};
use super::config::Domain;
use super::headers::text;

/// The most that one PUT may carry, as on AWS.
pub(super) const MAX_PUT_BYTES: u64 = 5 << 30;

/// The decoded parameters of a URI's query.
pub(super) fn query(uri: &Uri) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

/// A request's bucket, and the rest of its path.
pub(super) fn place<'a>(
    headers: &HeaderMap,
    uri: &'a Uri,
    domain: Option<&Domain>,
) -> (String, &'a str) {
    let path = uri.path().trim_start_matches('/');
    let in_host =
        || Some((domain?.parse_host_header(text(headers, HOST)?).ok()?.bucket()?.to_owned(), path));
    let (bucket, rest) = path.split_once('/').unwrap_or((path, ""));
    in_host().unwrap_or((bucket.into(), rest))
}

/// The length of a request's body without its framing, if the request gives one.
pub(super) fn declared_length(headers: &HeaderMap) -> Option<u64> {
    text(headers, "x-amz-decoded-content-length").or(text(headers, CONTENT_LENGTH))?.parse().ok()
}

pub(super) fn check(head: &mut Parts) -> S3Result<()> {
    if declared_length(&head.headers).is_some_and(|length| length > MAX_PUT_BYTES) {
        return Err(too_large());
    }
    let parameter = |name: &str| {
        query(&head.uri).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    };
    let authorization = text(&head.headers, AUTHORIZATION);
    if parameter("Signature").is_some()
        || authorization.is_some_and(|value| !value.starts_with("AWS4-HMAC-SHA256 "))
    {
        return Err(old_signature());
    }
    if parameter("X-Amz-Signature").is_some() {
        let lifetime = parameter("X-Amz-Expires").and_then(|seconds| seconds.parse::<u64>().ok());
        if lifetime.is_none_or(|seconds| seconds > MAX_URL_LIFETIME.as_secs()) {
            return Err(s3_error!(
                AuthorizationQueryParametersError,
                "X-Amz-Expires must be at most 604800 seconds."
            ));
        }
        let signed = parameter("X-Amz-SignedHeaders").unwrap_or_default();
        check_signed(head, &signed)?;
        drop_unusable(head, &signed);
        lift_parameters(head)
    } else if let Some(authorization) = authorization {
        let mut fields = authorization.split("SignedHeaders=").skip(1);
        match (fields.next(), fields.next()) {
            (Some(list), None) => check_signed(head, list.split(',').next().unwrap_or_default()),
            _ => Err(s3_error!(
                AuthorizationHeaderMalformed,
                "The header must name SignedHeaders once."
            )),
        }
    } else {
        Err(anonymous())
    }
}

pub(super) fn old_signature() -> s3s::S3Error {
    s3_error!(
        InvalidRequest,
        "The authorization mechanism you have provided is not supported. Please use AWS4-HMAC-SHA256. \
         For boto3 and the AWS CLI, set signature_version to s3v4."
    )
}

pub(super) fn too_large() -> s3s::S3Error {
    s3_error!(EntityTooLarge, "One request carries at most 5 GiB. Use a multipart upload.")
}

pub(super) fn anonymous() -> s3s::S3Error {
    s3_error!(AccessDenied, "Every request must be signed. `ramet env` prints a key.")
}

/// Refuses a header that changes what a request does and that its signature does not cover.
fn check_signed(head: &Parts, list: &str) -> S3Result<()> {
    for (name, value) in &head.headers {
        let name = name.as_str();
        // The payload's hash is part of every signature, and adding one to a presigned request only adds a check.
        let matters = name == "host" || name.starts_with("x-ramet-") || name.starts_with("x-amz-");
        if !matters || name == "x-amz-content-sha256" {
            continue;
        }
        // s3s leaves a value that is not UTF-8 out of what it verifies.
        if !list.split(';').any(|signed| signed == name)
            || str::from_utf8(value.as_bytes()).is_err()
        {
            return Err(s3_error!(
                AccessDenied,
                "The header {name} is in the request but is not signed."
            ));
        }
    }
    Ok(())
}

/// A link is fetched by any HTTP client. One that asks for several ranges gets the whole, where s3s would refuse it.
fn drop_unusable(head: &mut Parts, signed: &str) {
    let is_unusable = text(&head.headers, RANGE).is_some_and(|range| Range::parse(range).is_err());
    if is_unusable && !signed.split(';').any(|name| name == RANGE) {
        head.headers.remove(RANGE);
    }
}

/// Some SDKs move `x-amz-*` headers into the query of a presigned URL, where they are signed but s3s overlooks them.
fn lift_parameters(head: &mut Parts) -> S3Result<()> {
    // They add the checksum of an empty body unasked, since they do not know the real one yet.
    let is_header = |name: &str, value: &str| match checksum::by_header(name) {
        Some(algorithm) => value != checksum::encode(&Hasher::new(algorithm).finish(), 0),
        None => name.starts_with("x-amz-") && !name.contains("checksum"),
    };
    for (name, value) in query(&head.uri).filter(|(name, value)| is_header(name, value)) {
        let header =
            HeaderName::try_from(&*name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        let (name, value) = header
            .ok_or_else(|| s3_error!(InvalidArgument, "The parameter {name} is malformed."))?;
        let _ = head
            .headers
            .try_insert(name, value)
            .map_err(|_| s3_error!(InvalidArgument, "Too many parameters."))?;
    }
    Ok(())
}
