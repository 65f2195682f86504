//! E2B's API, for its SDKs: the control plane, and what its program in a sandbox would answer.

mod control;
mod files;
mod folders;
mod lists;
mod processes;
mod requests;
mod rpc;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use http::{HeaderMap, Request, StatusCode};
use hyper::body::Incoming;
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use ramet_protocol::audit::Door;
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, Result};
use serde_json::json;

use super::port_links;
use crate::service::Service;
use crate::service::sandboxes::{Proof, Sandbox};
use crate::state::Daemon;

/// The port at which an SDK looks for commands and files.
const OWN_PORT: u16 = 49983;
const ACCESS_TOKEN: &str = "x-access-token";
const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";

pub struct E2b {
    daemon: Arc<Daemon>,
    control: Router,
    inside: Router,
}

/// The sandbox and the port that a request is for.
pub struct Addressee {
    id: String,
    port: u16,
    /// If its host name says so, the next label of that, which may be a token.
    by_host: Option<String>,
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl Addressee {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let by_host = || {
            let host = text(headers, HOST.as_str())?.to_ascii_lowercase();
            let (first, rest) = host.split_once('.')?;
            let (port, id) = first.split_once('-').filter(|(_, id)| {
                id.starts_with('s') && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
            })?;
            Some(Self {
                id: id.into(),
                port: port.parse().ok()?,
                by_host: rest.split('.').next().map(String::from),
            })
        };
        let by_header = || {
            let port = text(headers, "e2b-sandbox-port")
                .map_or(Some(OWN_PORT), |port| port.parse().ok())?;
            Some(Self { id: text(headers, "e2b-sandbox-id")?.into(), port, by_host: None })
        };
        by_host().or_else(by_header)
    }

    /// Whether the request is for a server of the guest's own.
    pub fn is_a_server(&self) -> bool {
        self.port != OWN_PORT
    }

    /// Whether a browser gives its answer an origin of its own.
    pub fn has_own_origin(&self) -> bool {
        self.by_host.is_some()
    }
}

impl E2b {
    pub fn new(daemon: &Arc<Daemon>) -> Self {
        let health = async |inside: Inside| {
            inside.run(|_, _, _| Ok(StatusCode::NO_CONTENT)).await.map_err(Failed::inside)
        };
        let inside = Router::new()
            .route("/health", get(health))
            .merge(files::routes())
            .merge(folders::routes())
            .merge(processes::routes());
        Self {
            daemon: daemon.clone(),
            control: control::routes(),
            inside: inside.fallback(control::unserved).with_state(()),
        }
    }

    /// Whether a request that names no sandbox is for this door.
    pub fn takes(request: &Request<Incoming>) -> bool {
        let path = request.uri().path();
        path == files::PATH
            || (request.headers().contains_key("x-api-key") && !path.starts_with("/v1/"))
    }

    /// The caller of a request that is not for a guest's server, and whatever else its handler must know.
    pub fn admit(
        &self,
        request: &mut Request<Incoming>,
        to: Option<&Addressee>,
    ) -> Result<Service, Failed> {
        let (headers, method) = (request.headers(), request.method().as_str());
        let (service, id) = match (to, text(headers, ACCESS_TOKEN)) {
            (_, None) if request.uri().path() == files::PATH => {
                files::admit(&self.daemon, request)?
            }
            (None, _) => {
                return Ok(Service::for_token(
                    &self.daemon,
                    text(headers, "x-api-key"),
                    Door::E2b,
                    method,
                )?);
            }
            (Some(to), token) => {
                match Service::for_sandbox(&self.daemon, &to.id, &Proof::Access(token)) {
                    Ok(service) => (service, to.id.clone()),
                    Err(error) => {
                        return Err(
                            Failed::inside(error).of_a_call(request.uri().path().contains('.'))
                        );
                    }
                }
            }
        };
        let basic = text(headers, AUTHORIZATION.as_str())
            .and_then(|text| BASE64_STANDARD.decode(text.strip_prefix("Basic ")?).ok());
        let user = basic.map(|pair| {
            String::from_utf8_lossy(&pair).split(':').next().unwrap_or_default().to_owned()
        });
        request.extensions_mut().insert(Inside {
            service: service.clone(),
            id,
            user: user.filter(|user| !user.is_empty()),
        });
        Ok(service)
    }

    pub async fn answer(&self, service: Service, mut request: Request<Body>) -> Response {
        let routes = if request.extensions().get::<Inside>().is_some() {
            &self.inside
        } else {
            &self.control
        };
        request.extensions_mut().insert(service);
        let Ok(response) = TowerToHyperService::new(routes.clone()).call(request).await;
        response
    }

    /// Passes a request to a server in the guest, which is shown no token.
    pub async fn relay(&self, to: Addressee, mut request: Request<Incoming>) -> Response {
        let headers = [ACCESS_TOKEN, TRAFFIC_TOKEN].map(|name| request.headers_mut().remove(name));
        let tokens = Vec::from_iter(
            headers.iter().flatten().flat_map(|value| value.to_str()).chain(to.by_host.as_deref()),
        );
        let service = Service::for_sandbox(&self.daemon, &to.id, &Proof::Traffic(&tokens));
        let dial = async {
            let (service, port) = (service?, to.port);
            let ended = service.ended();
            let dial = move |service: &Service| {
                service.use_sandbox(&to.id, |at, _| service.connect_to_port(at, port))
            };
            Ok((service.blocking(dial).await?, ended))
        };
        port_links::relay(dial.await, request).await
    }
}

/// A handler's only way to its sandbox.
#[derive(Clone)]
struct Inside {
    service: Service,
    id: String,
    /// Whom the request is for, if not the machine's user.
    user: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Inside {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts
            .extensions
            .remove()
            .ok_or_else(|| Error::new("internal", "the request has no sandbox"))
    }
}

impl Inside {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Service, &RefPath, &Sandbox) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let id = self.id.clone();
        self.service
            .clone()
            .blocking(move |service| {
                service.use_sandbox(&id, |at, sandbox| work(service, at, sandbox))
            })
            .await
    }
}

/// An error as the SDKs show it.
pub struct Failed {
    status: StatusCode,
    error: Box<Error>,
    is_of_a_call: bool,
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        // The SDKs take 409 to mean that a sandbox is paused already, and say no more.
        let status = match error.status() {
            StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
            status => status,
        };
        Self { status, error: error.into(), is_of_a_call: false }
    }
}

impl Failed {
    /// Inside a sandbox, 404 is about a file.
    fn inside(error: Error) -> Self {
        let is_gone = error.code == "no_sandbox";
        // Programs look for these words, which the SDKs have for a connection that broke.
        let ended = "perhaps the sandbox was killed or reached its end of life, or was paused";
        let failed = Self::from(if error.code == "guest" { error.hint(ended) } else { error });
        if is_gone { Self { status: StatusCode::BAD_GATEWAY, ..failed } } else { failed }
    }

    fn of_a_call(self, is_of_a_call: bool) -> Self {
        Self { is_of_a_call, ..self }
    }

    fn body(&self) -> serde_json::Value {
        let hint = self.error.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
        let code = if self.is_of_a_call {
            json!(rpc::code(&self.error))
        } else {
            json!(self.status.as_u16())
        };
        json!({"code": code, "message": format!("{}{hint}", self.error.message)})
    }
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        (self.status, Json(self.body())).into_response()
    }
}
