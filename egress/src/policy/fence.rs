//! A limit that a branch's maker puts on it. It only narrows what the rules allow.

use serde::{Deserialize, Serialize};

use super::{Pattern, Target};

/// The default is no limit.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Fence {
    /// Nothing is reached but `open`.
    pub is_closed: bool,
    /// What it never stops.
    pub open: Vec<Pattern>,
    /// What else it stops.
    pub shut: Vec<Pattern>,
}

impl Fence {
    pub(super) fn stops(&self, target: &Target) -> bool {
        (self.is_closed && !names(&self.open, target)) || self.shuts(target)
    }

    pub(super) fn shuts(&self, target: &Target) -> bool {
        names(&self.shut, target) && !names(&self.open, target)
    }
}

/// With no port, a pattern names them all.
fn names(patterns: &[Pattern], target: &Target) -> bool {
    patterns.iter().any(|pattern| {
        pattern.covers_host(&target.host) && pattern.port.is_none_or(|port| port == target.port)
    })
}
