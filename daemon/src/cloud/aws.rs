//! What S3 needs beyond a key: credentials that are renewed, and the bucket's region.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::provider::ProvideCredentials;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_smithy_http_client::tls::{self, rustls_provider::CryptoMode};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use ramet_protocol::bucket::{AWS_PROFILE, Access, Provider, parse};
use ramet_protocol::{Error, Result};
use tokio::sync::Mutex;

use super::{Objects, runtime};

/// Credentials are renewed when half of their time has passed, or this long before their end.
const MARGIN: Duration = Duration::from_secs(300);
/// Those that name no end are read again after this long, since a tool may have replaced them.
const FRESH: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(60);

/// The credentials of a profile: by SSO, a role, a `credential_process`, or a key that a tool renews.
#[derive(Debug)]
pub struct Profile {
    name: String,
    files: EnvConfigFiles,
    region: String,
    held: Mutex<Option<Held>>,
}

#[derive(Debug)]
struct Held {
    credential: Arc<AwsCredential>,
    renew: SystemTime,
    expires: Option<SystemTime>,
}

impl Profile {
    pub fn of(access: &Access) -> Option<Self> {
        let [name, config, credentials] = AWS_PROFILE.map(|option| access.options.get(option));
        // A file that is named must exist, and most users have only one of the two.
        let files =
            [(EnvConfigFileKind::Config, config), (EnvConfigFileKind::Credentials, credentials)]
                .into_iter();
        let files = files.fold(
            EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Config, ""),
            |files, (kind, path)| {
                path.into_iter().fold(files, |files, path| files.with_file(kind, path))
            },
        );
        let region = access.options.get("region").map_or("us-east-1", |region| region).into();
        Some(Self { name: name?.clone(), files: files.build(), region, held: Mutex::default() })
    }

    /// Reads the files anew. Unlike the library's usual chain, it asks a metadata service only if the profile says so.
    async fn fetch(&self) -> Result<Held, Box<dyn std::error::Error + Send + Sync>> {
        let client = aws_smithy_http_client::Builder::new()
            .tls_provider(tls::Provider::Rustls(CryptoMode::Ring))
            .build_https();
        let config = ProviderConfig::without_region()
            .with_region(Some(Region::new(self.region.clone())))
            .with_http_client(client);
        let provider = ProfileFileCredentialsProvider::builder()
            .configure(&config)
            .profile_files(self.files.clone())
            .profile_name(&self.name)
            .build();
        let given = tokio::time::timeout(PATIENCE, provider.provide_credentials()).await??;
        let (now, expires) = (SystemTime::now(), given.expiry());
        let left = expires.map(|end| end.duration_since(now).unwrap_or_default());
        let (key_id, secret_key, token) = (
            given.access_key_id().into(),
            given.secret_access_key().into(),
            given.session_token().map(String::from),
        );
        let renew = now + left.map_or(FRESH, |left| left - MARGIN.min(left / 2));
        Ok(Held {
            credential: Arc::new(AwsCredential { key_id, secret_key, token }),
            renew,
            expires,
        })
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Profile {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        if let Some(held) = held.as_ref().filter(|held| SystemTime::now() < held.renew) {
            return Ok(held.credential.clone());
        }
        match self.fetch().await {
            Ok(new) => Ok(held.insert(new).credential.clone()),
            Err(source) => {
                // Those at hand serve until their end.
                let now = SystemTime::now();
                let held = held.as_mut().filter(|held| held.expires.is_none_or(|end| now < end));
                let held =
                    held.ok_or(object_store::Error::Generic { store: "AWS profile", source })?;
                held.renew = held.expires.map_or(now + FRESH, |end| {
                    now + FRESH.min(end.duration_since(now).unwrap_or_default() / 2)
                });
                Ok(held.credential.clone())
            }
        }
    }
}

/// Asks an S3 server where a bucket is. Amazon's word stands, since a user's usual region need not be the bucket's; another
/// server is asked only if no region is given. If it does not say, the first real request will tell what is wrong.
pub fn discover_region(access: &mut Access) -> Result<()> {
    let ((provider, bucket, _), region) = (parse(&access.url)?, access.options.get("region"));
    if provider != Provider::S3 || (region.is_some() && access.endpoint().is_some()) {
        return Ok(());
    }
    Objects::open(access)?;
    let amazon =
        format!("https://s3.{}.amazonaws.com", region.map_or("us-east-1", |region| region));
    let url = format!("{}/{bucket}", access.endpoint().unwrap_or(&amazon).trim_end_matches('/'));
    let client = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(10))
        .build()
        .map_err(Error::misuse)?;
    let (sender, answer) = std::sync::mpsc::sync_channel(1);
    runtime()?.spawn(async move { sender.send(client.head(url).send().await).is_ok() });
    let named = answer.recv().ok().and_then(|answer| {
        Some(answer.ok()?.headers().get("x-amz-bucket-region")?.to_str().ok()?.to_owned())
    });
    // It becomes part of a host name.
    let is_name = |name: &String| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    access.options.extend(named.filter(is_name).map(|region| ("region".into(), region)));
    Ok(())
}
