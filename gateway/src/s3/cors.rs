//! Which pages a browser lets use a bucket. The rules are a setting of the volume, and hold for all its refs.
//!
//! With no rule, any page may use a presigned URL or a signed form: each is its own authority, and no cookie counts here.

use http::header::{ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::{HeaderMap, Method, Request};
use ramet_fs::Workspaces;
use ramet_store::MAIN;
use s3s::dto::{
    CORSConfiguration, CORSRule, DeleteBucketCorsInput, DeleteBucketCorsOutput, GetBucketCorsInput,
    GetBucketCorsOutput, PutBucketCorsInput, PutBucketCorsOutput,
};
use s3s::xml::{Serialize, Serializer};
use s3s::{S3Error, S3Request, S3Response, S3Result, s3_error};

use super::caller::{Caller, split_name};
use super::errors::OrS3;
use super::headers::{set, text};
use super::{Use, guard, xml};

const PROPERTY: &str = "cors";
const METHODS: [&str; 5] = ["GET", "HEAD", "PUT", "POST", "DELETE"];
const MAX_RULES: usize = 100;

/// What a request with an `Origin` wants: for a preflight, what the request after it will.
pub(super) struct Asked {
    origin: String,
    method: String,
    headers: Vec<String>,
    is_presigned: bool,
}

/// A pattern may have one `*`.
fn fits(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => text.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == text,
    }
}

impl Asked {
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        let (headers, is_preflight) = (request.headers(), request.method() == Method::OPTIONS);
        let named = text(headers, ACCESS_CONTROL_REQUEST_HEADERS)
            .filter(|_| is_preflight)
            .unwrap_or_default();
        let method = if is_preflight {
            text(headers, ACCESS_CONTROL_REQUEST_METHOD)?
        } else {
            request.method().as_str()
        };
        let is_form = method == "POST" && request.uri().query().is_none();
        Some(Self {
            origin: text(headers, ORIGIN)?.into(),
            method: method.into(),
            headers: named
                .split(',')
                .map(|name| name.trim().to_ascii_lowercase())
                .filter(|name| !name.is_empty())
                .collect(),
            is_presigned: is_form
                || guard::query(request.uri()).any(|(name, _)| name == "X-Amz-Signature"),
        })
    }

    /// The headers that allow it, if a rule does. It blocks.
    pub fn allow(&self, workspaces: &Workspaces, bucket: &str) -> Option<HeaderMap> {
        let stored = workspaces
            .store()
            .volume(split_name(bucket).0)
            .ok()
            .and_then(|volume| volume.property(PROPERTY));
        let rules = match stored {
            Some(stored) => xml::parse::<CORSConfiguration>(&stored).ok()?.cors_rules,
            None => Vec::from_iter(self.is_presigned.then(|| CORSRule {
                allowed_origins: vec!["*".into()],
                allowed_methods: METHODS.map(String::from).into(),
                allowed_headers: Some(vec!["*".into()]),
                expose_headers: Some(vec!["*".into()]),
                ..CORSRule::default()
            })),
        };
        let rule = rules.into_iter().find(|rule| {
            let is_allowed = |name: &String| {
                rule.allowed_headers
                    .iter()
                    .flatten()
                    .any(|pattern| fits(&pattern.to_ascii_lowercase(), name))
            };
            rule.allowed_origins.iter().any(|pattern| fits(pattern, &self.origin))
                && rule.allowed_methods.contains(&self.method)
                && self.headers.iter().all(is_allowed)
        })?;
        let is_open = rule.allowed_origins.iter().any(|pattern| pattern == "*");
        let mut allowed = HeaderMap::new();
        for (name, value) in [
            ("allow-origin", if is_open { "*".into() } else { self.origin.clone() }),
            ("allow-methods", rule.allowed_methods.join(", ")),
            ("allow-headers", self.headers.join(", ")),
            ("expose-headers", rule.expose_headers.unwrap_or_default().join(", ")),
            (
                "max-age",
                rule.max_age_seconds.map(|seconds| seconds.to_string()).unwrap_or_default(),
            ),
        ] {
            if !value.is_empty() {
                set(&mut allowed, &format!("access-control-{name}"), &value);
            }
        }
        Some(allowed)
    }
}

pub(super) fn get(
    caller: &Caller,
    request: S3Request<GetBucketCorsInput>,
) -> S3Result<S3Response<GetBucketCorsOutput>> {
    let stored =
        caller.bucket(&request.input.bucket, Use::Find)?.files().volume().property(PROPERTY);
    let stored = stored
        .ok_or_else(|| s3_error!(NoSuchCORSConfiguration, "The volume has no CORS rules."))?;
    Ok(S3Response::new(GetBucketCorsOutput {
        cors_rules: Some(xml::parse::<CORSConfiguration>(&stored)?.cors_rules),
    }))
}

pub(super) fn put(
    caller: &Caller,
    request: S3Request<PutBucketCorsInput>,
) -> S3Result<S3Response<PutBucketCorsOutput>> {
    let (rules, mut xml) = (&request.input.cors_configuration, Vec::new());
    let is_sound = |rule: &CORSRule| {
        let mut patterns = rule.allowed_origins.iter().chain(rule.allowed_headers.iter().flatten());
        rule.allowed_methods.iter().all(|method| METHODS.contains(&&**method))
            && patterns.all(|pattern| pattern.matches('*').count() <= 1)
    };
    if rules.cors_rules.len() > MAX_RULES || !rules.cors_rules.iter().all(is_sound) {
        return Err(s3_error!(
            InvalidRequest,
            "Give up to {MAX_RULES} rules, with methods among {METHODS:?}, and at most one * in an origin or a header."
        ));
    }
    rules.serialize(&mut Serializer::new(&mut xml)).map_err(S3Error::internal_error)?;
    store(caller, &request.input.bucket, Some(xml))
}

pub(super) fn delete(
    caller: &Caller,
    request: S3Request<DeleteBucketCorsInput>,
) -> S3Result<S3Response<DeleteBucketCorsOutput>> {
    store(caller, &request.input.bucket, None)
}

fn store<T: Default>(
    caller: &Caller,
    bucket: &str,
    rules: Option<Vec<u8>>,
) -> S3Result<S3Response<T>> {
    let (opened, (volume, reference)) = (caller.bucket(bucket, Use::Write)?, split_name(bucket));
    caller.check_key("")?;
    if reference != MAIN {
        return Err(s3_error!(
            InvalidRequest,
            "CORS rules hold for a whole volume. Set them on the bucket {volume}."
        ));
    }
    opened.files().volume().set_property(PROPERTY, rules).map_err(ramet_fs::Error::from).or_s3()?;
    Ok(S3Response::new(T::default()))
}
