//! Connections to real servers. A name is resolved once, and only an address that passed is dialled.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::header::{HOST, PROXY_AUTHORIZATION};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::Guest;
use super::refusal::Refusal;
use super::upload::{self, Upload};
use crate::policy::{Policy, Target};

/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: u32 = 8;
const BUFFER_BYTES: usize = 256 << 10;

/// A server, and whether it is spoken to over TLS.
#[derive(Clone, PartialEq)]
pub struct Origin {
    pub target: Target,
    pub tls: bool,
}

impl Origin {
    pub fn default_port(tls: bool) -> u16 {
        if tls { 443 } else { 80 }
    }

    /// As a `Host` header has it.
    pub fn authority(&self) -> String {
        let Target { host, port } = &self.target;
        if *port == Self::default_port(self.tls) { host.clone() } else { format!("{host}:{port}") }
    }
}

/// An open connection. It ends when this and its last reply are dropped.
pub struct Upstream {
    pub origin: Origin,
    /// `None` if only a company's proxy knows it.
    pub address: Option<SocketAddr>,
    pub sender: SendRequest<Upload>,
}

/// A stream of bytes, in both directions.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

impl Upstream {
    /// Connects to an allowed host.
    pub async fn open(guest: &Guest, policy: &Policy, origin: &Origin) -> Result<Self, Refusal> {
        let (stream, address) = reach(guest, policy, origin, None).await?;
        let sender = speak_http(stream)
            .await
            .map_err(|error| Refusal::unreachable(&origin.target, error))?;
        Ok(Self { origin: origin.clone(), address, sender })
    }
}

/// A stream to an allowed host, which is verified if it is in TLS. That asks for `protocol`.
pub async fn reach(
    guest: &Guest,
    policy: &Policy,
    origin: &Origin,
    protocol: Option<Vec<u8>>,
) -> Result<(Box<dyn Io>, Option<SocketAddr>), Refusal> {
    let target = &origin.target;
    let url = format!("https://{}:{}", target.host, target.port).parse().ok();
    let proxy =
        guest.egress.network.proxy.as_ref().zip(url).and_then(|(all, url)| all.intercept(&url));
    let opening = async {
        let addresses = match admitted_addresses(guest, policy, target).await {
            // Behind a company's proxy, only that may be able to resolve a name.
            Err(refusal) if proxy.is_some() && refusal.is_unreachable() => Vec::new(),
            admitted => admitted?,
        };
        guest.egress.log.count(guest.branch.reference(), target, true);
        let connected = async {
            let (stream, address) = match &proxy {
                Some(proxy) => (dial_through(proxy, target).await?, addresses.first().copied()),
                None => dial(addresses).await.and_then(|stream| {
                    stream.peer_addr().map(|address| (Box::new(stream) as _, Some(address)))
                })?,
            };
            Ok((
                if origin.tls { speak_tls(guest, target, stream, protocol).await? } else { stream },
                address,
            ))
        };
        connected.await.map_err(|error: io::Error| Refusal::unreachable(target, error))
    };
    let opened = timeout(guest.egress.limits.request_wait, opening).await;
    opened.map_err(|_| Refusal::unreachable(target, "it does not answer"))?
}

async fn admitted_addresses(
    guest: &Guest,
    policy: &Policy,
    target: &Target,
) -> Result<Vec<SocketAddr>, Refusal> {
    let found = match target.address() {
        Some(address) => Ok(vec![address]),
        None => guest.egress.network.resolve(&target.host).await,
    };
    let found = found.map_err(|error| Refusal::unreachable(target, error))?;
    let (admitted, refused): (Vec<_>, Vec<_>) = found
        .into_iter()
        .map(|address| SocketAddr::new(address.to_canonical(), target.port))
        .partition(|address| policy.admits(*address));
    if !admitted.is_empty() {
        return Ok(admitted);
    }
    let first = refused.first().ok_or_else(|| Refusal::unreachable(target, "it has no address"))?;
    let (needed, branch) = (Target::from(*first), guest.branch.reference());
    guest.egress.log.count(branch, &needed, false);
    let why = format!("{target} resolves to {}, which is not a public address", needed.host);
    Err(Refusal::closed(why, &branch.label(), &needed))
}

async fn speak_tls(
    guest: &Guest,
    target: &Target,
    stream: Box<dyn Io>,
    protocol: Option<Vec<u8>>,
) -> io::Result<Box<dyn Io>> {
    let name = ServerName::try_from(target.bare_host().to_owned()).map_err(io::Error::other)?;
    let connector = TlsConnector::from(guest.egress.network.client()?);
    Ok(Box::new(connector.with_alpn(Vec::from_iter(protocol)).connect(name, stream).await?))
}

async fn dial_through(proxy: &Intercept, target: &Target) -> io::Result<Box<dyn Io>> {
    let (url, host) = (proxy.uri(), format!("{}:{}", target.host, target.port));
    if url.scheme_str() != Some("http") {
        return Err(io::Error::other("the company's proxy must have an http:// URL"));
    }
    let stream = TcpStream::connect((
        url.host().unwrap_or_default().trim_matches(['[', ']']),
        url.port_u16().unwrap_or(80),
    ))
    .await?;
    stream.set_nodelay(true)?;
    let mut request = http::Request::connect(&host)
        .header(HOST, &host)
        .body(upload::empty())
        .map_err(io::Error::other)?;
    request
        .headers_mut()
        .extend(proxy.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone())));
    let answer = speak_http(stream).await?.send_request(request).await.map_err(io::Error::other)?;
    if !answer.status().is_success() {
        return Err(io::Error::other(format!("the company's proxy answered {}", answer.status())));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(answer).await.map_err(io::Error::other)?)))
}

async fn dial(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let attempt = |(rank, address): (u32, SocketAddr)| async move {
        if rank > 0 {
            sleep(HEAD_START * rank).await;
        }
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true).map(|()| stream)
    };
    let mut attempts: FuturesUnordered<_> =
        (0..MAX_ADDRESSES).zip(addresses).map(attempt).collect();
    let mut last = Err(io::ErrorKind::AddrNotAvailable.into());
    while last.is_err()
        && let Some(attempt) = attempts.next().await
    {
        last = attempt;
    }
    last
}

async fn speak_http(stream: impl Io + 'static) -> io::Result<SendRequest<Upload>> {
    let mut client = http1::Builder::new();
    let handshake = client.max_buf_size(BUFFER_BYTES).handshake(TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    // Its errors reach the request or the reply that they concern.
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}
