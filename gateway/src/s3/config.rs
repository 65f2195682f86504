//! How the gateway listens, and under which names.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ramet_store::Volume;
use s3s::S3Result;
use s3s::host::{S3Host, VirtualHost};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::{TlsAcceptor, rustls};

use crate::{Error, Result};

/// Does for a volume's new branch what lies outside the store, or says why it cannot.
pub type AfterFork = Arc<dyn Fn(&Arc<Volume>) -> std::result::Result<(), String> + Send + Sync>;

/// How the gateway listens, and under which names.
#[derive(Clone)]
pub struct Config {
    /// Port 0 takes any free port.
    pub address: SocketAddr,
    /// Serve HTTPS, not HTTP.
    pub tls: Option<Tls>,
    /// The URL by which clients reach the gateway, if that is not its address.
    pub public_url: Option<String>,
    /// The host `BUCKET.DOMAIN` names a bucket. Under every other host the path does.
    pub domain: Option<String>,
    /// How long a client may take over a handshake, a request's headers, or each 16 KiB of a body.
    pub patience: Duration,
    /// A multipart upload that gets no part for so long is freed.
    pub upload_lifetime: Duration,
    /// Is called when a client has made a branch, before it is answered.
    pub after_fork: AfterFork,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            tls: None,
            public_url: None,
            domain: None,
            patience: Duration::from_secs(30),
            upload_lifetime: Duration::from_secs(7 * 24 * 3600),
            after_fork: Arc::new(|_| Ok(())),
        }
    }
}

impl Config {
    pub(super) fn warning(&self) -> Option<String> {
        let ip = self.address.ip();
        let is_exposed = self.tls.is_none() && !ip.to_canonical().is_loopback();
        is_exposed.then(|| {
            format!(
                "S3 listens on {ip} without TLS, so the network can read every file that passes"
            )
        })
    }

    /// The URL to give to clients when the gateway listens on `bound`.
    pub(super) fn url(&self, mut bound: SocketAddr) -> Result<String> {
        let Some(public) = &self.public_url else {
            if bound.ip().is_unspecified() {
                bound.set_ip(Ipv4Addr::LOCALHOST.into());
            }
            return Ok(format!("{}://{bound}", if self.tls.is_some() { "https" } else { "http" }));
        };
        // A signature covers the host as clients send it: in lower case, and with no default port.
        let origin = public
            .parse::<http::Uri>()
            .ok()
            .filter(|uri| uri.path() == "/" && uri.query().is_none());
        let origin = origin.as_ref().and_then(|uri| uri.scheme_str().zip(uri.authority()));
        match origin.filter(|(_, authority)| !authority.as_str().contains('@')) {
            Some((scheme @ ("http" | "https"), authority)) => {
                let default_port = if scheme == "http" { ":80" } else { ":443" };
                let host =
                    authority.as_str().strip_suffix(default_port).unwrap_or(authority.as_str());
                Ok(format!("{scheme}://{}", host.to_ascii_lowercase()))
            }
            _ => Err(Error::Setting {
                why: format!("{public} cannot be the public URL"),
                hint: "give a scheme and a host with no path, as in https://s3.example.com",
            }),
        }
    }
}

/// A certificate and its private key, as PEM files.
#[derive(Clone, Debug)]
pub struct Tls {
    /// The certificate, then any intermediates.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

impl Tls {
    pub(super) fn acceptor(&self) -> Result<TlsAcceptor> {
        let bad = |path: &PathBuf, error: &dyn std::fmt::Display| Error::Setting {
            why: format!("cannot use {} for TLS: {error}", path.display()),
            hint: "give a certificate chain and its private key, each as a PEM file",
        };
        let chain = CertificateDer::pem_file_iter(&self.certificate).and_then(Iterator::collect);
        let chain = chain.map_err(|error| bad(&self.certificate, &error))?;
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
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| bad(&self.certificate, &error))?;
        Ok(TlsAcceptor::from(Arc::new(config)))
    }
}

/// Finds buckets in host names. s3s's own parser would take every foreign host for a bucket.
pub(super) struct Domain {
    /// With a leading dot.
    suffix: String,
}

impl Domain {
    pub fn new(domain: &str) -> Result<Self> {
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        };
        if !domain.split('.').all(is_label) {
            let why = format!("{domain} is not a domain");
            return Err(Error::Setting {
                why,
                hint: "give a host name with no scheme or port, as in s3.example.com",
            });
        }
        Ok(Self { suffix: format!(".{}", domain.to_ascii_lowercase()) })
    }
}

impl S3Host for Domain {
    fn parse_host_header<'a>(&'a self, host: &'a str) -> S3Result<VirtualHost<'a>> {
        let name = host.split(':').next().unwrap_or(host).to_ascii_lowercase();
        Ok(match name.strip_suffix(&self.suffix) {
            Some(bucket) => VirtualHost::new(host).with_bucket(bucket.to_owned()),
            None => VirtualHost::new(host),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_beyond_loopback_gets_a_warning() {
        let tls = Some(Tls { certificate: "c".into(), key: "k".into() });
        let warns = |address: &str, tls| {
            Config { address: address.parse().unwrap(), tls, ..Config::default() }.warning()
        };
        assert!(warns("0.0.0.0:1", None).unwrap().contains("without TLS"));
        assert!(warns("[::]:1", None).is_some());
        assert_eq!(
            [warns("127.0.0.1:1", None), warns("[::1]:1", None), warns("0.0.0.0:1", tls)],
            [None, None, None]
        );
    }

    #[test]
    fn a_public_url_is_given_out_as_clients_will_sign_it() {
        let url = |public: &str| {
            Config { public_url: Some(public.into()), ..Config::default() }
                .url(Config::default().address)
        };
        assert_eq!(url("https://S3.example.com:443/").unwrap(), "https://s3.example.com");
        assert_eq!(url("http://s3.example.com:9000").unwrap(), "http://s3.example.com:9000");
        for bad in [
            "s3.example.com",
            "ftp://example.com",
            "https://example.com/s3",
            "https://me@example.com",
        ] {
            assert!(url(bad).is_err(), "{bad}");
        }
    }
}
