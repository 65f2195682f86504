//! The certificate that a listener shows.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::{TlsAcceptor, rustls};

use crate::{Error, Result};

/// A certificate and its private key, as PEM files.
#[derive(Clone, Debug)]
pub struct Tls {
    /// The certificate, then any intermediates.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

impl Tls {
    /// Reads both files.
    pub fn load(&self) -> Result<Certificate> {
        let bad = |path: &PathBuf, error: &dyn std::fmt::Display| Error {
            why: format!("cannot use {} for TLS: {error}", path.display()),
            hint: "give a certificate chain and its private key, each as a PEM file",
        };
        let chain = CertificateDer::pem_file_iter(&self.certificate).and_then(Iterator::collect);
        let chain: Vec<_> = chain.map_err(|error| bad(&self.certificate, &error))?;
        let key =
            PrivateKeyDer::from_pem_file(&self.key).map_err(|error| bad(&self.key, &error))?;
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is the provider of the whole tree"
        )]
        let config = rustls::ServerConfig::builder_with_provider(Arc::new(
            rustls::crypto::ring::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain.clone(), key))
        .map_err(|error| bad(&self.certificate, &error))?;
        Ok(Certificate { acceptor: TlsAcceptor::from(Arc::new(config)), chain })
    }
}

/// A certificate that is ready for use.
pub struct Certificate {
    acceptor: TlsAcceptor,
    chain: Vec<CertificateDer<'static>>,
}

impl Certificate {
    /// For a listener.
    pub fn acceptor(&self) -> TlsAcceptor {
        self.acceptor.clone()
    }

    /// Its bytes, without the intermediates.
    pub fn der(&self) -> &[u8] {
        self.chain.first().map_or(&[], |own| own)
    }

    /// Whether it is valid for a host's name.
    pub fn is_for(&self, name: &str) -> bool {
        let own = self.chain.first().and_then(|own| ParsedCertificate::try_from(own).ok());
        own.zip(ServerName::try_from(name).ok())
            .is_some_and(|(own, name)| rustls::client::verify_server_name(&own, &name).is_ok())
    }
}
