//! Why a server cannot start, or a key cannot be changed.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// The result of setting up a server or changing a key.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a server cannot start, or a key cannot be changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The address cannot be bound.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// A setting has a value that cannot work.
    #[error("{why}")]
    Setting {
        /// What is wrong with it.
        why: String,
        /// What would do.
        hint: &'static str,
    },
    /// The file of keys cannot be read or written.
    #[error("cannot use the access keys in {0}: {1}")]
    KeyFile(PathBuf, io::Error),
    /// No key has this id.
    #[error("no access key has the id {0}")]
    NoKey(String),
    /// The kernel gave no random bytes.
    #[error("the system has no source of random bytes")]
    Randomness,
}

impl Error {
    /// The way out.
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Listen(..) => "choose another address with `ramet serve --s3 ADDR`",
            Self::Setting { hint, .. } => hint,
            Self::KeyFile(..) => "check the file and its disk; removing it revokes every key",
            Self::NoKey(_) => "`ramet key list` shows the ids",
            Self::Randomness => return None,
        };
        Some(hint.to_owned())
    }

    /// A stable name for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Listen(..) => "cannot_listen",
            Self::Setting { .. } => "bad_setting",
            Self::KeyFile(..) | Self::Randomness => "io",
            Self::NoKey(_) => "no_key",
        }
    }
}
