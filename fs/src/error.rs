//! What can go wrong with files, in terms that map onto `errno`.

use ramet_store::Error as StoreError;

/// The result of a file operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a file operation.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error("no such file or directory")]
    NotFound,
    #[error("the name is in use")]
    Exists,
    #[error("not a directory")]
    NotDirectory,
    #[error("is a directory")]
    IsDirectory,
    #[error("the directory is not empty")]
    NotEmpty,
    #[error("a name may have at most 255 bytes, a link's target 4095, and a path 2048 levels")]
    NameTooLong,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("a file may be at most 1 PiB")]
    TooLarge,
    #[error("no such extended attribute")]
    NoAttribute,
    #[error("an extended attribute, and all of a file's attribute names, may be at most 64 KiB")]
    AttributeTooLarge,
    #[error("the operation is not permitted")]
    NotPermitted,
    #[error("the operation is not supported")]
    NotSupported,
    #[error("another process has the file locked")]
    Locked,
    #[error("a mount has too many locks")]
    TooManyLocks,
    #[error("a rollback or a promote has replaced the file")]
    Stale,
    #[error("the promote would not land just what was reviewed, so nothing has changed")]
    Unreviewed,
    #[error("the two are in different refs")]
    CrossRef,
    #[error("{0}")]
    Busy(String),
    #[error("{why}")]
    Mount { why: String, hint: String },
    #[error(transparent)]
    Store(#[from] StoreError),
}

ramet_store::coded!(Error);

impl Error {
    fn errno_and_code(&self) -> (i32, &'static str) {
        match self {
            Self::NotFound => (libc::ENOENT, "not_found"),
            Self::Exists => (libc::EEXIST, "exists"),
            Self::NotDirectory => (libc::ENOTDIR, "not_directory"),
            Self::IsDirectory => (libc::EISDIR, "is_directory"),
            Self::NotEmpty => (libc::ENOTEMPTY, "not_empty"),
            Self::NameTooLong => (libc::ENAMETOOLONG, "name_too_long"),
            Self::Invalid(_) => (libc::EINVAL, "invalid"),
            Self::TooLarge => (libc::EFBIG, "too_large"),
            Self::NoAttribute => (libc::ENODATA, "no_attribute"),
            Self::AttributeTooLarge => (libc::E2BIG, "attribute_too_large"),
            Self::NotPermitted => (libc::EPERM, "not_permitted"),
            Self::NotSupported => (libc::EOPNOTSUPP, "not_supported"),
            Self::Stale => (libc::ESTALE, "stale"),
            Self::Unreviewed => (libc::ESTALE, "stale_review"),
            Self::Locked => (libc::EAGAIN, "busy"),
            Self::TooManyLocks => (libc::ENOLCK, "limit"),
            Self::CrossRef => (libc::EXDEV, "cross_ref"),
            Self::Busy(_) => (libc::EBUSY, "busy"),
            Self::Mount { .. } => (libc::EIO, "mount"),
            Self::Store(error) => (store_errno(error), error.code()),
        }
    }

    /// Whether the bytes of a foreign extent are gone from their bucket.
    pub(crate) fn is_changed_upstream(&self) -> bool {
        matches!(self, Self::Store(StoreError::UpstreamChanged(_)))
    }

    /// Whether the call can be made again by a thread that may wait: see [`ramet_store::waiting`].
    pub fn would_wait(&self) -> bool {
        matches!(self, Self::Store(StoreError::WouldWait))
    }

    /// What a system call would return.
    pub fn errno(&self) -> i32 {
        self.errno_and_code().0
    }

    /// A name for the kind of failure that stays the same in every release.
    pub fn code(&self) -> &'static str {
        self.errno_and_code().1
    }

    /// The way out, for a person to read.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::Store(error) => error.hint(),
            Self::Mount { hint, .. } => Some(hint.clone()),
            Self::Busy(_) => {
                Some("stop or disconnect what uses it, then run the command again".into())
            }
            Self::Unreviewed => {
                Some("review it again with the same flags, and give the new id".into())
            }
            Self::Stale => Some("try again".into()),
            _ => None,
        }
    }
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

fn store_errno(error: &StoreError) -> i32 {
    match error {
        StoreError::NoVolume(_) | StoreError::NoRef { .. } => libc::ENOENT,
        StoreError::NameInUse(_) => libc::EEXIST,
        StoreError::BadName { .. } | StoreError::Refused { .. } => libc::EINVAL,
        StoreError::ReadOnly(_) | StoreError::Followed { .. } => libc::EROFS,
        StoreError::Gone => libc::ESTALE,
        StoreError::NoSpace => libc::ENOSPC,
        StoreError::Quota { .. } => libc::EDQUOT,
        StoreError::Limit { .. } => libc::EFBIG,
        StoreError::OutOfDescriptors => libc::ENFILE,
        StoreError::Interrupted => libc::EINTR,
        _ => libc::EIO,
    }
}
