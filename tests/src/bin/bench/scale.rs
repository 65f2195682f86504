//! A volume of 1,000,000 files against one of 10, each in a store of its own.

use std::fs;
use std::time::Duration;

use ramet_tests::Ramet;

use crate::measure::{
    create_tree, file_content, file_path, medians, peak_memory_bytes, start, time, time_command,
};
use crate::report::{Figure, Report, Target};

const MANY: usize = 1_000_000;
const ROUNDS: usize = 101;

pub fn run(report: &mut Report) {
    let stores = [start(), start()];
    let [large, small] = &stores;
    create_tree(small, "app", 10);
    let import = time(|| create_tree(large, "app", MANY));
    report.row(
        "import, for each 1,000 files",
        import / 1000,
        "local disk: tar -x, sync",
        local_untar(small),
        Target::None,
    );
    memory(report, &stores, "importing");
    stores.iter().for_each(Ramet::restart);
    ref_commands(report, &stores);
    first_read(report, &stores, "a stop", |ramet| drop(ramet.ok("stop")));
    first_read(report, &stores, "SIGKILL", Ramet::kill);
    for (ramet, files) in [(large, MANY), (small, 10)] {
        assert_eq!(
            ramet.sh(ramet.path("app/main"), "find . -name 'file-*' -size 1 | wc -l").trim(),
            files.to_string()
        );
    }
    memory(report, &stores, "a stat of every file");
}

fn memory(report: &mut Report, stores: &[Ramet; 2], during: &str) {
    let [large, small] = stores.each_ref().map(|ramet| Figure::bytes(peak_memory_bytes(ramet)));
    report.row(
        &format!("peak memory, {during}"),
        large,
        "10 files",
        small,
        Target::AtMost(Figure::bytes(256 << 20)),
    );
}

/// The time for each 1,000 of 50,000 files.
fn local_untar(ramet: &Ramet) -> Duration {
    crate::measure::write_tree(fs::File::create(ramet.dir().join("tree.tar")).unwrap(), 50_000);
    ramet.sh("", "mkdir local && sync -f .");
    time(|| ramet.sh("local", "tar -xf ../tree.tar && sync -f .")) / 50
}

/// Before each command one file changes and is synced, so that it has something to freeze or to undo.
fn ref_commands(report: &mut Report, stores: &[Ramet; 2]) {
    let log_bytes =
        |ramet: &Ramet| ramet.api("GET", "/v1/volumes/app", "").1["log_bytes"].as_u64().unwrap();
    for command in ["checkpoint", "branch", "rollback"] {
        let mut logged = [Vec::new(), Vec::new()];
        let [large, small, local] = medians(ROUNDS, |contestant, round| {
            let Some(ramet) = stores.get(contestant) else { return local_commit(&stores[1]) };
            let changed = ramet.path("app/main").join(file_path(3));
            fs::write(&changed, format!("{command} {round}")).unwrap();
            fs::File::open(changed).unwrap().sync_all().unwrap();
            let name =
                if command == "rollback" { String::new() } else { format!("{command}-{round}") };
            let before = log_bytes(ramet);
            let elapsed = time_command(ramet, format!("{command} app/main {name}"));
            logged[contestant].push(log_bytes(ramet) - before);
            elapsed
        });
        let what = format!("{command}, the whole command");
        report.row(&what, large, "10 files", small, Target::Ratio(1.5));
        report.row(&what, large, "local disk: dd of 4 KiB, synced", local, Target::None);
        // A background flush that falls into the same instant is not the command's, so the largest few are left out.
        let [large, small] = logged.map(|mut sizes| {
            sizes.sort_unstable();
            Figure::bytes(sizes[ROUNDS * 9 / 10])
        });
        let what = format!("{command}, added to the log (90th centile)");
        report.row(&what, large, "10 files", small, Target::AtMost(Figure::bytes(8 << 10)));
    }
}

/// The least that any durable command costs: a process that writes one block and syncs it.
fn local_commit(ramet: &Ramet) -> Duration {
    let mut dd = ramet.program("/bin/dd");
    dd.args([
        "if=/dev/zero",
        "of=block",
        "bs=4096",
        "count=1",
        "conv=fdatasync,notrunc",
        "status=none",
    ]);
    time(|| assert!(dd.status().unwrap().success()))
}

/// From the start of `serve` until a file has been read on the mount.
fn first_read(report: &mut Report, stores: &[Ramet; 2], after: &str, end: fn(&Ramet)) {
    let [large, small] = medians(5, |contestant, _| {
        let (ramet, number) = (&stores[contestant], [MANY * 2 / 3, 7][contestant]);
        fs::write(ramet.path("app/main/note"), after).unwrap();
        end(ramet);
        time(|| {
            ramet.serve("");
            let read = fs::read_to_string(ramet.path("app/main").join(file_path(number))).unwrap();
            assert_eq!(read, file_content(number));
        })
    });
    let second = Target::AtMost(Duration::from_secs(1).into());
    report.row(&format!("start and first read, after {after}"), large, "10 files", small, second);
}
