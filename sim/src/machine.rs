//! A simulated machine: a disk, a clock and randomness, all from one seed.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use ramet_fs::Workspaces;
use ramet_store::host::{Clock, Host, Random};
use ramet_store::{Store, Timestamp, Tuning};

use crate::SimDisk;

const STORE_DIRECTORY: &str = "/data/store";

struct SimClock(Mutex<Timestamp>);

impl Clock for SimClock {
    fn now(&self) -> Timestamp {
        *self.0.lock()
    }
}

struct SimRandom(Mutex<Rng>);

impl Random for SimRandom {
    fn next(&self) -> u64 {
        self.0.lock().u64(..)
    }
}

/// What outlives a process.
pub struct Machine {
    /// Its disk.
    pub disk: SimDisk,
    /// Sizes so small that a few operations reach every path of the store.
    pub tuning: Tuning,
    clock: Arc<SimClock>,
    random: Arc<SimRandom>,
}

impl Machine {
    /// A machine with an empty disk.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let tuning = Tuning {
            segment_bytes: (32 << 10) << rng.u32(0..6),
            growth_bytes: (16 << 10) << rng.u32(0..4),
            group_bytes: (2 << 10) << rng.u32(0..5),
            leaf_bytes: 128 << rng.u32(0..6),
            fanout: rng.usize(4..16),
            cache_bytes: 1024 << rng.u32(0..12),
            ballast_bytes: 2 << 20,
            max_unsynced_bytes: (32 << 10) << rng.u32(0..6),
            max_unflushed_bytes: (64 << 10) << rng.u32(0..7),
            max_unflushed_record_bytes: (2 << 10) << rng.u32(0..7),
            max_dirty_nodes: 16 << rng.u32(0..5),
            min_gain_bytes: 256 << rng.u32(0..7),
        };
        Self {
            disk: SimDisk::new(rng.fork()),
            tuning,
            clock: Arc::new(SimClock(Mutex::new(Timestamp { seconds: 1 << 30, nanos: 0 }))),
            random: Arc::new(SimRandom(Mutex::new(rng))),
        }
    }

    /// Starts a process on the store. It has no threads.
    pub fn start(&self) -> ramet_fs::Result<Arc<Workspaces>> {
        let disk = Arc::new(self.disk.clone());
        let host = Host { disk, clock: self.clock.clone(), random: self.random.clone() };
        Ok(Workspaces::new(Store::open(host, Path::new(STORE_DIRECTORY), self.tuning.clone())?))
    }

    /// Moves the clock.
    pub fn wait(&self, duration: Duration) {
        let mut now = self.clock.0.lock();
        *now = now.after(duration);
    }
}
