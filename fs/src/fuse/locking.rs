//! File locks that hold across kernels.
//!
//! A lock ends when its file is closed, so a kernel that takes part must report every open and close. That costs three round
//! trips for each file, and so only shared mounts do.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use fuser::{FileHandle, LockOwner};
use ramet_store::{Error as StoreError, waiting};

use super::adapter::Adapter;
use crate::view::{Lock, Mode, NodeId};
use crate::{Error, Result};

/// Who grants the locks that a mount's processes ask for.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Locking {
    /// Its kernel, to them alone.
    #[default]
    Local,
    /// The ref, to all shared mounts.
    Shared,
    /// The same, through a relay. A request that would wait is refused after a moment, and the relay sends it again.
    Relayed,
}

/// A saved kernel still has handles of an earlier daemon's, so they are counted from the time.
pub(super) fn new_handle() -> FileHandle {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        AtomicU64::new(u64::try_from(now.as_nanos()).unwrap_or(0))
    });
    FileHandle(NEXT.fetch_add(1, Ordering::Relaxed))
}

/// What a request asks for. `flock` gives no range.
pub(super) fn wanted(
    handle: FileHandle,
    owner: LockOwner,
    range: Option<(u64, u64)>,
    kind: i32,
    pid: u32,
) -> Option<Lock> {
    let mode = match kind {
        libc::F_RDLCK => Mode::Shared,
        libc::F_WRLCK => Mode::Exclusive,
        libc::F_UNLCK => Mode::Free,
        _ => return None,
    };
    let (first, last) = range.unwrap_or((0, u64::MAX));
    (first <= last).then_some(Lock {
        owner: owner.0,
        handle: handle.0,
        pid,
        is_flock: range.is_none(),
        mode,
        first,
        last,
    })
}

impl Adapter {
    pub fn lock_against(&self, id: NodeId, wanted: Option<Lock>) -> Result<Option<Lock>> {
        let (node, wanted) = (self.view.node(id)?, wanted.ok_or(Error::Invalid("no such lock"))?);
        Ok(waiting::lock(node.files.holds())?.lock_against(self.view.actor, node.ino, &wanted))
    }

    /// Takes, changes or frees a lock. It returns once the kernel has heard of all that earlier holders wrote.
    pub fn set_lock(&self, id: NodeId, wanted: Option<Lock>, mut waits: bool) -> Result<()> {
        let (node, wanted) = (self.view.node(id)?, wanted.ok_or(Error::Invalid("no such lock"))?);
        let (actor, mut holds) = (self.view.actor, waiting::lock(node.files.holds())?);
        let (unlocked, began) = (holds.unlocked.clone(), Instant::now());
        loop {
            // The host that has taken the branch grants its locks now.
            if let Err(taken @ StoreError::Followed { .. }) =
                node.files.reference().check_writable()
                && !self.read_only
                && wanted.mode != Mode::Free
            {
                return Err(taken.into());
            }
            let is_free = holds.lock_against(actor, node.ino, &wanted).is_none();
            let viewer = holds
                .viewer(actor)
                .filter(|viewer| viewer.id_of(node.ino) == Some(id))
                .ok_or(Error::Stale)?;
            // As on a disk, a `flock` that cannot be changed at once is given up, or two readers could never become writers.
            if is_free || wanted.is_flock {
                viewer.locks.set(
                    node.ino,
                    if is_free { wanted } else { Lock { mode: Mode::Free, ..wanted } },
                )?;
            }
            match (is_free, waits) {
                (true, _) => break,
                (false, false) => return Err(Error::Locked),
                (false, true) => waiting::check()?,
            }
            unlocked.wait_for(&mut holds, waiting::POLL);
            waits = self.locking == Locking::Shared || began.elapsed() < waiting::POLL;
        }
        drop(holds);
        unlocked.notify_all();
        // Taking the lock again changes nothing.
        if wanted.mode == Mode::Free { Ok(()) } else { self.await_notices() }
    }

    /// Waits until the kernel has heard of all changes so far. A worker must not, since a notice may wait for a request.
    pub fn await_notices(&self) -> Result<()> {
        if !self.view.notices.is_settled() {
            if let Err(error @ StoreError::WouldWait) = waiting::check() {
                return Err(error.into());
            }
            self.view.settle();
        }
        Ok(())
    }

    /// For a close, which does not fail.
    pub fn free_locks(&self, id: NodeId, which: impl Fn(&Lock) -> bool) -> Result<()> {
        let Ok(node) = self.view.node(id) else { return Ok(()) };
        let mut holds = waiting::lock(node.files.holds())?;
        if let Some(viewer) =
            holds.viewer(self.view.actor).filter(|viewer| !viewer.locks.is_empty())
        {
            viewer.locks.free(node.ino, which);
            holds.unlocked.notify_all();
        }
        Ok(())
    }
}
