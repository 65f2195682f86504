//! Review and promote in a tree of 1,000,000 files, against one of 1,000.

use std::fs;

use ramet_tests::Ramet;

use crate::measure::{create_tree, file_path, medians, start, time_command};
use crate::report::{Report, Target};

const SIZES: [usize; 2] = [1_000_000, 1_000];
const CHANGED: usize = 10;
const ROUNDS: usize = 41;

pub fn run(report: &mut Report) {
    let stores = [start(), start()];
    for (ramet, files) in stores.iter().zip(SIZES) {
        create_tree(ramet, "app", files);
        ramet.restart();
    }
    for (what, command, moves_target) in [
        ("diff of 10 files", "diff", false),
        ("diff --patch of 10 files", "diff --patch", false),
        ("promote of 10 files, a fast-forward", "promote", false),
        ("promote of 10 files, a merge", "promote", true),
    ] {
        let [large, small] = medians(ROUNDS, |contestant, round| {
            let ramet = &stores[contestant];
            attempt(ramet, SIZES[contestant], round, &format!("{what} {round}"), moves_target);
            let elapsed = time_command(ramet, format!("{command} app/try"));
            ramet.ok("delete app/try");
            elapsed
        });
        report.row(&format!("{what}, in 1,000,000"), large, "in 1,000", small, Target::Ratio(2.0));
    }
    let [large, small] = medians(5, |contestant, _| time_command(&stores[contestant], "list app"));
    report.row(
        "list with unique bytes, 1,000,000 files",
        large,
        "1,000 files",
        small,
        Target::None,
    );
}

/// Forks `try`, and changes files in it that are spread over the whole tree, and others in each round.
fn attempt(ramet: &Ramet, files: usize, round: usize, content: &str, moves_target: bool) {
    ramet.ok("branch app try");
    for number in (round..files).step_by(files / CHANGED) {
        fs::write(ramet.path("app/try").join(file_path(number)), content).unwrap();
    }
    if moves_target {
        fs::write(ramet.path("app/main/late"), content).unwrap();
    }
    fs::File::open(ramet.path("app/try")).unwrap().sync_all().unwrap();
}
