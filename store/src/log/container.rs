//! A container: the live ranges of segments, packed without the dead space between them.
//!
//! `frames | index | index | trailer | trailer`. The ranges, end to end, form one stream, which is
//! cut into frames. Index and trailer stand twice, since all the rest hangs on them.
//!
//! A raw frame is read in part and unchecked: what it holds has checksums of its own, and damage
//! then stays with one file. A compressed frame is checked against its digest first.

use std::sync::Arc;

use crate::address::Address;
use crate::codec::{Reader, Writer, digest, len32, seal, unseal};
use crate::host::DiskFile;
use crate::{Error, Result};

const MAGIC: [u8; 8] = *b"RAMETPAK";
const VERSION: u16 = 1;
const NO_CIPHER: u8 = 0;
pub(crate) const TRAILER_BYTES: usize = 32;
const FRAME_BYTES: usize = 64 << 10;
const MAX_INDEX_BYTES: u32 = 64 << 20;

/// How a frame is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Raw = 0,
    Zstd = 1,
}

#[derive(Debug)]
struct Range {
    address: Address,
    len: u32,
    stream_offset: u64,
}

#[derive(Debug)]
struct Frame {
    codec: Codec,
    len: u32,
    digest: [u8; 16],
    file_offset: u64,
}

/// Where a container is read from: a file, memory, or an object in a bucket.
pub(crate) trait Source: Send + Sync {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()>;
}

impl Source for Arc<dyn DiskFile> {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        Ok(self.read_at(offset, out)?)
    }
}

impl Source for Vec<u8> {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let bytes = usize::try_from(offset).ok().and_then(|at| self.get(at..)?.get(..out.len()));
        out.copy_from_slice(bytes.ok_or_else(|| Error::damaged("a container is cut short"))?);
        Ok(())
    }
}

/// Where a container is written to.
pub(crate) enum Sink<'a> {
    File(&'a dyn DiskFile),
    Memory(&'a mut Vec<u8>),
}

impl Sink<'_> {
    fn append(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        match self {
            Self::File(file) => file.write_at(offset, bytes)?,
            Self::Memory(buffer) => buffer.extend_from_slice(bytes),
        }
        Ok(())
    }
}

/// Writes a container front to back.
pub(crate) struct Packer<'a> {
    sink: Sink<'a>,
    codec: Codec,
    written: u64,
    frame: Vec<u8>,
    ranges: Vec<(Address, u32)>,
    frame_index: Vec<u8>,
}

impl<'a> Packer<'a> {
    /// A frame that `codec` does not shrink by an eighth is stored raw.
    pub fn new(sink: Sink<'a>, codec: Codec) -> Self {
        Self {
            sink,
            codec,
            written: 0,
            frame: Vec::new(),
            ranges: Vec::new(),
            frame_index: Vec::new(),
        }
    }

    /// Adds the bytes at `address`, which lies after all added before.
    pub fn push(&mut self, address: Address, mut bytes: &[u8]) -> Result<()> {
        match self.ranges.last_mut() {
            Some((last, len)) if last.plus(*len) == address => *len += len32(bytes.len()),
            _ => self.ranges.push((address, len32(bytes.len()))),
        }
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(FRAME_BYTES - self.frame.len()));
            self.frame.raw(part);
            bytes = rest;
            if self.frame.len() == FRAME_BYTES {
                self.write_frame()?;
            }
        }
        Ok(())
    }

    fn write_frame(&mut self) -> Result<()> {
        let compressed = match self.codec {
            Codec::Zstd => Some(zstd::bulk::compress(&self.frame, 1)?),
            Codec::Raw => None,
        };
        let (codec, stored) = match &compressed {
            Some(bytes) if bytes.len() < self.frame.len() / 8 * 7 => (Codec::Zstd, bytes),
            _ => (Codec::Raw, &self.frame),
        };
        self.sink.append(self.written, stored)?;
        self.written += stored.len() as u64;
        self.frame_index.u8(codec as u8).varint(stored.len() as u64).raw(&digest(stored));
        self.frame.clear();
        Ok(())
    }

    /// Returns where the frames end.
    pub fn finish(mut self) -> Result<u64> {
        if !self.frame.is_empty() {
            self.write_frame()?;
        }
        let mut index = Vec::new();
        index.varint(self.ranges.len() as u64);
        for (address, len) in &self.ranges {
            address.encode(&mut index).varint((*len).into());
        }
        index.raw(&self.frame_index);
        let index = seal(index);
        let mut trailer = MAGIC.to_vec();
        trailer.u16(VERSION).u8(NO_CIPHER).u8(0).u32(len32(index.len()));
        self.sink.append(self.written, &[index.repeat(2), seal(trailer).repeat(2)].concat())?;
        Ok(self.written)
    }
}

