//! The API on TCP.
//!
//! - Every request needs a key, and its streams end when that key does.
//! - A page in a browser gets nothing: not from another origin, nor by pointing its own name at this address.
//! - An upload that stalls is cut. Only a command's input, or a connection to a guest, may be silent for long.
//! - A host name that begins with a link's token never reaches the API.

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
use super::port_links;
use crate::service::Service;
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
}

impl Network {
    pub fn new(daemon: &Arc<Daemon>, site: Site) -> Self {
        Self { daemon: daemon.clone(), site, api: Api::new() }
    }

    fn check_site(&self, headers: &HeaderMap) -> Result<()> {
        let text =
            |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        let name = host
            .parse::<Authority>()
            .map(|host| host.host().to_ascii_lowercase())
            .unwrap_or_default();
        // No page can make an address stand for another.
        if name.trim_matches(['[', ']']).parse::<IpAddr>().is_err() && !self.site.is_named(&name) {
            return Err(Error::new("forbidden", "the daemon does not answer to that host name")
                .hint("use its address, or start it with --api-url URL"));
        }
        let is_own = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(host))
        };
        if !text(header::ORIGIN).is_none_or(is_own) {
            return Err(Error::new(
                "forbidden",
                "the API takes no request from a page of another origin",
            ));
        }
        Ok(())
    }

    fn admit(&self, request: &Request<Incoming>) -> Result<Service> {
        // The path is left out of the audit log: a stranger chose it.
        let method = request.method().as_str();
        let turn_away =
            |error: &Error| Service::turn_away(&self.daemon, Door::Api, method, &error.message);
        self.check_site(request.headers()).inspect_err(turn_away)?;
        let credentials =
            request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let bearer = credentials
            .and_then(|text| text.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        Service::for_token(&self.daemon, bearer.map(|(_, token)| token.trim()), Door::Api, method)
    }
}

impl Answer for Network {
    type Body = Body;

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
        if let Some((token, _)) =
            host.and_then(|host| host.split_once('.')).filter(|(label, _)| is_token(label))
        {
            return port_links::answer(&self.daemon, &token.to_ascii_lowercase(), request).await;
        }
        let service = match self.admit(&request) {
            Ok(service) => service,
            Err(error) => return error.into_response(),
        };
        let patience = if ["/machine/exec", "/machine/attach", "/machine/connect"]
            .iter()
            .any(|end| request.uri().path().ends_with(end))
        {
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
        let ended = service.ended();
        let mut response = self.api.answer(service, request).await;
        // Agents write these files. A browser runs no script in one.
        response
            .headers_mut()
            .insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
        response
            .headers_mut()
            .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        // An answer that is whole already is given, such as that to a key which revokes itself.
        let is_whole = hyper::body::Body::size_hint(response.body()).exact().is_some();
        if is_whole { response } else { response.map(|body| Body::new(cut_short(body, ended))) }
    }
}
