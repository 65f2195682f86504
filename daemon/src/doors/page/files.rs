//! A ref's files: browsing, viewing, downloading and uploading.

use std::io;

use axum::extract::{Path, Query, Request};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use ramet_fs::path;
use ramet_protocol::files::{ArchiveQuery, FileKind, FileView, ListQuery, own_name};
use ramet_protocol::keys::Right::Write;
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, FilePath, Result, units};
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::change::{ALONE, image};
use super::highlight::Highlighter;
use super::layout::{self, Pager, View, empty};
use super::lines::{Budget, is_binary, split};
use super::text::{count, name, time};
use super::url::Url;
use super::visit::Visit;
use crate::doors::api::call::blocking_body;
use crate::doors::form::{Form, Part};
use crate::service::Service;

const ENTRIES: usize = 200;
/// What is read of a file for one view.
const PART_BYTES: usize = 2 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    path: FilePath,
    page: Option<usize>,
    /// Where the view of a text begins: its byte, and the lines before that.
    offset: u64,
    line: usize,
}

fn describe(service: &Service, at: &RefPath, file: &FilePath) -> Result<FileView> {
    let mut found = service
        .list_files(at, &ListQuery { path: file.clone(), recursive: false, itself: true })?;
    found.pop().ok_or_else(|| Error::new("not_found", format!("there is no {file}")))
}

pub async fn show(visit: Visit, Path(at): Path<RefPath>, Query(wanted): Query<Wanted>) -> Response {
    visit.show(move |service| {
        let wanted = Wanted { path: FilePath(path::normalize(&wanted.path.0)?), ..wanted };
        let (own, url) = (describe(service, &at, &wanted.path)?, Url::of(&at, "/files"));
        let names = Vec::from_iter(path::names(&wanted.path.0));
        let body = html! {
            .heading {
                h1.path {
                    a href=(url) { (at.reference) }
                    @for (index, part) in names.iter().enumerate() { span.soft { " / " } a href=(url.with_path("path", &names[..=index].join(&b'/'))) { (name(part)) } }
                }
                @if matches!(own.kind, FileKind::File | FileKind::Directory) {
                    a.button href=(Url::of(&at, "/download").with_path("path", &wanted.path.0)) { "Download" @if own.kind == FileKind::Directory { " as tar" } }
                }
            }
            @match (own.kind, &own.target) {
                (FileKind::Directory, _) => (folder(service, &at, &wanted)?),
                (FileKind::File, _) => (file(service, &at, &wanted, &own)?),
                (_, Some(target)) => p.card.padded { "A symbolic link to " code { (name(&target.0)) } },
                _ => p.card.padded { "A special file, with no content." },
            }
        };
        Ok(View::of_ref(&at, "Files", body))
    })
    .await
}

fn folder(service: &Service, at: &RefPath, wanted: &Wanted) -> Result<Markup> {
    let mut entries =
        service.list_files(at, &ListQuery { path: wanted.path.clone(), ..ListQuery::default() })?;
    entries.sort_by_key(|entry| entry.kind != FileKind::Directory);
    let (pager, url) = (Pager::new(entries.len(), ENTRIES, wanted.page), |path: &[u8]| {
        Url::of(at, "/files").with_path("path", path)
    });
    let may_upload = service.get_ref(at)?.is_writable()
        && service.allows(&at.volume, Some(&at.reference), Write);
    Ok(html! {
        @if entries.is_empty() { (empty("This folder is empty", html! {})) } @else {
            .card { table.rows.listing {
                thead { tr { th { "Name" } th { "Size" } th { "Mode" } th { "Modified" } } }
                tbody { @for entry in pager.of(&entries) { tr {
                    th scope="row" {
                        a href=(url(&path::join(&wanted.path.0, &entry.name.0))) { (name(&entry.name.0)) @if entry.kind == FileKind::Directory { "/" } }
                        @if let Some(target) = &entry.target { span.soft { " → " (name(&target.0)) } }
                    }
                    td.soft { @if entry.kind == FileKind::File { (units::size(entry.size)) } }
                    td.soft { (format!("{:04o}", entry.mode)) }
                    td.soft { (time(&entry.modified)) }
                } } }
            } }
            (pager.links(&url(&wanted.path.0), "entries"))
        }
        @if may_upload {
            form.card.padded method="post" enctype="multipart/form-data" action=(url(&wanted.path.0)) {
                h2 { "Upload into this folder" }
                .fields {
                    label.check { input type="checkbox" name="replace"; "Replace files of the same name" }
                    input type="file" name="file" multiple required aria-label="Files to upload";
                    button { "Upload" }
                }
            }
        }
    })
}

