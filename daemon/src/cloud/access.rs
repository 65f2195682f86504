//! Opens a bucket with the credentials that a command has gathered.
//!
//! With none, `object_store` would ask the cloud's metadata service, so that is refused unless the user asks for it.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};
use ramet_protocol::bucket::{AWS_PROFILE, Access, ENDPOINT, Provider, parse};
use ramet_protocol::{Error, Result};
use tokio::sync::OnceCell;

use super::aws::Profile;
use super::direct::{Direct, Signer};
use super::exact;
use super::google::{self, Federated};

/// For a request.
pub(super) const TIMEOUT: Duration = Duration::from_secs(120);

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

/// What no message may show.
pub(super) fn secrets(access: &Access) -> Vec<String> {
    let secrets = SECRET_OPTIONS.iter().filter_map(|name| access.options.get(*name));
    secrets.filter(|secret| secret.len() >= 8).cloned().collect()
}

fn require_credentials(access: &Access, found: bool, hint: &str) -> Result<()> {
    if found || access.instance_credentials {
        return Ok(());
    }
    Err(Error::new("credentials", format!("there are no credentials for {}", access.url))
        .hint(format!("{hint}; or pass --instance-credentials to use this machine's role")))
}

/// The way to a bucket.
#[derive(Clone)]
pub(super) struct Opened {
    pub store: Arc<dyn ObjectStore>,
    /// The way to the whole bucket for the requests that `store` lacks.
    pub direct: Option<Arc<Direct>>,
}

pub(super) fn build(access: &Access) -> Result<Opened> {
    let (provider, bucket, prefix) = parse(&access.url)?;
    let has = |name: &str| access.options.contains_key(name);
    let is_plain = access.endpoint().is_some_and(|url| url.starts_with("http://"));
    if let Some(endpoint) = access.endpoint() {
        let uri = endpoint.parse::<http::Uri>().ok().filter(|uri| uri.host().is_some());
        if uri.is_none() || endpoint.contains('@') || !is_plain && !endpoint.starts_with("https://")
        {
            return Err(
                Error::misuse("the endpoint is not a plain URL").hint("write https://HOST[:PORT]")
            );
        }
    }
    // The daemon tries again by itself, so a request gives up soon and `status` can say why.
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..Default::default() };
    let retry = RetryConfig { backoff, max_retries: 6, retry_timeout: Duration::from_secs(20) };
    let client = ClientOptions::new().with_allow_http(is_plain).with_timeout(TIMEOUT);
    let federated = Federated::of(access);
    let is_federated = federated.is_some();
    let is_read_here =
        |name: &str| AWS_PROFILE.contains(&name) || (is_federated && name == google::FILE);
    macro_rules! build {
        ($builder:expr, $endpoint:expr) => {{
            let mut builder = $builder.with_retry(retry).with_client_options(client.clone());
            builder = builder.with_http_connector(exact::Connector);
            for (name, value) in access.options.iter().filter(|(name, _)| !is_read_here(name)) {
                let name = if name == ENDPOINT { $endpoint } else { name };
                builder = builder.with_config(name.parse().map_err(Error::misuse)?, value);
            }
            builder.build().map_err(Error::misuse)?
        }};
    }
    let opened = |store: Arc<dyn ObjectStore>, direct: Option<(String, Signer)>| {
        let direct = direct.map(|(usual, signer)| {
            let url =
                format!("{}/{bucket}", access.endpoint().unwrap_or(&usual).trim_end_matches('/'));
            Arc::new(Direct { url, signer, options: client.clone(), client: OnceCell::new() })
        });
        let store = Arc::new(PrefixStore::new(store, Path::parse(prefix).map_err(Error::misuse)?));
        Ok(Opened { store, direct })
    };
    match provider {
        Provider::S3 => {
            let has_role = has("web_identity_token_file") && has("role_arn");
            require_credentials(
                access,
                (has("access_key_id") && has("secret_access_key"))
                    || has(AWS_PROFILE[0])
                    || has_role,
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a --profile",
            )?;
            // Packs and manifests carry digests of their own.
            let builder =
                AmazonS3Builder::new().with_bucket_name(bucket).with_unsigned_payload(!is_plain);
            let store = build!(
                Profile::of(access)
                    .into_iter()
                    .fold(builder, |builder, profile| builder.with_credentials(Arc::new(profile))),
                ENDPOINT
            );
            let region =
                access.options.get("region").map_or("us-east-1", |region| region).to_owned();
            let usual = format!("https://s3.{region}.amazonaws.com");
            let signer = Signer::S3 { credentials: store.credentials().clone(), region };
            opened(Arc::new(store), Some((usual, signer)))
        }
        Provider::Google => {
            require_credentials(
                access,
                has("service_account_key") || has(google::FILE),
                "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
            )?;
            let builder = GoogleCloudStorageBuilder::new().with_bucket_name(bucket);
            let builder = federated
                .into_iter()
                .fold(builder, |builder, federated| builder.with_credentials(Arc::new(federated)));
            opened(Arc::new(build!(builder, "base_url")), None)
        }
        Provider::Azure => {
            let kind = AZURE_CREDENTIALS.into_iter().find(|name| has(name));
            require_credentials(
                access,
                kind.is_some(),
                "set AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY, or AZURE_STORAGE_CONNECTION_STRING",
            )?;
            let key = "credential_type".parse().map_err(Error::misuse)?;
            let builder = MicrosoftAzureBuilder::new().with_container_name(bucket);
            let store = build!(builder.with_config(key, kind.unwrap_or("auto")), ENDPOINT);
            let account = access.options.get("account_name").cloned().unwrap_or_default();
            let usual = format!("https://{account}.blob.core.windows.net");
            let signer = Signer::Azure { credentials: store.credentials().clone(), account };
            opened(Arc::new(store), Some((usual, signer)))
        }
        Provider::Local => {
            let local = LocalFileSystem::new_with_prefix(prefix);
            let local = local.map_err(|error| Error::new("remote", error))?;
            Ok(Opened { store: Arc::new(local.with_fsync(true)), direct: None })
        }
    }
}
