//! A connection to one host and port, whatever it speaks.
//!
//! - HTTP, plain or in TLS, is judged a request at a time.
//! - Anything else is opaque. It needs a rule that names its port, gets no secret, and is one effect.
//! - It counts as seen only once it is over: a guest that is restored from before that would start again.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader, copy_bidirectional_with_sizes};
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::server::Acceptor;

use super::connection::converse;
use super::refusal::Refusal;
use super::upstream::{self, Io, Origin};
use super::{Guest, Slot, exchange};
use crate::ledger::Action;
use crate::policy::{Target, Verdict};

/// The first byte of a TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;
/// How long a client is silent before the server is given the chance to speak first.
const HEAD_START: Duration = Duration::from_millis(100);
/// An opaque connection is held against the rules this often.
const RULES_CHECK: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 64 << 10;

/// A stream whose next bytes can be looked at.
pub type Peekable = BufReader<Box<dyn Io>>;

fn peekable(stream: impl Io + 'static) -> Peekable {
    BufReader::with_capacity(BUFFER_BYTES, Box::new(stream))
}

/// Who has spoken first.
enum Opening {
    Tls,
    Http,
    /// With the server's connection, if that was made meanwhile.
    Opaque(Option<Peekable>),
}

pub async fn serve(
    guest: &Arc<Guest>,
    slot: &Slot,
    target: Target,
    stream: impl Io + 'static,
) -> io::Result<()> {
    let (mut stream, mut origin, mut protocol) =
        (peekable(stream), Origin { target, tls: false }, None);
    let mut opening = hear(guest, &origin, &mut stream).await?;
    if let Opening::Tls = opening {
        let handshake =
            timeout(guest.egress.limits.request_wait, accept_tls(guest, &origin.target, stream));
        (stream, protocol) = handshake.await??;
        origin.tls = true;
        opening = if protocol.is_some() {
            Opening::Opaque(None)
        } else {
            hear(guest, &origin, &mut stream).await?
        };
    }
    match opening {
        Opening::Http => drop(converse(guest, stream, slot, Some(origin)).await),
        Opening::Tls => splice(guest, slot, &origin, stream, None, protocol).await?,
        Opening::Opaque(server) => splice(guest, slot, &origin, stream, server, protocol).await?,
    }
    Ok(())
}

/// Also returns the protocol that the client insists on, if that is not HTTP/1.
async fn accept_tls(
    guest: &Guest,
    target: &Target,
    stream: Peekable,
) -> io::Result<(Peekable, Option<Vec<u8>>)> {
    let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
    let mut server = guest.egress.authority.server(target.bare_host()).map_err(io::Error::other)?;
    let offered: Vec<_> =
        start.client_hello().alpn().into_iter().flatten().map(Vec::from).collect();
    let speaks_http = offered.iter().any(|name| server.alpn_protocols.contains(name));
    let protocol = offered.into_iter().next_back().filter(|_| !speaks_http);
    if let Some(protocol) = &protocol {
        let mut own = ServerConfig::clone(&server);
        own.alpn_protocols = vec![protocol.clone()];
        server = own.into();
    }
    Ok((peekable(start.into_stream(server).await?), protocol))
}

async fn hear(guest: &Guest, origin: &Origin, client: &mut Peekable) -> io::Result<Opening> {
    let policy = guest.egress.rules.policy(guest.branch.reference());
    let wait = guest.egress.limits.request_wait;
    let first = async {
        Ok(match client.fill_buf().await? {
            [] => return Err(io::ErrorKind::UnexpectedEof.into()),
            [TLS_HANDSHAKE, ..] => Opening::Tls,
            bytes if looks_like_http(bytes) => Opening::Http,
            _ => Opening::Opaque(None),
        })
    };
    if policy.opaque_verdict(&origin.target) == Verdict::Deny {
        let is_web = [false, true].map(Origin::default_port).contains(&origin.target.port);
        return match timeout(wait, first).await {
            // The proxy's answer to it is that it is malformed.
            Ok(Ok(Opening::Opaque(_)))
                if is_web && policy.verdict(&origin.target) != Verdict::Deny =>
            {
                Ok(Opening::Http)
            }
            Err(silence) if is_web => Err(silence.into()),
            heard => heard.unwrap_or(Ok(Opening::Opaque(None))),
        };
    }
    // Nothing is sent to the server here, and nothing of its reaches the guest.
    let greeting = async {
        sleep(HEAD_START).await;
        if let Ok((server, _)) = upstream::reach(guest, &policy, origin, None).await
            && let mut server = peekable(server)
            && server.fill_buf().await.is_ok_and(|greeting| !greeting.is_empty())
        {
            return Ok(Opening::Opaque(Some(server)));
        }
        // An HTTP client that is only slow gets to hear why.
        sleep(wait).await;
        Err(io::ErrorKind::NotConnected.into())
    };
    tokio::select! {
        biased;
        opening = first => opening,
        opening = greeting => opening,
    }
}

/// A method, and the start of a path or a URL.
fn looks_like_http(bytes: &[u8]) -> bool {
    let (method, rest) =
        bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_uppercase()).count());
    let starts: [&[u8]; 4] = [b" /", b" http://", b" https://", b" * HTTP/1"];
    !method.is_empty()
        && (method == b"CONNECT" || starts.iter().any(|start| rest.starts_with(start)))
}

async fn splice(
    guest: &Arc<Guest>,
    slot: &Slot,
    origin: &Origin,
    mut client: Peekable,
    server: Option<Peekable>,
    protocol: Option<Vec<u8>>,
) -> io::Result<()> {
    let (branch, target) = (guest.branch.reference(), &origin.target);
    let policy = guest.egress.rules.policy(branch);
    let verdict = policy.opaque_verdict(target);
    if verdict == Verdict::Deny {
        guest.egress.log.count_host(branch, format!("{}:{}", target.host, target.port), false);
        return Ok(());
    }
    // The protocol has no room for a reason, so that goes to the log.
    let refused = |refusal: Refusal| {
        tracing::info!("a connection of {} is closed: {refusal}", branch.label());
        io::Error::other(refusal)
    };
    let mut server = match server {
        Some(server) => server,
        None => {
            peekable(upstream::reach(guest, &policy, origin, protocol).await.map_err(refused)?.0)
        }
    };
    let action = Action {
        method: "TCP".into(),
        host: target.host.clone(),
        path: format!("port {}", target.port),
        body_hash: None,
    };
    let flight = match verdict {
        Verdict::Safe => None,
        _ => Some(exchange::begin(guest, slot, action, false).await.map_err(refused)?.1),
    };
    slot.passes_half_close.store(true, Ordering::Relaxed);
    let carrying =
        copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES);
    let is_allowed = || guest.egress.rules.policy(branch).opaque_verdict(target) != Verdict::Deny;
    while_allowed(slot, carrying, is_allowed).await;
    flight.into_iter().for_each(|flight| guest.land(flight));
    Ok(())
}

/// Carries a connection until it ends, its client has left, or the rules no longer allow it.
pub async fn while_allowed(slot: &Slot, carrying: impl Future, is_allowed: impl Fn() -> bool) {
    let watch = async {
        // What a client that has left had sent may still be under way, and gets as long as a body's part would.
        let mut checks_left = 30;
        while is_allowed() && checks_left > 0 {
            sleep(RULES_CHECK).await;
            checks_left -= u32::from(slot.has_left.load(Ordering::Relaxed));
        }
    };
    tokio::select! {
        _ = carrying => {}
        () = watch => {}
    }
}
