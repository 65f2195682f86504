//! One record's worth of a copy. Reading may wait for a bucket, so it comes before the edit.

use std::ops::Range;

use ramet_store::MAX_EXTENT_BYTES;

use crate::tree::distance;
use crate::{Edit, Ino, Result, Tree};

/// The start of a range that lies within a file.
pub(crate) enum Piece<'a> {
    /// Of the target's volume, so that nothing is read.
    Shared(&'a Tree, Ino, Range<u64>),
    /// Of another volume.
    Bytes(Vec<u8>),
}

impl<'a> Piece<'a> {
    /// `target` is any tree of the volume that the piece is for.
    pub fn fetch(source: &'a Tree, from: Ino, range: Range<u64>, target: &Tree) -> Result<Self> {
        if source.0.is_sibling(&target.0) {
            return Ok(Self::Shared(source, from, range));
        }
        let len = distance(range.start, range.end).min(MAX_EXTENT_BYTES);
        source.read(from, range.start, len).map(Self::Bytes)
    }

    /// Returns how much of the range it has copied.
    pub fn put(self, edit: &mut Edit, to: Ino, offset: u64) -> Result<u64> {
        match self {
            Self::Shared(source, from, range) => edit.copy(source, from, range, to, offset),
            Self::Bytes(bytes) => edit.write(to, offset, &bytes).map(|()| bytes.len() as u64),
        }
    }
}
