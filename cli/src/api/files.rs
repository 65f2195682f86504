//! A ref's files without a mount: listing, reading, and copying in, out and between refs.

use std::io::{self, Read};
use std::path::PathBuf;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use ramet_fs::copy::{self, CopyOptions};
use ramet_fs::diff::Node;
use ramet_fs::disk::sparse;
use ramet_fs::import::import;
use ramet_fs::{Files, Ino, Kind, NewInode, SetInode, Tree, path};
use ramet_store::{MAIN, MAX_EXTENT_BYTES};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::refs::RefPath;
use super::{Input, Reply, Routes, Shared, blocking_body, blocking_reader};
use crate::address::Address;
use crate::daemon::Daemon;
use crate::error::{Doing, Error, Result};
use crate::ref_path::FilePath;
use crate::units;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_files))
        .routes(routes!(read_file, write_file))
        .routes(routes!(read_archive, write_archive))
        .routes(routes!(copy_files))
        .routes(routes!(settle))
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    /// A fifo, a socket or a device.
    Special,
}

impl From<Kind> for FileKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::File => Self::File,
            Kind::Directory => Self::Directory,
            Kind::Symlink => Self::Symlink,
            _ => Self::Special,
        }
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct FileView {
    /// From the folder that was listed.
    pub name: FilePath,
    pub kind: FileKind,
    pub size: u64,
    /// The permission bits.
    pub mode: u16,
    /// RFC 3339.
    pub modified: String,
    /// Where a symbolic link points.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<FilePath>,
}

