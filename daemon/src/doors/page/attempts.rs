//! The forks of one ref, side by side.

use std::collections::BTreeMap;

use axum::extract::{Path, Query};
use axum::response::{Redirect, Response};
use maud::{Markup, html};
use ramet_protocol::changes::DiffRequest;
use ramet_protocol::keys::Right::Read;
use ramet_protocol::ledger::LedgerQuery;
use ramet_protocol::refs::{Kind, RefPath, RefView, RefsQuery};
use ramet_protocol::{Result, units};
use ramet_store::MAIN;
use serde::Deserialize;

use super::change::{CONTENT_BYTES_MAX, status, texts};
use super::layout::{Pager, View, empty, problem, some_of};
use super::lines::{Budget, Comparison, counts};
use super::machine::job_line;
use super::text::{count, name, time};
use super::url::Url;
use super::visit::Visit;
use crate::service::{Review, Service};

const COLUMNS: usize = 4;
const FILES: usize = 200;

#[derive(Deserialize)]
pub struct Wanted {
    of: Option<String>,
    page: Option<usize>,
}

#[derive(Deserialize)]
pub struct Pair {
    one: String,
    other: String,
}

pub async fn compare(
    Path(volume): Path<String>,
    Query(Pair { one, other }): Query<Pair>,
) -> Redirect {
    Redirect::to(&Url::named(&volume, one.trim(), "").with("against", other.trim()).0)
}

/// By how much one file has changed.
fn amount(review: &Review, index: usize, budget: &mut Budget) -> Result<Markup> {
    let change = &review.view.changes[index];
    let sides = review.sides(index, CONTENT_BYTES_MAX.min(budget.bytes))?;
    budget.bytes = budget.bytes.saturating_sub(
        sides.iter().flatten().filter(|side| side.bytes.is_some()).map(|side| side.size).sum(),
    );
    Ok(html! {
        (status(change)) " "
        @match texts(change, &sides).map(|[old, new]| Comparison::new(old, new, true, budget)) {
            Some(lines) => (counts(lines.added, lines.removed)),
            None => span.soft { (units::size(sides.iter().flatten().last().map_or(0, |side| side.size))) },
        }
        @if change.can_run { " " span.badge.bad { "can run" } }
    })
}

/// Its own last jobs: a fork also remembers those of its source.
fn jobs(service: &Service, attempt: &RefView) -> Markup {
    let at = RefPath::new(&attempt.volume, &attempt.name);
    let second = |time: &str| time.parse().map_or(0, jiff::Timestamp::as_second);
    let mut jobs = service.known_jobs(&at).unwrap_or_default();
    jobs.retain(|job| {
        job.ended.as_deref().is_none_or(|ended| second(ended) >= second(&attempt.created))
    });
    jobs.drain(..jobs.len().saturating_sub(3));
    html! { @if jobs.is_empty() { span.soft { "None" } } @else { (some_of(&jobs, 3, |job| job_line(&at, job))) } }
}

fn effects(service: &Service, attempt: &RefView) -> Result<Markup> {
    let mut effects = service.list_effects(
        &attempt.volume,
        &LedgerQuery { reference: Some(attempt.name.clone()), unseen: None },
    )?;
    effects.retain(|view| view.effect.branch == attempt.address());
    Ok(html! {
        @if effects.is_empty() { span.soft { "None" } } @else {
            a.badge.warn href=(Url::named(&attempt.volume, &attempt.name, "/effects")) { (count(effects.len(), "effect", "effects")) }
            (some_of(&effects, 3, |view| html! { code { (name(view.effect.action.to_string())) } }))
        }
    })
}

