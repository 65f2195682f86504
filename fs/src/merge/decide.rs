//! The rules of a merge: for each path, whose version it gets.

use std::cell::RefCell;
use std::collections::HashMap;

use super::{Conflict, Reason, Side};
use crate::diff::compare::{Item, both};
use crate::diff::walk::{Place, Trail, walk};
use crate::diff::{Diff, Node, Selection};
use crate::{Ino, Kind, Result, Tree, Version};

pub(super) const BASE: usize = 0;
pub(super) const SOURCE: usize = 1;
pub(super) const TARGET: usize = 2;

/// What a folder's entries ask of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Contents {
    Nothing,
    /// Only what the merge was told to leave alone.
    Unselected,
    Selected,
}

/// Whether two versions of files have the same bytes, for each pair that has been compared.
#[derive(Default)]
pub(super) struct Compared(RefCell<HashMap<(Version, Version), bool>>);

impl Compared {
    fn has_same_content(&self, a: &Item, b: &Item) -> Result<bool> {
        if a.inode.kind != Kind::File || b.inode.kind != Kind::File {
            return a.has_same_content(b);
        }
        let (mut known, pair) = (self.0.borrow_mut(), (a.inode.version, b.inode.version));
        let is_same = known.get(&pair).map_or_else(|| a.has_same_content(b), |same| Ok(*same))?;
        known.insert(pair, is_same);
        Ok(is_same)
    }
}

/// The paths beneath one root that the source may have changed, each with the side that it takes.
pub(super) struct Decisions<'a> {
    pub trees: [&'a Tree; 3],
    pub places: Vec<Place<3>>,
    pub sides: Vec<Side>,
    pub conflicts: Vec<Conflict>,
    prefer: Option<Side>,
    compared: &'a Compared,
}

