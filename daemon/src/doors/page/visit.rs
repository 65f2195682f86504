//! A request of somebody who has signed in.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Redirect, Response};
use http::request::Parts;
use maud::{Markup, html};
use parking_lot::Mutex;
use ramet_protocol::{Error, Result};

use super::layout::{self, View};
use super::url::Url;
use crate::service::Service;

const NOTICE_LIFETIME: Duration = Duration::from_secs(300);

/// What each session's next view says of its last form. No address can make a view say it.
#[derive(Default)]
pub struct Notices(Mutex<HashMap<String, (Instant, Markup)>>);

/// A handler's only way to the service.
#[derive(Clone)]
pub struct Visit {
    pub service: Service,
    session: String,
    notices: Arc<Notices>,
}

impl<S: Send + Sync> FromRequestParts<S> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        let stranger = Error::new(
            "unauthorized",
            "you are not signed in, or your session or its key has ended",
        );
        parts.extensions.remove().ok_or_else(|| {
            layout::refusal(&stranger.hint("`ramet ui` prints a link that signs in"))
        })
    }
}

impl Visit {
    pub fn new(service: Service, session: String, notices: &Arc<Notices>) -> Self {
        Self { service, session, notices: notices.clone() }
    }

    pub fn sign_out(&self) -> Result<()> {
        self.service.sign_out(&self.session)
    }

    /// Shows what `make` gives, or why it gives nothing.
    pub async fn show(
        self,
        make: impl FnOnce(&Service) -> Result<View> + Send + 'static,
    ) -> Response {
        let view =
            self.service.clone().blocking(make).await.unwrap_or_else(|error| View::failure(&error));
        let notice = self.notices.0.lock().remove(&self.session).map(|(_, notice)| notice);
        view.respond(Some(&self.service.caller_name()), notice)
    }

    /// Does what a form asks. That gives the next view and what it says; after a failure the next view is `back`.
    pub async fn act(
        self,
        back: Url,
        act: impl FnOnce(&Self) -> Result<(Url, Option<Markup>)> + Send + 'static,
    ) -> Response {
        let visit = self.clone();
        let (next, notice) = match self.service.clone().blocking(move |_| act(&visit)).await {
            Ok((next, words)) => {
                (next, words.map(|words| html! { .notice.good role="status" { (words) } }))
            }
            Err(error) => (back, Some(layout::problem(&error))),
        };
        let mut notices = self.notices.0.lock();
        notices.retain(|_, (since, _)| since.elapsed() < NOTICE_LIFETIME);
        notices.extend(notice.map(|notice| (self.session.clone(), (Instant::now(), notice))));
        Redirect::to(&next.0).into_response()
    }
}
