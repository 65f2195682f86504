//! What must not grow with history, or wait for a bucket.

use std::fs;
use std::process::{Child, Stdio};
use std::time::Duration;

use ramet_tests::{Bucket, Ramet, eventually};

use crate::measure::{create_tree, file_path, medians, start, time, write_tree};
use crate::report::{Report, Target};

const READERS: usize = 64;

/// Scales a size down by `$RAMET_BENCH_DIVISOR`, to try a benchmark quickly.
fn scaled(size: usize) -> usize {
    size / std::env::var("RAMET_BENCH_DIVISOR").map_or(1, |divisor| divisor.parse().unwrap())
}

fn round(ramet: &Ramet, number: usize) -> Duration {
    time(|| {
        ramet.ok("branch app/main try");
        fs::write(ramet.path("app/try").join(file_path(number % 1000)), number.to_string())
            .unwrap();
        ramet.ok("promote app/try");
        ramet.ok("delete app/try");
    })
}

/// Two stores take turns at the 41 rounds that end with their own last.
pub fn rounds(report: &mut Report) {
    const MEASURED: usize = 41;
    let (stores, lasts) = ([start(), start()], [scaled(10_000), 100]);
    for (ramet, last) in stores.iter().zip(lasts) {
        create_tree(ramet, "app", 1000);
        (0..last - MEASURED).for_each(|number| _ = round(ramet, number));
    }
    let [late, early] =
        medians(MEASURED, |store, number| round(&stores[store], lasts[store] - MEASURED + number));
    let what = format!("fork, write, promote and delete: round {}", lasts[0]);
    report.row(&what, late, "round 100", early, Target::Ratio(1.5));
}

/// A host on which the files of `cold/main` are listed and not fetched.
fn cold_host(bucket: &Bucket, prefix: &str) -> Ramet {
    let (writer, reader) = (start(), start());
    let fill = format!(
        "for n in $(seq 0 {READERS}); do head -c 1M /dev/urandom > store.mnt/cold/main/$n; done"
    );
    writer.sh("", &format!("ramet create cold; {fill}"));
    for ramet in [&writer, &reader] {
        bucket.run(ramet, &format!("remote set s3://team/{prefix}")).ok();
        ramet.ok("sync");
    }
    writer.ok("stop");
    reader.sh("", "ls -l store.mnt/cold/main; ramet create local");
    reader
}

/// Both hosts' bucket hangs, so that neither uploads; only the first has readers.
pub fn hung(report: &mut Report) {
    let bucket = Bucket::start(Duration::from_secs(3600));
    let hosts = ["readers", "none"].map(|prefix| cold_host(&bucket, prefix));
    let archive = bucket.home.dir().join("tree.tar");
    write_tree(fs::File::create(&archive).unwrap(), scaled(10_000));
    bucket.proxy.set_hung(true);
    // Each starts again if its request times out.
    let read = |n| {
        let script = format!("until cat store.mnt/cold/main/{n}; do :; done");
        let mut command = hosts[0].program("sh");
        command.args(["-c", &script]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let readers: Vec<Child> = (0..READERS).map(read).collect();
    eventually("every reader waits", || hosts[0].threads("ramet-parked") >= READERS);
    let [beside, alone] = medians(9, |host, round| {
        let script = format!("mkdir {round}; tar -C {round} -xf {}", archive.display());
        time(|| hosts[host].sh(hosts[host].path("local/main"), &script))
    });
    bucket.proxy.set_hung(false);
    readers.into_iter().for_each(|mut reader| assert!(reader.wait().unwrap().success()));
    let what = format!("untar, while {READERS} readers wait on a hung bucket");
    report.row(&what, beside, "with no readers", alone, Target::Ratio(1.25));
}
