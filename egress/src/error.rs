//! What can go wrong with rules, secrets and the ledger.

use std::fmt::Display;

use ramet_store::{Coded, saved};

use crate::Effect;

/// The result of an operation of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its way out.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error("{why}")]
    Invalid { why: String, hint: String },
    #[error("there is no secret {0:?}")]
    NoSecret(String),
    #[error("{branch} has not seen an earlier effect on {}: {first}", first.action.host)]
    Unseen { branch: String, first: Box<Effect> },
    #[error(transparent)]
    File(#[from] saved::Error),
    #[error("cannot make a certificate: {0}")]
    Certificate(String),
    #[error(transparent)]
    Files(#[from] ramet_fs::Error),
}

ramet_store::coded!(Error);

impl Error {
    pub(crate) fn invalid(why: impl Display, hint: impl Display) -> Self {
        Self::Invalid { why: why.to_string(), hint: hint.to_string() }
    }

    /// A name for the kind of failure that stays the same in every release.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid { .. } => "invalid",
            Self::NoSecret(_) => "no_secret",
            Self::Unseen { .. } => "conflict",
            Self::File(_) => "io",
            Self::Certificate(_) => "internal",
            Self::Files(error) => error.code(),
        }
    }

    /// The way out, for a person to read.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::Invalid { hint, .. } => Some(hint.clone()),
            Self::NoSecret(_) => Some("`ramet secret list` shows them".into()),
            Self::Unseen { branch, .. } => Some(format!(
                "see `ramet ledger list {branch} --unseen`, and then run `ramet ledger ack {branch}`"
            )),
            Self::File(error) => error.hint(),
            Self::Certificate(_) => None,
            Self::Files(error) => error.hint(),
        }
    }
}

impl From<ramet_store::Error> for Error {
    fn from(error: ramet_store::Error) -> Self {
        Self::Files(error.into())
    }
}
