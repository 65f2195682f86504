//! Files that make sense only together: databases, caches and git directories.
//!
//! A filter takes or leaves a database, or git's data, whole and by its own name.

use std::collections::HashMap;

use super::Reason;
use super::decide::Decisions;
use crate::diff::compare::{Item, both};
use crate::diff::effect::{BASE, Choice, Effect, SOURCE, TARGET};
use crate::git::Part;
use crate::{Kind, Result};

/// The endings of the files that SQLite and DuckDB keep beside a database.
const SIDE_FILES: [&[u8]; 4] = [b"-wal", b"-journal", b"-shm", b".wal"];

/// What marks a folder as a database of PostgreSQL, MySQL, MongoDB, LevelDB or RocksDB, and LMDB.
const DATABASE_FOLDERS: [&[&[u8]]; 5] = [
    &[b"PG_VERSION", b"global"],
    &[b"ibdata1"],
    &[b"WiredTiger"],
    &[b"CURRENT", b"LOCK"],
    &[b"data.mdb"],
];

const CACHE_TAG: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55";

/// The name that must be decided together with another one in its folder.
pub(super) fn companion(name: &[u8]) -> Option<&[u8]> {
    match name {
        b"HEAD" | b"refs" | b"worktrees" => Some(b"packed-refs"),
        _ => database_of(name),
    }
}

fn database_of(name: &[u8]) -> Option<&[u8]> {
    SIDE_FILES.iter().find_map(|ending| name.strip_suffix(*ending)).filter(|stem| !stem.is_empty())
}

impl Effect {
    /// Whether every side that has a folder at a place has a cache there.
    pub(super) fn is_cache(&self, index: usize) -> Result<bool> {
        let place = &self.places[index];
        for side in [SOURCE, TARGET].into_iter().filter(|side| place.nodes[*side].is_some()) {
            let (tree, Some(ino)) = (&self.trees[side], place.directory(side)) else {
                return Ok(false);
            };
            let is_tagged = || match tree.lookup(ino, b"CACHEDIR.TAG")? {
                Some(tag) if tag.kind == Kind::File => {
                    tree.read(tag.ino, 0, CACHE_TAG.len()).map(|start| start == CACHE_TAG)
                }
                _ => Ok(false),
            };
            if place.name() != b"__pycache__" && !is_tagged()? {
                return Ok(false);
            }
        }
        Ok(index > 0 && place.directory(SOURCE).or(place.directory(TARGET)).is_some())
    }

