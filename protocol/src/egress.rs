//! The hosts that guests may reach.

use ramet_egress::{Pattern, Verdict};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ScopeQuery {
    /// One branch, instead of the whole volume.
    pub branch: Option<String>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RulesRequest {
    /// Each is `HOST`, `HOST:PORT`, `*.DOMAIN` or a URL.
    #[schema(value_type = Vec<String>)]
    pub hosts: Vec<Pattern>,
    pub verdict: Verdict,
}
