//! What differs between two versions of a machine. Its memory is no part of that.

use std::collections::BTreeMap;

use super::effect::{Choice, Effect, SOURCE, TARGET};
use super::{Group, Selection};
use crate::disk::{ROOT_DISK, RootChange, RootDisk};
use crate::{Ino, Result, SAVED_MEMORY, SAVED_STATE, Tree, Version, path};

/// The differences between two machines that outlast a cold boot.
#[derive(Default)]
pub struct MachineDiff {
    /// Its settings, its kernel, or a root disk that cannot be looked into: each with its new version.
    pub parts: Vec<(Vec<u8>, Option<Version>)>,
    /// The files of its root disk.
    pub files: Vec<RootChange>,
}

impl MachineDiff {
    pub(crate) fn new(old: &Tree, new: &Tree) -> Result<Self> {
        let effect = Effect::of_replacing(old, new, Ino::MACHINE, &Selection::default())?;
        let mut diff = Self::default();
        for index in effect.children(0).filter(|index| effect.choices[*index] == Choice::Source) {
            let name = effect.places[index].name();
            if name == SAVED_MEMORY || SAVED_STATE.contains(&name) {
                continue;
            }
            let inside = || {
                let [old, new] = [(TARGET, old), (SOURCE, new)].map(|(side, tree)| {
                    effect.places[index].nodes[side].map(|_| RootDisk::open(tree)).transpose()
                });
                RootDisk::changes(old?.as_ref(), new?.as_ref())
            };
            match (name == ROOT_DISK).then(inside) {
                Some(Ok(files)) => diff.files = files,
                _ if effect.is_same(index, TARGET, SOURCE)? => {}
                _ => {
                    let version = effect.item(index, SOURCE)?.map(|item| item.inode.version);
                    diff.parts.push((name.into(), version));
                }
            }
        }
        Ok(diff)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.files.is_empty()
    }

    /// The files of the root disk: each by itself with `all`, else by top folder where there are more than a few.
    pub fn groups(&self, all: bool) -> Vec<Group> {
        const FEW: usize = 3;
        let mut by_top: BTreeMap<&[u8], Vec<Group>> = BTreeMap::new();
        for RootChange { path, is_folder, size, .. } in &self.files {
            let (files, is_folder) = (u64::from(!is_folder), *is_folder);
            let group = Group { path: path.clone(), is_folder, files, bytes: *size };
            by_top.entry(path::names(path).next().unwrap_or_default()).or_default().push(group);
        }
        let sum = |(top, each): (&[u8], Vec<Group>)| match each.len() {
            count if all || count <= FEW => each,
            _ => vec![Group {
                path: top.into(),
                is_folder: true,
                files: each.iter().map(|group| group.files).sum(),
                bytes: each.iter().fold(0, |sum, group| sum.saturating_add(group.bytes)),
            }],
        };
        by_top.into_iter().flat_map(sum).collect()
    }
}

/// Whether anything has touched a file of the machine, its memory included. It reads no data.
///
/// The loss of its saved state alone does not count, since a merge brings that about.
pub(crate) fn machine_is_touched(old: &Tree, new: &Tree) -> Result<bool> {
    let effect = Effect::of_replacing(old, new, Ino::MACHINE, &Selection::default())?;
    Ok(effect.children(0).any(|index| {
        effect.choices[index] == Choice::Source
            && !SAVED_STATE.contains(&effect.places[index].name())
    }))
}
