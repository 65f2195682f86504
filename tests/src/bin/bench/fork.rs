//! A whole `ramet branch` beside a btrfs snapshot of the same tree. Both are durable when they return.

use std::process::Stdio;

use crate::measure::{library_archive, medians, start, time, time_command};
use crate::peers::Peer;
use crate::report::{Report, Target};

pub fn run(report: &mut Report) {
    let ramet = start();
    let btrfs = Peer::btrfs(&ramet);
    library_archive(&ramet);
    ramet.sh("", "ramet create app --from library.tar && tar -C btrfs/main -xf library.tar && head -c 256M /dev/urandom > random");
    let roots = [ramet.path("app"), btrfs.root.clone()];
    let fork = |contestant: usize, name: &str| match contestant {
        0 => time_command(&ramet, ["branch", "app/main", name]),
        _ => {
            let mut snapshot = ramet.program("btrfs");
            snapshot
                .args(["subvolume", "snapshot", "main", name])
                .current_dir(&btrfs.root)
                .stdout(Stdio::null());
            time(|| assert!(snapshot.status().unwrap().success()))
        }
    };

    ramet.sh("", "sync");
    let [ours, theirs] =
        medians(51, |contestant, round| fork(contestant, &format!("idle-{round}")));
    report.row("ramet branch, whole command", ours, "btrfs snapshot", theirs, Target::Ratio(0.4));

    // Ramet syncs while it is written to, and btrfs only when the fork demands it. So the writes are timed too.
    let [ours, theirs] = medians(5, |contestant, round| {
        let root = roots[contestant].display();
        ramet.sh("", "sync");
        let writing = time(|| {
            ramet.sh("", &format!("dd if=random of={root}/main/written-{round} bs=1M status=none"))
        });
        let took = writing + fork(contestant, &format!("busy-{round}"));
        ramet.sh("", &format!("cmp random {root}/busy-{round}/written-{round}"));
        took
    });
    report.row("write 256 MiB, and then fork", ours, "the same on btrfs", theirs, Target::None);
}
