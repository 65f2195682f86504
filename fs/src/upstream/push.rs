//! Writes what a ref has changed to its upstream, as ordinary objects.
//!
//! - Every key is checked before the first is written, and each write is conditional too.
//! - The bytes that it replaces are kept first, durably, if any ref needs them. So it can stop
//!   anywhere, and the order of its writes matters to no reader here.
//! - An object that already has the file's bytes is no conflict, so it can always be run again.
//! - A branch that is rolled back meanwhile does not record it, or its old files would seem changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ramet_store::parallel::{all, each};
use ramet_store::{Data, ForeignObject, Volume};

use super::kept::Copies;
use super::listing::fault;
use super::seen::{Local, Seen};
use super::{Action, Clash, Exchanged, Upstream, require_url, shows};
use crate::edit::Batch;
use crate::{Files, Ino, Kind, Result, Staged, Tree, Version, Workspaces, path};

const PARALLEL_REQUESTS: usize = 8;

/// A key at which the tree differs from what it last saw.
struct Step {
    key: String,
    old: Option<ForeignObject>,
    file: Option<(Ino, Version)>,
}

/// How a step stands.
enum State {
    /// The bucket has what the tree last saw.
    Due,
    /// The bucket has what the tree has now.
    There(Option<ForeignObject>),
    Clash(Clash),
}

/// The steps in the order of their keys. What a bucket cannot hold goes to `skipped`.
fn steps(tree: &Tree, skipped: &mut Vec<(Vec<u8>, &'static str)>) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    // The paths that stay folders in the bucket, though the tree has removed their markers.
    let mut marked = HashSet::new();
    for seen in tree.all_seen() {
        let old = seen?.object;
        match (tree.local(&old.key)?, old.key.ends_with('/')) {
            (Local::Folder(_), true) | (Local::File(..) | Local::Other, false) => {}
            (_, true) => {
                marked.extend(folders_above(&old.key).map(str::to_owned));
                skipped.push((old.key.into(), "a folder's marker cannot be deleted"));
            }
            (_, false) => steps.push(Step { key: old.key.clone(), old: Some(old), file: None }),
        }
    }
    let mut folders = vec![(Vec::new(), Ino::ROOT)];
    while let Some((folder, directory)) = folders.pop() {
        for entry in tree.entries(directory, b"") {
            let entry = entry?;
            let path = path::join(&folder, &entry.name);
            let key = str::from_utf8(&path).map_err(|_| "its name is not UTF-8");
            match (entry.kind, key.and_then(|key| fault(key).map_or(Ok(key), Err))) {
                (Kind::Directory, _) if !tree.is_empty(entry.ino)? => {
                    folders.push((path, entry.ino))
                }
                (Kind::Directory, Ok(key)) if tree.seen(&format!("{key}/"))?.is_some() => {}
                (Kind::Directory, _) => skipped.push((path, "it is an empty folder")),
                // A listing would leave its object out, and so a pull would remove the file.
                (Kind::File, Ok(key)) if marked.contains(key) => {
                    skipped.push((path, "a marker makes it a folder in the bucket"));
                }
                (Kind::File, Ok(key)) => {
                    let (seen, version) = (tree.seen(key)?, tree.inode(entry.ino)?.version);
                    if !Local::File(entry.ino, version).is_unchanged_since(seen.as_ref()) {
                        let (old, file) =
                            (seen.map(|seen| seen.object), Some((entry.ino, version)));
                        steps.push(Step { key: key.into(), old, file });
                    }
                }
                (Kind::File, Err(why)) => skipped.push((path, why)),
                _ => skipped.push((path, "it is not a regular file")),
            }
        }
    }
    steps.sort_by(|a, b| a.key.cmp(&b.key));
    skipped.sort();
    Ok(steps)
}

/// The path before each slash of a key.
fn folders_above(key: &str) -> impl Iterator<Item = &str> {
    key.match_indices('/').map(|(end, _)| &key[..end])
}

struct Pusher<'a> {
    workspaces: &'a Workspaces,
    volume: &'a Arc<Volume>,
    bucket: Arc<dyn Upstream>,
    tree: Tree,
}

