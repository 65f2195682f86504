//! Prints each figure with its peer, their ratio and the target.

use std::fmt;
use std::process::ExitCode;
use std::time::Duration;

/// A measured amount.
#[derive(Clone, Copy)]
pub enum Figure {
    Seconds(f64),
    Bytes(f64),
}

impl Figure {
    pub fn bytes(count: u64) -> Self {
        Self::Bytes(count as f64)
    }

    fn value(self) -> f64 {
        let (Self::Seconds(value) | Self::Bytes(value)) = self;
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

#[derive(Default)]
pub struct Report {
    missed: Vec<String>,
}

impl Report {
    pub fn heading(&self, text: &str) {
        println!(
            "\n{text}\n  {:<46}{:>10}   {:<34}{:>10}{:>9}   target",
            "", "figure", "peer", "", "ratio"
        );
    }

    /// One row. Less is better in every figure, so give a rate as the time for a fixed amount of work.
    pub fn row(
        &mut self,
        what: &str,
        ours: impl Into<Figure>,
        peer: &str,
        theirs: impl Into<Figure>,
        target: Target,
    ) {
        let (ours, theirs) = (ours.into(), theirs.into());
        let ratio = ours.value() / theirs.value();
        let (goal, met) = match target {
            Target::None => (String::new(), true),
            Target::Ratio(limit) => (format!("ratio ≤ {limit}"), ratio <= limit),
            Target::AtMost(limit) => (format!("≤ {limit}"), ours.value() <= limit.value()),
        };
        let verdict = if met { "" } else { "  MISSED" };
        let line = format!(
            "  {what:<46}{ours:>10}   {peer:<34}{theirs:>10}{ratio:>9.2}   {goal}{verdict}"
        );
        println!("{}", line.trim_end());
        if !met {
            self.missed.push(what.to_owned());
        }
    }

    /// Fails if a target was missed.
    pub fn finish(self) -> ExitCode {
        if self.missed.is_empty() {
            return ExitCode::SUCCESS;
        }
        println!("\nmissed: {}", self.missed.join("; "));
        ExitCode::FAILURE
    }
}
