//! The benchmarks. Each family has a module; every figure stands beside a peer that was measured in the same run.

// A benchmark that cannot run says so by panicking.
#![allow(clippy::unwrap_used)]

mod depth;
mod git;
mod measure;
mod report;
mod s3;
mod scale;

use std::process::ExitCode;

use crate::report::Report;

/// A name to select it by, what it shows, and its code.
type Family = (&'static str, &'static str, fn(&mut Report));

const FAMILIES: &[Family] = &[
    ("scale", "ref commands, memory and start-up with 1,000,000 files", scale::run),
    ("depth", "reads at fork depth 1,000", depth::run),
    ("git", "git and tar on CPython's library", git::run),
    ("s3", "s5cmd against the gateway and against MinIO", s3::run),
    ("s3-memory", "the gateway's memory under a huge PUT and a crowd", s3::memory),
];

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if wanted.iter().any(|name| FAMILIES.iter().all(|family| family.0 != name)) {
        println!("usage: tests/bench [FAMILY]...");
        FAMILIES.iter().for_each(|(name, about, _)| println!("  {name:<10}{about}"));
        return ExitCode::from(if wanted == ["--list"] { 0 } else { 2 });
    }
    let mut report = Report::default();
    for (name, about, run) in FAMILIES {
        if wanted.is_empty() || wanted.iter().any(|chosen| chosen == name) {
            report.heading(&format!("{name}: {about}"));
            run(&mut report);
        }
    }
    report.finish()
}
