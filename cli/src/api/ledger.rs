//! The ledger of effects on the outside world.

use std::collections::HashSet;

use axum::Json;
use axum::extract::{Path, Query, State};
use ramet_egress::{Action, Effect, Pattern};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::refs::RefPath;
use super::volumes::VolumePath;
use super::{Input, Reply, Routes, Shared};
use crate::error::Error;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_effects)).routes(routes!(record_effect)).routes(routes!(ack))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct LedgerQuery {
    /// Say of each entry whether this ref has seen it.
    #[serde(rename = "ref")]
    reference: Option<String>,
    /// Only those that the ref has not seen.
    unseen: Option<bool>,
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
struct RecordRequest {
    /// An HTTP method, or any verb.
    method: String,
    /// The host that is acted on, or a name in that form for something else.
    host: String,
    #[serde(default)]
    path: String,
    body_hash: Option<String>,
    /// It has happened already, so enter it even if the branch has unseen effects on the host.
    #[serde(default)]
    done: bool,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AckRequest {
    /// Only the effects on this host or `*.DOMAIN`.
    #[schema(value_type = Option<String>)]
    pub host: Option<Pattern>,
}

/// List a volume's effects
#[utoipa::path(get, path = "/v1/volumes/{volume}/ledger", tag = "egress", params(VolumePath, LedgerQuery),
    responses((status = OK, description = "Oldest first", body = [EffectView])))]
async fn list_effects(
    State(daemon): Shared,
    Path(path): Path<VolumePath>,
    Query(query): Query<LedgerQuery>,
) -> Reply<Vec<EffectView>> {
    daemon
        .blocking(move |daemon| {
            let (ledger, workspaces) = (&daemon.egress.ledger, &daemon.workspaces);
            let files = query.reference.map(|name| workspaces.files(&path.volume, &name));
            let files = files.transpose()?;
            if query.unseen == Some(true) {
                let files = files.ok_or_else(|| Error::misuse("`unseen` needs a `ref`"))?;
                let view = |effect| EffectView { effect, seen: Some(false) };
                return Ok(Json(ledger.unseen(&files)?.into_iter().map(view).collect()));
            }
            let all = ledger.list(&workspaces.store().volume(&path.volume)?)?;
            let unseen = files.map(|files| ledger.unseen(&files)).transpose()?;
            let unseen: Option<HashSet<u64>> = unseen.map(|e| e.iter().map(|e| e.id).collect());
            let view = |effect: Effect| {
                let seen = unseen.as_ref().map(|unseen| !unseen.contains(&effect.id));
                EffectView { effect, seen }
            };
            Ok(Json(all.into_iter().map(view).collect()))
        })
        .await
}

/// Enter an action of your own before you take it; `conflict` if the branch has unseen effects on its host
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/ledger", tag = "egress", params(RefPath),
    request_body = RecordRequest, responses((status = OK, description = "The durable entry", body = Effect)))]
async fn record_effect(
    State(daemon): Shared,
    Path(address): Path<RefPath>,
    Input(request): Input<RecordRequest>,
) -> Reply<Effect> {
    let RecordRequest { method, host, path, body_hash, done } = request;
    let action = Action { method, host, path, body_hash };
    daemon
        .blocking(move |daemon| {
            Ok(Json(daemon.egress.ledger.record(&address.files(daemon)?, action, done)?))
        })
        .await
}

/// Count a branch's unseen effects as seen, which lets its own through again
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/ledger/ack", tag = "egress", params(RefPath),
    request_body = AckRequest, responses((status = OK, description = "Those that were unseen", body = [Effect])))]
async fn ack(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<AckRequest>,
) -> Reply<Vec<Effect>> {
    daemon
        .blocking(move |daemon| {
            Ok(Json(daemon.egress.ledger.acknowledge(&path.files(daemon)?, request.host.as_ref())?))
        })
        .await
}
