//! The way to one other host.
//!
//! A request may rightly take long, so none has a deadline. It fails once the host stops answering pings.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::Response;
use futures::TryStreamExt;
use http::{HeaderValue, Request, header};
use hyper::body::Body as _;
use parking_lot::Mutex;
use ramet_gateway::door::cut_short;
use ramet_protocol::{Error, Failure, Result};
use ramet_store::remote::HostId;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::{Card, ERRAND, Errand, TOKEN, pinned};
use crate::cloud::Patience;
use crate::state::streams::{receive_into, send_from};

const CONNECT_TIME: Duration = Duration::from_secs(5);
const PING_PERIOD: Duration = Duration::from_secs(3);
const PING_TIME: Duration = Duration::from_secs(10);
/// Less than a listener keeps an idle connection.
const IDLE_TIME: Duration = Duration::from_secs(15);
/// How long callers that can do without leave a host alone that has failed.
const RESPITE: Duration = Duration::from_secs(30);

pub struct Peer {
    pub host: HostId,
    /// `NAME (ID)`.
    pub name: String,
    url: String,
    token: HeaderValue,
    client: reqwest::Client,
    runtime: Handle,
    patience: Patience,
    failed: Mutex<Option<Instant>>,
}

impl Peer {
    pub(super) fn new(host: HostId, card: &Card, token: &str, runtime: Handle) -> Result<Self> {
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(
                pinned::config(card.certificate_hash.clone()).map_err(Error::misuse)?,
            )
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIME)
            .pool_idle_timeout(IDLE_TIME)
            .tcp_user_timeout(None);
        Ok(Self {
            host,
            name: format!("{} ({host})", card.name),
            url: card.url.clone().unwrap_or_default(),
            token: token.parse().map_err(Error::misuse)?,
            client: client.build().map_err(Error::misuse)?,
            runtime,
            patience: Patience::default(),
            failed: Mutex::default(),
        })
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed.lock().is_some()
    }

    pub(super) fn has_just_failed(&self) -> bool {
        self.failed.lock().is_some_and(|when| when.elapsed() < RESPITE)
    }

    fn down(&self, why: impl std::fmt::Display) -> Error {
        *self.failed.lock() = Some(Instant::now());
        Error::new(
            "host_down",
            format!("host {} does not answer at {}: {why}", self.name, self.url),
        )
    }

    async fn exchange(&self, errand: &Errand, request: Request<Body>) -> Result<reqwest::Response> {
        let (mut head, body) = request.into_parts();
        for own in [header::CONNECTION, TOKEN, ERRAND] {
            head.headers.remove(own);
        }
        let request =
            self.client.request(head.method, format!("{}/peer", self.url)).headers(head.headers);
        let request = request.header(TOKEN, &self.token).header(ERRAND, errand.to_header()?);
        let broken = Arc::new(OnceLock::new());
        let request = if body.is_end_stream() {
            request
        } else {
            let broken = broken.clone();
            let note = move |error: &axum::Error| _ = broken.set(Error::broken_body(error));
            request.body(reqwest::Body::wrap_stream(body.into_data_stream().inspect_err(note)))
        };
        let mut response = request.send().await.map_err(|error| {
            // A body that breaks off on its way here says nothing of the other host.
            if let Some(error) = broken.get() {
                return error.clone();
            }
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                error.source()
            });
            let doubt = if error.is_connect() { "" } else { "; the request may have taken effect" };
            self.down(format_args!("{}{doubt}", causes.last().unwrap_or(&error)))
        })?;
        if response.headers_mut().remove(TOKEN).is_none_or(|id| id != self.host.to_string()) {
            return Err(self.down(format_args!(
                "another server, or one that does not know this host, says {}",
                response.status()
            )));
        }
        response.headers_mut().remove(header::CONNECTION);
        self.failed.lock().take();
        Ok(response)
    }

    /// Resolves when it has left a ping unanswered.
    async fn silence(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PING_PERIOD).await;
            let ping = self.exchange(&Errand::Ping, Request::default());
            if !matches!(tokio::time::timeout(PING_TIME, ping).await, Ok(Ok(_))) {
                return;
            }
        }
    }

    /// Passes a request on, and streams its answer.
    pub async fn send(
        self: &Arc<Self>,
        errand: &Errand,
        request: Request<Body>,
    ) -> Result<Response> {
        let mut silence = Box::pin(self.clone().silence());
        let response = tokio::select! {
            response = self.exchange(errand, request) => response?,
            () = &mut silence => return Err(self.down("it is silent; the request may have taken effect")),
        };
        Ok(http::Response::from(response).map(|body| Body::new(cut_short(body, silence))))
    }

    /// Posts a body. An answer that is a failure becomes the error.
    async fn post(self: &Arc<Self>, errand: &Errand, body: Body) -> Result<Body> {
        let response =
            self.send(errand, Request::post("/").body(body).map_err(Error::misuse)?).await?;
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        let failure = serde_json::from_slice::<Failure>(&self.read(response.into_body()).await?);
        Err(failure.map_or_else(|error| self.down(error), |failure| failure.error))
    }

    async fn read(&self, body: Body) -> Result<Vec<u8>> {
        axum::body::to_bytes(body, usize::MAX)
            .await
            .map(Vec::from)
            .map_err(|_| self.down("its answer broke off"))
    }

    fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = mpsc::channel();
        let _task =
            AbortOnDropHandle::new(self.runtime.spawn(async move { answer.send(work.await) }));
        self.patience.wait(&answered)?
    }

    /// For blocking code.
    pub fn call(self: &Arc<Self>, errand: Errand, body: Vec<u8>) -> Result<Vec<u8>> {
        let peer = self.clone();
        self.wait(async move { peer.read(peer.post(&errand, body.into()).await?).await })
    }

    /// A socket that carries the two bodies of a request.
    pub fn open(self: &Arc<Self>, errand: Errand) -> Result<UnixStream> {
        let (peer, (ours, theirs)) = (self.clone(), UnixStream::pair()?);
        ours.set_nonblocking(true)?;
        self.wait(async move {
            let (from, to) = tokio::net::UnixStream::from_std(ours)?.into_split();
            tokio::spawn(receive_into(peer.post(&errand, send_from(from)).await?, to));
            Ok(theirs)
        })
    }
}
