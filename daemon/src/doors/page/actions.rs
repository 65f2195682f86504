//! The forms that change refs, and the questions before those that destroy something.

use std::time::Duration;

use axum::Form;
use axum::extract::{Path, Query};
use axum::response::Response;
use maud::{Markup, html};
use ramet_protocol::changes::{Method, PromoteRequest, Side};
use ramet_protocol::keys::Right::{Fork, Write};
use ramet_protocol::refs::{
    BranchRequest, CheckpointRequest, Kind, LogQuery, RefPath, RollbackRequest,
};
use ramet_protocol::volumes::DeleteRequest;
use ramet_protocol::{Error, Result, units};
use serde::Deserialize;

use super::history::badges;
use super::layout::{View, some_of};
use super::review::Wanted;
use super::text::{Shown, count, name, time};
use super::url::Url;
use super::visit::Visit;
use crate::service::Service;

/// The fields of every form here, each of which has some.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    name: String,
    message: String,
    count: Option<u32>,
    to: String,
    /// The id of the ref that was asked about, whose name may have gone to another since.
    id: u64,
    expect: String,
    into: Option<String>,
    prefer: Option<Side>,
    machine: Option<Side>,
    hours: u32,
}

fn is_writable(service: &Service, at: &RefPath) -> Result<bool> {
    Ok(service.get_ref(at)?.is_writable() && service.allows(&at.volume, Some(&at.reference), Write))
}

pub async fn manage(visit: Visit, Path(at): Path<RefPath>) -> Response {
    visit.show(move |service| {
        let (view, is_writable, url) = (service.get_ref(&at)?, is_writable(service, &at)?, |rest| Url::of(&at, rest));
        let mut earlier = service.log(&at.volume, &LogQuery { reference: Some(at.reference.clone()) })?;
        earlier.retain(|view| view.kind == Kind::Checkpoint);
        let body = html! { .narrow {
            h1 { (at.reference) " " (badges(&view)) }
            p.soft {
                (units::size(view.size_bytes)) " of files. Made " (time(&view.created)) " by " (name(&view.by))
                @if let Some(origin) = &view.origin { ", from " a href=(Url::named(&at.volume, origin, "/manage")) { (origin) } } "."
            }
            @if !view.message.is_empty() { pre { (Shown { bytes: view.message.as_bytes(), has_lines: true }) } }
            @if is_writable {
                form.card.padded method="post" action=(url("/checkpoint")) {
                    h2 { "Checkpoint" } p.soft { "Freeze this branch as it is now, with its machine." }
                    .fields { label { "Name" input name="name" placeholder="optional"; } label.wide { "Message" input name="message"; } button { "Make a checkpoint" } }
                }
            }
            @if service.allows(&at.volume, Some(&at.reference), Fork) {
                form.card.padded method="post" action=(url("/fork")) {
                    h2 { "Fork" } p.soft { "Make branches that start from here. Nothing is copied." }
                    .fields { label.wide { "Name" input name="name" required; } label { "How many" input type="number" name="count" value="1" min="1" max="10000" required; } button { "Fork" } }
                }
            }
            @if is_writable && !earlier.is_empty() {
                form.card.padded action=(url("/rollback")) {
                    h2 { "Roll back" } p.soft { "Take this branch back to one of its checkpoints." }
                    .fields {
                        label.wide { "Checkpoint" select name="to" { @for view in earlier.iter().take(200) { option value=(view.name) { (view.name) ", " (units::relative(&view.created)) } } } }
                        button { "Roll back…" }
                    }
                }
            }
            form.card.padded method="post" action=(url("/share")) {
                h2 { "Share the review" } p.soft { "Whoever has the link can read each file that a promote of this ref would change, ignored ones too, as it is here and in main." }
                .fields {
                    label.wide { "The link lasts" select name="hours" { option value="1" { "an hour" } option value="24" selected { "a day" } option value="168" { "a week" } } }
                    button { "Make a link" }
                    button form="unshare" { "End my links" }
                }
            }
            form #unshare method="post" action=(url("/share")) {}
            @if service.allows_deleting(&at) { p { a.button.danger href=(url("/delete")) { "Delete " (at.reference) "…" } } }
        } };
        Ok(View::of_ref(&at, "Manage", body))
    })
    .await
}

pub async fn checkpoint(
    visit: Visit,
    Path(at): Path<RefPath>,
    Form(Fields { name, message, .. }): Form<Fields>,
) -> Response {
    visit
        .act(Url::of(&at, "/manage"), move |visit| {
            let name = Some(name.trim().to_owned()).filter(|name| !name.is_empty());
            let made = visit
                .service
                .checkpoint(&at, CheckpointRequest { name, message, ..Default::default() })?;
            Ok((
                Url::volume(&at.volume, ""),
                Some(html! { "Made the checkpoint " b { (made.name) } " of " (at.reference) "." }),
            ))
        })
        .await
}

pub async fn fork(visit: Visit, Path(at): Path<RefPath>, Form(fields): Form<Fields>) -> Response {
    visit.act(Url::of(&at, "/manage"), move |visit| {
        let (name, number) = (fields.name.trim().into(), fields.count.filter(|count| *count != 1));
        let made = visit.service.branch(&at, BranchRequest { published: false, name, count: number, ttl_seconds: None, independent: false, request_id: None })?;
        Ok((Url::volume(&at.volume, ""), Some(html! { "Forked " (at.reference) " into " (count(made.len(), "branch", "branches")) "." })))
    })
    .await
}

