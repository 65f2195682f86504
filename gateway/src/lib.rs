//! Ramet's network servers, and the keys that open them.
//!
//! The servers only translate: what a key or a block means in a tree is decided in `ramet_fs`.

pub mod door;
mod error;
mod keys;
pub mod nbd;
pub mod s3;

pub use error::{Error, Result};
pub use keys::{Grant, Key, Keys, Scope};
