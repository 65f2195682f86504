//! How the gateway listens, and under which names.

use std::sync::Arc;
use std::time::Duration;

use s3s::S3Result;
use s3s::host::{S3Host, VirtualHost};
use tokio_rustls::TlsAcceptor;

use crate::door::Gate;
use crate::{Error, Result};

/// How the gateway listens, and under which names.
#[derive(Clone)]
pub struct Config {
    /// Serve HTTPS, not HTTP.
    pub tls: Option<TlsAcceptor>,
    /// Pauses it.
    pub gate: Arc<Gate>,
    /// The host `BUCKET.DOMAIN` names a bucket. Under every other host the path does.
    pub domain: Option<String>,
    /// How long a client may take over a handshake, a request's headers, or each 16 KiB of a body.
    pub patience: Duration,
    /// A multipart upload that gets no part for so long is freed.
    pub upload_lifetime: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            tls: None,
            gate: Arc::default(),
            domain: None,
            patience: Duration::from_secs(30),
            upload_lifetime: Duration::from_secs(7 * 24 * 3600),
        }
    }
}

/// Finds buckets in host names. s3s's own parser would take every foreign host for a bucket.
#[derive(Clone)]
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
            return Err(Error {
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
