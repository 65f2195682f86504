//! Machines: Linux guests whose disk, memory and workspace are files of one branch.

pub mod boot;
mod error;
pub mod guest;
mod http;
pub mod hypervisor;
pub mod image;
pub mod link;
pub mod machine;
pub mod programs;
pub mod relay;
pub mod wire;

pub use error::{Error, Result};
