//! Disks: files that NBD clients use as block devices.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use ramet_fs::disk::sparse;
use ramet_fs::{Edit, Ino, NewInode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::refs::RefPath;
use super::{Reply, Routes, Shared, blocking_reader};
use crate::client::escape;
use crate::error::{Doing, Error};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(create_disk))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct DiskQuery {
    /// The new file. Missing folders above it are made.
    path: String,
}

/// A disk, and the way to it.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct DiskView {
    /// `VOLUME/REF/PATH`, which is also the name of its export.
    pub address: String,
    pub size_bytes: u64,
    /// What is not a hole.
    pub data_bytes: u64,
    /// An NBD URI.
    pub uri: String,
}

/// Make a disk from a sparse stream
///
/// The body is records of `offset:u64 length:u32 bytes`, little-endian, in rising order. The last record has no
/// bytes, and its offset is the disk's size. The file appears whole or not at all.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/disks", tag = "disks", params(RefPath, DiskQuery),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = OK, description = "The disk", body = DiskView)))]
async fn create_disk(
    State(daemon): Shared,
    Path(at): Path<RefPath>,
    Query(query): Query<DiskQuery>,
    body: Body,
) -> Reply<DiskView> {
    let mut body = blocking_reader(body);
    let address = format!("{}/{}", at.label(), query.path);
    let what = format!("make {address}");
    let create = move |daemon: &crate::daemon::Daemon| {
        let files = at.files(daemon)?;
        let (folder, name) = query.path.rsplit_once('/').unwrap_or(("", &query.path));
        // Before the upload too, which can be long.
        if files.tree()?.resolve(Ino::ROOT, query.path.as_bytes()).is_ok() {
            return Err(Error::from(ramet_fs::Error::Exists)
                .hint("choose another path, or delete that file first"));
        }
        let disk = sparse::stage::<Error>(&files, &mut body)?;
        files.edit(|edit| {
            make_folders(edit, folder)
                .and_then(|folder| edit.link(disk.ino(), folder, name.as_bytes()))
        })?;
        files.commit()?;
        let inode = files.tree()?.inode(disk.ino())?;
        let in_uri = |path: &[u8]| escape(path).replace("%2F", "/").replace("%2E", ".");
        let socket = daemon.nbd.socket().as_os_str().as_encoded_bytes();
        let uri = format!("nbd+unix:///{}?socket={}", in_uri(address.as_bytes()), in_uri(socket));
        Ok(Json(DiskView { address, size_bytes: inode.size, data_bytes: inode.allocated, uri }))
    };
    daemon.blocking(create).await.doing(what)
}

fn make_folders(edit: &mut Edit, path: &str) -> ramet_fs::Result<Ino> {
    path.split('/').filter(|name| !name.is_empty()).map(str::as_bytes).try_fold(
        Ino::ROOT,
        |folder, name| match edit.tree().lookup(folder, name)? {
            Some(entry) => Ok(entry.ino),
            None => Ok(edit.create(folder, name, NewInode::directory(0o755))?.0),
        },
    )
}
