//! Gathers the credentials for a bucket. The command does that, since the daemon's environment is that of whoever started it.

use std::collections::BTreeMap;

use ramet_protocol::Result;
use ramet_protocol::bucket::{Access, ENDPOINT, Provider, parse};

use super::profile::{self, variable};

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
/// A token in a file, as CI and Kubernetes give it. It takes no metadata service.
const AWS_IDENTITY: &[(&str, &str)] =
    &[("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file"), ("AWS_ROLE_ARN", "role_arn")];
const AWS_ROLE: &[(&str, &str)] = &[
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
        let identity =
            if provider == Provider::S3 && self.profile.is_none() { AWS_IDENTITY } else { &[] };
        for (name, option) in tables.into_iter().flatten().chain(identity) {
            if let Some(value) = variable(name) {
                options.entry((*option).to_owned()).or_insert(value);
            }
        }
        match provider {
            Provider::S3 if !self.instance_credentials => {
                profile::read_aws(self.profile, &mut options)?
            }
            Provider::Google if !self.instance_credentials => profile::find_google(&mut options)?,
            Provider::Azure if !self.instance_credentials => {
                let text = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
                profile::read_azure(&text, &mut options);
            }
            _ => {}
        }
        let url = url.trim_end_matches('/').to_owned();
        Ok(Access { url, options, instance_credentials: self.instance_credentials })
    }
}
