//! What can go wrong, and what the caller can do about it.

use std::io;
use std::path::PathBuf;

use rustix::io::Errno;

use crate::remote::HostId;

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the store.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error("{name:?} is not a valid name: {why}")]
    BadName { name: String, why: String, suggestion: String },
    #[error("there is no volume {0}")]
    NoVolume(String),
    #[error("{volume} has no branch or checkpoint {name}")]
    NoRef { volume: String, name: String },
    #[error("{0} already exists")]
    NameInUse(String),
    #[error("{0} is a checkpoint, which cannot change")]
    ReadOnly(String),
    #[error("{label} belongs to host {host}, so it is read-only here")]
    Followed { label: String, host: HostId },
    #[error("the remote failed: {0}")]
    Remote(String),
    /// A remote's key is wrong or missing, with the way out.
    #[error("{0}")]
    Key(String, &'static str),
    #[error("the upstream bucket failed: {0}")]
    Upstream(String),
    #[error("the object {0:?} has been changed or deleted in the upstream bucket")]
    UpstreamChanged(String),
    #[error("this host has no credentials for the upstream bucket of {0}")]
    NoCredentials(String),
    #[error("the volume or ref has been deleted")]
    Gone,
    #[error("{why}")]
    Refused { why: String, hint: String },
    #[error("the store's disk is full")]
    NoSpace,
    #[error("{volume} has reached its quota of {limit} bytes")]
    Quota { volume: String, limit: u64 },
    #[error("{what} may be at most {limit}")]
    Limit { what: &'static str, limit: u64 },
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    #[error("the volume takes no more writes, because one failed: {0}")]
    Stopped(String),
    #[error("this release cannot open {0}")]
    Unsupported(String),
    #[error("the store {} is in use by another daemon", .0.display())]
    Locked(PathBuf),
    #[error("the daemon has too many files open")]
    OutOfDescriptors,
    #[error("that would have to wait for a bucket")]
    WouldWait,
    #[error("the wait for a bucket was interrupted")]
    Interrupted,
    #[error("{0}")]
    Io(io::Error),
}

impl Error {
    /// The way out, for a person to read.
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::BadName { suggestion, .. } => format!("{suggestion} would do"),
            Self::NoVolume(_) => "`ramet list` shows the volumes; `ramet create` makes one".into(),
            Self::NoRef { volume, .. } => format!("`ramet list {volume}` shows its refs"),
            Self::NameInUse(_) => "choose another name; `ramet list` shows those in use".into(),
            Self::ReadOnly(name) => format!("`ramet branch {name} NAME` makes a writable fork"),
            Self::Followed { label, .. } => {
                format!("`ramet branch {label} NAME` forks it; `ramet takeover {label}` moves it here")
            }
            Self::Key(_, hint) => (*hint).into(),
            Self::Remote(_) => {
                "check the network and `ramet remote show`; local work is kept, and is published once the remote answers".into()
            }
            Self::Upstream(_) => {
                "check the network, and that the bucket exists; `ramet upstream set VOLUME` renews the credentials".into()
            }
            Self::UpstreamChanged(_) => {
                "`ramet pull VOLUME/BRANCH` takes in what the bucket has now".into()
            }
            Self::NoCredentials(volume) => format!("`ramet upstream set {volume}` gives it some"),
            Self::Refused { hint, .. } => hint.clone(),
            Self::NoSpace => "delete files or refs and run `ramet gc`, or make room there".into(),
            Self::Quota { volume, .. } => {
                format!("delete files or refs, or raise it: `ramet set {volume} quota=SIZE`")
            }
            Self::Damaged(_) => "`ramet verify` names the files and refs that it affects".into(),
            Self::Stopped(_) => {
                "check the disk, then `ramet stop`; all that was synced is kept".into()
            }
            Self::Unsupported(_) => "use the release of Ramet that wrote it, or a newer one".into(),
            Self::Locked(_) => {
                "use that daemon, end it with `ramet stop`, or pick another --store".into()
            }
            Self::OutOfDescriptors => {
                "try again; if it lasts, start the daemon with a higher `ulimit -Hn`".into()
            }
            Self::Gone | Self::Limit { .. } | Self::WouldWait | Self::Interrupted | Self::Io(_) => {
                return None;
            }
        })
    }

    /// A name for the kind of failure that stays the same in every release.
    pub fn code(&self) -> &'static str {
        match self {
            Self::BadName { .. } => "bad_name",
            Self::NoVolume(_) => "no_volume",
            Self::NoRef { .. } => "no_ref",
            Self::NameInUse(_) => "name_in_use",
            Self::ReadOnly(_) | Self::Followed { .. } => "read_only",
            Self::Remote(_) => "remote",
            Self::Key(..) => "bad_key",
            Self::Upstream(_) => "upstream",
            Self::UpstreamChanged(_) => "upstream_changed",
            Self::NoCredentials(_) => "credentials",
            Self::Gone => "gone",
            Self::Refused { .. } => "refused",
            Self::NoSpace => "no_space",
            Self::Quota { .. } => "quota",
            Self::Limit { .. } => "limit",
            Self::Damaged(_) => "damaged",
            Self::Stopped(_) => "stopped",
            Self::Unsupported(_) => "unsupported",
            Self::Locked(_) => "locked",
            Self::OutOfDescriptors => "overloaded",
            Self::WouldWait | Self::Interrupted => "interrupted",
            Self::Io(_) => "io",
        }
    }

    /// The message, without the words that name its kind.
    pub fn cause(&self) -> String {
        match self {
            Self::Damaged(what) | Self::Remote(what) => what.clone(),
            other => other.to_string(),
        }
    }

    /// Stored bytes are not what was written.
    pub fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }

    /// A request that makes no sense in the present state.
    pub fn refused(why: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Refused { why: why.into(), hint: hint.into() }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
                Self::OutOfDescriptors
            }
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::NoSpace,
            io::ErrorKind::UnexpectedEof => Self::damaged("a file of the store is cut short"),
            _ => Self::Io(error),
        }
    }
}

/// An error as users meet it: with a stable code, and the way out.
pub trait Coded: std::fmt::Display {
    /// A name for the kind of failure that stays the same in every release.
    fn code(&self) -> &str;
    /// The way out, for a person to read.
    fn hint(&self) -> Option<String>;
}

/// Makes a type [`Coded`] by its own methods of the same names.
#[macro_export]
macro_rules! coded {
    ($error:ty) => {
        impl $crate::Coded for $error {
            fn code(&self) -> &str {
                <$error>::code(self)
            }

            fn hint(&self) -> Option<String> {
                <$error>::hint(self)
            }
        }
    };
}

coded!(Error);

impl Coded for std::io::Error {
    fn code(&self) -> &str {
        "io"
    }

    fn hint(&self) -> Option<String> {
        None
    }
}