impl Pusher<'_> {
    fn check(&self, step: &Step) -> Result<State> {
        let now = self.bucket.head(&step.key)?;
        let is_there = match (step.file, &now) {
            (Some((ino, _)), Some(object)) if now == step.old => shows(&self.tree, ino, object)?,
            (Some((ino, _)), Some(object)) => {
                self.workspaces.upstreams.matches(self.volume, (&self.tree, ino), object)?
            }
            (file, now) => file.is_none() && now.is_none(),
        };
        Ok(match step.file {
            _ if is_there => State::There(now),
            _ if now != step.old => State::Clash(Clash::BothChanged),
            Some((ino, _)) if !self.is_readable(ino, step)? => State::Clash(Clash::Unreadable),
            _ => State::Due,
        })
    }

    /// Whether the other objects that a file points to, as after a rename, are still there.
    fn is_readable(&self, ino: Ino, step: &Step) -> Result<bool> {
        let mut objects = HashMap::new();
        for placed in self.tree.extents(ino, 0) {
            if let Data::Foreign(foreign) = placed?.extent {
                objects.insert(foreign.object.id(), foreign.object);
            }
        }
        for (id, object) in objects.iter().filter(|(_, object)| step.old.as_ref() != Some(object)) {
            if Copies::of(self.volume)?.find(*id)?.is_none()
                && self.bucket.get(object, 0..1)?.is_none()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The objects that `due` replaces, that a ref may need, and that have no copy yet.
    fn to_keep<'a>(&self, due: &[&'a Step]) -> Result<Vec<&'a ForeignObject>> {
        let replaced = due.iter().filter_map(|step| step.old.as_ref());
        let mut replaced = replaced.filter(|old| old.size > 0).peekable();
        if replaced.peek().is_none() {
            return Ok(Vec::new());
        }
        // Another host may have refs that this one cannot see yet.
        let needed =
            (!self.volume.is_shared()).then(|| self.volume.foreign_objects()).transpose()?;
        let (copies, mut objects) = (Copies::of(self.volume)?, Vec::new());
        for old in replaced {
            let id = old.id();
            if needed.as_ref().is_none_or(|ids| ids.contains(&id)) && copies.find(id)?.is_none() {
                objects.push(old);
            }
        }
        Ok(objects)
    }

    /// Makes the volume durable, in its remote too, and learns of the other hosts' refs.
    fn sync(&self) -> Result<()> {
        self.volume.sync()?;
        if self.workspaces.store().remote().is_some() {
            self.volume.exchange()?;
        }
        Ok(())
    }

    fn write(&self, step: &Step) -> Result<State> {
        let written = match (step.file, &step.old) {
            (Some((ino, _)), old) => {
                match self.bucket.put(&step.key, old.as_ref(), &self.tree, ino) {
                    Err(error) if error.is_changed_upstream() => {
                        return Ok(State::Clash(Clash::Unreadable));
                    }
                    written => written?.map(Some),
                }
            }
            (None, Some(old)) => self.bucket.delete(old)?.then_some(None),
            (None, None) => Some(None),
        };
        Ok(match written {
            Some(now) => State::There(now),
            // A retry may have been refused because its first attempt got through.
            None => match self.check(step)? {
                State::Due => State::Clash(Clash::BothChanged),
                state => state,
            },
        })
    }

    /// Whether a removal must come before the writes, since a file and a folder change places.
    fn makes_way(&self, step: &Step) -> Result<bool> {
        let mut above = folders_above(&step.key).map(|folder| self.tree.local(folder));
        Ok(matches!(self.tree.local(&step.key)?, Local::Folder(_))
            || above.any(|local| matches!(local, Ok(Local::File(..)))))
    }

    fn report(&self, step: &Step) -> Result<(String, Action, u64)> {
        Ok(match (step.file, &step.old) {
            (Some((ino, _)), None) => (step.key.clone(), Action::Add, self.tree.file(ino)?.size),
            (Some((ino, _)), _) => (step.key.clone(), Action::Change, self.tree.file(ino)?.size),
            (None, _) => (step.key.clone(), Action::Remove, 0),
        })
    }

    /// Writes the steps, and adds to `there` each that the bucket has afterwards.
    fn write_all<'a>(
        &self,
        due: &[&'a Step],
        there: &mut Vec<(&'a Step, Option<ForeignObject>)>,
        done: &mut Exchanged,
    ) -> Result<()> {
        // A rename's new key is written before its old one goes.
        let (mut early_removals, mut writes, mut removals) = (Vec::new(), Vec::new(), Vec::new());
        for &step in due {
            match step.file {
                Some(_) => writes.push(step),
                None if self.makes_way(step)? => early_removals.push(step),
                None => removals.push(step),
            }
        }
        for round in [early_removals, writes, removals] {
            let (states, outcome) = each(&round, PARALLEL_REQUESTS, |step| self.write(step));
            for (step, state) in states.into_iter().map(|(index, state)| (round[index], state)) {
                match state {
                    State::There(now) => {
                        done.changes.push(self.report(step)?);
                        there.push((step, now));
                    }
                    State::Clash(clash) => done.conflicts.push((step.key.clone(), clash)),
                    State::Due => {}
                }
            }
            if outcome.is_err() || !done.conflicts.is_empty() {
                return outcome;
            }
        }
        Ok(())
    }
}

