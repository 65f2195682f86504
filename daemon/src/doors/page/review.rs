//! The review of a ref: what a promote would land, or how it differs from another.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::Response;
use maud::{Markup, html};
use ramet_fs::path;
use ramet_protocol::changes::{DiffRequest, Side};
use ramet_protocol::keys::Right::Promote;
use ramet_protocol::refs::RefPath;
use ramet_protocol::review::{ConflictView, DiffView, LineSpan, Reason};
use ramet_protocol::{FilePath, Result};
use serde::Deserialize;

use super::layout::{self, Pager, View, empty};
use super::lines::Budget;
use super::text::{count, line, name};
use super::url::Url;
use super::visit::Visit;
use super::{change, summary};
use crate::service::Service;
use crate::service::passes::SHARED_PATH;
use crate::state::Daemon;

const FILES: usize = 50;
/// With more files, the tree has only those of its page.
const TREE_FILES_MAX: usize = 1000;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    pub into: Option<String>,
    pub against: Option<String>,
    pub prefer: Option<Side>,
    pub machine: Option<Side>,
    pub split: bool,
    /// The id that the review had when its first page was opened.
    pub seen: Option<String>,
    /// Only what is beneath this path, with nothing folded.
    pub under: Option<FilePath>,
    /// Only this file, from this row.
    pub file: Option<FilePath>,
    pub row: usize,
    /// Only the files of the root disk.
    pub disk: bool,
    pub page: Option<usize>,
}

fn side(side: Side) -> &'static str {
    if matches!(side, Side::Source) { "source" } else { "target" }
}

impl Wanted {
    /// The address of the whole review.
    pub fn url(&self, base: &Url) -> Url {
        let url =
            base.with_some("into", self.into.as_ref()).with_some("against", self.against.as_ref());
        let url = url
            .with_some("prefer", self.prefer.map(side))
            .with_some("machine", self.machine.map(side));
        url.with_some("split", self.split.then_some(true)).with_some("seen", self.seen.as_ref())
    }

    /// The address of the part that it asks for, without its page.
    fn part_url(&self, base: &Url) -> Url {
        let text = |path: &Option<FilePath>| path.clone().map(String::from);
        self.url(base)
            .with_some("under", text(&self.under))
            .with_some("file", text(&self.file))
            .with_some("disk", self.disk.then_some(true))
    }
}

pub async fn show(visit: Visit, Path(at): Path<RefPath>, Query(wanted): Query<Wanted>) -> Response {
    visit.show(move |service| {
        let is_default = wanted.into.is_none() && wanted.against.is_none();
        let body = match render(service, &at, wanted, &Url::of(&at, ""), true) {
            Err(error) if error.code == "refused" && is_default => empty("There is nothing to compare it with", html! {
                p { (at.reference) " is no fork, and has no earlier checkpoint. " a href=(Url::of(&at, "/files")) { "Browse its files" } "." }
            }),
            rendered => rendered?,
        };
        Ok(View::of_ref(&at, "Review", body))
    })
    .await
}

pub async fn show_shared(
    State(daemon): State<Arc<Daemon>>,
    Path(token): Path<String>,
    Query(wanted): Query<Wanted>,
) -> Response {
    // The link names what is compared, and its holder cannot choose another ref.
    let wanted = Wanted { into: None, against: None, prefer: None, machine: None, ..wanted };
    let shown = async {
        let (service, at) = Service::for_shared_review(&daemon, &token)?;
        let base = Url(format!("{SHARED_PATH}{token}"));
        service
            .blocking(move |service| {
                Ok(View::alone(
                    &format!("Review of {}", at.label()),
                    render(service, &at, wanted, &base, false)?,
                ))
            })
            .await
    };
    shown.await.unwrap_or_else(|error| View::failure(&error)).respond(None, None)
}

