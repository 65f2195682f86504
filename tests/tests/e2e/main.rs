//! End-to-end tests: the real binary, a kernel mount and real tools. They are one program, since each link is slow.

#![allow(clippy::unwrap_used)]

mod agents;
mod api;
mod bad_input;
mod conformance;
mod contract;
mod copy;
mod daemon;
mod damage;
mod diff;
mod egress;
mod import;
mod import_git;
mod layers;
mod limits;
mod load;
mod locks;
mod merge;
mod metrics;
mod mounts;
mod network;
mod network_mount;
mod page;
mod posix;
mod promote;
mod refs;
mod release;
mod remote;
mod restart;
mod review;
mod rights;
mod rollback;
mod run;
mod space;
mod story;
mod toolchains;
mod upstream;
mod views;
