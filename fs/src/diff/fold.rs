//! Which changes a review may sum up under one name, and not list one by one.
//!
//! - Only the base's ignore rules count. An attempt cannot hide its work by writing new ones.
//! - A path that git tracks on any side is never folded, nor is what can make git run a program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ignore::Match;
use ignore::gitignore::Gitignore;

use super::effect::{BASE, Effect};
use super::select::compile;
use super::walk::Paths;
use crate::git::index::Index;
use crate::git::{Part, Repository};
use crate::{Ino, Kind, Result, Tree};

/// A larger `.gitignore` is passed over, so that what it covers is shown.
const MAX_GITIGNORE_BYTES: usize = 1 << 20;

/// A folder above the place that is looked at.
struct Folder {
    index: usize,
    rules: Option<Gitignore>,
    /// The indexes that the sides have here, once one is needed. None is one that cannot be read.
    indexes: Option<Vec<Option<Index>>>,
}

impl Effect {
    /// For each place that is folded, the highest one that covers it. That may be itself.
    pub fn folds(&self) -> Result<Vec<Option<usize>>> {
        let (mut covers, mut folds) = (Vec::<Option<usize>>::new(), Vec::new());
        let (mut above, mut paths) = (Vec::<Folder>::new(), Paths::default());
        for (index, place) in self.places.iter().enumerate() {
            paths.next(place);
            while above.pop_if(|folder| folder.index > place.parent).is_some() {}
            let is_directory = place.nodes.iter().flatten().all(|node| node.is_directory());
            let verdict = |folder: &Folder| {
                let below = OsStr::from_bytes(paths.from(folder.index));
                match folder.rules.as_ref()?.matched(below, is_directory) {
                    Match::None => None,
                    found => Some(found.is_ignore()),
                }
            };
            let part = self.parts[index];
            let cover = covers.get(place.parent).copied().flatten().or_else(|| {
                let is_ignored = || above.iter().rev().find_map(verdict) == Some(true);
                // New rules are always shown: once they have landed, they fold the next review.
                (part != Part::Outside || (place.name() != b".gitignore" && is_ignored()))
                    .then_some(index)
            });
            covers.push(cover);
            folds.push(match part {
                Part::Setting => None,
                Part::Outside
                    if cover.is_some()
                        && !is_directory
                        && self.is_tracked(&mut above, &paths)? =>
                {
                    None
                }
                _ => cover,
            });
            if self.span(index).len() > 1 && part == Part::Outside {
                let directory = place.directory(BASE).filter(|_| cover.is_none());
                let rules = directory.map_or(Ok(None), |ino| read_rules(&self.trees[BASE], ino))?;
                above.push(Folder { index, rules, indexes: None });
            }
        }
        Ok(folds)
    }

    fn is_tracked(&self, above: &mut [Folder], paths: &Paths) -> Result<bool> {
        for folder in above {
            let indexes = match &mut folder.indexes {
                Some(indexes) => indexes,
                unread => unread.insert(self.indexes_at(folder.index)?),
            };
            let tracks = |index: &Index| index.tracks(paths.from(folder.index));
            if indexes.iter().any(|index| index.as_ref().is_none_or(tracks)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn indexes_at(&self, folder: usize) -> Result<Vec<Option<Index>>> {
        let mut indexes = Vec::new();
        for (side, tree) in self.trees.iter().enumerate() {
            if let Some(ino) = self.places[folder].directory(side)
                && (side == BASE || !tree.0.is(&self.trees[BASE].0))
                && let Some(repository) = Repository::of_checkout(tree, ino)?
            {
                indexes.push(repository.index(b"")?);
            }
        }
        Ok(indexes)
    }
}

fn read_rules(tree: &Tree, directory: Ino) -> Result<Option<Gitignore>> {
    let entry = tree.lookup(directory, b".gitignore")?;
    let Some(entry) = entry.filter(|entry| entry.kind == Kind::File) else { return Ok(None) };
    let text = match tree.read(entry.ino, 0, MAX_GITIGNORE_BYTES + 1) {
        Err(error) if error.is_changed_upstream() => return Ok(None),
        text => text?,
    };
    Ok((text.len() <= MAX_GITIGNORE_BYTES)
        .then(|| compile(String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines())))
}
