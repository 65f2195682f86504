//! One file of a review.

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, html};
use ramet_fs::diff::Content;
use ramet_fs::{Kind, VIEWER};
use ramet_protocol::files::FileKind;
use ramet_protocol::refs::RefPath;
use ramet_protocol::review::{ChangeView, Status};
use ramet_protocol::{Result, units};

use super::lines::{Budget, Comparison, counts, has_few_lines, is_binary};
use super::text::{count, name};
use super::url::Url;
use crate::service::Review;

pub const CONTENT_BYTES_MAX: u64 = 8 << 20;
const IMAGE_BYTES_MAX: usize = 2 << 20;
/// Of a file among others, and of one alone: its rows, and the bytes of each line.
const AMONG_OTHERS: (usize, usize) = (300, 1000);
pub const ALONE: (usize, usize) = (2000, 20_000);

pub fn status(change: &ChangeView) -> Markup {
    let (class, letter, word) = match change.status {
        Status::Added => ("plus", "A", "added"),
        Status::Changed => ("changed", "M", "changed"),
        Status::Removed => ("minus", "D", "removed"),
        Status::Renamed => ("changed", "R", "renamed"),
    };
    html! { abbr class={ "status " (class) } title=(word) { (letter) } }
}

/// An image, which a browser draws and does not run. It travels in the page, so it is the very version that was read.
pub fn image(path: &[u8], bytes: &[u8], label: &str) -> Option<Markup> {
    let kind = mime_guess::from_path(&*String::from_utf8_lossy(path)).first_raw()?;
    let is_drawn =
        ["image/png", "image/jpeg", "image/gif", "image/webp", "image/avif", "image/svg+xml"]
            .contains(&kind)
            && bytes.len() <= IMAGE_BYTES_MAX;
    is_drawn.then(|| html! { figure { img src={ "data:" (kind) ";base64," (BASE64_STANDARD.encode(bytes)) } alt=(label); figcaption { (label) ", " (units::size(bytes.len() as u64)) } } })
}

/// Both sides as texts, of which an absent one is empty.
pub fn texts<'a>(change: &ChangeView, sides: &'a [Option<Content>; 2]) -> Option<[&'a [u8]; 2]> {
    let is_text = |bytes: &[u8]| has_few_lines(bytes) && (change.can_run || !is_binary(bytes));
    let [old, new] = sides.each_ref().map(|side| {
        side.as_ref()
            .map_or(Some(&[][..]), |side| side.bytes.as_deref().filter(|bytes| is_text(bytes)))
    });
    // What is moved to where it runs is all new there.
    Some([if change.can_run && change.from.is_some() { &[] } else { old? }, new?])
}

/// What has changed beside the content.
fn facts(change: &ChangeView, [old, new]: &[Option<Content>; 2]) -> Vec<Markup> {
    let kind = |side: &Content| {
        String::from(match side.inode.kind {
            Kind::File => "file",
            Kind::Directory => "folder",
            Kind::Symlink => "symbolic link",
            _ => "special file",
        })
    };
    let owner = |side: &Content| {
        [side.inode.uid, side.inode.gid]
            .map(|id| if id == VIEWER { "viewer".into() } else { id.to_string() })
            .join(":")
    };
    let mode = |side: &Content| format!("{:04o}", side.inode.mode);
    let mut facts = Vec::from_iter(
        change.from.as_ref().map(|from| html! { "Renamed from " code { (name(&from.0)) } }),
    );
    let usual = [
        ("Kind", &kind as &dyn Fn(&Content) -> String, "file"),
        ("Mode", &mode, "0644"),
        ("Owner", &owner, "viewer:viewer"),
    ];
    for (label, of, usual) in usual {
        let is_link = label == "Mode" && change.kind == FileKind::Symlink;
        facts.extend(match (old.as_ref().map(of), new.as_ref().map(of)) {
            (Some(old), Some(new)) if old != new => {
                Some(html! { (label) ": " (old) " → " b { (new) } })
            }
            (_, Some(new)) if new != usual && !is_link && (old.is_none() || label == "Kind") => {
                Some(html! { (label) ": " b { (new) } })
            }
            _ => None,
        });
    }
    for (side, label) in [(old, "It led to "), (new, "It leads to ")] {
        let target = side
            .as_ref()
            .filter(|side| side.inode.kind == Kind::Symlink)
            .and_then(|side| side.bytes.as_ref());
        facts.extend(target.map(|target| html! { (label) code { (name(target)) } }));
    }
    if new.as_ref().is_some_and(|new| {
        old.as_ref().map_or(!new.attributes.is_empty(), |old| old.attributes != new.attributes)
    }) {
        let names = new.iter().flat_map(|new| &new.attributes).map(|(name, _)| name);
        facts.push(html! { "Extended attributes have changed, to: " @for each in names { code { (name(each)) } " " } });
    }
    facts
}

