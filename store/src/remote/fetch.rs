//! Reads packs through the cache, and fetches what that lacks.

use std::sync::Arc;

use super::Link;
use super::bucket::pack_key;
use super::cache::{Chunk, Demand, Object};
use crate::codec::len32;
use crate::{Error, Result};

/// At a usual 100 MB/s, so many chunks take about as long as one round trip to a bucket.
const SMALL_PACK_CHUNKS: u32 = 8;

impl Link {
    /// Reads a part of a pack, unverified. Chunks that are lacking in a row take one request.
    pub(super) fn read_object(
        &self,
        object: Object,
        mut offset: u32,
        mut out: &mut [u8],
    ) -> Result<()> {
        let chunk_bytes = self.options().chunk_bytes;
        let end = offset.checked_add(len32(out.len())).filter(|end| *end <= object.size);
        let end = end.ok_or_else(|| Error::damaged("a pack is cut short"))?;
        let chunk_at = |offset| object.chunk_at(offset, chunk_bytes);
        while offset < end {
            let first = chunk_at(offset);
            let mut len = (first.end.min(end) - offset) as usize;
            if !self.cache.read(first, offset, &mut out[..len])? {
                let following = |chunk: &Chunk| (chunk.end < end).then(|| chunk_at(chunk.end));
                let mut claimed = self.cache.claim(std::iter::successors(Some(first), following));
                // Whoever opens a pack goes on to read it. A small one costs less than a second
                // request, and of a large one the end is likeliest, since roots are written last.
                if claimed == [object.index()] {
                    let is_small = object.frames_end / chunk_bytes < SMALL_PACK_CHUNKS;
                    let before = |chunk: &Chunk| chunk.start.checked_sub(1).map(chunk_at);
                    let tail = std::iter::successors(before(&first), before);
                    claimed.extend(self.cache.claim(tail.take(if is_small {
                        usize::MAX
                    } else {
                        1
                    })));
                    claimed.reverse();
                }
                let Some(start) = claimed.first().map(|chunk| chunk.start) else { continue };
                let bytes = self.fetch(object, &claimed, Demand::Now)?;
                let bytes = &bytes[(offset - start) as usize..];
                len = bytes.len().min(out.len());
                out[..len].copy_from_slice(&bytes[..len]);
            }
            offset += len32(len);
            out = &mut out[len..];
        }
        Ok(())
    }

    /// Fetches claimed chunks that lie in a row into the cache, and releases them.
    pub(super) fn fetch(
        &self,
        object: Object,
        chunks: &[Chunk],
        demand: Demand,
    ) -> Result<Arc<Vec<u8>>> {
        let Some(row) = Chunk::row(chunks) else { return Ok(Arc::default()) };
        let key = pack_key(object.volume, object.pack);
        let fetched = self.get(&key, Some(row.start.into()..row.end.into())).and_then(|bytes| {
            let whole = bytes.filter(|bytes| bytes.len() == (row.end - row.start) as usize);
            whole.map(Arc::new).ok_or_else(|| {
                Error::damaged(format!("{key} is missing from the bucket, or cut short"))
            })
        });
        if let Ok(bytes) = &fetched {
            self.cache.keep_row(row, bytes, demand);
        }
        self.cache.release(chunks, fetched.as_ref().err());
        fetched
    }
}
