//! The proxy's own answers. Each tells the guest the cause and the way out.

use std::fmt::Display;

use http::{HeaderValue, Response, StatusCode, header};
use hyper::ext::ReasonPhrase;

use super::reply::{self, Reply};
use crate::Error;
use crate::policy::Target;

/// Tells the proxy's answers from a server's.
const MARK: &str = "x-ramet-refusal";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{why}")]
pub struct Refusal {
    status: StatusCode,
    why: String,
}

impl Refusal {
    pub fn new(status: StatusCode, why: impl Display) -> Self {
        Self { status, why: why.to_string() }
    }

    pub fn malformed(why: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    /// The rules of `branch` keep it from `needed`.
    pub fn closed(why: impl Display, branch: &str, needed: &Target) -> Self {
        let why =
            format!("{why}; to allow it, run on the host: ramet egress allow {branch} {needed}");
        Self::new(StatusCode::FORBIDDEN, why)
    }

    pub fn unreachable(target: &Target, why: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("cannot reach {target}: {why}"))
    }

    pub fn is_unreachable(&self) -> bool {
        self.status == StatusCode::BAD_GATEWAY
    }

    pub fn into_response(self) -> Response<Reply> {
        let text = format!("ramet: {}", self.why);
        let mut response = Response::new(reply::whole(format!("{text}\n")));
        *response.status_mut() = self.status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        response.headers_mut().insert(MARK, HeaderValue::from_static("1"));
        // Many clients show the status line and drop the body.
        if let Ok(reason) = ReasonPhrase::try_from(text) {
            response.extensions_mut().insert(reason);
        }
        response
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match (&error, error.hint()) {
            (Error::Unseen { .. }, Some(hint)) => {
                Self::new(StatusCode::CONFLICT, format!("{error}; on the host, {hint}"))
            }
            _ => {
                let why = format!("nothing was sent, as the ledger cannot be written: {error}");
                Self::new(StatusCode::SERVICE_UNAVAILABLE, why)
            }
        }
    }
}
