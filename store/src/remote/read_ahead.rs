//! Notices readers that go through packs in order, and fetches ahead of them.
//!
//! The window grows with what a reader has already read, so one that stops early wastes little.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::Link;
use super::cache::{Chunk, Demand, Object};
use super::pack::{Pack, PackId};
use super::state::State;
use crate::VolumeId;

const MAX_STREAMS: usize = 32;
/// The kernel's parallel reads arrive out of order by up to this many chunks.
const SLACK_CHUNKS: u32 = 16;
const MAX_WINDOW_CHUNKS: u32 = 192;
/// A window is this many times what its reader has read, and is fetched in as many requests or more.
const GROWTH: u32 = 4;
const MAX_REQUEST_CHUNKS: u32 = 32;

/// One reader, at the furthest chunk that it has reached.
struct Stream {
    pack: PackId,
    chunk: u32,
    /// It has gone no further than either says: a reader may skip, and may read one place again.
    moved_chunks: u32,
    read_bytes: u32,
}

impl Stream {
    /// How far a read moves it on, if the read is its own.
    fn step_to(&self, pack: PackId, chunk: u32) -> Option<u32> {
        if pack == self.pack {
            (self.chunk.abs_diff(chunk) <= SLACK_CHUNKS).then(|| chunk.saturating_sub(self.chunk))
        } else if pack == self.pack.plus(1) {
            (chunk <= SLACK_CHUNKS).then_some(chunk + 1)
        } else {
            (pack.plus(1) == self.pack && self.chunk <= SLACK_CHUNKS).then_some(0)
        }
    }
}

#[derive(Default)]
pub(super) struct Streams {
    recent: Mutex<VecDeque<Stream>>,
    in_flight: AtomicUsize,
}

impl Streams {
    /// How many chunks to have ahead of a read, if it moves a stream on.
    fn window(&self, pack: PackId, chunk: u32, len: u32, chunk_bytes: u32) -> u32 {
        let mut recent = self.recent.lock();
        let found = recent.iter().position(|stream| stream.step_to(pack, chunk).is_some());
        let mut stream = found.and_then(|index| recent.remove(index)).unwrap_or(Stream {
            pack,
            chunk,
            moved_chunks: 0,
            read_bytes: 0,
        });
        stream.read_bytes = stream.read_bytes.saturating_add(len);
        let mut window = 0;
        if let Some(step @ 1..) = stream.step_to(pack, chunk) {
            (stream.pack, stream.chunk) = (pack, chunk);
            stream.moved_chunks = stream.moved_chunks.saturating_add(step);
            let gone = stream.moved_chunks.min(stream.read_bytes / chunk_bytes);
            window = gone.saturating_sub(2).saturating_mul(GROWTH);
        }
        recent.push_front(stream);
        recent.truncate(MAX_STREAMS);
        window.min(MAX_WINDOW_CHUNKS)
    }
}

impl Link {
    /// Takes note of a read of `len` bytes at `offset` of a pack.
    pub(super) fn read_ahead(
        self: &Arc<Self>,
        volume: VolumeId,
        state: &State,
        pack: &Pack,
        offset: u32,
        len: u32,
    ) {
        let options = self.options();
        let chunk_bytes = options.chunk_bytes;
        let room = self.cache.limit_bytes() / 4 / u64::from(chunk_bytes);
        let window = self.streams.window(pack.id, offset / chunk_bytes, len, chunk_bytes);
        let window = window.min(u32::try_from(room).unwrap_or(u32::MAX));
        if window == 0 || options.parallel < 2 {
            return;
        }
        // Requests lie on a grid, so that a window which moves by a chunk does not fetch by the chunk.
        let request_chunks = 1 << (window / GROWTH).clamp(1, MAX_REQUEST_CHUNKS).ilog2();
        let request_bytes = chunk_bytes.saturating_mul(request_chunks);
        let after = |(object, start): &(Object, u32)| match start.saturating_add(request_bytes) {
            next if next < object.frames_end => Some((*object, next)),
            _ => Some((state.packs.get(&object.pack.plus(1))?.object(volume), 0)),
        };
        let here = (pack.object(volume), offset / request_bytes * request_bytes);
        let requests = std::iter::successors(Some(here), after);
        for (object, start) in requests.take(1 + (window / request_chunks) as usize) {
            let end = start.saturating_add(request_bytes).min(object.frames_end);
            let offsets = (start..end).step_by(chunk_bytes as usize);
            let chunks = offsets.map(|offset| object.chunk_at(offset, chunk_bytes));
            // A pack cannot be read without its index, which lies at its far end. With a wide
            // window that comes in time with the last frames.
            let is_last = end == object.frames_end;
            let wants_index =
                is_last || window.saturating_mul(chunk_bytes) < 2 * options.pack_bytes;
            let chunks = self.cache.lacking(chunks.chain(wants_index.then(|| object.index())));
            for row in chunks.chunk_by(|a, b| a.end == b.start) {
                if self.streams.in_flight.load(Ordering::Relaxed) >= 2 * options.parallel {
                    return;
                }
                self.prefetch(object, self.cache.claim(row.iter().copied()));
            }
        }
    }

    fn prefetch(self: &Arc<Self>, object: Object, chunks: Vec<Chunk>) {
        if chunks.is_empty() {
            return;
        }
        self.streams.in_flight.fetch_add(1, Ordering::Relaxed);
        let (link, claimed) = (self.clone(), chunks.clone());
        let spawned = std::thread::Builder::new().name("ramet-fetch".into()).spawn(move || {
            // The reader meets the error itself, if it comes this far.
            let _ = link.fetch(object, &claimed, Demand::Ahead);
            link.streams.in_flight.fetch_sub(1, Ordering::Relaxed);
        });
        if spawned.is_err() {
            self.cache.release(&chunks, None);
            self.streams.in_flight.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::HostId;

    /// The last window of reads of `len` bytes, at these chunks of packs of 32 chunks of 100 bytes.
    fn window_after(chunks: impl IntoIterator<Item = u32>, len: u32) -> u32 {
        let (streams, first) = (Streams::default(), PackId { host: HostId(1), serial: 0 });
        let read =
            |chunk: u32| streams.window(first.plus((chunk / 32).into()), chunk % 32, len, 100);
        chunks.into_iter().map(read).fold(0, |_, window| window)
    }

    #[test]
    fn reads_that_overtake_each_other_across_packs_stay_one_stream() {
        let overtaking = (0..8).flat_map(|n| [9, 5, 1].map(|chunk| 12 * n + chunk));
        assert_eq!(window_after(overtaking.chain([97]), 400), MAX_WINDOW_CHUNKS);
    }

    #[test]
    fn a_reader_that_skips_or_stays_is_not_fetched_ahead_of() {
        assert_eq!(window_after((0..100).step_by(5), 1), 0);
        assert_eq!(window_after([0; 50].into_iter().chain([1]), 100), 0);
    }
}
