//! What `object_store` cannot do, done beneath it, on the requests that it has signed.
//!
//! - Its `Path` trims some keys, and one that it cannot hold fails a whole listing. So in a listing
//!   each key is replaced by a spelling in hexadecimal before it is parsed.
//! - It sends no condition with a delete, or with the end of a multipart upload.
//! - All requests of one client have the same timeout.
//! - It fails on a header that is not ASCII, and lets a server unpack an object that is stored as gzip.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::ACCEPT_ENCODING;
use http::{HeaderName, HeaderValue};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

use tokio::sync::OnceCell;

use super::direct::Direct;

/// What to do to the requests of one call.
#[derive(Clone)]
pub enum Extra {
    SpellKeys,
    /// Its caller keeps the time.
    Untimed,
    Condition(HeaderName, HeaderValue, Option<Arc<Direct>>),
    /// Asks for an object as it is stored, where the server would unpack it.
    AsStored,
}

tokio::task_local!(static EXTRA: Option<Extra>);

pub async fn with<T>(extra: Option<Extra>, call: impl Future<Output = T>) -> T {
    EXTRA.scope(extra, call).await
}

/// Makes clients that obey [`with`].
#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service {
            timed: ReqwestConnector::default().connect(options)?,
            options: options.clone(),
            untimed: OnceCell::new(),
        }))
    }
}

#[derive(Debug)]
struct Service {
    timed: HttpClient,
    options: ClientOptions,
    untimed: OnceCell<HttpClient>,
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let extra = EXTRA.try_with(Clone::clone).ok().flatten();
        // A call may also ask for a token, which has neither of these.
        let query = request.uri().query().unwrap_or_default();
        let has = |start: &str| query.split('&').any(|pair| pair.starts_with(start));
        let is_listing = has("list-type=") || has("comp=list");
        let is_write =
            request.method() == http::Method::DELETE || has("uploadId=") || has("comp=blocklist");
        let is_read = matches!(*request.method(), http::Method::GET | http::Method::HEAD);
        match &extra {
            Some(Extra::Condition(name, value, direct)) if is_write => {
                request.headers_mut().insert(name, value.clone());
                if let Some(direct) = direct {
                    direct
                        .sign_again(&mut request)
                        .await
                        .map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
                }
            }
            Some(Extra::AsStored) if is_read => {
                request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
            }
            _ => {}
        }
        let untimed = async || {
            ReqwestConnector::default().connect(&self.options.clone().with_timeout_disabled())
        };
        let client = match extra {
            Some(Extra::Untimed) => self
                .untimed
                .get_or_try_init(untimed)
                .await
                .map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?,
            _ => &self.timed,
        };
        let mut response = client.execute(request).await?;
        for value in response.headers_mut().values_mut().filter(|value| value.to_str().is_err()) {
            // RFC 2047, in which S3 itself gives and takes such values.
            let spelled = format!("=?UTF-8?B?{}?=", BASE64_STANDARD.encode(&*value));
            *value =
                spelled.try_into().map_err(|error| HttpError::new(HttpErrorKind::Decode, error))?;
        }
        if !(matches!(extra, Some(Extra::SpellKeys))
            && is_listing
            && response.status().is_success())
        {
            return Ok(response);
        }
        let (parts, body) = response.into_parts();
        let xml = spell_keys(&String::from_utf8_lossy(&body.bytes().await?));
        Ok(HttpResponse::from_parts(parts, xml.into()))
    }
}

/// S3 and GCS put a key in `Key`, and Azure in `Name`.
fn spell_keys(xml: &str) -> String {
    let mut pieces = xml.split('<');
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        out.push('<');
        match piece.split_once('>') {
            Some((tag @ ("Key" | "Name"), text)) => out += &format!("{tag}>k{}", hex::encode(text)),
            // What XML cannot hold, with percent signs. It is marked as no key to use.
            Some(("Name Encoded=\"true\"", text)) => {
                out += &format!("Name>k{}", hex::encode(format!("{text}\u{fffd}")));
            }
            _ => out += piece,
        }
    }
    out
}

/// The key that a listing's spelling stands for.
pub fn key_of(spelled: &str) -> Option<String> {
    let text = String::from_utf8(hex::decode(spelled.strip_prefix('k')?).ok()?).ok()?;
    let mut pieces = text.split('&');
    let mut key = pieces.next()?.to_owned();
    for piece in pieces {
        let (entity, rest) = piece.split_once(';')?;
        key.push(match entity {
            "amp" => '&',
            "lt" => '<',
            "gt" => '>',
            "quot" => '"',
            "apos" => '\'',
            _ => char::from_u32(match entity.strip_prefix("#x") {
                Some(digits) => u32::from_str_radix(digits, 16).ok()?,
                None => entity.strip_prefix('#')?.parse().ok()?,
            })?,
        });
        key += rest;
    }
    Some(key)
}
