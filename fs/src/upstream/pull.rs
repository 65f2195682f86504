//! Takes into a branch what has changed in its upstream, all at once or not at all. It copies no data.

use std::collections::HashSet;

use ramet_store::ObjectId;

use super::seen::{Local, Seen};
use super::{Action, Clash, Exchanged, Listed, Listing, Upstream, require_url};
use crate::edit::Batch;
use crate::files::Machine;
use crate::{
    Edit, Error, Files, Kind, NewInode, Result, SetInode, Tree, Version, Workspaces, path,
};

/// One of the two sides of a pull.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The bucket.
    Upstream,
    /// The branch.
    Local,
}

/// How to pull.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pull {
    /// Changes nothing, and says what would change.
    pub dry_run: bool,
    /// The side that wins where both have changed a file.
    pub prefer: Option<Side>,
}

/// A key at which the bucket differs from what the tree last saw.
struct Step<'a> {
    key: String,
    new: Option<&'a Listed>,
    local: Local,
    is_changed_here: bool,
}

/// The files that have been found to hold the bytes of an object.
type Equal = HashSet<(Version, ObjectId)>;

fn steps<'a>(tree: &Tree, listing: &'a Listing) -> Result<Vec<Step<'a>>> {
    let mut steps = Vec::new();
    let mut add = |key: &str, seen: Option<&Seen>, new| -> Result<()> {
        let local = tree.local(key)?;
        let is_changed_here = !key.ends_with('/') && !local.is_unchanged_since(seen);
        steps.push(Step { key: key.into(), new, local, is_changed_here });
        Ok(())
    };
    // Removals come first, so that a file can take the place of a folder.
    for seen in tree.all_seen() {
        let seen = seen?;
        if !listing.objects.contains_key(&seen.object.key) {
            add(&seen.object.key, Some(&seen), None)?;
        }
    }
    for (key, listed) in &listing.objects {
        let seen = tree.seen(key)?;
        if seen.as_ref().is_none_or(|seen| seen.object != listed.object) {
            add(key, seen.as_ref(), Some(listed))?;
        }
    }
    Ok(steps)
}

/// Carries out steps in a tree that nobody else sees.
struct Puller<'a> {
    listing: &'a Listing,
    equal: Equal,
    prefer: Option<Side>,
    done: Exchanged,
}

impl Puller<'_> {
    fn run(mut self, draft: &Files, steps: &[Step]) -> Result<Exchanged> {
        let mut batch = Batch::new(draft);
        for step in steps {
            match self.step(batch.edit()?, step) {
                Err(Error::NotDirectory | Error::IsDirectory) => {
                    self.done.conflicts.push((step.key.clone(), Clash::FileAndFolder));
                }
                result => result?,
            }
        }
        batch.finish()?;
        Ok(Exchanged { skipped: self.listing.skipped.clone(), ..self.done }.sorted())
    }

    fn step(&mut self, edit: &mut Edit, step: &Step) -> Result<()> {
        let key = &step.key;
        let version = match (step.local, step.new, self.prefer) {
            (_, new, _) if key.ends_with('/') => self.mark(edit, key, new).map(|()| None)?,
            _ if !step.is_changed_here => self.take(edit, step)?,
            (Local::Nothing | Local::Folder(_), None, _) => None,
            (Local::File(_, version), Some(new), _)
                if self.equal.contains(&(version, new.object.id())) =>
            {
                Some(version)
            }
            (_, _, Some(Side::Upstream)) => self.take(edit, step)?,
            (_, _, Some(Side::Local)) => None,
            (_, _, None) => {
                self.done.conflicts.push((key.clone(), Clash::BothChanged));
                return Ok(());
            }
        };
        edit.set_seen(
            key,
            step.new.map(|new| Seen { object: new.object.clone(), version }).as_ref(),
        )
    }

    /// Follows the coming or going of a folder's marker.
    fn mark(&mut self, edit: &mut Edit, key: &str, new: Option<&Listed>) -> Result<()> {
        let folder = key.trim_end_matches('/');
        let before = edit.tree().local(folder)?;
        if new.is_some() {
            let ino = edit.ensure_path(folder.as_bytes(), NewInode::implicit_directory())?;
            edit.set(ino, &SetInode { implicit: Some(false), ..SetInode::default() })?;
        } else {
            self.prune(edit, folder)?;
        }
        if before != edit.tree().local(folder)? {
            let action = if new.is_some() { Action::Add } else { Action::Remove };
            self.done.changes.push((key.into(), action, 0));
        }
        Ok(())
    }

    /// Makes the path what the bucket has, and returns the version of its file.
    fn take(&mut self, edit: &mut Edit, step: &Step) -> Result<Option<Version>> {
        let (folder, name) = path::split(step.key.as_bytes());
        let directory = edit.ensure_path(folder, NewInode::implicit_directory())?;
        let old = edit.tree().lookup(directory, name)?;
        let mut mode = 0o644;
        if let Some(old) = &old {
            if old.kind == Kind::File {
                mode = edit.tree().inode(old.ino)?.mode & 0o777;
            }
            match edit.remove(directory, name, old.kind == Kind::Directory) {
                Err(Error::NotEmpty) => return Err(Error::IsDirectory),
                removed => removed?,
            }
        }
        let Some(Listed { object, modified }) = step.new else {
            self.done.changes.push((step.key.clone(), Action::Remove, 0));
            return self.prune(edit, parent(&step.key)).map(|()| None);
        };
        let (ino, _) = edit.create(directory, name, NewInode::file(mode))?;
        edit.show_object(ino, object)?;
        let time = Some(*modified);
        let inode = edit.set(ino, &SetInode { atime: time, mtime: time, ..SetInode::default() })?;
        let action = if old.is_some() { Action::Change } else { Action::Add };
        self.done.changes.push((step.key.clone(), action, object.size));
        Ok(Some(inode.version))
    }

    /// Removes a folder and those above it, as far as they are empty here and in the bucket.
    fn prune(&self, edit: &mut Edit, mut folder: &str) -> Result<()> {
        while !folder.is_empty() {
            let tree = edit.tree();
            let Local::Folder(ino) = tree.local(folder)? else { break };
            let Some((directory, name)) = tree.parent(ino)? else { break };
            if !tree.is_empty(ino)? || self.listing.has_folder(folder) {
                break;
            }
            drop(tree);
            edit.remove_dir(directory, &name)?;
            folder = parent(folder);
        }
        Ok(())
    }
}

