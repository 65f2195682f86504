//! An upload from an HTML form. s3s would hold its file in memory, so it is read here, and stored as a PUT is.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use multer::{Field, Multipart};
use parking_lot::Mutex;
use s3s::dto::Tagging;
use s3s::post_policy::{PostPolicy, PostPolicyCondition};
use s3s::xml::Serializer;
use s3s::{Body, S3Error, S3Result, s3_error};
use subtle::ConstantTimeEq;

use super::access::{Access, Admitted, check_headers, unknown_key};
use super::caller::Caller;
use super::headers::{self, CONTENT_HEADERS, text};
use super::presign::signature;
use super::transfer::Inbound;
use super::{guard, tags, write, xml};

/// How much is read of a form before its signature has been checked. Some of the file may come with its fields.
const UNSIGNED_BYTES: u64 = 1 << 20;
const MAX_FIELDS: usize = 100;
/// How much is read of a form to find the host that is to answer it. AWS allows its fields 20 KB.
const START_BYTES: usize = 64 << 10;

/// Those before the file, by their names in lower case.
struct Fields(BTreeMap<String, String>);

pub(super) fn is_form(method: &Method, headers: &HeaderMap) -> bool {
    method == Method::POST
        && text(headers, CONTENT_TYPE)
            .is_some_and(|kind| kind.to_ascii_lowercase().contains("form-data"))
}

fn malformed(why: impl std::fmt::Display) -> S3Error {
    s3_error!(MalformedPOSTRequest, "The form cannot be read: {why}.")
}

/// The credential that a form names, unchecked. The request keeps its whole body.
pub(super) async fn claimed_credential(
    request: &mut Request<Body>,
    bucket: &str,
    patience: Duration,
) -> Option<String> {
    let kind = text(request.headers(), CONTENT_TYPE);
    let kind = kind.filter(|_| is_form(request.method(), request.headers()))?;
    let boundary = multer::parse_boundary(kind).ok()?;
    let mut rest = std::mem::take(request.body_mut()).into_data_stream().fuse().peekable();
    let mut start = BytesMut::new();
    let read = async {
        while start.len() < START_BYTES
            && let Some(Ok(bytes)) = Pin::new(&mut rest).next_if(Result::is_ok).await
        {
            start.extend_from_slice(&bytes);
        }
    };
    // Whoever reads the body next reports one that is slow or broken.
    let _ = tokio::time::timeout(patience, read).await;
    let start = start.freeze();
    let whole = stream::iter([Ok(start.clone())]).chain(rest).map_ok(Frame::data);
    *request.body_mut() = Body::http_body_unsync(StreamBody::new(whole));
    let form = Multipart::new(stream::iter([Ok::<_, Infallible>(start)]), boundary);
    Fields::read(form, bucket).await.ok()?.0.0.remove("x-amz-credential")
}

