//! Carries out a merge's decisions in a draft of the target.
//!
//! All removals come first, so that a file which moves or is replaced finds its number free.

use std::collections::HashMap;

use ramet_store::MAX_EXTENT_BYTES;

use crate::diff::compare::Item;
use crate::diff::effect::{Choice, Effect, SOURCE, TARGET};
use crate::edit::Batch;
use crate::{Files, Ino, NewInode, Result, SetInode, Tree};

impl Effect {
    /// Returns the result's inode at each place.
    pub(super) fn apply(&self, draft: &Files) -> Result<Vec<Ino>> {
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
            if self.choices[index] != Choice::Target
                && !self.is_shared_folder(index)
                && let Some(node) = place.nodes[TARGET]
                && let Some(directory) = self.places[place.parent].directory(TARGET)
            {
                batch.edit()?.remove(directory, place.name(), node.is_directory())?;
            }
        }
        batch.finish()
    }

    fn add(&self, draft: &Files) -> Result<Vec<Ino>> {
        let (source, left) = (&self.trees[SOURCE], draft.tree()?);
        let mut batch = Batch::new(draft);
        // The result's inode at each place, and for each of the source's inodes with several names.
        let mut inos: Vec<Ino> = Vec::with_capacity(self.places.len());
        let mut linked: HashMap<Ino, Ino> = HashMap::new();
        for (index, place) in self.places.iter().enumerate() {
            let mut ino = place.nodes[TARGET].map_or(Ino::ROOT, |node| node.ino);
            if let Choice::Written { bytes, .. } = &self.choices[index] {
                let file = NewInode::file(0o644);
                ino = batch.edit()?.create(inos[place.parent], place.name(), file)?.0;
                for (at, part) in
                    (0..).step_by(MAX_EXTENT_BYTES).zip(bytes.chunks(MAX_EXTENT_BYTES))
                {
                    batch.edit()?.write(ino, at, part)?;
                }
                if let Some(like) = self.result_item(index)? {
                    batch.copy_attributes(&like, ino)?;
                }
            }
            let taken = place.nodes[SOURCE].filter(|_| self.choices[index] == Choice::Source);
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
        batch.finish().map(|()| inos)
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