fn parent(key: &str) -> &str {
    key.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl Files {
    /// Fills the `main` of a new volume with the objects of a bucket, which becomes its upstream.
    pub fn show_bucket(&self, url: &str, bucket: &dyn Upstream) -> Result<Exchanged> {
        let listing = Listing::of(bucket)?;
        self.edit(|edit| edit.set_upstream_url(url))?;
        let steps = steps(&self.tree()?, &listing)?;
        let (equal, prefer, done) = Default::default();
        Puller { listing: &listing, equal, prefer, done }.run(self, &steps)
    }
}

impl Workspaces {
    /// Takes into a branch what has changed in the bucket. With a conflict, nothing changes.
    pub fn pull(&self, branch: &Files, how: Pull) -> Result<Exchanged> {
        let (volume, reference) = (branch.volume(), branch.reference());
        require_url(volume)?;
        reference.check_writable()?;
        let turn = self.upstreams.turn(volume);
        let _turn = turn.lock();
        let listing = Listing::of(&*self.upstreams.bucket(volume)?)?;

        // All requests are made before the writers are kept out.
        let (before, mut equal) = (branch.tree()?, Equal::new());
        let mut steps = steps(&before, &listing)?;
        for step in steps.iter().filter(|step| step.is_changed_here) {
            if let (Local::File(ino, version), Some(new)) = (step.local, step.new)
                && self.upstreams.matches(volume, (&before, ino), &new.object)?
            {
                equal.insert((version, new.object.id()));
            }
        }
        if steps.is_empty() {
            return Ok(Exchanged { skipped: listing.skipped.clone(), ..Exchanged::default() });
        }

        let lock = reference.lock()?;
        let now = branch.tree()?;
        if !now.0.is(&before.0) {
            steps = self::steps(&now, &listing)?;
        }
        let draft = reference.draft()?;
        let files = Files::new(draft.reference().clone());
        let puller =
            Puller { listing: &listing, equal, prefer: how.prefer, done: Exchanged::default() };
        let mut done = puller.run(&files, &steps)?;
        if how.dry_run || !done.conflicts.is_empty() {
            return Ok(done);
        }
        let undo = branch.replace_locked_tree(lock, "pull into", Machine::Goes, |lock| {
            Ok(lock.take(&draft, "its pull")?)
        });
        self.announce(Some(volume.id()), &[]);
        done.undo = Some(undo?);
        Ok(done)
    }
}
