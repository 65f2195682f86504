//! What differs between two trees of a volume, or what a promote would do to one. It costs what changed.
//!
//! Every path that differs is named: as a change, or by the group that it is folded into.

mod binary;
mod commits;
pub(crate) mod compare;
pub(crate) mod effect;
mod fold;
mod id;
mod machine;
mod patch;
mod select;
pub(crate) mod walk;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

pub use self::commits::RefMove;
use self::compare::Item;
use self::effect::{Choice, Effect, SOURCE, TARGET};
pub use self::machine::MachineDiff;
pub(crate) use self::machine::machine_is_touched;
pub use self::patch::{Content, Lines};
pub(crate) use self::patch::{MAX_TEXT_BYTES, compare_lines, split_lines};
pub use self::select::Selection;
pub use self::walk::Node;
use crate::git::Part;
pub use crate::git::objects::Commit;
use crate::{Ino, Result, Tree, VIEWER};

/// What one side has at a path, which [`Diff::path`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Located {
    place: usize,
    /// What it names.
    pub node: Node,
}

/// Something that was added (no `old`), removed (no `new`), changed, or renamed (two paths).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// What the old tree has.
    pub old: Option<Located>,
    /// What the new tree has.
    pub new: Option<Located>,
    /// False for a rename and nothing more.
    pub is_modified: bool,
    /// Whether other changes tell of it: a file that only moved with its folder, or a folder that
    /// came or went with its files.
    pub is_implied: bool,
}

impl Change {
    /// The new side, or else the old.
    pub fn subject(&self) -> Located {
        self.new.or(self.old).expect("a change has at least one side")
    }

    /// Where it was, if it was renamed.
    pub fn renamed_from(&self) -> Option<Located> {
        self.old.filter(|old| old.place != self.subject().place)
    }
}

/// Changes that one path stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// From the root, with no leading `/`.
    pub path: Vec<u8>,
    /// Whether that is a folder.
    pub is_folder: bool,
    /// How many files are added, changed or removed.
    pub files: u64,
    /// Their new sizes, added up.
    pub bytes: u64,
}

/// The differences between two trees.
pub struct Diff {
    effect: Arc<Effect>,
    /// Whether a user would see a change at each place.
    differs: Vec<bool>,
    /// In the order of their paths.
    pub changes: Vec<Change>,
    /// What else differs: git's own data, and what the base's `.gitignore` files cover.
    pub folded: Vec<Group>,
    /// What becomes of git's refs.
    pub refs: Vec<RefMove>,
    /// How the machine differs, if it does. With no part and no file, only its memory does.
    pub machine: Option<MachineDiff>,
}

impl Diff {
    /// Compares two trees of one volume. With `all`, nothing is folded.
    pub fn new(old: &Tree, new: &Tree, selection: &Selection, all: bool) -> Result<Self> {
        let effect = Effect::of_replacing(old, new, Ino::ROOT, selection)?;
        Self::of(effect.into(), selection.has_machine() && machine_is_touched(old, new)?, all)
    }

    pub(crate) fn of(effect: Arc<Effect>, takes_machine: bool, all: bool) -> Result<Self> {
        let folds = if all { vec![None; effect.places.len()] } else { effect.folds()? };
        let machine = || MachineDiff::new(&effect.trees[TARGET], &effect.trees[SOURCE]);
        let (mut changes, mut differs, mut folded) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (index, fold) in folds.into_iter().enumerate() {
            let (old, new) = (effect.places[index].nodes[TARGET], effect.result(index));
            differs.push(match effect.choices[index] {
                Choice::Target => false,
                Choice::Source => !effect.is_same(index, TARGET, SOURCE)?,
                _ => old.or(new).is_some(),
            });
            if !differs[index] {
                continue;
            }
            if let Some(top) = fold {
                let size = match &effect.choices[index] {
                    Choice::Written { bytes, .. } => bytes.len() as u64,
                    _ => effect.result_item(index)?.map_or(0, |item| item.inode.size),
                };
                effect.count(folded.entry(top).or_insert_with(|| effect.group(top)), index, size);
            } else if old.map(Node::is_directory) == new.map(Node::is_directory) {
                changes.extend(effect.change(index, old, new)?);
            } else {
                changes.extend(effect.change(index, old, None)?);
                changes.extend(effect.change(index, None, new)?);
            }
        }
        effect.pair_renames(&mut changes)?;
        Ok(Self {
            changes,
            folded: folded.into_values().collect(),
            refs: effect.ref_moves()?,
            machine: takes_machine.then(machine).transpose()?,
            differs,
            effect,
        })
    }

