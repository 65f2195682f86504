//! The rules of a merge: for each path, whose version it gets.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::lines::{Overlap, merge_lines};
use super::{Conflict, Notes, Reason, Side, units};
use crate::diff::compare::{Item, both};
use crate::diff::effect::{BASE, Choice, Effect, SOURCE, TARGET};
use crate::diff::{Node, Selection};
use crate::git::Part;
use crate::{Ino, Kind, Result, Tree, Version};

/// What a folder's entries ask of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Contents {
    Nothing,
    /// Only what the merge was told to leave alone.
    Unselected,
    Selected,
    /// Commits, which no `--prefer` gives up.
    Repository,
}

/// A merged text, or its overlaps. A binary file has none.
type Merged = Result<Arc<[u8]>, Vec<Overlap>>;

/// The choice for a path, or why there is none.
type Verdict = Result<Choice, (Reason, Vec<Overlap>)>;

/// What has been learnt by reading files, by their versions, so that none is read twice.
#[derive(Default)]
pub(super) struct Compared {
    same: RefCell<HashMap<(Version, Version), bool>>,
    merged: RefCell<HashMap<[Version; 3], Merged>>,
}

impl Compared {
    pub fn has_same_content(&self, a: &Item, b: &Item) -> Result<bool> {
        if a.inode.kind != Kind::File || b.inode.kind != Kind::File {
            return a.has_same_content(b);
        }
        let (mut known, pair) = (self.same.borrow_mut(), (a.inode.version, b.inode.version));
        let is_same = known.get(&pair).map_or_else(|| a.has_same_content(b), |same| Ok(*same))?;
        known.insert(pair, is_same);
        Ok(is_same)
    }

    fn merge(&self, files: [&Item; 3]) -> Result<Merged> {
        let versions = files.map(|file| file.inode.version);
        if let Some(merged) = self.merged.borrow().get(&versions) {
            return Ok(merged.clone());
        }
        let text = |file: &Item| match file.text() {
            Err(error) if error.is_changed_upstream() => Ok(None),
            text => text,
        };
        let merged = if let Some(base) = text(files[BASE])?
            && let Some(source) = text(files[SOURCE])?
            && let Some(target) = text(files[TARGET])?
        {
            merge_lines([&base, &source, &target]).map(Arc::from)
        } else {
            Err(Vec::new())
        };
        self.merged.borrow_mut().insert(versions, merged.clone());
        Ok(merged)
    }
}

/// What steers the decisions.
#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub selection: &'a Selection,
    pub prefer: Option<Side>,
    /// Names the git refs that keep the source's commits.
    pub source_name: &'a str,
    pub compared: &'a Compared,
}

/// The paths beneath one root that either side may have changed, each with what it gets.
pub(super) struct Decisions<'a> {
    pub effect: Effect,
    pub conflicts: Vec<Conflict>,
    pub notes: Notes,
    pub rules: Rules<'a>,
    /// For each tree, whether it has touched each place or anything beneath.
    pub touched: [Vec<bool>; 3],
    /// The places that were decided with others, as a unit.
    pub is_pinned: Vec<bool>,
}

impl From<Side> for Choice {
    fn from(side: Side) -> Self {
        if side == Side::Source { Self::Source } else { Self::Target }
    }
}

impl<'a> Decisions<'a> {
    /// `trees` are base, source and target.
    pub fn new(trees: [&Tree; 3], rules: Rules<'a>) -> Result<Self> {
        let effect = Effect::new(trees, Ino::ROOT, rules.selection, units::companion)?;
        let none = vec![false; effect.places.len()];
        let mut touched = [none.clone(), none.clone(), none.clone()];
        for side in [SOURCE, TARGET].into_iter().filter(|side| !trees[*side].0.is(&trees[BASE].0)) {
            for (index, place) in effect.places.iter().enumerate().rev() {
                touched[side][index] = touched[side][index] || effect.is_touched(index, side)?;
                touched[side][place.parent] |= touched[side][index];
            }
        }
        let (conflicts, notes) = Default::default();
        let mut decisions = Self { effect, conflicts, notes, rules, touched, is_pinned: none };
        decisions.decide_units()?;
        decisions.decide_paths()?;
        decisions.conflicts.sort_by(|a, b| a.path.cmp(&b.path));
        decisions.notes.merged.reverse();
        Ok(decisions)
    }

    pub fn pin(&mut self, index: usize, choice: Choice) {
        (self.effect.choices[index], self.is_pinned[index]) = (choice, true);
    }

    /// Records a conflict, and returns what the path gets meanwhile.
    pub fn conflict(&mut self, index: usize, reason: Reason, lines: Vec<Overlap>) -> Choice {
        self.conflicts.push(Conflict { path: self.effect.path(index), reason, lines });
        self.rules.prefer.unwrap_or(Side::Target).into()
    }

