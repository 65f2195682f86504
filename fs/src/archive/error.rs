//! Why an archive cannot be used.

use std::io;

/// Why an archive cannot be read or unpacked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the input is empty, not a tar archive or a zip file")]
    Empty,
    #[error("the input is another kind of file, not a tar archive or a zip file")]
    NotArchive,
    /// Every member so far was whole, and the mark of the end is missing.
    #[error("the archive is broken: it ends too early")]
    Unfinished,
    #[error("the archive is broken: {0}")]
    Broken(String),
    #[error("the archive's entry {path:?} {why}")]
    Member { path: String, why: String },
    #[error("{path:?} leads to {target:?}, so git would use files outside the volume")]
    TiedToHost { path: String, target: String, hint: &'static str },
    #[error("cannot keep the zip file while it is read: {0}")]
    Spool(io::Error),
    #[error(transparent)]
    Files(#[from] crate::Error),
}

ramet_store::coded!(Error);

impl Error {
    /// A stable name for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Files(error) => error.code(),
            Self::Spool(_) => "io",
            _ => "bad_archive",
        }
    }

    /// The way out.
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Empty | Self::NotArchive => {
                "give a zip file, or a tar archive that is plain, gzip, zstd, xz or bzip2; or unpack it, and give the folder"
            }
            Self::Unfinished | Self::Broken(_) => {
                "fetch or make the archive again; `tar -tf` or `unzip -t` checks it"
            }
            Self::Member { .. } => "make the archive again without that entry",
            Self::TiedToHost { hint, .. } => hint,
            Self::Spool(_) => "free some space, or unpack it and give the folder",
            Self::Files(error) => return error.hint(),
        };
        Some(hint.to_owned())
    }

    /// The member at `path` cannot go where its name says.
    pub fn member(path: &[u8], why: impl ToString) -> Self {
        let path = format!("{:.200}", String::from_utf8_lossy(path));
        Self::Member { path, why: why.to_string() }
    }
}

/// A failure to read the input.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => broken("it ends too early"),
            _ => broken(error),
        }
    }
}

pub(super) fn broken(why: impl ToString) -> Error {
    Error::Broken(why.to_string())
}
