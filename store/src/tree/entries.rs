//! The sorted entries of one node, in one flat buffer, so that copying a node is a `memcpy`.

use std::ops::Range;

use crate::Result;
use crate::codec::{Reader, Writer, len32};

const ROOM_BYTES: usize = 256;

/// Each entry is `key length (u16) | key | value`.
#[derive(Debug, Default)]
pub(super) struct Entries {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Clone for Entries {
    /// A node is copied to be changed, so the copy has room to grow without being moved again.
    fn clone(&self) -> Self {
        let mut bytes =
            Vec::with_capacity((self.bytes.len() + ROOM_BYTES).next_multiple_of(ROOM_BYTES));
        let mut ends = Vec::with_capacity(self.ends.len() + 4);
        bytes.extend_from_slice(&self.bytes);
        ends.extend_from_slice(&self.ends);
        Self { bytes, ends }
    }
}

impl Entries {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn content_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity() + 4 * self.ends.capacity()
    }

    #[inline]
    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |before| self.ends[before] as usize)
    }

    #[inline]
    pub fn get(&self, index: usize) -> (&[u8], &[u8]) {
        let entry = &self.bytes[self.start(index)..self.ends[index] as usize];
        entry[2..].split_at(u16::from_le_bytes([entry[0], entry[1]]).into())
    }

    #[inline]
    pub fn key(&self, index: usize) -> &[u8] {
        self.get(index).0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The first index from `low` on whose key does not satisfy `is_before`.
    pub fn partition_point(&self, mut low: usize, is_before: impl Fn(&[u8]) -> bool) -> usize {
        let mut high = self.len();
        while low < high {
            let middle = low.midpoint(high);
            if is_before(self.key(middle)) { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// The index of the first key that is not below `key`.
    pub fn lower_bound(&self, key: &[u8]) -> usize {
        self.partition_point(0, |other| other < key)
    }

    /// The index at which the bytes are halved, with at least one entry on each side.
    pub fn middle(&self) -> usize {
        self.ends
            .partition_point(|end| *end as usize <= self.bytes.len() / 2)
            .clamp(1, self.len() - 1)
    }

    /// Puts one entry in the place of those in `range`.
    pub fn splice(&mut self, range: Range<usize>, key: &[u8], value: &[u8]) {
        let index = range.start;
        let key_len = u16::try_from(key.len()).expect("keys are bounded").to_le_bytes();
        let entry = self.resize(range, 2 + key.len() + value.len());
        let (head, tail) = self.bytes[entry.clone()].split_at_mut(2 + key.len());
        head[..2].copy_from_slice(&key_len);
        head[2..].copy_from_slice(key);
        tail.copy_from_slice(value);
        self.ends.insert(index, len32(entry.end));
    }

    pub fn remove(&mut self, range: Range<usize>) {
        self.resize(range, 0);
    }

    /// Takes out the entries in `range`, leaves a gap of `len` bytes there, and returns the gap.
    fn resize(&mut self, range: Range<usize>, len: usize) -> Range<usize> {
        let (start, old_end, old_total) =
            (self.start(range.start), self.start(range.end), self.bytes.len());
        let total = old_total - (old_end - start) + len;
        self.bytes.reserve_exact(total.saturating_sub(old_total));
        self.bytes.resize(total.max(old_total), 0);
        self.bytes.copy_within(old_end..old_total, start + len);
        self.bytes.truncate(total);
        let shift = len32(total).wrapping_sub(len32(old_total));
        self.ends[range.end..].iter_mut().for_each(|end| *end = end.wrapping_add(shift));
        self.ends.drain(range);
        start..start + len
    }

    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.bytes.u16(u16::try_from(key.len()).expect("keys are bounded")).raw(key).raw(value);
        self.ends.push(len32(self.bytes.len()));
    }

    pub fn split_off(&mut self, index: usize) -> Self {
        let start = self.start(index);
        let mut ends = self.ends.split_off(index);
        ends.iter_mut().for_each(|end| *end -= len32(start));
        Self { bytes: self.bytes.split_off(start), ends }
    }

    /// Each key is stored as the length that it shares with the one before, and the rest.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.len() as u64);
        let mut previous: &[u8] = &[];
        for (key, value) in self.iter() {
            let shared = previous.iter().zip(key).take_while(|(a, b)| a == b).count();
            out.varint(shared as u64).bytes(&key[shared..]).bytes(value);
            previous = key;
        }
    }

    pub fn decode(input: &mut Reader, max_bytes: usize) -> Result<Self> {
        let mut entries = Self { bytes: Vec::with_capacity(4096), ends: Vec::new() };
        let mut key = Vec::new();
        for index in 0..input.varint()? {
            let (shared, rest, value): (usize, _, _) =
                (input.narrow()?, input.bytes()?, input.bytes()?);
            input
                .require(key.get(shared..).is_some_and(|old_rest| index == 0 || old_rest < rest))?;
            key.truncate(shared);
            key.raw(rest);
            input.require(key.len() <= super::MAX_KEY_BYTES && entries.bytes.len() <= max_bytes)?;
            entries.push(&key, value);
        }
        entries.bytes.shrink_to_fit();
        Ok(entries)
    }
}
