//! Reads objects in ranges that grow while a reader goes on in order, through a bounded cache.
//!
//! - A range is fetched once, however many readers want it meanwhile.
//! - It is cached under the object's version, so nothing here goes stale. A failure is not cached.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ramet_store::{Error, ForeignObject, ObjectId, Result, VolumeId, waiting};

use super::{Upstream, get_range};
use crate::tree::distance;

/// The least that a request asks for, and the grid on which ranges begin.
const MIN_RANGE_BYTES: u64 = 1 << 20;
const MAX_RANGE_BYTES: u64 = 8 << 20;
const MAX_CACHED_BYTES: u64 = 128 << 20;
const MAX_CACHED_RANGES: usize = 512;
/// How many ranges are fetched ahead of one reader, and of all readers.
const RANGES_AHEAD: usize = 3;
const MAX_PREFETCHES: usize = 8;

type Source = (VolumeId, ObjectId);
/// `Ok(None)` if the object has changed.
type Outcome = Result<Option<Vec<u8>>, String>;

struct Fetch {
    source: Source,
    range: Range<u64>,
    outcome: OnceLock<Outcome>,
    /// Held by whoever makes the request.
    turn: Mutex<()>,
}

impl Fetch {
    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Fails if this thread gives up, which leaves the request to the next reader.
    fn outcome(&self, bucket: &dyn Upstream, object: &ForeignObject) -> Result<&Outcome> {
        if let Some(outcome) = self.outcome.get() {
            return Ok(outcome);
        }
        waiting::check()?;
        let _turn = waiting::lock(&self.turn)?;
        if let Some(outcome) = self.outcome.get() {
            return Ok(outcome);
        }
        let outcome = match get_range(bucket, object, self.range.clone()) {
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(Error::Upstream(why)) => Err(why),
            other => other.map_err(|error| error.to_string()),
        };
        Ok(self.outcome.get_or_init(|| outcome))
    }
}

#[derive(Default)]
pub(super) struct Fetches {
    /// The last one used is in front.
    recent: Mutex<VecDeque<Arc<Fetch>>>,
    prefetching: AtomicUsize,
}

impl Fetches {
    pub fn read(
        self: &Arc<Self>,
        bucket: &Arc<dyn Upstream>,
        volume: VolumeId,
        object: &ForeignObject,
        mut offset: u64,
        mut out: &mut [u8],
    ) -> Result<()> {
        let source = (volume, object.id());
        while !out.is_empty() {
            if offset >= object.size {
                return Err(object.changed());
            }
            let fetch = self.covering(source, object.size, offset).0;
            if fetch.len() > MIN_RANGE_BYTES {
                self.read_ahead(bucket, object, &fetch);
            }
            let bytes = self.finish(&**bucket, object, &fetch)?;
            let bytes = bytes.get(distance(fetch.range.start, offset)..).unwrap_or_default();
            let (part, rest) = out.split_at_mut(out.len().min(bytes.len()));
            part.copy_from_slice(&bytes[..part.len()]);
            (offset, out) = (offset + part.len() as u64, rest);
        }
        Ok(())
    }

    /// The range that holds `offset`, and whether it is new. One that goes on from another is twice as long.
    fn covering(&self, source: Source, size: u64, offset: u64) -> (Arc<Fetch>, bool) {
        let mut recent = self.recent.lock();
        let known =
            recent.iter().position(|fetch| fetch.source == source && fetch.range.contains(&offset));
        if let Some(fetch) = known.and_then(|index| recent.remove(index)) {
            recent.push_front(fetch.clone());
            return (fetch, false);
        }
        let start = offset - offset % MIN_RANGE_BYTES;
        let others = || recent.iter().filter(|fetch| fetch.source == source);
        let before = others().find(|fetch| fetch.range.end == start);
        let len = before.map_or(MIN_RANGE_BYTES, |fetch| MAX_RANGE_BYTES.min(2 * fetch.len()));
        let later = others().map(|fetch| fetch.range.start).filter(|other| *other > start);
        let end = later.fold(size.min(start + len), u64::min);
        let fetch = Arc::new(Fetch {
            source,
            range: start..end,
            outcome: OnceLock::new(),
            turn: Mutex::new(()),
        });
        recent.push_front(fetch.clone());
        let mut bytes = 0;
        let fitting = recent.iter().take(MAX_CACHED_RANGES).take_while(|fetch| {
            bytes += fetch.len();
            bytes <= MAX_CACHED_BYTES
        });
        let count = fitting.count();
        recent.truncate(count);
        (fetch, true)
    }

    /// Makes the request, or waits for whoever does.
    fn finish<'a>(
        &self,
        bucket: &dyn Upstream,
        object: &ForeignObject,
        fetch: &'a Arc<Fetch>,
    ) -> Result<&'a [u8]> {
        let error = match fetch.outcome(bucket, object)? {
            Ok(Some(bytes)) => return Ok(bytes),
            Ok(None) => object.changed(),
            Err(why) => Error::Upstream(why.clone()),
        };
        self.recent.lock().retain(|other| !Arc::ptr_eq(other, fetch));
        Err(error)
    }

    fn read_ahead(
        self: &Arc<Self>,
        bucket: &Arc<dyn Upstream>,
        object: &ForeignObject,
        from: &Fetch,
    ) {
        let mut offset = from.range.end;
        for _ in 0..RANGES_AHEAD {
            if offset >= object.size || self.prefetching.load(Ordering::Relaxed) >= MAX_PREFETCHES {
                return;
            }
            let (fetch, is_new) = self.covering(from.source, object.size, offset);
            offset = fetch.range.end;
            if !is_new {
                continue;
            }
            let (fetches, bucket, object) = (self.clone(), bucket.clone(), object.clone());
            // Without a thread, or after an error, the reader makes the request when it gets there.
            let _ = std::thread::Builder::new().name("ramet-fetch".into()).spawn(move || {
                fetches.prefetching.fetch_add(1, Ordering::Relaxed);
                let _ = fetches.finish(&*bucket, &object, &fetch);
                fetches.prefetching.fetch_sub(1, Ordering::Relaxed);
            });
        }
    }
}
