//! Files and directories on Ramet's store.
//!
//! [`Workspaces`] is the store seen as file trees, and [`Files`] is the tree of one ref. It is read
//! through a frozen [`Tree`] and changed through an atomic [`Edit`]. Every door (a mount, a bucket,
//! a guest) goes through these, so the doors cannot disagree.

pub mod archive;
pub mod bucket;
pub mod copy;
pub mod diff;
pub mod disk;
mod edit;
mod error;
mod export;
mod files;
pub mod fuse;
#[doc(hidden)]
pub mod fuzz;
mod git;
mod holds;
pub mod import;
mod inode;
mod keys;
mod lease;
pub mod merge;
pub mod path;
mod staged;
mod tree;
pub mod upstream;
mod verify;
mod view;
mod workspaces;

pub use edit::{Edit, Rename};
pub use error::{Error, Result};
pub use files::Files;
pub use holds::{Claim, Vacate};
pub use inode::{Ino, Inode, Kind, NewInode, SetInode, VIEWER, Version};
pub use lease::Lease;
pub use ramet_store::{Collected, NewBranches, NewCheckpoint, RolledBack, Timestamp};
pub use staged::Staged;
pub use tree::{Entry, Tree};
pub use verify::{Damage, Verified};
pub use workspaces::{LockReservation, Workspaces};

/// The names under [`Ino::MACHINE`] of a suspended machine's device state: where it counts, and
/// where it is set aside for a moment. Without it a machine boots cold.
pub const SAVED_STATE: [&[u8]; 2] = [b"state", b"state-aside"];

/// The name under [`Ino::MACHINE`] of a machine's memory, as it was last saved.
pub const SAVED_MEMORY: &[u8] = b"memory";

/// The longest name in a directory, and of an extended attribute.
pub const MAX_NAME_BYTES: usize = 255;
/// The deepest that a directory can be made or moved.
pub const MAX_DEPTH: usize = 2048;
/// The largest file: 1 PiB.
pub const MAX_FILE_BYTES: u64 = 1 << 50;
/// The longest target of a symbolic link.
pub const MAX_LINK_BYTES: usize = 4095;
/// The largest value of an extended attribute, and the most that a file's attribute names add up to.
pub const MAX_XATTR_BYTES: usize = 64 << 10;
