//! The simulator, on enough seeds for a few thousand crashes.

use std::ops::Range;

use ramet_sim::{Tally, run};

fn survive(seeds: Range<u64>) {
    let mut tally = Tally::default();
    seeds.for_each(|seed| {
        tally.absorb(&run(seed, None).unwrap_or_else(|failure| panic!("{failure}")))
    });
    println!("{tally}");
    assert!(tally.get("crashes") >= 1000);
    for rare in [
        "crashes during recovery",
        "promotes",
        "recoveries that lost unsynced work",
        "faults that struck: Sync",
        "flips that made a file unreadable",
        "gcs held between marking and freeing",
        "operations that failed with no_space",
    ] {
        assert!(tally.get(rare) > 0, "the workload no longer reaches: {rare}");
    }
}

#[test]
fn a_thousand_crashes_lose_nothing() {
    survive(0..50);
}

#[test]
fn another_thousand_crashes_lose_nothing() {
    survive(50..100);
}

#[test]
fn a_host_goes_on_after_losing_the_reply_to_its_acknowledgement() {
    ramet_sim::hosts::run(5270, false).unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn a_seed_replays_step_for_step() {
    for seed in 0..3 {
        let trace = || {
            let mut lines = Vec::new();
            run(seed, Some(&mut |line| lines.push(line.to_string()))).unwrap();
            lines
        };
        assert_eq!(trace(), trace());
    }
}

#[test]
fn hosts_that_race_on_a_failing_bucket_lose_nothing() {
    let tally = ramet_sim::hosts::run_many(0..150).unwrap_or_else(|failure| panic!("{failure}"));
    println!("{tally}");
    for rare in [
        "crashes",
        "takeovers",
        "direct forks",
        "reads from a lender",
        "forgotten hosts",
        "destroyed hosts",
        "refs kept under a new name",
        "gcs that freed space in the bucket",
        "lost replies",
        "late writes",
        "clashes that stored nothing",
    ] {
        assert!(tally.get(rare) > 0, "the workload no longer reaches: {rare}");
    }
}
