//! What the calling thread may wait for.
//!
//! A bucket can take minutes to answer. A thread that others depend on therefore works
//! [`without_waiting`], and hands what would have to wait to a thread that serves that call alone.
//!
//! - Each wait on a bucket begins with [`check`], and repeats it every [`POLL`].
//! - A lock that may be held over such a wait is taken with [`lock`].
//! - Either fails before anything has changed, so the call can be made again.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::tree::NodeRef;
use crate::{Error, Result, Volume};

/// How often a thread that waits looks whether it has been interrupted.
pub const POLL: Duration = Duration::from_millis(100);
/// How long a thread that must not wait gives the holder of a lock.
const MOMENT: Duration = Duration::from_millis(2);

/// Ends the waits of a call whose caller has gone.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Has every wait fail from now on.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::raise`] has been called.
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Runs `work`, whose waits this can end.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        Patience { waits_for: Waits::All, interrupt: Some(self.clone()) }.during(work)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Waits {
    #[default]
    All,
    Locks,
    Nothing,
}

#[derive(Clone, Default)]
pub(crate) struct Patience {
    waits_for: Waits,
    interrupt: Option<Interrupt>,
}

thread_local! {
    static PATIENCE: RefCell<Patience> = RefCell::default();
    /// The last tree node that this thread could not wait for.
    static WANTED: RefCell<Option<(Weak<Volume>, NodeRef)>> = RefCell::default();
}

impl Patience {
    /// For the threads that do a part of this one's work.
    pub fn current() -> Self {
        PATIENCE.with_borrow(Self::clone)
    }

    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = PATIENCE.replace(self);
        let result = work();
        PATIENCE.set(outer);
        result
    }

    fn check_interrupt(&self) -> Result<()> {
        match &self.interrupt {
            Some(interrupt) if interrupt.is_raised() => Err(Error::Interrupted),
            _ => Ok(()),
        }
    }
}

/// Runs `work`, in which all that would wait for a bucket fails with [`Error::WouldWait`].
pub fn without_waiting<T>(work: impl FnOnce() -> T) -> T {
    Patience { waits_for: Waits::Nothing, interrupt: None }.during(work)
}

/// Fails if this thread must not wait for a bucket, or no longer.
pub fn check() -> Result<()> {
    PATIENCE.with_borrow(|patience| match patience.waits_for {
        Waits::All => patience.check_interrupt(),
        _ => Err(Error::WouldWait),
    })
}

/// Takes a lock whose holder may be waiting for a bucket.
pub fn lock<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    if let Some(guard) = mutex.try_lock() {
        return Ok(guard);
    }
    match Patience::current() {
        Patience { waits_for: Waits::Nothing, .. } => {
            mutex.try_lock_for(MOMENT).ok_or(Error::WouldWait)
        }
        Patience { interrupt: None, .. } => Ok(mutex.lock()),
        patience => loop {
            if let Some(guard) = mutex.try_lock_for(POLL) {
                return Ok(guard);
            }
            patience.check_interrupt()?;
        },
    }
}

pub(crate) fn want(volume: &Weak<Volume>, node: NodeRef) {
    WANTED.set(Some((volume.clone(), node)));
}

/// Runs `attempt`, and fetches the tree nodes that it needs between its tries, when it holds no lock.
pub fn fetching_nodes_first<T, E: From<Error>>(
    mut attempt: impl FnMut() -> Result<T, E>,
    would_wait: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let mut fetched = HashSet::new();
    loop {
        WANTED.take();
        match (Patience { waits_for: Waits::Locks, ..Patience::current() }).during(&mut attempt) {
            Err(error) if would_wait(&error) => {}
            result => return result,
        }
        // It waits for something else, or the cache is too small for all its nodes.
        let wanted = WANTED.take().filter(|(_, node)| fetched.insert(node.address));
        let Some((volume, node)) = wanted else { return attempt() };
        // Any other failure may be of a node that has just died. The next try tells.
        if let Some(Err(error @ (Error::Remote(_) | Error::Interrupted))) =
            volume.upgrade().map(|volume| volume.nodes.load_stored(node))
        {
            return Err(error.into());
        }
    }
}
