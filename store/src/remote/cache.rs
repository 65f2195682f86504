//! The bounded cache of bytes fetched from packs: one file for each row of chunks that was
//! fetched at once.
//!
//! - A file's name says all there is to know of it, so any of the directory may be deleted at
//!   any time. Only the order of use is kept elsewhere: see [`recency`].
//! - Nothing is synced or trusted. Readers check what they get, and have a bad pack forgotten.
//! - A chunk is fetched by one thread at a time; the others wait for it, and share its failure.
//! - What is fetched ahead of a reader is read from memory, and goes to the disk past the kernel's
//!   cache: the reader's own view is about to cache the same bytes.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use lru::LruCache;
use parking_lot::{Condvar, Mutex};

use super::pack::PackId;
use super::recency;
use crate::host::{Disk, DiskFile};
use crate::metrics::{CacheUse, Counter};
use crate::{BLOCK_BYTES, Error, Result, VolumeId, waiting};

/// Room for a whole window of read-ahead, and for the reads that lag behind it.
const AHEAD_MEMORY_BYTES: u64 = 72 << 20;

/// A pack, as far as the cache must know it.
#[derive(Clone, Copy)]
pub(super) struct Object {
    pub volume: VolumeId,
    pub pack: PackId,
    pub size: u32,
    pub frames_end: u32,
}

/// A pack's frames are cut into chunks of one size, and its index is one more. Several in a row
/// may be taken as one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Chunk {
    pub pack: PackId,
    pub start: u32,
    pub end: u32,
}

impl Object {
    pub fn chunk_at(self, offset: u32, chunk_bytes: u32) -> Chunk {
        let start = offset / chunk_bytes * chunk_bytes;
        match offset < self.frames_end {
            true => Chunk {
                pack: self.pack,
                start,
                end: start.saturating_add(chunk_bytes).min(self.frames_end),
            },
            false => self.index(),
        }
    }

    pub fn index(self) -> Chunk {
        Chunk { pack: self.pack, start: self.frames_end, end: self.size }
    }
}

impl Chunk {
    /// Chunks that lie in a row, as one.
    pub fn row(chunks: &[Self]) -> Option<Self> {
        Some(Self { end: chunks.last()?.end, ..*chunks.first()? })
    }

    fn contains(self, other: Self) -> bool {
        self.pack == other.pack && self.start <= other.start && other.end <= self.end
    }

    fn disk_bytes(self) -> u64 {
        u64::from(self.end - self.start).next_multiple_of(BLOCK_BYTES as u64)
    }

    fn file_name(self) -> String {
        format!("{}.{}.{}", self.pack, self.start, self.end)
    }

    fn parse(name: &str) -> Option<Self> {
        let (pack, range) = name.split_once('.')?;
        let (start, end) = range.split_once('.')?;
        let (start, end) = (start.parse().ok()?, end.parse().ok()?);
        (start < end).then_some(Self { pack: PackId::parse(pack)?, start, end })
    }
}

/// Why bytes are fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Demand {
    Now,
    Ahead,
}

struct Contents {
    /// The rows on disk, in the order of their use and in that of their places.
    by_use: LruCache<Chunk, ()>,
    by_place: BTreeSet<Chunk>,
    /// The latest rows that were fetched ahead, newest first.
    ahead: VecDeque<(Chunk, Arc<Vec<u8>>)>,
    /// Each with a place for why the bucket failed it.
    fetching: HashMap<Chunk, Arc<OnceLock<String>>>,
    held_bytes: u64,
    limit_bytes: u64,
}

pub(super) struct Cache {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    contents: Mutex<Contents>,
    fetched: Condvar,
    hits: Counter,
    misses: Counter,
}

