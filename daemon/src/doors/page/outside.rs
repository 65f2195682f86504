//! What branches have done to the outside world, what they were refused, and the audit log.

use axum::Form;
use axum::extract::{Path, Query};
use axum::response::Response;
use maud::{Markup, html};
use ramet_egress::Verdict;
use ramet_protocol::audit::AuditQuery;
use ramet_protocol::egress::RulesRequest;
use ramet_protocol::keys::Right::{Admin, Promote};
use ramet_protocol::ledger::{AckRequest, EffectView, LedgerQuery};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, Result};
use ramet_store::MAIN;
use serde::Deserialize;

use super::layout::{Pager, View};
use super::text::{count, name, time};
use super::url::Url;
use super::visit::Visit;
use super::volumes::Paged;
use crate::service::Service;

const ROWS: usize = 100;

#[derive(Deserialize)]
pub struct Allowing {
    host: String,
    /// Else the whole volume.
    branch: Option<String>,
}

#[derive(Deserialize)]
pub struct Acknowledging {
    /// How many were on the screen.
    count: usize,
}

fn ledger(service: &Service, at: &RefPath, unseen: bool) -> Result<Vec<EffectView>> {
    let mut effects = service.list_effects(
        &at.volume,
        &LedgerQuery { reference: Some(at.reference.clone()), unseen: Some(unseen) },
    )?;
    effects.reverse();
    Ok(effects)
}

fn table(effects: &[EffectView]) -> Markup {
    html! { table.rows {
        thead { tr { th { "Effect" } th { "By" } th { "When" } th { "Outcome" } } }
        tbody { @for EffectView { effect, .. } in effects { tr {
            th scope="row" { code { (name(effect.action.to_string())) } } td { (name(&effect.branch)) } td { (time(&effect.time)) } td { (effect.result()) }
        } } }
    } }
}

fn unseen(service: &Service, at: &RefPath) -> Result<Markup> {
    let effects = ledger(service, at, true)?;
    let may_acknowledge = service.get_ref(at)?.is_writable()
        && service.allows(&at.volume, Some(&at.reference), Promote);
    Ok(html! { section.card {
        .padded {
            h2 { "Effects that " (at.reference) " has not seen" }
            @if effects.is_empty() { p.soft { "None." } } @else {
                p.soft { "Another branch did these, or this one before a rollback. So that none is done twice, it can do nothing more to their hosts until they are acknowledged." }
                @if may_acknowledge { form method="post" action=(Url::of(at, "/effects")) { button name="count" value=(effects.len()) { "Acknowledge " (count(effects.len(), "effect", "effects")) } } }
            }
        }
        @if !effects.is_empty() { (table(&effects[..effects.len().min(10 * ROWS)])) }
    } })
}

fn listed(title: &str, effects: &[EffectView], page: Option<usize>, url: &Url) -> Markup {
    let pager = Pager::new(effects.len(), ROWS, page);
    html! {
        section.card { .padded { h2 { (title) } @if effects.is_empty() { p.soft { "None." } } } @if !effects.is_empty() { (table(pager.of(effects))) } }
        (pager.links(url, "effects"))
    }
}

pub async fn effects(
    visit: Visit,
    Path(at): Path<RefPath>,
    Query(Paged { page }): Query<Paged>,
) -> Response {
    visit.show(move |service| {
        let mut own = ledger(service, &at, false)?;
        own.retain(|view| view.effect.branch == at.label());
        let body = html! { h1 { "Effects" } (unseen(service, &at)?) (listed(&format!("What {} has done to the outside world", at.reference), &own, page, &Url::of(&at, "/effects"))) };
        Ok(View::of_ref(&at, "Effects", body))
    })
    .await
}

pub async fn acknowledge(
    visit: Visit,
    Path(at): Path<RefPath>,
    Form(form): Form<Acknowledging>,
) -> Response {
    let here = Url::of(&at, "/effects");
    visit.act(here.clone(), move |Visit { service, .. }| {
        if ledger(service, &at, true)?.len() != form.count {
            return Err(Error::new("stale_review", "Nothing was acknowledged: the effects have changed since you looked."));
        }
        let done = service.acknowledge(&at, &AckRequest { host: None })?;
        Ok((here, Some(html! { "Acknowledged " (count(done.len(), "effect", "effects")) " for " (at.reference) "." })))
    })
    .await
}