impl FileView {
    fn of(tree: &Tree, name: Vec<u8>, ino: Ino) -> Result<Self> {
        let inode = tree.inode(ino)?;
        let target = (inode.kind == Kind::Symlink).then(|| tree.read_link(ino).map(FilePath));
        Ok(Self {
            name: FilePath(name),
            kind: inode.kind.into(),
            size: inode.size,
            mode: inode.mode,
            modified: units::rfc3339(inode.mtime),
            target: target.transpose()?,
        })
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ListQuery {
    /// By default the top of the ref.
    pub path: FilePath,
    /// All that is beneath the folder too.
    pub recursive: bool,
    /// A folder itself, and not what is in it.
    pub itself: bool,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ReadQuery {
    /// By default the top of the ref.
    pub path: FilePath,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ArchiveQuery {
    /// By default the top of the ref.
    pub path: FilePath,
    /// What the archive calls it; by default `.` for a folder, and a file's own name.
    pub name: FilePath,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
struct WriteQuery {
    /// Where it goes. Missing folders are made.
    path: FilePath,
    /// Its name, should `path` be a folder for it to go into, as with `cp`.
    name: FilePath,
    /// Removes from a folder what the archive lacks.
    delete: bool,
    /// Keeps the archive's times of modification, or gives a file `modified`.
    preserve: bool,
    /// A file's permission bits, in decimal; by default those of the file that it replaces, else `rw-r--r--`.
    mode: Option<u16>,
    /// A file's time of modification, in RFC 3339.
    modified: Option<String>,
    /// A file's body leaves its holes out, in the form in which a disk is sent.
    sparse: bool,
}

impl WriteQuery {
    fn options(&self) -> CopyOptions {
        let (to, name) = (self.path.0.clone(), self.name.0.clone());
        CopyOptions { to, name, delete: self.delete, preserve: self.preserve, keep_modes: false }
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyRequest {
    /// The `VOLUME/REF` to copy from.
    pub from: String,
    /// The path there. End it with `/.` for a folder's contents.
    pub from_path: FilePath,
    /// The path in this branch, or a folder to copy into, as with `cp`.
    pub path: FilePath,
    /// Removes from a folder what its source lacks.
    #[serde(default)]
    pub delete: bool,
    /// Keeps times of modification.
    #[serde(default)]
    pub preserve: bool,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
pub struct Copied {
    /// Where the copy is.
    pub path: FilePath,
    /// Everything but directories.
    pub files: u64,
    pub bytes: u64,
    /// The files that `delete` removed.
    pub removed: u64,
}

impl From<copy::Copied> for Copied {
    fn from(copy::Copied { path, files, bytes, removed }: copy::Copied) -> Self {
        Self { path: FilePath(path), files, bytes, removed }
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Settled {
    /// A directory that shows the ref, if one of the mounts does.
    #[schema(value_type = Option<String>)]
    pub path: Option<PathBuf>,
}

/// The ref that a path is in. One that does not exist is most often the start of that path.
fn open(daemon: &Daemon, volume: &str, name: &str) -> Result<Files> {
    daemon.workspaces.files(volume, name).map_err(|error| match Error::from(error) {
        error if error.code == "no_ref" => error.hint(format!(
            "a path follows its ref, as in {volume}/{MAIN}/{name}; `ramet list {volume}` shows the refs"
        )),
        error => error,
    })
}

/// A frozen version of a ref, and what a path names in it.
pub fn locate(files: &Files, path: &FilePath) -> Result<(Tree, Node)> {
    let (tree, label) = (files.tree()?, files.reference().label());
    let missing = || {
        let folder = FilePath(path::join(label.as_bytes(), path::split(&path.0).0));
        Error::new("not_found", format!("{label} has no {path}"))
            .hint(format!("`ramet ls {folder}` shows what is there"))
    };
    let node = tree.find(&path.0).doing(format_args!("find {path} in {label}"))?;
    Ok((tree, node.ok_or_else(missing)?))
}

/// The name that a copy of `path` has: none for a ref's top, or for `FOLDER/.`.
pub fn own_name(path: &[u8]) -> &[u8] {
    let last = path.rsplit(|byte| *byte == b'/').find(|name| !name.is_empty());
    last.filter(|name| !matches!(*name, b"." | b"..")).unwrap_or_default()
}

/// List a folder, or describe a file
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/files", tag = "files", params(RefPath, ListQuery),
    responses((status = OK, description = "By name", body = [FileView])))]
async fn list_files(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Query(query): Query<ListQuery>,
) -> Reply<Vec<FileView>> {
    daemon
        .blocking(move |daemon| {
            let (tree, top) = locate(&open(daemon, &path.volume, &path.reference)?, &query.path)?;
            if query.itself || !top.is_directory() {
                return Ok(Json(vec![FileView::of(
                    &tree,
                    own_name(&query.path.0).into(),
                    top.ino,
                )?]));
            }
            let (mut views, mut pending) = (Vec::new(), vec![(Vec::new(), top.ino)]);
            while let Some((folder, ino)) = pending.pop() {
                for entry in tree.entries(ino, b"") {
                    let entry = entry?;
                    let name = path::join(&folder, &entry.name);
                    if query.recursive && entry.kind == Kind::Directory {
                        pending.push((name.clone(), entry.ino));
                    }
                    views.push(FileView::of(&tree, name, entry.ino)?);
                }
            }
            views.sort_by(|a, b| path::names(&a.name.0).cmp(path::names(&b.name.0)));
            Ok(Json(views))
        })
        .await
}

/// Read a file
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/file", tag = "files", params(RefPath, ReadQuery),
    responses((status = OK, description = "One version of its bytes", content_type = "application/octet-stream")))]
async fn read_file(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Query(ReadQuery { path: file }): Query<ReadQuery>,
) -> Result<impl IntoResponse> {
    let start = move |daemon: &Daemon| {
        let (tree, Node { ino, kind }) =
            locate(&open(daemon, &path.volume, &path.reference)?, &file)?;
        match kind {
            Kind::File => {
                // Once the answer has begun, it can no longer say why it fails.
                tree.read(ino, 0, 1)?;
                Ok(tree.reader(ino, 0..tree.inode(ino)?.size))
            }
            Kind::Directory => Err(Error::new("is_directory", format!("{file} is a folder"))
                .hint("`ramet ls` lists it, and `ramet cp` copies it")),
            Kind::Symlink => {
                let why =
                    format!("{file} is a symbolic link to {}", FilePath(tree.read_link(ino)?));
                Err(Error::new("not_file", why).hint("name the file that it points to"))
            }
            _ => Err(Error::new("not_file", format!("{file} is a special file, with no content"))),
        }
    };
    let mut reader = daemon.blocking(start).await?;
    let body = blocking_body(move |out| Ok(io::copy(&mut reader, out).map(drop)?));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body))
}

/// Read a folder as a tar archive
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/archive", tag = "files", params(RefPath, ArchiveQuery),
    responses((status = OK, description = "One version of it", content_type = "application/x-tar")))]
async fn read_archive(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Query(query): Query<ArchiveQuery>,
) -> Result<impl IntoResponse> {
    let (mut name, own) = (path::normalize(&query.name.0)?, own_name(&query.path.0).to_vec());
    let (tree, top) = daemon
        .blocking(move |daemon| locate(&open(daemon, &path.volume, &path.reference)?, &query.path))
        .await?;
    if name.is_empty() {
        name = if top.is_directory() { b".".into() } else { own };
    }
    let body = blocking_body(move |out| Ok(tree.export(top, &name, out)?));
    Ok(([(CONTENT_TYPE, "application/x-tar")], body))
}

/// Write a file
///
/// It appears whole, or not at all.
#[utoipa::path(put, path = "/v1/volumes/{volume}/refs/{ref}/file", tag = "files", params(RefPath, WriteQuery),
    request_body(content_type = "application/octet-stream"),
    responses((status = OK, description = "Every view shows it", body = Copied)))]
