//! Ramet's store: one log for each volume, one copy-on-write B+tree for each ref.
//!
//! The store knows keys, values and extents, and nothing of files or protocols. After a crash at
//! any instant, each branch is a prefix of its transactions that holds at least all that was
//! synced. `docs/design.md` gives the reasoning, and `docs/format.md` the byte layouts.

mod address;
mod anchor;
mod background;
mod ballast;
pub mod codec;
mod descriptors;
mod error;
mod extent;
mod foreign;
#[doc(hidden)]
pub mod fuzz;
mod gc;
pub mod host;
mod log;
pub mod metrics;
pub mod names;
pub mod parallel;
mod record;
mod refs;
pub mod remote;
pub mod saved;
mod snapshot;
mod store;
mod transaction;
mod tree;
mod tuning;
mod unique;
mod verify;
mod volume;
pub mod waiting;

pub use address::BLOCK_BYTES;
pub use background::Background;
pub use descriptors::descriptor_share;
pub use error::{Coded, Error, Result};
pub use extent::{Extent, MAX_EXTENT_BYTES};
pub use foreign::{Data, Foreign, ForeignObject, ForeignReader, ObjectId};
pub use gc::Collected;
pub use host::{Space, Timestamp};
pub use refs::{
    Draft, MAIN, MAX_REFS, NewBranches, NewCheckpoint, Promotion, Ref, RefId, RefInfo, RefKind,
    RefLock, RolledBack, made_by,
};
pub use snapshot::Snapshot;
pub use store::{NewVolume, Store};
pub use transaction::Transaction;
pub use tree::{Cursor, Diff, Difference, Entry, Flaw, MAX_KEY_BYTES, MAX_VALUE_BYTES};
pub use tuning::Tuning;
pub use verify::Verifier;
pub use volume::{Intent, Salvaged, Volume, VolumeId};
