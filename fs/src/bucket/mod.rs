//! A tree seen as a bucket: the key is the path.
//!
//! - A regular file is an object. Symlinks and special files are not, and no path is followed through one.
//! - A directory is the object `NAME/` if a PUT stored that key, or if it was made on purpose and is empty.
//! - A directory that only a PUT's path made is *implicit*, and goes when its last key is deleted.
//! - Every change is checked and applied in one edit, and is durable and in every view when it returns.

mod error;
mod key;
mod list;
mod metadata;
mod object;
mod root_disk;
mod upload;
mod write;

pub use error::{Error, Result};
pub use key::is_within;
pub use list::{Item, Page, Query, common_prefix, list};
pub use metadata::{Algorithm, Checksum, Metadata, PartSummary};
pub(crate) use metadata::{carry_metadata, headers_of};
pub use object::{Condition, Object, Tags};
pub use root_disk::RootBucket;
pub use upload::{MAX_PARTS, Part, Plan, Upload, Uploads};
pub use write::{Bucket, Content, Stored};
