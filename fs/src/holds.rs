//! Who holds which inodes of a ref: kernels through their views, staged uploads, and claims.
//!
//! - A held inode that loses its last name becomes an orphan and stays readable.
//! - When the ref's tree is replaced, the holds on each file that differs become void.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Condvar;
use ramet_store::{Difference, Ref};

use crate::files::Actor;
use crate::keys::{ORPHANAGE, Parsed, Part};
use crate::lease::Leases;
use crate::view::{Change, Lock, Locks, View, Viewer};
use crate::{Error, Files, Ino, Inode, Result, Tree};

#[derive(Default)]
pub(crate) struct Holds {
    pub viewers: Vec<Viewer>,
    pub staged: HashSet<Ino>,
    claims: HashMap<Ino, Claimant>,
    pub leases: Leases,
    /// The file locks of views that are [about to come back](crate::LockReservation).
    pub reserved: Locks,
    /// Told when a file lock may have become free.
    pub unlocked: Arc<Condvar>,
}

/// Asks a branch's machine to save itself there and end. It may return before that is done.
pub type Vacate = Arc<dyn Fn() + Send + Sync>;

struct Claimant {
    actor: Actor,
    why: String,
    /// Only the branch's own machine has one.
    vacate: Option<Vacate>,
}

impl Holds {
    pub fn is_held(&self, ino: Ino) -> bool {
        self.viewers.iter().any(|viewer| viewer.knows(ino))
            || self.staged.contains(&ino)
            || self.claims.contains_key(&ino)
    }

    pub fn views(&self) -> Vec<Arc<View>> {
        self.viewers.iter().map(|viewer| viewer.view.clone()).collect()
    }

    pub fn viewer(&mut self, actor: Actor) -> Option<&mut Viewer> {
        self.viewers.iter_mut().find(|viewer| viewer.view.actor == actor)
    }

    /// A file lock that stands against one that a view wants. Another kernel's has no pid.
    pub fn lock_against(&self, actor: Actor, ino: Ino, wanted: &Lock) -> Option<Lock> {
        let viewers = self.viewers.iter().map(|viewer| (&viewer.locks, viewer.view.actor == actor));
        viewers.chain([(&self.reserved, false)]).find_map(|(locks, is_own)| {
            let held = locks.against(ino, wanted, is_own)?;
            Some(Lock { pid: if is_own { held.pid } else { 0 }, ..held })
        })
    }

    /// Tells every view but the one that made them of some changes.
    pub fn announce(&self, actor: Actor, changes: &[Change]) {
        for viewer in self.viewers.iter().filter(|viewer| viewer.view.actor != actor) {
            viewer.announce(changes);
        }
    }

    /// Refuses an `action` on the whole ref while any file of it is claimed.
    pub fn check_unclaimed(&self, action: &str, reference: &Ref) -> Result<()> {
        refuse(self.claims.values().next(), action, reference)
    }

    /// As [`Self::check_unclaimed`], but for the claim of the ref's machine.
    pub fn check_only_machine(&self, action: &str, reference: &Ref) -> Result<()> {
        refuse(self.claims.values().find(|other| other.vacate.is_none()), action, reference)
    }

    /// The way to the branch's machine, if that runs.
    pub fn machine(&self) -> Option<Vacate> {
        self.claims.values().find_map(|claimant| claimant.vacate.clone())
    }

    /// Voids the holds on what differs between two trees, and tells the views.
    pub fn void_changed(&mut self, old: &Tree, new: &Tree) {
        if self.viewers.is_empty() && self.staged.is_empty() {
            return;
        }
        if let Err(error) = self.void_by_diff(old, new) {
            tracing::warn!(%error, "cannot tell which files changed, so every open one is stale");
            self.void_all();
        }
    }

    fn void_by_diff(&mut self, old: &Tree, new: &Tree) -> Result<()> {
        let mut current = ORPHANAGE;
        for difference in old.0.diff(&new.0) {
            let difference = difference?;
            let key = Parsed::new(difference.key())?;
            // A merge gives new times to files that it leaves alone, and those may be in use.
            if key.is(Part::Inode) && has_only_new_times(&difference)? {
                self.viewers
                    .iter()
                    .for_each(|viewer| viewer.announce(&[Change::Attributes(key.ino)]));
                continue;
            }
            if key.ino != current {
                self.finish_inode(std::mem::replace(&mut current, key.ino), old, new)?;
            }
            if key.is(Part::Entry) {
                let name = key.entry_name().into();
                let was_file = difference.sides().0.is_some() && !key.rest.ends_with(b"/");
                let change = [if was_file {
                    Change::Unlinked(key.ino, name)
                } else {
                    Change::Entry(key.ino, name)
                }];
                self.viewers.iter().for_each(|viewer| viewer.announce(&change));
            }
        }
        self.finish_inode(current, old, new)
    }