async fn write_file(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Query(query): Query<WriteQuery>,
    body: Body,
) -> Reply<Copied> {
    let modified = query.modified.as_deref().map(str::parse::<jiff::Timestamp>).transpose();
    let mtime =
        modified.map_err(Error::misuse)?.map(|time| std::time::SystemTime::from(time).into());
    let (mut body, new) = (blocking_reader(body), NewInode::file(query.mode.unwrap_or(0o644)));
    let fill = move |files: &Files, folder: Ino| {
        let (ino, _) = files.edit(|edit| edit.create(folder, b"file", new))?;
        let write = |offset, bytes: &[u8]| files.write(ino, offset, bytes).map_err(Error::from);
        if query.sparse {
            let size = sparse::receive(&mut body, write)?;
            files.edit(|edit| edit.truncate(ino, size))?;
        } else {
            let (mut offset, mut chunk) = (0, Vec::new());
            while body.by_ref().take(MAX_EXTENT_BYTES as u64).read_to_end(&mut chunk)? > 0 {
                write(offset, &chunk)?;
                offset += chunk.len() as u64;
                chunk.clear();
            }
        }
        files.edit(|edit| edit.set(ino, &SetInode { mtime, ..SetInode::default() }))?;
        Ok::<_, Error>(ino)
    };
    let options = CopyOptions { keep_modes: query.mode.is_none(), ..query.options() };
    daemon
        .blocking(move |daemon| {
            Ok(Json(open(daemon, &path.volume, &path.reference)?.receive(&options, fill)?.into()))
        })
        .await
}

/// Write a folder from a tar archive or a zip file
///
/// Nothing changes unless the whole archive arrives. Then each file appears whole.
#[utoipa::path(put, path = "/v1/volumes/{volume}/refs/{ref}/archive", tag = "files", params(RefPath, WriteQuery),
    request_body(content_type = "application/x-tar"),
    responses((status = OK, description = "Every view shows it", body = Copied)))]
async fn write_archive(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Query(query): Query<WriteQuery>,
    body: Body,
) -> Reply<Copied> {
    let archive = blocking_reader(body);
    daemon
        .blocking(move |daemon| {
            let spool = daemon.dir.path();
            let fill =
                |files: &Files, folder| import(files, folder, archive, spool).map(|_| folder);
            Ok(Json(
                open(daemon, &path.volume, &path.reference)?
                    .receive(&query.options(), fill)?
                    .into(),
            ))
        })
        .await
}

/// Copy a file or a folder from any ref into this branch
///
/// Within a volume it moves no data.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/copy", tag = "files", params(RefPath),
    request_body = CopyRequest, responses((status = OK, description = "Every view shows it", body = Copied)))]
async fn copy_files(
    State(daemon): Shared,
    Path(path): Path<RefPath>,
    Input(request): Input<CopyRequest>,
) -> Reply<Copied> {
    let CopyRequest { from, from_path, path: FilePath(to), delete, preserve } = request;
    let from: Address = from.parse()?;
    let name = own_name(&from_path.0).into();
    let options = CopyOptions { to, name, delete, preserve, keep_modes: false };
    daemon
        .blocking(move |daemon| {
            let (tree, top) = locate(&open(daemon, &from.volume, from.name())?, &from_path)?;
            Ok(Json(
                open(daemon, &path.volume, &path.reference)?
                    .copy_from(&tree, top, &options)?
                    .into(),
            ))
        })
        .await
}

/// Make a ref's changes durable, and wait until every view shows them
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/settle", tag = "files", params(RefPath),
    responses((status = OK, description = "Where the ref is mounted", body = Settled)))]
async fn settle(State(daemon): Shared, Path(path): Path<RefPath>) -> Reply<Settled> {
    daemon
        .blocking(move |daemon| {
            let files = path.files(daemon)?;
            files.commit()?;
            let label = files.reference().label();
            let own_mount = || {
                let mut mounts = daemon.mounts.list();
                mounts.retain(|mount| {
                    mount.problem.is_none() && mount.address.as_ref() == Some(&label)
                });
                mounts
                    .into_iter()
                    .find(|mount| mount.read_only != files.is_writable())
                    .map(|mount| mount.path)
            };
            let path =
                daemon.mounts.whole_store().map(|mount| mount.join(&label)).or_else(own_mount);
            Ok(Json(Settled { path }))
        })
        .await
}