/// Records in a branch what the bucket has now, unless the branch has lost the witness of the push.
fn record(
    branch: &Files,
    witness: &Staged,
    there: Vec<(&Step, Option<ForeignObject>)>,
) -> Result<()> {
    let mut batch = Batch::new(branch);
    for (step, now) in there {
        let version = step.file.map(|(_, version)| version);
        let edit = batch.edit()?;
        if !witness.is_held() {
            break;
        }
        edit.set_seen(&step.key, now.map(|object| Seen { object, version }).as_ref())?;
    }
    batch.finish().and_then(|()| branch.sync())
}

impl Workspaces {
    /// Writes a ref's changes to the bucket. If the checks find a conflict it writes nothing; one
    /// that arises later stops it, and `changes` then has what was written.
    pub fn push(&self, files: &Files, dry_run: bool) -> Result<Exchanged> {
        let volume = files.volume();
        require_url(volume)?;
        let turn = self.upstreams.turn(volume);
        let _turn = turn.lock();
        let bucket = self.upstreams.bucket(volume)?;
        let (mut tree, mut done, mut witness) = (files.tree()?, Exchanged::default(), None);
        let mut steps = steps(&tree, &mut done.skipped)?;
        if !dry_run && files.is_writable() && !steps.is_empty() {
            let (staged, now) = files.witness()?;
            if !now.0.is(&tree.0) {
                done.skipped.clear();
                steps = self::steps(&now, &mut done.skipped)?;
            }
            (tree, witness) = (now, Some(staged));
        }
        let pusher = Pusher { workspaces: self, volume, bucket, tree };

        let (mut due, mut there) = (Vec::new(), Vec::new());
        for (step, state) in
            steps.iter().zip(all(&steps, PARALLEL_REQUESTS, |step| pusher.check(step))?)
        {
            match state {
                State::Due => due.push(step),
                State::There(now) => there.push((step, now)),
                State::Clash(clash) => done.conflicts.push((step.key.clone(), clash)),
            }
        }
        if !done.conflicts.is_empty() {
            return Ok(done);
        }
        // Also so that no crash can bring back a ref that needed what this push replaces.
        let replaces = !dry_run && due.iter().any(|step| step.old.is_some());
        if replaces {
            pusher.sync()?;
        }
        let kept = pusher.to_keep(&due)?;
        done.kept_bytes = kept.iter().map(|object| object.size).sum();
        if dry_run {
            done.changes = due.iter().map(|step| pusher.report(step)).collect::<Result<_>>()?;
            return Ok(done);
        }
        let is_gone = all(&kept, PARALLEL_REQUESTS, |object| {
            match self.keep(volume, &*pusher.bucket, object) {
                Err(error) if error.is_changed_upstream() => Ok(true),
                copied => copied.map(|()| false),
            }
        })?;
        let gone = kept.iter().zip(is_gone).filter(|(_, is_gone)| *is_gone);
        done.conflicts.extend(gone.map(|(object, _)| (object.key.clone(), Clash::BothChanged)));
        if !done.conflicts.is_empty() {
            return Ok(done);
        }
        if replaces {
            pusher.sync()?;
        }

        let written = pusher.write_all(&due, &mut there, &mut done);
        let witness = witness.filter(|_| files.is_writable());
        let recorded = witness.map_or(Ok(()), |witness| record(files, &witness, there));
        written.and(recorded).map(|()| done.sorted())
    }
}