impl Cache {
    pub fn open(disk: Arc<dyn Disk>, directory: PathBuf) -> Result<Self> {
        disk.create_dir(&directory)?;
        let (order, mut names) = (recency::take(&*disk, &directory), disk.list(&directory)?);
        names.sort_by_cached_key(|name| order.get(name));
        let mut contents = Contents {
            by_use: LruCache::unbounded(),
            by_place: BTreeSet::new(),
            ahead: VecDeque::new(),
            fetching: HashMap::new(),
            held_bytes: 0,
            limit_bytes: 0,
        };
        names.iter().filter_map(|name| Chunk::parse(name)).for_each(|row| contents.add(row));
        let (fetched, hits, misses) = Default::default();
        Ok(Self { disk, directory, contents: Mutex::new(contents), fetched, hits, misses })
    }

    /// Saves the order of use for the next start.
    pub fn close(&self) -> Result<()> {
        let contents = self.contents.lock();
        let names: Vec<_> = contents.by_use.iter().rev().map(|(at, ())| at.file_name()).collect();
        drop(contents);
        Ok(recency::leave(&*self.disk, &self.directory, &names)?)
    }

    pub fn usage(&self) -> CacheUse {
        let bytes = self.contents.lock().held_bytes;
        CacheUse { hits: self.hits.get(), misses: self.misses.get(), bytes }
    }

    pub fn limit_bytes(&self) -> u64 {
        self.contents.lock().limit_bytes
    }

    pub fn set_limit(&self, bytes: u64) {
        self.contents.lock().limit_bytes = bytes;
        self.shrink_to(bytes);
    }

    /// Removes the rows that were used longest ago.
    pub fn shrink_to(&self, bytes: u64) {
        loop {
            let contents = self.contents.lock();
            let oldest = contents.by_use.peek_lru().filter(|_| contents.held_bytes > bytes);
            let Some(oldest) = oldest.map(|(row, ())| *row) else { return };
            drop(contents);
            self.remove(oldest);
        }
    }

    /// Removes all of a pack; false if there was nothing.
    pub fn forget(&self, object: Object) -> bool {
        self.forget_packs(&[object.pack].into())
    }

    pub fn forget_packs(&self, packs: &HashSet<PackId>) -> bool {
        let mut contents = self.contents.lock();
        contents.ahead.retain(|(row, _)| !packs.contains(&row.pack));
        let all = contents.by_place.iter().copied();
        let rows: Vec<Chunk> = all.filter(|row| packs.contains(&row.pack)).collect();
        drop(contents);
        rows.iter().for_each(|row| self.remove(*row));
        !rows.is_empty()
    }

    fn remove(&self, row: Chunk) {
        // A file that stays is found, and counted, at the next start.
        let _ = self.disk.remove(&self.directory.join(row.file_name()));
        self.contents.lock().remove(row);
    }

    pub fn keep_index(&self, object: Object, bytes: &[u8]) {
        self.keep(object.index(), |file| file.write_at(0, bytes));
    }

    /// Keeps a row that has just been fetched.
    pub fn keep_row(&self, row: Chunk, bytes: &Arc<Vec<u8>>, demand: Demand) {
        match demand {
            Demand::Now => {
                self.misses.add(1);
                self.keep(row, |file| file.write_at(0, bytes));
            }
            Demand::Ahead => {
                self.contents.lock().add_ahead(row, bytes.clone());
                self.fetched.notify_all();
                self.keep(row, |file| file.write_uncached(0, bytes));
            }
        }
    }

    fn keep(&self, row: Chunk, write: impl FnOnce(&dyn DiskFile) -> io::Result<()>) {
        let file = self.disk.create(&self.directory.join(row.file_name()));
        if file.and_then(|file| write(&*file)).is_err() {
            // The reader has its bytes all the same. The directory may have been deleted.
            let _ = self.disk.create_dir(&self.directory);
            return self.remove(row);
        }
        let mut contents = self.contents.lock();
        contents.add(row);
        let limit_bytes = contents.limit_bytes;
        drop(contents);
        self.shrink_to(limit_bytes);
    }

