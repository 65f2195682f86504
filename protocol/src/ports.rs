//! Ways to a server in a guest.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct PortQuery {
    /// A port on the guest's loopback.
    pub port: u16,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UrlRequest {
    #[schema(minimum = 1)]
    pub port: u16,
    /// By default an hour, and at most 30 days.
    #[schema(minimum = 1)]
    pub expires_seconds: Option<u64>,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct UrlView {
    /// Whoever has it reaches that port.
    pub url: String,
    /// In RFC 3339.
    pub expires: String,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct UrlsRevoked {
    pub revoked: u64,
}
