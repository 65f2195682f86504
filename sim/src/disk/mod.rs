//! A disk in memory that keeps the promises of [`ramet_store::host::Disk`], and no others.
//!
//! - A killed process leaves its unsynced changes in the cache, where a power cut may find them.
//! - A power cut loses, reorders and tears unsynced blocks, and drops any unsynced change of names.
//! - A removed file keeps its space while it is open.

mod calls;
mod content;
mod directory;
mod faults;

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use self::content::Content;
use self::directory::{Directory, Node};
pub use self::faults::Fault;
use self::faults::{Faults, Loss};

/// What is free on a disk that is not short.
pub(crate) const ROOMY_BYTES: usize = 1 << 30;

#[derive(Default)]
struct File {
    content: Content,
    is_named: bool,
    handles: usize,
}

type Interruption = Box<dyn FnOnce() + Send>;

struct State {
    rng: Rng,
    files: Vec<File>,
    /// The first is the root.
    directories: Vec<Directory>,
    faults: Faults,
    capacity: Option<usize>,
    has_holes: bool,
    interruption: Option<(u32, Interruption)>,
}

impl State {
    fn used_bytes(&self) -> usize {
        let alive = self.files.iter().filter(|file| file.is_named || file.handles > 0);
        alive.map(|file| file.content.allocated()).sum()
    }

    fn free_bytes(&self) -> usize {
        self.capacity.map_or(ROOMY_BYTES, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    /// Each file under a directory, with its path.
    fn files_under(&self, directory: usize, path: &str) -> Vec<(String, usize)> {
        let below = |(name, node): (&String, &Node)| match *node {
            Node::File(file) => vec![(format!("{path}/{name}"), file)],
            Node::Directory(inner) => self.files_under(inner, &format!("{path}/{name}")),
        };
        self.directories[directory].names.iter().flat_map(below).collect()
    }
}

/// A handle on a simulated disk.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

impl SimDisk {
    /// An empty disk. One in eight cannot punch holes.
    pub fn new(mut rng: Rng) -> Self {
        Self(Arc::new(Mutex::new(State {
            has_holes: rng.u8(..8) > 0,
            rng,
            files: Vec::new(),
            directories: vec![Directory::default()],
            faults: Faults::default(),
            capacity: None,
            interruption: None,
        })))
    }

    /// Has a fault strike once `calls` of the calls that it can strike have passed.
    pub fn schedule(&self, fault: Fault, calls: u32) {
        self.0.lock().faults.waiting.push((fault, calls));
    }

    /// Withdraws every scheduled fault.
    pub fn withdraw_faults(&self) {
        self.0.lock().faults.waiting.clear();
    }

    /// Withdraws every scheduled fault but a crash.
    pub fn withdraw_errors(&self) {
        self.0.lock().faults.waiting.retain(|(fault, _)| *fault == Fault::Crash);
    }

    /// Runs `action` with no fault counting its calls.
    pub fn calmly<T>(&self, action: impl FnOnce() -> T) -> T {
        let before = std::mem::replace(&mut self.0.lock().faults.is_suspended, true);
        let result = action();
        self.0.lock().faults.is_suspended = before;
        result
    }

    /// The faults that have struck this process.
    pub fn struck(&self) -> Vec<Fault> {
        self.0.lock().faults.struck.clone()
    }

    /// Whether the process has met its [`Fault::Crash`].
    pub fn has_crashed(&self) -> bool {
        self.0.lock().faults.has_crashed
    }

    /// Ends the process. What it did not sync stays in the cache.
    pub fn kill(&self) {
        self.0.lock().faults = Faults::default();
    }

    /// Ends the process and empties the cache, of which any part may have reached the disk.
    pub fn cut_power(&self) {
        self.kill();
        let state = &mut *self.0.lock();
        let (names, blocks) = (Loss::draw(&mut state.rng), Loss::draw(&mut state.rng));
        state.directories.iter_mut().for_each(|inner| inner.lose_power(names, &mut state.rng));
        state.files.iter_mut().for_each(|file| file.is_named = false);
        for (_, file) in state.files_under(0, "") {
            state.files[file].is_named = true;
            state.files[file].content.lose_power(blocks, &mut state.rng);
        }
        // What comes back from the dead had its space all along.
        state.capacity = state.capacity.map(|capacity| capacity.max(state.used_bytes()));
    }

    /// Has other programs take all but `free_bytes`, or with `None` give back all that they took.
    pub fn leave_free(&self, free_bytes: Option<usize>) {
        let mut state = self.0.lock();
        state.capacity = free_bytes.map(|free| state.used_bytes() + free);
    }

    /// Whether [`Self::leave_free`] is in force.
    pub fn is_short(&self) -> bool {
        self.0.lock().capacity.is_some()
    }

    /// The space that all files take.
    pub fn used_bytes(&self) -> usize {
        self.0.lock().used_bytes()
    }

    /// Flips a bit in one of the files whose path suits, and says where.
    pub fn flip_bit(&self, suits: impl Fn(&str) -> bool) -> Option<String> {
        let state = &mut *self.0.lock();
        let mut files = state.files_under(0, "");
        files.retain(|(path, _)| suits(path));
        // The last is the head of a log, which recovery reads.
        let (path, file) = if state.rng.bool() { files.pop() } else { state.rng.choice(files) }?;
        let offset = state.files[file].content.flip_bit(&mut state.rng)?;
        Some(format!("byte {offset} of {path}"))
    }

    /// Runs `action` inside the call that punches or removes after `calls` such calls have passed:
    /// that is, in a gc which has finished marking.
    pub fn interrupt_freeing(&self, calls: u32, action: impl FnOnce() + Send + 'static) {
        self.0.lock().interruption = Some((calls, Box::new(action)));
    }

    /// Drops the action of [`Self::interrupt_freeing`], if it has not run.
    pub fn withdraw_interruption(&self) {
        self.0.lock().interruption = None;
    }
}
