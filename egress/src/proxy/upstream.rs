//! Connections to real servers. A name is resolved once, and only an address that passed is dialled.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::Guest;
use super::refusal::Refusal;
use super::upload::Upload;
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
    pub address: SocketAddr,
    pub sender: SendRequest<Upload>,
}

impl Upstream {
    /// Connects to an allowed host.
    pub async fn open(guest: &Guest, policy: &Policy, origin: &Origin) -> Result<Self, Refusal> {
        let opening = async {
            let addresses = admitted_addresses(guest, policy, &origin.target).await?;
            guest.egress.log.count(guest.branch.reference(), &origin.target, true);
            let connected = connect(guest, origin, addresses).await;
            connected.map_err(|error| Refusal::unreachable(&origin.target, error))
        };
        let opened = timeout(guest.egress.limits.request_wait, opening).await;
        opened.map_err(|_| Refusal::unreachable(&origin.target, "it does not answer"))?
    }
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

async fn connect(guest: &Guest, origin: &Origin, to: Vec<SocketAddr>) -> io::Result<Upstream> {
    let stream = dial(to).await?;
    stream.set_nodelay(true)?;
    let address = stream.peer_addr()?;
    let sender = if origin.tls {
        let name = ServerName::try_from(origin.target.bare_host().to_owned());
        let connector = TlsConnector::from(guest.egress.network.client()?);
        speak_http(connector.connect(name.map_err(io::Error::other)?, stream).await?).await?
    } else {
        speak_http(stream).await?
    };
    Ok(Upstream { origin: origin.clone(), address, sender })
}

async fn dial(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let attempt = |(rank, address): (u32, SocketAddr)| async move {
        if rank > 0 {
            sleep(HEAD_START * rank).await;
        }
        TcpStream::connect(address).await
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

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<SendRequest<Upload>> {
    let mut client = http1::Builder::new();
    let handshake = client.max_buf_size(BUFFER_BYTES).handshake(TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    // Its errors reach the request or the reply that they concern.
    tokio::spawn(connection);
    Ok(sender)
}
