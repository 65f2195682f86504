//! Why a server cannot start.

/// The result of setting up a server.
pub type Result<T> = std::result::Result<T, Error>;

/// A setting has a value that cannot work.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Error {
    pub(crate) why: String,
    pub(crate) hint: &'static str,
}

impl ramet_store::Coded for Error {
    fn code(&self) -> &str {
        "bad_setting"
    }

    fn hint(&self) -> Option<String> {
        Some(self.hint.to_owned())
    }
}
