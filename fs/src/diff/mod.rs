//! What differs between two trees of a volume, by path. It costs what changed.

mod binary;
pub(crate) mod compare;
mod patch;
mod select;
pub(crate) mod walk;

use std::collections::{HashMap, HashSet};

use self::compare::{Item, both};
pub use self::patch::Lines;
pub use self::select::Selection;
pub use self::walk::Node;
use self::walk::{Place, Trail, walk};
use crate::{Ino, Result, SAVED_STATE, Tree, path};

/// A path, and what a tree has there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located {
    /// From the root, with no leading `/`.
    pub path: Vec<u8>,
    /// What it names.
    pub node: Node,
}

/// Something that was added (no `old`), removed (no `new`), changed, or renamed (two paths).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// What the old tree has.
    pub old: Option<Located>,
    /// What the new tree has.
    pub new: Option<Located>,
    /// False for a rename and nothing more.
    pub is_modified: bool,
    /// Whether other changes tell of it: a file that only moved with its folder, or a folder that
    /// came or went with its files.
    pub is_implied: bool,
}

impl Change {
    /// The new side, or else the old.
    pub fn subject(&self) -> &Located {
        self.new.as_ref().or(self.old.as_ref()).expect("a change has at least one side")
    }

    /// The path that it had, if it was renamed.
    pub fn renamed_from(&self) -> Option<&[u8]> {
        let (old, new) = self.old.as_ref().zip(self.new.as_ref())?;
        (old.path != new.path).then_some(&old.path)
    }
}

/// The differences between two trees.
pub struct Diff {
    /// The tree before.
    pub old: Tree,
    /// The tree after.
    pub new: Tree,
    /// In the order of their paths.
    pub changes: Vec<Change>,
    /// How many more files differ in `.git` or under the cover of a `.gitignore`.
    pub ignored: u64,
    /// Whether the machine differs.
    pub machine: bool,
}

impl Diff {
    /// Compares two trees of one volume. With `all`, nothing counts as ignored.
    pub fn new(old: &Tree, new: &Tree, selection: &Selection, all: bool) -> Result<Self> {
        let places = changed_places(old, new)?;
        let machine = selection.has_machine() && machine_differs(old, new)?;
        Ok(Self { machine, ..Self::of_places(old, new, &places, &selection.of(&places), all)? })
    }

    /// The differences at the places that are `wanted`.
    pub(crate) fn of_places(
        old: &Tree,
        new: &Tree,
        places: &[Place<2>],
        wanted: &[bool],
        all: bool,
    ) -> Result<Self> {
        let ignored = if all { Vec::new() } else { select::ignored([old, new], places)? };
        let (old, new) = (old.clone(), new.clone());
        let mut diff = Self { old, new, changes: Vec::new(), ignored: 0, machine: false };
        for (index, place) in places.iter().enumerate().filter(|(index, _)| wanted[*index]) {
            let [old, new] = place.nodes;
            if diff.is_same(old, new)? {
                continue;
            }
            if ignored.get(index) == Some(&true) {
                diff.ignored += u64::from(place.nodes.iter().flatten().any(|n| !n.is_directory()));
            } else if old.map(Node::is_directory) == new.map(Node::is_directory) {
                diff.push(place, old, new)?;
            } else {
                diff.push(place, old, None)?;
                diff.push(place, None, new)?;
            }
        }
        diff.pair_renames()?;
        Ok(diff)
    }

    fn is_same(&self, old: Option<Node>, new: Option<Node>) -> Result<bool> {
        let Some((old, new)) = old.zip(new) else { return Ok(old == new) };
        Item::new(&self.old, old.ino)?.is_same(&Item::new(&self.new, new.ino)?)
    }

    fn push(&mut self, place: &Place<2>, old: Option<Node>, new: Option<Node>) -> Result<()> {
        let is_implied = match (old, new) {
            (None, None) => return Ok(()),
            (Some(node), None) => node.is_directory() && !self.old.is_empty(node.ino)?,
            (None, Some(node)) => node.is_directory() && !self.new.is_empty(node.ino)?,
            _ => false,
        };
        let [old, new] =
            [old, new].map(|node| Some(Located { node: node?, path: place.path.clone() }));
        self.changes.push(Change { old, new, is_modified: true, is_implied });
        Ok(())
    }

    /// Makes one change of each removal and addition that have the same inode.
    fn pair_renames(&mut self) -> Result<()> {
        let mut removed: HashMap<Ino, usize> = (self.changes.iter().enumerate())
            .filter(|(_, change)| change.new.is_none())
            .map(|(index, change)| (change.subject().node.ino, index))
            .collect();
        let mut moved_folders = HashSet::new();
        for index in 0..self.changes.len() {
            let Change { old: None, new: Some(new), .. } = &self.changes[index] else { continue };
            let Some(from) = removed.remove(&new.node.ino) else { continue };
            let new = new.clone();
            let Some(old) = self.changes[from].old.take() else { continue };
            let is_modified = !self.is_same(Some(old.node), Some(new.node))?;
            let ((from, old_name), (to, name)) = (path::split(&old.path), path::split(&new.path));
            let is_carried =
                old_name == name && moved_folders.contains(&(from.to_vec(), to.to_vec()));
            if new.node.is_directory() {
                moved_folders.insert((old.path.clone(), new.path.clone()));
            }
            let is_implied = is_carried && !is_modified;
            self.changes[index] =
                Change { old: Some(old), new: Some(new), is_modified, is_implied };
        }
        self.changes.retain(|change| change.old.is_some() || change.new.is_some());
        Ok(())
    }
}

/// Whether anything has touched a file of the machine. It reads no data: a disk can be large.
///
/// The loss of its saved state alone does not count, since a merge brings that about.
pub(crate) fn machine_differs(old: &Tree, new: &Tree) -> Result<bool> {
    let mut places = walk([old, new], [Some(Node::directory(Ino::MACHINE)); 2], None)?;
    places.retain(|place| !SAVED_STATE.contains(&&place.path[..]));
    any_touched(old, new, &places)
}

/// Whether anything has touched a file of the user's.
pub(crate) fn files_differ(old: &Tree, new: &Tree) -> Result<bool> {
    any_touched(old, new, &changed_places(old, new)?)
}

fn changed_places(old: &Tree, new: &Tree) -> Result<Vec<Place<2>>> {
    walk([old, new], [Some(Node::directory(Ino::ROOT)); 2], Some(&Trail::new(old, new)?))
}

fn any_touched(old: &Tree, new: &Tree, places: &[Place<2>]) -> Result<bool> {
    for place in places {
        let (old, new) = (Item::at(old, place.nodes[0])?, Item::at(new, place.nodes[1])?);
        if !both(old.as_ref(), new.as_ref(), Item::is_untouched)? {
            return Ok(true);
        }
    }
    Ok(false)
}
