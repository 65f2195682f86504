//! One request, from the guest to its server and back.
//!
//! - No name is resolved unless a rule allows it.
//! - An effect gets a fresh connection before it gets an entry, so a server that is down leaves
//!   none, and it is never sent twice.
//! - A redirect goes back to the guest, whose next request is judged afresh.

use std::error::Error as _;
use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};

use super::connection::Connection;
use super::refusal::Refusal;
use super::reply::{self, Reply};
use super::scrub::Scrubber;
use super::upload::{self, Prepared, Progress, Upload};
use super::upstream::{Origin, Upstream};
use super::{Guest, Slot, headers, websocket};
use crate::ledger::{Action, Effect, Flight, Outcome};
use crate::policy::{Policy, Verdict};
use crate::secrets::Credentials;

type Answer = Result<Response<Incoming>, Refusal>;

pub async fn forward(
    connection: &Connection,
    mut request: Request<Incoming>,
) -> Result<Response<Reply>, Refusal> {
    let upgrade = websocket::is_asked(request.headers()).then(|| hyper::upgrade::on(&mut request));
    let (mut head, body) = request.into_parts();
    let (guest, branch) = (&connection.guest, connection.guest.branch.reference());
    let origin = headers::origin(&head, connection.tunnel.as_ref())?;
    let (target, policy) = (&origin.target, guest.egress.rules.policy(branch));
    let verdict = policy.verdict(target);
    if verdict == Verdict::Deny {
        guest.egress.log.count(branch, target, false);
        return Err(Refusal::closed(format!("{target} is not allowed"), &branch.label(), target));
    }

    let only_reads = headers::only_reads(&head) && upgrade.is_none();
    let conditional = headers::is_git(&head, "git-receive-pack") && upgrade.is_none();
    let (limits, hasher) = (guest.egress.limits, guest.egress.authority.hasher());
    let Prepared { body, length, progress } = upload::prepare(body, limits, hasher).await?;
    let credentials = guest.egress.secrets.credentials(branch.volume().id(), target, origin.tls);
    rewrite(&mut head, &origin, length, &credentials)?;
    if upgrade.is_some() {
        websocket::mark(&mut head.headers);
        // An echo could not be found in a compressed message.
        if !credentials.spellings.is_empty() {
            head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        }
    }
    let (answer, flight) = if !only_reads && verdict != Verdict::Safe {
        let upstream = Upstream::open(guest, &policy, &origin).await?;
        cause(connection, upstream, Request::from_parts(head, body), progress, conditional).await?
    } else {
        let may_repeat = only_reads && length == Some(0);
        let request = Request::from_parts(head, body);
        (read(connection, &policy, &origin, request, &progress, may_repeat).await?, None)
    };
    let scrubber = Scrubber::new(credentials.spellings);
    if let Some(client) = upgrade.filter(|_| answer.status() == StatusCode::SWITCHING_PROTOCOLS) {
        return Ok(websocket::relay(connection, origin.target, client, answer, scrubber, flight));
    }
    let receipt = flight.map(|flight| (flight, connection.receipts.clone()));
    reply::relay(answer, scrubber, limits, receipt)
}

/// Turns the guest's head into the one that the server gets.
fn rewrite(
    head: &mut Parts,
    origin: &Origin,
    length: Option<u64>,
    credentials: &Credentials,
) -> Result<(), Refusal> {
    let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
    let slash = if path.starts_with('?') { "/" } else { "" };
    head.uri = Uri::try_from(format!("{slash}{path}")).map_err(Refusal::malformed)?;
    head.version = Version::HTTP_11;
    let headers = &mut head.headers;
    headers::strip_hop_by_hop(headers);
    // The guest's own spelling is kept, since a signature may cover it.
    let host = headers.remove(header::HOST).map_or_else(|| origin.authority().try_into(), Ok);
    headers.insert(header::HOST, host.map_err(Refusal::malformed)?);
    let had_length = headers.remove(header::CONTENT_LENGTH).is_some();
    match length {
        Some(0) if !had_length => None,
        Some(length) => headers.insert(header::CONTENT_LENGTH, length.into()),
        None => headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
    };
    if !credentials.spellings.is_empty() {
        // An echo could not be found in a compressed reply.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    for (name, value) in &credentials.headers {
        headers.insert(name, value.clone());
    }
    Ok(())
}

