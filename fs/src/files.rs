//! The files of one ref.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use ramet_store::{Intent, MAX_EXTENT_BYTES, Ref, RefLock, Volume};

use crate::holds::Holds;
use crate::keys::{Key, ORPHANAGE, Part};
use crate::{Edit, Error, Ino, Result, Tree};

/// How many orphans one record frees.
const REAPED_AT_ONCE: usize = 1024;

/// Who makes a change. A view is not told of its own, and a claim admits only its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Actor(u64);

impl Actor {
    const ANYONE: Self = Self(0);

    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What a branch's new tree does to its machine.
#[derive(Clone, Copy)]
pub(crate) enum Machine {
    /// It has the very same one, which may run on.
    Stays,
    Goes,
}

/// What all handles on one ref share.
struct Shared {
    reference: Ref,
    /// Taken after the ref's writer lock, never before.
    holds: Mutex<Holds>,
    /// It may have orphans that were left because freeing them would have waited for a bucket.
    owes_sweep: AtomicBool,
}

/// A handle on the files of one branch or checkpoint.
#[derive(Clone)]
pub struct Files {
    shared: Arc<Shared>,
    actor: Actor,
    /// What its edits count as when space is short.
    intent: Intent,
    /// Whether its syncs leave the bucket out, whatever the volume asks.
    is_local: bool,
}

impl Files {
    /// Only one may be made for a ref that anyone else can reach; its clones share its holds.
    pub(crate) fn new(reference: Ref) -> Self {
        Self::plain(Arc::new(Shared {
            reference,
            holds: Mutex::default(),
            owes_sweep: AtomicBool::new(false),
        }))
    }

    fn plain(shared: Arc<Shared>) -> Self {
        Self { shared, actor: Actor::ANYONE, intent: Intent::Grow, is_local: false }
    }

    pub(crate) fn acting_as(&self, actor: Actor) -> Self {
        Self { actor, ..Self::plain(self.shared.clone()) }
    }

    /// A handle whose edits no quota refuses, to save what would otherwise be lost.
    pub fn past_quota(&self) -> Self {
        Self { intent: Intent::Save, ..self.clone() }
    }

    /// A handle whose syncs and commands wait for the local disk alone. Its user waits for the bucket later.
    pub fn local(&self) -> Self {
        Self { is_local: true, ..self.clone() }
    }

    pub(crate) fn actor(&self) -> Actor {
        self.actor
    }

    pub(crate) fn is_local(&self) -> bool {
        self.is_local
    }

    pub(crate) fn intent(&self) -> Intent {
        self.intent
    }

    pub(crate) fn holds(&self) -> &Mutex<Holds> {
        &self.shared.holds
    }

    /// The ref.
    pub fn reference(&self) -> &Ref {
        &self.shared.reference
    }

    /// The ref's volume.
    pub fn volume(&self) -> &Arc<Volume> {
        self.reference().volume()
    }

    /// False for a checkpoint, and for another host's branch.
    pub fn is_writable(&self) -> bool {
        self.reference().is_writable()
    }

    /// Whether both are handles on one ref.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// The files as they are now.
    pub fn tree(&self) -> Result<Tree> {
        Ok(Tree(self.reference().snapshot()?))
    }

    /// A tree that has one file as it is now, and nothing else. So it keeps only that file's space from gc.
    pub fn tree_of_only(&self, ino: Ino) -> Result<Tree> {
        let draft = self.reference().draft()?;
        let mut others = draft.reference().begin(Intent::Free)?;
        others.delete_range(&Key::new(ORPHANAGE, Part::Inode), &Key::new(ino, Part::Inode))?;
        others.delete_range(&Key::after_inode(ino), &Key::after_inode(Ino(u64::MAX)))?;
        others.commit()?;
        Ok(Tree(draft.reference().snapshot()?))
    }

