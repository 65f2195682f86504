//! Runs seeds until enough crashes have been checked, or replays one seed step by step.

use std::process::ExitCode;

use ramet_sim::{Failure, Tally, hosts, run};

const USAGE: &str = "usage: ramet-sim run CRASHES [FIRST_SEED] | ramet-sim replay SEED
       ramet-sim hosts HISTORIES [FIRST_SEED] | ramet-sim replay-hosts SEED";

fn run_until(crashes: u64, mut seed: u64) -> Result<Tally, Failure> {
    let mut tally = Tally::default();
    while tally.get("crashes") < crashes {
        tally.absorb(&run(seed, None)?);
        seed = seed.wrapping_add(1);
    }
    Ok(tally)
}

fn main() -> ExitCode {
    let mut words = std::env::args().skip(1);
    let command = words.next();
    let numbers: Result<Vec<u64>, _> = words.map(|word| word.parse()).collect();
    let result = match (command.as_deref(), numbers.as_deref()) {
        (Some("run"), Ok(&[crashes])) => run_until(crashes, 0),
        (Some("run"), Ok(&[crashes, first])) => run_until(crashes, first),
        (Some("replay"), Ok(&[seed])) => run(seed, Some(&mut |line| println!("{line}"))),
        (Some("hosts"), Ok(&[count])) => hosts::run_many(0..count),
        (Some("hosts"), Ok(&[count, first])) => hosts::run_many(first..first.saturating_add(count)),
        (Some("replay-hosts"), Ok(&[seed])) => hosts::run(seed, true),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match result {
        Ok(tally) => print!("{tally}"),
        Err(failure) => {
            eprintln!("{failure}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
