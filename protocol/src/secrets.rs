//! The credentials that the proxy adds.

use ramet_egress::{Pattern, Placement};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRequest {
    pub value: String,
    /// The hosts that get it, as in a rule.
    #[schema(value_type = Vec<String>)]
    pub hosts: Vec<Pattern>,
    #[serde(default)]
    pub placement: Placement,
    /// The one volume whose guests use it. By default, that of the secret that it replaces, or the store's only one.
    pub scope: Option<String>,
    /// The guests of every volume use it, now and later.
    #[serde(default)]
    pub all_volumes: bool,
}

/// A secret, without its value.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct SecretView {
    pub name: String,
    pub hosts: Vec<String>,
    pub placement: Placement,
    pub scope: Option<String>,
}