pub(super) async fn upload(
    access: &Access,
    admitted: &Admitted,
    bucket: String,
    request: &HeaderMap,
    body: Body,
) -> S3Result<Response<Body>> {
    let boundary = multer::parse_boundary(text(request, CONTENT_TYPE).unwrap_or_default())
        .map_err(malformed)?;
    if guard::declared_length(request)
        .is_some_and(|length| length > guard::MAX_PUT_BYTES + UNSIGNED_BYTES)
    {
        return Err(guard::too_large());
    }
    let (signed, mut read) = (admitted.clone(), 0);
    let bounded = body.into_data_stream().map(move |bytes| {
        read += bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        if read > UNSIGNED_BYTES && !signed.initialized() {
            Err("its fields take over 1 MiB".into())
        } else {
            bytes
        }
    });
    let (fields, file) = Fields::read(Multipart::new(bounded, boundary), &bucket).await?;
    let holder = access.keyring.holder(fields.signer(access)?).ok_or_else(unknown_key)?;
    let _ = admitted.set(holder.clone());
    holder.admit_change()?;
    let (sizes, headers) = (fields.check_policy()?, fields.headers()?);

    // A fault of the stream keeps the object from being stored, but comes out nameless.
    let (fault, size) = (Arc::new(Mutex::new(None)), Arc::new(AtomicU64::new(0)));
    let (noted, counted) = (fault.clone(), size.clone());
    let chunks = file.map_err(malformed).and_then(move |bytes| {
        let fits = counted.fetch_add(bytes.len() as u64, Relaxed) + bytes.len() as u64 <= sizes.1;
        async move {
            if fits {
                Ok(Frame::data(bytes))
            } else {
                Err(s3_error!(EntityTooLarge, "The policy allows {} bytes.", sizes.1))
            }
        }
    });
    let end = async move {
        (size.load(Relaxed) < sizes.0)
            .then(|| Err(s3_error!(EntityTooSmall, "The policy demands {} bytes.", sizes.0)))
    };
    let frames =
        chunks.chain(stream::once(end).filter_map(std::future::ready)).map_err(move |error| {
            noted.lock().get_or_insert(error);
            std::io::Error::other("the form's file failed")
        });
    let inbound =
        Inbound::new(Some(Body::http_body_unsync(StreamBody::new(frames)).into()), &headers, None);
    let (caller, key) =
        (Caller { workspaces: access.workspaces.clone(), holder }, fields.require("key")?);
    let stored = write::store(caller, bucket, key.into(), &headers, inbound).await;
    fields.answer(write::receipt(&stored.map_err(|error| fault.lock().take().unwrap_or(error))?))
}

