//! Carries out a merge's decisions in a draft of the target.
//!
//! All removals come first, so that a file which moves or is replaced finds its number free.

use std::collections::HashMap;

use super::Side;
use super::decide::{Decisions, SOURCE, TARGET};
use crate::diff::compare::Item;
use crate::edit::Batch;
use crate::{Files, Ino, Result, SetInode, Tree};

impl Decisions<'_> {
    pub fn apply(&self, draft: &Files) -> Result<()> {
        self.remove(draft)?;
        self.add(draft)
    }

    /// Whether both sides have a folder at a place. Then the target's stays.
    fn is_shared_folder(&self, index: usize) -> bool {
        self.places[index].directory(SOURCE).and(self.places[index].directory(TARGET)).is_some()
    }

    fn remove(&self, draft: &Files) -> Result<()> {
        let mut batch = Batch::new(draft);
        for (index, place) in self.places.iter().enumerate().rev() {
            if self.sides[index] == Side::Source
                && !self.is_shared_folder(index)
                && let Some(node) = place.nodes[TARGET]
                && let Some(directory) = self.places[place.parent].directory(TARGET)
            {
                batch.edit()?.remove(directory, place.name(), node.is_directory())?;
            }
        }
        batch.finish()
    }

    fn add(&self, draft: &Files) -> Result<()> {
        let (source, left) = (self.trees[SOURCE], draft.tree()?);
        let mut batch = Batch::new(draft);
        // The result's inode at each place, and for each of the source's inodes with several names.
        let mut inos: Vec<Ino> = Vec::with_capacity(self.places.len());
        let mut linked: HashMap<Ino, Ino> = HashMap::new();
        for (index, place) in self.places.iter().enumerate() {
            let mut ino = place.nodes[TARGET].map_or(Ino::ROOT, |node| node.ino);
            let taken = place.nodes[SOURCE].filter(|_| self.sides[index] == Side::Source);
            match Item::at(source, taken)? {
                None => {}
                Some(item) if self.is_shared_folder(index) => {
                    let implicit = Some(item.inode.implicit);
                    batch.edit()?.set(ino, &SetInode { implicit, ..SetInode::default() })?;
                    let edit = batch.copy_attributes(&item, ino)?;
                    edit.set_object_metadata(ino, item.marker()?.as_deref())?;
                }
                Some(item) => {
                    let (directory, name) = (inos[place.parent], place.name());
                    let has_other_names = !item.inode.is_directory() && item.inode.links > 1;
                    let present = match linked.get(&item.ino) {
                        None if has_other_names => is_kept(&item, &left)?.then_some(item.ino),
                        known => known.copied(),
                    };
                    ino = match present {
                        Some(ino) => batch.edit()?.link(ino, directory, name).map(|_| ino)?,
                        None => batch.graft(&item, directory, name)?,
                    };
                    if has_other_names {
                        linked.insert(item.ino, ino);
                    }
                }
            }
            inos.push(ino);
        }
        batch.finish()
    }
}

/// Whether the target keeps this very file, under a path that it has in the source too. A file
/// that each side has given another name must not become one with two.
fn is_kept(item: &Item, left: &Tree) -> Result<bool> {
    let Some(inode) = left.find_inode(item.ino)? else { return Ok(false) };
    let paths = left.paths(item.ino)?;
    Ok(item.is_untouched(&Item { tree: left, ino: item.ino, inode })?
        && item.tree.paths(item.ino)?.iter().any(|path| paths.contains(path)))
}