/// An open container.
pub(crate) struct Container {
    file: Box<dyn Source>,
    ranges: Vec<Range>,
    frames: Vec<Frame>,
    stream_bytes: u64,
}

/// The first sound one of two copies, each `len` long, that end at `end`.
fn read_twin(file: &dyn Source, end: u64, len: usize) -> Result<Vec<u8>> {
    let unreadable = || Error::damaged("a container's index is unreadable");
    let start = end.checked_sub(2 * len as u64).ok_or_else(unreadable)?;
    let mut copy = vec![0; len];
    for offset in [start, start + len as u64] {
        file.read(offset, &mut copy)?;
        if let Some(content) = unseal(&copy) {
            return Ok(content.to_vec());
        }
    }
    Err(unreadable())
}

impl Container {
    pub fn open(file: Arc<dyn DiskFile>) -> Result<Self> {
        let size = file.size()?;
        Self::over(Box::new(file), size)
    }

    pub fn over(file: Box<dyn Source>, size: u64) -> Result<Self> {
        let trailer = read_twin(&*file, size, TRAILER_BYTES)?;
        let mut input = Reader::new(&trailer, "a container's trailer");
        let (magic, version, cipher) = (input.array()?, input.u16()?, input.u8()?);
        let (_unused, index_len) = (input.u8()?, input.u32()?);
        input.require(magic == MAGIC && index_len <= MAX_INDEX_BYTES)?;
        if (version, cipher) != (VERSION, NO_CIPHER) {
            return Err(Error::Unsupported(format!(
                "a container of version {version}, cipher {cipher}"
            )));
        }
        let index = read_twin(&*file, size - 2 * TRAILER_BYTES as u64, index_len as usize)?;
        Self::from_index(file, &index)
    }

    pub fn from_index(file: Box<dyn Source>, index: &[u8]) -> Result<Self> {
        let mut input = Reader::new(index, "a container's index");
        let (mut ranges, mut stream_bytes) = (Vec::<Range>::new(), 0);
        for _ in 0..input.varint()? {
            let (address, len) = (Address::decode(&mut input)?, input.narrow()?);
            input
                .require(ranges.last().is_none_or(|last| last.address.plus(last.len) <= address))?;
            ranges.push(Range { address, len, stream_offset: stream_bytes });
            stream_bytes += u64::from(len);
        }
        let (mut frames, mut file_offset) = (Vec::new(), 0);
        while !input.is_empty() {
            let codec = match input.u8()? {
                0 => Codec::Raw,
                1 => Codec::Zstd,
                other => return Err(Error::Unsupported(format!("a container with codec {other}"))),
            };
            let len: u32 = input.narrow()?;
            input.require(len as usize <= FRAME_BYTES)?;
            frames.push(Frame { codec, len, digest: input.array()?, file_offset });
            file_offset += u64::from(len);
        }
        input.require(frames.len() as u64 == stream_bytes.div_ceil(FRAME_BYTES as u64))?;
        Ok(Self { file, ranges, frames, stream_bytes })
    }

    /// How many bytes of segments it holds.
    pub fn held_bytes(&self) -> u64 {
        self.stream_bytes
    }

