//! A tree of files as plainly as it can be held: a map from each path to all that is there.

use std::collections::BTreeMap;
use std::rc::Rc;

use ramet_fs::{Kind, Rename};

use crate::op::{Bytes, Change};

/// The mode that the workload gives all that it makes, but links.
pub(crate) const FIRST_MODE: u16 = 0o644;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub kind: Kind,
    pub mode: u16,
    /// A file's content, or a link's target.
    pub data: Bytes,
    pub xattrs: BTreeMap<String, Bytes>,
}

/// Hard links are paths with the same number. The root is not listed.
#[derive(Clone, Default)]
pub(crate) struct Tree(pub BTreeMap<String, (u64, Node)>);

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

pub(super) fn is_below(path: &str, directory: &str) -> bool {
    path.strip_prefix(directory).is_some_and(|rest| rest.starts_with('/'))
}

impl Tree {
    fn kind(&self, path: &str) -> Option<Kind> {
        if path.is_empty() { Some(Kind::Directory) } else { Some(self.0.get(path)?.1.kind) }
    }

    fn has_parent(&self, path: &str) -> bool {
        path.rsplit_once('/').is_some_and(|(parent, _)| self.kind(parent) == Some(Kind::Directory))
    }

    fn add(&mut self, path: &str, entry: (u64, Node)) -> Option<()> {
        require(self.has_parent(path) && self.0.insert(path.into(), entry).is_none())
    }

    fn create(&mut self, path: &str, kind: Kind, mode: u16, data: Bytes) -> Option<()> {
        let number = self.0.values().map(|(number, _)| number + 1).max().unwrap_or(0);
        self.add(path, (number, Node { kind, mode, data, xattrs: BTreeMap::new() }))
    }

    fn remove(&mut self, path: &str, is_directory: bool) -> Option<()> {
        require(!self.0.keys().any(|other| is_below(other, path)))?;
        require((self.0.remove(path)?.1.kind == Kind::Directory) == is_directory)
    }

    /// Takes out a path and all below it, with the path cut off the front of each.
    fn take(&mut self, path: &str) -> Vec<(String, (u64, Node))> {
        let taken = self.0.extract_if(.., |other, _| other == path || is_below(other, path));
        taken.map(|(other, entry)| (other[path.len()..].to_owned(), entry)).collect()
    }

    fn rename(&mut self, from: &str, to: &str, how: Rename) -> Option<()> {
        let (number, is_directory) = (self.0.get(from)?.0, self.kind(from)? == Kind::Directory);
        require(self.has_parent(to) && !is_below(to, from))?;
        match (self.0.get(to), how) {
            (None, Rename::Exchange) | (Some(_), Rename::NoReplace) => return None,
            (Some((other, _)), _) if *other == number => return Some(()),
            (Some(_), Rename::Exchange) => require(!is_below(from, to))?,
            (Some(_), Rename::Replace) => self.remove(to, is_directory)?,
            (None, _) => {}
        }
        for (taken, place) in [(self.take(from), to), (self.take(to), from)] {
            self.0.extend(taken.into_iter().map(|(rest, entry)| (format!("{place}{rest}"), entry)));
        }
        Some(())
    }

    /// Changes a node under each of its names.
    fn update(&mut self, path: &str, change: impl FnOnce(&mut Node) -> Option<()>) -> Option<()> {
        let (number, mut node) = self.0.get(path)?.clone();
        change(&mut node)?;
        let names = self.0.values_mut().filter(|(other, _)| *other == number);
        names.for_each(|(_, other)| *other = node.clone());
        Some(())
    }

    fn update_data(&mut self, path: &str, change: impl FnOnce(&mut Vec<u8>)) -> Option<()> {
        self.update(path, |node| {
            require(node.kind == Kind::File).map(|()| change(Rc::make_mut(&mut node.data.0)))
        })
    }

    /// `None` is a refusal, after which the tree is of no use.
    pub fn apply(&mut self, change: &Change) -> Option<()> {
        match change {
            Change::Create { path, kind } => self.create(path, *kind, FIRST_MODE, Bytes::default()),
            Change::Symlink { path, target } => {
                self.create(path, Kind::Symlink, 0o777, target.clone())
            }
            Change::Link { from, to } => {
                require(self.kind(from)? != Kind::Directory)?;
                self.add(to, self.0.get(from)?.clone())
            }
            Change::Remove { path, is_directory } => self.remove(path, *is_directory),
            Change::Rename { from, to, how } => self.rename(from, to, *how),
            Change::Write { path, offset, data } | Change::Copy { path, offset, data, .. } => self
                .update_data(path, |bytes| {
                    bytes.resize(bytes.len().max(offset + data.len()), 0);
                    bytes[*offset..][..data.len()].copy_from_slice(data);
                }),
            Change::Truncate { path, size } => {
                self.update_data(path, |bytes| bytes.resize(*size, 0))
            }
            Change::Punch { path, offset, len } => self.update_data(path, |bytes| {
                bytes.iter_mut().skip(*offset).take(*len).for_each(|byte| *byte = 0);
            }),
            Change::Publish { data, path } => {
                if self.0.contains_key(path) {
                    self.remove(path, false)?;
                }
                self.create(path, Kind::File, FIRST_MODE, data.clone())
            }
            Change::Chmod { path, mode } => self.update(path, |node| {
                node.mode = *mode;
                Some(())
            }),
            Change::Xattr { path, name, value } => self.update(path, |node| match value {
                Some(value) => {
                    node.xattrs.insert(name.clone(), value.clone());
                    Some(())
                }
                None => node.xattrs.remove(name).map(drop),
            }),
        }
    }

    /// How `found` differs, if it does. The numbers may differ, but not which paths share one.
    pub fn difference(&self, found: &Self) -> Option<String> {
        let (mut ours, mut theirs) = (BTreeMap::new(), BTreeMap::new());
        for (path, (number, node)) in &self.0 {
            let Some((other_number, other)) = found.0.get(path) else {
                return Some(format!("{path} is missing"));
            };
            if node != other {
                return Some(format!("{path} is {other:?}, not {node:?}"));
            }
            if ours.entry(number).or_insert(path) != theirs.entry(other_number).or_insert(path) {
                return Some(format!("{path} is linked to the wrong paths"));
            }
        }
        found
            .0
            .keys()
            .find(|path| !self.0.contains_key(*path))
            .map(|path| format!("{path} is extra"))
    }
}
