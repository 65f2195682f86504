//! The benchmarks. Each family has a module; every figure stands beside a peer that was measured in the same run.

// A benchmark that cannot run says so by panicking.
#![allow(clippy::unwrap_used)]

mod api;
mod bare;
mod depth;
mod egress;
mod fork;
mod gc;
mod git;
mod guest_files;
mod hosts;
mod machines;
mod measure;
mod mount;
mod nbd;
mod pause;
mod peers;
mod promote;
mod record;
mod refs;
mod remote;
mod report;
mod s3;
mod sandboxes;
mod scale;
mod stalls;

use std::process::ExitCode;

use crate::report::Report;

/// A name to select it by, what it shows, and its code.
type Family = (&'static str, &'static str, fn(&mut Report));

const FAMILIES: &[Family] = &[
    ("scale", "ref commands, memory and start-up with 1,000,000 files", scale::run),
    ("refs", "many forks at once, and lists of 10,000 refs", refs::run),
    ("api", "a fork by each way to the API", api::run),
    ("depth", "reads at fork depth 1,000", depth::run),
    ("gc", "the time and memory of gc, and writes beside it", gc::cost),
    ("space", "what stays stored after much is thrown away", gc::space),
    ("promote", "diff and promote of 10 files among 1,000,000", promote::run),
    ("rounds", "10,000 rounds of fork, write, promote and delete", stalls::rounds),
    ("fork", "a whole fork, beside btrfs; needs root", fork::run),
    ("git", "importing CPython's library, and git status in it", git::run),
    ("files", "tar, git and rm on the mount", mount::files),
    ("data", "large files and small syncs on the mount", mount::data),
    ("build", "a compiler on the mount", mount::build),
    ("bindfs", "the mount beside bindfs", mount::bindfs),
    ("peers", "the mount beside other FUSE file systems", mount::peers),
    ("s3", "s5cmd against the gateway and against MinIO", s3::run),
    ("s3-memory", "the gateway's memory under a huge PUT and a crowd", s3::memory),
    ("nbd", "random 4 KiB requests over NBD", nbd::run),
    ("machines", "forks of a running 512 MiB guest", machines::run),
    ("pause", "how long a checkpoint stops a guest, beside the last release", pause::run),
    ("sandboxes", "sandboxes made by E2B's SDK", sandboxes::run),
    ("guest-files", "tar, npm and git inside a Debian guest", guest_files::run),
    ("egress", "a download through a guest's proxy", egress::run),
    ("attach", "requests to attach to a remote, and to publish", remote::attach),
    ("remote", "writing with a remote, and cold reads from it", remote::data),
    ("encrypted", "publishing and cold reads under a key", remote::encrypted),
    ("hung", "local work beside readers of a bucket that hangs", stalls::hung),
    ("remote-guest", "a suspended guest that wakes on a second host", remote::guest),
    ("hosts", "a fork of another host's running guest; needs root", hosts::run),
];

fn main() -> ExitCode {
    let mut wanted: Vec<String> = std::env::args().skip(1).collect();
    let is_recorded = wanted.extract_if(.., |argument| argument == "--record").count() > 0;
    if wanted.iter().any(|name| FAMILIES.iter().all(|family| family.0 != name)) {
        println!("usage: tests/bench [--record] [FAMILY]...");
        FAMILIES.iter().for_each(|(name, about, _)| println!("  {name:<14}{about}"));
        return ExitCode::from(if wanted == ["--list"] { 0 } else { 2 });
    }
    let mut missed = Vec::new();
    for (name, about, run) in FAMILIES {
        if wanted.is_empty() || wanted.iter().any(|chosen| chosen == name) {
            let mut report = Report::new(&format!("{name}: {about}"));
            run(&mut report);
            if is_recorded {
                record::write(name, about, &report.rows);
            }
            missed.extend(report.rows.into_iter().filter(|row| !row.is_met()).map(|row| row.what));
        }
    }
    if missed.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!("\nmissed: {}", missed.join("; "));
    ExitCode::FAILURE
}
