//! The first block of a segment, which links it to the one before.

use crate::address::{Address, SegmentId};
use crate::codec::{Reader, Writer, seal, unseal};
use crate::host::DiskFile;
use crate::{Error, Result};

const MAGIC: [u8; 8] = *b"RAMETSEG";
const HEADER_BYTES: usize = 64;
/// Where the second copy begins; damage to one leaves the other.
const COPY_OFFSET: usize = 2048;

/// Writes the header of segment `id`, whose predecessor was synced up to `previous_end`.
pub(super) fn write_header(
    file: &dyn DiskFile,
    id: SegmentId,
    previous_end: Option<Address>,
) -> Result<()> {
    let mut header = MAGIC.to_vec();
    id.at(0).encode(&mut header).option(previous_end, |out, end| end.encode(out));
    header.resize(HEADER_BYTES - 16, 0);
    let header = seal(header);
    let mut block = header.clone();
    block.resize(COPY_OFFSET, 0);
    Ok(file.write_at(0, block.raw(&header))?)
}

/// Where the predecessor of segment `id` ends.
pub(super) fn read_previous_end(file: &dyn DiskFile, id: SegmentId) -> Result<Option<Address>> {
    let mut block = [0; COPY_OFFSET + HEADER_BYTES];
    file.read_at(0, &mut block)?;
    let header = unseal(&block[..HEADER_BYTES]).or_else(|| unseal(&block[COPY_OFFSET..]));
    let header = header.ok_or_else(|| Error::damaged(format!("segment {id} has no header")))?;
    let mut input = Reader::new(header, "a segment's header");
    let (magic, named) = (input.array()?, Address::decode(&mut input)?);
    input.require(magic == MAGIC && named.segment == id)?;
    input.option(Address::decode)
}
