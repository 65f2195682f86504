//! The ledger of effects on the outside world.

use ramet_egress::{Effect, Pattern};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LedgerQuery {
    /// Say of each entry whether this ref has seen it.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// Only those that the ref has not seen.
    pub unseen: Option<bool>,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct EffectView {
    #[serde(flatten)]
    pub effect: Effect,
    /// Whether the ref that was asked about has seen it.
    pub seen: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordRequest {
    /// An HTTP method, or any verb.
    pub method: String,
    /// The host that is acted on, or a name in that form for something else.
    pub host: String,
    #[serde(default)]
    pub path: String,
    pub body_hash: Option<String>,
    /// It has happened already, so enter it even if the branch has unseen effects on the host.
    #[serde(default)]
    pub done: bool,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AckRequest {
    /// Only the effects on this host or `*.DOMAIN`.
    #[schema(value_type = Option<String>)]
    pub host: Option<Pattern>,
}
