//! Why a bucket refuses a request.

/// The result of an operation on a bucket.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a bucket refuses a request. Nothing has changed when one is returned.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No object has this key.
    #[error("no object has this key")]
    NoKey,
    /// The key is not a path.
    #[error("a key is a path here, so {0}")]
    BadKey(&'static str),
    /// The key, or one of its components, is too long.
    #[error("a key has at most 1024 bytes, and at most 255 between two slashes")]
    KeyTooLong,
    /// The key needs a directory where this file is.
    #[error("{0} is a file, so no key can lie under {0}/; delete it or choose another key")]
    FileInTheWay(String),
    /// The key needs a file where this directory is.
    #[error(
        "{0}/ is a directory, so {0} cannot also be a file; delete what it holds or choose another key"
    )]
    DirectoryInTheWay(String),
    /// A [`Condition`](super::Condition) does not hold.
    #[error("the object is not as the request's conditions require")]
    Condition,
    /// The headers do not fit beside the file.
    #[error("the object's metadata is too large")]
    MetadataTooLarge,
    /// No such upload is in progress for this key.
    #[error("no such upload: it was completed or aborted, or it expired")]
    NoUpload,
    /// The part was never uploaded, or has been replaced.
    #[error("part {0} was not uploaded, or has another ETag")]
    NoPart(u16),
    /// The parts are not in ascending order.
    #[error("list the parts in ascending order")]
    PartOrder,
    /// A part other than the last is too small.
    #[error("part {0} is under 5 MiB, which only the last part may be")]
    PartTooSmall(u16),
    /// Deleting the bucket would destroy something.
    #[error("the bucket is not empty: {0}; `ramet delete` deletes it with all it has")]
    NotEmpty(&'static str),
    /// The tree or the store failed.
    #[error(transparent)]
    Files(#[from] crate::Error),
}

impl From<ramet_store::Error> for Error {
    fn from(error: ramet_store::Error) -> Self {
        Self::Files(error.into())
    }
}
