//! Where a bucket is, and the credentials for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Error, Result};

const URL_HINT: &str =
    "write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///DIR";

/// The option that names the server.
pub const ENDPOINT: &str = "endpoint";

/// The options that name an AWS profile and its two files, from which the daemon gets credentials whenever it needs them.
pub const AWS_PROFILE: [&str; 3] = ["profile", "config_file", "credentials_file"];

/// A bucket, and the way into it.
#[derive(Clone, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Access {
    /// `s3://BUCKET/PREFIX`, `gs://…`, `az://…` or `file:///DIR`.
    pub url: String,
    /// Settings and credentials, by the names that `object_store` has for them: `endpoint`, `region`,
    /// `access_key_id`, `secret_access_key`, …
    #[serde(default)]
    pub options: BTreeMap<String, String>,
    /// With no credentials in `options`, ask the machine's or the container's metadata service.
    #[serde(default)]
    pub instance_credentials: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    S3,
    Google,
    Azure,
    Local,
}

/// The provider, the bucket and the prefix of a URL.
pub fn parse(url: &str) -> Result<(Provider, &str, &str)> {
    let refuse = |why| Error::misuse(format!("the bucket's URL {why}")).hint(URL_HINT);
    let (scheme, rest) = url.split_once("://").ok_or_else(|| refuse("has no scheme"))?;
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let provider = match scheme {
        "s3" => Provider::S3,
        "gs" => Provider::Google,
        "az" => Provider::Azure,
        "file" if bucket.is_empty() && !prefix.is_empty() => {
            return Ok((Provider::Local, "", rest));
        }
        "file" => return Err(refuse("has no absolute path")),
        _ => return Err(refuse("has an unknown scheme")),
    };
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    {
        return Err(refuse("does not name a bucket"));
    }
    let mut names = prefix.strip_suffix('/').unwrap_or(prefix).split('/');
    if !prefix.is_empty() && names.any(|name| matches!(name, "" | "." | "..")) {
        return Err(refuse("has an empty, `.` or `..` component"));
    }
    Ok((provider, bucket, prefix))
}

impl Access {
    /// The directory of a `file://` URL.
    pub fn directory(&self) -> Option<&std::path::Path> {
        self.url.strip_prefix("file://").map(std::path::Path::new)
    }

    pub fn endpoint(&self) -> Option<&str> {
        self.options.get(ENDPOINT).map(String::as_str)
    }

    /// The public half of an S3 key.
    pub fn key_id(&self) -> Option<&str> {
        self.options.get("access_key_id").map(String::as_str)
    }
}
