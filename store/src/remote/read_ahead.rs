//! Notices readers that go through packs in order, and fetches ahead of them.
//!
//! The window grows with the distance that a reader has already gone, so one that stops early
//! wastes little.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::Link;
use super::cache::{Chunk, Object};
use super::pack::{Pack, PackId};
use super::state::State;
use crate::VolumeId;

const MAX_STREAMS: usize = 32;
/// The kernel's parallel reads arrive out of order by up to this many chunks.
const SLACK_CHUNKS: u32 = 4;
const MAX_WINDOW_CHUNKS: usize = 192;
const REQUEST_CHUNKS: usize = 16;

struct Stream {
    pack: PackId,
    chunk: u32,
    /// How often it has moved on.
    steps: usize,
}

#[derive(Default)]
pub(super) struct Streams {
    recent: Mutex<VecDeque<Stream>>,
    in_flight: AtomicUsize,
}

impl Streams {
    /// How many chunks to have ahead of a read, if it moves a stream on.
    fn window(&self, pack: PackId, chunk: u32) -> usize {
        let mut recent = self.recent.lock();
        let is_near = |stream: &Stream| match stream.pack == pack {
            true => stream.chunk.abs_diff(chunk) <= SLACK_CHUNKS,
            false => stream.pack.plus(1) == pack && chunk == 0,
        };
        let found = recent.iter().position(is_near).and_then(|index| recent.remove(index));
        let (stream, window) = match found {
            Some(stream) if stream.pack == pack && chunk <= stream.chunk => (stream, 0),
            Some(Stream { steps, .. }) => {
                (Stream { pack, chunk, steps: steps + 1 }, 4 * steps.saturating_sub(2))
            }
            None => (Stream { pack, chunk, steps: 0 }, 0),
        };
        recent.push_front(stream);
        recent.truncate(MAX_STREAMS);
        window.min(MAX_WINDOW_CHUNKS)
    }
}

impl Link {
    /// Takes note of a read at `offset` of a pack.
    pub(super) fn read_ahead(
        self: &Arc<Self>,
        volume: VolumeId,
        state: &State,
        pack: &Pack,
        offset: u32,
    ) {
        let options = self.options();
        let window = self.streams.window(pack.id, offset / options.chunk_bytes);
        if window == 0 || options.parallel < 2 {
            return;
        }
        let room = self.cache.limit_bytes() / 4 / u64::from(options.chunk_bytes);
        let window = window.min(usize::try_from(room).unwrap_or(usize::MAX));
        let after = |(object, chunk): &(Object, Chunk)| {
            let (object, offset) = match chunk.end < object.size {
                true => (*object, chunk.end),
                false => (state.packs.get(&object.pack.plus(1))?.object(volume), 0),
            };
            Some((object, object.chunk_at(offset, options.chunk_bytes)))
        };
        let object = pack.object(volume);
        let here = (object, object.chunk_at(offset, options.chunk_bytes));
        let ahead: Vec<_> = std::iter::successors(after(&here), after).take(window).collect();
        let reaches_end = ahead.len() < window;
        // The next pack cannot be read without its index, which lies at its far end.
        let last = ahead.last().map(|(object, _)| (*object, object.chunk_at(u32::MAX, 1)));
        let mut lacking = self.cache.lacking(ahead);
        if lacking.len() < REQUEST_CHUNKS.min(window / 2) && !reaches_end {
            return;
        }
        lacking.extend(last);
        let rows = lacking.chunk_by(|(_, a), (_, b)| a.pack == b.pack && a.end == b.start);
        for request in rows.flat_map(|row| row.chunks(REQUEST_CHUNKS + 1)) {
            if self.streams.in_flight.load(Ordering::Relaxed) < 2 * options.parallel {
                self.prefetch(
                    request[0].0,
                    self.cache.claim(request.iter().map(|(_, chunk)| *chunk)),
                );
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
            let _ = link.fetch(object, &claimed);
            link.streams.in_flight.fetch_sub(1, Ordering::Relaxed);
        });
        if spawned.is_err() {
            self.cache.release(&chunks);
            self.streams.in_flight.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
