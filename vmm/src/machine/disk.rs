//! A running machine's root disk.
//!
//! - While the branch has saved state, the disk in the tree does not change: the guest's writes wait in memory
//!   until it has answered. So a start that fails, or a crash during one, leaves the machine suspended.
//! - A guest takes an error of its disk for good, and aborts its journal. So it outwaits a
//!   bucket that is down, and what the guest writes in order to be saved passes a quota.
//! - Nothing here waits for the bucket once the machine has ended, and no flush waits long while it is being saved.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ramet_fs::{Claim, Edit, Files, Ino};
use ramet_store::waiting::Interrupt;

use super::activity::Activity;
use super::{bucket, parts};
use crate::{Error, Result};

/// A guest that writes more than this before it answers is taken to run.
const HELD_BYTES_MAX: usize = 64 << 20;
/// How long a save lets flushes wait for the bucket. Then the local disk will do: the workload is frozen.
const SAVE_GRACE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub struct Disk {
    files: Files,
    ino: Ino,
    /// `None` once changes go to the tree.
    held: Mutex<Option<Held>>,
    /// When the save or the shutdown that is under way began.
    saving: Mutex<Option<Instant>>,
    /// Raised when the machine ends.
    ended: Interrupt,
    failures: Mutex<Failures>,
    /// Each request is a visit.
    activity: Activity,
}

/// Changes in the order that they were made.
#[derive(Default)]
struct Held {
    changes: Vec<Change>,
    bytes: usize,
}

#[derive(Clone)]
struct Change {
    offset: u64,
    length: u64,
    /// `None` for a hole.
    bytes: Option<Arc<[u8]>>,
}

/// What has gone wrong since the machine started.
#[derive(Clone, Default)]
pub struct Failures {
    /// Writes that were refused.
    pub writes: Tally,
    /// Tries of a flush that the bucket failed.
    pub flushes: Tally,
}

#[derive(Clone, Default)]
pub struct Tally {
    count: u64,
    last: Option<Arc<Error>>,
}

impl Tally {
    /// Fails with the latest error, if there has been one since `earlier`.
    pub fn check_since(&self, earlier: &Self) -> Result<()> {
        let new = self.last.clone().filter(|_| self.count > earlier.count);
        new.map_or(Ok(()), |error| Err(Error::Disk(error)))
    }

    fn add(&mut self, error: Error) -> Error {
        self.count += 1;
        Error::Disk(self.last.insert(Arc::new(error)).clone())
    }
}

impl Disk {
    /// With `is_saved`, changes are held back until [`Self::release`].
    pub fn new(claim: &Claim, is_saved: bool) -> Arc<Self> {
        let (saving, ended, failures) = Default::default();
        let (files, held) = (claim.files().clone(), Mutex::new(is_saved.then(Held::default)));
        Arc::new(Self {
            files,
            ino: claim.ino(),
            held,
            saving,
            ended,
            failures,
            activity: Activity::new(),
        })
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    pub fn ino(&self) -> Ino {
        self.ino
    }

    /// The branch has saved state again.
    pub fn hold(&self) {
        self.held.lock().get_or_insert_default();
    }

    /// Gives up the saved state, and writes what was held back.
    pub fn release(&self) -> Result<()> {
        self.release_held(&mut self.held.lock())
    }

    fn release_held(&self, held: &mut Option<Held>) -> Result<()> {
        let Some(Held { changes, .. }) = held else { return Ok(()) };
        let apply = |edit: &mut Edit| {
            parts::drop_saved(edit)?;
            changes.iter().try_for_each(|change| match &change.bytes {
                Some(bytes) => edit.write(self.ino, change.offset, bytes),
                None => edit.punch(self.ino, change.offset, change.length),
            })
        };
        match changes.is_empty() {
            true => self.files.edit_freeing(apply),
            false => self.files.past_quota().edit(apply),
        }?;
        *held = None;
        Ok(())
    }

    /// Marks the beginning or the end of a save.
    pub fn set_saving(&self, saving: bool) {
        *self.saving.lock() = saving.then(Instant::now);
    }

    /// Fails what waits, so that the hypervisor can die.
    pub fn end(&self) {
        self.ended.raise();
    }

    pub fn failures(&self) -> Failures {
        self.failures.lock().clone()
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_raised()
    }

    /// Whether the guest has asked nothing of it for so long, and waits for nothing.
    pub fn has_been_quiet_for(&self, time: Duration) -> bool {
        self.activity.has_been_quiet_for(time)
    }

    /// Whether the guest has memory that only its hypervisor holds.
    pub fn has_much_to_lose(&self) -> bool {
        self.held.lock().is_none()
    }

    fn is_hurried(&self) -> bool {
        self.has_ended() || self.saving.lock().is_some_and(|began| began.elapsed() > SAVE_GRACE)
    }

    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let _visit = self.activity.visit();
        let held = self.held.lock();
        let changes = held.as_ref().map(|held| held.changes.clone()).unwrap_or_default();
        let tree = self.files.tree()?;
        drop(held);
        let mut read = tree.read(self.ino, offset, length)?;
        changes.iter().for_each(|change| change.overlay(offset, &mut read));
        Ok(read)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let change = || Change { offset, length: bytes.len() as u64, bytes: Some(bytes.into()) };
        self.change(change, |files| files.write(self.ino, offset, bytes))
    }

