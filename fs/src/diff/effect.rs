//! What would become of a tree, path by path. A review describes it, and a promote carries it out.
//!
//! A plain diff is the effect of giving the old tree all of the new one's versions.

use std::ops::Range;
use std::sync::Arc;

use super::compare::{Item, both};
use super::walk::{Place, Trail, walk};
use super::{Group, Node, Selection};
use crate::git::Part;
use crate::{Ino, Kind, Result, Tree, bucket};

pub(crate) const BASE: usize = 0;
pub(crate) const SOURCE: usize = 1;
pub(crate) const TARGET: usize = 2;

/// What the target gets at one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    /// It keeps what it has.
    Target,
    /// What the source has, which may be nothing.
    Source,
    /// Nothing, though both may have something.
    Nothing,
    /// A file that neither has.
    Written {
        bytes: Arc<[u8]>,
        /// The tree whose file gives the mode, the owner and the extended attributes.
        like: usize,
    },
}

/// The paths at which three trees may differ, and what the target gets at each.
pub(crate) struct Effect {
    pub trees: [Tree; 3],
    pub places: Vec<Place<3>>,
    pub choices: Vec<Choice>,
    /// Whether the filters let each place through.
    pub selected: Vec<bool>,
    pub parts: Vec<Part>,
    /// Where the places beneath each one end.
    ends: Vec<usize>,
}

impl Effect {
    /// One that changes nothing yet. `trees` are base, source and target.
    pub fn new(
        trees: [&Tree; 3],
        root: Ino,
        selection: &Selection,
        companion: fn(&[u8]) -> Option<&[u8]>,
    ) -> Result<Self> {
        // A machine has a few large files, so it is cheaper to list them than to find what changed.
        let trail = (root == Ino::ROOT).then(|| Trail::new(trees[BASE], &trees[1..], companion));
        let places = walk(trees, [Some(Node::directory(root)); 3], trail.transpose()?.as_ref())?;
        let mut ends: Vec<usize> = (1..=places.len()).collect();
        for (index, place) in places.iter().enumerate().rev() {
            ends[place.parent] = ends[place.parent].max(ends[index]);
        }
        let mut parts = vec![Part::Outside];
        for place in &places[1..] {
            let kinds = || place.nodes.iter().flatten().map(|node| node.kind);
            let odd = kinds().find(|kind| !matches!(kind, Kind::File | Kind::Directory));
            // What is a folder on one side only is neither plain data nor a plain folder.
            let is_mixed = kinds().any(|kind| Some(kind) != kinds().next());
            let kind = odd.or(is_mixed.then_some(Kind::Symlink)).or(kinds().next());
            parts.push(parts[place.parent].of_entry(place.name(), kind.unwrap_or(Kind::File)));
        }
        Ok(Self {
            trees: trees.map(Tree::clone),
            choices: vec![Choice::Target; places.len()],
            selected: selection.of(&places),
            places,
            parts,
            ends,
        })
    }

    /// Gives `old` the versions of `new`.
    pub fn of_replacing(old: &Tree, new: &Tree, root: Ino, selection: &Selection) -> Result<Self> {
        let mut effect = Self::new([old, new, old], root, selection, |_| None)?;
        for index in 0..effect.places.len() {
            if effect.selected[index] && effect.is_touched(index, SOURCE)? {
                effect.choices[index] = Choice::Source;
            }
        }
        Ok(effect)
    }

    pub fn path(&self, index: usize) -> Vec<u8> {
        self.places[index].path_from(&self.places, 0)
    }

    /// A place and all beneath it.
    pub fn span(&self, index: usize) -> Range<usize> {
        index..self.ends[index]
    }

