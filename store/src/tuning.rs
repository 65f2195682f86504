//! The bounds that keep memory, recovery time and waits small.

/// Sizes and limits. None is part of the format; tests shrink them to reach every path quickly.
///
/// Background work starts at half of each `max_` limit. At the limit, the writer does the work.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// A segment takes no further group past this size.
    pub segment_bytes: u32,
    /// A segment's file grows by at most this much at a time.
    pub growth_bytes: u32,
    /// A group is written when it holds this much.
    pub group_bytes: u32,
    /// A leaf splits past this size.
    pub leaf_bytes: usize,
    /// An inner node splits past this many children.
    pub fanout: usize,
    /// The cache of tree nodes, shared by all volumes.
    pub cache_bytes: u64,
    /// Held back so that a full disk can still delete, flush and collect.
    pub ballast_bytes: u64,
    /// Bounds the wait of a sync.
    pub max_unsynced_bytes: u64,
    /// Bounds the log that recovery walks.
    pub max_unflushed_bytes: u64,
    /// Bounds the records that recovery applies.
    pub max_unflushed_record_bytes: u64,
    /// Bounds the memory of changed nodes. They must fit the ballast.
    pub max_dirty_nodes: u64,
    /// Gc leaves a file alone unless it can free this much of it.
    pub min_gain_bytes: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            segment_bytes: 64 << 20,
            growth_bytes: 8 << 20,
            group_bytes: 1 << 20,
            leaf_bytes: 4096,
            fanout: 64,
            cache_bytes: 48 << 20,
            ballast_bytes: 32 << 20,
            max_unsynced_bytes: 32 << 20,
            max_unflushed_bytes: 256 << 20,
            max_unflushed_record_bytes: 8 << 20,
            max_dirty_nodes: 6000,
            min_gain_bytes: 16 << 10,
        }
    }
}