fn render(
    service: &Service,
    at: &RefPath,
    wanted: Wanted,
    base: &Url,
    is_own: bool,
) -> Result<Markup> {
    let Wanted { into, against, prefer, machine, .. } = wanted.clone();
    let all = wanted.under.is_some() || wanted.disk;
    let review = service.review(
        at,
        &DiffRequest { into, against, prefer, machine, all, ..DiffRequest::default() },
    )?;
    let (view, is_part) = (&review.view, all || wanted.file.is_some());
    let has_changed = wanted.seen.as_ref().is_some_and(|seen| *seen != view.id);
    let anew = Wanted { seen: None, ..wanted.clone() };
    let wanted = Wanted { seen: wanted.seen.or(Some(view.id.clone())), ..wanted };
    let (whole, part) = (wanted.url(base), wanted.part_url(base));
    let is_wanted = |path: &FilePath| {
        let is_under = |top: &FilePath| {
            top.0.is_empty()
                || path
                    .0
                    .strip_prefix(&top.0[..])
                    .is_some_and(|rest| rest.first().is_none_or(|byte| *byte == b'/'))
        };
        !wanted.disk
            && wanted.under.as_ref().is_none_or(is_under)
            && wanted.file.as_ref().is_none_or(|file| file == path)
    };
    let listed = Vec::from_iter(
        (0..view.changes.len()).filter(|index| is_wanted(&view.changes[*index].path)),
    );
    let (pager, mut budget) = (Pager::new(listed.len(), FILES, wanted.page), Budget::new());
    let conflicts = Vec::from_iter(
        view.conflicts
            .iter()
            .filter(|conflict| is_wanted(&conflict.path) && pager.number == 1)
            .take(10),
    );
    Ok(html! {
        .heading {
            h1 {
                @if view.is_promote { "What " b { (at.reference) } " would bring to " b { (view.against) } }
                @else { b { (at.reference) } " compared with " b { (view.against) } }
            }
            @if is_own {
                form.inline.target action=(base) { input name="into" required size="12" placeholder="Another branch" aria-label="Another branch to promote into"; button { "Retarget" } }
            }
            nav.switch aria-label="Layout" {
                @for (label, split) in [("Unified", false), ("Split", true)] {
                    a href=(Wanted { split, ..wanted.clone() }.part_url(base).with_some("page", wanted.page)) aria-current=[(split == wanted.split).then_some("true")] { (label) }
                }
            }
        }
        (summary::warnings(view, &whole))
        @if has_changed {
            .notice.warn role="alert" { "This has changed since you opened it, so the other pages are not as you saw them. " a href=(anew.url(base)) { "Review it from the start" } "." }
        } @else if is_own && view.is_promote && !is_part { (verdict(service, at, view, &anew, base)?) }
        @if !is_own { p.soft { "A read-only review of " (at.label()) ", as it is now." } }
        @if is_part {
            p { a href=(whole) { "← The whole review" } @if let Some(under) = &wanted.under { span.soft { " · unfolded: " } code { (name(&under.0)) "/" } } }
        } @else if pager.number == 1 {
            @if !is_own && !view.conflicts.is_empty() { section.notice.warn { h2 { "Conflicts" } (summary::conflicts(view, &whole)) } }
            (summary::rest(view, &whole))
        }
        @for conflict in conflicts { (overlaps(service, at, &view.against, conflict)) }
        @if wanted.disk {
            @let pager = Pager::new(view.root_disk.len(), 500, wanted.page);
            section.card.padded { h2 { "Root disk" } (layout::some_of(pager.of(&view.root_disk), usize::MAX, summary::group)) }
            (pager.links(&part, "files"))
        } @else if listed.is_empty() {
            (empty(if is_part { "No such change is listed" } else if view.lists_a_change() || view.ignored > 0 { "No other file differs" } else { "No differences" }, html! {}))
        } @else {
            .review {
                (tree(view, &listed, &pager, &part))
                div {
                    (pager.links(&part, "files"))
                    @for &index in pager.of(&listed) {
                        @let alone = Wanted { file: Some(view.changes[index].path.clone()), ..wanted.clone() }.part_url(base);
                        (change::show(&review, index, wanted.split, &alone, wanted.file.as_ref().map(|_| wanted.row), is_own.then_some(at), &mut budget)?)
                    }
                    (pager.links(&part, "files"))
                }
            }
        }
    })
}

