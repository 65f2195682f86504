//! Which paths a diff or a promote is about.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::walk::{Paths, Place};
use crate::{Result, path};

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
pub(super) fn compile<'a>(lines: impl Iterator<Item = &'a str>) -> Gitignore {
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
        let mut paths = Paths::default();
        for place in places {
            let path = paths.next(place);
            let matches = |patterns: &Option<Patterns>| {
                patterns.as_ref().is_some_and(|patterns| patterns.matches(path))
            };
            let (included, excluded) =
                states.get(place.parent).copied().unwrap_or((self.only.is_none(), false));
            states.push((included || matches(&self.only), excluded || matches(&self.excluded)));
        }
        states.into_iter().map(|(included, excluded)| included && !excluded).collect()
    }
}