fn file(service: &Service, at: &RefPath, wanted: &Wanted, own: &FileView) -> Result<Markup> {
    let ((bytes, size), mut budget) =
        (service.read_part(at, &wanted.path, wanted.offset, PART_BYTES)?, Budget::new());
    let picture = image(&wanted.path.0, &bytes, "The image").filter(|_| bytes.len() as u64 == size);
    let mut lines = if is_binary(&bytes) { Vec::new() } else { split(&bytes) };
    // The last line of a part may go on in the next.
    let is_whole = wanted.offset.saturating_add(bytes.len() as u64) >= size;
    lines.truncate(ALONE.0.min(lines.len() - usize::from(!is_whole && lines.len() > 1)));
    let (mut highlighter, mut rows) =
        (Highlighter::new(&wanted.path.0, &lines, budget.colouring), Vec::new());
    while rows.len() < lines.len() && budget.markup_bytes > 0 {
        let number = wanted.line.saturating_add(rows.len() + 1);
        let row = html! { tr id={ "L" (number) } { td.number { (number) } td.line { (highlighter.line(rows.len(), ALONE.1)) } } };
        budget.markup_bytes = budget.markup_bytes.saturating_sub(row.0.len());
        rows.push(row);
    }
    let shown = &lines[..rows.len()];
    let next = wanted.offset.saturating_add(shown.iter().map(|line| line.len() as u64).sum());
    let line =
        wanted.line.saturating_add(shown.iter().filter(|line| line.ends_with(b"\n")).count());
    Ok(html! { .card {
        p.rest.soft { (units::size(size)) " · mode " (format!("{:04o}", own.mode)) " · modified " (time(&own.modified)) }
        @if let Some(picture) = &picture { .images { (picture) } }
        table.source { colgroup { col.number; col; } @for row in rows { (row) } }
        @if next < size && !shown.is_empty() {
            p.rest {
                span.cut { (units::size(size - next)) " more is not shown." } " "
                a href=(Url::of(at, "/files").with_path("path", &wanted.path.0).with("offset", next).with("line", line)) { "Go on" }
            }
        } @else if next < size && picture.is_none() { p.rest { span.cut { "This is binary. Download it to see it." } } }
    } })
}

/// Whatever it holds, a browser only saves it.
pub async fn download(
    visit: Visit,
    Path(at): Path<RefPath>,
    Query(Wanted { path: file, .. }): Query<Wanted>,
) -> Response {
    let opened = visit.service.blocking(move |service| {
        let name = Some(own_name(&file.0))
            .filter(|name| !name.is_empty())
            .map_or(at.reference.clone().into_bytes(), Vec::from);
        let saved_as = String::from_utf8_lossy(&name).replace(path::is_unsafe, "_");
        Ok(match describe(service, &at, &file)?.kind {
            FileKind::Directory => (
                saved_as + ".tar",
                service.read_archive(&at, &ArchiveQuery { path: file, name: FilePath(name) })?,
            ),
            _ => (saved_as, service.read_file(&at, &file)?),
        })
    });
    match opened.await {
        Ok((name, content)) => {
            let saved = format!(
                "attachment; filename*=UTF-8''{}",
                percent_encode(name.as_bytes(), NON_ALPHANUMERIC)
            );
            (
                [(CONTENT_TYPE, "application/octet-stream".into()), (CONTENT_DISPOSITION, saved)],
                blocking_body(content),
            )
                .into_response()
        }
        Err(error) => layout::refusal(&error),
    }
}

pub async fn upload(
    visit: Visit,
    Path(at): Path<RefPath>,
    Query(Wanted { path: folder, .. }): Query<Wanted>,
    request: Request,
) -> Response {
    let here = Url::of(&at, "/files").with_path("path", &folder.0);
    visit.act(here.clone(), move |visit| {
let mut form = Handle::current().block_on(Form::of(request))?;
        let stored = store(&visit.service, &at, &folder, &mut form);
        // A browser shows no answer to a form that it could not send whole.
        Handle::current().block_on(async {
            while let Ok(Some(mut part)) = form.next().await {
                while let Ok(Some(_)) = part.content.try_next().await {}
            }
        });
        let (written, undo) = stored?;
        let words = html! {
            "Uploaded " (count(written, "file", "files")) ". "
            @if let Some(undo) = undo { "What was replaced is kept for a day in " a href=(Url::named(&at.volume, &undo, "/files").with_path("path", &folder.0)) { (undo) } "." }
        };
        Ok((here, Some(words)))
    })
    .await
}

/// Returns how many files it has written, and the checkpoint that keeps those which they replace.
fn store(
    service: &Service,
    at: &RefPath,
    folder: &FilePath,
    form: &mut Form,
) -> Result<(usize, Option<String>)> {
    let (mut replace, mut written, mut undo) = (false, 0, None);
    while let Some(Part { name, file_name, content }) = Handle::current().block_on(form.next())? {
        replace |= name == "replace";
        let name = file_name
            .as_ref()
            .map(|name| own_name(name.as_bytes()))
            .filter(|name| !name.is_empty());
        let Some(file) = name.map(|name| FilePath(path::join(&folder.0, name))) else { continue };
        let mut content = SyncIoBridge::new(StreamReader::new(content));
        let kept = service.upload(at, file, replace, &mut content).map_err(|mut error| {
            let _ = io::copy(&mut content, &mut io::sink());
            error.message.extend((written > 0).then(|| {
                format!(
                    "; {} before it",
                    count(written, "file was uploaded", "files were uploaded")
                )
            }));
            error
        })?;
        (written, undo) = (written + 1, undo.or(kept));
    }
    Ok((written, undo))
}
