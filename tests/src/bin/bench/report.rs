//! Prints each figure with its peer, their ratio and the target.

use std::fmt;
use std::time::Duration;

use crate::measure::Timing;

/// A measured amount.
#[derive(Clone, Copy)]
pub enum Figure {
    Seconds(f64),
    Bytes(f64),
    Count(f64),
}

impl Figure {
    pub fn bytes(count: u64) -> Self {
        Self::Bytes(count as f64)
    }

    fn value(self) -> f64 {
        let (Self::Seconds(value) | Self::Bytes(value) | Self::Count(value)) = self;
        value
    }
}

impl From<Duration> for Figure {
    fn from(duration: Duration) -> Self {
        Self::Seconds(duration.as_secs_f64())
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units: &[(f64, &str)] = match self {
            Self::Count(count) => return f.pad(&format!("{count:.0}")),
            Self::Seconds(_) => &[(1e-6, "µs"), (1e-3, "ms"), (1.0, "s")],
            Self::Bytes(_) => {
                &[(1.0, "B"), (1024.0, "KiB"), (1_048_576.0, "MiB"), (1_073_741_824.0, "GiB")]
            }
        };
        let (scale, unit) =
            units.iter().rfind(|(scale, _)| self.value() >= *scale).unwrap_or(&units[0]);
        let scaled = self.value() / scale;
        let decimals = usize::from(scaled < 100.0) + usize::from(scaled < 10.0);
        f.pad(&format!("{scaled:.decimals$} {unit}"))
    }
}

/// What a figure must do.
#[derive(Clone, Copy)]
pub enum Target {
    /// Nothing: it is there to be known.
    None,
    /// Be at most this many times its peer.
    Ratio(f64),
    /// Be at most this.
    AtMost(Figure),
}

/// A figure, and how far its rounds lay apart if it had several.
#[derive(Clone, Copy)]
pub struct Reading {
    figure: Figure,
    spread: Option<f64>,
}

impl<T: Into<Figure>> From<T> for Reading {
    fn from(figure: T) -> Self {
        Self { figure: figure.into(), spread: None }
    }
}

impl From<Timing> for Reading {
    fn from(timing: Timing) -> Self {
        Self { figure: timing.median.into(), spread: timing.spread }
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.spread {
            Some(spread) => f.pad(&format!("{} ±{:.0}%", self.figure, spread * 100.0)),
            None => self.figure.fmt(f),
        }
    }
}

/// One comparison.
pub struct Row {
    pub what: String,
    pub ours: Reading,
    pub peer: String,
    pub theirs: Reading,
    target: Target,
}

impl Row {
    pub fn ratio(&self) -> f64 {
        self.ours.figure.value() / self.theirs.figure.value()
    }

    /// The ratio, to two digits where it is small.
    pub fn ratio_text(&self) -> String {
        let ratio = self.ratio();
        let decimals = [0.001, 0.01, 0.1].iter().filter(|bound| ratio < **bound).count() + 2;
        format!("{ratio:.decimals$}")
    }

    pub fn is_met(&self) -> bool {
        match self.target {
            Target::None => true,
            Target::Ratio(limit) => self.ratio() <= limit,
            Target::AtMost(limit) => self.ours.figure.value() <= limit.value(),
        }
    }

    /// The target, and whether it was missed.
    pub fn verdict(&self) -> String {
        let missed = if self.is_met() { "" } else { ": MISSED" };
        match self.target {
            Target::None => String::new(),
            Target::Ratio(limit) => format!("ratio ≤ {limit}{missed}"),
            Target::AtMost(limit) => format!("≤ {limit}{missed}"),
        }
    }
}

/// The rows of one family, printed as they come.
pub struct Report {
    pub rows: Vec<Row>,
}

impl Report {
    pub fn new(heading: &str) -> Self {
        println!("\n{heading}");
        print_line(["", "figure", "peer", "", "ratio", "target"]);
        Self { rows: Vec::new() }
    }

    /// One row. Less is better in every figure, so give a rate as the time for a fixed amount of work.
    pub fn row(
        &mut self,
        what: &str,
        ours: impl Into<Reading>,
        peer: &str,
        theirs: impl Into<Reading>,
        target: Target,
    ) {
        let (ours, theirs) = (ours.into(), theirs.into());
        let row = Row { what: what.to_owned(), ours, peer: peer.to_owned(), theirs, target };
        let (ours, theirs) = (ours.to_string(), theirs.to_string());
        print_line([what, &ours, peer, &theirs, &row.ratio_text(), &row.verdict()]);
        self.rows.push(row);
    }
}

fn print_line([what, ours, peer, theirs, ratio, verdict]: [&str; 6]) {
    let line = format!("  {what:<46}{ours:>14}   {peer:<32}{theirs:>14}{ratio:>9}   {verdict}");
    println!("{}", line.trim_end());
}
