//! New times for the files of a merge, so that `make` and `cargo` rebuild what it has outdated.
//!
//! Each side built from its own versions. So every file in which the sides differ becomes newer than
//! all that either built. Folders that are caches, or that git ignores, hold only outputs and keep
//! their times. Outputs that lie among the sources get new times too, but earlier ones.

use std::cmp::Reverse;
use std::time::Duration;

use crate::diff::effect::{BASE, Effect, SOURCE, TARGET};
use crate::edit::Batch;
use crate::git::Part;
use crate::{Files, Ino, Kind, Result, SetInode};

/// A guest's clock may be ahead by so much. A time beyond that is not chased.
const MAX_SKEW: Duration = Duration::from_secs(3600);
const STEP: Duration = Duration::from_micros(1);

impl Effect {
    /// `inos` are those of the result, which `draft` has, at each place.
    pub(super) fn renew_times(&self, draft: &Files, inos: &[Ino]) -> Result<()> {
        let (folds, now) = (self.folds()?, draft.volume().now());
        let (mut latest, mut cache_end, mut files) = (now, 0, Vec::new());
        for (index, place) in self.places.iter().enumerate() {
            if self.parts[index] != Part::Outside {
                continue;
            }
            if index >= cache_end && self.span(index).len() > 1 && self.is_cache(index)? {
                cache_end = self.span(index).end;
            }
            let file = self.result(index).filter(|node| node.kind == Kind::File);
            let Some(file) = file.map_or(Ok(None), |_| self.result_item(index))? else { continue };
            if file.inode.mtime < now.after(MAX_SKEW) {
                latest = latest.max(file.inode.mtime);
            }
            let version = |tree| self.item(index, tree).map(|i| i.map(|item| item.inode.version));
            let is_output = index < cache_end || folds[index].is_some_and(|top| top != index);
            if is_output || version(SOURCE)? == version(TARGET)? {
                continue;
            }
            // From the likeliest output to the likeliest source: what git ignores, then what is new,
            // then the rest against their order in the base, where outputs were newer than sources.
            let old = place.nodes[BASE].map(|node| self.trees[BASE].inode(node.ino)).transpose()?;
            let rank =
                (folds[index].is_none(), old.map(|old| Reverse(old.mtime)), file.inode.mtime);
            files.push((rank, inos[index]));
        }
        files.sort_unstable();
        let mut batch = Batch::new(draft);
        for (_, ino) in files {
            latest = latest.after(STEP);
            batch.edit()?.set(ino, &SetInode { mtime: Some(latest), ..SetInode::default() })?;
        }
        batch.finish()
    }
}
