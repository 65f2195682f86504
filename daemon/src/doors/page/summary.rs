//! All that a review has beside its files.

use maud::{Markup, html};
use ramet_protocol::review::{DiffView, GitRefView, GroupView};
use ramet_protocol::{FilePath, units};

use super::layout::some_of;
use super::text::{count, name};
use super::url::Url;

const LISTED: usize = 100;

pub fn group(group: &GroupView) -> Markup {
    html! {
        code { (name(&group.path.0)) @if group.folder { "/" } } " "
        span.soft { @match (group.folder, group.files) {
            (true, 0) => "only folders",
            (true, files) => { (units::count(files, "file", "files")) ", " (units::size(group.bytes)) },
            (false, _) => (units::size(group.bytes)),
        } }
    }
}

fn git_ref(moved: &GitRefView) -> Markup {
    let short = |id: &Option<FilePath>| match id {
        Some(FilePath(id)) if id.iter().all(u8::is_ascii_hexdigit) => name(&id[..id.len().min(10)]),
        other => name(other.as_ref().map_or(&b"none"[..], |name| &name.0)),
    };
    html! {
        code { (name(&moved.name.0)) } span.soft { " in " (name(&moved.repository.0)) ": " (short(&moved.old)) " → " (short(&moved.new)) }
        ul.commits {
            @for commit in &moved.commits { li { code { (name(format!("{:.10}", commit.id))) } " " (name(&commit.subject)) } }
            @if moved.more_commits { li { span.cut { "… and more commits" } } }
        }
    }
}

/// What must be seen before anything else. `url` is the review's own.
pub fn warnings(view: &DiffView, url: &Url) -> Markup {
    let can_run = Vec::from_iter(view.changes.iter().filter(|change| change.can_run));
    html! {
        @if !can_run.is_empty() {
            section.notice.bad #can-run {
                h2 { (count(can_run.len(), "change", "changes")) " can make git run a program on the host" }
                (some_of(&can_run, LISTED, |change| html! { a href=(url.with_path("file", &change.path.0)) { code { (name(&change.path.0)) } } }))
            }
        }
    }
}

pub fn conflicts(view: &DiffView, url: &Url) -> Markup {
    some_of(&view.conflicts, LISTED, |conflict| {
        html! {
            @if conflict.path.0.is_empty() { (conflict.describe()) } @else { a href=(url.with_path("file", &conflict.path.0)) { (name(conflict.describe())) } }
        }
    })
}

pub fn rest(view: &DiffView, url: &Url) -> Markup {
    let notes = view.notes.lines();
    html! { .summary {
        @if !view.git_refs.is_empty() { section.card.padded { h2 { "New commits" } (some_of(&view.git_refs, LISTED, git_ref)) } }
        @if !view.folded.is_empty() {
            section.card.padded {
                h2 { "Folded" } p.soft { "Git's own data, and what the base's .gitignore covers. These land too." }
                (some_of(&view.folded, LISTED, |folded| html! { a href=(url.with_path("under", &folded.path.0)) { (group(folded)) } }))
                p { a href=(url.with("under", "")) { "Unfold everything" } }
            }
        }
        @if view.machine {
            section.card.padded {
                h2 { "Machine" } p.soft { "The machine has changed, if only in its memory." }
                (some_of(&view.machine_parts, LISTED, |part| html! { "Its " (name(&part.0)) " differs" }))
                (some_of(&view.root_disk, LISTED, |changed| html! { span.soft { "Root disk: " } (group(changed)) }))
                @if !view.root_disk.is_empty() { p { a href=(url.with("disk", true)) { "List each file of the root disk" } } }
            }
        }
        @if !notes.is_empty() { section.card.padded { h2 { "How it merges" } (some_of(&notes, LISTED, |note| name(note))) } }
    } }
}
