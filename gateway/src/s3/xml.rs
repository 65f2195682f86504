//! Corrections to the XML that s3s writes. An operation marks its response, and the front applies them.

use http::Response;
use http::header::{self, HeaderValue};
use s3s::xml::{Deserialize, Deserializer};
use s3s::{Body, S3Response, S3Result, s3_error};

#[derive(Clone, Copy)]
enum Mark {
    HoldsKeys,
    BareETag,
}

/// A response that holds keys. s3s leaves a carriage return bare, which a client would read as a line feed.
pub(super) fn with_keys<T>(output: T) -> S3Response<T> {
    marked(output, Mark::HoldsKeys)
}

/// A response whose ETag element has no quotes on AWS, where s3s writes them.
pub(super) fn with_bare_etag<T>(output: T) -> S3Response<T> {
    marked(output, Mark::BareETag)
}

pub(super) fn parse<'a, T: Deserialize<'a>>(xml: &'a [u8]) -> S3Result<T> {
    T::deserialize(&mut Deserializer::new(xml)).map_err(|error| s3_error!(MalformedXML, "{error}"))
}

fn marked<T>(output: T, mark: Mark) -> S3Response<T> {
    let mut response = S3Response::new(output);
    response.extensions.insert(mark);
    response
}

/// Makes the correction that a response is marked for, or gives an error the id of its request.
pub(super) fn correct(response: &mut Response<Body>, id: &str) {
    match response.extensions().get::<Mark>().copied() {
        _ if response.status().as_u16() >= 400 => rewrite(response, |xml| {
            xml.replacen("</Error>", &format!("<RequestId>{id}</RequestId></Error>"), 1)
        }),
        Some(Mark::BareETag) => rewrite(response, |xml| {
            xml.replacen("<ETag>\"", "<ETag>", 1).replacen("\"</ETag>", "</ETag>", 1)
        }),
        Some(Mark::HoldsKeys)
            if response.body().bytes().is_some_and(|xml| xml.contains(&b'\r')) =>
        {
            rewrite(response, |xml| xml.replace('\r', "&#13;"));
        }
        _ => {}
    }
}

fn rewrite(response: &mut Response<Body>, change: impl FnOnce(&str) -> String) {
    if let Some(xml) = response.body().bytes() {
        *response.body_mut() = change(&String::from_utf8_lossy(&xml)).into();
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/xml"));
    }
}
