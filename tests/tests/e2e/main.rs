//! End-to-end tests: the real binary, a kernel mount and real tools. They are one program, since each link is slow.

#![allow(clippy::unwrap_used)]

mod api;
mod bad_input;
mod conformance;
mod daemon;
mod damage;
mod import;
mod load;
mod mounts;
mod posix;
mod refs;
mod rollback;
mod space;
mod story;
mod toolchains;
mod views;