fn table(service: &Service, volume: &str, attempts: &[&RefView]) -> Result<Markup> {
    let own_changes = DiffRequest { base: true, ..DiffRequest::default() };
    let reviews = Vec::from_iter(
        attempts
            .iter()
            .map(|attempt| service.review(&RefPath::new(volume, &attempt.name), &own_changes)),
    );
    let (mut files, mut budget) =
        (BTreeMap::<&[u8], [Option<usize>; COLUMNS]>::new(), Budget::new());
    for (column, review) in reviews.iter().enumerate() {
        for (index, change) in
            review.iter().flat_map(|review| review.view.changes.iter().enumerate())
        {
            files.entry(&change.path.0).or_default()[column] = Some(index);
        }
    }
    // An attempt is for the branch that it came from.
    let into = attempts[0]
        .origin
        .as_ref()
        .filter(|origin| *origin != MAIN && service.allows(volume, Some(origin), Read));
    let into = into.filter(|origin| {
        service.get_ref(&RefPath::new(volume, origin)).is_ok_and(|view| view.is_writable())
    });
    let url =
        |column: usize| Url::named(volume, &attempts[column].name, "").with_some("into", into);
    Ok(
        html! { .card.scroll tabindex="0" role="region" aria-label="Attempts side by side" { table.attempts {
            thead { tr {
                td {}
                @for (column, attempt) in attempts.iter().enumerate() {
                    th scope="col" { a.name href=(url(column)) { (attempt.name) } p.soft { (name(&attempt.by)) ", " (time(&attempt.created)) } a.button href=(url(column)) { "Review" } }
                }
            } }
            tbody {
                tr { th scope="row" { "Changes" } @for review in &reviews { td { @match review {
                    Ok(Review { view, .. }) => {
                        b { (count(view.changes.len(), "file", "files")) }
                        @if view.ignored > 0 { span.soft { ", " (units::count(view.ignored, "folded", "folded")) } }
                        @if !view.root_disk.is_empty() { span.soft { ", root disk" } }
                        @if view.changes.iter().any(|change| change.can_run) { " " span.badge.bad { "can run on the host" } }
                    },
                    Err(error) => (problem(error)),
                } } } }
                tr { th scope="row" { "Last jobs" } @for attempt in attempts { td { (jobs(service, attempt)) } } }
                tr { th scope="row" { "Effects" } @for attempt in attempts { td { (effects(service, attempt)?) } } }
            }
            tbody.files {
                @for (path, places) in files.iter().take(FILES) { tr {
                    th scope="row" { (name(path)) }
                    @for (column, (review, place)) in reviews.iter().zip(places).enumerate() { td {
                        @if let Some((review, index)) = review.as_ref().ok().zip(*place) { a href=(url(column).with_path("file", path)) { (amount(review, index, &mut budget)?) } }
                    } }
                } }
                @if files.len() > FILES { tr { td colspan=(attempts.len() + 1) { span.cut { "… and " (count(files.len() - FILES, "more file", "more files")) ", which each review has" } } } }
            }
        } } },
    )
}

pub async fn show(
    visit: Visit,
    Path(volume): Path<String>,
    Query(Wanted { of, page }): Query<Wanted>,
) -> Response {
    visit.show(move |service| {
        let branches = service.list_refs(&volume, &RefsQuery { kind: Some(Kind::Branch), ..RefsQuery::default() })?;
        let mut families = BTreeMap::<&str, Vec<&RefView>>::new();
        for branch in &branches {
            branch.origin.as_ref().or(branch.base.as_ref()).inspect(|source| families.entry(source).or_default().push(branch));
        }
        let newest = families.iter().max_by_key(|(_, forks)| forks.last().map(|fork| fork.id)).map(|(source, _)| *source);
        let Some((source, attempts)) = of.as_deref().or(newest).and_then(|source| families.get_key_value(source)) else {
            let advice = html! { p { "Each fork of a ref is an attempt. Make some:" } pre { "ramet branch " (volume) " try --count 4" } };
            return Ok(View::of_volume(service, &volume, "Attempts", empty("There are no attempts here", advice)));
        };
        let (pager, here) = (Pager::new(attempts.len(), COLUMNS, page), Url::volume(&volume, "/attempts").with("of", source));
        let shown = pager.of(attempts);
        let body = html! {
            .heading {
                h1 { "Forks of " b { (source) } }
                @if families.len() > 1 {
                    form.inline {
                        select name="of" aria-label="The ref whose forks are shown" { @for (other, forks) in families.iter().take(500) { option value=(other) selected[other == source] { (other) " (" (forks.len()) ")" } } }
                        button { "Show" }
                    }
                }
            }
            (table(service, &volume, shown)?)
            (pager.links(&here, "attempts"))
            form.card.padded action=(Url::volume(&volume, "/compare")) {
                h2 { "Compare any two" }
                .fields {
                    @for (field, label, view) in [("one", "This ref", shown.first()), ("other", "Against", shown.get(1))] {
                        label { (label) input name=(field) list="refs" required value=(view.map_or(*source, |view| &view.name)); }
                    }
                    datalist #refs { @for attempt in attempts.iter().take(500) { option value=(attempt.name) {} } }
                    button { "Compare" }
                }
            }
        };
        Ok(View::of_volume(service, &volume, "Attempts", body))
    })
    .await
}
