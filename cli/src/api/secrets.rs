//! The credentials that the proxy adds. No route gives a value back.

use axum::Json;
use axum::extract::{Path, State};
use ramet_egress::{Audience, Binding, Pattern, Placement};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Input, Reply, Routes, Shared};
use crate::daemon::Daemon;
use crate::error::Error;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_secrets)).routes(routes!(set_secret, delete_secret))
}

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

impl SecretView {
    fn of(daemon: &Daemon, binding: Binding) -> Self {
        let name_of = |id: u64| {
            let mut volumes = daemon.workspaces.store().volumes().into_iter();
            volumes.find(|volume| volume.0.0 == id).map_or("(deleted)".into(), |volume| volume.1)
        };
        Self {
            name: binding.name,
            hosts: binding.hosts.iter().map(Pattern::to_string).collect(),
            placement: binding.placement,
            scope: binding.volume.map(name_of),
        }
    }
}

/// List the secrets
#[utoipa::path(get, path = "/v1/secrets", tag = "egress",
    responses((status = OK, description = "The secrets", body = [SecretView])))]
async fn list_secrets(State(daemon): Shared) -> Reply<Vec<SecretView>> {
    daemon
        .blocking(|daemon| {
            let bindings = daemon.egress.secrets.list().into_iter();
            Ok(Json(bindings.map(|binding| SecretView::of(daemon, binding)).collect()))
        })
        .await
}

/// Store or replace a secret
#[utoipa::path(put, path = "/v1/secrets/{name}", tag = "egress", params(("name" = String, Path)),
    request_body = SecretRequest, responses((status = OK, description = "The secret", body = SecretView)))]
async fn set_secret(
    State(daemon): Shared,
    Path(name): Path<String>,
    Input(request): Input<SecretRequest>,
) -> Reply<SecretView> {
    daemon
        .blocking(move |daemon| {
            let SecretRequest { value, hosts, placement, scope, all_volumes } = request;
            let audience = match (scope, all_volumes) {
                (None, false) => Audience::Unstated,
                (None, true) => Audience::AllVolumes,
                (Some(name), false) => {
                    Audience::Volume(daemon.workspaces.store().volume(&name)?.id())
                }
                (Some(_), true) => {
                    return Err(Error::misuse("give `scope` or `all_volumes`, not both"));
                }
            };
            let binding = daemon.egress.secrets.set(name, hosts, placement, audience, &value)?;
            Ok(Json(SecretView::of(daemon, binding)))
        })
        .await
}

/// Forget a secret
#[utoipa::path(delete, path = "/v1/secrets/{name}", tag = "egress", params(("name" = String, Path)),
    responses((status = OK, description = "What it was", body = SecretView)))]
async fn delete_secret(State(daemon): Shared, Path(name): Path<String>) -> Reply<SecretView> {
    daemon
        .blocking(move |daemon| {
            Ok(Json(SecretView::of(daemon, daemon.egress.secrets.delete(&name)?)))
        })
        .await
}
