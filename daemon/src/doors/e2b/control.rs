//! The control plane: making, pausing, forking and ending sandboxes.

use std::time::SystemTime;

use axum::extract::{Path, Query};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use http::{StatusCode, Uri};
use ramet_protocol::{Error, Result, units};
use serde::Deserialize;
use serde_json::{Value, json};

use super::requests::{Network, NewSandbox, Options};
use super::{Failed, lists};
use crate::doors::api::call::{Call, Input};
use crate::service::Service;
use crate::service::sandboxes::{OnTimeout, SandboxView};

/// The version of E2B's own program that has all that is served here.
const ENVD_VERSION: &str = "0.6.4";

type Answer = Result<(StatusCode, Json<Value>), Failed>;
type Body<T> = Result<Input<T>>;

pub fn routes() -> Router {
    Router::new()
        .route("/sandboxes", post(create).get(lists::sandboxes))
        .route("/v2/sandboxes", post(create).get(lists::sandboxes))
        .route("/sandboxes/{id}", get(describe).delete(kill))
        .route("/sandboxes/{id}/connect", post(connect))
        .route("/sandboxes/{id}/resume", post(connect))
        .route("/v2/sandboxes/{id}/connect", post(connect))
        .route("/sandboxes/{id}/timeout", post(set_timeout))
        .route("/sandboxes/{id}/pause", post(pause))
        .route("/sandboxes/{id}/fork", post(fork))
        .route("/sandboxes/{id}/snapshots", post(snapshot))
        .route("/sandboxes/{id}/metrics", get(metrics))
        .route("/sandboxes/{id}/network", put(set_network))
        .route("/snapshots", get(lists::snapshots))
        .route("/templates/{id}", delete(delete_snapshot))
        .fallback(unserved)
        .method_not_allowed_fallback(unserved)
        .with_state(())
}

pub async fn unserved(uri: Uri) -> Failed {
    let has = |word| uri.path().contains(word);
    let way = if has("/templates") {
        "a template is a ref with a machine: `ramet vm create VOLUME --image IMAGE` makes one, and `ramet vm exec` builds on it"
    } else if has("/volume") {
        "a sandbox's files are a branch already, and `ramet vm create TEMPLATE --share VOLUME/REF:DIR` mounts another ref in each"
    } else if has("/secrets") {
        "`ramet secret set` adds a credential to a guest's requests"
    } else if has("/logs") {
        "`ramet vm jobs`, `ramet vm logs` and `ramet vm console` show what a sandbox has run"
    } else {
        "Ramet's manual lists what it serves of E2B's API"
    };
    Error::new("unsupported", format!("Ramet does not serve {:.200}", uri.path())).hint(way).into()
}

/// One shape has the fields of every answer about a sandbox. A list leaves the tokens out.
pub fn render(view: &SandboxView, with_tokens: bool) -> Value {
    let SandboxView { sandbox, machine, .. } = view;
    let (terms, fence) = (&sandbox.terms, &sandbox.terms.fence);
    let shut = fence
        .shut
        .iter()
        .map(ToString::to_string)
        .chain(fence.is_closed.then(|| "0.0.0.0/0".into()));
    let mut all = json!({
        "sandboxID": sandbox.id,
        "templateID": sandbox.template,
        "alias": sandbox.template,
        "clientID": "ramet",
        "envdVersion": ENVD_VERSION,
        "startedAt": units::rfc3339(sandbox.started),
        "endAt": units::rfc3339(sandbox.ends),
        "state": if sandbox.paused { "paused" } else { "running" },
        "cpuCount": machine.cpus,
        "memoryMB": machine.memory_mib,
        "diskSizeMB": machine.disk_bytes >> 20,
        "metadata": terms.metadata,
        "network": {"allowOut": fence.open, "denyOut": Vec::from_iter(shut)},
        "lifecycle": {"autoResume": terms.wakes, "onTimeout": if terms.on_timeout == OnTimeout::Kill { "kill" } else { "pause" }},
        "pausedRetentionSeconds": null,
        "expiresAt": null,
    });
    if with_tokens {
        all["envdAccessToken"] = json!(view.access_token);
        all["trafficAccessToken"] = json!(view.traffic_token);
        all["domain"] = json!(view.domain);
    }
    all
}

async fn answer(
    call: Call,
    status: StatusCode,
    work: impl FnOnce(&Service) -> Result<Value> + Send + 'static,
) -> Answer {
    Ok((status, call.json(work).await?))
}

async fn done(
    call: Call,
    work: impl FnOnce(&Service) -> Result<()> + Send + 'static,
) -> Result<StatusCode, Failed> {
    Ok(call.0.blocking(work).await.map(|()| StatusCode::NO_CONTENT)?)
}

