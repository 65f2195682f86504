//! How often this process has done what, and how long it took.
//!
//! Recording is two readings of the clock and two relaxed additions. Nothing here feeds back into
//! the store, so it may use the real clock under simulation too.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

/// The upper bounds of a latency histogram's buckets, but for the last, which has none.
pub const BOUNDS_MICROS: [u64; 11] =
    [4, 16, 64, 250, 1_000, 4_000, 16_000, 64_000, 250_000, 1_000_000, 10_000_000];

/// Requests of a mount that were answered with EIO.
pub static MOUNT_FAILURES: Counter = Counter::new();
/// S3 requests that were answered with a 5xx status other than 501.
pub static S3_FAILURES: Counter = Counter::new();
/// API requests that were answered with a 5xx status.
pub static API_FAILURES: Counter = Counter::new();
/// Bytes that gc has given back to the disk.
pub static GC_FREED_BYTES: Counter = Counter::new();

type Layer = BTreeMap<String, &'static Latency>;

static OPERATIONS: RwLock<BTreeMap<&str, Layer>> = RwLock::new(BTreeMap::new());

/// A number that only grows.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Adds to it.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// Its value.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The times that one kind of operation took.
#[derive(Default)]
pub struct Latency {
    /// How many fell in each bucket of [`BOUNDS_MICROS`].
    pub buckets: [Counter; BOUNDS_MICROS.len() + 1],
    /// Their sum.
    pub nanos: Counter,
}

impl Latency {
    /// The histogram of an operation, which lives from its first use on. So `name` must come from
    /// a fixed set, and never from a client.
    pub fn of(layer: &'static str, name: &str) -> &'static Self {
        let known = OPERATIONS.read().get(layer).and_then(|names| names.get(name).copied());
        known.unwrap_or_else(|| {
            let mut operations = OPERATIONS.write();
            let slot = operations.entry(layer).or_default().entry(name.to_owned());
            slot.or_insert_with(|| Box::leak(Box::default()))
        })
    }

    /// Every operation so far, by layer and name.
    pub fn all() -> BTreeMap<&'static str, Layer> {
        OPERATIONS.read().clone()
    }

    /// Starts an operation, which ends when the timer is dropped.
    pub fn start(&'static self) -> Timer {
        Timer(self, Instant::now())
    }

    fn record(&self, took: Duration) {
        let bucket = BOUNDS_MICROS.partition_point(|&bound| Duration::from_micros(bound) < took);
        self.buckets[bucket].add(1);
        self.nanos.add(u64::try_from(took.as_nanos()).unwrap_or(u64::MAX));
    }
}

/// An operation under way.
pub struct Timer(&'static Latency, Instant);

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.record(self.1.elapsed());
    }
}

/// Starts a [`Timer`] for an operation of a layer. It looks the name up only once.
#[macro_export]
macro_rules! timer {
    ($layer:literal, $name:literal) => {{
        use $crate::metrics::Latency;
        static LATENCY: std::sync::OnceLock<&Latency> = std::sync::OnceLock::new();
        LATENCY.get_or_init(|| Latency::of($layer, $name)).start()
    }};
}

/// Times the rest of the enclosing block as an operation of a layer.
#[macro_export]
macro_rules! timed {
    ($layer:literal, $name:literal) => {
        let _timer = $crate::timer!($layer, $name);
    };
}

/// The state of a cache.
#[derive(Clone, Copy, Debug)]
pub struct CacheUse {
    /// Loads that it answered.
    pub hits: u64,
    /// Loads that went past it.
    pub misses: u64,
    /// The size of what it holds.
    pub bytes: u64,
}