    /// The places directly in a folder.
    pub fn children(&self, folder: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(folder + 1), |index| self.ends.get(*index).copied())
            .take_while(move |index| *index < self.ends[folder])
    }

    pub fn item(&self, index: usize, tree: usize) -> Result<Option<Item<'_>>> {
        Item::at(&self.trees[tree], self.places[index].nodes[tree])
    }

    /// Whether one side has done anything to a path itself, if only to set its time.
    pub fn is_touched(&self, index: usize, side: usize) -> Result<bool> {
        let nodes = self.places[index].nodes;
        if nodes[BASE].is_none() || nodes[side].is_none() {
            return Ok(nodes[BASE] != nodes[side]);
        }
        Ok(!both(
            self.item(index, BASE)?.as_ref(),
            self.item(index, side)?.as_ref(),
            Item::is_untouched,
        )?)
    }

    /// Whether a user would see no difference between two trees at a path itself.
    pub fn is_same(&self, index: usize, one: usize, other: usize) -> Result<bool> {
        both(self.item(index, one)?.as_ref(), self.item(index, other)?.as_ref(), |a, b| {
            Ok(a.is_same(b)? && bucket::headers_of(a)? == bucket::headers_of(b)?)
        })
    }

    pub fn changes_nothing(&self) -> bool {
        self.choices.iter().all(|choice| *choice == Choice::Target)
    }

    /// What the target gets at a place. A written file has no number yet.
    pub fn result(&self, index: usize) -> Option<Node> {
        match self.choices[index] {
            Choice::Target => self.places[index].nodes[TARGET],
            Choice::Source => self.places[index].nodes[SOURCE],
            Choice::Nothing => None,
            Choice::Written { .. } => Some(Node { ino: Ino(0), kind: Kind::File }),
        }
    }

    /// What gives the result at a place its attributes and, unless it is written, its content.
    pub fn result_item(&self, index: usize) -> Result<Option<Item<'_>>> {
        match self.choices[index] {
            Choice::Target => self.item(index, TARGET),
            Choice::Source => self.item(index, SOURCE),
            Choice::Nothing => Ok(None),
            Choice::Written { like, .. } => self.item(index, like),
        }
    }

    /// The start of the regular file that the target gets at a place.
    pub fn result_bytes(&self, index: usize, limit: usize) -> Result<Option<Vec<u8>>> {
        if let Choice::Written { bytes, .. } = &self.choices[index] {
            return Ok(Some(bytes.to_vec()));
        }
        let file = self.result_item(index)?.filter(|item| item.inode.kind == Kind::File);
        file.map(|file| file.tree.read(file.ino, 0, limit)).transpose()
    }

    /// The source's changes that the filters hold back, each under the highest path that is left out whole.
    pub fn left_out(&self) -> Result<Vec<Group>> {
        let mut has_selected = self.selected.clone();
        for (index, place) in self.places.iter().enumerate().rev() {
            has_selected[place.parent] |= has_selected[index];
        }
        let (mut groups, mut top) = (Vec::new(), 1);
        while top < self.places.len() {
            if has_selected[top] {
                top += 1;
                continue;
            }
            let mut group = None;
            for index in self.span(top) {
                if self.is_touched(index, SOURCE)?
                    && !self.is_same(index, BASE, SOURCE)?
                    && !self.is_same(index, TARGET, SOURCE)?
                {
                    let size = self.item(index, SOURCE)?.map_or(0, |item| item.inode.size);
                    self.count(group.get_or_insert_with(|| self.group(top)), index, size);
                }
            }
            groups.extend(group);
            top = self.ends[top];
        }
        Ok(groups)
    }

    /// An empty group at a place.
    pub fn group(&self, index: usize) -> Group {
        let is_folder = (0..3).any(|tree| self.places[index].directory(tree).is_some());
        Group { path: self.path(index), is_folder, files: 0, bytes: 0 }
    }

    /// Counts a place in a group, unless it is only a folder.
    pub fn count(&self, group: &mut Group, index: usize, size: u64) {
        let mut nodes = self.places[index].nodes.into_iter().chain([self.result(index)]).flatten();
        if nodes.any(|node| !node.is_directory()) {
            (group.files, group.bytes) = (group.files + 1, group.bytes.saturating_add(size));
        }
    }
}
