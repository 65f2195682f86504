//! One connection of a guest: plain requests, and then perhaps a tunnel with more inside.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use http::header::{CONNECTION, EXPECT, HeaderValue};
use http::{Method, Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::delivery::{Receipts, Watched};
use super::refusal::Refusal;
use super::reply::{self, Reply};
use super::upstream::{Io, Origin, Upstream};
use super::{Guest, Slot, exchange, tunnel};
use crate::policy::Target;

/// What the requests of one connection share.
pub struct Connection {
    pub guest: Arc<Guest>,
    pub slot: Slot,
    /// Where the tunnel leads, if this is inside one.
    pub tunnel: Option<Origin>,
    pub receipts: Arc<Receipts>,
    /// The connection to a server that the last request left open.
    pub idle: Mutex<Option<Upstream>>,
    /// The tunnel that the guest has asked for.
    asked: Mutex<Option<(Target, OnUpgrade)>>,
}

/// With no `target`, the guest knows that it talks to a proxy.
pub async fn serve(
    guest: Arc<Guest>,
    stream: impl Io + 'static,
    slot: Slot,
    target: Option<Target>,
) {
    let serving = async {
        if let Some(target) = target {
            return tunnel::serve(&guest, &slot, target, stream).await;
        }
        let Some((target, upgrade)) = converse(&guest, stream, &slot, None).await else {
            return Ok(());
        };
        let upgraded =
            timeout(guest.egress.limits.request_wait, upgrade).await?.map_err(io::Error::other)?;
        tunnel::serve(&guest, &slot, target, TokioIo::new(upgraded)).await
    };
    if let Err(error) = serving.await {
        tracing::debug!(%error, "a guest's tunnel failed");
    }
}

/// Answers requests until the stream ends, or until one asks for a tunnel.
pub async fn converse(
    guest: &Arc<Guest>,
    stream: impl Io + 'static,
    slot: &Slot,
    tunnel: Option<Origin>,
) -> Option<(Target, OnUpgrade)> {
    let (receipts, idle, asked) = Default::default();
    let (guest, slot) = (guest.clone(), slot.clone());
    let connection = Connection { guest, slot, tunnel, receipts, idle, asked };
    let stream = Watched::new(stream, connection.guest.clone(), connection.receipts.clone());
    let service = service_fn(|request| connection.answer(request));
    let limits = connection.guest.egress.limits;
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(limits.request_wait);
    server.max_buf_size(limits.head_bytes).auto_date_header(false);
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).with_upgrades().await
    {
        tracing::debug!(%error, "a guest's connection failed");
    }
    connection.asked.into_inner()
}

impl Connection {
    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Reply>, Infallible> {
        // hyper sends no 100 Continue for an empty body, after which the AWS CLI misreads the connection's next answer.
        let is_last = request.headers().contains_key(EXPECT) && request.body().is_end_stream();
        let answer = match *request.method() {
            Method::CONNECT => self.open_tunnel(request),
            _ => exchange::forward(self, request).await,
        };
        let mut response = answer.unwrap_or_else(Refusal::into_response);
        if is_last {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    /// A tunnel opens to any host, and leads nowhere yet. Clients hide the body of a refused
    /// CONNECT, so the requests inside are refused instead.
    fn open_tunnel(&self, request: Request<Incoming>) -> Result<Response<Reply>, Refusal> {
        let authority = request.uri().authority().filter(|_| self.tunnel.is_none());
        let target = authority.and_then(|authority| Target::parse(authority.as_str(), 443));
        let target = target.ok_or_else(|| Refusal::malformed("CONNECT takes HOST:PORT, once"))?;
        *self.asked.lock() = Some((target, hyper::upgrade::on(request)));
        Ok(Response::new(reply::whole(String::new())))
    }
}
