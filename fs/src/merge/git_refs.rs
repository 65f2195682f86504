//! Merges the refs of two git directories. Whatever the source's refs reach stays reachable.

use std::collections::BTreeSet;

use crate::diff::effect::{BASE, SOURCE, TARGET};
use crate::git::Repository;
use crate::git::objects::Objects;
use crate::git::refs::{Refs, Table, Value, resolve};
use crate::{Result, path};

/// What git leaves in a checkout's folder while it waits for the user to finish something.
const UNDER_WAY: [&[u8]; 5] =
    [b"MERGE_HEAD", b"CHERRY_PICK_HEAD", b"REVERT_HEAD", b"rebase-merge", b"rebase-apply"];

/// The merged refs of one repository.
pub(super) struct MergedRefs {
    /// The refs of base, source and target.
    pub sides: [Table; 3],
    pub target: Refs,
    pub result: Table,
    /// Each ref that stayed the target's, with the new one that has the source's tip.
    pub kept: Vec<(Vec<u8>, Vec<u8>)>,
    /// Each checkout that both have, with the tree whose index fits its `HEAD`.
    pub checkouts: Vec<(Vec<u8>, usize)>,
}

struct Merger<'a> {
    merged: MergedRefs,
    source: Objects<'a>,
    target: Objects<'a>,
    source_name: &'a str,
}

/// `base` is none if each side made the repository by itself.
pub(super) fn merge_refs(
    base: Option<Repository>,
    [source, target]: [Repository; 2],
    source_name: &str,
) -> Result<MergedRefs> {
    let old = base.map(|base| base.refs()).transpose()?.unwrap_or_default();
    let (theirs, ours) = (source.refs()?, target.refs()?);
    let mut checkouts = Vec::new();
    for checkout in ours.checkouts().filter(|ours| theirs.checkouts().any(|other| other == *ours)) {
        let under_way = UNDER_WAY.iter().map(|name| target.has(&path::join(checkout, name)));
        checkouts.push((checkout.to_vec(), under_way.collect::<Result<Vec<_>>>()?.contains(&true)));
    }
    let merged = MergedRefs {
        sides: [old.all(), theirs.all(), ours.all()],
        result: ours.all(),
        target: ours,
        kept: Vec::new(),
        checkouts: Vec::new(),
    };
    let mut merger =
        Merger { merged, source: source.objects()?, target: target.objects()?, source_name };
    merger.merge_named(&checkouts)?;
    for (checkout, is_busy) in checkouts {
        let head = path::join(&checkout, b"HEAD");
        merger.merge_head(&head, is_busy)?;
        let MergedRefs { sides, result, checkouts, .. } = &mut merger.merged;
        let fits = |side: usize| resolve(&sides[side], &head) == resolve(result, &head);
        let is_unchanged = |side: Repository| -> Result<bool> {
            let old = base.map_or(Ok(Some(Default::default())), |base| base.index(&checkout))?;
            Ok(old.is_some() && old == side.index(&checkout)?)
        };
        let takes_source = !is_busy
            && fits(SOURCE)
            && (!fits(TARGET) || (is_unchanged(target)? && !is_unchanged(source)?));
        checkouts.push((checkout, if takes_source { SOURCE } else { TARGET }));
    }
    Ok(merger.merged)
}