    fn is_database_folder(&self, index: usize) -> Result<bool> {
        for side in [SOURCE, TARGET] {
            let Some(ino) = self.places[index].directory(side) else { continue };
            for marks in DATABASE_FOLDERS {
                let has = |name: &&[u8]| self.trees[side].lookup(ino, name).map(|e| e.is_some());
                if marks.iter().map(has).find(|has| !matches!(has, Ok(true))).is_none() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// A text that merely has a neighbour with such a name is none.
    fn is_database_file(&self, index: usize) -> Result<bool> {
        for tree in [SOURCE, TARGET, BASE] {
            if let Some(file) = self.item(index, tree)?.filter(|i| i.inode.kind == Kind::File) {
                let start = file.tree.read(file.ino, 0, 4096)?;
                return Ok(start.is_empty() || start.contains(&0));
            }
        }
        Ok(false)
    }
}

impl Decisions<'_> {
    pub fn decide_units(&mut self) -> Result<()> {
        let is_filtered = !self.rules.selection.is_everything();
        let mut git_top = 0;
        for index in 0..self.effect.places.len() {
            let parent = self.effect.places[index].parent;
            match self.effect.parts[index] {
                Part::Outside => {}
                _ if self.effect.parts[parent] == Part::Outside => git_top = index,
                Part::Data => self.effect.selected[index] = self.effect.selected[git_top],
                // A submodule's repository is part of that data, whatever its name matches.
                _ if is_filtered && self.effect.repository(index, SOURCE)?.is_some() => {
                    self.effect.selected[index] = self.effect.selected[git_top]
                }
                _ => {}
            }
        }
        for index in 0..self.effect.places.len() {
            let is_contested = self.touched[TARGET][index];
            if self.touched[SOURCE][index]
                && (is_contested || is_filtered)
                && self.effect.span(index).len() > 1
                && !self.is_pinned[index]
            {
                self.decide_folder(index, is_contested && self.effect.selected[index])?;
            }
        }
        Ok(())
    }

    fn decide_folder(&mut self, top: usize, is_contested: bool) -> Result<()> {
        let is_repository = |tree| self.effect.repository(top, tree).map(|found| found.is_some());
        let repositories = [is_repository(BASE)?, is_repository(SOURCE)?, is_repository(TARGET)?];
        let whole = match repositories {
            [_, true, true] if is_contested => return self.merge_repository(top),
            // The side that still has it has commits that nobody else may have.
            [true, source, target] if is_contested && source != target => {
                self.conflict(top, Reason::Repository, Vec::new());
                if source { Choice::Source } else { Choice::Target }
            }
            _ if is_contested && self.effect.is_cache(top)? => {
                self.notes.kept_caches.push(self.effect.path(top));
                Choice::Target
            }
            _ if top == 0 || !self.effect.is_database_folder(top)? => {
                return self.decide_database_files(top);
            }
            _ if is_contested => self.conflict(top, Reason::Database, Vec::new()),
            _ if self.effect.selected[top] => Choice::Source,
            _ => Choice::Target,
        };
        for index in self.effect.span(top) {
            self.effect.selected[index] = self.effect.selected[top];
            self.pin(index, whole.clone());
        }
        Ok(())
    }

    fn decide_database_files(&mut self, folder: usize) -> Result<()> {
        let name = |index: usize| self.effect.places[index].name();
        let is_file =
            |index: &usize| (0..3).all(|i| self.effect.places[*index].directory(i).is_none());
        let mut side_files: HashMap<&[u8], Vec<usize>> = HashMap::new();
        for index in self.effect.children(folder).filter(is_file) {
            if let Some(database) = database_of(name(index)) {
                side_files.entry(database).or_default().push(index);
            }
        }
        let members = |main: usize| Some([vec![main], side_files.remove(name(main))?].concat());
        let databases = self.effect.children(folder).filter(is_file).filter_map(members);
        for members in databases.collect::<Vec<_>>() {
            let (main, is_selected) = (members[0], self.effect.selected[members[0]]);
            if !self.effect.is_database_file(main)? {
                continue;
            }
            let whole = if !is_selected || self.hold_the_same(&members, BASE, SOURCE)? {
                Choice::Target
            } else if self.hold_the_same(&members, BASE, TARGET)? {
                Choice::Source
            } else if self.hold_the_same(&members, SOURCE, TARGET)? {
                Choice::Target
            } else {
                self.conflict(main, Reason::Database, Vec::new())
            };
            for index in members {
                self.effect.selected[index] = is_selected;
                self.pin(index, whole.clone());
            }
        }
        Ok(())
    }

    /// A reader leaves an empty log and a shared index behind, and those hold nothing.
    fn hold_the_same(&self, members: &[usize], one: usize, other: usize) -> Result<bool> {
        for &index in members.iter().filter(|i| !self.effect.places[**i].name().ends_with(b"-shm"))
        {
            let held = |tree| -> Result<_> {
                Ok(self
                    .effect
                    .item(index, tree)?
                    .filter(|i| index == members[0] || i.inode.size > 0))
            };
            let is_same = |a: &Item, b: &Item| {
                Ok(a.has_same_attributes(b)? && self.rules.compared.has_same_content(a, b)?)
            };
            if !both(held(one)?.as_ref(), held(other)?.as_ref(), is_same)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