impl Fields {
    async fn read(mut form: Multipart<'static>, bucket: &str) -> S3Result<(Self, Field<'static>)> {
        let mut fields = BTreeMap::<String, String>::new();
        while let Some(field) = form.next_field().await.map_err(malformed)? {
            let name = field.name().unwrap_or_default().to_ascii_lowercase();
            if name == "file" {
                let file_name = field
                    .file_name()
                    .unwrap_or_default()
                    .rsplit(['/', '\\'])
                    .next()
                    .unwrap_or_default();
                fields
                    .entry("key".into())
                    .and_modify(|key| *key = key.replace("${filename}", file_name));
                if fields
                    .insert("bucket".into(), bucket.into())
                    .is_some_and(|named| named != bucket)
                {
                    return Err(malformed("it names another bucket than its URL does"));
                }
                return Ok((Self(fields), field));
            }
            let value = String::from_utf8(field.bytes().await.map_err(malformed)?.into())
                .map_err(malformed)?;
            if fields.insert(name, value).is_some() || fields.len() > MAX_FIELDS {
                return Err(malformed(format_args!(
                    "it repeats a field, or has more than {MAX_FIELDS}"
                )));
            }
        }
        Err(s3_error!(InvalidArgument, "The form has no field named file, which must come last."))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn require(&self, name: &str) -> S3Result<&str> {
        self.get(name).ok_or_else(|| {
            s3_error!(InvalidArgument, "The form has no field named {name} before its file.")
        })
    }

    /// The id of the key that has signed its policy.
    fn signer(&self, access: &Access) -> S3Result<&str> {
        let Some(claimed) = self.get("x-amz-signature") else {
            return Err(if self.get("signature").is_some() {
                guard::old_signature()
            } else {
                guard::anonymous()
            });
        };
        let (id, scope) = self.require("x-amz-credential")?.split_once('/').unwrap_or_default();
        // Each part is one more step of signing, so with fewer the signature of something else would pass.
        if !matches!(scope.split('/').collect::<Vec<_>>()[..], [_, _, "s3", "aws4_request"]) {
            return Err(s3_error!(
                InvalidArgument,
                "x-amz-credential has the form ID/DATE/REGION/s3/aws4_request."
            ));
        }
        let due = signature(
            &access.keyring.secret(id).ok_or_else(unknown_key)?,
            scope,
            self.require("policy")?,
        );
        match due.as_bytes().ct_eq(claimed.as_bytes()).into() {
            true => Ok(id),
            false => Err(s3_error!(
                SignatureDoesNotMatch,
                "The form's signature is not that of its policy."
            )),
        }
    }

    /// Returns the least and the most bytes that its file may have.
    fn check_policy(&self) -> S3Result<(u64, u64)> {
        let policy = PostPolicy::from_base64(self.require("policy")?)
            .map_err(|error| s3_error!(InvalidPolicyDocument, "{error}"))?;
        if policy.expiration < SystemTime::now().into() {
            return Err(s3_error!(AccessDenied, "The form's policy has expired."));
        }
        let is_free = |name: &str| {
            ["policy", "x-amz-signature"].contains(&name) || name.starts_with("x-ignore-")
        };
        let mut unchecked = Vec::from_iter(self.0.keys().filter(|name| !is_free(name)));
        let mut sizes = (0, u64::MAX);
        for condition in &policy.conditions {
            let (field, holds) = match condition {
                PostPolicyCondition::Eq { field, value } => (field, self.get(field) == Some(value)),
                PostPolicyCondition::StartsWith { field, prefix } => {
                    (field, self.get(field).unwrap_or_default().starts_with(prefix))
                }
                PostPolicyCondition::ContentLengthRange { min, max } => {
                    sizes = (sizes.0.max(*min), sizes.1.min(*max));
                    continue;
                }
            };
            if !holds {
                return Err(s3_error!(
                    AccessDenied,
                    "The field {field} is not as the form's policy demands."
                ));
            }
            unchecked.retain(|name| *name != field);
        }
        unchecked.first().map_or(Ok(sizes), |name| {
            Err(s3_error!(AccessDenied, "The form's policy has no condition on the field {name}."))
        })
    }

    /// Those of a PUT that does the same.
    fn headers(&self) -> S3Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.0 {
            let (name, value) = match &**name {
                "acl" => ("x-amz-acl", value.clone()),
                "tagging" => (
                    tags::HEADER,
                    tags::to_header(xml::parse::<Tagging>(value.as_bytes())?.tag_set)?
                        .unwrap_or_default()
                        .1,
                ),
                name if name.starts_with("x-amz-")
                    || name == "content-md5"
                    || CONTENT_HEADERS.contains(&name) =>
                {
                    (name, value.clone())
                }
                _ => continue,
            };
            headers::set(&mut headers, name, &value);
            if !headers.contains_key(name) {
                return Err(s3_error!(InvalidArgument, "The field {name} cannot be a header."));
            }
        }
        check_headers(&headers).map(|()| headers)
    }

    fn answer(&self, mut receipt: HeaderMap) -> S3Result<Response<Body>> {
        let etag = text(&receipt, "etag").unwrap_or_default().to_owned();
        let facts =
            [("Bucket", self.require("bucket")?), ("Key", self.require("key")?), ("ETag", &etag)];
        let mut body = Vec::new();
        let status = match (self.get("success_action_redirect"), self.get("success_action_status"))
        {
            (Some(url), _) => {
                let query = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(facts.map(|(name, value)| (name.to_lowercase(), value)))
                    .finish();
                headers::set(
                    &mut receipt,
                    "location",
                    &format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' }),
                );
                StatusCode::SEE_OTHER
            }
            (_, Some("201")) => {
                let written = Serializer::new(&mut body).element("PostResponse", |out| {
                    facts.iter().try_for_each(|(name, value)| out.content(name, *value))
                });
                written.map_err(S3Error::internal_error)?;
                headers::set(&mut receipt, "content-type", "application/xml");
                StatusCode::CREATED
            }
            (_, Some("200")) => StatusCode::OK,
            _ => StatusCode::NO_CONTENT,
        };
        let mut response = Response::new(body.into());
        (*response.status_mut(), *response.headers_mut()) = (status, receipt);
        Ok(response)
    }
}
