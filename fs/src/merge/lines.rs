//! Merges two edits of one text, line by line. As in git, edits that touch each other conflict.

use std::ops::Range;

use similar::DiffTag;

use crate::diff::{compare_lines, split_lines};

/// Lines that both sides changed differently, counted from 0 in each side's own file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "described on the type")]
pub struct Overlap {
    pub source: Range<usize>,
    pub target: Range<usize>,
}

/// One side's replacement of some of the base's lines.
struct Hunk {
    side: usize,
    old: Range<usize>,
    new_len: usize,
}

/// The merged text, or else every overlap. `texts` are base, source and target.
pub fn merge_lines(texts: [&[u8]; 3]) -> Result<Vec<u8>, Vec<Overlap>> {
    let [base, sides @ ..] = texts.map(split_lines);
    let mut hunks = Vec::new();
    for (side, lines) in sides.iter().enumerate() {
        // Only the equal runs of a comparison say for certain where they are on both sides.
        let steps = compare_lines(&base, lines).into_iter();
        let equal = steps.filter(|step| step.tag() == DiffTag::Equal);
        let equal = equal.map(|step| (step.old_range(), step.new_range()));
        let (mut old_at, mut new_at) = (0, 0);
        for (old, new) in equal.chain([(base.len()..base.len(), lines.len()..lines.len())]) {
            if (old.start, new.start) != (old_at, new_at) {
                hunks.push(Hunk { side, old: old_at..old.start, new_len: new.start - new_at });
            }
            (old_at, new_at) = (old.end, new.end);
        }
    }
    hunks.sort_by_key(|hunk| hunk.old.start);

    let (mut merged, mut overlaps) = (Vec::<&[u8]>::new(), Vec::new());
    let (mut base_at, mut side_at) = (0, [0; 2]);
    let mut hunks = hunks.into_iter().peekable();
    while let Some(start) = hunks.peek().map(|hunk| hunk.old.start) {
        let (mut end, mut added, mut removed) = (start, [0; 2], [0; 2]);
        while let Some(hunk) = hunks.next_if(|hunk| hunk.old.start <= end) {
            end = end.max(hunk.old.end);
            added[hunk.side] += hunk.new_len;
            removed[hunk.side] += hunk.old.len();
        }
        let [source, target] = [0, 1].map(|side| {
            let from = side_at[side] + start - base_at;
            from..from + (end - start) + added[side] - removed[side]
        });
        merged.extend(&base[base_at..start]);
        (base_at, side_at) = (end, [source.end, target.end]);
        let (theirs, ours) = (&sides[0][source.clone()], &sides[1][target.clone()]);
        if theirs == ours || *theirs == base[start..end] {
            merged.extend(ours);
        } else if *ours == base[start..end] {
            merged.extend(theirs);
        } else {
            overlaps.push(Overlap { source, target });
        }
    }
    merged.extend(&base[base_at..]);
    if overlaps.is_empty() { Ok(merged.concat()) } else { Err(overlaps) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line.
    fn merge(texts: [&str; 3]) -> Result<String, Vec<Overlap>> {
        let texts = texts.map(|text| Vec::from_iter(text.bytes().flat_map(|byte| [byte, b'\n'])));
        let merged = merge_lines(texts.each_ref().map(|text| &text[..]))?;
        Ok(merged.into_iter().step_by(2).map(char::from).collect())
    }

    #[test]
    fn edits_that_are_apart_or_the_same_merge() {
        assert_eq!(merge(["abcde", "Xbcde", "abcYZe"]), Ok("XbcYZe".into()));
        assert_eq!(merge(["abcde", "bcdeX", "bYde"]), Ok("bYdeX".into()));
        assert_eq!(merge(["abc", "", "abc"]), Ok(String::new()));
    }

    #[test]
    fn edits_that_overlap_or_touch_conflict_with_each_side_s_lines() {
        let overlap = |source, target| Err(vec![Overlap { source, target }]);
        assert_eq!(merge(["abcde", "XYabZde", "abWde"]), overlap(4..5, 2..3));
        assert_eq!(merge(["abcd", "aXcd", "abYd"]), overlap(1..3, 1..3));
        assert_eq!(merge(["ab", "abX", "abY"]), overlap(2..3, 2..3));
    }
}
