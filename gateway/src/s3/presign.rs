//! Presigned URLs, by Signature Version 4.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};

use super::REGION;

/// The longest that a presigned URL may live, as on AWS.
pub const MAX_URL_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'/');

/// Percent-encodes all but slashes and the unreserved characters.
pub(super) fn encode_path(path: &str) -> String {
    utf8_percent_encode(path, RESERVED).to_string()
}

/// A URL at `endpoint` with which anyone can GET one object for `lifetime`.
pub fn presign(
    endpoint: &str,
    (key_id, secret): (&str, &str),
    bucket: &str,
    object: &str,
    lifetime: Duration,
) -> String {
    let now = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
    let scope = [&now[..8], REGION, "s3", "aws4_request"];
    let path = encode_path(&format!("/{bucket}/{object}"));
    let query = format!(
        "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={}%2F{}&X-Amz-Date={now}&X-Amz-Expires={}&X-Amz-SignedHeaders=host",
        key_id,
        scope.join("%2F"),
        lifetime.as_secs()
    );
    let host = endpoint.split_once("://").map_or(endpoint, |(_, host)| host);
    let request = format!("GET\n{path}\n{query}\nhost:{host}\n\nhost\nUNSIGNED-PAYLOAD");
    let request_hash = hex::encode(digest::digest(&digest::SHA256, request.as_bytes()));
    let statement = format!("AWS4-HMAC-SHA256\n{now}\n{}\n{request_hash}", scope.join("/"));
    format!(
        "{endpoint}{path}?{query}&X-Amz-Signature={}",
        signature(secret, &scope.join("/"), &statement)
    )
}

/// `scope` is `DATE/REGION/SERVICE/aws4_request`.
pub(super) fn signature(secret: &str, scope: &str, text: &str) -> String {
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    hex::encode(scope.split('/').chain([text]).fold(format!("AWS4{secret}").into_bytes(), sign))
}
