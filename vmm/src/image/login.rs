//! The login that `docker login` has saved for a registry, in Docker's `config.json` or with a credential helper.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use docker_credential::{CredentialRetrievalError, DockerCredential};

use crate::error::printable;

/// It has no `Debug`, so that no message can hold it.
pub enum Login {
    /// The value of an `Authorization` header.
    Basic(String),
    /// An OAuth 2 refresh token.
    Identity(String),
    /// Why there is none. A public image needs none, so that is no failure yet.
    None(String),
}

impl Login {
    /// `server` is the name under which Docker keeps it.
    pub fn saved(server: &str) -> Self {
        match docker_credential::get_credential(server) {
            Ok(DockerCredential::IdentityToken(token)) => Self::Identity(token),
            Ok(DockerCredential::UsernamePassword(user, password)) => Self::Basic(format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{password}"))
            )),
            Err(CredentialRetrievalError::HelperFailure { helper, stdout, stderr }) => Self::None(
                format!("{helper} says {:.200}", printable((stdout + &stderr).trim().as_bytes())),
            ),
            Err(error) => Self::None(error.to_string()),
        }
    }
}
