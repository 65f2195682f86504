//! The requests that wait for a bucket or a file lock, each on a thread of its own.
//!
//! A mount has few workers, and they serve every volume. So a worker never waits: it parks the
//! request, and takes the next.
//!
//! - A parked request is answered exactly once, by its own thread.
//! - Only a signal that asks a process to end interrupts a wait for a bucket. Programs do not expect `EINTR` from a
//!   file, and many get timer signals all the time.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fuser::{Errno, INodeNo, Request, RequestId};
use parking_lot::{Condvar, Mutex};
use ramet_store::waiting::Interrupt;

const ENDING_SIGNALS: [i32; 5] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGKILL, libc::SIGTERM];

struct Waiter {
    request: RequestId,
    client: u32,
    node: INodeNo,
    heeds_any_signal: bool,
    interrupt: Interrupt,
}

#[derive(Default)]
struct State {
    waiters: HashMap<u64, Waiter>,
    next: u64,
}

/// The parked requests of one FUSE connection.
pub(super) struct Parked {
    limit: usize,
    state: Mutex<State>,
    left: Condvar,
}

/// Keeps a waiter listed.
struct Place(Arc<Parked>, u64);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.state.lock().waiters.remove(&self.1);
        self.0.left.notify_all();
    }
}

impl Parked {
    /// Past `limit` requests, a worker that parks one more does wait.
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, state: Mutex::default(), left: Condvar::new() })
    }

    /// Has a new thread `serve` a request about `node`. Without one, dropping its reply gives `EIO`.
    pub fn park(
        self: &Arc<Self>,
        request: &Request,
        node: INodeNo,
        heeds_any_signal: bool,
        serve: impl FnOnce() + Send + 'static,
    ) {
        let (interrupt, client) = (Interrupt::default(), request.pid());
        let waiter = Waiter {
            request: request.request_id(),
            client,
            node,
            heeds_any_signal,
            interrupt: interrupt.clone(),
        };
        let mut state = self.state.lock();
        self.left.wait_while(&mut state, |state| state.waiters.len() >= self.limit);
        state.next += 1;
        let place = Place(self.clone(), state.next);
        state.waiters.insert(place.1, waiter);
        drop(state);
        let run = move || {
            interrupt.during(serve);
            drop(place);
        };
        if let Err(error) = std::thread::Builder::new().name("ramet-parked".into()).spawn(run) {
            tracing::error!(%error, "there is no thread for a request of a mount");
        }
    }

    /// For [`fuser::Filesystem::interrupt`]. After `EAGAIN` it asks again, and so sees a later signal too.
    pub fn interrupt(&self, request: RequestId) -> Result<(), Errno> {
        let state = self.state.lock();
        let waiter = state.waiters.values().find(|waiter| waiter.request == request);
        let waiter =
            waiter.map(|waiter| (waiter.heeds_any_signal, waiter.client, waiter.interrupt.clone()));
        drop(state);
        let (.., interrupt) = waiter
            .filter(|(heeds_any, client, _)| *heeds_any || is_asked_to_end(*client))
            .ok_or(Errno::EAGAIN)?;
        interrupt.raise();
        Ok(())
    }

    /// The nodes whose locks the kernel may be holding for a parked request.
    pub fn nodes(&self) -> HashSet<INodeNo> {
        self.state.lock().waiters.values().map(|waiter| waiter.node).collect()
    }

    /// Interrupts every request, and waits until all have ended.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.waiters.values().for_each(|waiter| waiter.interrupt.raise());
        self.left.wait_while(&mut state, |state| !state.waiters.is_empty());
    }
}

/// Of a thread that this process cannot see, any signal counts.
fn is_asked_to_end(thread: u32) -> bool {
    let Ok(status) = std::fs::read(format!("/proc/{thread}/status")) else { return true };
    let status = String::from_utf8_lossy(&status);
    let mask = |field| {
        let digits = status.lines().find_map(|line| line.strip_prefix(field));
        digits.and_then(|digits| u128::from_str_radix(digits.trim(), 16).ok()).unwrap_or(0)
    };
    let pending = (mask("SigPnd:") | mask("ShdPnd:")) & !mask("SigBlk:");
    ENDING_SIGNALS.iter().any(|signal| pending & 1 << (signal - 1) != 0)
}