impl<'a> Decisions<'a> {
    /// `trees` are base, source and target.
    pub fn new(
        trees: [&'a Tree; 3],
        root: Ino,
        selection: &Selection,
        prefer: Option<Side>,
        compared: &'a Compared,
    ) -> Result<Self> {
        // A machine has a few large files, so it is cheaper to list them than to find what changed.
        let trail = (root == Ino::ROOT).then(|| Trail::new(trees[BASE], trees[SOURCE]));
        let tops = [Some(Node::directory(root)); 3];
        let places = walk(trees, tops, trail.transpose()?.as_ref())?;
        let sides = vec![Side::Target; places.len()];
        let mut decisions = Self { trees, places, sides, conflicts: Vec::new(), prefer, compared };
        decisions.decide_all(selection)?;
        decisions.conflicts.reverse();
        Ok(decisions)
    }

    /// What the result has at a place.
    pub fn result(&self, index: usize) -> Option<Node> {
        self.places[index].nodes[if self.sides[index] == Side::Source { SOURCE } else { TARGET }]
    }

    /// What the merge would do to the target.
    pub fn preview(self, all: bool) -> Result<Diff> {
        let taken: Vec<bool> = self.sides.iter().map(|side| *side == Side::Source).collect();
        let narrow = |Place { parent, path, nodes }: Place<3>| Place {
            parent,
            path,
            nodes: [nodes[TARGET], nodes[SOURCE]],
        };
        let places: Vec<Place<2>> = self.places.into_iter().map(narrow).collect();
        Diff::of_places(self.trees[TARGET], self.trees[SOURCE], &places, &taken, all)
    }

    fn decide_all(&mut self, selection: &Selection) -> Result<()> {
        let selected = selection.of(&self.places);
        let mut contents = vec![Contents::Nothing; self.places.len()];
        for index in (0..self.places.len()).rev() {
            let verdict = if selected[index] { self.judge(index)? } else { Ok(Side::Target) };
            let reason = verdict.err();
            self.sides[index] = verdict.unwrap_or(self.prefer.unwrap_or(Side::Target));
            let is_directory = self.result(index).is_some_and(Node::is_directory);
            let mut offers = match self.result(index) {
                Some(_) if selected[index] => Contents::Selected,
                Some(_) => Contents::Unselected,
                None => Contents::Nothing,
            };
            let clash = match contents[index] {
                Contents::Nothing => None,
                _ if is_directory => None,
                contents => self.make_room(index, contents)?,
            };
            offers = offers.max(contents[index]);
            if let Some(reason) = reason.or(clash) {
                self.conflicts.push(Conflict { path: self.places[index].path.clone(), reason });
                // One open conflict is not reported again for each folder above it.
                if self.prefer.is_none() {
                    offers = Contents::Nothing;
                }
            }
            let parent = self.places[index].parent;
            contents[parent] = contents[parent].max(offers);
        }
        // Where a file wins against a folder, the side that has the file has nothing beneath it.
        for index in 1..self.places.len() {
            let parent = self.places[index].parent;
            if !self.result(parent).is_some_and(Node::is_directory) {
                self.sides[index] = self.sides[parent];
            }
        }
        Ok(())
    }

    /// Decides one path by itself, without regard to what is beneath it.
    fn judge(&self, index: usize) -> Result<Result<Side, Reason>> {
        let nodes = self.places[index].nodes;
        if let [None, source, None] = nodes {
            return Ok(Ok(if source.is_some() { Side::Source } else { Side::Target }));
        }
        let item = |tree: usize| Item::at(self.trees[tree], nodes[tree]);
        let (base, source, target) = (item(BASE)?, item(SOURCE)?, item(TARGET)?);
        let (base, source, target) = (base.as_ref(), source.as_ref(), target.as_ref());
        // The first round reads no data, and lets a new time through, which build tools go by.
        for reads in [false, true] {
            let is_unchanged = |a: &Item, b: &Item| match reads {
                false => a.is_untouched(b),
                true => Ok(a.has_same_attributes(b)? && self.compared.has_same_content(a, b)?),
            };
            if both(base, source, is_unchanged)? {
                return Ok(Ok(Side::Target));
            }
            if both(base, target, is_unchanged)? {
                return Ok(Ok(Side::Source));
            }
        }
        let (source, target) = match (source, target) {
            (Some(source), Some(target)) => (source, target),
            (None, None) => return Ok(Ok(Side::Target)),
            (None, _) => return Ok(Err(Reason::RemovedInSource)),
            (_, None) => return Ok(Err(Reason::RemovedInTarget)),
        };
        if source.inode.is_directory() != target.inode.is_directory() {
            return Ok(Err(Reason::FileAndFolder));
        }
        let base = base.filter(|base| base.inode.kind == source.inode.kind);
        let differs = !self.compared.has_same_content(source, target)?;
        Ok(match base {
            None if differs => Err(Reason::BothAdded),
            Some(_) if differs => Err(Reason::BothChanged),
            _ if source.has_same_attributes(target)? => Ok(Side::Target),
            None => Ok(Side::Source),
            Some(base) if base.has_same_attributes(target)? => Ok(Side::Source),
            Some(base) if base.has_same_attributes(source)? => Ok(Side::Target),
            Some(_) => Err(Reason::BothChanged),
        })
    }

    /// Decides anew a path that was to be no folder, though something in it stays.
    fn make_room(&mut self, index: usize, contents: Contents) -> Result<Option<Reason>> {
        let place = &self.places[index];
        let (keeper, other) = match place.directory(SOURCE) {
            Some(_) => (Side::Source, TARGET),
            None => (Side::Target, SOURCE),
        };
        if place.nodes[other].is_some() {
            self.sides[index] = self.prefer.unwrap_or(keeper);
            return Ok(Some(Reason::FileAndFolder));
        }
        self.sides[index] = keeper;
        // What is left in a folder that has moved is not where its maker meant it to be.
        let was_moved = match place.directory(BASE) {
            Some(ino) => self.trees[other].parent(ino)?.is_some(),
            None => false,
        };
        Ok((was_moved && contents == Contents::Selected).then_some(Reason::FolderMoved))
    }
}
