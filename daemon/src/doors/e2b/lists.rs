//! Lists of sandboxes and snapshots, in pages. A page's token is the time of its last item, so no item is skipped when another goes.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use http::Uri;
use percent_encoding::percent_decode_str;
use ramet_protocol::Error;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Failed;
use super::control::render;
use crate::doors::api::call::Call;
use crate::service::sandboxes::{Sandbox, Snapshot};

const PAGE: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    limit: Option<usize>,
    next_token: Option<u64>,
    metadata: Option<String>,
    order: Option<String>,
    started_after: Option<String>,
    template: Option<String>,
    #[serde(rename = "sandboxID")]
    sandbox: Option<String>,
    name: Option<String>,
}

impl Filter {
    fn last(&self) -> Option<SystemTime> {
        self.next_token.map(|nanoseconds| UNIX_EPOCH + Duration::from_nanos(nanoseconds))
    }
}

/// `items` has one more than `limit` if there is another page.
fn page(mut items: Vec<(SystemTime, Value)>, limit: usize) -> Response {
    let last = items
        .get(limit - 1)
        .filter(|_| items.len() > limit)
        .and_then(|(time, _)| time.duration_since(UNIX_EPOCH).ok());
    items.truncate(limit);
    let next = last.map(|time| [("x-next-token", time.as_nanos().to_string())]);
    (next, Json(Vec::from_iter(items.into_iter().map(|(_, item)| item)))).into_response()
}

pub async fn sandboxes(
    call: Call,
    uri: Uri,
    Query(filter): Query<Filter>,
) -> Result<Response, Failed> {
    // The first generation of the route has no pages, and no paused sandboxes.
    let (is_paged, newest_first) =
        (uri.path().starts_with("/v2"), filter.order.as_deref() != Some("asc"));
    let limit = if is_paged { filter.limit.unwrap_or(PAGE).clamp(1, PAGE) } else { usize::MAX - 1 };
    let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let states =
        query.filter(|(name, _)| name == "state").map(|(_, states)| states).collect::<String>()
            + if is_paged { "" } else { "running" };
    // The SDKs escape each name and value once more than a query needs.
    let plain = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let metadata =
        form_urlencoded::parse(filter.metadata.as_deref().unwrap_or_default().as_bytes());
    let metadata = Vec::from_iter(metadata.map(|(name, value)| (plain(&name), plain(&value))));
    let after = filter
        .started_after
        .as_deref()
        .map(str::parse::<jiff::Timestamp>)
        .transpose()
        .map_err(Error::misuse)?;
    let wanted = move |sandbox: &Sandbox| {
        (states.is_empty() || states.contains(if sandbox.paused { "paused" } else { "running" }))
            && metadata.iter().all(|(name, value)| sandbox.terms.metadata.get(name) == Some(value))
            && filter.template.as_ref().is_none_or(|template| *template == sandbox.template)
            && after.is_none_or(|after| sandbox.started >= SystemTime::from(after))
            && filter.last().is_none_or(|last| {
                if newest_first { sandbox.started < last } else { sandbox.started > last }
            })
    };
    let views = call
        .0
        .blocking(move |service| Ok(service.list_sandboxes(newest_first, limit + 1, wanted)))
        .await?;
    Ok(page(views.iter().map(|view| (view.sandbox.started, render(view, false))).collect(), limit))
}

pub fn render_snapshot(snapshot: &Snapshot) -> Value {
    json!({"snapshotID": snapshot.id, "names": Vec::from_iter(&snapshot.name)})
}

pub async fn snapshots(call: Call, Query(filter): Query<Filter>) -> Result<Response, Failed> {
    let limit = filter.limit.unwrap_or(PAGE).clamp(1, PAGE);
    let wanted = move |snapshot: &Snapshot| {
        filter.sandbox.as_ref().is_none_or(|id| *id == snapshot.sandbox)
            && (filter.name.is_none()
                || filter.name == snapshot.name
                || filter.name.as_ref() == Some(&snapshot.id))
            && filter.last().is_none_or(|last| snapshot.created < last)
    };
    let all = call.0.blocking(move |service| Ok(service.list_snapshots(wanted))).await?;
    Ok(page(
        all.iter()
            .take(limit + 1)
            .map(|snapshot| (snapshot.created, render_snapshot(snapshot)))
            .collect(),
        limit,
    ))
}