    /// The ranges that it holds, in order.
    pub fn ranges(&self) -> impl ExactSizeIterator<Item = (Address, u32)> {
        self.ranges.iter().map(|range| (range.address, range.len))
    }

    /// Where in the file the frame with the byte at `address` begins.
    pub fn file_offset(&self, address: Address) -> Option<u64> {
        let frame = self.position(address, 1).ok()? / FRAME_BYTES as u64;
        Some(self.frames.get(usize::try_from(frame).ok()?)?.file_offset)
    }

    /// Where in the stream `len` bytes at `address` begin.
    fn position(&self, address: Address, len: usize) -> Result<u64> {
        let before = self.ranges.partition_point(|range| range.address <= address);
        let range = self.ranges[..before].last().filter(|range| {
            range.address.segment == address.segment
                && u64::from(address.offset - range.address.offset) + len as u64 <= range.len.into()
        });
        let range =
            range.ok_or_else(|| Error::damaged(format!("nothing is stored at {address}")))?;
        Ok(range.stream_offset + u64::from(address.offset - range.address.offset))
    }

    pub fn read(&self, address: Address, mut out: &mut [u8]) -> Result<()> {
        let mut position = self.position(address, out.len())?;
        while !out.is_empty() {
            let number = usize::try_from(position / FRAME_BYTES as u64).unwrap_or(usize::MAX);
            let skip = usize::try_from(position % FRAME_BYTES as u64).unwrap_or(0);
            // Raw frames in a row take one read.
            let frames =
                self.frames[number..].iter().take((skip + out.len()).div_ceil(FRAME_BYTES));
            let raw = frames.take_while(|frame| frame.codec == Codec::Raw).count();
            let (part, rest) = out.split_at_mut(out.len().min(raw.max(1) * FRAME_BYTES - skip));
            self.read_frame(&self.frames[number], skip, part)?;
            position += part.len() as u64;
            out = rest;
        }
        Ok(())
    }

    fn read_frame(&self, frame: &Frame, skip: usize, out: &mut [u8]) -> Result<()> {
        if frame.codec == Codec::Raw {
            return self.file.read(frame.file_offset + skip as u64, out);
        }
        let mut stored = vec![0; frame.len as usize];
        self.file.read(frame.file_offset, &mut stored)?;
        let sound = (digest(&stored) == frame.digest).then_some(stored);
        let content = sound.and_then(|stored| zstd::bulk::decompress(&stored, FRAME_BYTES).ok());
        let part = content.as_ref().and_then(|content| content.get(skip..skip + out.len()));
        out.copy_from_slice(
            part.ok_or_else(|| Error::damaged("a container's frame is unreadable"))?,
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::SegmentId;

    #[test]
    fn every_range_reads_back_with_either_codec_and_one_copy_of_the_index_damaged() {
        let segment = SegmentId { number: 3, writer: 9 };
        let data: Vec<u8> = (0..300_000_u32).map(|n| (n / 50).to_le_bytes()[0]).collect();
        for codec in [Codec::Raw, Codec::Zstd] {
            let file = Arc::new(tempfile::tempfile().unwrap());
            let mut packer = Packer::new(Sink::File(&*file), codec);
            packer.push(segment.at(10), &data[10..20]).unwrap();
            packer.push(segment.at(5000), &data[5000..]).unwrap();
            packer.finish().unwrap();
            let size = file.size().unwrap();
            assert_eq!(size < 100_000, codec == Codec::Zstd);
            file.write_at(size - 2 * TRAILER_BYTES as u64 - 1, b"xx").unwrap();

            let container = Container::open(file).unwrap();
            let mut out = vec![0; 200_000];
            container.read(segment.at(60_000), &mut out).unwrap();
            assert_eq!(out, data[60_000..260_000]);
            assert!(container.read(segment.at(15), &mut [0; 6]).is_err());
            assert!(container.read(segment.at(0), &mut [0; 1]).is_err());
        }
    }
}
