//! Which paths a diff or a promote is about, and which of them git would ignore.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::walk::Place;
use crate::{Ino, Kind, Result, Tree, path};

/// A larger `.gitignore` is passed over, so that what it covers is shown.
const MAX_GITIGNORE_BYTES: usize = 1 << 20;

/// Paths, and patterns as in a `.gitignore`.
#[derive(Clone, Debug)]
struct Patterns {
    literal: Vec<Vec<u8>>,
    globs: Gitignore,
}

impl Patterns {
    fn new(patterns: &[Vec<u8>], anchor_all: bool) -> Result<Self> {
        let mut literal = Vec::new();
        let mut globs = Vec::new();
        for pattern in patterns {
            if pattern.is_empty() {
                return Err(crate::Error::Invalid("a path to select or to exclude is empty"));
            }
            let path = path::normalize(pattern)?;
            let is_anchored = anchor_all || pattern.starts_with(b"./") || pattern[0] == b'/';
            let start = if is_anchored || path.contains(&b'/') { "/" } else { "**/" };
            if !path.is_empty() {
                globs.push(format!("{start}{}", String::from_utf8_lossy(&path)));
            }
            literal.push(path);
        }
        Ok(Self { literal, globs: compile(globs.iter().map(String::as_str)) })
    }

    fn matches(&self, path: &[u8]) -> bool {
        self.literal.iter().any(|literal| literal == path)
            || (!path.is_empty() && self.globs.matched(OsStr::from_bytes(path), true).is_ignore())
    }
}

/// As git does, it passes over a line that is no pattern.
fn compile<'a>(lines: impl Iterator<Item = &'a str>) -> Gitignore {
    let mut builder = GitignoreBuilder::new(".");
    for line in lines {
        let _ = builder.add_line(None, line);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

/// A choice of paths. Whatever matches a folder matches all that is in it.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    only: Option<Patterns>,
    excluded: Option<Patterns>,
}

impl Selection {
    /// What matches one of `paths` (or everything, if there are none) and none of `excluded`.
    ///
    /// Both take `*`, `?`, `**` and `[a-z]`. An exclusion with no slash matches at any depth.
    pub fn new(paths: &[Vec<u8>], excluded: &[Vec<u8>]) -> Result<Self> {
        let compile = |patterns: &[Vec<u8>], anchor_all| {
            (!patterns.is_empty()).then(|| Patterns::new(patterns, anchor_all)).transpose()
        };
        Ok(Self { only: compile(paths, true)?, excluded: compile(excluded, false)? })
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.only.is_none() && self.excluded.is_none()
    }

    /// A machine has no path, so a list of paths leaves it out.
    pub(crate) fn has_machine(&self) -> bool {
        self.only.is_none()
    }

    /// Whether each place is selected.
    pub(crate) fn of<const N: usize>(&self, places: &[Place<N>]) -> Vec<bool> {
        let mut states: Vec<(bool, bool)> = Vec::with_capacity(places.len());
        for place in places {
            let matches = |patterns: &Option<Patterns>| {
                patterns.as_ref().is_some_and(|patterns| patterns.matches(&place.path))
            };
            let (included, excluded) =
                states.get(place.parent).copied().unwrap_or((self.only.is_none(), false));
            states.push((included || matches(&self.only), excluded || matches(&self.excluded)));
        }
        states.into_iter().map(|(included, excluded)| included && !excluded).collect()
    }
}

/// Whether each place is in `.git`, or covered by a `.gitignore`: the new tree's, or in a folder
/// that is gone, the old one's.
pub(super) fn ignored(trees: [&Tree; 2], places: &[Place<2>]) -> Result<Vec<bool>> {
    let mut ignored: Vec<bool> = Vec::with_capacity(places.len());
    // The rules of the folders above the place, outermost first, each with its folder's index.
    let mut rules: Vec<(usize, Gitignore)> = Vec::new();
    for (index, place) in places.iter().enumerate() {
        while rules.last().is_some_and(|(folder, _)| *folder > place.parent) {
            rules.pop();
        }
        let is_directory = place.nodes.iter().flatten().all(|node| node.is_directory());
        let verdict = |(folder, rules): &(usize, Gitignore)| {
            let below = &place.path[places[*folder].path.len()..];
            let below = OsStr::from_bytes(below.strip_prefix(b"/").unwrap_or(below));
            match rules.matched(below, is_directory) {
                Match::None => None,
                found => Some(found.is_ignore()),
            }
        };
        // The top's own rules are always shown, so that a change to them cannot hide itself.
        let is_ignored = ignored.get(place.parent) == Some(&true)
            || place.name() == b".git"
            || (place.path != b".gitignore" && rules.iter().rev().find_map(verdict) == Some(true));
        ignored.push(is_ignored);
        let folder =
            [1, 0].into_iter().find_map(|tree| Some((trees[tree], place.directory(tree)?)));
        if let Some((tree, directory)) = folder.filter(|_| !is_ignored) {
            rules.extend(read_rules(tree, directory)?.map(|found| (index, found)));
        }
    }
    Ok(ignored)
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