    fn decide_paths(&mut self) -> Result<()> {
        let mut contents = vec![Contents::Nothing; self.effect.places.len()];
        for index in (0..contents.len()).rev() {
            let (is_selected, conflicts) = (self.effect.selected[index], self.conflicts.len());
            if is_selected && !self.is_pinned[index] && self.touched[SOURCE][index] {
                let choice = self.judge(index)?;
                let choice = choice.unwrap_or_else(|(why, lines)| self.conflict(index, why, lines));
                if matches!(choice, Choice::Written { .. }) {
                    self.notes.merged.push(self.effect.path(index));
                }
                self.effect.choices[index] = choice;
            }
            let result = self.effect.result(index);
            let mut offers = match result {
                Some(node) if node.is_directory() && self.effect.parts[index] != Part::Outside => {
                    Contents::Repository
                }
                Some(_) if is_selected => Contents::Selected,
                Some(_) => Contents::Unselected,
                None => Contents::Nothing,
            };
            if contents[index] != Contents::Nothing
                && !result.is_some_and(Node::is_directory)
                && let Some(reason) = self.make_room(index, contents[index])?
                && self.conflicts.len() == conflicts
            {
                self.conflict(index, reason, Vec::new());
            }
            offers = offers.max(contents[index]);
            // One open conflict is not reported again for each folder above it.
            if self.conflicts.len() > conflicts && self.rules.prefer.is_none() {
                offers = Contents::Nothing;
            }
            let parent = self.effect.places[index].parent;
            contents[parent] = contents[parent].max(offers);
        }
        // Where a file wins against a folder, the side that has the file has nothing beneath it.
        for index in 1..contents.len() {
            let parent = self.effect.places[index].parent;
            if !self.effect.result(parent).is_some_and(Node::is_directory) {
                let is_kept = self.effect.places[index].nodes[TARGET].is_none();
                self.effect.choices[index] = if is_kept { Choice::Target } else { Choice::Nothing };
            }
        }
        Ok(())
    }

    /// Decides one path by itself, without regard to what is beneath it.
    fn judge(&self, index: usize) -> Result<Verdict> {
        if let [None, Some(_), None] = self.effect.places[index].nodes {
            return Ok(Ok(Choice::Source));
        }
        let (compared, item) = (self.rules.compared, |tree| self.effect.item(index, tree));
        let (base, source, target) = (item(BASE)?, item(SOURCE)?, item(TARGET)?);
        let (base, source, target) = (base.as_ref(), source.as_ref(), target.as_ref());
        // The first round reads no data, and lets a new time through, which build tools go by.
        for reads in [false, true] {
            let is_unchanged = |a: &Item, b: &Item| match reads {
                false => a.is_untouched(b),
                true => Ok(a.has_same_attributes(b)? && compared.has_same_content(a, b)?),
            };
            if both(base, source, is_unchanged)? {
                return Ok(Ok(Choice::Target));
            }
            if both(base, target, is_unchanged)? {
                return Ok(Ok(Choice::Source));
            }
        }
        let conflict = |reason| Ok(Err((reason, Vec::new())));
        let (source, target) = match (source, target) {
            (Some(source), Some(target)) => (source, target),
            (None, None) => return Ok(Ok(Choice::Target)),
            (None, _) => return conflict(Reason::RemovedInSource),
            (_, None) => return conflict(Reason::RemovedInTarget),
        };
        if source.inode.is_directory() != target.inode.is_directory() {
            return conflict(Reason::FileAndFolder);
        }
        let base = base.filter(|base| base.inode.kind == source.inode.kind);
        let attributes = match base {
            _ if source.has_same_attributes(target)? => Some(TARGET),
            None => Some(SOURCE),
            Some(base) if base.has_same_attributes(target)? => Some(SOURCE),
            Some(base) => base.has_same_attributes(source)?.then_some(TARGET),
        };
        match (base, attributes) {
            (_, Some(side)) if compared.has_same_content(source, target)? => {
                Ok(Ok(if side == SOURCE { Choice::Source } else { Choice::Target }))
            }
            (None, _) => conflict(Reason::BothAdded),
            // A merged file is a new one, which the other names of a linked file would not share.
            (Some(base), Some(like)) if source.inode.links == 1 && target.inode.links == 1 => {
                let merged = compared.merge([base, source, target])?;
                let bytes = match merged {
                    Ok(bytes) => bytes,
                    Err(lines) => return Ok(Err((Reason::BothChanged, lines))),
                };
                let is_there = like == TARGET && target.text()?.as_deref() == Some(&bytes);
                Ok(Ok(if is_there { Choice::Target } else { Choice::Written { bytes, like } }))
            }
            _ => conflict(Reason::BothChanged),
        }
    }

    /// Decides anew a path that was to be no folder, though something in it stays.
    fn make_room(&mut self, index: usize, contents: Contents) -> Result<Option<Reason>> {
        let Effect { places, choices, trees, .. } = &mut self.effect;
        let place = &places[index];
        let (keeper, other) = match place.directory(SOURCE) {
            Some(_) => (Side::Source, TARGET),
            None => (Side::Target, SOURCE),
        };
        if place.nodes[other].is_some() {
            let prefer = self.rules.prefer.filter(|_| contents != Contents::Repository);
            choices[index] = prefer.unwrap_or(keeper).into();
            return Ok(Some(Reason::FileAndFolder));
        }
        choices[index] = keeper.into();
        // What is left in a folder that has moved is not where its maker meant it to be.
        let was_moved = match place.directory(BASE) {
            Some(ino) => trees[other].parent(ino)?.is_some(),
            None => false,
        };
        Ok((was_moved && contents >= Contents::Selected).then_some(Reason::FolderMoved))
    }
}