    /// Makes the changes of `change`: all, or none if it fails. Other writers of the branch wait meanwhile.
    pub fn edit<T, E: From<Error>>(
        &self,
        change: impl FnOnce(&mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        self.edit_with(self.intent, change)
    }

    /// As [`Self::edit`], for changes that only remove. They work on a full disk and over a quota.
    pub fn edit_freeing<T, E: From<Error>>(
        &self,
        change: impl FnOnce(&mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        self.edit_with(Intent::Free, change)
    }

    pub(crate) fn edit_with<T, E: From<Error>>(
        &self,
        intent: Intent,
        change: impl FnOnce(&mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut edit = Edit::new(self.reference().begin(intent).map_err(Error::from)?, self);
        let result = change(&mut edit)?;
        edit.commit()?;
        Ok(result)
    }

    /// Makes all changes so far durable.
    pub fn sync(&self) -> Result<()> {
        Ok(if self.is_local { self.volume().sync() } else { self.reference().sync_as_asked() }?)
    }

    /// Waits, with a deadline, until every view shows all changes so far.
    pub fn settle(&self) {
        let views = self.holds().lock().views();
        views.iter().for_each(|view| view.settle());
    }

    /// Makes all changes so far durable and visible everywhere.
    pub fn commit(&self) -> Result<()> {
        let synced = self.sync();
        self.settle();
        synced
    }

    /// Writes any amount into a file, in as many records as that takes.
    pub fn write(&self, ino: Ino, offset: u64, data: &[u8]) -> Result<()> {
        let offsets = (offset..u64::MAX).step_by(MAX_EXTENT_BYTES);
        let mut parts = offsets.zip(data.chunks(MAX_EXTENT_BYTES));
        parts.try_for_each(|(offset, part)| self.edit(|edit| edit.write(ino, offset, part)))
    }

    /// Frees every orphan that nothing holds.
    pub fn sweep(&self) -> Result<()> {
        let orphans = self.tree()?.orphans()?;
        self.reap(&orphans)
    }

    /// As [`Self::sweep`], but not beside a machine: its saved memory may hold orphans open.
    pub(crate) fn sweep_unless_machine(&self) {
        if !self.is_writable() {
            return;
        }
        let has_machine = self.tree().and_then(|tree| Ok(!tree.is_empty(Ino::MACHINE)?));
        self.log_leak(
            has_machine.and_then(|has_machine| if has_machine { Ok(()) } else { self.sweep() }),
        );
    }

    /// Frees an inode that has lost a hold, if it is an orphan and that was the last.
    pub(crate) fn release(&self, ino: Ino) {
        let is_orphan = self.tree().and_then(|tree| tree.is_orphan(ino));
        self.log_leak(
            is_orphan.and_then(|is_orphan| if is_orphan { self.reap(&[ino]) } else { Ok(()) }),
        );
    }

    /// As [`Self::release`], but fails if another thread should free the orphan, since that has to wait.
    pub(crate) fn release_unless_waiting(&self, ino: Ino) -> Result<()> {
        if !self.is_writable() {
            return Ok(());
        }
        match self.tree().and_then(|tree| tree.is_orphan(ino)) {
            Ok(true) => match self.reap(&[ino]) {
                Err(error) if error.would_wait() => return Err(error),
                reaped => self.log_leak(reaped),
            },
            // Few files are orphans, so it is not worth a thread to find out.
            other => self.log_leak(other.map(drop)),
        }
        Ok(())
    }

    pub(crate) fn owe_sweep(&self) {
        self.shared.owes_sweep.store(true, Ordering::Relaxed);
    }

    /// Whether a sweep was put off since the last call.
    pub(crate) fn take_owed_sweep(&self) -> bool {
        self.shared.owes_sweep.swap(false, Ordering::Relaxed)
    }

    fn reap(&self, orphans: &[Ino]) -> Result<()> {
        for batch in orphans.chunks(REAPED_AT_ONCE).filter(|_| self.is_writable()) {
            self.edit_freeing(|edit| {
                batch.iter().for_each(|orphan| edit.reap(*orphan));
                Ok::<_, Error>(())
            })?;
        }
        Ok(())
    }

    /// Nobody waits for an orphan to be freed, and the next sweep tries again.
    fn log_leak(&self, result: Result<()>) {
        match result {
            Ok(()) | Err(Error::Store(ramet_store::Error::Gone)) => {}
            Err(error) if error.would_wait() => self.owe_sweep(),
            Err(error) => {
                tracing::warn!(branch = self.reference().label(), %error, "cannot free unlinked files yet")
            }
        }
    }

    /// Runs `replace`, which may give the branch a whole other tree, as `action` ("roll back").
    ///
    /// No writer runs meanwhile. Before the next one does, every hold on a file that differs is
    /// void, so nothing that had the old file can write into the new one.
    pub(crate) fn replace_tree<T>(
        &self,
        action: &str,
        replace: impl FnOnce(&RefLock) -> Result<T>,
    ) -> Result<T> {
        self.replace_locked_tree(self.reference().lock()?, action, Machine::Goes, replace)
    }

    /// As [`Self::replace_tree`], for a caller that has kept the writers out to prepare the tree.
    pub(crate) fn replace_locked_tree<T>(
        &self,
        lock: RefLock,
        action: &str,
        machine: Machine,
        replace: impl FnOnce(&RefLock) -> Result<T>,
    ) -> Result<T> {
        let mut holds = self.holds().lock();
        match machine {
            Machine::Stays => holds.check_only_machine(action, self.reference())?,
            Machine::Goes => holds.check_unclaimed(action, self.reference())?,
        }
        let old = self.tree()?;
        let result = replace(&lock);
        if let Ok(new) = self.tree() {
            holds.void_changed(&old, &new);
        }
        drop((holds, lock, old));
        self.sweep_unless_machine();
        self.settle();
        result.and_then(|done| self.sync().map(|()| done))
    }
}
