//! The order in which the cache's files were last used, kept in sled from a clean stop to the next start.
//!
//! - Nothing trusts it. The files say what the cache holds; this only says which of them go first.
//! - A start deletes it, so after an unclean stop there is none, and the order begins anew.
//! - Sled can panic on a damaged file, so it is opened only if its files match a digest that was
//!   written after it had been closed.
//! - Sled uses the machine's own file system. On any other disk no order is kept.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use crate::host::Disk;

const DIRECTORY: &str = "index";
const DIGEST_FILE: &str = "digest";
const MEMORY_BYTES: u64 = 1 << 20;
/// What a disk must have free to be given an index: far more than that takes.
const ROOM_BYTES: u64 = 16 << 20;
const ROOM_BYTES_PER_FILE: u64 = 1024;

/// Takes the index out of a cache: for each name of a file, its place from the oldest on.
pub(super) fn take(disk: &dyn Disk, cache: &Path) -> HashMap<String, usize> {
    let Some(directory) = locate(disk, cache) else { return HashMap::new() };
    let order = read(&directory);
    let _ = disk.remove_dir(&directory);
    order.unwrap_or_default()
}

/// Leaves an index of these files, oldest first, for the next start.
pub(super) fn leave(disk: &dyn Disk, cache: &Path, names: &[String]) -> io::Result<()> {
    let Some(directory) = locate(disk, cache) else { return Ok(()) };
    disk.remove_dir(&directory)?;
    if names.is_empty()
        || disk.space(cache)?.free < ROOM_BYTES + ROOM_BYTES_PER_FILE * names.len() as u64
    {
        return Ok(());
    }
    disk.create_dir(&directory)?;
    let index = open(&directory)?;
    for (place, name) in (0_u64..).zip(names) {
        index.insert(place.to_be_bytes(), name.as_bytes())?;
    }
    index.flush()?;
    drop(index);
    std::fs::write(directory.join(DIGEST_FILE), digest(&directory)?.as_bytes())
}

fn locate(disk: &dyn Disk, cache: &Path) -> Option<PathBuf> {
    disk.is_native().then(|| cache.join(DIRECTORY))
}

fn open(directory: &Path) -> sled::Result<sled::Db> {
    let config = sled::Config::new().path(directory.join("sled"));
    config.cache_capacity(MEMORY_BYTES).flush_every_ms(None).open()
}

fn read(directory: &Path) -> io::Result<HashMap<String, usize>> {
    let stated = std::fs::read(directory.join(DIGEST_FILE))?;
    std::fs::remove_file(directory.join(DIGEST_FILE))?;
    if stated != digest(directory)?.as_bytes() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let index = open(directory)?;
    let names = index.iter().values().enumerate();
    names.map(|(place, name)| Ok((String::from_utf8_lossy(&name?).into_owned(), place))).collect()
}

/// Of the names and the content of all files under a directory.
fn digest(directory: &Path) -> io::Result<blake3::Hash> {
    let mut entries = std::fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    let mut hasher = blake3::Hasher::new();
    for entry in entries {
        hasher.update(entry.file_name().as_encoded_bytes());
        match entry.file_type()?.is_dir() {
            true => hasher.update(digest(&entry.path())?.as_bytes()),
            false => hasher.update_reader(std::fs::File::open(entry.path())?)?,
        };
    }
    Ok(hasher.finalize())
}
