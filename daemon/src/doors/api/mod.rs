//! The HTTP+JSON API. Each family of routes has a file, and the OpenAPI document is generated from them.
//!
//! A route declares in `security` the right that the service asks of a key, or that it is for the `owner` alone.

mod audit;
pub(super) mod call;
mod changes;
mod disks;
mod doors;
mod egress;
pub(super) mod elsewhere;
mod exec;
mod files;
mod keys;
mod ledger;
mod machines;
mod mounts;
mod ports;
mod refs;
mod remote;
mod root_disk;
mod secrets;
mod status;
mod upkeep;
mod upstream;
mod volumes;

use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use ramet_gateway::door::Crowded;
use ramet_protocol::{Error, Failure, OTHER_VERSION_HINT};
use ramet_store::metrics::{API_FAILURES, Latency};
use utoipa::OpenApi;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::service::Service;

/// The routes of one family.
type Routes = OpenApiRouter;

fn routes() -> Routes {
    let families = [
        // Volumes and their refs.
        volumes::routes(),
        refs::routes(),
        changes::routes(),
        files::routes(),
        // Disks and machines.
        disks::routes(),
        machines::routes(),
        exec::routes(),
        ports::routes(),
        root_disk::routes(),
        upkeep::routes(),
        remote::routes(),
        upstream::routes(),
        // The daemon and its doors.
        status::routes(),
        mounts::routes(),
        keys::routes(),
        doors::routes(),
        audit::routes(),
        // What guests may do outside, and have done.
        egress::routes(),
        secrets::routes(),
        ledger::routes(),
    ];
    families.into_iter().fold(OpenApiRouter::with_openapi(Document::openapi()), Routes::merge)
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Ramet",
        description = "The API of a Ramet daemon: on TCP with a key, or on the Unix socket `api.sock` in its store."
    ),
    components(schemas(Failure))
)]
struct Document;

/// The OpenAPI document. Every operation can fail in the same way, which is added here once.
pub fn document() -> utoipa::openapi::OpenApi {
    let mut document = routes().into_openapi();
    let failure = ResponseBuilder::new()
        .description("A failure, with a stable code")
        .content("application/json", Content::new(Some(Ref::from_schema_name("Failure"))))
        .build();
    for item in document.paths.paths.values_mut() {
        let operations =
            [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".to_owned(), failure.clone().into());
        }
    }
    let key = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).description(Some("A key's token. Each route names the right that it needs; one that names none takes any key."));
    // OpenAPI has no scheme for a socket's permissions.
    let owner = ApiKeyValue::with_description(
        "Host",
        "No key will do: the request must come by the Unix socket.",
    );
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("key", SecurityScheme::Http(key.build()));
    components.add_security_scheme("owner", SecurityScheme::ApiKey(ApiKey::Header(owner)));
    document
}

/// The routes, for a door that knows its caller.
pub struct Api(Router);

impl Api {
    pub fn new() -> Self {
        Self(Router::from(routes()).layer(axum::middleware::from_fn(around)).with_state(()))
    }

    pub async fn answer(&self, service: Service, request: Request) -> Response {
        // The last connections are kept for the two requests that must always be answered.
        let is_urgent = ["/v1/status", "/v1/stop"].contains(&request.uri().path());
        if request.extensions().get::<Crowded>().is_some() && !is_urgent {
            return Error::new("overloaded", "the daemon has too many requests under way")
                .hint("try again when some have ended; `ulimit -Hn` at its start sets the bound")
                .into_response();
        }
        let mut request = match elsewhere::pass_on(&service, request).await {
            Ok(response) => return response,
            Err(request) => *request,
        };
        request.extensions_mut().insert(service);
        let Ok(response) = TowerToHyperService::new(self.0.clone()).call(request).await;
        if let Some(error) =
            response.extensions().get::<Error>().filter(|_| response.status().is_server_error())
        {
            API_FAILURES.add(1);
            tracing::error!(code = error.code, "{error}");
        }
        response
    }
}

/// Times and logs each request, and gives the framework's own refusals the shape of every other failure.
async fn around(request: Request, next: Next) -> Response {
    let (method, uri, began) = (request.method().clone(), request.uri().clone(), Instant::now());
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .map(|route| format!("{method} {}", route.as_str()));
    let is_standard = ["GET", "PUT", "POST", "PATCH", "DELETE"].contains(&method.as_str());
    let _timer = route.filter(|_| is_standard).map(|route| Latency::of("api", &route).start());
    let response = next.run(request).await;
    let (status, path) = (response.status(), uri.path());
    tracing::debug!(%method, path, status = status.as_u16(), elapsed = ?began.elapsed());
    if !status.is_client_error()
        || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
    {
        return response;
    }
    match status {
        StatusCode::NOT_FOUND => Error::new("no_route", format!("the API has no {path}"))
            .hint(OTHER_VERSION_HINT)
            .into_response(),
        StatusCode::METHOD_NOT_ALLOWED => {
            Error::new("bad_method", format!("{path} does not take {method}")).into_response()
        }
        _ => {
            let text =
                axum::body::to_bytes(response.into_body(), 1 << 16).await.unwrap_or_default();
            Error::misuse(String::from_utf8_lossy(&text)).into_response()
        }
    }
}
