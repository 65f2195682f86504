//! A machine's root disk as a read-only bucket: its regular files are the objects.

use std::io::Read;

use super::key::{Key, MAX_KEY_BYTES, is_within};
use super::object::{Place, tag};
use super::{Error, Item, Metadata, Object, Page, Query, Result, common_prefix};
use crate::disk::{ROOT_DISK, RootDisk, RootEntry};
use crate::{Ino, Kind, Tree, Version};

/// A damaged disk can hold a loop of directories.
const DIRECTORIES_A_PAGE_MAX: usize = 100_000;

/// One version of a root disk.
pub struct RootBucket {
    tree: Tree,
    disk: RootDisk,
    ino: Ino,
    version: Version,
}

impl RootBucket {
    /// The root disk of the machine in `tree`.
    pub fn of(tree: &Tree) -> Result<Self> {
        let (disk, ino) = (RootDisk::open(tree)?, tree.resolve(Ino::MACHINE, ROOT_DISK)?);
        Ok(Self { tree: tree.clone(), disk, ino, version: tree.inode(ino)?.version })
    }

    /// The object under `key`. As in any bucket, no symlink is followed.
    pub fn open(&self, key: &str) -> Result<Object> {
        Key::parse(key).ok().filter(|key| !key.is_directory).ok_or(Error::NoKey)?;
        let find = |path: &str, kind| match self.disk.entry(path.as_bytes(), false) {
            Ok(entry) if entry.kind == kind => Ok(entry),
            Ok(_) | Err(crate::Error::NotFound) => Err(Error::NoKey),
            Err(error) => Err(error.into()),
        };
        key.match_indices('/')
            .try_for_each(|(at, _)| find(&key[..at], Kind::Directory).map(drop))?;
        Ok(self.object(key, &find(key, Kind::File)?))
    }

    /// One page of the keys.
    pub fn list(&self, query: &Query) -> Result<Page> {
        let mut page = Page::default();
        let mut stack = vec![(String::new(), self.disk.entries(b"")?.into_iter())];
        let mut entered = 0;
        while let Some((directory, entries)) = stack.last_mut().filter(|_| query.limit > 0) {
            let Some(entry) = entries.next() else {
                stack.pop();
                continue;
            };
            let Ok(name) = str::from_utf8(&entry.name) else { continue };
            let is_directory = entry.kind == Kind::Directory;
            let key = format!("{directory}{name}{}", if is_directory { "/" } else { "" });
            let leads_to = |other: &str| is_directory && other.starts_with(&key);
            let is_wanted = (key.starts_with(query.prefix) || leads_to(query.prefix))
                && (is_within(&key, query.within) || leads_to(query.within))
                && (*key > *query.after || leads_to(query.after));
            if !is_wanted
                || key.len() > MAX_KEY_BYTES
                || !(is_directory || entry.kind == Kind::File)
            {
                continue;
            }
            let item = match common_prefix(&key, query.prefix, query.delimiter) {
                Some(prefix) => Item { key: prefix.to_owned(), object: None },
                None if !is_directory => Item { object: Some(self.object(&key, &entry)), key },
                None if entered == DIRECTORIES_A_PAGE_MAX => {
                    let (what, limit) = ("the folders in one page", DIRECTORIES_A_PAGE_MAX as u64);
                    return Err(
                        crate::Error::from(ramet_store::Error::Limit { what, limit }).into()
                    );
                }
                None => {
                    entered += 1;
                    let entries = self.disk.entries(key.trim_end_matches('/').as_bytes())?;
                    stack.push((key, entries.into_iter()));
                    continue;
                }
            };
            if *item.key <= *page.items.last().map_or(query.after, |last| &last.key) {
                continue;
            }
            page.truncated = page.items.len() == query.limit;
            if page.truncated {
                break;
            }
            page.items.push(item);
        }
        Ok(page)
    }

    /// The ETag changes with the disk, which is more often than the file does and never less.
    fn object(&self, key: &str, entry: &RootEntry) -> Object {
        let metadata = Metadata {
            etag: tag(&[&self.version.0, key.as_bytes()]) + "-1",
            ..Metadata::default()
        };
        let (tree, place) = (self.tree.clone(), Place::RootDisk(key.into()));
        Object { tree, ino: self.ino, place, size: entry.size, modified: entry.mtime, metadata }
    }
}

/// Reads a file inside the root disk of `tree`.
pub(super) fn read(tree: &Tree, path: &str, offset: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let reader = RootDisk::open(tree)?.reader(path.as_bytes(), offset)?;
    reader.take(length as u64).read_to_end(&mut bytes).map_err(ramet_store::Error::from)?;
    Ok(bytes)
}
