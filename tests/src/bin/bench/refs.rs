//! Many refs: forking a thousand at once, and working in a volume that has 10,000.

use std::time::Duration;

use crate::measure::{create_tree, medians, start, time, time_command};
use crate::report::{Report, Target};

pub fn run(report: &mut Report) {
    let ramet = start();
    ["many", "few"].into_iter().for_each(|volume| create_tree(&ramet, volume, 1000));
    let [batch, singles] = medians(10, |contestant, round| match contestant {
        0 => time_command(&ramet, format!("branch many try-{round} --count 1000")),
        _ => (0..20).map(|one| time_command(&ramet, format!("branch few try-{round}-{one}"))).sum(),
    });
    report.row(
        "branch --count 1000",
        batch,
        "20 single branch commands",
        singles,
        Target::Ratio(1.0),
    );

    let [many, few] = medians(51, |contestant, round| {
        time_command(&ramet, format!("branch {} one-{round}", ["many", "few"][contestant]))
    });
    report.row("branch, among 10,000 refs", many, "among 200", few, Target::None);

    ramet.sh("", "mkdir local && cd local && seq 10000 | xargs mkdir");
    let [list, log, local] = medians(7, |contestant, _| match ["list", "log"].get(contestant) {
        Some(command) => time_command(&ramet, [command, "many"]),
        None => time(|| ramet.sh("", "ls -l local > /dev/null")),
    });
    for (what, ours) in [("list of 10,000 refs", list), ("log of 10,000 refs", log)] {
        let usable = Target::AtMost(Duration::from_secs(1).into());
        report.row(what, ours, "local disk: ls -l of 10,000", local, usable);
    }
}
