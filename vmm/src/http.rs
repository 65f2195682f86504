//! The HTTP client with which images are pulled and Firecracker is driven.

use reqwest::blocking::{Client, ClientBuilder};

pub fn client() -> ClientBuilder {
    // It fails if that is done already.
    #[expect(deprecated, reason = "ring is the one provider of the whole tree")]
    let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
    Client::builder().user_agent(concat!("ramet/", env!("CARGO_PKG_VERSION")))
}

/// The library's own message leaves out the root cause, such as a refused connection.
pub fn cause(error: &reqwest::Error) -> String {
    let causes =
        std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