fn question(
    service: &Service,
    at: &RefPath,
    action: Url,
    title: &str,
    words: Markup,
) -> Result<View> {
    let body = html! {
        form.narrow.card.padded method="post" action=(action) {
            h1 { (title) "?" } (words)
            input type="hidden" name="id" value=(service.get_ref(at)?.id);
            .fields { button.danger { (title) } a.button href=(Url::of(at, "/manage")) { "Cancel" } }
        }
    };
    Ok(View::of_ref(at, "Manage", body))
}

fn check_same(service: &Service, at: &RefPath, id: u64) -> Result<()> {
    let other = || {
        Error::new(
            "refused",
            format!(
                "{} is no longer the ref that you were asked about, and is unchanged",
                at.label()
            ),
        )
    };
    if service.get_ref(at)?.id == id { Ok(()) } else { Err(other()) }
}

pub async fn ask_rollback(
    visit: Visit,
    Path(at): Path<RefPath>,
    Query(Fields { to, .. }): Query<Fields>,
) -> Response {
    visit.show(move |service| {
        let made = service.get_ref(&RefPath::new(&at.volume, &to))?.created;
        let words = html! {
            p { "Its files and its machine become those of " b { (to) } ", made " (time(&made)) ". What it has done to the outside world stays done." }
            p { b { "To undo it: " } "what it holds now is kept for a day as an automatic checkpoint, to which you can roll back." }
            input type="hidden" name="to" value=(to);
        };
        question(service, &at, Url::of(&at, "/rollback"), &format!("Roll {} back", at.reference), words)
    })
    .await
}

fn undo_link(volume: &str, branch: &str, undo: &str) -> Markup {
    html! { "For a day, you can " a href=(Url::named(volume, branch, "/rollback").with("to", undo)) { "undo it by rolling back to " (undo) } "." }
}

pub async fn rollback(
    visit: Visit,
    Path(at): Path<RefPath>,
    Form(Fields { to, id, .. }): Form<Fields>,
) -> Response {
    visit.act(Url::of(&at, "/manage"), move |visit| {
        check_same(&visit.service, &at, id)?;
        let done = visit.service.rollback(&at, &RollbackRequest { to: Some(to) })?;
        let words = html! { (at.reference) " is back at " b { (done.to.name) } ". " (undo_link(&at.volume, &at.reference, &done.undo.name)) };
        Ok((Url::of(&at, "/effects"), Some(words)))
    })
    .await
}

pub async fn ask_delete(visit: Visit, Path(at): Path<RefPath>) -> Response {
    visit.show(move |service| {
        let words = match service.get_ref(&at)?.kind {
            Kind::Branch => html! {
                p { "The branch goes, and its machine's processes end. Its checkpoints and its forks stay." }
                p { b { "To undo it: " } "its files and its root disk are kept for a day as an automatic checkpoint, which you can fork." }
            },
            Kind::Checkpoint => html! { p { "Branches that were forked from it keep their files." } p { b { "This cannot be undone. " } "To keep what it holds, fork it first." } },
        };
        question(service, &at, Url::of(&at, "/delete"), &format!("Delete {}", at.reference), words)
    })
    .await
}

pub async fn delete(
    visit: Visit,
    Path(at): Path<RefPath>,
    Form(Fields { id, .. }): Form<Fields>,
) -> Response {
    visit.act(Url::of(&at, "/manage"), move |visit| {
        check_same(&visit.service, &at, id)?;
        let deleted = visit.service.delete(&DeleteRequest { addresses: vec![at.label()], keep: true, ..DeleteRequest::default() })?;
        let words = html! {
            "Deleted " (at.reference) ". "
            @if let Some(undo) = deleted.kept.first() { "For a day, you can " a href=(Url::named(&at.volume, undo, "/manage")) { "bring it back by forking " (undo) } "." }
        };
        Ok((Url::volume(&at.volume, ""), Some(words)))
    })
    .await
}

pub async fn share(
    visit: Visit,
    Path(at): Path<RefPath>,
    Form(Fields { hours, .. }): Form<Fields>,
) -> Response {
    visit.act(Url::of(&at, "/manage"), move |visit| {
        let words = if hours == 0 {
            html! { "Ended " (units::count(visit.service.unshare_review(&at)?, "link", "links")) "." }
        } else {
            let link = visit.service.share_review(&at, Duration::from_secs(u64::from(hours) * 3600))?;
            html! { label { "This read-only link ends " (time(&link.expires)) ". It is shown only now." input.link readonly value=(link.url); } }
        };
        Ok((Url::of(&at, "/manage"), Some(words)))
    })
    .await
}

pub async fn promote(
    visit: Visit,
    Path(at): Path<RefPath>,
    Form(Fields { expect, into, prefer, machine, .. }): Form<Fields>,
) -> Response {
    let review = Wanted { into: into.clone(), prefer, machine, ..Wanted::default() };
    visit.act(review.url(&Url::of(&at, "")), move |visit| {
        let request = PromoteRequest { expect: Some(expect), into, prefer, machine, ..PromoteRequest::default() };
        let done = visit.service.promote(&at, request).map_err(|error| match &*error.code {
            "stale_review" => Error::new("stale_review", "Nothing was promoted: what would land has changed since you reviewed it.").hint("This is how it stands now."),
            _ => error,
        })?;
        let words = html! {
            @if done.method == Method::UpToDate { (done.target) " had all of " (done.source) " already." } @else { "Promoted " b { (done.source) } " into " b { (done.target) } ". " }
            @if let Some(undo) = &done.undo { (undo_link(&at.volume, &done.target, &undo.name)) }
            (some_of(&done.notes.lines(), 20, |line| name(line)))
        };
        Ok((Url::volume(&at.volume, ""), Some(words)))
    })
    .await
}
