//! The remote: a bucket that outlives this host, and that several hosts share.
//!
//! The bucket carries roots, not log. To publish is to flush, upload what the roots reach and no
//! live pack holds, and create the volume's next manifest with put-if-absent. These always hold:
//!
//! - Every published tree lies wholly in live packs.
//! - If a host's tree reaches a node in a live pack, the bucket holds all beneath that node: in
//!   live packs, or in condemned ones that this host has not acknowledged yet.
//! - A ref has one host. A manifest is planned on the state that it follows, so a host that has
//!   lost a ref learns it before it can publish again.
//!
//! `docs/remote.md` gives the protocol and the byte layouts.

mod audit;
mod bucket;
mod cache;
mod chain;
mod collect;
mod compact;
mod durability;
mod encrypted;
mod evict;
mod fetch;
mod follow;
pub(crate) mod fuzz;
mod hosts;
mod label;
mod lend;
mod link;
mod loans;
mod manifest;
mod mirror;
mod news;
mod pack;
mod peers;
mod publish;
mod read_ahead;
mod recency;
mod saved;
mod session;
mod state;
mod status;
mod volumes;
mod worker;

use std::fmt;
use std::sync::Arc;

pub use self::bucket::Bucket;
pub use self::collect::Reclaimed;
pub use self::encrypted::{Encrypted, Secret};
pub use self::hosts::{Fence, HostInfo};
pub use self::label::{check_reach, enter, replace_key};
pub(crate) use self::link::Link;
pub use self::link::{Options, Watcher};
pub(crate) use self::mirror::Mirror;
pub use self::peers::Peers;
pub use self::status::{Publication, RefStatus};
pub use self::worker::Worker;
use crate::metrics::CacheUse;
use crate::{Result, Store};

/// Names one store among those that share a bucket. A store draws it when it first connects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(pub u64);

impl fmt::Display for HostId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

/// A store's dealings with its bucket.
pub struct Remote<'a> {
    store: &'a Store,
    link: &'a Arc<Link>,
}

impl Store {
    /// The store's remote, once it is connected.
    pub fn remote(&self) -> Option<Remote<'_>> {
        self.shared.link.get().map(|link| Remote { store: self, link })
    }
}

impl Remote<'_> {
    /// This host.
    pub fn host(&self) -> HostId {
        self.link.host
    }

    /// The state of the cache of fetched bytes.
    pub fn cache_use(&self) -> CacheUse {
        self.link.cache.usage()
    }

    /// The most that this cache holds.
    pub fn cache_limit_bytes(&self) -> u64 {
        self.link.cache.limit_bytes()
    }

    /// Tells the other hosts which volumes this one has changed, as each cycle does.
    pub fn tell_news(&self) {
        if self.store.volumes().len() > worker::ASKED_AT_ONCE {
            self.link.news.tell(self.link);
        }
    }

    /// For a clean stop: saves which fetched bytes were used last, so that the next start keeps those.
    pub fn save_cache_order(&self) -> Result<()> {
        self.link.cache.close()
    }
}
