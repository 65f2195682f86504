//! Merges two git directories, file by file, without running git.
//!
//! - Objects are the union, and none of the target's is replaced.
//! - A ref that changes goes into `packed-refs`, which needs no folders.
//! - The index, and what git leaves beside it, come whole from one side.
//! - Hooks, settings and the git directories of submodules are left to the other rules.

use std::collections::HashSet;

use super::decide::Decisions;
use super::git_refs::{MergedRefs, merge_refs};
use super::{KeptRef, Reason};
use crate::diff::effect::{BASE, Choice, SOURCE, TARGET};
use crate::diff::{Node, split_lines};
use crate::git::refs::{Value, pack};
use crate::{Kind, Result, path};

/// Folders whose files are named by their content, or can be made again.
const UNIONS: [&[u8]; 3] = [b"objects", b"lfs", b"rr-cache"];
/// With whatever ends in `_HEAD` or `MSG`: the state of one checkout.
const CHECKOUT_STATE: [&[u8]; 7] = [
    b"index",
    b"AUTO_MERGE",
    b"MERGE_MODE",
    b"MERGE_RR",
    b"rebase-merge",
    b"rebase-apply",
    b"sequencer",
];

fn side(tree: usize) -> Choice {
    if tree == SOURCE { Choice::Source } else { Choice::Target }
}

impl Decisions<'_> {
    /// Both sides have a repository at `top`, and both have touched it.
    pub fn merge_repository(&mut self, top: usize) -> Result<()> {
        let repository = |tree| self.effect.repository(top, tree);
        let (Some(source), Some(target)) = (repository(SOURCE)?, repository(TARGET)?) else {
            return Ok(());
        };
        let mut refs = merge_refs(repository(BASE)?, [source, target], self.rules.source_name)?;
        let reftable =
            self.effect.children(top).find(|i| self.effect.places[*i].name() == b"reftable");
        if let Some(table) = reftable {
            let [_, theirs, ours] = self.touched.each_ref().map(|touched| touched[table]);
            if theirs && ours {
                self.conflict(top, Reason::Reftable, Vec::new());
                self.effect.span(top).for_each(|index| self.pin(index, Choice::Target));
                return Ok(());
            }
            refs.checkouts = vec![(Vec::new(), if theirs { SOURCE } else { TARGET })];
        }
        for index in self.effect.span(top).skip(1) {
            let place = &self.effect.places[index];
            let name = place.path_from(&self.effect.places, top);
            let Some(choice) = self.choose(index, &name, &refs)? else { continue };
            // What the target has is never replaced by something of another type.
            let [_, theirs, ours] = place.nodes.map(|node| node.map(Node::is_directory));
            let has_room = place.parent == top
                || self.effect.places[place.parent].nodes[TARGET].is_none_or(Node::is_directory);
            let is_blocked = theirs.zip(ours).is_some_and(|(theirs, ours)| theirs != ours)
                || !has_room
                || (self.is_pinned[place.parent] && self.effect.result(place.parent).is_none());
            let gives = choice == Choice::Source && theirs.is_some();
            self.effect.selected[index] = true;
            self.pin(index, if is_blocked && gives { Choice::Target } else { choice });
        }
        let repository = self.effect.path(top);
        let kept = |(name, kept_as)| KeptRef { repository: repository.clone(), name, kept_as };
        self.notes.kept_refs.extend(refs.kept.into_iter().map(kept));
        Ok(())
    }

    /// None for what merges as any other file does.
    fn choose(&self, index: usize, name: &[u8], refs: &MergedRefs) -> Result<Option<Choice>> {
        let nodes = self.effect.places[index].nodes;
        let union = side(if nodes[TARGET].is_some() { TARGET } else { SOURCE });
        let within = |(checkout, tree): &(Vec<u8>, usize)| match &checkout[..] {
            [] => (!name.starts_with(b"worktrees")).then_some((name, *tree)),
            checkout => Some((name.strip_prefix(checkout)?.strip_prefix(b"/")?, *tree)),
        };
        let (rest, index_side) = refs.checkouts.iter().find_map(within).unwrap_or((name, TARGET));
        let first = path::names(rest).next().unwrap_or_default();
        Ok(Some(match first {
            b"modules" | b"hooks" | b"worktrees" | b"reftable" => return Ok(None),
            _ if rest == b"objects/info/alternates" => return Ok(None),
            _ if rest.ends_with(b".lock") || rest.starts_with(b"gc.") => Choice::Target,
            _ if UNIONS.contains(&first) || first.starts_with(b"sharedindex.") => union,
            _ if rest == b"info/refs" => union,
            b"HEAD" | b"refs" => match refs.result.get(name) {
                result if result == refs.sides[TARGET].get(name) => Choice::Target,
                Some(value) if first == b"HEAD" || value.object().is_none() => Choice::Source,
                _ if nodes[TARGET].is_some_and(|node| !node.is_directory()) => Choice::Nothing,
                _ => Choice::Target,
            },
            b"packed-refs" => packed_refs(refs, nodes),
            b"logs" if nodes.iter().flatten().all(|node| node.kind == Kind::File) => {
                let logged = rest.strip_prefix(b"logs/").unwrap_or_default();
                let is_target_s = refs.result.get(logged) == refs.sides[TARGET].get(logged);
                let last = if is_target_s { TARGET } else { SOURCE };
                self.merge_log(index, if logged == b"HEAD" { index_side } else { last })?
            }
            b"logs" => union,
            _ if CHECKOUT_STATE.contains(&first)
                || first.ends_with(b"_HEAD")
                || first.ends_with(b"MSG") =>
            {
                side(index_side)
            }
            _ => return Ok(None),
        }))
    }

    /// A reflog is all that reaches an older stash, so no line is lost. The last must fit the ref.
    fn merge_log(&self, index: usize, last: usize) -> Result<Choice> {
        if !self.touched[SOURCE][index] {
            return Ok(Choice::Target);
        }
        if !self.touched[TARGET][index] && last == SOURCE {
            return Ok(Choice::Source);
        }
        let other = if last == SOURCE { TARGET } else { SOURCE };
        let text = |tree| self.effect.item(index, tree)?.map_or(Ok(None), |item| item.text());
        let (Some(own), others) = (text(last)?, text(other)?.unwrap_or_default()) else {
            return Ok(side(other));
        };
        let mut lines = split_lines(&own);
        let known: HashSet<&[u8]> = lines.iter().copied().collect();
        let is_new = |line: &&[u8]| !known.contains(line) && line.ends_with(b"\n");
        let (count, end) = (lines.len(), lines.len().saturating_sub(1));
        lines.splice(end..end, split_lines(&others).into_iter().filter(is_new));
        let written = || Choice::Written { bytes: lines.concat().into(), like: last };
        Ok(if lines.len() == count { side(last) } else { written() })
    }
}

/// The target's packed refs, with every ref that changes.
fn packed_refs(refs: &MergedRefs, nodes: [Option<Node>; 3]) -> Choice {
    let mut packed = refs.target.packed.clone();
    packed.retain(|name, _| refs.result.contains_key(name));
    for (name, value) in &refs.result {
        if name.starts_with(b"refs/")
            && matches!(value, Value::Object(_))
            && refs.sides[TARGET].get(name) != Some(value)
        {
            packed.insert(name.clone(), value.clone());
        }
    }
    if packed == refs.target.packed {
        return Choice::Target;
    }
    let like = if nodes[TARGET].is_some() { TARGET } else { SOURCE };
    Choice::Written { bytes: pack(&packed).into(), like }
}
