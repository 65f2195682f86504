//! Ramet's network servers.
//!
//! The servers only translate: what a key or a block means in a tree is decided in `ramet_fs`.

pub mod door;
mod error;
pub mod nbd;
pub mod s3;

pub use error::{Error, Result};
