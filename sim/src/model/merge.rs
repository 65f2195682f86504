//! The reference merge: three whole trees, looked at path by path.

use std::collections::{BTreeMap, BTreeSet};

use ramet_fs::merge::{Side, merge_lines};
use ramet_fs::{Kind, Timestamp, Version};

use super::tree::is_below;
use super::{Node, Tree};

/// A tree whose numbers are those of the store's inodes, with what tells when each was last written.
pub(crate) struct Stamped {
    pub tree: Tree,
    pub stamps: BTreeMap<u64, (Version, Timestamp)>,
}

/// The options of a promote. Each path begins with `/`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub prefer: Option<Side>,
    pub replace: bool,
    pub only: Option<String>,
    pub excluded: Option<String>,
}

impl Rules {
    fn selects(&self, path: &str) -> bool {
        let covers = |top: &String| top == path || is_below(path, top);
        self.only.as_ref().is_none_or(covers) && !self.excluded.as_ref().is_some_and(covers)
    }
}

impl Stamped {
    fn node(&self, path: &str) -> Option<&Node> {
        self.tree.0.get(path).map(|(_, node)| node)
    }

    fn has_folder(&self, path: &str) -> bool {
        self.node(path).is_some_and(|node| node.kind == Kind::Directory)
    }

    /// Equal in two trees if nothing has touched the path.
    fn identity(&self, path: &str) -> Option<impl PartialEq> {
        let (number, node) = self.tree.0.get(path)?;
        Some((node, (node.kind != Kind::Directory).then(|| (*number, self.stamps[number]))))
    }
}

/// A path of the result.
struct Kept {
    path: String,
    from: Side,
    /// It is selected, and stays for its own sake.
    is_wanted: bool,
}

struct Merge<'a> {
    base: &'a Stamped,
    source: &'a Stamped,
    target: &'a Stamped,
    rules: &'a Rules,
    conflicts: BTreeSet<String>,
    /// The files that are merged from both sides'.
    written: BTreeMap<String, Node>,
}

/// The target's new tree, or else the paths in conflict.
pub(crate) fn merge(
    [base, source, target]: [&Stamped; 3],
    rules: &Rules,
) -> Result<Tree, BTreeSet<String>> {
    let base = if rules.replace { target } else { base };
    let mut merge =
        Merge { base, source, target, rules, conflicts: BTreeSet::new(), written: BTreeMap::new() };
    let kept = merge.below("");
    if rules.prefer.is_none() && !merge.conflicts.is_empty() {
        return Err(merge.conflicts);
    }
    // A file from the source is linked with one of the target's only if that is the very same.
    let is_shared = |number: u64| {
        let mut stayed = kept.iter().filter(|kept| kept.from == Side::Target);
        stayed.any(|Kept { path, .. }| {
            target.tree.0[path].0 == number && source.identity(path) == target.identity(path)
        })
    };
    let entry = |Kept { path, from, .. }: &Kept| {
        let (number, node) = merge.side(*from).tree.0[path].clone();
        if let Some(written) = merge.written.get(path) {
            return (path.clone(), (u64::MAX - number, written.clone()));
        }
        let is_apart =
            *from == Side::Source && (node.kind == Kind::Directory || !is_shared(number));
        (path.clone(), (number * 2 + u64::from(is_apart), node))
    };
    Ok(Tree(kept.iter().map(entry).collect()))
}

impl Merge<'_> {
    fn side(&self, side: Side) -> &Stamped {
        if side == Side::Source { self.source } else { self.target }
    }

    fn below(&mut self, folder: &str) -> Vec<Kept> {
        let paths =
            [self.base, self.source, self.target].into_iter().flat_map(|side| side.tree.0.keys());
        let is_entry =
            |path: &&String| path.rsplit_once('/').is_some_and(|(above, _)| above == folder);
        let entries: BTreeSet<&String> = paths.filter(is_entry).collect();
        entries.into_iter().flat_map(|path| self.at(path)).collect()
    }

    fn at(&mut self, path: &str) -> Vec<Kept> {
        let mut kept = self.below(path);
        let is_selected = self.rules.selects(path);
        let winner = if is_selected {
            self.winner(path).or_else(|| self.merge_text(path))
        } else {
            Some(Side::Target)
        };
        let mut is_conflict = winner.is_none();
        let mut from = winner.or(self.rules.prefer).unwrap_or(Side::Target);
        let is_wanted = is_selected && self.side(from).node(path).is_some();
        if !kept.is_empty() && !self.side(from).has_folder(path) {
            let other = if self.source.has_folder(path) { self.target } else { self.source };
            from = if self.source.has_folder(path) { Side::Source } else { Side::Target };
            if other.node(path).is_some() {
                (is_conflict, from) = (true, self.rules.prefer.unwrap_or(from));
            } else if self.base.has_folder(path) && kept.iter().any(|kept| kept.is_wanted) {
                is_conflict |= other.stamps.contains_key(&self.base.tree.0[path].0);
            }
        }
        if is_conflict {
            self.conflicts.insert(path.into());
            if self.rules.prefer.is_none() {
                return Vec::new();
            }
        }
        if !self.side(from).has_folder(path) {
            kept.clear();
        }
        kept.extend(self.side(from).node(path).map(|_| Kept {
            path: path.into(),
            from,
            is_wanted,
        }));
        kept
    }

    /// Merges a text that has one name on both sides. None for a conflict.
    fn merge_text(&mut self, path: &str) -> Option<Side> {
        let text = |side: &'_ Stamped| {
            side.node(path)
                .filter(|node| node.kind == Kind::File && !node.data.contains(&0))
                .cloned()
        };
        let nodes = [text(self.base)?, text(self.source)?, text(self.target)?];
        for side in [self.source, self.target] {
            let names = side.tree.0.values().filter(|(number, _)| *number == side.tree.0[path].0);
            (names.count() == 1).then_some(())?;
        }
        let like = three_way(nodes.each_ref().map(|node| (node.mode, &node.xattrs)), true)?;
        let data = merge_lines(nodes.each_ref().map(|node| &node.data[..])).ok()?;
        let written = Node { data: data.into(), ..self.side(like).node(path)?.clone() };
        if written != nodes[2] {
            self.written.insert(path.into(), written);
        }
        Some(Side::Target)
    }

    /// None for a conflict.
    fn winner(&self, path: &str) -> Option<Side> {
        let sides = [self.base, self.source, self.target];
        let [base, source, target] = sides.map(|side| side.node(path));
        let plain = three_way(sides.map(|side| side.identity(path)), false)
            .or_else(|| three_way([base, source, target], true));
        let (None, Some(source), Some(target)) = (plain, source, target) else { return plain };
        if (source.kind, &source.data) != (target.kind, &target.data) {
            return None;
        }
        match base.filter(|base| base.kind == source.kind) {
            Some(base) => {
                three_way([base, source, target].map(|node| (node.mode, &node.xattrs)), true)
            }
            None => Some(Side::Source),
        }
    }
}

fn three_way<T: PartialEq>([base, source, target]: [T; 3], can_agree: bool) -> Option<Side> {
    if source == base || (can_agree && source == target) {
        Some(Side::Target)
    } else {
        (target == base).then_some(Side::Source)
    }
}
