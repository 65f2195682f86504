//! What the proxy takes from the machine: how names resolve, and whom it trusts.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use hyper_util::client::proxy::matcher::Matcher;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

/// How names become addresses.
pub enum Resolver {
    /// As for any program of this host.
    System,
    /// By a file in the format of `/etc/hosts` alone, read at each lookup.
    HostsFile(PathBuf),
}

/// A resolver, and the authorities that real servers are checked against.
pub struct Network {
    resolver: Resolver,
    roots: Option<Arc<RootCertStore>>,
    /// Which connections go through a company's proxy.
    pub proxy: Option<Matcher>,
    /// Made at first use: reading the system's authorities would slow every start of the daemon.
    client: OnceLock<Arc<ClientConfig>>,
}

impl Network {
    /// With no `roots` it trusts the system's, or those of `$SSL_CERT_FILE` and `$SSL_CERT_DIR`.
    pub fn new(resolver: Resolver, roots: Option<RootCertStore>) -> Self {
        Self { resolver, roots: roots.map(Arc::new), proxy: None, client: OnceLock::new() }
    }

    pub(crate) async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let Resolver::HostsFile(path) = &self.resolver else {
            return Ok(tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect());
        };
        let address = |line: &str| {
            let mut words = line.split('#').next()?.split_whitespace();
            let address = words.next()?.parse().ok()?;
            words.any(|word| word.eq_ignore_ascii_case(name)).then_some(address)
        };
        Ok(tokio::fs::read_to_string(path).await?.lines().filter_map(address).collect())
    }

    pub(crate) fn client(&self) -> io::Result<Arc<ClientConfig>> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let client = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(self.roots.clone().map_or_else(system_roots, Ok)?)
            .with_no_client_auth();
        Ok(self.client.get_or_init(|| client.into()).clone())
    }
}

#[expect(deprecated, reason = "ring is the one provider of the whole tree")]
pub fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn system_roots() -> io::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(io::Error::other(
            "the host trusts no authority: install ca-certificates on it",
        ));
    }
    Ok(roots.into())
}
