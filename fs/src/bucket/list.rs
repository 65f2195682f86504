//! Listing in key order. A page costs what it returns: the walk seeks to its start and over each common prefix.

use super::key::{MAX_KEY_BYTES, is_marker};
use super::{Error, Object, Result};
use crate::{Ino, Kind, Tree};

/// Which keys to list.
#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    /// Only keys that begin with this.
    pub prefix: &'a str,
    /// Keys that hold this after the prefix are rolled up into one item. Empty for none.
    pub delimiter: &'a str,
    /// Only items after this.
    pub after: &'a str,
    /// At most so many items.
    pub limit: usize,
    /// List as if only this path, and what lies under it, existed. Empty for the whole tree.
    pub within: &'a str,
}

/// An object, or a prefix that several may share.
pub struct Item {
    /// The key, or the prefix up to and including the delimiter.
    pub key: String,
    /// `None` for a prefix.
    pub object: Option<Object>,
}

/// One page of a listing.
#[derive(Default)]
pub struct Page {
    /// In byte order of their keys.
    pub items: Vec<Item>,
    /// More items follow the last.
    pub truncated: bool,
}

/// The prefix that stands for `key` in a listing, if the delimiter rolls it up.
pub fn common_prefix<'k>(key: &'k str, prefix: &str, delimiter: &str) -> Option<&'k str> {
    let at = key.strip_prefix(prefix)?.find(delimiter).filter(|_| !delimiter.is_empty())?;
    Some(&key[..prefix.len() + at + delimiter.len()])
}

/// One page of the keys of `tree`. Paths that are not UTF-8, or are longer than a key may be, are left out.
pub fn list(tree: &Tree, query: &Query) -> Result<Page> {
    let mut page = Page::default();
    let Some(mut walk) = Walk::over(tree, query)?.filter(|_| query.limit > 0) else {
        return Ok(page);
    };
    walk.seek(&[query.after.as_bytes(), b"\0"].concat())?;
    while let Some((key, ino)) = walk.next_key()? {
        let item = match common_prefix(&key, query.prefix, query.delimiter) {
            Some(prefix) => {
                // No UTF-8 holds the byte 0xff, so this is past every key with the prefix.
                walk.seek(&[prefix.as_bytes(), b"\xff"].concat())?;
                Item { key: prefix.to_owned(), object: None }
            }
            None => Item { key, object: Object::at(tree, ino)? },
        };
        if item.key.as_str() <= query.after {
            continue;
        }
        if page.items.len() == query.limit {
            page.truncated = true;
            break;
        }
        // Parts are of no use to a listing, and one object may have 10,000.
        page.items.push(item.without_parts());
    }
    Ok(page)
}

impl Item {
    fn without_parts(mut self) -> Self {
        if let Some(object) = &mut self.object {
            object.metadata.parts = Vec::new();
        }
        self
    }
}

/// A depth-first walk over the keys that have one prefix.
struct Walk<'a> {
    tree: &'a Tree,
    prefix: String,
    /// The prefix is itself the only key wanted.
    exact: bool,
    stack: Vec<Frame>,
}

struct Frame {
    directory: Ino,
    /// Empty for the root; else it ends in a slash.
    path: String,
    /// Where the next entry may be; `None` while the directory's own key is still to come.
    from: Option<Vec<u8>>,
}

impl<'a> Walk<'a> {
    /// `None` if the prefix and the confinement exclude each other.
    fn over(tree: &'a Tree, query: &Query) -> Result<Option<Self>> {
        let (allowed, exact) = match Object::open(tree, query.within) {
            Ok(_) => (query.within.to_owned(), true),
            Err(Error::NoKey) if query.within.is_empty() => (String::new(), false),
            Err(Error::NoKey) => (format!("{}/", query.within), false),
            Err(error) => return Err(error),
        };
        let prefix = if allowed.starts_with(query.prefix) {
            allowed
        } else if query.prefix.starts_with(&allowed) && !exact {
            query.prefix.to_owned()
        } else {
            return Ok(None);
        };
        Ok(Some(Self { tree, prefix, exact, stack: Vec::new() }))
    }

    /// Moves to the first key that is not before `key`.
    fn seek(&mut self, key: &[u8]) -> Result<()> {
        let mut rest = key.max(self.prefix.as_bytes());
        let (mut directory, mut path) = (Ino::ROOT, String::new());
        self.stack.clear();
        while let Some(slash) = rest.iter().position(|byte| *byte == b'/') {
            let name = &rest[..slash];
            self.stack.push(Frame {
                directory,
                path: path.clone(),
                from: Some(after_directory(name)),
            });
            // Entries are found by their order, since `name` may be one that no lookup accepts.
            let child = self.tree.entries(directory, &rest[..=slash]).next().transpose()?;
            let child = child.filter(|child| child.kind == Kind::Directory && child.name == name);
            let (Some(child), Ok(name)) = (child, str::from_utf8(name)) else { return Ok(()) };
            (directory, path, rest) = (child.ino, format!("{path}{name}/"), &rest[slash + 1..]);
        }
        let from = (!rest.is_empty() || path.is_empty()).then(|| rest.to_vec());
        self.stack.push(Frame { directory, path, from });
        Ok(())
    }

    fn next_key(&mut self) -> Result<Option<(String, Ino)>> {
        while let Some(frame) = self.stack.last_mut() {
            let Some(from) = &frame.from else {
                frame.from = Some(Vec::new());
                if frame.path.starts_with(&self.prefix) && is_marker(self.tree, frame.directory)? {
                    return Ok(Some((frame.path.clone(), frame.directory)));
                }
                continue;
            };
            let Some(entry) = self.tree.entries(frame.directory, from).next().transpose()? else {
                self.stack.pop();
                continue;
            };
            let is_directory = entry.kind == Kind::Directory;
            frame.from = Some(if is_directory {
                after_directory(&entry.name)
            } else {
                [&entry.name[..], b"\0"].concat()
            });
            let key = [frame.path.as_bytes(), &entry.name, if is_directory { b"/" } else { b"" }]
                .concat();
            if !key.starts_with(self.prefix.as_bytes())
                || (self.exact && key.len() > self.prefix.len())
            {
                break;
            }
            match String::from_utf8(key).ok().filter(|key| key.len() <= MAX_KEY_BYTES) {
                Some(path) if is_directory => {
                    self.stack.push(Frame { directory: entry.ino, path, from: None })
                }
                Some(key) if entry.kind == Kind::File => return Ok(Some((key, entry.ino))),
                _ => {}
            }
        }
        self.stack.clear();
        Ok(None)
    }
}

/// The first position after the directory `name`, which sorts as `name/`; `0` is the byte after `/`.
fn after_directory(name: &[u8]) -> Vec<u8> {
    [name, b"0"].concat()
}
