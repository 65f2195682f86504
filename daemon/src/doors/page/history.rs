//! A volume's history, as a graph.

use axum::extract::{Path, Query};
use axum::response::Response;
use maud::{Markup, html};
use ramet_protocol::graph::{Graph, Step};
use ramet_protocol::refs::{Kind, LogQuery, RefView};
use serde::Deserialize;

use super::layout::{Pager, View, empty};
use super::text::{name, time};
use super::url::Url;
use super::visit::Visit;

const ROWS: usize = 100;
const LANE_PIXELS: usize = 14;
/// Lanes beyond these are drawn on the last.
const LANES: usize = 8;

#[derive(Deserialize)]
pub struct Wanted {
    #[serde(default)]
    q: String,
    page: Option<usize>,
}

fn lanes(step: &Step, width: usize, kind: Kind) -> Markup {
    let x = |lane: usize| lane.min(LANES - 1) * LANE_PIXELS + LANE_PIXELS / 2;
    let line = |from: usize, top: &str, to: usize, bottom: &str| html! { line x1=(x(from)) y1=(top) x2=(x(to)) y2=(bottom) {} };
    let came = |lane: usize| step.above.get(lane) == Some(&true);
    html! {
        .lanes { svg width=(width * LANE_PIXELS) height="0" aria-hidden="true" {} svg.drawn aria-hidden="true" {
            @for lane in (0..step.below.len()).filter(|lane| *lane < LANES || step.joined.contains(lane)) {
                @let goes_on = step.below[lane];
                @if came(lane) { (line(lane, "0", lane, "50%")) }
                @if came(lane) && goes_on { (line(lane, "50%", lane, "100%")) }
                @if step.joined.contains(&lane) && goes_on { (line(step.column, "50%", lane, "100%")) }
                @else if step.joined.contains(&lane) && lane != step.column { (line(lane, "50%", step.column, "100%")) }
            }
            circle.tip[kind == Kind::Branch] cx=(x(step.column)) cy="50%" r="4.5" {}
        } }
    }
}

pub fn badges(view: &RefView) -> Markup {
    html! {
        @if view.kind == Kind::Branch { span.badge.info { "branch" } } @else if !view.automatic { span.badge { "checkpoint" } }
        @if let Some(expires) = &view.expires { " " span.badge.warn { "expires " (time(expires)) } }
        @if view.published.as_ref().is_some_and(|published| published.followed) { " " span.badge { "another host's" } }
    }
}

fn row(view: &RefView, lanes: Option<Markup>) -> Markup {
    let url = |rest| Url::named(&view.volume, &view.name, rest);
    html! {
        li.automatic[view.automatic] {
            @if let Some(lanes) = lanes { (lanes) }
            .what {
                a.name href=(url(if view.base.is_some() { "" } else { "/files" })) { (view.name) } " " (badges(view))
                @if !view.message.is_empty() { " " span.message { (name(view.message.lines().next().unwrap_or_default())) } }
            }
            .when.soft { (name(&view.by)) ", " (time(&view.created)) }
            a.more href=(url("/manage")) aria-label={ "Manage " (view.name) } { "Manage" }
        }
    }
}

pub async fn show(
    visit: Visit,
    Path(volume): Path<String>,
    Query(Wanted { q, page }): Query<Wanted>,
) -> Response {
    visit.show(move |service| {
        let (mut refs, sought) = (service.log(&volume, &LogQuery { reference: None })?, q.trim().to_lowercase());
        refs.retain(|view| [&view.name, &view.message, &view.by].iter().any(|text| text.to_lowercase().contains(&sought)));
        let (pager, mut graph) = (Pager::new(refs.len(), ROWS, page), Graph::default());
        // What a search has found has no lines between it.
        let drawn = refs[..pager.range.end].iter().filter(|_| sought.is_empty());
        let steps = drawn.map(|view| graph.step(&*view.name, &Vec::from_iter(view.parents.iter().map(String::as_str))));
        let steps = Vec::from_iter(steps.skip(pager.range.start));
        let width = steps.iter().map(|step| step.below.len().min(LANES)).max().unwrap_or(0);
        let body = html! {
            .heading {
                h1 { "History" }
                form.inline role="search" { input type="search" name="q" value=(q) aria-label="Search the history" placeholder="Name or message"; button { "Search" } }
            }
            @if refs.is_empty() {
                (empty("Nothing matches", html! { p { a href=(Url::volume(&volume, "")) { "Show the whole history" } } }))
            } @else {
                ol.card.history {
                    @for (index, view) in pager.of(&refs).iter().enumerate() { (row(view, steps.get(index).map(|step| lanes(step, width, view.kind)))) }
                }
                (pager.links(&Url::volume(&volume, "").with("q", &q), "refs"))
            }
        };
        Ok(View::of_volume(service, &volume, "History", body))
    })
    .await
}