    fn finish_inode(&mut self, ino: Ino, old: &Tree, new: &Tree) -> Result<()> {
        if !self.is_held(ino) {
            return Ok(());
        }
        self.staged.remove(&ino);
        // A directory lives on, so that a shell inside it does. But a kernel never revives one
        // that it has removed.
        let lives_on = match old.find_inode(ino)? {
            Some(inode) => inode.is_directory() && inode.links > 0,
            None => new.find_inode(ino)?.is_some_and(|inode| inode.is_directory()),
        };
        let names = if lives_on { Vec::new() } else { old.names(ino)? };
        let names = names.into_iter().map(|(directory, name)| Change::Entry(directory, name));
        let changes: Vec<Change> = names.chain([Change::Data(ino, 0..u64::MAX)]).collect();
        for viewer in &mut self.viewers {
            viewer.announce(&changes);
            if !lives_on {
                viewer.void(ino);
            }
        }
        Ok(())
    }

    /// Voids every hold but those on the views' roots.
    pub fn void_all(&mut self) {
        self.staged.clear();
        self.viewers.iter_mut().for_each(Viewer::void_all);
    }
}

fn has_only_new_times(difference: &Difference) -> Result<bool> {
    let Difference::Changed(old, new) = difference else { return Ok(false) };
    let (old, new) = (Inode::decode(old.bytes()?)?, Inode::decode(new.bytes()?)?);
    Ok(!old.is_directory() && new == Inode { mtime: new.mtime, ctime: new.ctime, ..old })
}

fn refuse(claimant: Option<&Claimant>, action: &str, reference: &Ref) -> Result<()> {
    claimant.map_or(Ok(()), |Claimant { why, .. }| {
        Err(Error::Busy(format!("cannot {action} {}: {why}", reference.label())))
    })
}

/// The exclusive use of one file, such as a disk that a guest has. It ends when this is dropped.
pub struct Claim {
    files: Files,
    ino: Ino,
}

impl Files {
    /// Claims a file. Others cannot change or remove it, nor replace or delete its branch, and are
    /// told `why`, as in "disk data.img is open over NBD".
    pub fn claim(&self, ino: Ino, why: &str) -> Result<Claim> {
        self.claim_as(ino, why, None)
    }

    /// As [`Self::claim`], for the branch's machine. It does not stand against a deletion by name:
    /// whoever asks for one ends the machine once that has succeeded. Another host that takes the
    /// branch over cannot be refused, so `vacate` is called then.
    pub fn claim_for_machine(&self, ino: Ino, vacate: Vacate) -> Result<Claim> {
        self.claim_as(ino, "its machine is running", Some(vacate))
    }

    /// Refuses an `action` ("roll back") that claims would stop even with the machine suspended.
    pub fn check_only_machine(&self, action: &str) -> Result<()> {
        self.holds().lock().check_only_machine(action, self.reference())
    }

    fn claim_as(&self, ino: Ino, why: &str, vacate: Option<Vacate>) -> Result<Claim> {
        // An edit that is under way has already passed its check of the claims.
        let _writer = self.is_writable().then(|| self.reference().lock()).transpose()?;
        let mut holds = self.holds().lock();
        self.tree()?.file(ino)?;
        if let Some(Claimant { why, .. }) = holds.claims.get(&ino) {
            return Err(Error::Busy(why.clone()));
        }
        let files = self.acting_as(Actor::new());
        holds.claims.insert(ino, Claimant { actor: files.actor(), why: why.into(), vacate });
        Ok(Claim { files, ino })
    }

    /// Refuses a change to a file that someone else has claimed.
    pub(crate) fn check_claim(&self, ino: Ino) -> Result<()> {
        match self.holds().lock().claims.get(&ino) {
            Some(Claimant { actor, why, .. }) if *actor != self.actor() => {
                Err(Error::Busy(why.clone()))
            }
            _ => Ok(()),
        }
    }
}

impl Claim {
    /// The one handle that may change the file.
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// The file.
    pub fn ino(&self) -> Ino {
        self.ino
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.files.holds().lock().claims.remove(&self.ino);
        self.files.release(self.ino);
    }
}
