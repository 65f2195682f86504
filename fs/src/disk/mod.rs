//! Files that are disks: moving them with their holes, and looking inside a machine's root disk.

mod changes;
mod export;
mod root;
pub mod sparse;
pub mod trust;

pub use changes::RootChange;
pub use root::{ROOT_DISK, RootDisk, RootEntry};
