//! Gives dead space back: by removing a segment's file, punching holes in it, or repacking it.
//!
//! Removing and punching need no free space, so they come first and make room for repacking.

use std::io;

use super::ranges::{Live, Ranges};
use crate::address::{BLOCK, Position, SegmentId};
use crate::host::DiskFile;
use crate::log::{Holder, Log};
use crate::{Error, Result, Tuning};

/// What a range costs in a container's two indexes.
const INDEX_BYTES_PER_RANGE: u64 = 40;
/// Punching a hole costs about as much as copying this much.
const BYTES_PER_PUNCH: u64 = 32 << 10;
const COPY_BYTES: u32 = 1 << 20;

/// A quick sweep punches no smaller hole. Where each hole is passed on to the device, thousands take minutes.
const QUICK_HOLE_BYTES: u64 = 256 << 10;

/// How hard a sweep tries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// To keep up with writers: it repacks only what is half dead, and punches only large holes.
    Quick,
    Thorough,
}

pub(super) fn sweep(
    log: &Log,
    live: &Live,
    floor: Position,
    tuning: &Tuning,
    effort: Effort,
) -> Result<()> {
    let nothing = Ranges::default();
    let mut sparse = Vec::new();
    for id in log.segments.ids().into_iter().filter(|id| id.number <= floor.segment_number()) {
        let ranges = live.get(&id).unwrap_or(&nothing);
        let segment = Segment { log, id, ranges, tuning, effort };
        if id.number == floor.segment_number() {
            segment.punch(floor.offset())?;
        } else if ranges.bytes() == 0 {
            log.segments.remove(id)?;
        } else if segment.is_worth_repacking()? {
            sparse.push(segment);
        } else {
            segment.punch(u32::MAX)?;
        }
    }
    sparse.sort_by_key(|segment| segment.ranges.bytes());
    for segment in sparse {
        match segment.repack() {
            Err(Error::NoSpace) => {
                Segment { effort: Effort::Thorough, ..segment }.punch(u32::MAX)?
            }
            result => result?,
        }
    }
    log.segments.sync_names()
}

struct Segment<'a> {
    log: &'a Log,
    id: SegmentId,
    ranges: &'a Ranges,
    tuning: &'a Tuning,
    effort: Effort,
}

impl Segment<'_> {
    /// The blocks that must stay: the header, and each with a live byte.
    fn blocks(&self) -> Ranges {
        let mut blocks = Ranges::default();
        blocks.add(0..BLOCK);
        for range in self.ranges.iter() {
            blocks.add(
                range.start / BLOCK * BLOCK
                    ..range.end.checked_next_multiple_of(BLOCK).unwrap_or(u32::MAX),
            );
        }
        blocks
    }

    fn is_worth_repacking(&self) -> Result<bool> {
        let live = self.ranges.bytes();
        let packed = live + INDEX_BYTES_PER_RANGE * self.ranges.iter().len() as u64;
        let share = if self.effort == Effort::Quick { 1 } else { 8 };
        let saves = |before: u64, after: u64| {
            before > after + (after / share).max(self.tuning.min_gain_bytes)
        };
        Ok(match self.log.segments.holder(self.id)? {
            Holder::Packed(container) => saves(container.held_bytes(), live),
            Holder::Written(file) => {
                let blocks = self.blocks();
                let has_many_holes = blocks.iter().len() as u64 * BYTES_PER_PUNCH > 2 * live;
                saves(blocks.bytes(), packed)
                    || (has_many_holes || !can_punch(&*file)?) && saves(file.allocated()?, packed)
            }
        })
    }

    fn repack(&self) -> Result<()> {
        let holder = self.log.segments.holder(self.id)?;
        let mut buffer = Vec::new();
        self.log.segments.repack(self.id, |packer| {
            for range in self.ranges.iter() {
                for start in range.clone().step_by(COPY_BYTES as usize) {
                    buffer.resize(COPY_BYTES.min(range.end - start) as usize, 0);
                    holder.read(self.id.at(start), &mut buffer)?;
                    packer.push(self.id.at(start), &buffer)?;
                }
            }
            Ok(())
        })
    }

    /// Punches the dead blocks before `limit`.
    fn punch(&self, limit: u32) -> Result<()> {
        let Holder::Written(file) = self.log.segments.holder(self.id)? else { return Ok(()) };
        let (blocks, size) = (self.blocks(), file.size()?);
        let end = size.min(limit.into());
        let starts = blocks.iter().map(|range| u64::from(range.end));
        let ends = blocks.iter().skip(1).map(|range| u64::from(range.start).min(end)).chain([end]);
        let least = if self.effort == Effort::Quick { QUICK_HOLE_BYTES } else { 1 };
        let holes: Vec<_> = starts.zip(ends).filter(|(start, end)| start + least <= *end).collect();

        // The file system's own maps count as allocated too, hence the sixty-fourth.
        let needed = size - holes.iter().map(|(start, end)| end - start).sum::<u64>();
        if file.allocated()? < needed + needed / 64 + self.tuning.min_gain_bytes
            || !can_punch(&*file)?
        {
            return Ok(());
        }
        for (start, end) in holes {
            match file.punch(start, end - start) {
                // A hole can need a new block of that map.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
                result => result?,
            }
        }
        self.log.segments.measure(self.id, &*file)
    }
}

/// Asks for a hole far past the end of any segment, which changes nothing.
fn can_punch(file: &dyn DiskFile) -> Result<bool> {
    match file.punch(u64::from(u32::MAX) + 1, BLOCK.into()) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(false),
        Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(true),
        result => Ok(result.map(|()| true)?),
    }
}
