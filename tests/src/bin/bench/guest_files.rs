//! Everyday tools inside a Debian guest: its root disk and `/workspace`, beside a tmpfs of the same guest.

use std::time::Duration;

use ramet_tests::{Ramet, python_repository, repository};

use crate::measure::{medians, start};
use crate::report::{Report, Target};

/// What a row calls each place, and where the guest has it. The last is the peer.
const PLACES: [(&str, &str); 3] =
    [("root disk", "/srv"), ("/workspace", "/workspace"), ("the guest's tmpfs", "/dev/shm")];

pub fn run(report: &mut Report) {
    let ramet = start();
    println!("  under {}", ramet.json("status")["machines"]["name"]);
    python_repository(&ramet, &ramet.dir().join("library"));
    // Packed objects and no bytecode keep an emulated guest's share of the work to minutes.
    let prepare = format!(
        "git -C library rm -rq --ignore-unmatch '*.pyc'; git -C library commit -q --allow-empty -m 'No bytecode'
         git clone -q --depth 1 file://$PWD/library clone
         tar -C clone --exclude=./.git -cf library.tar .; tar -C clone -cf git.tar .git
         ramet create app; ramet vm create app --memory 1G --image {:?}
         for name in library git; do ramet vm exec app -- sh -c \"cat >/dev/shm/$name.tar\" <$name.tar; done",
        repository().join("target/tools/debian.tar")
    );
    ramet.sh("", &prepare);
    let mut rows = |what: &str, [disk, workspace, memory]: [_; 3]| {
        for (timing, (place, _)) in [disk, workspace].into_iter().zip(PLACES) {
            report.row(&format!("{what}, {place}"), timing, PLACES[2].0, memory, Target::None);
        }
    };

    // One round, since an emulated one takes a good part of a minute.
    let untar = "tar --no-same-owner -xf /dev/shm/library.tar; sync -f .";
    rows("untar the library and sync", medians(1, |place, _| time_inside(&ramet, place, untar)));

    // The first run reads every file, and so also checks the untar.
    let status = r#"changes=$(git status --porcelain); test -z "$changes""#;
    for place in 0..PLACES.len() {
        time_inside(&ramet, place, &format!("tar --no-same-owner -xf /dev/shm/git.tar; {status}"));
        time_inside(&ramet, place, status);
    }
    rows("warm git status", medians(7, |place, _| time_inside(&ramet, place, status)));
}

/// The time of `work` in a place's copy of the library, by the guest's clock: without that of `vm exec`.
fn time_inside(ramet: &Ramet, place: usize, work: &str) -> Duration {
    let script = format!(
        "mkdir -p library; cd library; began=$EPOCHREALTIME; {work}; echo $began $EPOCHREALTIME"
    );
    let shown =
        ramet.ok(["vm", "exec", "app", "-C", PLACES[place].1, "--", "bash", "-ec", &script]);
    let (began, ended) = shown.trim().split_once(' ').unwrap();
    Duration::from_secs_f64(ended.parse::<f64>().unwrap() - began.parse::<f64>().unwrap())
}
