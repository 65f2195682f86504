//! Archives as a sequence of members: the one reader, and the one writer.
//!
//! An archive is untrusted. The reader bounds what it keeps in memory, and never takes a part for the whole.
//! It does not judge names: whoever unpacks keeps them inside the target.

mod compression;
mod error;
pub mod local;
mod tar_reader;
mod tar_writer;
mod zip_reader;

use std::io::{BufRead, Read};
use std::ops::Range;
use std::path::Path;

use ramet_store::Timestamp;

pub use self::compression::decompress;
pub use self::error::Error;
pub use self::tar_writer::Writer;
use crate::Kind;

const BLOCK: u64 = 512;
const CHUNK_BYTES: u64 = 1 << 20;

/// One name in an archive.
#[expect(missing_docs, reason = "they are those of stat")]
pub struct Member {
    pub path: Vec<u8>,
    pub content: Content,
    pub mode: u16,
    pub uid: u64,
    pub gid: u64,
    pub mtime: Timestamp,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Member {
    /// One that belongs to root, and has no extended attributes.
    pub fn new(path: impl Into<Vec<u8>>, content: Content, mode: u16, mtime: Timestamp) -> Self {
        Self { path: path.into(), content, mode, uid: 0, gid: 0, mtime, xattrs: Vec::new() }
    }
}

/// What a member is.
#[derive(PartialEq)]
pub enum Content {
    /// A regular file.
    File {
        /// With its holes.
        size: u64,
        /// Where it has data. They are in order, and end by `size`.
        ranges: Vec<Range<u64>>,
    },
    /// A directory.
    Directory,
    /// A symbolic link, with its target.
    Symlink(Vec<u8>),
    /// Another name of the earlier member with this path.
    HardLink(Vec<u8>),
    /// A fifo or a device, with its number.
    Special(Kind, u32),
}

impl Content {
    /// A file with no holes.
    pub fn dense(size: u64) -> Self {
        Self::File { size, ranges: std::iter::once(0..size).collect() }
    }
}

/// The data of the member that is being visited.
pub struct Data<'a> {
    input: &'a mut dyn Read,
    /// The next is last.
    ranges: Vec<Range<u64>>,
}

impl<'a> Data<'a> {
    /// `input` has the bytes of the ranges of `content`, one after another.
    pub fn new(content: &Content, input: &'a mut dyn Read) -> Self {
        let ranges = match content {
            Content::File { ranges, .. } => ranges.iter().rev().cloned().collect(),
            _ => Vec::new(),
        };
        Self { input, ranges }
    }

    /// The next bytes, and their offset in the file.
    pub fn next_chunk(&mut self) -> Result<Option<(u64, Vec<u8>)>, Error> {
        while self.ranges.pop_if(|range| range.is_empty()).is_some() {}
        let Some(range) = self.ranges.last_mut() else { return Ok(None) };
        let (offset, length) = (range.start, CHUNK_BYTES.min(range.end - range.start));
        let mut bytes = vec![0; crate::tree::distance(0, length)];
        self.input.read_exact(&mut bytes)?;
        range.start += length;
        Ok(Some((offset, bytes)))
    }
}

/// Visits the members of a zip file, or of a tar archive that may be [compressed](decompress), and reads it to its end.
///
/// A zip file has its index at the end, so it is first copied to a nameless file in `spool`.
pub fn read<E: From<Error>>(
    input: impl Read,
    spool: &Path,
    visit: impl FnMut(Member, Data) -> Result<(), E>,
) -> Result<(), E> {
    let mut input = decompress(input).map_err(Error::from)?;
    match input.fill_buf().map_err(Error::from)? {
        [] => Err(Error::Empty.into()),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => zip_reader::read(input, spool, visit),
        _ => tar_reader::read(input, visit),
    }
}
