//! Finds the end of the log after a stop of any kind, and the records up to it.
//!
//! A bad group is a torn tail, and the log ends before it, unless something written later says
//! that it had been synced: the next segment's header, or a later group. Then it is damage.

use std::sync::Arc;

use super::group::Header;
use super::segment::read_previous_end;
use super::segments::{Holder, Segments};
use crate::address::{Address, BLOCK, BLOCK_BYTES, Position, SegmentId};
use crate::codec::Reader;
use crate::host::DiskFile;
use crate::{Error, Result};

/// The sound groups from some address to the end of the log.
pub(crate) struct Tail {
    groups: Vec<(Arc<dyn DiskFile>, Address, Header)>,
    pub end: Address,
}

impl Tail {
    /// On an error the tail holds the groups before it, and ends past all that is in the log.
    pub fn scan(segments: &Segments, start: Address) -> (Self, Result<()>) {
        let mut tail = Self { groups: Vec::new(), end: start };
        let result = tail.scan_segments(segments, start);
        if result.is_err() {
            tail.end = segments.ids().into_iter().fold(start.segment, SegmentId::max).at(u32::MAX);
        }
        (tail, result)
    }

    fn scan_segments(&mut self, segments: &Segments, start: Address) -> Result<()> {
        let mut file = written_file(segments, start.segment)?;
        for next in segments.ids().into_iter().filter(|id| id.number > start.segment.number) {
            let next_file = written_file(segments, next)?;
            let stated =
                read_previous_end(&*next_file, next)?.filter(|end| end.segment == self.end.segment);
            let stated = stated
                .ok_or_else(|| Error::damaged(format!("the segment before {next} is missing")))?;
            self.walk(&file, stated.offset)?;
            if self.end != stated {
                return Err(bad_group(self.end));
            }
            (file, self.end) = (next_file, next.at(BLOCK));
        }
        self.scan_last(&file)
    }

    fn scan_last(&mut self, file: &Arc<dyn DiskFile>) -> Result<()> {
        // What is accepted now must still be there after a power cut, and a sync that failed may
        // have left bytes in the kernel's cache that never reached the disk.
        file.sync()?;
        file.forget_cache()?;
        let size = u32::try_from(file.size()?).unwrap_or(u32::MAX);
        let first = self.groups.len();
        self.walk(file, size)?;

        let stated = self.groups[first..].iter().map(|(_, _, header)| header.synced).max();
        let synced = stated.unwrap_or_default().max(synced_stated_after(&**file, self.end, size)?);
        if synced > self.end.position() {
            return Err(bad_group(self.end));
        }
        for index in first..self.groups.len() {
            let (_, address, header) = self.groups[index];
            let whole = address.position() < synced
                || header.read_records(&**file, address.offset)?.is_some()
                    && header.payloads_are_whole(&**file, address.offset)?;
            if !whole {
                self.groups.truncate(index);
                self.end = address;
                break;
            }
        }
        Ok(())
    }

    /// Follows headers for as long as they are sound and their groups end by `limit`.
    fn walk(&mut self, file: &Arc<dyn DiskFile>, limit: u32) -> Result<()> {
        let mut block = [0; BLOCK_BYTES];
        while let room @ BLOCK.. = limit.saturating_sub(self.end.offset) {
            file.read_at(self.end.offset.into(), &mut block)?;
            let header =
                Header::decode(self.end, &block).filter(|header| header.disk_bytes() <= room);
            let Some(header) = header else { break };
            self.groups.push((file.clone(), self.end, header));
            self.end = self.end.plus(header.disk_bytes());
        }
        Ok(())
    }

    /// Hands over each record, in order.
    pub fn replay(&self, mut apply: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        for (file, address, header) in &self.groups {
            let records = header.read_records(&**file, address.offset)?;
            let records = records.ok_or_else(|| bad_group(*address))?;
            let mut input = Reader::new(&records, "a group of the log");
            while !input.is_empty() {
                apply(input.bytes()?)?;
            }
        }
        Ok(())
    }
}

/// The furthest synced position that any header past a gap states.
fn synced_stated_after(file: &dyn DiskFile, mut address: Address, size: u32) -> Result<Position> {
    let mut synced = Position::default();
    let mut buffer = Vec::new();
    while let rest @ BLOCK.. = size.saturating_sub(address.offset) {
        buffer.resize((rest / BLOCK).min(256) as usize * BLOCK_BYTES, 0);
        file.read_at(address.offset.into(), &mut buffer)?;
        for block in buffer.chunks(BLOCK_BYTES) {
            synced =
                Header::decode(address, block).map_or(synced, |header| header.synced.max(synced));
            address = address.plus(BLOCK);
        }
    }
    Ok(synced)
}

fn written_file(segments: &Segments, id: SegmentId) -> Result<Arc<dyn DiskFile>> {
    match segments.holder(id)? {
        Holder::Written(file) => Ok(file),
        Holder::Packed(_) => {
            Err(Error::damaged(format!("segment {id} was repacked before its replay")))
        }
    }
}

fn bad_group(address: Address) -> Error {
    Error::damaged(format!("synced records at {address} fail their checksum"))
}
