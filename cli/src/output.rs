//! What commands print: text and tables for people, JSON for programs.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ramet_fs::path::is_unsafe;
use ramet_protocol::{Doing, Error, Failure, PIPE_CLOSED, Result};
use serde::Serialize;

/// Writes to standard output through a buffer. A reader that has left, as `head` does, ends the command quietly.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Error::silent(PIPE_CLOSED)),
        result => result.doing("write the output"),
    }
}

/// Writes `value` as one line of JSON.
pub fn json_line(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// Tells the user, on standard error, of something that did not stop the command.
pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "warning: {}", printable(&message.to_string()));
}

/// Tells the user, on standard error, of something that they may not know.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "note: {message}");
}

/// Prints an error on standard error.
pub fn report(error: &Error, json: bool) {
    if error.message.is_empty() {
        return;
    }
    let mut out = BufWriter::new(io::stderr().lock());
    // With standard error gone, the exit status is all that is left to tell.
    if json {
        let _ = json_line(&mut out, &Failure { error: error.clone() });
        return;
    }
    let lines: Vec<_> = error.message.lines().map(printable).collect();
    let _ = writeln!(out, "error: {}", lines.join("\n"));
    if let Some(hint) = &error.hint {
        let _ = writeln!(out, "hint: {}", printable(hint));
    }
}

/// Escapes what would steer a terminal or break a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// A line of `status`: a label, and its text in a column.
pub fn status_line(out: &mut dyn Write, label: &str, text: &str) -> io::Result<()> {
    writeln!(out, "{label:<8}{}", printable(text))
}

/// Drawn on standard error, if that is a terminal, and cleared when it is dropped.
pub fn progress_bar(length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (
            ProgressBar::new(length),
            "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Rows in aligned columns. A column that is empty in every row is left out.
pub struct Table {
    headings: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` aligns its column to the right.
    pub fn new(headings: &'static [&'static str]) -> Self {
        Self { headings, rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        let mut row: Vec<_> = cells.into_iter().map(|cell| printable(&cell).into_owned()).collect();
        row.resize(self.headings.len(), String::new());
        self.rows.push(row);
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titles: Vec<_> = self
            .headings
            .iter()
            .map(|heading| heading.trim_start_matches('>').to_owned())
            .collect();
        let columns: Vec<(usize, usize)> = (0..titles.len())
            .map(|column| {
                (column, self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(1))
            })
            .filter(|&(_, width)| width > 0)
            .map(|(column, width)| (column, width.max(titles[column].len())))
            .collect();
        for row in std::iter::once(&titles).chain(&self.rows) {
            let mut line = String::new();
            for &(column, width) in &columns {
                let padding = " ".repeat(width - row[column].chars().count());
                if self.headings[column].starts_with('>') {
                    line.extend([&padding, &row[column], "  "]);
                } else {
                    line.extend([&row[column], &padding, "  "]);
                }
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
