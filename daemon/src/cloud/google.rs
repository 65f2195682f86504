//! Google's `external_account` credentials, which `object_store` cannot read.

use std::sync::Arc;

use google_cloud_auth::credentials::{AccessTokenCredentials, external_account};
use object_store::CredentialProvider;
use object_store::gcp::GcpCredential;
use ramet_protocol::bucket::Access;
use serde_json::Value;
use tokio::sync::OnceCell;

/// The option that names the file.
pub const FILE: &str = "application_credentials";

/// Exchanges another provider's token for Google's, and again before that expires.
#[derive(Debug)]
pub struct Federated {
    file: Value,
    credentials: OnceCell<AccessTokenCredentials>,
}

impl Federated {
    /// `None` for any other kind of file.
    pub fn of(access: &Access) -> Option<Self> {
        let file: Value =
            serde_json::from_slice(&std::fs::read(access.options.get(FILE)?).ok()?).ok()?;
        (file["type"] == "external_account").then(|| Self { file, credentials: OnceCell::new() })
    }

    async fn token(&self) -> Result<String, Box<dyn std::error::Error + Send + Sync>> {
        let build = async || {
            external_account::Builder::new(self.file.clone()).build_access_token_credentials()
        };
        Ok(self.credentials.get_or_try_init(build).await?.access_token().await?.token)
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Federated {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        let bearer = self
            .token()
            .await
            .map_err(|source| object_store::Error::Generic { store: "GCS", source })?;
        Ok(Arc::new(GcpCredential { bearer }))
    }
}
