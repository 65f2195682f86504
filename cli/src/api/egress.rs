//! The hosts that guests may reach, and those that they have tried.

use axum::Json;
use axum::extract::{Path, Query, State};
use ramet_egress::{Access, Pattern, Rule, Scope, Verdict};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::volumes::VolumePath;
use super::{Input, Reply, Routes, Shared};
use crate::daemon::Daemon;
use crate::error::{Error, Result};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_rules, set_rules)).routes(routes!(access_log))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ScopeQuery {
    /// One branch, instead of the whole volume.
    branch: Option<String>,
}

impl ScopeQuery {
    fn with<T>(
        &self,
        daemon: &Daemon,
        path: &VolumePath,
        act: impl FnOnce(Scope) -> Result<T>,
    ) -> Reply<T> {
        let volume = daemon.workspaces.store().volume(&path.volume)?;
        let branch = self.branch.as_ref().map(|name| volume.get(name)).transpose()?;
        if let Some(checkpoint) = branch.as_ref().filter(|branch| !branch.is_writable()) {
            let why = format!("{} is a checkpoint, and has no egress", checkpoint.label());
            return Err(Error::new("read_only", why).hint("name a branch, or the volume alone"));
        }
        daemon.egress.rules.inherit(&volume)?;
        act(branch.as_ref().map_or(Scope::Volume(&volume), Scope::Branch)).map(Json)
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RulesRequest {
    /// Each is `HOST`, `HOST:PORT`, `*.DOMAIN` or a URL.
    #[schema(value_type = Vec<String>)]
    pub hosts: Vec<Pattern>,
    pub verdict: Verdict,
}

/// List the egress rules of a volume or a branch
#[utoipa::path(get, path = "/v1/volumes/{volume}/egress", tag = "egress", params(VolumePath, ScopeQuery),
    responses((status = OK, description = "The volume's, then its branches'", body = [Rule])))]
async fn list_rules(
    State(daemon): Shared,
    Path(path): Path<VolumePath>,
    Query(query): Query<ScopeQuery>,
) -> Reply<Vec<Rule>> {
    daemon
        .blocking(move |daemon| {
            query.with(daemon, &path, |scope| Ok(daemon.egress.rules.list(scope)))
        })
        .await
}

/// Allow or deny hosts, all or none
#[utoipa::path(post, path = "/v1/volumes/{volume}/egress", tag = "egress", params(VolumePath, ScopeQuery),
    request_body = RulesRequest, responses((status = OK, description = "The rules now", body = [Rule])))]
async fn set_rules(
    State(daemon): Shared,
    Path(path): Path<VolumePath>,
    Query(query): Query<ScopeQuery>,
    Input(request): Input<RulesRequest>,
) -> Reply<Vec<Rule>> {
    daemon
        .blocking(move |daemon| {
            query.with(daemon, &path, |scope| {
                daemon.egress.rules.set(scope, &request.hosts, request.verdict)?;
                Ok(daemon.egress.rules.list(scope))
            })
        })
        .await
}

/// List the hosts that guests were allowed and refused
#[utoipa::path(get, path = "/v1/volumes/{volume}/egress/log", tag = "egress", params(VolumePath, ScopeQuery),
    responses((status = OK, description = "The least recent first", body = [Access])))]
async fn access_log(
    State(daemon): Shared,
    Path(path): Path<VolumePath>,
    Query(query): Query<ScopeQuery>,
) -> Reply<Vec<Access>> {
    daemon
        .blocking(move |daemon| {
            query.with(daemon, &path, |scope| Ok(daemon.egress.log.list(scope)))
        })
        .await
}
