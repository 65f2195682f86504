//! An extent: a run of bytes in the log, with a checksum for each block of the write it came from.
//!
//! Cutting an extent reads nothing. The pieces keep the original grid of blocks, so a read, and
//! what gc keeps alive, round out to that grid.

use std::ops::Range;

use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};
use smallvec::SmallVec;

use crate::address::{Address, BLOCK, BLOCK_BYTES};
use crate::codec::{Reader, Writer, len32};
use crate::log::Log;
use crate::{Error, Result};

/// The most that one extent holds.
pub const MAX_EXTENT_BYTES: usize = 1 << 20;

/// A pointer to checksummed bytes. It stays valid while a snapshot that holds it does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    len: u32,
    /// How far into the first block the bytes begin.
    skip: u32,
    /// The length of the blocks; only the last may be short.
    stored: u32,
    /// Where the first block begins.
    address: Address,
    checksums: SmallVec<[u32; 4]>,
}

impl Extent {
    pub(crate) fn new(address: Address, data: &[u8]) -> Self {
        let len = len32(data.len());
        let checksums = data.chunks(BLOCK_BYTES).map(crc32_iscsi).collect();
        Self { len, skip: 0, stored: len, address, checksums }
    }

    /// How many bytes it holds; never zero.
    pub fn size(&self) -> usize {
        self.len as usize
    }

    /// A part of it. The range must be within it and not empty.
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start < range.end && range.end <= self.size(), "slice outside its extent");
        let (start, end) = (self.skip + len32(range.start), self.skip + len32(range.end));
        let (first, last) = (start / BLOCK, end.div_ceil(BLOCK));
        Self {
            len: end - start,
            skip: start % BLOCK,
            stored: self.stored.min(last * BLOCK) - first * BLOCK,
            address: self.address.plus(first * BLOCK),
            checksums: self.checksums[first as usize..last as usize].into(),
        }
    }

    /// The address and length of the blocks that it keeps alive.
    pub(crate) fn footprint(&self) -> (Address, u32) {
        (self.address, self.stored)
    }

    /// The address of the byte that would follow it, unless its end has been cut off.
    pub(crate) fn end(&self) -> Option<Address> {
        (self.skip + self.len == self.stored).then(|| self.address.plus(self.stored))
    }

    /// Takes in bytes that were written at [`Self::end`].
    pub(crate) fn grow(&mut self, data: &[u8]) {
        let unfilled = self.stored.next_multiple_of(BLOCK) - self.stored;
        let (filling, rest) = data.split_at(data.len().min(unfilled as usize));
        if let Some(last) = self.checksums.last_mut() {
            let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!*last).into());
            digest.update(filling);
            *last = u32::try_from(digest.finalize()).expect("a 32-bit checksum");
        }
        self.checksums.extend(rest.chunks(BLOCK_BYTES).map(crc32_iscsi));
        self.len += len32(data.len());
        self.stored += len32(data.len());
    }

    /// Fills `out`, which has the extent's size, with verified bytes.
    pub(crate) fn read(&self, log: &Log, out: &mut [u8]) -> Result<()> {
        if self.len == self.stored {
            return self.read_blocks(log, out);
        }
        let mut blocks = vec![0; self.stored as usize];
        self.read_blocks(log, &mut blocks)?;
        out.copy_from_slice(&blocks[self.skip as usize..][..self.size()]);
        Ok(())
    }

    fn read_blocks(&self, log: &Log, blocks: &mut [u8]) -> Result<()> {
        log.read(self.address, blocks, |blocks| self.check(blocks))
    }

    pub(crate) fn check(&self, blocks: &[u8]) -> Result<()> {
        if blocks.chunks(BLOCK_BYTES).map(crc32_iscsi).eq(self.checksums.iter().copied()) {
            return Ok(());
        }
        Err(Error::damaged(format!("the data at {} fails its checksum", self.address)))
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.len.into()).varint(self.skip.into()).varint(self.stored.into());
        self.address.encode(out);
        for checksum in &self.checksums {
            out.u32(*checksum);
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let mut input = Reader::new(bytes, "an extent");
        let (len, skip, stored): (u32, u32, u32) =
            (input.narrow()?, input.narrow()?, input.narrow()?);
        let address = Address::decode(&mut input)?;
        let (checksums, odd) = input.rest().as_chunks();
        input.require(
            len > 0
                && skip < BLOCK
                && skip.saturating_add(len) <= stored
                && stored as usize <= MAX_EXTENT_BYTES
                && address.offset.checked_add(stored).is_some()
                && checksums.len() == stored.div_ceil(BLOCK) as usize
                && odd.is_empty(),
        )?;
        let checksums = checksums.iter().copied().map(u32::from_le_bytes).collect();
        Ok(Self { len, skip, stored, address, checksums })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::SegmentId;

    #[test]
    fn a_grown_extent_equals_one_written_whole() {
        let address = SegmentId { number: 1, writer: 2 }.at(4096);
        let data: Vec<u8> = (0..10_000_u32).map(|n| (n * 7).to_le_bytes()[1]).collect();
        for cut in [1, 4095, 4096, 4097, 9999] {
            let mut grown = Extent::new(address, &data[..cut]);
            grown.grow(&data[cut..]);
            assert_eq!(grown, Extent::new(address, &data));
        }
    }
}