    /// Reads from a chunk, once any fetch of it has arrived; false if it is not there.
    pub fn read(&self, chunk: Chunk, offset: u32, out: &mut [u8]) -> Result<bool> {
        let mut contents = self.contents.lock();
        while let Some(failure) = contents.fetching.get(&chunk).cloned()
            && contents.in_memory(chunk).is_none()
        {
            waiting::check()?;
            self.fetched.wait_for(&mut contents, waiting::POLL);
            if let Some(why) = failure.get() {
                return Err(Error::Remote(why.clone()));
            }
        }
        let on_disk = contents.on_disk(chunk).inspect(|row| _ = contents.by_use.promote(row));
        let in_memory = contents.in_memory(chunk).cloned();
        drop(contents);
        let found = if let Some((row, bytes)) = in_memory {
            out.copy_from_slice(&bytes[(offset - row.start) as usize..][..out.len()]);
            true
        } else {
            on_disk.is_some_and(|row| self.read_file(row, offset, out))
        };
        self.hits.add(found.into());
        Ok(found)
    }

    fn read_file(&self, row: Chunk, offset: u32, out: &mut [u8]) -> bool {
        let file = self.disk.open(&self.directory.join(row.file_name()));
        let read = file.and_then(|file| file.read_at((offset - row.start).into(), out));
        read.inspect_err(|_| self.remove(row)).is_ok()
    }

    /// Those of `chunks` that are neither here nor on their way.
    pub fn lacking(&self, chunks: impl Iterator<Item = Chunk>) -> Vec<Chunk> {
        let contents = self.contents.lock();
        chunks.filter(|chunk| contents.lacks(chunk)).collect()
    }

    /// Takes the right to fetch the first of `chunks`, and those in a row after it that are lacking.
    pub fn claim(&self, chunks: impl IntoIterator<Item = Chunk>) -> Vec<Chunk> {
        let mut contents = self.contents.lock();
        let claimed: Vec<_> =
            chunks.into_iter().take_while(|chunk| contents.lacks(chunk)).collect();
        let failure = Arc::<OnceLock<_>>::default();
        contents.fetching.extend(claimed.iter().map(|chunk| (*chunk, failure.clone())));
        claimed
    }

    pub fn release(&self, chunks: &[Chunk], error: Option<&Error>) {
        let mut contents = self.contents.lock();
        for failure in chunks.iter().filter_map(|chunk| contents.fetching.remove(chunk)) {
            if let Some(Error::Remote(why)) = error {
                failure.get_or_init(|| why.clone());
            }
        }
        self.fetched.notify_all();
    }
}

impl Contents {
    fn add(&mut self, row: Chunk) {
        self.by_use.put(row, ());
        if self.by_place.insert(row) {
            self.held_bytes += row.disk_bytes();
        }
    }

    fn remove(&mut self, row: Chunk) {
        self.by_use.pop(&row);
        if self.by_place.remove(&row) {
            self.held_bytes -= row.disk_bytes();
        }
    }

    fn add_ahead(&mut self, row: Chunk, bytes: Arc<Vec<u8>>) {
        self.ahead.push_front((row, bytes));
        let (mut total, limit) = (0, AHEAD_MEMORY_BYTES.min(self.limit_bytes));
        self.ahead.retain(|(_, bytes)| {
            total += bytes.len() as u64;
            total <= limit
        });
    }

    fn in_memory(&self, chunk: Chunk) -> Option<&(Chunk, Arc<Vec<u8>>)> {
        self.ahead.iter().find(|(row, _)| row.contains(chunk))
    }

    fn on_disk(&self, chunk: Chunk) -> Option<Chunk> {
        let earlier = Chunk { start: 0, end: 0, ..chunk }..=Chunk { end: u32::MAX, ..chunk };
        self.by_place.range(earlier).rfind(|row| row.contains(chunk)).copied()
    }

