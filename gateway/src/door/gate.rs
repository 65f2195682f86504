//! Holds every door's new connections back, and tells which are left.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

/// While it is shut, doors accept nothing, and close each connection once that is idle. Clients wait in the kernel's queue.
#[derive(Default)]
pub struct Gate {
    is_shut: watch::Sender<bool>,
    passes: Mutex<BTreeMap<u64, String>>,
}

/// Held by each connection, and by each door that may be accepting one.
pub(super) struct Pass(Arc<Gate>, u64);

impl Gate {
    /// Shuts or opens it.
    pub fn set_shut(&self, is_shut: bool) {
        self.is_shut.send_replace(is_shut);
    }

    /// Whether it is shut.
    pub fn is_shut(&self) -> bool {
        *self.is_shut.borrow()
    }

    /// Tells of each change.
    pub fn watch(&self) -> watch::Receiver<bool> {
        self.is_shut.subscribe()
    }

    /// What is going on behind it, a line for each connection.
    pub fn inside(&self) -> Vec<String> {
        self.passes.lock().values().cloned().collect()
    }

    pub(super) fn enter(self: &Arc<Self>) -> Pass {
        let mut passes = self.passes.lock();
        let number = passes.last_key_value().map_or(0, |(last, _)| last + 1);
        passes.insert(number, "a new connection".into());
        Pass(self.clone(), number)
    }
}

impl Pass {
    pub fn describe(&self, what: String) {
        self.0.passes.lock().insert(self.1, what);
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.passes.lock().remove(&self.1);
    }
}
