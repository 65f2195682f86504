//! What an effect does to the refs of each git repository, and the commits that come with that.

use std::collections::{BTreeSet, HashSet};

use super::effect::{Choice, Effect, SOURCE, TARGET};
use crate::Result;
use crate::git::objects::Commit;
use crate::git::refs::{self, MAX_REF_BYTES, Value};
use crate::git::{Part, Repository};

/// How many commits of one repository a review lists.
const MAX_COMMITS: usize = 200;

/// A git ref that is made, moved or deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefMove {
    /// The path of the git directory.
    pub repository: Vec<u8>,
    /// As in `refs/heads/main`, or `HEAD`.
    pub name: Vec<u8>,
    /// An object's id, or the ref that it stood for.
    pub old: Option<Vec<u8>>,
    /// The same, afterwards.
    pub new: Option<Vec<u8>>,
    /// Those that the old tree lacks, newest first. Each is listed under one ref only.
    pub commits: Vec<Commit>,
    /// Whether there are more than are listed.
    pub has_more: bool,
}

impl Effect {
    pub fn repository(&self, index: usize, tree: usize) -> Result<Option<Repository<'_>>> {
        Repository::at(&self.trees[tree], self.places[index].directory(tree))
    }

    pub(super) fn ref_moves(&self) -> Result<Vec<RefMove>> {
        let mut moves = Vec::new();
        let holds_refs = |child: usize| {
            matches!(self.places[child].name(), b"HEAD" | b"refs" | b"packed-refs" | b"worktrees")
                && self.span(child).any(|index| self.choices[index] != Choice::Target)
        };
        for top in 0..self.places.len() {
            if self.parts[top] != Part::Data && self.children(top).any(holds_refs) {
                self.add_ref_moves(top, &mut moves)?;
            }
        }
        Ok(moves)
    }

    fn add_ref_moves(&self, top: usize, moves: &mut Vec<RefMove>) -> Result<()> {
        let (source, target) = (self.repository(top, SOURCE)?, self.repository(top, TARGET)?);
        if source.or(target).is_none() {
            return Ok(());
        }
        let mut refs = target.map(|target| target.refs()).transpose()?.unwrap_or_default();
        let old = refs.all();
        for index in self.span(top).skip(1).filter(|index| self.choices[*index] != Choice::Target) {
            let name = self.places[index].path_from(&self.places, top);
            if name == b"packed-refs" {
                refs.packed =
                    refs::unpack(&self.result_bytes(index, 256 << 20)?.unwrap_or_default());
            } else if refs::is_loose_ref(&name) {
                match self.result_bytes(index, MAX_REF_BYTES)?.and_then(|text| Value::parse(&text))
                {
                    Some(value) => refs.loose.insert(name, value),
                    None => refs.loose.remove(&name),
                };
            }
        }
        let new = refs.all();
        let [source, target] = [source, target].map(|side| side.map(Repository::objects));
        let (source, target) = (source.transpose()?, target.transpose()?);
        let (mut seen, mut room) = (HashSet::new(), MAX_COMMITS);
        let text = |value: &Value| match value {
            Value::Object(id) => id.clone().into_bytes(),
            Value::Symbolic(name) => name.clone(),
        };
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            if old.get(name) == new.get(name) {
                continue;
            }
            let mut commits = match new.get(name).and_then(Value::object).zip(source.as_ref()) {
                Some((tip, source)) => source.history(tip, target.as_ref(), &mut seen, room + 1)?,
                None => Vec::new(),
            };
            let has_more = commits.len() > room;
            commits.truncate(room);
            room -= commits.len();
            let (old, new) = (old.get(name).map(text), new.get(name).map(text));
            let (repository, name) = (self.path(top), name.clone());
            moves.push(RefMove { repository, name, old, new, commits, has_more });
        }
        Ok(())
    }
}
