//! What stands before s3s: each request is guarded on its way in, and each response finished on its way out.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::header::{self, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use ramet_fs::Workspaces;
use ramet_store::metrics::{Latency, S3_FAILURES};
use s3s::config::{S3Config, StaticConfigProvider};
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::{Body, S3Error, s3_error};

use super::access::{Access, Admitted};
use super::config::{Config, Domain};
use super::errors::blocking;
use super::intake::{Intake, MAX_DOCUMENT_BYTES};
use super::operations::Operations;
use super::{Heading, Keyring, Passed, cors, form, guard, xml};
use crate::Result;
use crate::door::{Answer, Cut, cut_short};

pub(super) struct Front {
    service: S3Service,
    access: Access,
    domain: Option<Domain>,
    patience: Duration,
    next_request: AtomicU64,
}

impl Front {
    pub fn new(
        workspaces: Arc<Workspaces>,
        keyring: Arc<dyn Keyring>,
        config: &Config,
    ) -> Result<Self> {
        let mut limits = S3Config::default();
        limits.xml_max_body_size = MAX_DOCUMENT_BYTES;
        let access = Access { workspaces, keyring };
        let mut builder = S3ServiceBuilder::new(Operations);
        builder.set_config(Arc::new(StaticConfigProvider::new(Arc::new(limits))));
        // Without `set_auth`, s3s would never call the access hook.
        builder.set_auth(access.clone());
        builder.set_access(access.clone());
        let domain = config.domain.as_deref().map(Domain::new).transpose()?;
        if let Some(domain) = &domain {
            builder.set_host(domain.clone());
        }
        let next_request = AtomicU64::new(fastrand::u64(..));
        Ok(Self {
            service: builder.build(),
            access,
            domain,
            patience: config.patience,
            next_request,
        })
    }
}

impl Answer for Front {
    type Body = Cut<Body>;

    async fn answer(&self, request: Request<Incoming>) -> Response<Cut<Body>> {
        let allowed = match cors::Asked::of(&request) {
            Some(asked) => {
                let (bucket, _) =
                    guard::place(request.headers(), request.uri(), self.domain.as_ref());
                let workspaces = self.access.workspaces.clone();
                blocking(move || Ok(asked.allow(&workspaces, &bucket))).await.ok().flatten()
            }
            None => None,
        };
        let mut response = match (request.method() == Method::OPTIONS, &allowed) {
            (false, _) => self.serve(request).await,
            (true, Some(_)) => Response::new(cut_short(Body::empty(), pending())),
            (true, None) => refusal(s3_error!(AccessDenied, "No CORS rule allows this request."))
                .map(|body| cut_short(body, pending())),
        };
        response.headers_mut().extend(allowed.unwrap_or_default());
        response.headers_mut().insert(header::VARY, HeaderValue::from_static("Origin"));
        response
    }
}

impl Front {
    async fn serve(&self, request: Request<Incoming>) -> Response<Cut<Body>> {
        let id = format!("{:016X}", self.next_request.fetch_add(1, Ordering::Relaxed));
        let mut request = request.map(Body::from);
        let passed = match Heading::of(&mut request, self.domain.as_ref(), self.patience).await {
            Some(heading) => self.access.keyring.pass_on(heading, request).await,
            None => Passed::No(request.into()),
        };
        let (mut head, body) = match passed {
            Passed::No(request) => request.into_parts(),
            Passed::Answered(response) => return response.map(|body| cut_short(body, pending())),
            Passed::Failed(why) => {
                let mut response = refusal(why.into());
                finish(&mut response, &id);
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
                return response.map(|body| cut_short(body, pending()));
            }
        };
        let (method, uri) = (head.method.clone(), head.uri.clone());
        let known = [Method::GET, Method::HEAD, Method::PUT, Method::POST, Method::DELETE];
        let operation = if known.contains(&method) { method.as_str() } else { "other" };
        let _timer = Latency::of("s3", operation).start();
        let admitted = Admitted::default();
        head.extensions.insert(admitted.clone());
        let ended = || {
            let admitted = admitted.clone();
            async move { admitted.wait().await.ended().await }
        };
        let body = cut_short(body, ended());
        let intake = Intake::new(&body);
        let served = async {
            if form::is_form(&method, &head.headers) {
                let (bucket, "") = guard::place(&head.headers, &uri, self.domain.as_ref()) else {
                    return Err(s3_error!(MethodNotAllowed, "A form is posted to its bucket."));
                };
                // Its body is an object's, and no document.
                head.method = Method::PUT;
                let body = intake.watch(&head, body, self.patience)?;
                return form::upload(&self.access, &admitted, bucket, &head.headers, body).await;
            }
            let body =
                guard::check(&mut head).and_then(|()| intake.watch(&head, body, self.patience))?;
            let answered = self.service.call(Request::from_parts(head, body)).await;
            answered.map_err(|_| s3_error!(InternalError, "The response cannot be encoded."))
        }
        .await;
        // s3s reports every failure of a body alike; the intake knows what it was.
        let mut response = intake.fault().map_or(served, Err).unwrap_or_else(refusal);
        if method == Method::HEAD
            && response.status().is_success()
            && response.headers().contains_key("content-range")
        {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        }
        if !intake.is_finished() && !response.status().is_success() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if response.status().is_server_error() && response.status() != StatusCode::NOT_IMPLEMENTED {
            S3_FAILURES.add(1);
        }
        if response.status() == StatusCode::FORBIDDEN && !admitted.initialized() {
            self.access.keyring.turn_away(operation);
        }
        finish(&mut response, &id);
        // The query is left out: it may be a presigned URL.
        tracing::debug!(id, %method, path = uri.path(), status = response.status().as_u16(), "S3 request");
        response.map(|body| cut_short(body, ended()))
    }
}

fn refusal(error: S3Error) -> Response<Body> {
    error.to_http_response().unwrap_or_else(|_| {
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
        response
    })
}

fn finish(response: &mut Response<Body>, id: &str) {
    xml::correct(response, id);
    let headers = response.headers_mut();
    if let Ok(id) = HeaderValue::from_str(id) {
        headers.insert("x-amz-request-id", id);
    }
    // Agents write these files. A browser may show one, but runs no script in it and gives it no origin.
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
}