impl Merger<'_> {
    fn merge_named(&mut self, checkouts: &[(Vec<u8>, bool)]) -> Result<()> {
        let [base, source, target] = self.merged.sides.clone();
        // A branch is not moved under a merge or a rebase that waits in the target.
        let is_held = |name: &[u8]| {
            let head = |checkout: &[u8]| target.get(&path::join(checkout, b"HEAD"));
            let on_it = Value::Symbolic(name.into());
            checkouts.iter().any(|(checkout, is_busy)| *is_busy && head(checkout) == Some(&on_it))
        };
        let names = base.keys().chain(source.keys()).filter(|name| name.starts_with(b"refs/"));
        let changed = names.filter(|name| source.get(*name) != base.get(*name));
        // Deletions come first, since they may free a name.
        for (_, name) in BTreeSet::from_iter(changed.map(|name| (source.contains_key(name), name)))
        {
            let (theirs, ours) = (source.get(name), target.get(name));
            let tips = theirs.and_then(Value::object).zip(ours.and_then(Value::object));
            let is_ahead = || match tips {
                Some((theirs, ours)) => self.source.descends(theirs, ours, &self.target),
                None => Ok(false),
            };
            let is_taken = !is_held(name) && (ours == base.get(name) || is_ahead()?);
            match theirs {
                None if is_taken => drop(self.merged.result.remove(name)),
                Some(value) if is_taken && self.has_room_for(name) => {
                    self.merged.result.insert(name.clone(), value.clone());
                }
                Some(Value::Object(tip)) => self.keep(name, tip)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// A `HEAD` has moved if it names another branch, or that branch another commit.
    fn merge_head(&mut self, head: &[u8], is_busy: bool) -> Result<()> {
        let sides = self.merged.sides.clone();
        let state = |side: usize| (sides[side].get(head), resolve(&sides[side], head));
        let winner = if state(TARGET) == state(BASE) && !is_busy { SOURCE } else { TARGET };
        if let Some(Value::Object(tip)) = sides[SOURCE].get(head)
            && winner == TARGET
            && state(SOURCE) != state(BASE)
        {
            self.keep(head, tip)?;
        }
        let Some(value) = sides[winner].get(head) else { return Ok(()) };
        // The other side may have deleted the branch that is checked out.
        if let Value::Symbolic(branch) = value
            && let Some(tip) = sides[winner].get(branch)
        {
            if !self.has_room_for(branch) {
                return Ok(());
            }
            self.merged.result.entry(branch.clone()).or_insert_with(|| tip.clone());
        }
        self.merged.result.insert(head.into(), value.clone());
        Ok(())
    }

    /// Git allows no ref to be a folder of another.
    fn has_room_for(&self, name: &[u8]) -> bool {
        let (result, below) = (&self.merged.result, [name, b"/"].concat());
        let mut above = (0..name.len()).filter(|end| name[*end] == b'/').map(|end| &name[..end]);
        !above.any(|folder| result.contains_key(folder))
            && result
                .range(below.clone()..)
                .next()
                .is_none_or(|(next, _)| !next.starts_with(&below))
    }

    /// Gives the source's tip of a ref a name of its own, unless the target's has it already.
    fn keep(&mut self, name: &[u8], tip: &str) -> Result<()> {
        if let Some(ours) = resolve(&self.merged.result, name)
            && (ours == tip || self.target.descends(ours, tip, &self.source)?)
        {
            return Ok(());
        }
        // A branch must be a commit, so a tag stays a tag.
        let kinds: [&[u8]; 3] = [b"refs/heads/", b"refs/tags/", b"refs/"];
        let split = kinds.into_iter().find_map(|kind| Some((kind, name.strip_prefix(kind)?)));
        let (kind, rest) = split.unwrap_or((kinds[0], b"detached"));
        for number in 1.. {
            let suffix = if number == 1 { String::new() } else { format!("-{number}") };
            let folder = format!("promoted{suffix}/{}/", self.source_name.replace('.', "-"));
            let kept = [kind, folder.as_bytes(), rest].concat();
            let is_free = match self.merged.result.get(&kept) {
                None => self.has_room_for(&kept),
                // An earlier promote made it, and nobody has worked on it since.
                Some(Value::Object(old)) if !self.merged.target.loose.contains_key(&kept) => {
                    old == tip || self.source.descends(tip, old, &self.target)?
                }
                Some(_) => false,
            };
            // A ref that is named just `refs/heads` leaves no room under any number.
            if is_free || number > self.merged.result.len() {
                self.merged.result.insert(kept.clone(), Value::Object(tip.into()));
                self.merged.kept.push((name.into(), kept));
                break;
            }
        }
        Ok(())
    }
}
