//! What a run of either simulator comes to: counts, or a broken promise.

use std::collections::BTreeMap;
use std::fmt;

/// How often each thing happened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<String, u64>);

impl Tally {
    /// The count of one thing, such as `crashes`.
    pub fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, what: &str, count: u64) {
        *self.0.entry(what.into()).or_default() += count;
    }

    /// Adds the counts of another run.
    pub fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|(what, count)| self.add(what, *count));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>10}  {what}"))
    }
}

/// A broken promise.
#[derive(Debug)]
pub struct Failure {
    pub(crate) seed: u64,
    pub(crate) why: String,
    /// The command that replays it.
    pub(crate) command: &'static str,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { seed, why, command } = self;
        write!(f, "seed {seed}: {why}\nreplay it with `cargo run -p ramet-sim -- {command} {seed}`")
    }
}
