//! The reviewer's page: HTML that the daemon renders, with one style sheet and one small script.
//!
//! - Names, contents and output come from agents. They reach a page only through `text`, and a browser only as a download.
//! - Only a POST changes anything, and it must come from the page's own origin.
//! - What a caller may not do is not offered. The service refuses it all the same.

mod actions;
mod attempts;
mod change;
mod files;
mod highlight;
mod history;
mod layout;
mod lines;
mod machine;
mod outside;
mod review;
mod summary;
mod text;
mod url;
mod visit;
mod volumes;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use http::header::{self, HeaderValue};
use http::{HeaderMap, Method, Request};
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use ramet_protocol::Error;
use ramet_protocol::address::Address;

pub use self::layout::refusal;
use self::url::Url;
use self::visit::{Notices, Visit};
use crate::service::Service;
use crate::service::passes::{SESSION, SHARED_PATH, SIGN_IN_PATH};
use crate::state::Daemon;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Page {
    daemon: Arc<Daemon>,
    notices: Arc<Notices>,
    routes: Router,
}

pub fn takes(path: &str) -> bool {
    ["/", "/ui", "/favicon.ico"].contains(&path) || path.starts_with("/ui/")
}

/// The session's cookie, and its attributes. With the prefix, no page under a sibling name can set it.
fn cookie(daemon: &Daemon) -> (&'static str, &'static str) {
    match daemon.listeners.api_url().is_ok_and(|url| url.starts_with("https:")) {
        true => ("__Host-ramet", "Path=/; HttpOnly; SameSite=Lax; Secure"),
        false => ("ramet", "Path=/ui; HttpOnly; SameSite=Lax"),
    }
}

impl Page {
    pub fn new(daemon: &Arc<Daemon>) -> Self {
        let asset = |kind: &'static str, text: &'static str| {
            get(async move || ([(header::CONTENT_TYPE, kind)], text))
        };
        let of_ref = Router::new()
            .route("/", get(review::show))
            .route("/promote", post(actions::promote))
            .route("/share", post(actions::share))
            .route("/manage", get(actions::manage))
            .route("/checkpoint", post(actions::checkpoint))
            .route("/fork", post(actions::fork))
            .route("/rollback", get(actions::ask_rollback).post(actions::rollback))
            .route("/delete", get(actions::ask_delete).post(actions::delete))
            .route(
                "/files",
                get(files::show).post(files::upload).layer(DefaultBodyLimit::disable()),
            )
            .route("/download", get(files::download))
            .route("/machine", get(machine::show).post(machine::act))
            .route("/job", get(machine::job))
            .route("/effects", get(outside::effects).post(outside::acknowledge));
        let routes = Router::new()
            .route("/", get(async || Redirect::to(url::HOME)))
            .route("/ui", get(async || Redirect::to(url::HOME)))
            .route(url::HOME, get(volumes::show))
            .route("/ui/style.css", asset("text/css", include_str!("style.css")))
            .route("/ui/page.js", asset("text/javascript", include_str!("page.js")))
            .route("/ui/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
            .route(&format!("{SIGN_IN_PATH}{{ticket}}"), get(sign_in))
            .route(&format!("{SHARED_PATH}{{token}}"), get(review::show_shared))
            .route("/ui/sign-out", post(sign_out))
            .route("/ui/audit", get(outside::whole_audit))
            .route("/ui/v/{volume}", get(history::show))
            .route("/ui/v/{volume}/attempts", get(attempts::show))
            .route("/ui/v/{volume}/compare", get(attempts::compare))
            .route("/ui/v/{volume}/outside", get(outside::show).post(outside::allow))
            .route("/ui/v/{volume}/audit", get(outside::audit))
            .nest("/ui/v/{volume}/r/{ref}", of_ref)
            .fallback(async || {
                refusal(&Error::new("no_route", "there is no page at this address"))
            });
        Self {
            daemon: daemon.clone(),
            notices: Arc::default(),
            routes: routes.with_state(daemon.clone()),
        }
    }

    /// The caller, if the request has a session. Its handler then finds a [`Visit`].
    pub fn admit<B>(&self, request: &mut Request<B>) -> Option<Service> {
        let (name, cookies) = (cookie(&self.daemon).0, request.headers().get_all(header::COOKIE));
        let pairs = cookies.iter().flat_map(HeaderValue::to_str).flat_map(|line| line.split("; "));
        let mut tokens = pairs.filter_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let (service, token) = tokens.find_map(|token| {
            Some((Service::for_session(&self.daemon, token)?, token.to_owned()))
        })?;
        request.extensions_mut().insert(Visit::new(service.clone(), token, &self.notices));
        Some(service)
    }

    /// The listener has refused an `Origin` that is another's.
    pub async fn answer(&self, request: Request<Body>) -> Response {
        let is_asset = request.uri().path().contains('.');
        let mut response = if request.method() == Method::POST
            && !request.headers().contains_key(header::ORIGIN)
        {
            refusal(&Error::new("forbidden", "this form does not say which page it came from"))
        } else {
            let Ok(response) = TowerToHyperService::new(self.routes.clone()).call(request).await;
            layout::plain_refusal(response).await
        };
        secure(response.headers_mut(), is_asset);
        response
    }
}

fn secure(headers: &mut HeaderMap, may_be_kept: bool) {
    if !headers.contains_key(header::CONTENT_DISPOSITION) {
        headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    }
    for (name, value) in [
        ("cache-control", if may_be_kept { "private, max-age=600" } else { "no-store" }),
        ("referrer-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

async fn sign_in(State(daemon): State<Arc<Daemon>>, Path(ticket): Path<String>) -> Response {
    let (name, attributes) = cookie(&daemon);
    match tokio::task::block_in_place(|| Service::sign_in(&daemon, &ticket)) {
        Ok((token, address)) => {
            let first = match address.and_then(|address| address.parse::<Address>().ok()) {
                Some(address) if address.reference.is_some() => Url::of(&(&address).into(), ""),
                Some(address) => Url::volume(&address.volume, ""),
                None => Url::home(),
            };
            let cookie = format!("{name}={token}; Max-Age={}; {attributes}", SESSION.as_secs());
            ([(header::SET_COOKIE, cookie)], Redirect::to(&first.0)).into_response()
        }
        Err(error) => refusal(&error),
    }
}

async fn sign_out(visit: Visit) -> Response {
    visit.act(Url::home(), |visit| visit.sign_out().map(|()| (Url::home(), None))).await
}
