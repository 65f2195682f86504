//! The one error that the API returns and the commands print: a stable code, the cause and the way out.

use std::fmt::Display;

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::StatusCode;
use http::header::WWW_AUTHENTICATE;
use ramet_store::Coded;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The exit status for Ramet's own failure, where the others are those of a user's command.
pub const OWN_FAILURE: u8 = 125;

/// The status with which a shell reports a death by SIGPIPE.
pub const PIPE_CLOSED: u8 = 141;

pub const OTHER_VERSION_HINT: &str =
    "if the daemon is of another version, run `ramet restart`, or else `ramet stop`, and try again";

/// Why a request failed.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// Stable, for programs to match on: `no_ref`, `name_in_use`, …
    pub code: String,
    /// The cause, for people.
    pub message: String,
    /// The way out, where there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// What a program needs to act on some codes, such as the paths of a `conflict`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub details: Option<Box<serde_json::Value>>,
    #[serde(skip)]
    exit: Option<u8>,
}

/// The body of every response that is not a success.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Failure {
    pub error: Error,
}

impl Error {
    pub fn new(code: &str, message: impl Display) -> Self {
        Self {
            code: code.to_owned(),
            message: message.to_string(),
            hint: None,
            details: None,
            exit: None,
        }
    }

    /// The caller asked for something that can never work.
    pub fn misuse(message: impl Display) -> Self {
        Self::new("bad_request", message)
    }

    /// Reading a request's body failed. That is the caller's doing, not the daemon's.
    pub fn broken_body(why: impl Display) -> Self {
        Self::misuse(format!("the request's body is broken: {why}")).hint("send it again")
    }

    /// Ends the command with `status`, and prints nothing.
    pub fn silent(status: u8) -> Self {
        Self::new("exit", "").exiting(status)
    }

    pub fn hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// Overrides the exit status that the code gives.
    pub fn exiting(mut self, status: u8) -> Self {
        self.exit = Some(status);
        self
    }

    pub fn status(&self) -> StatusCode {
        match self.code.as_str() {
            "bad_request" | "bad_name" | "invalid" | "name_too_long" => StatusCode::BAD_REQUEST,
            "unauthorized" => StatusCode::UNAUTHORIZED,
            "read_only" | "not_permitted" | "forbidden" => StatusCode::FORBIDDEN,
            "no_space" | "quota" => StatusCode::INSUFFICIENT_STORAGE,
            "bad_method" => StatusCode::METHOD_NOT_ALLOWED,
            "stopped" | "remote" | "host_down" | "upstream" | "overloaded" => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            "io" | "damaged" | "internal" => StatusCode::INTERNAL_SERVER_ERROR,
            "name_in_use" | "exists" | "busy" | "conflict" | "stale_review" | "refused" => {
                StatusCode::CONFLICT
            }
            code if code.starts_with("no_") || ["not_found", "gone"].contains(&code) => {
                StatusCode::NOT_FOUND
            }
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        }
    }

    pub fn exit_status(&self) -> u8 {
        self.exit.unwrap_or(match self.code.as_str() {
            "conflict" | "stale_review" => 3,
            _ if self.status() == StatusCode::BAD_REQUEST => 2,
            _ => 1,
        })
    }
}

impl<E: Coded> From<E> for Error {
    fn from(error: E) -> Self {
        Self { hint: error.hint(), ..Self::new(error.code(), &error) }
    }
}

/// The response also carries the error itself, for the daemon's log.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let challenge = (self.code == "unauthorized").then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.status(), challenge, Extension(self.clone()), Json(Failure { error: self }))
            .into_response()
    }
}

/// Says what was being done when an error struck.
pub trait Doing<T> {
    /// Prefixes the message with "cannot `what`: ".
    fn doing(self, what: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl Display) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Error { message: format!("cannot {what}: {}", error.message), ..error }
        })
    }
}
