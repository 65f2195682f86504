//! What one host asks of another. It travels in a header, beside the method and the body of the request that caused it.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderName, HeaderValue};
use ramet_fs::Files;
use ramet_protocol::audit::Door;
use ramet_protocol::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::state::grant::Grant;

/// In a request, `ID.SECRET` of the host that sends it. In an answer, the id of the host that gives it.
pub const TOKEN: HeaderName = HeaderName::from_static("ramet-host");
pub const ERRAND: HeaderName = HeaderName::from_static("ramet-errand");

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    Ping,
    /// The body is a question of the store's.
    Ask {
        volume: u64,
    },
    /// Offer the branch for a fork by a host that knows this manifest.
    Lend {
        at: Target,
        by: Visitor,
        known: u64,
    },
    /// Have its guest write out its caches.
    Flush {
        at: Target,
    },
    /// Suspend its machine and publish, for a takeover. The answer says whether the machine ran.
    Leave {
        at: Target,
        by: Visitor,
    },
    /// A request of the API, with what follows the ref in its URL.
    Api {
        at: Target,
        by: Visitor,
        rest: String,
    },
    /// A request of S3, which was signed with `secret`.
    S3 {
        at: Target,
        volume_name: String,
        by: Visitor,
        secret: String,
        uri: String,
        domain: Option<String>,
    },
}

/// A ref, by ids, since hosts may differ in its volume's name.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Target {
    pub volume: u64,
    pub reference: u64,
}

/// Who has made the request on the other host.
#[derive(Deserialize, Serialize)]
pub struct Visitor {
    /// The id, the label and the grant of a key; `None` for that store's owner.
    pub key: Option<(String, String, Grant)>,
    pub door: Door,
}

impl Visitor {
    pub fn owner() -> Self {
        Self { key: None, door: Door::Socket }
    }
}

impl From<&Files> for Target {
    fn from(files: &Files) -> Self {
        Self { volume: files.volume().id().0, reference: files.reference().id().0 }
    }
}

impl Errand {
    pub fn to_header(&self) -> Result<HeaderValue> {
        BASE64_STANDARD
            .encode(serde_json::to_vec(self).map_err(Error::misuse)?)
            .parse()
            .map_err(Error::misuse)
    }

    pub fn from_header(header: Option<&HeaderValue>) -> Result<Self> {
        let json = BASE64_STANDARD
            .decode(header.map_or(&b""[..], HeaderValue::as_bytes))
            .map_err(Error::misuse)?;
        serde_json::from_slice(&json).map_err(|error| {
            Error::misuse(format!("another host's request is not understood: {error}"))
                .hint("run one release on both hosts")
        })
    }
}
