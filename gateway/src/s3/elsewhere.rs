//! Requests for a bucket that another host has. That host checks their signatures, since only it reads their bodies.

use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use ramet_fs::Workspaces;
use s3s::Body;

use super::config::{Config, Domain};
use super::front::Front;
use super::headers::text;
use super::{Keyring, Refusal, form, guard};
use crate::Result;
use crate::door::{Answer, Cut};

/// What a request says of itself, unchecked.
pub struct Heading {
    /// The id of its key.
    pub key: String,
    /// Its bucket.
    pub bucket: String,
    /// The bucket that it copies from.
    pub source: Option<String>,
    /// Whether it changes nothing.
    pub only_reads: bool,
}

/// What has become of a request.
pub enum Passed {
    /// It is for this host.
    No(Box<Request<Body>>),
    /// Another host's answer.
    Answered(Response<Body>),
    /// That host could not be asked.
    Failed(Refusal),
}

impl Heading {
    pub(super) async fn of(
        request: &mut Request<Body>,
        domain: Option<&Domain>,
        patience: Duration,
    ) -> Option<Self> {
        let bucket = guard::place(request.headers(), request.uri(), domain).0;
        let in_form = form::claimed_credential(request, &bucket, patience).await;
        let (headers, uri) = (request.headers(), request.uri());
        let first = |path: &str| Some(path.trim_start_matches('/').split('/').next()?.to_owned());
        let in_header = text(headers, AUTHORIZATION)
            .and_then(|value| first(value.split_once("Credential=")?.1));
        let in_query = || first(&guard::query(uri).find(|(name, _)| name == "X-Amz-Credential")?.1);
        // Each host has CORS rules of its own.
        if guard::query(uri).any(|(name, _)| name == "cors") {
            return None;
        }
        let source = text(headers, "x-amz-copy-source").map(percent_encoding::percent_decode_str);
        Some(Self {
            key: in_form.as_deref().and_then(first).or(in_header).or_else(in_query)?,
            bucket,
            source: source.and_then(|source| first(&source.decode_utf8_lossy())),
            only_reads: [Method::GET, Method::HEAD].contains(request.method()),
        })
    }
}

/// Answers one request that another host has passed on. `domain` is that host's.
pub async fn answer_passed(
    workspaces: Arc<Workspaces>,
    keyring: Arc<dyn Keyring>,
    domain: Option<String>,
    request: Request<Incoming>,
) -> Result<Response<Cut<Body>>> {
    Ok(Front::new(workspaces, keyring, &Config { domain, ..Config::default() })?
        .answer(request)
        .await)
}

/// The body of another host's answer.
pub fn passed_body<B>(body: B) -> Body
where
    B: hyper::body::Body<Data = bytes::Bytes, Error: std::error::Error + Send + Sync>
        + Send
        + 'static,
{
    Body::http_body_unsync(body)
}
