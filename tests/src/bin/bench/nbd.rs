//! Random 4 KiB requests over NBD, beside qemu-nbd on a raw file.

use std::time::Duration;

use ramet_tests::{Ramet, eventually};
use serde_json::Value;

use crate::measure::{medians, start};
use crate::report::{Report, Target};

const ROUNDS: usize = 7;
const REQUESTS: f64 = 100_000.0;

pub fn run(report: &mut Report) {
    let ramet = start();
    ramet.sh(".", "head -c 512M /dev/urandom >raw; ramet create app; ramet disk import raw app/main/disk; sync raw");
    let mut qemu_nbd = ramet.program("qemu-nbd");
    qemu_nbd
        .args(["--format=raw", "--persistent", "--socket"])
        .args(["peer.sock", "raw"].map(|name| ramet.dir().join(name)));
    let mut peer = qemu_nbd.spawn().unwrap();
    ramet.sandbox().adopt(peer.id());
    eventually("qemu-nbd listens", || ramet.dir().join("peer.sock").exists());

    for (pattern, direction) in [("randread", "read"), ("randwrite", "write")] {
        let [main, fork, theirs] = medians(ROUNDS, |contestant, round| match contestant {
            0 => fio(&ramet, "app/main/disk?socket=store/nbd.sock", pattern, direction),
            1 => {
                ramet.ok(format!("branch app {direction}-{round}"));
                fio(
                    &ramet,
                    &format!("app/{direction}-{round}/disk?socket=store/nbd.sock"),
                    pattern,
                    direction,
                )
            }
            _ => fio(&ramet, "?socket=peer.sock", pattern, direction),
        });
        let target = Target::Ratio(0.66);
        report.row(
            &format!("100,000 {direction}s at depth 16"),
            main,
            "qemu-nbd, raw file",
            theirs,
            target,
        );
        report.row("the same on a fresh fork", fork, "qemu-nbd, raw file", theirs, target);
    }
    peer.kill().and_then(|()| peer.wait()).unwrap();
}

fn fio(ramet: &Ramet, export: &str, pattern: &str, direction: &str) -> Duration {
    // What the last contestant left unwritten is not this one's to pay for.
    let script = format!(
        "sync; fio --name=bench --ioengine=nbd --uri='nbd+unix:///{export}' --rw={pattern} --bs=4k --iodepth=16 \
         --number_ios={REQUESTS} --refill_buffers --output-format=json --output=fio.json >/dev/null; sed -n '/^{{/,$p' fio.json"
    );
    let result: Value = serde_json::from_str(&ramet.sh(".", &script)).unwrap();
    Duration::from_secs_f64(REQUESTS / result["jobs"][0][direction]["iops"].as_f64().unwrap())
}
