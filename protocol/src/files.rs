//! A ref's files, and those of a root disk.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::FilePath;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    /// A fifo, a socket or a device.
    Special,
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

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct ListQuery {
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
pub struct ReadQuery {
    /// By default the top of the ref.
    pub path: FilePath,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct ArchiveQuery {
    /// By default the top of the ref.
    pub path: FilePath,
    /// What the archive calls it; by default `.` for a folder, and a file's own name.
    pub name: FilePath,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct WriteQuery {
    /// Where it goes. Missing folders are made.
    pub path: FilePath,
    /// Its name, should `path` be a folder for it to go into, as with `cp`.
    pub name: FilePath,
    /// Removes from a folder what the archive lacks.
    pub delete: bool,
    /// Keeps the archive's times of modification, or gives a file `modified`.
    pub preserve: bool,
    /// A file's permission bits, in decimal; by default those of the file that it replaces, else `rw-r--r--`.
    pub mode: Option<u16>,
    /// A file's time of modification, in RFC 3339.
    pub modified: Option<String>,
    /// A file's body leaves its holes out, in the form in which a disk is sent.
    pub sparse: bool,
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

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Settled {
    /// A directory that shows the ref, if one of the mounts does.
    #[schema(value_type = Option<String>)]
    pub path: Option<PathBuf>,
}

/// The name that a copy of `path` has: none for a ref's top, or for `FOLDER/.`.
pub fn own_name(path: &[u8]) -> &[u8] {
    let last = path.rsplit(|byte| *byte == b'/').find(|name| !name.is_empty());
    last.filter(|name| !matches!(*name, b"." | b"..")).unwrap_or_default()
}
