//! Which worker takes the kernel's next request.
//!
//! Waking a thread costs more than most requests do, and the kernel wakes the worker that has slept
//! longest. So while one client sends a stream of quick requests, one worker takes them all and
//! watches for the next without sleeping, and the others stand aside.
//!
//! - A worker stands aside only while another listens, and only for a moment.
//! - A slow request calls the workers back, and so do clients that take turns.
//! - During a pause, each worker stops after its next answer.

use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The longest that a worker stands aside, and so that a request waits while the one listener is held up.
const ASIDE: Duration = Duration::from_millis(2);
/// The longest that a worker watches before it sleeps: about the cost of two wake-ups.
const WATCH: Duration = Duration::from_micros(50);
/// How many quick requests in a row make a stream.
const STREAM_REQUESTS: u32 = 16;
/// A read or a write of more is slow.
pub(super) const QUICK_BYTES: usize = 128 << 10;

#[derive(Default)]
struct State {
    /// The workers that serve a request, and those that stand aside. The rest listen.
    busy: usize,
    aside: usize,
    /// The thread that sent the last request, and how many quick ones it has sent in a row.
    client: u32,
    streak: u32,
    is_paused: bool,
    stopped: usize,
}

pub(super) struct Turns {
    workers: usize,
    /// Unset for a kernel behind a relay, whose requests never come soon enough to watch for.
    pub device: OnceLock<OwnedFd>,
    state: Mutex<State>,
    called: Condvar,
}

/// The serving of one request. Dropping it, after the reply, may keep the worker for a moment.
pub(super) struct Turn<'a>(&'a Turns, &'a OwnedFd);

impl Turns {
    pub fn new(workers: usize) -> Self {
        Self { workers, device: OnceLock::new(), state: Mutex::default(), called: Condvar::new() }
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.state.lock().is_paused = is_paused;
        self.called.notify_all();
    }

    /// Whether a pause has yet to stop some worker.
    pub fn is_stopping(&self) -> bool {
        let state = self.state.lock();
        state.is_paused && state.stopped < self.workers
    }

    /// `client` is 0 for a request of the kernel's own.
    pub fn take(&self, client: u32, is_slow: bool) -> Option<Turn<'_>> {
        let device = self.device.get()?;
        let mut state = self.state.lock();
        state.busy += 1;
        if is_slow || (client != 0 && std::mem::replace(&mut state.client, client) != client) {
            state.streak = 0;
            self.called.notify_all();
        } else {
            state.streak = state.streak.saturating_add(1);
        }
        Some(Turn(self, device))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Self(turns, device) = *self;
        let mut state = turns.state.lock();
        let another_listens = state.busy + state.aside < turns.workers;
        state.busy -= 1;
        if state.is_paused {
            state.stopped += 1;
            turns.called.wait_while(&mut state, |state| state.is_paused);
            state.stopped -= 1;
            return;
        }
        if state.streak < STREAM_REQUESTS {
            return;
        }
        if another_listens {
            state.aside += 1;
            turns.called.wait_for(&mut state, ASIDE);
            state.aside -= 1;
        } else {
            drop(state);
            watch(device);
        }
    }
}

/// Returns when a request is there, or none has come soon.
fn watch(device: &OwnedFd) {
    let (began, at_once) = (Instant::now(), Timespec::default());
    while poll(&mut [PollFd::new(device, PollFlags::IN)], Some(&at_once)) == Ok(0)
        && began.elapsed() < WATCH
    {
        std::hint::spin_loop();
    }
}
