//! Ramet's daemon: one store, and everything that serves it.
//!
//! A request comes in by one of the `doors`, which calls one function of the `service`. That checks the caller and
//! acts on the `state`, which reaches buckets through `cloud`. None of them uses one that is named before it.

mod cloud;
mod doors;
pub mod process;
mod service;
mod state;
mod succession;

pub use doors::api::document;
pub use service::hypervisor_view;
pub use state::Options;
