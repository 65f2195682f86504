//! Sets of bytes of the log.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::address::{Address, SegmentId};

/// Ranges of one segment. Once tidied they are sorted, and none touches the next.
#[derive(Clone, Default)]
pub(crate) struct Ranges(Vec<Range<u32>>);

pub(crate) type Live = BTreeMap<SegmentId, Ranges>;

impl Ranges {
    pub fn add(&mut self, range: Range<u32>) {
        match self.0.last_mut() {
            Some(last) if (last.start..=last.end).contains(&range.start) => {
                last.end = last.end.max(range.end)
            }
            _ => {
                // Tidying before the list grows keeps it in proportion to the distinct ranges.
                if self.0.len() == self.0.capacity() {
                    self.tidy();
                    self.0.reserve(self.0.len());
                }
                self.0.push(range);
            }
        }
    }

    pub fn tidy(&mut self) {
        self.0.sort_unstable_by_key(|range| range.start);
        self.0.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Range<u32>> {
        self.0.iter().cloned()
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|range| u64::from(range.end - range.start)).sum()
    }

    /// Where the range that holds `offset` ends.
    pub fn end_of(&self, offset: u32) -> Option<u32> {
        let range = self.0.get(self.0.partition_point(|range| range.end <= offset))?;
        range.contains(&offset).then_some(range.end)
    }

    pub fn overlaps(&self, other: &Range<u32>) -> bool {
        let first = self.0.get(self.0.partition_point(|range| range.end <= other.start));
        first.is_some_and(|range| range.start < other.end)
    }

    /// The parts that lie in `other`.
    pub fn within(&self, other: &Self) -> Self {
        let mut parts = Vec::new();
        for cut in &other.0 {
            let after = &self.0[self.0.partition_point(|range| range.end <= cut.start)..];
            let overlapping = after.iter().take_while(|range| range.start < cut.end);
            parts.extend(
                overlapping.map(|range| range.start.max(cut.start)..range.end.min(cut.end)),
            );
        }
        Self(parts)
    }

    /// The parts that do not lie in `other`.
    pub fn without(&self, other: &Self) -> Self {
        let starts = [0].into_iter().chain(other.iter().map(|range| range.end));
        let ends = other.iter().map(|range| range.start).chain([u32::MAX]);
        let gaps = starts.zip(ends).map(|(start, end)| start..end);
        self.within(&Self(gaps.filter(|gap| !gap.is_empty()).collect()))
    }
}

/// Adds `len` bytes at an address.
pub(crate) fn keep(live: &mut Live, (address, len): (Address, u32)) {
    live.entry(address.segment).or_default().add(address.offset..address.plus(len).offset);
}

/// Takes `other` out of `live`.
pub(crate) fn subtract(live: &mut Live, other: &Live) {
    for (id, cut) in other {
        if let Some(rest) = live.remove(id).map(|ranges| ranges.without(cut))
            && !rest.0.is_empty()
        {
            live.insert(*id, rest);
        }
    }
}

/// What is in both.
pub(crate) fn intersect(live: &Live, other: &Live) -> Live {
    let common = other.iter().filter_map(|(id, cut)| Some((*id, live.get(id)?.within(cut))));
    common.filter(|(_, ranges)| !ranges.0.is_empty()).collect()
}

/// Takes out of `live` what is in `other`, and returns it.
pub(crate) fn take(live: &mut Live, other: &Live) -> Live {
    let taken = intersect(live, other);
    subtract(live, &taken);
    taken
}

pub(crate) fn total_bytes(live: &Live) -> u64 {
    live.values().map(Ranges::bytes).sum()
}
