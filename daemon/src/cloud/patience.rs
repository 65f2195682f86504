//! How long a thread waits for a request.
//!
//! - It gives up when its own caller has: see [`waiting`].
//! - A daemon that stops gives up on a bucket that has answered nothing for ten seconds, for good.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ramet_store::waiting;

const SILENCE: Duration = Duration::from_secs(10);

static STOPPING_SINCE: Mutex<Option<Instant>> = Mutex::new(None);

/// Keeps a bucket that hangs from holding up the end of this process.
pub fn begin_to_stop() {
    STOPPING_SINCE.lock().get_or_insert_with(Instant::now);
}

/// Undoes [`begin_to_stop`], after a stop that was refused.
pub fn go_on() {
    STOPPING_SINCE.lock().take();
}

/// The patience with one bucket, or with another host.
#[derive(Default)]
pub struct Patience {
    last_answer: Mutex<Option<Instant>>,
    has_run_out: AtomicBool,
}

impl Patience {
    pub fn wait<T>(&self, answer: &Receiver<T>) -> io::Result<T> {
        let began = Instant::now();
        self.has_run_out.fetch_and(STOPPING_SINCE.lock().is_some(), Ordering::Relaxed);
        while !self.has_run_out.load(Ordering::Relaxed) {
            match answer.recv_timeout(waiting::POLL) {
                Err(RecvTimeoutError::Timeout) => waiting::check().map_err(io::Error::other)?,
                answered => {
                    *self.last_answer.lock() = Some(Instant::now());
                    return answered.map_err(io::Error::other);
                }
            }
            let heard = self.last_answer.lock().map_or(began, |answered| answered.max(began));
            if STOPPING_SINCE.lock().is_some_and(|since| heard.max(since).elapsed() >= SILENCE) {
                self.has_run_out.store(true, Ordering::Relaxed);
            }
        }
        Err(io::Error::other("it does not answer, and the daemon is stopping"))
    }
}
