//! Where a bucket is, and the credentials for it.
//!
//! The command gathers them, since the daemon's environment is that of whoever started it. With no
//! credentials `object_store` would ask the cloud's metadata service, so that is refused unless the user asks for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{exact, profile};
use crate::error::{Error, Result};

const URL_HINT: &str =
    "write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///DIR";
const ENDPOINT: &str = "endpoint";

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

#[derive(clap::Args)]
pub struct AccessFlags {
    /// The server, if it is not the provider's own [default: $AWS_ENDPOINT_URL]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The AWS profile to read [default: $AWS_PROFILE, if no variable has a key]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Get credentials from the machine's or the container's role
    #[arg(long, conflicts_with = "profile")]
    instance_credentials: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Provider {
    S3,
    Google,
    Azure,
    Local,
}

/// The option that each variable sets. The first that is set wins.
const AWS_PLACE: &[(&str, &str)] = &[
    ("AWS_ENDPOINT_URL_S3", ENDPOINT),
    ("AWS_ENDPOINT_URL", ENDPOINT),
    ("AWS_REGION", "region"),
    ("AWS_DEFAULT_REGION", "region"),
];
const AWS_KEYS: &[(&str, &str)] = &[
    ("AWS_ACCESS_KEY_ID", "access_key_id"),
    ("AWS_SECRET_ACCESS_KEY", "secret_access_key"),
    ("AWS_SESSION_TOKEN", "session_token"),
];
const AWS_ROLE: &[(&str, &str)] = &[
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file"),
    ("AWS_ROLE_ARN", "role_arn"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "container_credentials_relative_uri"),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "container_credentials_full_uri"),
    ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "container_authorization_token_file"),
];
const GOOGLE_KEYS: &[(&str, &str)] = &[
    ("GOOGLE_SERVICE_ACCOUNT_KEY", "service_account_key"),
    ("GOOGLE_APPLICATION_CREDENTIALS", "application_credentials"),
];
const AZURE_PLACE: &[(&str, &str)] = &[
    ("AZURE_STORAGE_ACCOUNT", "account_name"),
    ("AZURE_STORAGE_ACCOUNT_NAME", "account_name"),
    ("AZURE_STORAGE_ENDPOINT", ENDPOINT),
    ("AZURE_CLIENT_ID", "client_id"),
    ("AZURE_TENANT_ID", "tenant_id"),
];
const AZURE_KEYS: &[(&str, &str)] = &[
    ("AZURE_STORAGE_KEY", "access_key"),
    ("AZURE_STORAGE_ACCOUNT_KEY", "access_key"),
    ("AZURE_STORAGE_SAS_TOKEN", "sas_token"),
    ("AZURE_CLIENT_SECRET", "client_secret"),
];
const AZURE_ROLE: &[(&str, &str)] = &[("AZURE_FEDERATED_TOKEN_FILE", "federated_token_file")];
/// Each is also the name of a `credential_type`.
const AZURE_CREDENTIALS: [&str; 3] = ["access_key", "sas_token", "client_secret"];
const SECRET_OPTIONS: [&str; 6] = [
    "secret_access_key",
    "session_token",
    "service_account_key",
    "access_key",
    "sas_token",
    "client_secret",
];

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The provider, the bucket and the prefix of a URL.
pub(super) fn parse(url: &str) -> Result<(Provider, &str, &str)> {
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
    Path::parse(prefix).map_err(|_| refuse("has an empty, `.` or `..` component"))?;
    Ok((provider, bucket, prefix))
}

impl AccessFlags {
    /// Whether any of them is given.
    pub fn is_given(&self) -> bool {
        self.endpoint.is_some() || self.profile.is_some() || self.instance_credentials
    }

