//! Where bytes live. An address never changes and is never reused, whichever file holds its bytes.

use std::fmt;

use crate::Result;
use crate::codec::{Reader, Writer};

/// The unit of alignment, of checksums and of punching.
pub const BLOCK_BYTES: usize = BLOCK as usize;
pub(crate) const BLOCK: u32 = 4096;

/// One segment of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentId {
    /// Its place in the chain of segments.
    pub number: u32,
    /// Drawn at random each time the volume is opened.
    pub writer: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub segment: SegmentId,
    pub offset: u32,
}

/// An address without its writer: enough to order the bytes of one chain, and it fits an atomic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub u64);

impl SegmentId {
    pub fn at(self, offset: u32) -> Address {
        Address { segment: self, offset }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (number, writer) = text.split_once('-')?;
        Some(Self {
            number: u32::from_str_radix(number, 16).ok()?,
            writer: u64::from_str_radix(writer, 16).ok()?,
        })
    }
}

impl Address {
    pub fn position(self) -> Position {
        Position(u64::from(self.segment.number) << 32 | u64::from(self.offset))
    }

    pub fn plus(self, bytes: u32) -> Self {
        self.segment.at(self.offset.saturating_add(bytes))
    }

    pub fn encode(self, out: &mut Vec<u8>) -> &mut Vec<u8> {
        out.u64(self.segment.writer).u32(self.segment.number).u32(self.offset)
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        let writer = input.u64()?;
        Ok(SegmentId { number: input.u32()?, writer }.at(input.u32()?))
    }
}

impl fmt::Display for SegmentId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:08x}-{:016x}", self.number, self.writer)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "offset {} of segment {}", self.offset, self.segment)
    }
}

impl Position {
    pub fn segment_number(self) -> u32 {
        u32::try_from(self.0 >> 32).unwrap_or(u32::MAX)
    }

    pub fn offset(self) -> u32 {
        u32::try_from(self.0 & u64::from(u32::MAX)).unwrap_or(u32::MAX)
    }
}
