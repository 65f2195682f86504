//! The model: every tree that any host has made, and the one that it was made from.
//!
//! A tree carries its number in a file, so whatever a host shows can be compared with the model.

use std::collections::BTreeMap;

use fastrand::Rng;
use ramet_fs::{Edit, Files, Ino, NewInode, Result, Tree};

const NUMBER_FILE: &[u8] = b"version";

type Content = BTreeMap<Vec<u8>, Vec<u8>>;

/// Version zero is the empty tree.
pub(super) struct Versions(Vec<(usize, Content)>);

/// A change to one file.
pub(super) enum Change {
    Write {
        offset: usize,
        bytes: Vec<u8>,
    },
    /// Shares the extents of the same file in another tree, if that has it.
    Copy(Tree, usize),
    Remove,
}

impl Change {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut bytes = vec![rng.u8(1..); 1 << rng.u32(2..15)];
        if rng.bool() {
            rng.fill(&mut bytes);
        }
        match rng.u8(..8) {
            0 => Self::Remove,
            _ => Self::Write { offset: rng.usize(..2) * rng.usize(..9000), bytes },
        }
    }
}

pub(super) fn version_of(tree: &Tree) -> Result<usize> {
    let Some(entry) = tree.lookup(Ino::ROOT, NUMBER_FILE)? else { return Ok(0) };
    let bytes = tree.read(entry.ino, 0, 8)?;
    Ok(bytes.try_into().map_or(usize::MAX, usize::from_le_bytes))
}

fn open(edit: &mut Edit, name: &[u8]) -> Result<Ino> {
    match edit.tree().lookup(Ino::ROOT, name)? {
        Some(entry) => Ok(entry.ino),
        None => Ok(edit.create(Ino::ROOT, name, NewInode::file(0o644))?.0),
    }
}

impl Default for Versions {
    fn default() -> Self {
        Self(vec![(0, Content::new())])
    }
}

impl Versions {
    /// Numbers the tree that `change` makes of version `parent`.
    pub fn add(&mut self, parent: usize, name: &[u8], change: &Change) -> usize {
        let (number, mut content) = (self.0.len(), self.0[parent].1.clone());
        match change {
            Change::Write { offset, bytes } => {
                let file = content.entry(name.into()).or_default();
                file.resize(file.len().max(offset + bytes.len()), 0);
                file[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Change::Copy(_, source) => {
                content.extend(self.0[*source].1.get(name).map(|file| (name.into(), file.clone())))
            }
            Change::Remove => drop(content.remove(name)),
        }
        content.insert(NUMBER_FILE.into(), number.to_le_bytes().into());
        self.0.push((parent, content));
        number
    }

    /// Whether `later` is `earlier`, or was made from it.
    pub fn follows(&self, mut later: usize, earlier: usize) -> bool {
        while later > earlier {
            later = self.0[later].0;
        }
        later == earlier
    }

    pub fn is(&self, number: usize, content: &Content) -> bool {
        self.0.get(number).is_some_and(|(_, expected)| expected == content)
    }
}

/// Makes a change in one edit. `number` is given the present version, and names the new one.
pub(super) fn perform(
    files: &Files,
    name: &[u8],
    change: &Change,
    number: impl FnOnce(usize) -> usize,
) -> Result<usize> {
    files.edit(|edit| {
        let number = number(version_of(&edit.tree())?);
        match change {
            Change::Write { offset, bytes } => {
                let ino = open(edit, name)?;
                edit.write(ino, *offset as u64, bytes)?;
            }
            Change::Copy(source, _) => {
                if let Some(entry) = source.lookup(Ino::ROOT, name)? {
                    let ino = open(edit, name)?;
                    edit.truncate(ino, 0)?;
                    edit.copy(source, entry.ino, 0..source.inode(entry.ino)?.size, ino, 0)?;
                }
            }
            Change::Remove if edit.tree().lookup(Ino::ROOT, name)?.is_none() => {}
            Change::Remove => edit.unlink(Ino::ROOT, name)?,
        }
        let ino = open(edit, NUMBER_FILE)?;
        edit.write(ino, 0, &number.to_le_bytes()).map(|()| number)
    })
}

/// Reads a whole tree.
pub(super) fn content_of(tree: &Tree) -> Result<Content> {
    let file = |entry: Result<ramet_fs::Entry>| {
        let entry = entry?;
        Ok((entry.name, tree.read(entry.ino, 0, usize::MAX)?))
    };
    tree.entries(Ino::ROOT, b"").map(file).collect()
}
