//! Frames: `"Rm" kind:u8 tag:u8 stream:u32 length:u32 payload`, little-endian.

use std::io::{self, Read, Write};

/// The longest message.
pub const PAYLOAD_BYTES_MAX: usize = 1 << 20;

const MAGIC: [u8; 2] = *b"Rm";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Open = 1,
    Data,
    Credit,
    Close,
    Hello,
    Park,
}

pub struct Frame {
    pub kind: Kind,
    pub tag: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

/// The error for a peer that breaks the protocol.
pub fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

pub fn read(from: &mut impl Read) -> io::Result<Frame> {
    let mut words = [[0; 4]; 3];
    from.read_exact(words.as_flattened_mut())?;
    let [[magic @ .., kind, tag], stream, length] = words;
    let kind = [Kind::Open, Kind::Data, Kind::Credit, Kind::Close, Kind::Hello, Kind::Park]
        .into_iter()
        .find(|known| magic == MAGIC && *known as u8 == kind)
        .ok_or_else(|| malformed("a frame of no known kind"))?;
    let length = u32::from_le_bytes(length) as usize;
    if length > PAYLOAD_BYTES_MAX {
        return Err(malformed("an oversized frame"));
    }
    let mut payload = vec![0; length];
    from.read_exact(&mut payload)?;
    Ok(Frame { kind, tag, stream: u32::from_le_bytes(stream), payload })
}

pub fn write(
    to: &mut dyn Write,
    kind: Kind,
    tag: u8,
    stream: u32,
    payload: &[u8],
) -> io::Result<()> {
    let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
    let head = [MAGIC[0], MAGIC[1], kind as u8, tag];
    // One write: each costs the guest an exit.
    to.write_all(&[&head[..], &stream.to_le_bytes(), &length.to_le_bytes(), payload].concat())
}