pub async fn show(
    visit: Visit,
    Path(volume): Path<String>,
    Query(Paged { page }): Query<Paged>,
) -> Response {
    visit.show(move |service| {
        let (main, here) = (RefPath::new(&volume, MAIN), Url::volume(&volume, "/outside"));
        let (mut refused, rules) = (service.access_log(&volume, None)?, service.list_rules(&volume, None)?);
        refused.retain(|access| !access.allowed);
        refused.reverse();
        let is_allowed = |host: &str, branch: &str| rules.iter().any(|rule| rule.verdict != Verdict::Deny && rule.host.to_string() == host && [&*volume, branch].contains(&&*rule.scope));
        let body = html! {
            h1 { "Outside world" }
            (unseen(service, &main)?)
            section.card {
                .padded { h2 { "Refused hosts" } p.soft { @if refused.is_empty() { "None." } @else { "Guests tried these, and no rule let them out. Whatever a guest can read, it can send to a host that you allow." } } }
                @if !refused.is_empty() { table.rows {
                    thead { tr { th { "Host" } th { "By" } th { "Tries" } td {} } }
                    tbody { @for access in refused.iter().take(10 * ROWS) { tr {
                        th scope="row" { code { (name(&access.host)) } }
                        td { (name(&access.branch)) }
                        td { (access.requests) ", last " (time(&access.last)) }
                        td { @if is_allowed(&access.host, &access.branch) { span.badge.good { "allowed now" } } @else if service.allows(&volume, None, Admin) {
                            form.inline method="post" action=(here) {
                                input type="hidden" name="host" value=(access.host);
                                button name="branch" value=[access.branch.rsplit('/').next()] { "Allow for this branch" }
                                button { "For all" }
                            }
                        } }
                    } } }
                } }
            }
            (listed("All effects", &ledger(service, &main, false)?, page, &here))
        };
        Ok(View::of_volume(service, &volume, "Outside world", body))
    })
    .await
}

pub async fn allow(
    visit: Visit,
    Path(volume): Path<String>,
    Form(Allowing { host, branch }): Form<Allowing>,
) -> Response {
    let here = Url::volume(&volume, "/outside");
    visit.act(here.clone(), move |visit| {
        visit.service.set_rules(&volume, branch.as_deref(), &RulesRequest { hosts: vec![host.parse()?], verdict: Verdict::Allow })?;
        let scope = branch.map_or(volume.clone(), |branch| format!("{volume}/{branch}"));
        Ok((here, Some(html! { "Allowed " b { (name(&host)) } " for " (scope) ". " code { "ramet egress deny " (scope) " " (name(&host)) } " undoes that." })))
    })
    .await
}

fn log(
    service: &Service,
    volume: Option<String>,
    page: Option<usize>,
    url: &Url,
) -> Result<Markup> {
    let mut entries = service.audit(&AuditQuery { volume, limit: Some(100 * ROWS) })?;
    entries.reverse();
    let pager = Pager::new(entries.len(), ROWS, page);
    Ok(html! {
        h1 { "Audit log" }
        .card { table.rows {
            thead { tr { th { "Action" } th { "Of" } th { "Detail" } th { "By" } th { "When" } } }
            tbody { @for entry in pager.of(&entries) { tr {
                th scope="row" { (name(&entry.action)) @if entry.refused { " " span.badge.bad { "refused" } } }
                td { (name(&entry.target)) } td.soft { (name(&entry.detail)) } td { (name(&entry.by)) span.soft { ", " (entry.door) } } td.soft { (time(&entry.time)) }
            } } }
        } }
        (pager.links(url, "entries"))
    })
}

pub async fn audit(
    visit: Visit,
    Path(volume): Path<String>,
    Query(Paged { page }): Query<Paged>,
) -> Response {
    visit
        .show(move |service| {
            Ok(View::of_volume(
                service,
                &volume,
                "Audit log",
                log(service, Some(volume.clone()), page, &Url::volume(&volume, "/audit"))?,
            ))
        })
        .await
}

pub async fn whole_audit(visit: Visit, Query(Paged { page }): Query<Paged>) -> Response {
    visit
        .show(move |service| {
            Ok(View::alone("Audit log", log(service, None, page, &Url("/ui/audit".into()))?))
        })
        .await
}