    pub fn punch(&self, offset: u64, length: u64) -> Result<()> {
        self.change(
            || Change { offset, length, bytes: None },
            |files| files.edit_freeing(|edit| edit.punch(self.ino, offset, length)),
        )
    }

    fn change(
        &self,
        to_hold: impl FnOnce() -> Change,
        make: impl FnOnce(&Files) -> ramet_fs::Result<()>,
    ) -> Result<()> {
        let _visit = self.activity.visit();
        let mut held = self.held.lock();
        if held.as_ref().is_some_and(|held| held.bytes > HELD_BYTES_MAX) {
            self.release_held(&mut held)?;
        }
        if let Some(held) = &mut *held {
            let change = to_hold();
            // Each counts for enough that all fit one record of the log.
            held.bytes += change.bytes.as_ref().map_or(0, |bytes| bytes.len()).max(32 << 10);
            held.changes.push(change);
            return Ok(());
        }
        drop(held);
        let is_saving = self.saving.lock().is_some();
        make(&if is_saving { self.files.past_quota() } else { self.files.clone() }).map_err(
            |error| match Error::from(error) {
                error if passes(&error) => error,
                error => self.failures.lock().writes.add(error),
            },
        )
    }

    /// Whether [`Self::flush`] may wait for the bucket.
    pub fn flush_is_slow(&self) -> bool {
        self.files.volume().waits_for_remote()
    }

    pub fn flush(&self) -> Result<()> {
        let _visit = self.activity.visit();
        if self.held.lock().is_some() {
            return Ok(());
        }
        while !self.is_hurried() {
            self.files.local().sync()?;
            match bucket::sync(&self.files, || self.is_hurried()) {
                Ok(()) => return Ok(()),
                Err(error) => drop(self.failures.lock().flushes.add(error)),
            }
            thread::sleep(RETRY_PAUSE);
        }
        if self.has_ended() {
            return Err(Error::Guest("was stopped".into()));
        }
        Ok(self.files.local().sync()?)
    }
}

impl Change {
    /// Applies itself to `read`, which is the disk from `offset` on.
    fn overlay(&self, offset: u64, read: &mut [u8]) {
        let end = self.offset.saturating_add(self.length).min(offset + read.len() as u64);
        let start = self.offset.max(offset);
        if start >= end {
            return;
        }
        let from = |base: u64| {
            let index = |at: u64| usize::try_from(at - base).unwrap_or(usize::MAX);
            index(start)..index(end)
        };
        match &self.bytes {
            Some(bytes) => read[from(offset)].copy_from_slice(&bytes[from(self.offset)]),
            None => read[from(offset)].fill(0),
        }
    }
}

/// Whether an error comes of a bucket that is slow or down.
pub fn passes(error: &Error) -> bool {
    matches!(error.code(), "remote" | "interrupted")
}

/// Tries `call` until the bucket has answered, for as long as `caller` gives a machine that has not ended.
/// One that is only starting gets the first failure, and stays suspended.
pub fn outwait<T>(
    call: impl Fn() -> Result<T>,
    caller: impl Fn() -> Option<Arc<Disk>>,
) -> Result<T> {
    while let Some(disk) = caller() {
        match disk.ended.during(&call) {
            Err(error) if passes(&error) && disk.has_ended() => {}
            Err(error) if passes(&error) && disk.has_much_to_lose() => thread::sleep(RETRY_PAUSE),
            done => return done,
        }
    }
    Err(Error::Guest("was stopped".into()))
}
