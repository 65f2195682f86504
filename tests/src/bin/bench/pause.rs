//! How long a guest's processes stand still in a checkpoint.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ramet_tests::Outcome;

use crate::measure::{Releases, medians};
use crate::report::{Report, Target};

pub fn run(report: &mut Report) {
    let Some(sides) = Releases::start() else { return };
    let mut clocks = [0, 1].map(|side| {
        Outcome::of(&mut sides.command(side, "vm create app")).ok();
        let mut clock = sides.command(side, "vm exec app -- sh -c");
        let mut clock = clock
            .arg("mkfifo /tmp/never; exec 3<>/tmp/never; while echo; do read -t 0.005 _ <&3; done")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (lines, (tick, ticks)) =
            (BufReader::new(clock.stdout.take().unwrap()).lines(), mpsc::channel());
        std::thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|_| tick.send(Instant::now()))
        });
        ticks.recv().unwrap();
        Outcome::of(&mut sides.command(side, "checkpoint app")).ok();
        (clock, ticks)
    });
    let [ours, theirs] = medians(21, |side, _| {
        let ticks = &clocks[side].1;
        std::thread::sleep(Duration::from_millis(300));
        let before = ticks.try_iter().last().unwrap();
        Outcome::of(&mut sides.command(side, "checkpoint app")).ok();
        let mut seen = Vec::from_iter([before].into_iter().chain(ticks.try_iter()));
        seen.push(ticks.recv().unwrap());
        seen.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    });
    report.row(
        "a guest's pause in a checkpoint",
        ours,
        "the last release",
        theirs,
        Target::Ratio(0.5),
    );
    for (clock, _) in &mut clocks {
        clock.kill().and_then(|()| clock.wait()).unwrap();
    }
}
