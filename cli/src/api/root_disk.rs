//! The files inside a machine's root disk, with no guest and no mount. The routes mirror those of a ref's own files.

use std::io;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use ramet_fs::disk::{RootDisk, RootEntry};
use ramet_fs::{Kind, Tree, path};
use utoipa_axum::routes;

use super::files::{ArchiveQuery, FileView, ListQuery, ReadQuery, own_name};
use super::refs::RefPath;
use super::{Reply, Routes, Shared, blocking_body};
use crate::daemon::Daemon;
use crate::error::{Doing, Error, Result};
use crate::ref_path::FilePath;
use crate::units;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_root_disk))
        .routes(routes!(read_root_disk_file))
        .routes(routes!(read_root_disk_archive))
}

/// What a path leads to, in one version of a root disk.
struct Found {
    tree: Tree,
    path: Vec<u8>,
    entry: RootEntry,
}

/// A running guest writes out its caches first.
fn locate(daemon: &Daemon, address: &RefPath, file: &FilePath) -> Result<Found> {
    let files = address.files(daemon)?;
    let (tree, label) = (daemon.machines.synced_tree(&files)?, files.reference().label());
    let path = path::normalize(&file.0)?;
    match RootDisk::open(&tree)?.entry(&path, true) {
        Err(ramet_fs::Error::NotFound) => {
            let folder = FilePath(path::join(label.as_bytes(), path::split(&path).0));
            Err(Error::new("not_found", format!("the root disk of {label} has no {file}"))
                .hint(format!("`ramet ls --root-disk {folder}` shows what is there")))
        }
        entry => {
            let entry = entry.doing(format_args!("find {file} in the root disk of {label}"))?;
            Ok(Found { tree, path, entry })
        }
    }
}

fn view(name: &[u8], entry: &RootEntry, target: Option<Vec<u8>>) -> FileView {
    FileView {
        name: FilePath(name.into()),
        kind: entry.kind.into(),
        size: entry.size,
        mode: entry.mode,
        modified: units::rfc3339(entry.mtime),
        target: target.map(FilePath),
    }
}

/// List a folder of the root disk, or describe a file
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine/files", tag = "machines", params(RefPath, ListQuery),
    responses((status = OK, description = "By name", body = [FileView])))]
async fn list_root_disk(
    State(daemon): Shared,
    Path(address): Path<RefPath>,
    Query(query): Query<ListQuery>,
) -> Reply<Vec<FileView>> {
    let list = move |daemon: &Daemon| {
        let Found { tree, path: top, entry } = locate(daemon, &address, &query.path)?;
        if query.itself || entry.kind != Kind::Directory {
            return Ok(Json(vec![view(own_name(&query.path.0), &entry, None)]));
        }
        let (disk, mut views) = (RootDisk::open(&tree)?, Vec::new());
        disk.walk(&top, query.recursive, |name, entry| {
            let is_link = entry.kind == Kind::Symlink;
            let target = is_link.then(|| disk.read_link(&path::join(&top, name))).transpose()?;
            views.push(view(name, entry, target));
            Ok::<_, Error>(())
        })?;
        views.sort_by(|a, b| path::names(&a.name.0).cmp(path::names(&b.name.0)));
        Ok(Json(views))
    };
    daemon.blocking(list).await
}

/// Read a file of the root disk
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine/file", tag = "machines", params(RefPath, ReadQuery),
    responses((status = OK, description = "One version of its bytes", content_type = "application/octet-stream")))]
async fn read_root_disk_file(
    State(daemon): Shared,
    Path(address): Path<RefPath>,
    Query(ReadQuery { path: file }): Query<ReadQuery>,
) -> Result<impl IntoResponse> {
    let open = move |daemon: &Daemon| {
        let found = locate(daemon, &address, &file)?;
        match found.entry.kind {
            Kind::File => Ok(found),
            Kind::Directory => Err(Error::new("is_directory", format!("{file} is a folder"))
                .hint("`ramet ls --root-disk` lists it, and `ramet cp --root-disk` copies it")),
            _ => Err(Error::new("not_file", format!("{file} is a special file, with no content"))),
        }
    };
    let Found { tree, path, .. } = daemon.blocking(open).await?;
    let body = blocking_body(move |out| {
        Ok(io::copy(&mut RootDisk::open(&tree)?.reader(&path, 0)?, out).map(drop)?)
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body))
}

/// Read a folder of the root disk as a tar archive
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine/archive", tag = "machines", params(RefPath, ArchiveQuery),
    responses((status = OK, description = "One version of it", content_type = "application/x-tar")))]
async fn read_root_disk_archive(
    State(daemon): Shared,
    Path(address): Path<RefPath>,
    Query(query): Query<ArchiveQuery>,
) -> Result<impl IntoResponse> {
    let mut name = path::normalize(&query.name.0)?;
    let Found { tree, path, entry } =
        daemon.blocking(move |daemon| locate(daemon, &address, &query.path)).await?;
    if name.is_empty() {
        name = if entry.kind == Kind::Directory { b".".into() } else { entry.name };
    }
    let body = blocking_body(move |out| Ok(RootDisk::open(&tree)?.export(&path, &name, out)?));
    Ok(([(CONTENT_TYPE, "application/x-tar")], body))
}
