//! The beginning and the end of a text of any length.

use std::collections::VecDeque;
use std::io::{self, Write};

/// The most that a tool's answer holds, beside the note of what is cut.
pub const BYTES_MAX: usize = 24_000;

#[derive(Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut_bytes: usize,
}

impl Excerpt {
    pub fn add(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(BYTES_MAX / 2 - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.cut_bytes += self.tail.drain(..self.tail.len().saturating_sub(BYTES_MAX / 2)).len();
    }

    /// `way` says how to see what was cut.
    pub fn text(self, way: &str) -> String {
        let note = (self.cut_bytes > 0)
            .then(|| format!("\n[{} bytes are cut here: {way}]\n", self.cut_bytes));
        String::from_utf8_lossy(
            &[self.head, note.unwrap_or_default().into(), self.tail.into()].concat(),
        )
        .into()
    }

    pub fn of_lines(lines: impl IntoIterator<Item = String>, way: &str) -> String {
        let mut excerpt = Self::default();
        lines.into_iter().for_each(|line| excerpt.add((line + "\n").as_bytes()));
        excerpt.text(way)
    }
}

impl Write for Excerpt {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_middle_of_a_long_text_is_cut_and_counted() {
        let of = |length| Excerpt::of_lines(["a".into(), "-".repeat(length), "z".into()], "look");
        assert_eq!(of(BYTES_MAX - 5).len(), BYTES_MAX);
        let cut = of(BYTES_MAX + 2);
        assert!(
            cut.starts_with("a\n-")
                && cut.ends_with("-\nz\n")
                && cut.contains("[7 bytes are cut here: look]")
        );
    }
}
