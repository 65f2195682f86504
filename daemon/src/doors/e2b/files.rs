//! Reading and writing whole files, with a token or by a signed URL.

use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use axum::extract::{DefaultBodyLimit, Query, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use flate2::read::MultiGzDecoder;
use futures::TryStreamExt;
use http::Method;
use http::header::CONTENT_TYPE;
use ramet_protocol::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::io::AsyncWriteExt;

use super::folders::{METADATA, metadata};
use super::{Failed, Inside, text};
use crate::doors::api::call::{blocking_body, blocking_reader};
use crate::doors::form::{Form, Part};
use crate::service::Service;
use crate::service::guest_files::GuestPath;
use crate::state::Daemon;

pub const PATH: &str = "/files";
/// An upload is whole on the host before it replaces anything in the guest.
const UPLOAD_BYTES_MAX: u64 = 8 << 30;

pub fn routes() -> Router {
    Router::new().route(PATH, get(download).post(upload)).layer(DefaultBodyLimit::disable())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wanted {
    path: String,
    username: Option<String>,
    signature: String,
    signature_expiration: Option<i64>,
}

/// The caller of a signed URL, and its sandbox.
pub fn admit<B>(daemon: &Arc<Daemon>, request: &http::Request<B>) -> Result<(Service, String)> {
    let Query(wanted) = Query::<Wanted>::try_from_uri(request.uri()).map_err(Error::misuse)?;
    let Wanted { path, username, signature, signature_expiration: end } = wanted;
    let (user, verb) = (
        username.unwrap_or_default(),
        if request.method() == Method::POST { "write" } else { "read" },
    );
    let until = end.map(|end| format!(":{end}")).unwrap_or_default();
    let admitted = Service::for_signature(daemon, |token| {
        let digest = Sha256::digest(format!("{path}:{verb}:{user}:{token}{until}"));
        format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(digest))
            .as_bytes()
            .ct_eq(signature.as_bytes())
            .into()
    })?;
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
    // The SDKs know this by its words.
    if end.is_some_and(|end| end < now) {
        Err(Error::new("unauthorized", "signature is already expired"))
    } else {
        Ok(admitted)
    }
}

async fn download(inside: Inside, Query(wanted): Query<Wanted>) -> Result<Response, Failed> {
    let read = inside.run(move |service, at, _| {
        service.read_in_guest(&GuestPath {
            at,
            user: wanted.username.as_deref(),
            path: &wanted.path,
        })
    });
    Ok((
        [(CONTENT_TYPE, "application/octet-stream")],
        blocking_body(read.await.map_err(Failed::inside)?),
    )
        .into_response())
}

fn check_size(bytes: u64) -> Result<()> {
    let too_large = || {
        Error::new("limit", "a file that is uploaded so has at most 8 GiB")
            .hint("`ramet cp` copies any file into a branch")
    };
    if bytes > UPLOAD_BYTES_MAX { Err(too_large()) } else { Ok(()) }
}

async fn upload(
    inside: Inside,
    Query(wanted): Query<Wanted>,
    request: Request,
) -> Result<Json<Vec<Value>>, Failed> {
    receive(&inside, &wanted, request).await.map(Json).map_err(Failed::inside)
}

async fn receive(inside: &Inside, wanted: &Wanted, request: Request) -> Result<Vec<Value>> {
    let headers = request.headers().clone();
    let attribute = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
        Some(format!("{}={}", name.as_str().strip_prefix("x-metadata-")?, value.to_str().ok()?))
    };
    let attributes = Vec::from_iter(headers.iter().filter_map(attribute));
    let write = async |path: String, mut spool: std::fs::File| {
        let (user, attributes) = (wanted.username.clone(), attributes.clone());
        spool.rewind()?;
        let written = inside.run(move |service, at, _| {
            service.write_in_guest(
                &GuestPath { at, user: user.as_deref(), path: &path },
                METADATA,
                &attributes,
                spool,
            )
        });
        written.await.map(|entry| json!({"name": entry.path.rsplit('/').next(), "type": "file", "path": entry.path, "metadata": metadata(&entry)}))
    };
    check_size(
        text(&headers, "content-length").and_then(|length| length.parse().ok()).unwrap_or(0),
    )?;
    if !text(&headers, CONTENT_TYPE.as_str()).is_some_and(|kind| kind.starts_with("multipart/")) {
        let (body, is_packed) = (
            blocking_reader(request.into_body()),
            text(&headers, "content-encoding") == Some("gzip"),
        );
        let spooled = inside.service.clone().blocking(move |service| {
            let (content, mut spool): (Box<dyn Read>, _) = (
                if is_packed { Box::new(MultiGzDecoder::new(body)) } else { Box::new(body) },
                service.spool()?,
            );
            let copied = io::copy(&mut content.take(UPLOAD_BYTES_MAX + 1), &mut spool);
            // Only the spool's errors come from the system.
            check_size(copied.map_err(|error| match error.raw_os_error() {
                Some(_) => error.into(),
                None => Error::broken_body(error),
            })?)?;
            Ok(spool.flush().map(|()| spool)?)
        });
        return Ok(vec![write(wanted.path.clone(), spooled.await?).await?]);
    }
    let (mut form, mut written) = (Form::of(request).await?, Vec::new());
    while let Some(Part { name, file_name, mut content }) = form.next().await? {
        // A signature covers the path in the query, so that one wins.
        let path = Some(wanted.path.clone()).filter(|path| !path.is_empty()).or(file_name);
        let Some(path) = path.filter(|_| name == "file") else { continue };
        let (mut spool, mut bytes) = (tokio::fs::File::from_std(inside.service.spool()?), 0);
        while let Some(chunk) = content.try_next().await.map_err(Error::misuse)? {
            bytes += chunk.len() as u64;
            check_size(bytes)?;
            spool.write_all(&chunk).await?;
        }
        spool.flush().await?;
        written.push(write(path, spool.into_std().await).await?);
    }
    Ok(written)
}