async fn create(call: Call, uri: Uri, request: Body<NewSandbox>) -> Answer {
    let (template, lasts, mut terms) = request?.0.parts()?;
    // SDKs of the first generation ask for public ports when their user has not.
    terms.is_public.take_if(|is_public| *is_public && !uri.path().starts_with("/v2"));
    answer(call, StatusCode::CREATED, move |service| {
        Ok(render(&service.create_sandbox(&template, lasts, terms)?, true))
    })
    .await
}

async fn describe(call: Call, Path(id): Path<String>) -> Answer {
    answer(call, StatusCode::OK, move |service| Ok(render(&service.describe_sandbox(&id)?, true)))
        .await
}

async fn kill(call: Call, Path(id): Path<String>) -> Result<StatusCode, Failed> {
    done(call, move |service| service.kill_sandbox(&id)).await
}

async fn connect(call: Call, Path(id): Path<String>, request: Body<Options>) -> Answer {
    let lasts = request?.0.lasts();
    let (was_paused, view) =
        call.0.blocking(move |service| service.connect_to_sandbox(&id, lasts)).await?;
    Ok((if was_paused { StatusCode::CREATED } else { StatusCode::OK }, Json(render(&view, true))))
}

async fn set_timeout(
    call: Call,
    Path(id): Path<String>,
    request: Body<Options>,
) -> Result<StatusCode, Failed> {
    done(call, move |service| service.set_sandbox_timeout(&id, request?.0.lasts())).await
}

async fn pause(
    call: Call,
    Path(id): Path<String>,
    request: Body<Options>,
) -> Result<StatusCode, Failed> {
    match call
        .0
        .blocking(move |service| service.pause_sandbox(&id, request?.0.has_memory()))
        .await?
    {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(Failed {
            status: StatusCode::CONFLICT,
            ..Error::new("refused", "the sandbox is paused already").into()
        }),
    }
}

async fn fork(call: Call, Path(id): Path<String>, request: Body<Options>) -> Answer {
    let (Input(options), render) = (request?, |made: Result<SandboxView>| match made {
        Ok(view) => json!({"sandbox": render(&view, true)}),
        Err(error) => json!({"error": Failed::from(error).body()}),
    });
    let fork = move |service: &Service| {
        service.fork_sandbox(&id, options.count.unwrap_or(1), options.lasts())
    };
    answer(call, StatusCode::CREATED, move |service| {
        Ok(fork(service)?.into_iter().map(render).collect())
    })
    .await
}

async fn snapshot(call: Call, Path(id): Path<String>, request: Body<Options>) -> Answer {
    let Input(options) = request?;
    let take = move |service: &Service| {
        service.snapshot_sandbox(&id, options.name.clone(), options.has_memory())
    };
    answer(call, StatusCode::CREATED, move |service| Ok(lists::render_snapshot(&*take(service)?)))
        .await
}

async fn delete_snapshot(call: Call, Path(id): Path<String>) -> Result<StatusCode, Failed> {
    done(call, move |service| service.delete_snapshot(&id)).await
}

async fn set_network(
    call: Call,
    Path(id): Path<String>,
    request: Body<Network>,
) -> Result<StatusCode, Failed> {
    done(call, move |service| service.set_sandbox_fence(&id, request?.0.fence()?)).await
}

/// In whole seconds since 1970.
#[derive(Deserialize)]
struct Period {
    start: Option<u64>,
    end: Option<u64>,
}

/// One sample, taken now, if the period reaches to about now.
async fn metrics(call: Call, Path(id): Path<String>, Query(period): Query<Period>) -> Answer {
    const SLACK_SECONDS: u64 = 5;
    answer(call, StatusCode::OK, move |service| {
        let (view, now) = (
            service.describe_sandbox(&id)?,
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        );
        if view.sandbox.paused
            || period.start > Some(now)
            || period.end.is_some_and(|end| end < now - SLACK_SECONDS)
        {
            return Ok(json!([]));
        }
        let usage = service.use_sandbox(&id, |at, _| service.guest_usage(at))?;
        Ok(json!([{
            "timestamp": units::rfc3339(SystemTime::now()),
            "timestampUnix": now,
            "cpuCount": view.machine.cpus,
            "cpuUsedPct": usage.cpu_percent,
            "memTotal": usage.memory_bytes,
            "memUsed": usage.memory_bytes.saturating_sub(usage.free_memory_bytes),
            "memCache": usage.cache_bytes,
            "diskTotal": usage.disk_bytes,
            "diskUsed": usage.disk_bytes.saturating_sub(usage.free_disk_bytes),
        }]))
    })
    .await
}