/// Sends a request that is no effect. One that `may_repeat` first tries the connection of the last.
async fn read(
    connection: &Connection,
    policy: &Policy,
    origin: &Origin,
    request: Request<Upload>,
    progress: &Progress,
    may_repeat: bool,
) -> Answer {
    let (guest, (head, body)) = (&connection.guest, request.into_parts());
    let idle = connection.idle.lock().take();
    let idle = idle.filter(|idle| {
        may_repeat
            && idle.origin == *origin
            && idle.address.is_none_or(|address| policy.admits(address))
    });
    if let Some(mut idle) = idle {
        let again = Request::from_parts(head.clone(), upload::empty());
        if let Ok(answer) = send(guest, &mut idle, again, progress).await {
            guest.egress.log.count(guest.branch.reference(), &origin.target, true);
            *connection.idle.lock() = Some(idle);
            return Ok(answer);
        }
    }
    let mut upstream = Upstream::open(guest, policy, origin).await?;
    let answer = send(guest, &mut upstream, Request::from_parts(head, body), progress).await?;
    *connection.idle.lock() = Some(upstream);
    Ok(answer)
}

/// Sends an effect, between its entry and its outcome.
async fn cause(
    connection: &Connection,
    mut upstream: Upstream,
    request: Request<Upload>,
    progress: Progress,
    conditional: bool,
) -> Result<(Response<Incoming>, Option<Flight>), Refusal> {
    let action = Action {
        method: request.method().to_string(),
        host: upstream.origin.target.host.clone(),
        path: request.uri().path().into(),
        body_hash: progress.hash.get().cloned(),
    };
    let (mut effect, flight) =
        begin(&connection.guest, &connection.slot, action, conditional).await?;

    // The outcome is worth having even if the guest does not stay for it.
    let (guest, slot) = (connection.guest.clone(), connection.slot.clone());
    let sending = tokio::spawn(async move {
        let answer = send(&guest, &mut upstream, request, &progress).await?;
        effect.action.body_hash = progress.hash.get().cloned();
        (effect.outcome, effect.status) = (Outcome::Answered, Some(answer.status().as_u16()));
        let finish =
            move |guest: &Guest| guest.egress.ledger.finish(guest.branch.volume(), &effect);
        if let Err(error) = blocking(&guest, finish).await? {
            tracing::warn!(%error, "the ledger lacks the outcome of an effect");
        }
        drop(slot);
        Answer::Ok(answer)
    });
    Ok((sending.await.map_err(stopping)??, Some(flight)))
}

/// Enters an effect. That may wait long for a bucket, so it has a thread that nobody else needs, and keeps its slot.
pub async fn begin(
    guest: &Arc<Guest>,
    slot: &Slot,
    action: Action,
    conditional: bool,
) -> Result<(Effect, Flight), Refusal> {
    let (guest, slot) = (guest.clone(), slot.clone());
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let enter = move || {
        let ledger = &guest.egress.ledger;
        let begun = ledger.begin(&guest.branch, action, conditional, &guest.awaited);
        // A guest that has given up meanwhile has sent nothing, and may try again.
        if let Err(Ok((effect, _flight))) = sender.send(begun) {
            ledger.withdraw(guest.branch.volume(), &effect);
        }
        drop(slot);
    };
    let unsent =
        |why| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("nothing was sent: {why}"));
    std::thread::Builder::new().spawn(enter).map_err(|error| unsent(error.to_string()))?;
    Ok(receiver.await.map_err(|error| unsent(error.to_string()))??)
}

async fn send(
    guest: &Guest,
    upstream: &mut Upstream,
    request: Request<Upload>,
    progress: &Progress,
) -> Answer {
    let Upstream { sender, origin, .. } = upstream;
    let mut sending = std::pin::pin!(async {
        sender.ready().await?;
        sender.send_request(request).await
    });
    let (wait, mut since) = (guest.egress.limits.reply_wait, Instant::now());
    let answer = loop {
        if let Ok(answer) = timeout_at(since + wait, &mut sending).await {
            break answer;
        }
        // The server's time runs from the last byte that it took.
        let moved = *progress.moved.borrow();
        if moved <= std::mem::replace(&mut since, moved) {
            let why = format!("{} does not answer", origin.target);
            return Err(Refusal::new(StatusCode::GATEWAY_TIMEOUT, why));
        }
    };
    answer.map_err(|error| match error.source().and_then(|cause| cause.downcast_ref::<Refusal>()) {
        Some(own) => own.clone(),
        None => {
            let why = format!("{} gave no answer, and may have acted: {error}", origin.target);
            Refusal::new(StatusCode::BAD_GATEWAY, why)
        }
    })
}

async fn blocking<T: Send + 'static>(
    guest: &Arc<Guest>,
    work: impl FnOnce(&Guest) -> T + Send + 'static,
) -> Result<T, Refusal> {
    let guest = guest.clone();
    tokio::task::spawn_blocking(move || work(&guest)).await.map_err(stopping)
}

fn stopping(_: tokio::task::JoinError) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the daemon is stopping")
}
