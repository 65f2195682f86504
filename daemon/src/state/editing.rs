//! A lock for each branch in which a file is being read and written back.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ramet_fs::Files;
use ramet_store::{RefId, VolumeId};

type Lock = Mutex<()>;

#[derive(Default)]
pub struct Editing(Mutex<HashMap<(VolumeId, RefId), Weak<Lock>>>);

impl Editing {
    pub fn of(&self, branch: &Files) -> Arc<Lock> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let entry = locks.entry((branch.volume().id(), branch.reference().id())).or_default();
        let lock = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&lock);
        lock
    }
}