/// Whether it can be promoted, and the form that does so.
fn verdict(
    service: &Service,
    at: &RefPath,
    view: &DiffView,
    wanted: &Wanted,
    base: &Url,
) -> Result<Markup> {
    let (source, target) = (&at.reference, &view.against);
    let has = |is_machine| {
        view.conflicts.iter().any(|conflict| (conflict.reason == Reason::Machine) == is_machine)
    };
    let is_branch = service.get_ref(&RefPath::new(&at.volume, target))?.is_writable();
    let choices = [(Side::Source, source), (Side::Target, target)];
    let ends_processes = view.machine
        && service
            .get_machine(&RefPath::new(&at.volume, target))
            .is_ok_and(|machine| machine.state != "stopped");
    Ok(html! {
        @if !view.conflicts.is_empty() {
            section.notice.warn #conflicts {
                h2 { (count(view.conflicts.len(), "conflict stops", "conflicts stop")) " this promote" }
                (summary::conflicts(view, &wanted.url(base)))
                .fields { @for (side, winner) in choices {
                    @if has(false) { a.button href=(Wanted { prefer: Some(side), ..wanted.clone() }.url(base)) { "Review with " (winner) " winning" } }
                    @if has(true) { a.button href=(Wanted { machine: Some(side), ..wanted.clone() }.url(base)) { "Review with the machine of " (winner) } }
                } }
            }
        } @else if view.lists_a_change() || view.ignored > 0 {
            form.card.padded.verdict method="post" action=(Url::of(at, "/promote")) {
                div {
                    b { (count(view.changes.len(), "change", "changes")) @if view.ignored > 0 { ", and " (ramet_protocol::units::count(view.ignored, "folded file", "folded files")) } @if view.machine { ", and the machine" } }
                    p.soft {
                        @if let Some(side) = wanted.prefer { "Where both changed a file, " b { (if matches!(side, Side::Source) { source } else { target }) } " wins. " }
                        @if ends_processes { b { "The processes of " (target) "'s machine will end. " } }
                        "Just this lands, or nothing. What " (target) " holds now is kept for a day."
                    }
                }
                input type="hidden" name="expect" value=(view.id);
                input type="hidden" name="into" value=(target);
                @for (field, chosen) in [("prefer", wanted.prefer), ("machine", wanted.machine)] {
                    @if let Some(chosen) = chosen { input type="hidden" name=(field) value=(side(chosen)); }
                }
                @if !is_branch { span.soft { (target) " is read-only." } }
                @else if service.allows(&at.volume, Some(target), Promote) { button.primary { "Promote into " (target) } } @else { span.soft { "Your key cannot promote." } }
            }
        }
    })
}

/// The lines of a conflict, as each side has them.
fn overlaps(service: &Service, at: &RefPath, target: &str, conflict: &ConflictView) -> Markup {
    const SHOWN_LINES: usize = 40;
    if conflict.lines.is_empty() {
        return html! {};
    }
    let read = |name: &str| {
        service
            .read_part(&RefPath::new(&at.volume, name), &conflict.path, 0, 16 << 20)
            .map(|(bytes, _)| bytes)
            .unwrap_or_default()
    };
    let (ours, theirs) = (read(&at.reference), read(target));
    let excerpt = |text: &[u8], label: &str, span: LineSpan| {
        let lines = text
            .split(|byte| *byte == b'\n')
            .zip(1..)
            .skip(span.first - 1)
            .take(span.count.min(SHOWN_LINES));
        html! { div {
            h3 { "In " (label) }
            table.source {
                colgroup { col.number; col; }
                @for (text, number) in lines { tr { td.number { (number) } td.line { (line(&text[..text.len().min(1000)])) (super::text::cut_note(text.len().saturating_sub(1000))) } } }
            }
            @if span.count == 0 { p.rest.soft { "The lines are removed." } }
            @if span.count > SHOWN_LINES { p.rest { span.cut { "… and " (span.count - SHOWN_LINES) " more" } } }
        } }
    };
    html! { section.card.conflict {
        h2 { span.badge.warn { "conflict" } " " span.path { (name(&conflict.path.0)) } }
        @for overlap in conflict.lines.iter().take(5) { .sides { (excerpt(&theirs, target, overlap.target)) (excerpt(&ours, &at.reference, overlap.source)) } }
        @if conflict.lines.len() > 5 { p.rest { span.cut { "… and " (count(conflict.lines.len() - 5, "more place", "more places")) } } }
    } }
}

/// The changed files by folder, each a link to its place.
fn tree(view: &DiffView, listed: &[usize], pager: &Pager, url: &Url) -> Markup {
    let shown = if listed.len() > TREE_FILES_MAX { pager.range.clone() } else { 0..listed.len() };
    let mut folders = std::collections::BTreeMap::<_, Vec<_>>::new();
    for place in shown.clone() {
        let (folder, file) = path::split(&view.changes[listed[place]].path.0);
        folders.entry(folder).or_default().push((place, file));
    }
    html! { nav.tree aria-label="Changed files" {
        h2 { @if shown.len() < listed.len() { "On this page" } @else { (count(listed.len(), "change", "changes")) } }
        @for (folder, files) in folders {
            details open {
                summary { (name(folder)) "/" }
                @for (place, file) in files {
                    @let (index, page) = (listed[place], (!pager.range.contains(&place)).then(|| url.with("page", place / FILES + 1).0));
                    a.can-run[view.changes[index].can_run] href={ (page.unwrap_or_default()) "#f" (index) } { (change::status(&view.changes[index])) (name(file)) }
                }
            }
        }
    } }
}