    /// What the filters hold back.
    pub fn left_out(&self) -> Result<Vec<Group>> {
        self.effect.left_out()
    }

    /// From the root, with no leading `/`.
    pub fn path(&self, located: Located) -> Vec<u8> {
        self.effect.path(located.place)
    }

    /// Whether a change is to something in `.git` that can make git run a program.
    pub fn can_run(&self, change: &Change) -> bool {
        self.effect.parts[change.subject().place] == Part::Setting
    }

    /// The new content of a change, if it is merged from both sides'.
    pub fn merged(&self, change: &Change) -> Option<&Arc<[u8]>> {
        match &self.effect.choices[change.new?.place] {
            Choice::Written { bytes, .. } => Some(bytes),
            _ => None,
        }
    }
}

impl Effect {
    fn change(&self, place: usize, old: Option<Node>, new: Option<Node>) -> Result<Option<Change>> {
        let has_entries = |tree: usize, node: Node| -> Result<bool> {
            Ok(node.is_directory() && !self.trees[tree].is_empty(node.ino)?)
        };
        let is_implied = match (old, new) {
            (None, None) => return Ok(None),
            (Some(node), None) => has_entries(TARGET, node)?,
            (None, Some(_)) => {
                self.children(place).any(|child| self.result(child).is_some())
                    && self.is_plain(place)?
            }
            _ => false,
        };
        let [old, new] = [old, new].map(|node| Some(Located { node: node?, place }));
        Ok(Some(Change { old, new, is_modified: true, is_implied }))
    }

    /// Whether a new folder gives nobody more than any would: no special bit, no write for all, no other owner, no attribute.
    fn is_plain(&self, place: usize) -> Result<bool> {
        let Some(item) = self.result_item(place)? else { return Ok(true) };
        Ok(item.inode.mode & 0o7002 == 0
            && [item.inode.uid, item.inode.gid] == [VIEWER; 2]
            && item.xattrs()?.is_empty())
    }

    /// Makes one change of each removal and addition that have the same inode.
    fn pair_renames(&self, changes: &mut Vec<Change>) -> Result<()> {
        let mut removed: HashMap<Ino, usize> = (changes.iter().enumerate())
            .filter(|(_, change)| change.new.is_none())
            .map(|(index, change)| (change.subject().node.ino, index))
            .collect();
        let mut moved_folders = HashSet::new();
        for index in 0..changes.len() {
            let Change { old: None, new: Some(new), .. } = changes[index] else { continue };
            let Some(from) = removed.remove(&new.node.ino) else { continue };
            let Some(old) = changes[from].old.take() else { continue };
            let item = |tree: usize| Item::new(&self.trees[tree], new.node.ino);
            let is_modified = !item(TARGET)?.is_same(&item(SOURCE)?)?;
            let (from, to) = (&self.places[old.place], &self.places[new.place]);
            let is_carried =
                from.name() == to.name() && moved_folders.contains(&(from.parent, to.parent));
            if new.node.is_directory() {
                moved_folders.insert((old.place, new.place));
            }
            let can_run = |located: Located| self.parts[located.place] == Part::Setting;
            let is_implied = is_carried && !is_modified && (can_run(old) || !can_run(new));
            changes[index] = Change { old: Some(old), new: Some(new), is_modified, is_implied };
        }
        changes.retain(|change| change.old.is_some() || change.new.is_some());
        Ok(())
    }
}
