//! Keys as paths.

use super::{Error, Result};
use crate::{Entry, Ino, Kind, MAX_NAME_BYTES, Tree};

pub(super) const MAX_KEY_BYTES: usize = 1024;

/// Whether `key` is `path` or lies under it. The empty path holds every key.
pub fn is_within(key: &str, path: &str) -> bool {
    path.is_empty()
        || key.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A key that a tree can hold.
pub(super) struct Key<'a> {
    /// The components: at least one.
    pub names: Vec<&'a str>,
    /// The key ends in a slash.
    pub is_directory: bool,
}

impl<'a> Key<'a> {
    pub fn parse(key: &'a str) -> Result<Self> {
        let path = key.strip_suffix('/').unwrap_or(key);
        let names: Vec<&str> = path.split('/').collect();
        if key.len() > MAX_KEY_BYTES || names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            Err(Error::KeyTooLong)
        } else if names.contains(&"") {
            Err(Error::BadKey("it cannot begin with a slash or hold two in a row"))
        } else if names.contains(&".") || names.contains(&"..") {
            Err(Error::BadKey("no component can be . or .."))
        } else if key.contains('\0') {
            Err(Error::BadKey("it cannot hold a NUL byte"))
        } else {
            Ok(Self { names, is_directory: path.len() < key.len() })
        }
    }

    /// Follows the key from the root as far as the tree goes.
    pub fn trace(&self, tree: &Tree) -> Result<Trail> {
        let mut trail = Trail { directories: vec![Ino::ROOT], entry: None };
        for (index, name) in self.names.iter().enumerate() {
            let Some(entry) = tree.lookup(trail.parent(), name.as_bytes())? else { break };
            if index + 1 == self.names.len() {
                trail.entry = Some(entry);
            } else if entry.kind == Kind::Directory {
                trail.directories.push(entry.ino);
            } else {
                return Err(Error::FileInTheWay(self.names[..=index].join("/")));
            }
        }
        Ok(trail)
    }

    /// Like [`trace`](Self::trace), but `None` unless the key names an entry of its own kind.
    pub fn find(&self, tree: &Tree) -> Result<Option<(Trail, Ino)>> {
        let wanted = if self.is_directory { Kind::Directory } else { Kind::File };
        match self.trace(tree) {
            Ok(trail) => {
                let ino = trail
                    .entry
                    .as_ref()
                    .filter(|entry| entry.kind == wanted)
                    .map(|entry| entry.ino);
                Ok(ino.map(|ino| (trail, ino)))
            }
            Err(Error::FileInTheWay(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// What exists of a key's path.
pub(super) struct Trail {
    /// The root, then each directory on the way. `directories[i]` is where `names[i]` belongs.
    pub directories: Vec<Ino>,
    /// The entry under the last name.
    pub entry: Option<Entry>,
}

impl Trail {
    /// The deepest directory that exists on the way.
    pub fn parent(&self) -> Ino {
        self.directories.last().copied().unwrap_or(Ino::ROOT)
    }
}

/// Whether the directory is an object in its own right, and not only the prefix of others.
pub(super) fn is_marker(tree: &Tree, directory: Ino) -> Result<bool> {
    Ok(!tree.inode(directory)?.implicit
        && (tree.object_metadata(directory)?.is_some() || tree.is_empty(directory)?))
}
