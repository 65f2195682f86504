//! A store's connection to its bucket, and what all its volumes share of it.

use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::bucket::{Bucket, failed};
use super::cache::Cache;
use super::news::News;
use super::pack::Indexes;
use super::read_ahead::Streams;
use super::worker::Cycles;
use super::{HostId, Peers, Remote};
use crate::codec::{Reader, Writer, seal, unseal};
use crate::host::{Host, publish};
use crate::store::Shared;
use crate::waiting;
use crate::{Error, Ref, RefId, RefInfo, Result, Snapshot, Store, Volume};

const HOST_FILE: &str = "host";
const CACHE_DIRECTORY: &str = "cache";
/// Without a limit from the user, fetched bytes take a tenth of the disk, and at most this.
const DEFAULT_FETCHED_BYTES: u64 = 10 << 30;

/// How a store uses its bucket. None of it is part of the format.
#[derive(Clone, Debug)]
pub struct Options {
    /// What other hosts call this one.
    pub host_name: String,
    /// Bounds the published bytes on the local disk: half for those fetched, half for those written
    /// here. With none, those written here stay until the disk runs short.
    pub cache_bytes: Option<u64>,
    /// A pack holds at most this much.
    pub pack_bytes: u32,
    /// The least that is fetched at once.
    pub chunk_bytes: u32,
    /// A long upload commits its progress after this many packs.
    pub batch_packs: usize,
    /// A full manifest is written after this many deltas.
    pub full_every: u64,
    /// Requests in flight for one job. With one, nothing starts a thread, reads ahead or sleeps.
    pub parallel: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            host_name: String::new(),
            cache_bytes: None,
            pack_bytes: 8 << 20,
            chunk_bytes: 256 << 10,
            batch_packs: 32,
            full_every: 32,
            parallel: 8,
        }
    }
}

/// Is told what other hosts' work changes here, so that views can follow.
pub trait Watcher: Send + Sync {
    /// One of this host's refs is about to be kept aside. This is the last chance to write to it. After an error
    /// it stays as it is, and is asked about again. No lock of a ref is held.
    fn release(&self, _reference: &Ref) -> Result<()> {
        Ok(())
    }
    /// Reads, with no lock held, what [`Self::replace`] will need to give a ref the tree `new`.
    fn prepare(&self, _reference: &Ref, _new: Snapshot) -> Result<()> {
        Ok(())
    }
    /// Runs `swap`, which gives a ref another tree. The ref's writers are kept out meanwhile.
    fn replace(&self, _reference: &Ref, swap: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        swap()
    }
    /// Refs have come, been replaced, or gone. No lock of a ref is held.
    fn refs_changed(&self, _volume: &Volume, _replaced: &[RefId], _removed: &[RefInfo]) {}
    /// A volume has come, or this one has gone.
    fn volumes_changed(&self, _removed: Option<&Volume>) {}
}

impl Watcher for () {}

pub(crate) struct Link {
    pub(super) host: HostId,
    pub(super) machine: Host,
    pub(super) watcher: Box<dyn Watcher>,
    pub(super) cache: Cache,
    pub(super) indexes: Indexes,
    pub(super) streams: Streams,
    pub(super) cycles: Cycles,
    pub(super) news: News,
    pub(super) peers: OnceLock<Arc<dyn Peers>>,
    /// Held to attach or delete volumes. Taken before a volume's session.
    pub(super) listing: Mutex<()>,
    bucket: RwLock<Arc<dyn Bucket>>,
    options: RwLock<Arc<Options>>,
}

impl Store {
    /// Gives the store its bucket, with no request. Call it before any volume is opened, if the
    /// store has had one before. A later call replaces the way to that same bucket and the options.
    pub fn connect(
        &self,
        bucket: Arc<dyn Bucket>,
        options: Options,
        watcher: Box<dyn Watcher>,
    ) -> Result<Remote<'_>> {
        let default_bytes = DEFAULT_FETCHED_BYTES.min(self.space()?.total / 10);
        let fetched_bytes = options.cache_bytes.map_or(default_bytes, |bytes| bytes / 2);
        let (shared, options) = (&self.shared, Arc::new(options));
        let link = match shared.link.get() {
            Some(link) => link,
            None => {
                let cache_directory = shared.directory.join(CACHE_DIRECTORY);
                let link = Link {
                    host: identify(shared)?,
                    machine: shared.host.clone(),
                    watcher,
                    cache: Cache::open(shared.host.disk.clone(), cache_directory)?,
                    indexes: Indexes::default(),
                    streams: Streams::default(),
                    cycles: Cycles::default(),
                    news: News::default(),
                    peers: OnceLock::new(),
                    listing: Mutex::new(()),
                    bucket: RwLock::new(bucket.clone()),
                    options: RwLock::new(options.clone()),
                };
                shared.link.get_or_init(|| Arc::new(link))
            }
        };
        *link.bucket.write() = bucket;
        *link.options.write() = options;
        link.cache.set_limit(fetched_bytes);
        Ok(Remote { store: self, link })
    }
}

/// The store's host id, which is drawn and saved if it has none.
fn identify(shared: &Shared) -> Result<HostId> {
    let (disk, path) = (&*shared.host.disk, shared.directory.join(HOST_FILE));
    let file = match disk.open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let mut content = Vec::new();
            content.u64((shared.host.random.next() >> 16).max(1));
            let content = seal(content);
            publish(disk, &shared.directory, HOST_FILE, |file| Ok(file.write_at(0, &content)?))?
        }
        result => result?,
    };
    let mut sealed = [0; 24];
    file.read_at(0, &mut sealed)?;
    let damaged = || Error::damaged(format!("{} is unreadable", path.display()));
    Reader::new(unseal(&sealed).ok_or_else(damaged)?, "the host's id").u64().map(HostId)
}

impl Link {
    pub(super) fn options(&self) -> Arc<Options> {
        self.options.read().clone()
    }

    fn request<T>(&self, request: impl FnOnce(&dyn Bucket) -> io::Result<T>) -> Result<T> {
        waiting::check()?;
        let bucket = self.bucket.read().clone();
        request(&*bucket).or_else(|error| waiting::check().and(Err(failed(error))))
    }

    pub(super) fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Vec<u8>>> {
        self.request(|bucket| bucket.get(key, range))
    }

    pub(super) fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        self.request(|bucket| bucket.put(key, bytes))
    }

    pub(super) fn create(&self, key: &str, bytes: Vec<u8>) -> Result<bool> {
        self.request(|bucket| bucket.create(key, bytes))
    }

    pub(super) fn list(&self, directory: &str) -> Result<Vec<String>> {
        self.request(|bucket| bucket.list(directory))
    }

    pub(super) fn delete(&self, keys: &[String]) -> Result<()> {
        if keys.is_empty() { Ok(()) } else { self.request(|bucket| bucket.delete(keys)) }
    }

    /// Waits a random while after a lost race, longer after each.
    pub(super) fn back_off(&self, attempt: u32) {
        if self.options().parallel > 1 && attempt > 0 {
            let limit_ms = 10 << attempt.min(7);
            std::thread::sleep(Duration::from_millis(self.machine.random.next() % limit_ms));
        }
    }

    /// Runs `job` on each item, `width` times as many at once as the options say. The results are
    /// in order, and the first error ends it.
    pub(super) fn each<T: Sync, R: Send>(
        &self,
        items: &[T],
        width: usize,
        job: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let parallel = self.options().parallel;
        crate::parallel::all(items, if parallel < 2 { 1 } else { parallel * width }, job)
    }
}
