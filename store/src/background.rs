//! The threads that sync, flush and collect by themselves. The store is correct without them.
//!
//! Each serves every volume, so none waits for a bucket: a job that must gets a thread of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::store::Shared;
use crate::waiting::{Interrupt, without_waiting};
use crate::{Error, Result, Store, Volume};

/// Leaves the sync itself more than half of the promised second.
const SYNC_PERIOD: Duration = Duration::from_millis(400);
const FLUSH_PERIOD: Duration = Duration::from_secs(5);
const GC_PERIOD: Duration = Duration::from_secs(2);
/// A little dead data waits this long for gc; a lot does not.
const GC_PATIENCE: Duration = Duration::from_secs(60);
const MUCH_DEAD_BYTES: u64 = 64 << 20;
/// Gc rests this many times as long as it ran.
const GC_REST: u32 = 9;

/// Wakes a thread before its period is over.
#[derive(Default)]
pub(crate) struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_one();
    }

    pub fn wait(&self, period: Duration) {
        let mut raised = self.raised.lock();
        self.changed.wait_while_for(&mut raised, |raised| !*raised, period);
        *raised = false;
    }
}

/// The running threads, which end when this is dropped.
pub struct Background {
    shared: Arc<Shared>,
    stopping: Interrupt,
    threads: Vec<JoinHandle<()>>,
}

impl Store {
    /// Starts the threads that sync within a second, flush, and collect.
    pub fn start_background(&self) -> Result<Background> {
        let mut background = Background {
            shared: self.shared.clone(),
            stopping: Interrupt::default(),
            threads: Vec::new(),
        };
        background.spawn(
            "sync",
            |shared| &shared.wake_syncer,
            SYNC_PERIOD,
            |volume, _| {
                volume.attest()?;
                volume.sync().map(|()| true)
            },
        )?;
        background.spawn(
            "flush",
            |shared| &shared.wake_flusher,
            FLUSH_PERIOD,
            |volume, last| {
                let due = volume.wants_flush() || last.ended.elapsed() >= FLUSH_PERIOD;
                if due && volume.shared.is_crowded() && volume.is_flushed() {
                    volume.rest();
                }
                if due { volume.flush().map(|()| true) } else { Ok(false) }
            },
        )?;
        background.spawn("gc", |shared| &shared.wake_collector, GC_PERIOD, collect_if_due)?;
        Ok(background)
    }
}

/// When a job last ran on a volume.
#[derive(Clone, Copy)]
struct LastRun {
    ended: Instant,
    took: Duration,
    failed: bool,
}

enum Run {
    Ended(LastRun),
    Waiting(JoinHandle<LastRun>),
}

impl Run {
    fn end(self) -> Option<LastRun> {
        match self {
            Self::Ended(last) => Some(last),
            Self::Waiting(thread) => thread.join().ok(),
        }
    }
}

#[derive(Clone)]
struct Job {
    name: &'static str,
    work: fn(&Volume, &LastRun) -> Result<bool>,
    stopping: Interrupt,
}

impl Job {
    /// Does the job on a volume once more, unless its last run is still under way.
    fn follow(&self, run: Option<Run>, volume: Arc<Volume>) -> Run {
        let never = || LastRun { ended: Instant::now(), took: Duration::ZERO, failed: false };
        let last = match run {
            Some(Run::Waiting(thread)) if !thread.is_finished() => return Run::Waiting(thread),
            run => run.and_then(Run::end).unwrap_or_else(never),
        };
        if let Some(next) = without_waiting(|| self.attempt(&volume, last)) {
            return Run::Ended(next);
        }
        let job = self.clone();
        let wait = move || job.stopping.during(|| job.attempt(&volume, last)).unwrap_or(last);
        let thread = thread::Builder::new().name(format!("ramet-{}", self.name)).spawn(wait);
        thread.map_or(Run::Ended(last), Run::Waiting)
    }

    /// `None` if it would have to wait.
    fn attempt(&self, volume: &Volume, last: LastRun) -> Option<LastRun> {
        let (name, start) = (self.name, Instant::now());
        let result = (self.work)(volume, &last);
        match &result {
            Err(Error::WouldWait) => return None,
            Ok(false) => return Some(last),
            Ok(true) | Err(Error::Stopped(_) | Error::Interrupted) => {}
            Err(error) => {
                tracing::warn!(volume = volume.name(), %error, "a background {name} failed")
            }
        }
        Some(LastRun { ended: Instant::now(), took: start.elapsed(), failed: result.is_err() })
    }
}

fn collect_if_due(volume: &Volume, last: &LastRun) -> Result<bool> {
    let rested = last.ended.elapsed();
    let dropped = volume.backlog.dropped_bytes();
    // Records and replaced nodes die without any data being dropped.
    let appended = volume.uncollected_bytes();
    let much = MUCH_DEAD_BYTES.max(volume.stored_bytes() / 8);
    let is_urgent = dropped >= much && !last.failed;
    let is_overdue = rested >= GC_PATIENCE && (dropped > 0 || appended >= much / 8);
    let is_swamped = dropped >= volume.stored_bytes() / 2 || volume.is_churning();
    if is_urgent && (is_swamped || rested >= last.took * GC_REST) {
        volume.collect_quickly()?;
    } else if is_overdue && rested >= last.took * 10 * GC_REST {
        volume.collect()?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

impl Background {
    /// `job` says whether it did anything.
    fn spawn(
        &mut self,
        name: &'static str,
        signal: fn(&Shared) -> &Signal,
        period: Duration,
        job: fn(&Volume, &LastRun) -> Result<bool>,
    ) -> Result<()> {
        let (shared, stopping) = (self.shared.clone(), self.stopping.clone());
        let job = Job { name, work: job, stopping: stopping.clone() };
        let run = move || {
            let mut runs = HashMap::new();
            loop {
                signal(&shared).wait(period);
                if stopping.is_raised() {
                    return runs.into_values().for_each(|run: Run| _ = run.end());
                }
                // What is known of a volume goes with the volume.
                let mut earlier = std::mem::take(&mut runs);
                for volume in shared.open_volumes() {
                    if volume.check_running().is_ok() {
                        let run = earlier.remove(&volume.id());
                        runs.insert(volume.id(), job.follow(run, volume));
                    }
                }
            }
        };
        self.threads.push(thread::Builder::new().name(format!("ramet-{name}")).spawn(run)?);
        Ok(())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stopping.raise();
        for signal in
            [&self.shared.wake_syncer, &self.shared.wake_flusher, &self.shared.wake_collector]
        {
            signal.raise();
        }
        for thread in self.threads.drain(..) {
            // A thread that panicked has already said so.
            let _ = thread.join();
        }
    }
}
