//! The ledger of effects on the outside world.

use axum::extract::{Path, Query};
use ramet_egress::Effect;
use ramet_protocol::ledger::{AckRequest, EffectView, LedgerQuery, RecordRequest};
use ramet_protocol::refs::RefPath;
use ramet_protocol::volumes::VolumePath;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_effects)).routes(routes!(record_effect)).routes(routes!(ack))
}

/// List a volume's effects
#[utoipa::path(get, path = "/v1/volumes/{volume}/ledger", tag = "egress", params(VolumePath, LedgerQuery),
    security(("key" = ["read"])), responses((status = OK, description = "Oldest first", body = [EffectView])))]
async fn list_effects(
    call: Call,
    Path(at): Path<VolumePath>,
    Query(query): Query<LedgerQuery>,
) -> Reply<Vec<EffectView>> {
    call.json(move |service| service.list_effects(&at.volume, &query)).await
}

/// Enter an action of your own before you take it; `conflict` if the branch has unseen effects on its host
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/ledger", tag = "egress", params(RefPath),
    request_body = RecordRequest,
    security(("key" = ["write"])), responses((status = OK, description = "The durable entry", body = Effect)))]
async fn record_effect(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<RecordRequest>,
) -> Reply<Effect> {
    call.json(move |service| service.record_effect(&at, request)).await
}

/// Count a branch's unseen effects as seen, which lets its own through again
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/ledger/ack", tag = "egress", params(RefPath),
    request_body = AckRequest,
    security(("key" = ["promote"])), responses((status = OK, description = "Those that were unseen", body = [Effect])))]
async fn ack(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<AckRequest>,
) -> Reply<Vec<Effect>> {
    call.json(move |service| service.acknowledge(&at, &request)).await
}
