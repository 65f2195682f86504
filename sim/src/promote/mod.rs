//! A promote on the real store, and what the reference merge says that it must give.

use std::collections::BTreeSet;

use fastrand::Rng;
use ramet_fs::diff::Selection;
use ramet_fs::merge::{Promote, Side};
use ramet_fs::{Files, Ino, Result, Workspaces};

use crate::model::Tree;
use crate::model::merge::{Rules, Stamped, merge};
use crate::observe;

#[cfg(test)]
mod tests;

impl Rules {
    /// `path` draws a path to select or to exclude.
    pub fn draw(rng: &mut Rng, mut path: impl FnMut(&mut Rng) -> String) -> Self {
        Self {
            prefer: [None, None, Some(Side::Source), Some(Side::Target)][rng.usize(..4)],
            replace: rng.u8(..12) == 0,
            only: (rng.u8(..8) == 0).then(|| path(rng)),
            excluded: (rng.u8(..8) == 0).then(|| path(rng)),
        }
    }

    pub fn real(&self) -> Result<Promote> {
        let paths = |path: &Option<String>| Vec::from_iter(path.clone().map(String::into_bytes));
        let selection = Selection::new(&paths(&self.only), &paths(&self.excluded))?;
        Ok(Promote { prefer: self.prefer, replace: self.replace, selection, ..Promote::default() })
    }
}

fn stamped(files: &Files) -> Result<Stamped> {
    let real = files.tree()?;
    let tree = observe::tree(&real)?;
    let stamp = |(number, _): &(u64, _)| {
        real.inode(Ino(*number)).map(|inode| (*number, (inode.version, inode.mtime)))
    };
    Ok(Stamped { stamps: tree.0.values().map(stamp).collect::<Result<_>>()?, tree })
}

/// Base, source and target as the store has them; none if the two have no checkpoint in common.
fn sides(workspaces: &Workspaces, source: &Files, target: &Files) -> Result<Option<[Stamped; 3]>> {
    let Some(base) = source.reference().merge_base(target.reference())? else { return Ok(None) };
    Ok(Some([stamped(&workspaces.files_of(base))?, stamped(source)?, stamped(target)?]))
}

/// The target's tree after a promote, or the paths in conflict; none if the two are unrelated.
pub(crate) fn predict(
    workspaces: &Workspaces,
    source: &Files,
    target: &Files,
    rules: &Rules,
) -> Result<Option<Result<Tree, BTreeSet<String>>>> {
    Ok(sides(workspaces, source, target)?.map(|sides| merge(sides.each_ref(), rules)))
}