/// `row` is the first of its rows to show, if the file has the view to itself, whose address is `alone`. The
/// file can be downloaded from `source`.
pub fn show(
    review: &Review,
    index: usize,
    is_split: bool,
    alone: &Url,
    row: Option<usize>,
    source: Option<&RefPath>,
    budget: &mut Budget,
) -> Result<Markup> {
    let change = &review.view.changes[index];
    let is_read = change.modified || change.can_run;
    let limit =
        if is_read && budget.markup_bytes > 0 { CONTENT_BYTES_MAX.min(budget.bytes) } else { 0 };
    let sides = review.sides(index, limit)?;
    budget.bytes = budget.bytes.saturating_sub(
        sides.iter().flatten().filter(|side| side.bytes.is_some()).map(|side| side.size).sum(),
    );
    let has_file = sides.iter().flatten().any(|side| side.inode.kind == Kind::File);
    let comparison = texts(change, &sides)
        .filter(|_| has_file)
        .map(|[old, new]| Comparison::new(old, new, is_split, budget));
    let drawn = sides
        .iter()
        .zip(["Before", "After"])
        .filter_map(|(side, label)| image(&change.path.0, side.as_ref()?.bytes.as_ref()?, label));
    let images = Vec::from_iter(drawn);
    budget.markup_bytes =
        budget.markup_bytes.saturating_sub(images.iter().map(|image| image.0.len() / 8).sum());
    let ((rows, width), first) =
        (if row.is_some() { ALONE } else { AMONG_OTHERS }, row.unwrap_or(0));
    let sizes =
        Vec::from_iter(sides.iter().flatten().map(|side| units::size(side.size))).join(" → ");
    let (is_large, is_unread) = (
        sides.iter().flatten().any(|side| side.size > CONTENT_BYTES_MAX),
        sides.iter().flatten().any(|side| side.bytes.is_none()),
    );
    let has_content = is_read && (has_file || (is_unread && change.kind == FileKind::Symlink));
    Ok(html! {
        details.card.change.can-run[change.can_run] id={ "f" (index) } open {
            summary {
                (status(change)) " " a.path href=(alone) title="Show this file alone" { (name(&change.path.0)) @if change.kind == FileKind::Directory { "/" } }
                @if change.can_run { span.badge.bad { "can run on the host" } }
                span.aside {
                    @if let Some(lines) = &comparison { (counts(lines.added, lines.removed)) }
                    @if let Some(source) = source.filter(|_| change.status != Status::Removed) { a href=(Url::of(source, "/files").with_path("path", &change.path.0)) { "View" } }
                }
            }
            @let facts = facts(change, &sides);
            @if !facts.is_empty() { ul.facts { @for fact in facts { li { (fact) } } } }
            @if !images.is_empty() { .images { @for image in &images { (image) } } }
            @match &comparison {
                Some(lines) => {
                    @let (table, next) = lines.table(&change.path.0, first..first.saturating_add(rows), width, budget);
                    @if first > 0 { p.rest { a href=(alone.with("row", first.saturating_sub(rows))) { "Earlier lines" } } }
                    (table)
                    @if next < lines.len() {
                        p.rest { span.cut { (count(lines.len() - next, "more row is", "more rows are")) " not shown." } " " a href=(alone.with("row", next)) { "Go on" } }
                    }
                },
                None if !has_content || images.len() == sides.iter().flatten().count() => {},
                None if is_large => p.rest { span.cut { "Too large to show: " (sizes) "." } },
                None if is_unread => p.rest { span.cut { "Not shown, since this page is full: " (sizes) "." } " " a href=(alone) { "Show it alone" } },
                None => p.rest { span.cut { "Binary, or too many lines to show: " (sizes) "." } },
            }
        }
    })
}
