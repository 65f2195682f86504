//! The one port on TCP, which leads to the API, E2B's API, an agent's tools, the page, and servers in guests.
//! Other hosts come by it too.
//!
//! - Every request needs a key, or a token that stands for one, and its streams end when that key does.
//! - A page in a browser gets nothing: not from another origin, nor by pointing its own name at this address.
//! - An upload that stalls is cut. Only a command's input, or a connection to a guest, may be silent for long.
//! - A host name that leads to a guest never reaches another door.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use http::header::{self, HeaderValue};
use http::uri::Authority;
use http::{HeaderMap, Request};
use hyper::body::Incoming;
use ramet_gateway::door::{Answer, cut_short};
use ramet_protocol::audit::Door;
use ramet_protocol::{Error, Result};
use tokio_stream::StreamExt;

use super::api::Api;
use super::e2b::{Addressee, E2b};
use super::page::{self, Page};
use super::{hosts, mcp, port_links};
use crate::service::Service;
use crate::service::passes::private_host;
use crate::state::Daemon;
use crate::state::listeners::Site;
use crate::state::port_links::is_token;

/// How long an upload may bring nothing. Its sender may be reading a pipe.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(300);

const COMMAND_PATIENCE: Duration = Duration::from_secs(365 * 86_400);

pub struct Network {
    daemon: Arc<Daemon>,
    site: Site,
    api: Api,
    e2b: E2b,
    page: Page,
}

impl Network {
    pub fn new(daemon: &Arc<Daemon>, site: Site) -> Self {
        Self {
            daemon: daemon.clone(),
            site,
            api: Api::new(),
            e2b: E2b::new(daemon),
            page: Page::new(daemon),
        }
    }

    fn check_site(&self, headers: &HeaderMap) -> Result<()> {
        let text =
            |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        let name = host
            .parse::<Authority>()
            .map(|host| host.host().to_ascii_lowercase())
            .unwrap_or_default();
        let is_named =
            self.site.is_named(&name) || private_host(&self.daemon).is_ok_and(|own| own == name);
        // No page can make an address stand for another.
        if name.trim_matches(['[', ']']).parse::<IpAddr>().is_err() && !is_named {
            return Err(Error::new("forbidden", "the daemon does not answer to that host name")
                .hint("use its address, or start it with --api-url URL"));
        }
        let is_own = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(host))
        };
        if !text(header::ORIGIN).is_none_or(is_own) {
            return Err(Error::new(
                "forbidden",
                "Ramet takes no request from a page of another origin",
            ));
        }
        Ok(())
    }

    fn admit(&self, request: &Request<Incoming>, door: Door) -> Result<Service> {
        let credentials =
            request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let bearer = credentials
            .and_then(|text| text.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        Service::for_token(
            &self.daemon,
            bearer.map(|(_, token)| token.trim()),
            door,
            request.method().as_str(),
        )
    }

    /// Answers all that does not come from a guest's own server.
    async fn route(
        &self,
        mut request: Request<Incoming>,
        sandbox: Option<Addressee>,
    ) -> axum::response::Result<Response> {
        let path = request.uri().path();
        let door = match path {
            _ if sandbox.is_some() || E2b::takes(&request) => Door::E2b,
            _ if page::takes(path) => Door::Page,
            mcp::PATH => Door::Mcp,
            _ => Door::Api,
        };
        // A sandbox has a name of its own, and a token that no browser sends unasked.
        if sandbox.is_none()
            && let Err(error) = self.check_site(request.headers())
        {
            // The path is left out of the audit log: a stranger chose it.
            Service::turn_away(&self.daemon, door, request.method().as_str(), &error.message);
            return Ok(if door == Door::Page {
                page::refusal(&error)
            } else {
                error.into_response()
            });
        }
        Ok(match door {
            Door::Page => match self.page.admit(&mut request) {
                Some(service) => {
                    for_caller(&service, request, |request| self.page.answer(request)).await
                }
                None => self.page.answer(request.map(Body::new)).await,
            },
            Door::E2b => {
                let service = self.e2b.admit(&mut request, sandbox.as_ref())?;
                for_caller(&service, request, |request| self.e2b.answer(service.clone(), request))
                    .await
            }
            Door::Mcp => {
                let service = self.admit(&request, door)?;
                for_caller(&service, request, |request| mcp::answer(service.clone(), request)).await
            }
            _ => {
                let service = self.admit(&request, door)?;
                for_caller(&service, request, |request| self.api.answer(service.clone(), request))
                    .await
            }
        })
    }
}

/// Has `answer` serve a request, both of whose bodies end with the caller's key.
pub(super) async fn for_caller<F: Future<Output = Response>>(
    service: &Service,
    request: Request<Incoming>,
    answer: impl FnOnce(Request<Body>) -> F,
) -> Response {
    let may_be_silent =
        ["/machine/exec", "/machine/attach", "/machine/connect", "/v1/mcp", "/StreamInput"];
    let patience = if may_be_silent.iter().any(|end| request.uri().path().ends_with(end)) {
        COMMAND_PATIENCE
    } else {
        UPLOAD_PATIENCE
    };
    let request = request.map(|body| {
        let chunks = Body::new(cut_short(body, service.ended()))
            .into_data_stream()
            .map_err(io::Error::other);
        Body::from_stream(chunks.timeout(patience).map(|chunk| chunk?))
    });
    let response = answer(request).await;
    // An answer that is whole already is given, such as that to a key which revokes itself.
    let is_whole = hyper::body::Body::size_hint(response.body()).exact().is_some();
    if is_whole {
        response
    } else {
        response.map(|body| Body::new(cut_short(body, service.ended())))
    }
}

impl Answer for Network {
    type Body = Body;

    async fn answer(&self, request: Request<Incoming>) -> Response {
        if hosts::takes(&request) {
            return hosts::answer(&self.daemon, &self.api, request).await;
        }
        let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
        if let Some((token, _)) =
            host.and_then(|host| host.split_once('.')).filter(|(label, _)| is_token(label))
        {
            return port_links::answer(&self.daemon, &token.to_ascii_lowercase(), request).await;
        }
        let mut response = match Addressee::of(request.headers()) {
            Some(to) if to.is_a_server() && to.has_own_origin() => {
                return self.e2b.relay(to, request).await;
            }
            Some(to) if to.is_a_server() => {
                let mut response = self.e2b.relay(to, request).await;
                response.headers_mut().remove(header::CONTENT_SECURITY_POLICY);
                response
            }
            sandbox => self.route(request, sandbox).await.into_response(),
        };
        // Agents write these files. A browser runs no script in one.
        let headers = response.headers_mut();
        headers
            .entry(header::CONTENT_SECURITY_POLICY)
            .or_insert(HeaderValue::from_static("sandbox"));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }
}
