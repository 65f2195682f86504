//! Forks of a running guest, beside the same hypervisor on plain files in memory.

use std::fs;
use std::time::Duration;

use crate::bare::{Bare, MEMORY_BYTES};
use crate::measure::{medians, start, time_command};
use crate::report::{Figure, Report, Target};

const DEPTH: usize = 50;
const ROUNDS: usize = 11;

pub fn run(report: &mut Report) {
    let ramet = start();
    println!("  under {}", ramet.json("status")["machines"]["name"]);
    ramet.sh(".", "ramet create app; ramet vm create app --disk-size 256M");
    let bare = Bare::new(&ramet, &["/bin/true"]);
    ramet.ok("vm exec app -- true");
    ramet.ok("checkpoint app booted");

    let stored = || ramet.api("GET", "/v1/volumes/app", "").1["log_bytes"].as_u64().unwrap();
    let before = stored();
    std::thread::sleep(Duration::from_secs(2));
    ramet.ok("checkpoint app idle");
    let (added, memory) = (Figure::bytes(stored() - before), Figure::bytes(MEMORY_BYTES));
    report.row(
        "a second checkpoint, idle",
        added,
        "the guest's memory",
        memory,
        Target::AtMost(Figure::bytes(8 << 20)),
    );

    // Every generation runs, so that each adds a save of its own.
    ramet.ok("branch app/idle depth-1");
    for depth in 1..DEPTH {
        ramet.ok(format!("vm exec app/depth-{depth} -- touch /{depth}"));
        ramet.ok(format!("branch app/depth-{depth} depth-{}", depth + 1));
        ramet.ok(format!("vm suspend app/depth-{depth}"));
    }
    ramet.sh(".", &format!("ramet vm start app/depth-1; ramet vm start app/depth-{DEPTH}"));
    let sources = ["idle".into(), "main".into(), "depth-1".into(), format!("depth-{DEPTH}")];
    let [checkpoint, booted, shallow, deep, alone] = medians(ROUNDS, |contestant, round| {
        let Some(source) = sources.get(contestant) else { return bare.restore(round + 1, 1) };
        let took = time_command(&ramet, format!("branch app/{source} child"))
            + time_command(&ramet, "vm exec app/child -- true");
        ramet.ok("delete app/child");
        took
    });
    let peer = "bare restore from tmpfs";
    report.row("branch a checkpoint, to first answer", checkpoint, peer, alone, Target::Ratio(2.0));
    report.row("branch a running fork, to first answer", shallow, peer, alone, Target::Ratio(2.0));
    report.row("branch a running boot, to first answer", booted, peer, alone, Target::Ratio(2.0));
    report.row(
        &format!("the same at fork depth {DEPTH}"),
        deep,
        "at depth 1",
        shallow,
        Target::Ratio(1.2),
    );

    ramet.ok("branch app/idle sibling --count 16");
    (1..=16).for_each(|number| drop(ramet.ok(format!("vm exec app/sibling-{number} -- true"))));
    std::thread::sleep(Duration::from_secs(5));
    let machines = ramet.json("vm list");
    let siblings = machines
        .as_array()
        .unwrap()
        .iter()
        .filter(|machine| machine["name"].as_str().unwrap().starts_with("sibling"));
    let most = Figure::bytes(
        siblings.map(|machine| private_bytes(machine["pid"].as_u64().unwrap())).max().unwrap(),
    );
    report.row(
        "private memory, most of 16 idle children",
        most,
        "the guest's memory",
        memory,
        Target::AtMost(Figure::bytes(16 << 20)),
    );
}

/// The pages of guest memory that a hypervisor has made its own.
fn private_bytes(pid: u64) -> u64 {
    let maps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    let anonymous = |mapping: &str| {
        let kib = mapping.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
        kib.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
    };
    maps.split("/memory\n").skip(1).map(anonymous).reduce(|a, b| a + b).unwrap()
}
