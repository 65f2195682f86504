//! Whether anybody uses a running machine, or its disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// When the last [`Visit`] ended.
pub struct Activity(Arc<Mutex<Instant>>);

/// A command, a connection or a request, for as long as it lasts.
pub struct Visit(Arc<Mutex<Instant>>);

impl Activity {
    pub fn new() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    pub fn visit(&self) -> Visit {
        Visit(self.0.clone())
    }

    pub fn has_been_quiet_for(&self, time: Duration) -> bool {
        Arc::strong_count(&self.0) == 1 && self.0.lock().elapsed() >= time
    }
}

impl Visit {
    /// How many are under way, with this one.
    pub fn company(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        *self.0.lock() = Instant::now();
    }
}