    fn lacks(&self, chunk: &Chunk) -> bool {
        self.on_disk(*chunk).is_none() && !self.fetching.contains_key(chunk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::LocalDisk;
    use crate::remote::HostId;

    fn chunk(serial: u64) -> Chunk {
        Chunk { pack: PackId { host: HostId(1), serial }, start: 0, end: 1 }
    }

    /// Which of three chunks is left by a start with room for one, when the first was used last.
    fn survivor(stop: impl FnOnce(Cache)) -> u64 {
        let directory = tempfile::tempdir().unwrap();
        let open = || Cache::open(Arc::new(LocalDisk), directory.path().into()).unwrap();
        let cache = open();
        cache.set_limit(u64::MAX);
        [1, 2, 3]
            .into_iter()
            .for_each(|serial| cache.keep(chunk(serial), |file| file.write_at(0, b"x")));
        assert!(cache.read(chunk(1), 0, &mut [0]).unwrap());
        stop(cache);
        let cache = open();
        assert_eq!(cache.usage().bytes, 3 * BLOCK_BYTES as u64);
        cache.set_limit(BLOCK_BYTES as u64);
        assert_eq!(LocalDisk.list(directory.path()).unwrap().len(), 1);
        (1..=3).find(|serial| cache.read(chunk(*serial), 0, &mut [0]).unwrap()).unwrap()
    }

    #[test]
    fn bytes_that_were_fetched_ahead_are_on_disk_too_and_go_with_their_pack() {
        let directory = tempfile::tempdir().unwrap();
        let open = || Cache::open(Arc::new(LocalDisk), directory.path().into()).unwrap();
        let (cache, second) = (open(), Chunk { start: 1, end: 3, ..chunk(1) });
        cache.set_limit(u64::MAX);
        let row = Chunk::row(&[chunk(1), second]).unwrap();
        cache.keep_row(row, &Arc::new(b"abc".into()), Demand::Ahead);
        assert_eq!(LocalDisk.list(directory.path()).unwrap().len(), 1);
        let others = [Chunk { start: 3, end: 4, ..second }, chunk(0), chunk(2)];
        assert!(cache.lacking([chunk(1), second].into_iter().chain(others)) == others);
        for cache in [&cache, &open()] {
            let mut out = [0];
            assert!(cache.read(second, 2, &mut out).unwrap() && out == *b"c");
        }
        cache.forget_packs(&[second.pack].into());
        assert!(!cache.read(second, 2, &mut [0]).unwrap());
    }

    #[test]
    fn a_reader_that_waits_for_a_fetch_gets_its_failure_and_makes_no_request_of_its_own() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache::open(Arc::new(LocalDisk), directory.path().into()).unwrap();
        let claimed = cache.claim([chunk(1)]);
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| cache.read(chunk(1), 0, &mut [0]));
            while Arc::strong_count(&cache.contents.lock().fetching[&chunk(1)]) < 2 {
                std::thread::yield_now();
            }
            cache.release(&claimed, Some(&Error::Remote("timed out".into())));
            assert!(matches!(reader.join().unwrap(), Err(Error::Remote(_))));
        });
        assert!(!cache.read(chunk(1), 0, &mut [0]).unwrap());
    }

    #[test]
    fn the_order_of_use_survives_a_clean_stop() {
        assert_eq!(survivor(|cache| cache.close().unwrap()), 1);
    }

    #[test]
    fn after_an_unclean_stop_the_cache_is_rebuilt_from_its_files() {
        let start_and_crash = |cache: Cache| {
            cache.close().unwrap();
            Cache::open(cache.disk, cache.directory).unwrap();
        };
        assert_eq!(survivor(start_and_crash), 3);
    }

    #[test]
    fn a_damaged_index_is_dropped() {
        let damage = |cache: Cache| {
            cache.close().unwrap();
            let file = LocalDisk.open(&cache.directory.join("index/sled/db")).unwrap();
            file.write_at(40, &[0xff; 64]).unwrap();
        };
        assert_eq!(survivor(damage), 3);
    }
}
