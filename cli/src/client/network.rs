//! A daemon on another machine, as `RAMET_URL` and `RAMET_TOKEN` name it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Uri};
use ramet_protocol::{Error, Result};
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::{TlsConnector, rustls};

use super::wire::Connection;

const CONNECT_TIME: Duration = Duration::from_secs(15);
const WHERE_FROM: &str =
    "on the daemon's host, `ramet env --for api` prints RAMET_URL and RAMET_TOKEN";

#[derive(Clone)]
pub struct Endpoint {
    pub url: Uri,
    /// For the header `Authorization`.
    pub bearer: HeaderValue,
}

impl Endpoint {
    /// None if neither variable is set. One without the other must not pass for a wish to work on this machine.
    pub fn from_environment() -> Result<Option<Self>> {
        let variable =
            |name| std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_owned();
        let refuse = |why: &str| Error::misuse(why).hint(WHERE_FROM);
        let (url, token) = match (variable("RAMET_URL"), variable("RAMET_TOKEN")) {
            (url, token) if url.is_empty() && token.is_empty() => return Ok(None),
            (url, _) if url.is_empty() => {
                return Err(refuse("RAMET_TOKEN is set, and RAMET_URL is not"));
            }
            (_, token) if token.is_empty() => {
                return Err(refuse("RAMET_URL is set, and RAMET_TOKEN is not"));
            }
            both => both,
        };
        let is_plain = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.path_and_query().is_none_or(|rest| rest == "/")
                && url.authority().is_some_and(|authority| !authority.as_str().contains('@'))
        };
        let url = url.parse().ok().filter(is_plain);
        let url = url.ok_or_else(|| {
            refuse("RAMET_URL is not of the form https://HOST:PORT or http://HOST:PORT")
        })?;
        let bearer =
            format!("Bearer {token}").parse().map_err(|_| refuse("RAMET_TOKEN is not a token"))?;
        Ok(Some(Self { url, bearer }))
    }

    pub(super) fn connect(&self) -> Result<Connection> {
        let (host, has_tls) =
            (self.url.host().unwrap_or_default(), self.url.scheme_str() == Some("https"));
        let host = host.trim_matches(['[', ']']);
        let reach = async || {
            let stream = TcpStream::connect((
                host,
                self.url.port_u16().unwrap_or(if has_tls { 443 } else { 80 }),
            ))
            .await?;
            // A daemon's host that vanishes must not leave a command waiting for ever.
            rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
            rustix::net::sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60))?;
            stream.set_nodelay(true).map(|()| stream)
        };
        let secure = async || {
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            tls_connector()?.connect(name, reach().await?).await
        };
        let connection = if has_tls {
            Connection::open(in_time(secure()))
        } else {
            Connection::open(in_time(reach()))
        };
        connection.map_err(|error| {
            let hint = match error.kind() {
                io::ErrorKind::InvalidData => "for a private certificate authority, set SSL_CERT_FILE; for a daemon without TLS, write http://",
                _ => "check RAMET_URL, and `ramet status` on the daemon's host",
            };
            Error::new("no_daemon", format!("cannot reach the daemon at {}: {error}", self.url)).hint(hint)
        })
    }
}

async fn in_time<T>(connect: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(CONNECT_TIME, connect).await?
}

fn tls_connector() -> io::Result<TlsConnector> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[expect(deprecated, reason = "ring is the one provider of the whole tree")]
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ));
    let config = config.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}
