//! Sandboxes made by E2B's own SDK, beside bare restores of the same guest.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use ramet_tests::repository;

use crate::bare::Bare;
use crate::measure::{medians, start};
use crate::report::{Report, Target};

/// For each count on its input, prints the seconds until so many have answered.
const CLIENT: &str = r#"
import sys, time
from concurrent.futures import ThreadPoolExecutor
from e2b import Sandbox

def answer(_):
    sandbox = Sandbox.create("app")
    sandbox.commands.run("true")
    return sandbox

for count in map(int, sys.stdin):
    began = time.perf_counter()
    made = list(ThreadPoolExecutor(count).map(answer, range(count)))
    took = time.perf_counter() - began
    assert all([sandbox.kill() for sandbox in made])
    print(took, flush=True)"#;

pub fn run(report: &mut Report) {
    let (ramet, tools) = (start(), repository().join("target/tools"));
    ramet.sh(
        ".",
        &format!(
            "ramet create app; ramet vm create app --image {tools:?}/debian.tar --disk-size 1G"
        ),
    );
    // It is what the SDK runs, and on both sides it has run before the guest was saved.
    let bare = Bare::new(&ramet, &["/bin/bash", "-l", "-c", "true"]);
    ramet.sh(".", "ramet vm exec app -- bash -l -c true; ramet vm suspend app");
    let script = format!(r#"eval "$(ramet env --for e2b)"; exec {tools:?}/sdk/bin/python -c "$0""#);
    let mut client = ramet
        .program("bash")
        .args(["-c", &script, CLIENT])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut ask, mut answers) =
        (client.stdin.take().unwrap(), BufReader::new(client.stdout.take().unwrap()).lines());
    for (what, peer, count, rounds) in [
        ("Sandbox.create(), to first answer", "bare restore from tmpfs", 1, 11),
        ("16 of those at once", "16 bare restores", 16, 5),
    ] {
        let [ours, theirs] = medians(rounds, |contestant, round| match contestant {
            0 => {
                writeln!(ask, "{count}").unwrap();
                Duration::from_secs_f64(answers.next().unwrap().unwrap().parse().unwrap())
            }
            _ => bare.restore(count * (round + 1), count),
        });
        report.row(what, ours, peer, theirs, Target::Ratio(1.4));
    }
    drop(ask);
    assert!(client.wait().unwrap().success());
}
