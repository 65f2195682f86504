//! All that a client and the daemon share: requests, views, errors and addresses.

#![allow(missing_docs, reason = "a field is described where its name does not say it all")]

pub mod address;
pub mod audit;
pub mod bucket;
pub mod changes;
pub mod disks;
pub mod egress;
mod error;
pub mod exec;
mod file_path;
pub mod files;
pub mod graph;
pub mod keys;
pub mod ledger;
pub mod machines;
pub mod mounts;
pub mod ports;
pub mod refs;
pub mod remote;
pub mod review;
pub mod secrets;
pub mod status;
pub mod store_dir;
pub mod units;
pub mod upkeep;
pub mod upstream;
pub mod volumes;

pub use error::{Doing, Error, Failure, OTHER_VERSION_HINT, OWN_FAILURE, PIPE_CLOSED, Result};
pub use file_path::{FilePath, Location};
