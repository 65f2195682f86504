//! A group: the records and payloads that go to the disk in one write.
//!
//! `header and first records (one block) | payloads | further records`, each part padded to whole
//! blocks. No block is ever written twice, so a torn write cannot harm what was synced before it.

use crc_fast::crc32_iscsi;

use crate::Result;
use crate::address::{Address, BLOCK, BLOCK_BYTES, Position};
use crate::codec::{Reader, Writer, len32};
use crate::host::DiskFile;

const MAGIC: [u8; 4] = *b"RGRP";
pub(crate) const HEADER_BYTES: usize = 32;
const INLINE_RECORD_BYTES: usize = BLOCK_BYTES - HEADER_BYTES;
/// Bounds the payloads of a group, and its records; both are far smaller in practice.
const MAX_PART_BYTES: u32 = 16 << 20;

/// The group that is being filled, in memory.
#[derive(Default)]
pub(crate) struct OpenGroup {
    /// Room for the first block, then the payloads; empty while the group is.
    bytes: Vec<u8>,
    records: Vec<u8>,
}

impl OpenGroup {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn has_records(&self) -> bool {
        !self.records.is_empty()
    }

    pub fn content_bytes(&self) -> usize {
        self.bytes.len().saturating_sub(BLOCK_BYTES) + self.records.len()
    }

    /// The most that the group could take on disk with `more` bytes of either kind in it.
    pub fn disk_bytes_with(&self, more: usize) -> u32 {
        len32((self.content_bytes() + more).next_multiple_of(BLOCK_BYTES) + 4 * BLOCK_BYTES)
    }

    /// Where in the group the next unaligned payload would begin.
    pub fn payload_end(&self) -> u32 {
        len32(self.bytes.len())
    }

    fn begin(&mut self) {
        self.bytes.resize(self.bytes.len().max(BLOCK_BYTES), 0);
    }

    /// Returns the payload's offset in the group.
    pub fn push_payload(&mut self, payload: &[u8], aligned: bool) -> u32 {
        self.begin();
        if aligned {
            self.pad();
        }
        let offset = self.payload_end();
        self.bytes.raw(payload);
        offset
    }

    pub fn push_record(&mut self, parts: &[&[u8]]) {
        self.begin();
        self.records.varint(parts.iter().map(|part| part.len() as u64).sum());
        parts.iter().for_each(|part| self.records.extend_from_slice(part));
    }

    pub fn payload(&self, offset: u32, len: usize) -> Option<&[u8]> {
        self.bytes.get(offset as usize..)?.get(..len)
    }

    fn pad(&mut self) {
        self.bytes.resize(self.bytes.len().next_multiple_of(BLOCK_BYTES), 0);
    }

    /// The bytes to write at `address`. Only [`Self::clear`] may follow.
    pub fn finish(&mut self, address: Address, synced: Position) -> &[u8] {
        self.begin();
        self.pad();
        let header = Header {
            synced,
            payload_len: len32(self.bytes.len() - BLOCK_BYTES),
            records_len: len32(self.records.len()),
            payload_checksum: crc32_iscsi(&self.bytes[BLOCK_BYTES..]),
            records_checksum: crc32_iscsi(&self.records),
        };
        let (inline, further) = self.records.split_at(self.records.len().min(INLINE_RECORD_BYTES));
        self.bytes[..HEADER_BYTES].copy_from_slice(&header.encode(address));
        self.bytes[HEADER_BYTES..][..inline.len()].copy_from_slice(inline);
        self.bytes.raw(further);
        self.pad();
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.records.clear();
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    /// All before this position was durable when the group was written. A bad group before it is
    /// therefore damage, and not a torn tail.
    pub synced: Position,
    payload_len: u32,
    records_len: u32,
    payload_checksum: u32,
    records_checksum: u32,
}

/// Seeded with the address, so that bytes which only look like a header are not taken for one.
pub(crate) fn header_checksum(address: Address, fields: &[u8]) -> u32 {
    crc32_iscsi(address.encode(&mut Vec::with_capacity(48)).raw(fields))
}

impl Header {
    fn encode(&self, address: Address) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER_BYTES);
        out.raw(&MAGIC).u64(self.synced.0).u32(self.payload_len).u32(self.records_len);
        out.u32(self.payload_checksum).u32(self.records_checksum);
        let checksum = header_checksum(address, &out);
        out.u32(checksum);
        out
    }

    /// The header at the start of `block`, if one was written at `address`.
    pub fn decode(address: Address, block: &[u8]) -> Option<Self> {
        let (fields, checksum) = block.get(..HEADER_BYTES)?.split_last_chunk()?;
        let mut input = Reader::new(fields.strip_prefix(&MAGIC)?, "a group");
        let header = Self {
            synced: Position(input.u64().ok()?),
            payload_len: input.u32().ok()?,
            records_len: input.u32().ok()?,
            payload_checksum: input.u32().ok()?,
            records_checksum: input.u32().ok()?,
        };
        let sound = header_checksum(address, fields) == u32::from_le_bytes(*checksum)
            && header.payload_len.is_multiple_of(BLOCK)
            && header.payload_len.max(header.records_len) <= MAX_PART_BYTES;
        sound.then_some(header)
    }

    pub fn disk_bytes(&self) -> u32 {
        let further = self.records_len.saturating_sub(len32(INLINE_RECORD_BYTES));
        BLOCK + self.payload_len + further.next_multiple_of(BLOCK)
    }

    /// The records of the group at `offset`, unless they fail their checksum.
    pub fn read_records(&self, file: &dyn DiskFile, offset: u32) -> Result<Option<Vec<u8>>> {
        let mut records = vec![0; self.records_len as usize];
        let inline = records.len().min(INLINE_RECORD_BYTES);
        let (inline, further) = records.split_at_mut(inline);
        file.read_at(u64::from(offset) + HEADER_BYTES as u64, inline)?;
        file.read_at(u64::from(offset) + u64::from(BLOCK + self.payload_len), further)?;
        Ok((crc32_iscsi(&records) == self.records_checksum).then_some(records))
    }

    pub fn payloads_are_whole(&self, file: &dyn DiskFile, offset: u32) -> Result<bool> {
        let mut payloads = vec![0; self.payload_len as usize];
        file.read_at(u64::from(offset) + u64::from(BLOCK), &mut payloads)?;
        Ok(crc32_iscsi(&payloads) == self.payload_checksum)
    }
}
