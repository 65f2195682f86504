//! Two texts as a table of their differences, unified or side by side.

use std::ops::Range;
use std::time::{Duration, Instant};

use maud::{Markup, html};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::highlight::Highlighter;

const CONTEXT_LINES: usize = 3;
/// A text with more is not compared: each line costs memory.
const LINES_MAX: usize = 500_000;
/// A page of rows ends early when it has grown to this, as with long lines.
pub const ROWS_BYTES_MAX: usize = 2 << 20;

/// What one view may spend. After its time, a comparison is right but coarse, and code has no colours.
pub struct Budget {
    pub comparing: Instant,
    pub colouring: Instant,
    /// Of contents, still to be read.
    pub bytes: u64,
    /// Of rows, still to be written.
    pub markup_bytes: usize,
}

impl Budget {
    pub fn new() -> Self {
        let after = |milliseconds| Instant::now() + Duration::from_millis(milliseconds);
        Self {
            comparing: after(2000),
            colouring: after(700),
            bytes: 32 << 20,
            markup_bytes: ROWS_BYTES_MAX,
        }
    }
}

pub fn split(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

/// One NUL makes a file binary to git. But a script runs all the same, so that does not hide one.
pub fn is_binary(bytes: &[u8]) -> bool {
    let is_rare = || bytes.iter().filter(|byte| **byte == 0).count() <= 1 + bytes.len() / 1000;
    bytes.contains(&0) && !bytes.starts_with(b"#!") && !(is_rare() && str::from_utf8(bytes).is_ok())
}

pub fn has_few_lines(bytes: &[u8]) -> bool {
    bytes.split(|byte| *byte == b'\n').nth(LINES_MAX).is_none()
}

#[derive(Clone, Copy)]
enum Row {
    /// So many lines are the same, and left out.
    Gap(usize),
    Same(usize, usize),
    Changed(Option<usize>, Option<usize>),
}

pub struct Comparison<'a> {
    texts: [Vec<&'a [u8]>; 2],
    rows: Vec<Row>,
    is_split: bool,
    pub added: usize,
    pub removed: usize,
}

impl<'a> Comparison<'a> {
    pub fn new(old: &'a [u8], new: &'a [u8], is_split: bool, budget: &Budget) -> Self {
        let texts = [split(old), split(new)];
        let steps = capture_diff_slices_deadline(
            Algorithm::Myers,
            &texts[0],
            &texts[1],
            Some(budget.comparing),
        );
        let (mut rows, mut added, mut removed, mut reached) = (Vec::new(), 0, 0, 0);
        for step in group_diff_ops(steps, CONTEXT_LINES).into_iter().flatten() {
            let (tag, mut old, mut new) = step.as_tag_tuple();
            if !old.is_empty() {
                rows.extend((old.start > reached).then(|| Row::Gap(old.start - reached)));
                reached = old.end;
            }
            if tag == DiffTag::Equal {
                rows.extend(old.zip(new).map(|(old, new)| Row::Same(old, new)));
                continue;
            }
            (added, removed) = (added + new.len(), removed + old.len());
            while !old.is_empty() || !new.is_empty() {
                let old = old.next();
                rows.push(Row::Changed(
                    old,
                    if is_split || old.is_none() { new.next() } else { None },
                ));
            }
        }
        Self { texts, rows, is_split, added, removed }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// As many of these rows as the budget allows, with lines cut after `width` bytes. Also gives the first that is left out.
    pub fn table(
        &self,
        path: &[u8],
        wanted: Range<usize>,
        width: usize,
        budget: &mut Budget,
    ) -> (Markup, usize) {
        let mut sides =
            self.texts.each_ref().map(|lines| Highlighter::new(path, lines, budget.colouring));
        let mut code = |side: usize, index: usize| {
            html! { (sides[side].line(index, width)) @if !self.texts[side][index].ends_with(b"\n") { span.code-point { "no line end" } } }
        };
        let number = |index: Option<usize>| html! { td.number { @if let Some(index) = index { (index + 1) } } };
        let (mut rows, mut next) = (Vec::new(), wanted.start.min(self.len()));
        while next < wanted.end.min(self.len()) && budget.markup_bytes > 0 {
            let row = html! { tr {
                @match self.rows[next] {
                    Row::Gap(count) => td.gap colspan=(3 + usize::from(self.is_split)) { (super::text::count(count, "line", "lines")) " unchanged" },
                    Row::Same(old, new) => {
                        @let text = code(1, new);
                        (number(Some(old))) @if self.is_split { td.line { (text) } } (number(Some(new))) td.line { (text) }
                    },
                    Row::Changed(old, new) => {
                        (number(old))
                        @if !self.is_split { (number(new)) }
                        @if let Some(old) = old { td.line.removed { del { (code(0, old)) } } } @else if self.is_split { td.absent {} }
                        @if self.is_split { (number(new)) }
                        @if let Some(new) = new { td.line.added { ins { (code(1, new)) } } } @else if self.is_split { td.absent {} }
                    },
                }
            } };
            (budget.markup_bytes, next) =
                (budget.markup_bytes.saturating_sub(row.0.len()), next + 1);
            rows.push(row);
        }
        let table = html! { table.source {
            colgroup { col.number; @if self.is_split { col; } col.number; col; }
            @for row in rows { (row) }
        } };
        (table, next)
    }
}

pub fn counts(added: usize, removed: usize) -> Markup {
    html! { @if added + removed > 0 { span.counts { span.plus { "+" (added) } " " span.minus { "−" (removed) } } } }
}
