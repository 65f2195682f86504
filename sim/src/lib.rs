//! A deterministic simulator for the store and its files.
//!
//! One seed picks the sizes, the operations and the faults of a whole run, so it replays a failure.
//! The real code runs on a disk in memory that loses whatever a real one may, and after each crash
//! what is left must be a state of a plain model, no older than the last sync.

mod crash;
mod damage;
mod disk;
pub mod hosts;
mod machine;
mod model;
mod observe;
mod op;
mod outcome;
mod perform;
mod promote;
mod run;
mod workload;

pub use disk::{Fault, SimDisk};
pub use machine::Machine;
pub use outcome::{Failure, Tally};
pub use run::run;
