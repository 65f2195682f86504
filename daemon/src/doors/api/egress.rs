//! The hosts that guests may reach, and those that they have tried.

use axum::extract::{Path, Query};
use ramet_egress::{Access, Rule};
use ramet_protocol::egress::{RulesRequest, ScopeQuery};
use ramet_protocol::volumes::VolumePath;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_rules, set_rules)).routes(routes!(access_log))
}

/// List the egress rules of a volume or a branch
#[utoipa::path(get, path = "/v1/volumes/{volume}/egress", tag = "egress", params(VolumePath, ScopeQuery),
    security(("key" = ["read"])), responses((status = OK, description = "The volume's, then its branches'", body = [Rule])))]
async fn list_rules(
    call: Call,
    Path(at): Path<VolumePath>,
    Query(query): Query<ScopeQuery>,
) -> Reply<Vec<Rule>> {
    call.json(move |service| service.list_rules(&at.volume, query.branch.as_deref())).await
}

/// Allow or deny hosts, all or none
#[utoipa::path(post, path = "/v1/volumes/{volume}/egress", tag = "egress", params(VolumePath, ScopeQuery),
    request_body = RulesRequest,
    security(("key" = ["admin"])), responses((status = OK, description = "The rules now", body = [Rule])))]
async fn set_rules(
    call: Call,
    Path(at): Path<VolumePath>,
    Query(query): Query<ScopeQuery>,
    Input(request): Input<RulesRequest>,
) -> Reply<Vec<Rule>> {
    call.json(move |service| service.set_rules(&at.volume, query.branch.as_deref(), &request)).await
}

/// List the hosts that guests were allowed and refused
#[utoipa::path(get, path = "/v1/volumes/{volume}/egress/log", tag = "egress", params(VolumePath, ScopeQuery),
    security(("key" = ["read"])), responses((status = OK, description = "The least recent first", body = [Access])))]
async fn access_log(
    call: Call,
    Path(at): Path<VolumePath>,
    Query(query): Query<ScopeQuery>,
) -> Reply<Vec<Access>> {
    call.json(move |service| service.access_log(&at.volume, query.branch.as_deref())).await
}
