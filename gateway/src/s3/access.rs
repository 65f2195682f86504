//! Who sent a request, and whether it asks for something that the gateway lacks.
//!
//! s3s shows this hook only a request's destination, so the daemon is asked about rights by [`Caller`], where names are resolved.

use std::sync::Arc;

use http::header::IF_UNMODIFIED_SINCE;
use http::{HeaderMap, Method, Uri};
use ramet_fs::Workspaces;
use s3s::access::{S3Access, S3AccessContext};
use s3s::auth::{S3Auth, SecretKey};
use s3s::{S3Error, S3Result, s3_error};
use tokio::sync::SetOnce;

use super::caller::{Caller, OWNER};
use super::{Holder, Keyring, checksum, guard};

#[derive(Clone)]
pub(super) struct Access {
    pub workspaces: Arc<Workspaces>,
    pub keyring: Arc<dyn Keyring>,
}

/// In a request's extensions: the holder of its key, once the signature has been verified.
pub(super) type Admitted = Arc<SetOnce<Arc<dyn Holder>>>;

pub(super) fn unknown_key() -> S3Error {
    s3_error!(InvalidAccessKeyId, "The key is unknown, revoked or expired.")
}

#[async_trait::async_trait]
impl S3Auth for Access {
    async fn get_secret_key(&self, id: &str) -> S3Result<SecretKey> {
        Ok(self.keyring.secret(id).ok_or_else(unknown_key)?.into())
    }
}

#[async_trait::async_trait]
impl S3Access for Access {
    async fn check(&self, context: &mut S3AccessContext<'_>) -> S3Result<()> {
        let id = &context.credentials().ok_or_else(guard::anonymous)?.access_key;
        let holder = self.keyring.holder(id).ok_or_else(unknown_key)?;
        if let Some(admitted) = context.extensions_mut().get::<Admitted>() {
            let _ = admitted.set(holder.clone());
        }
        let writes = !matches!(*context.method(), Method::GET | Method::HEAD);
        if writes {
            holder.admit_change()?;
        }
        if writes && context.headers().contains_key(IF_UNMODIFIED_SINCE) {
            return Err(s3_error!(
                NotImplemented,
                "A write cannot depend on If-Unmodified-Since. Use If-Match."
            ));
        }
        check_headers(context.headers())?;
        check_parameters(context.s3_op().name(), context.uri())?;
        context.extensions_mut().insert(Caller { workspaces: self.workspaces.clone(), holder });
        Ok(())
    }
}

/// Refuses a header that asks for a feature we lack: to ignore it would be a false success.
pub(super) fn check_headers(headers: &HeaderMap) -> S3Result<()> {
    for (name, value) in headers {
        let Some(feature) = name.as_str().strip_prefix("x-amz-") else { continue };
        let is_supported = match feature {
            _ if feature.starts_with("meta-") => true,
            "expected-bucket-owner" | "source-expected-bucket-owner" if value != OWNER => {
                return Err(s3_error!(AccessDenied, "The owner of every bucket is {OWNER}."));
            }
            "acl" => matches!(
                value.as_bytes(),
                b"private" | b"bucket-owner-read" | b"bucket-owner-full-control"
            ),
            "storage-class" => value == "STANDARD",
            "bucket-object-lock-enabled" => value.as_bytes().eq_ignore_ascii_case(b"false"),
            "website-redirect-location" | "write-offset-bytes" | "rename-source" => false,
            "checksum-mode" | "checksum-type" | "checksum-algorithm" => true,
            _ if feature.starts_with("checksum-") => checksum::by_header(name.as_str()).is_some(),
            _ => !["server-side-encryption", "object-lock-", "grant-"]
                .iter()
                .any(|part| feature.contains(part)),
        };
        if !is_supported {
            return Err(s3_error!(
                NotImplemented,
                "The header {name} asks for a feature that Ramet does not have."
            ));
        }
    }
    Ok(())
}

/// s3s routes a subresource that it does not know as the plain operation: `PUT ?renameObject` would empty the object.
fn check_parameters(operation: &str, uri: &Uri) -> S3Result<()> {
    let changes = matches!(
        operation,
        "PutObject" | "CopyObject" | "DeleteObject" | "CreateBucket" | "DeleteBucket"
    );
    let reads = matches!(operation, "GetObject" | "ListObjects" | "ListBuckets");
    for (name, value) in guard::query(uri) {
        let is_known = match &*name {
            "versionId" => check_version(Some(&value)).map(|()| true)?,
            "x-id" => true,
            "prefix" | "delimiter" | "marker" | "encoding-type" | "continuation-token" if reads => {
                true
            }
            _ if name.to_ascii_lowercase().starts_with("x-amz-")
                || name.starts_with("response-") =>
            {
                true
            }
            _ => !(changes || reads && value.is_empty()),
        };
        if !is_known {
            return Err(s3_error!(
                NotImplemented,
                "The parameter {name} asks for a feature that Ramet does not have."
            ));
        }
    }
    Ok(())
}

/// In a bucket without versioning, the one version of each object is `null`.
pub(super) fn check_version(id: Option<&str>) -> S3Result<()> {
    match id {
        None | Some("null") => Ok(()),
        Some(_) => Err(s3_error!(
            NoSuchVersion,
            "Objects have no versions. Read an old one from a checkpoint's bucket."
        )),
    }
}
