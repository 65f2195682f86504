//! A WebSocket. Its handshake is a request like any other, and the whole of it is one effect.

use std::io;

use http::Response;
use http::header::{self, HeaderMap, HeaderValue};
use hyper::body::Incoming;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::connection::Connection;
use super::reply::{self, Reply};
use super::scrub::Scrubber;
use super::{headers, tunnel};
use crate::ledger::Flight;
use crate::policy::{Target, Verdict};

pub fn is_asked(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Puts back the two headers that describe one hop.
pub fn mark(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// Passes a server's consent on, and then carries the messages in the background.
pub fn relay(
    connection: &Connection,
    target: Target,
    client: OnUpgrade,
    mut answer: Response<Incoming>,
    scrubber: Option<Scrubber>,
    flight: Option<Flight>,
) -> Response<Reply> {
    let (server, mut response) =
        (hyper::upgrade::on(&mut answer), Response::new(reply::whole(String::new())));
    let mut head = scrubber
        .as_ref()
        .map_or_else(|| answer.headers().clone(), |it| it.headers(answer.headers()));
    headers::strip_hop_by_hop(&mut head);
    mark(&mut head);
    (*response.status_mut(), *response.headers_mut()) = (answer.status(), head);
    let (guest, slot) = (connection.guest.clone(), connection.slot.clone());
    tokio::spawn(guest.ended.clone().run_until_cancelled_owned(async move {
        let Ok((client, server)) = tokio::try_join!(client, server) else { return };
        let is_allowed = || {
            guest.egress.rules.policy(guest.branch.reference()).verdict(&target) != Verdict::Deny
        };
        tunnel::while_allowed(&slot, carry(client, server, scrubber), is_allowed).await;
        flight.into_iter().for_each(|flight| guest.land(flight));
    }));
    response
}

async fn carry(client: Upgraded, server: Upgraded, scrubber: Option<Scrubber>) -> io::Result<()> {
    let (mut from_client, to_client) = tokio::io::split(TokioIo::new(client));
    let (from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
    tokio::select! {
        sent = tokio::io::copy(&mut from_client, &mut to_server) => sent.map(drop),
        received = pass_frames(BufReader::new(from_server), to_client, scrubber) => received,
    }
}

/// A server's frames are not masked, so a secret in one can be found and overwritten.
async fn pass_frames(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    scrubber: Option<Scrubber>,
) -> io::Result<()> {
    let Some(mut scrubber) = scrubber else {
        return tokio::io::copy(&mut from, &mut to).await.map(drop);
    };
    let mut buffer = vec![0; 64 << 10];
    loop {
        let mut head = from.read_u16().await?.to_be_bytes().to_vec();
        let mut left = match head[1] {
            128.. => return Err(io::ErrorKind::InvalidData.into()),
            127 => from.read_u64().await.inspect(|length| head.extend(length.to_be_bytes()))?,
            126 => {
                from.read_u16().await.inspect(|length| head.extend(length.to_be_bytes()))?.into()
            }
            length => length.into(),
        };
        to.write_all(&head).await?;
        while left > 0 {
            let length = (&mut from).take(left).read(&mut buffer).await?;
            if length == 0 {
                return Ok(());
            }
            left -= length as u64;
            to.write_all(&scrubber.feed(&buffer[..length], left == 0)).await?;
        }
        to.flush().await?;
    }
}