    /// Reads the variables and profile files that the provider's own tools read.
    pub fn gather(self, url: &str) -> Result<Access> {
        let provider = parse(url)?.0;
        let mut options = BTreeMap::from_iter(self.endpoint.map(|url| (ENDPOINT.to_owned(), url)));
        let tables = match (provider, self.instance_credentials) {
            (Provider::S3, true) => [AWS_PLACE, AWS_ROLE],
            (Provider::S3, false) if self.profile.is_some() => [AWS_PLACE, &[]],
            (Provider::S3, false) => [AWS_PLACE, AWS_KEYS],
            (Provider::Google, false) => [GOOGLE_KEYS, &[]],
            (Provider::Azure, true) => [AZURE_PLACE, AZURE_ROLE],
            (Provider::Azure, false) => [AZURE_PLACE, AZURE_KEYS],
            _ => [&[][..], &[]],
        };
        for (name, option) in tables.into_iter().flatten() {
            if let Some(value) = variable(name) {
                options.entry((*option).to_owned()).or_insert(value);
            }
        }
        match provider {
            Provider::S3 if !self.instance_credentials => {
                profile::read_aws(self.profile, &mut options)?
            }
            Provider::Google if !self.instance_credentials => profile::find_google(&mut options)?,
            Provider::Azure if !self.instance_credentials => profile::read_azure(&mut options),
            _ => {}
        }
        let url = url.trim_end_matches('/').to_owned();
        Ok(Access { url, options, instance_credentials: self.instance_credentials })
    }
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

    /// What no message may show.
    pub(super) fn secrets(&self) -> Vec<String> {
        let secrets = SECRET_OPTIONS.iter().filter_map(|name| self.options.get(*name));
        secrets.filter(|secret| secret.len() >= 8).cloned().collect()
    }

    fn require_credentials(&self, found: bool, hint: &str) -> Result<()> {
        if found || self.instance_credentials {
            return Ok(());
        }
        Err(Error::new("credentials", format!("there are no credentials for {}", self.url))
            .hint(format!("{hint}; or pass --instance-credentials to use this machine's role")))
    }

    pub(super) fn build(&self) -> Result<Arc<dyn ObjectStore>> {
        let (provider, bucket, prefix) = parse(&self.url)?;
        let has = |name: &str| self.options.contains_key(name);
        let is_plain = self.endpoint().is_some_and(|url| url.starts_with("http://"));
        if let Some(endpoint) = self.endpoint() {
            let uri = endpoint.parse::<http::Uri>().ok().filter(|uri| uri.host().is_some());
            if uri.is_none()
                || endpoint.contains('@')
                || !is_plain && !endpoint.starts_with("https://")
            {
                return Err(Error::misuse("the endpoint is not a plain URL")
                    .hint("write https://HOST[:PORT]"));
            }
        }
        // The daemon tries again by itself, so a request gives up soon and `status` can say why.
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..Default::default() };
        let retry = RetryConfig { backoff, max_retries: 6, retry_timeout: Duration::from_secs(20) };
        let client =
            ClientOptions::new().with_allow_http(is_plain).with_timeout(Duration::from_secs(120));
        macro_rules! build {
            ($builder:expr, $endpoint:expr) => {{
                let mut builder = $builder.with_retry(retry).with_client_options(client);
                builder = builder.with_http_connector(exact::Connector);
                for (name, value) in &self.options {
                    let name = if name == ENDPOINT { $endpoint } else { name };
                    builder = builder.with_config(name.parse().map_err(Error::misuse)?, value);
                }
                Arc::new(PrefixStore::new(
                    builder.build().map_err(Error::misuse)?,
                    Path::parse(prefix).map_err(Error::misuse)?,
                ))
            }};
        }
        Ok(match provider {
            Provider::S3 => {
                self.require_credentials(
                    has("access_key_id") && has("secret_access_key"),
                    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a --profile that has keys",
                )?;
                // Packs and manifests carry digests of their own.
                build!(
                    AmazonS3Builder::new()
                        .with_bucket_name(bucket)
                        .with_unsigned_payload(!is_plain),
                    ENDPOINT
                )
            }
            Provider::Google => {
                self.require_credentials(
                    has("service_account_key") || has("application_credentials"),
                    "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
                )?;
                build!(GoogleCloudStorageBuilder::new().with_bucket_name(bucket), "base_url")
            }
            Provider::Azure => {
                let kind = AZURE_CREDENTIALS.into_iter().find(|name| has(name));
                self.require_credentials(
                    kind.is_some(),
                    "set AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY, or AZURE_STORAGE_CONNECTION_STRING",
                )?;
                let key = "credential_type".parse().map_err(Error::misuse)?;
                let builder = MicrosoftAzureBuilder::new().with_container_name(bucket);
                build!(builder.with_config(key, kind.unwrap_or("auto")), ENDPOINT)
            }
            Provider::Local => {
                let local = LocalFileSystem::new_with_prefix(prefix);
                Arc::new(local.map_err(|error| Error::new("remote", error))?.with_fsync(true))
            }
        })
    }
}
