//! What makes a branch a sandbox, and a checkpoint a snapshot of one.
//!
//! It lies beside the volumes, since variables may be secret: no fork, promote or bucket gets it. Each record holds the ids
//! of its ref, so it never stands for a later one of that name.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use ramet_egress::{Fence, Pattern};
use serde::{Deserialize, Serialize};

use super::records::Records;

pub struct Sandboxes {
    pub live: Records<Sandbox>,
    pub snapshots: Records<Snapshot>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Sandbox {
    /// Also the name of its branch.
    pub id: String,
    pub branch: (u64, u64),
    /// The ref that it came from, named as its bucket is.
    pub template: String,
    pub started: SystemTime,
    pub ends: SystemTime,
    pub paused: bool,
    /// The keys that have been given its tokens. The first made it.
    pub holders: Vec<String>,
    /// The hosts that an admin's request has added to its rules.
    pub opened: Vec<Pattern>,
    pub terms: Terms,
}

/// What its maker asked for. Its forks have the same.
#[derive(Clone, Deserialize, Serialize)]
pub struct Terms {
    pub metadata: BTreeMap<String, String>,
    pub environment: BTreeMap<String, String>,
    pub on_timeout: OnTimeout,
    /// While it is paused, a request resumes it.
    pub wakes: bool,
    /// Whether its id alone reaches its ports, or a token must be in a header. By default, its host name holds the token.
    pub is_public: Option<bool>,
    pub fence: Fence,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub enum OnTimeout {
    Kill,
    Pause { memory: bool },
}

#[derive(Deserialize, Serialize)]
pub struct Snapshot {
    /// Its checkpoint, named as its bucket is.
    pub id: String,
    pub checkpoint: (u64, u64),
    pub name: Option<String>,
    pub sandbox: String,
    pub created: SystemTime,
    pub environment: BTreeMap<String, String>,
}

impl Sandboxes {
    pub fn open(directory: &Path) -> Self {
        Self {
            live: Records::open(directory.join("sandboxes")),
            snapshots: Records::open(directory.join("snapshots")),
        }
    }
}

impl Sandbox {
    pub fn is_overdue(&self) -> bool {
        !self.paused && self.ends <= SystemTime::now()
    }
}
