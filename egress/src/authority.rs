//! The store's certificate authority, which vouches to guests for every host. Only guests trust it.

use std::path::PathBuf;
use std::sync::Arc;

use quick_cache::sync::Cache;
use ramet_store::saved;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

use crate::{Error, Result, network};

const CACHED_HOSTS: usize = 256;

/// Both in PEM.
#[derive(Deserialize, Serialize)]
struct Stored {
    certificate: String,
    key: String,
}

pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
    servers: Cache<String, Arc<ServerConfig>>,
    hash_key: [u8; blake3::KEY_LEN],
}

impl Authority {
    pub fn load(path: PathBuf) -> Result<Self> {
        // Certificates name their issuer by these, so they never change.
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Ramet egress");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let stored = match saved::read(&path)? {
            Some(stored) => stored,
            None => {
                let key = KeyPair::generate().map_err(failed)?;
                let certificate = params.self_signed(&key).map_err(failed)?.pem();
                let stored = Stored { certificate, key: key.serialize_pem() };
                saved::write(&path, &stored).map(|()| stored)?
            }
        };
        let issuer = Issuer::new(params, KeyPair::from_pem(&stored.key).map_err(failed)?);
        let hash_key = blake3::derive_key("Ramet ledger: hashes of bodies", stored.key.as_bytes());
        let servers = Cache::new(CACHED_HOSTS);
        Ok(Self { certificate: stored.certificate, issuer, servers, hash_key })
    }

    /// For a request's body. Only this store can test a guess against the hash.
    pub fn hasher(&self) -> blake3::Hasher {
        blake3::Hasher::new_keyed(&self.hash_key)
    }

    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// A TLS server that stands in for `host`.
    pub fn server(&self, host: &str) -> Result<Arc<ServerConfig>> {
        self.servers.get_or_insert_with(host, || {
            let mut params = CertificateParams::new([host.to_owned()]).map_err(failed)?;
            params.distinguished_name.push(DnType::CommonName, "Ramet proxy");
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            params.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate().map_err(failed)?;
            let chain = vec![params.signed_by(&key, &self.issuer).map_err(failed)?.into()];
            let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
            let mut server = ServerConfig::builder_with_provider(network::provider())
                .with_safe_default_protocol_versions()
                .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
                .map_err(failed)?;
            server.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
            Ok(Arc::new(server))
        })
    }
}

fn failed(error: impl ToString) -> Error {
    Error::Certificate(error.to_string())
}
