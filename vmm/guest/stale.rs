//! Makes the kernel forget a mount whose files changed while the guest was saved.
//!
//! A remount drops every name and inode that nothing holds. What processes do hold is found in
//! `/proc` and invalidated one by one. So the host needs no copy of the tree that the guest had seen.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::direct::Pages;
use crate::sys;
use crate::wire::fuse;

pub const INVAL_INODE: u32 = 2;
pub const INVAL_ENTRY: u32 = 3;
const EXPIRE_ONLY: u32 = 1;

pub fn forget(directory: &str, flags: u64, device: &File) -> io::Result<()> {
    sys::mount("", directory, "", sys::MS_REMOUNT | flags, "")?;
    // `/proc` names files by their true paths, and a share may lie behind a symlink such as `/lib`.
    let root = &*fs::canonicalize(directory)?;
    let node = |path: &Path| {
        if path == root {
            Some(1)
        } else {
            fs::symlink_metadata(path).ok().map(|found| found.ino())
        }
    };

    let mut nodes = BTreeSet::from([1]);
    let mut paths = BTreeSet::new();
    for link in held_files() {
        let Some(path) = fs::read_link(&link).ok().filter(|path| path.starts_with(root)) else {
            continue;
        };
        nodes.extend(fs::metadata(link).map(|held| held.ino()));
        paths.extend(path.ancestors().take_while(|path| *path != root).map(Path::to_path_buf));
    }
    nodes.extend(paths.iter().filter_map(|path| node(path)));
    // Children first, while the names of their parents still lead to what the kernel holds.
    for path in paths.iter().rev() {
        let (Some(parent), Some(name)) = (path.parent().and_then(node), path.file_name()) else {
            continue;
        };
        let length = u32::try_from(name.len()).unwrap_or(0);
        let body = [
            &parent.to_le_bytes()[..],
            &length.to_le_bytes(),
            &EXPIRE_ONLY.to_le_bytes(),
            name.as_bytes(),
            &[0],
        ];
        notify(device, INVAL_ENTRY, &body.concat());
    }
    for node in nodes {
        drop_pages(device, [node, 0, 0]);
    }
    // Before Linux 6.2 an expired name is dropped, and `getcwd` fails until it is looked up again.
    paths.iter().for_each(|path| drop(fs::symlink_metadata(path)));
    Ok(())
}

/// The links in `/proc` to every working directory, open file and mapped file.
fn held_files() -> impl Iterator<Item = PathBuf> {
    processes().flat_map(|at| {
        list(at.join("fd")).chain(list(at.join("map_files"))).chain([at.join("cwd")])
    })
}

/// The folder in `/proc` of each.
pub fn processes() -> impl Iterator<Item = PathBuf> {
    list("/proc".into())
        .filter(|at| at.file_name().is_some_and(|name| name.as_bytes()[0].is_ascii_digit()))
}

pub fn list(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Drops a node's attributes too. A length of 0 means "to the end".
pub fn drop_pages(device: &File, pages: Pages) {
    notify(device, INVAL_INODE, pages.map(u64::to_le_bytes).as_flattened());
}

fn notify(mut device: &File, code: u32, body: &[u8]) {
    // The kernel refuses news of what it has dropped meanwhile.
    let _ = device.write(&fuse::reply(0, code.cast_signed(), body));
}
