//! The door of the remote's other hosts.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use http::Request;
use hyper::body::Incoming;
use ramet_gateway::s3::{self, Holder};
use ramet_protocol::{Error, Result};

use super::api::{Api, elsewhere};
use super::network::for_caller;
use crate::service::{Host, Service};
use crate::state::Daemon;
use crate::state::peers::{ERRAND, Errand, TOKEN};

const QUESTION_BYTES_MAX: usize = 1024;

pub fn takes(request: &Request<Incoming>) -> bool {
    request.uri().path() == "/peer" && request.headers().contains_key(TOKEN)
}

pub async fn answer(daemon: &Arc<Daemon>, api: &Api, mut request: Request<Incoming>) -> Response {
    let (token, own) = (request.headers_mut().remove(TOKEN), daemon.clone());
    let admit = move || {
        Host::admit(&own, token.as_ref().and_then(|token| token.to_str().ok()).unwrap_or_default())
    };
    let host = match blocking(admit).await {
        Ok(host) => host,
        Err(error) => return error.into_response(),
    };
    let mut response = serve(daemon, api, host, request).await.into_response();
    let id = daemon
        .workspaces
        .store()
        .remote()
        .and_then(|remote| remote.host().to_string().parse().ok());
    response.headers_mut().extend(id.map(|id| (TOKEN, id)));
    response
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::new("internal", error))?
}

async fn serve(
    daemon: &Arc<Daemon>,
    api: &Api,
    host: Host,
    mut request: Request<Incoming>,
) -> Result<Response> {
    Ok(match Errand::from_header(request.headers_mut().remove(ERRAND).as_ref())? {
        Errand::Ping => ().into_response(),
        Errand::Ask { volume } => {
            let question = to_bytes(Body::new(request.into_body()), QUESTION_BYTES_MAX)
                .await
                .map_err(Error::misuse)?;
            blocking(move || host.answer(volume, &question)).await?.into_response()
        }
        Errand::Lend { at, by, known } => {
            blocking(move || host.lend(at, by, known)).await?.into_response()
        }
        Errand::Flush { at } => blocking(move || host.flush(at)).await?.into_response(),
        Errand::Leave { at, by } => {
            blocking(move || host.leave(at, by)).await?.to_string().into_response()
        }
        Errand::Api { at, by, rest } => {
            if !elsewhere::is_for_owner(&rest) {
                return Err(Error::new("forbidden", "no host may ask another for that"));
            }
            let (service, at) =
                blocking(move || Ok((host.service_for(by), host.path(at)?))).await?;
            *request.uri_mut() = format!("/v1/volumes/{}/refs/{}{rest}", at.volume, at.reference)
                .parse()
                .map_err(Error::misuse)?;
            for_caller(&service, request, |request| api.answer(service.clone(), request)).await
        }
        Errand::S3 { at, volume_name, by, secret, uri, domain } => {
            let (service, at) =
                blocking(move || Ok((host.service_for(by), host.path(at)?))).await?;
            if at.volume != volume_name {
                return Err(Error::new(
                    "refused",
                    format!("its host calls the volume {}, and not {volume_name}", at.volume),
                ));
            }
            *request.uri_mut() = uri.parse().map_err(Error::misuse)?;
            let keyring = Arc::new(OneKey { service, secret });
            s3::answer_passed(daemon.workspaces.clone(), keyring, domain, request)
                .await?
                .map(Body::new)
        }
    })
}

/// The key that another host has sent along with a request.
struct OneKey {
    service: Service,
    secret: String,
}

impl s3::Keyring for OneKey {
    fn secret(&self, _: &str) -> Option<String> {
        Some(self.secret.clone())
    }

    fn holder(&self, _: &str) -> Option<Arc<dyn Holder>> {
        Some(Arc::new(self.service.clone()))
    }

    fn turn_away(&self, _: &str) {}
}
