//! Moves nodes between memory and the log, through a bounded cache.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::quality::FixedState;
use parking_lot::RwLock;
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};

use super::link::{Cell, Child, Counted, Link, NodeRef, Place, StoredRoot};
use super::node::Node;
use crate::address::Address;
use crate::codec::{digest, len32};
use crate::log::Log;
use crate::metrics::CacheUse;
use crate::{Error, Result, Tuning, Volume, waiting};

#[derive(Clone)]
struct ByMemory;

impl Weighter<Address, Arc<Node>> for ByMemory {
    fn weight(&self, _: &Address, node: &Arc<Node>) -> u64 {
        node.memory_bytes() as u64
    }
}

/// Written nodes by address. Addresses are never reused, so volumes share it and nothing goes stale.
///
/// No client picks an address, so the hash needs no secret. With that and the number of shards
/// fixed, what is evicted depends on the calls alone, and a simulation replays on any machine.
pub(crate) struct NodeCache(Cache<Address, Arc<Node>, ByMemory, FixedState>);

impl NodeCache {
    pub fn new(bytes: u64) -> Self {
        let items = usize::try_from(bytes / 4096).unwrap_or(0).max(16);
        let options = OptionsBuilder::new()
            .shards(32)
            .estimated_items_capacity(items)
            .weight_capacity(bytes)
            .build();
        let options = options.expect("the capacity is set");
        Self(Cache::with_options(options, ByMemory, FixedState::default(), Default::default()))
    }

    pub fn usage(&self) -> CacheUse {
        CacheUse { hits: self.0.hits(), misses: self.0.misses(), bytes: self.0.weight() }
    }
}

/// A volume's log, seen as the home of its nodes.
pub(crate) struct Nodes {
    pub log: Log,
    /// Whose they are. A foreign extent is read on its behalf.
    pub volume: OnceLock<Weak<Volume>>,
    cache: Arc<NodeCache>,
    /// Counts the unwritten nodes made since the last flush began. Older ones are that flush's
    /// work, or belong to a snapshot that no flush will ever write.
    dirty: RwLock<Arc<AtomicU64>>,
    pub(super) leaf_bytes: usize,
    pub(super) fanout: usize,
}

impl Nodes {
    pub fn new(log: Log, cache: Arc<NodeCache>, tuning: &Tuning) -> Self {
        Self {
            log,
            volume: OnceLock::new(),
            cache,
            dirty: RwLock::default(),
            leaf_bytes: tuning.leaf_bytes,
            fanout: tuning.fanout,
        }
    }

    /// Makes room in the cache, for a volume that is going.
    pub fn forget_cached(&self) {
        let segments: HashSet<_> = self.log.segments.ids().into_iter().collect();
        self.cache.0.retain(|address, _| !segments.contains(&address.segment));
    }

    pub fn dirty_count(&self) -> u64 {
        self.dirty.read().load(Ordering::Relaxed)
    }

    pub fn restart_dirty_count(&self) {
        *self.dirty.write() = Arc::default();
    }

    pub(super) fn load(&self, child: &Child) -> Result<Arc<Node>> {
        match child.place() {
            Place::Memory(node) => Ok(node),
            Place::Log(stored) => self.load_stored(stored),
        }
    }

    pub fn load_stored(&self, stored: NodeRef) -> Result<Arc<Node>> {
        if let Some(node) = self.cache.0.get(&stored.address) {
            return Ok(node);
        }
        let node = self.read(stored).inspect_err(|error| {
            if let (Error::WouldWait, Some(volume)) = (error, self.volume.get()) {
                waiting::want(volume, stored);
            }
        })?;
        self.cache.0.insert(stored.address, node.clone());
        Ok(node)
    }

    /// Reads a node from the log itself, and leaves the cache as it is.
    pub fn read(&self, stored: NodeRef) -> Result<Arc<Node>> {
        Node::decode(&self.read_bytes(stored)?).map(Arc::new)
    }

    pub fn read_bytes(&self, stored: NodeRef) -> Result<Vec<u8>> {
        let mut bytes = vec![0; stored.len as usize];
        self.log.read(stored.address, &mut bytes, |bytes| {
            match digest(bytes) == stored.digest {
                true => Ok(()),
                false => Err(Error::damaged(format!(
                    "the tree node at {} fails its digest",
                    stored.address
                ))),
            }
        })?;
        Ok(bytes)
    }

    /// A link to a new node.
    pub(super) fn adopt(&self, node: Node) -> Child {
        let data_bytes = node.data_bytes();
        Child { link: self.fresh_link(node), data_bytes }
    }

    fn fresh_link(&self, node: Node) -> Link {
        let cell =
            Cell::Fresh { node: Arc::new(node), _counted: Counted::new(self.dirty.read().clone()) };
        Link::Shared(Arc::new(RwLock::new(cell)))
    }

    /// Changes a child, after copying it if anything else leads to it. A change to a leaf keeps
    /// the size of its extents, the second argument, up to date: adding them all again is slow.
    pub(super) fn modify<T>(
        &self,
        child: &mut Child,
        change: impl FnOnce(&mut Node, &mut u64) -> Result<T>,
    ) -> Result<T> {
        if child.unshared().is_none() {
            child.link = self.fresh_link(Node::clone(&*self.load(child)?));
        }
        let mut data_bytes = child.data_bytes;
        let node = child.unshared().expect("a link that was just made is not shared");
        let result = change(node, &mut data_bytes);
        child.data_bytes = if node.is_leaf() { data_bytes } else { node.data_bytes() };
        result
    }

    /// Appends every unwritten node of a subtree to the log. One thread at a time may do so.
    pub(super) fn write(&self, child: &Child) -> Result<StoredRoot> {
        let data_bytes = child.data_bytes;
        let node = match child.place() {
            Place::Log(node) => return Ok(StoredRoot { node, data_bytes }),
            Place::Memory(node) => node,
        };
        let children =
            node.children.iter().map(|child| self.write(child)).collect::<Result<Vec<_>>>()?;
        let bytes = node.encode(&children);
        let address = self.log.append_node(&bytes)?;
        let stored = NodeRef { address, len: len32(bytes.len()), digest: digest(&bytes) };
        let cached = match node.is_leaf() {
            true => node,
            false => {
                let children = children.into_iter().map(Child::from).collect();
                Arc::new(Node { level: node.level, entries: node.entries.clone(), children })
            }
        };
        self.cache.0.insert(address, cached);
        if let Link::Shared(cell) = &child.link {
            *cell.write() = Cell::Written(stored);
        }
        Ok(StoredRoot { node: stored, data_bytes })
    }
}
