//! The operations of a workload. Each says all that the model and the store need to do it.

use std::fmt;
use std::ops::Deref;
use std::rc::Rc;

use ramet_fs::{Kind, Rename};

use crate::model::Tree;
use crate::model::merge::Rules;

/// Bytes that are cheap to clone and short to print.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Bytes(pub Rc<Vec<u8>>);

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Rc::new(bytes))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sum = self.iter().fold(0_u16, |sum, byte| sum.wrapping_mul(31) ^ u16::from(*byte));
        write!(f, "<{} bytes, sum {sum:04x}>", self.len())
    }
}

/// One change to a tree. A path begins with `/`.
#[derive(Debug)]
pub(crate) enum Change {
    Create {
        path: String,
        kind: Kind,
    },
    Symlink {
        path: String,
        target: Bytes,
    },
    Link {
        from: String,
        to: String,
    },
    Remove {
        path: String,
        is_directory: bool,
    },
    Rename {
        from: String,
        to: String,
        how: Rename,
    },
    Write {
        path: String,
        offset: usize,
        data: Bytes,
    },
    Truncate {
        path: String,
        size: usize,
    },
    Punch {
        path: String,
        offset: usize,
        len: usize,
    },
    /// `data` is what the pinned tree has at `start` of `from`.
    Copy {
        pin: usize,
        from: String,
        start: usize,
        data: Bytes,
        path: String,
        offset: usize,
    },
    /// Names the staged file, which holds `data`.
    Publish {
        data: Bytes,
        path: String,
    },
    Chmod {
        path: String,
        mode: u16,
    },
    Xattr {
        path: String,
        name: String,
        value: Option<Bytes>,
    },
}

/// The tree that the reference merge gives; none if it finds a conflict.
pub(crate) struct Expected(pub Option<Rc<Tree>>);

impl fmt::Debug for Expected {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.0.is_some() { "a tree" } else { "a conflict" })
    }
}

/// What the background threads of a daemon would do.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Chore {
    Sync,
    Attest,
    Flush,
    Collect,
    Rest,
}

/// One operation on one volume.
#[derive(Debug)]
pub(crate) enum Op {
    CreateVolume,
    DeleteVolume,
    /// One atomic edit. The chore runs when the changes are made and not yet committed.
    Edit {
        branch: String,
        changes: Vec<Change>,
        midway: Option<Chore>,
        commits: bool,
    },
    Checkpoint {
        branch: String,
        name: String,
    },
    Fork {
        from: String,
        names: Vec<String>,
    },
    Rollback {
        branch: String,
        to: Option<String>,
    },
    Promote {
        source: String,
        target: String,
        rules: Rules,
        expected: Expected,
    },
    DeleteRefs {
        names: Vec<String>,
    },
    Chore(Chore),
    /// As `ramet gc`.
    Gc {
        drop_automatic: bool,
    },
    Quota(Option<u64>),
    /// Appends to the staged file, and starts one in this branch if there is none.
    Stage {
        branch: String,
        data: Bytes,
    },
    /// Keeps a ref's tree, for later reads and copies.
    Pin {
        name: String,
    },
}

impl Op {
    /// Whether its success promises that all before it is durable.
    pub fn syncs(&self) -> bool {
        !matches!(
            self,
            Self::Edit { .. }
                | Self::Stage { .. }
                | Self::Pin { .. }
                | Self::Chore(Chore::Attest | Chore::Rest)
        )
    }

    /// Whether it must work on a full disk.
    pub fn makes_room(&self) -> bool {
        matches!(
            self,
            Self::DeleteVolume | Self::DeleteRefs { .. } | Self::Gc { .. } | Self::Chore(_)
        )
    }

    /// Whether it may wait for a gc that is under way.
    pub fn waits_for_gc(&self) -> bool {
        matches!(
            self,
            Self::DeleteVolume
                | Self::Gc { .. }
                | Self::Quota(_)
                | Self::Chore(Chore::Collect)
                | Self::Edit { midway: Some(Chore::Collect), .. }
        )
    }
}

impl Change {
    /// Whether it only takes data away.
    pub fn frees(&self) -> bool {
        matches!(self, Self::Remove { .. } | Self::Truncate { .. } | Self::Punch { .. })
    }
}
