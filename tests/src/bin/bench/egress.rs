//! A large download through the proxy, beside the same bytes over the guest's bare channel.

use std::fs::File;
use std::time::Duration;

use ramet_tests::Outcome;
use ramet_tests::web::{Web, reply};

use crate::measure::{medians, time};
use crate::report::{Report, Target};

const BYTES: usize = 256 << 20;

pub fn run(report: &mut Report) {
    let ramet = ramet_tests::Ramet::with_deadline(Duration::from_secs(3600));
    let payload = vec![b'a'; BYTES];
    std::fs::write(ramet.dir().join("payload"), &payload).unwrap();
    let web = Web::start(move |_, out| reply(out, "200 OK", &payload));
    web.serve(&ramet, "info");
    println!("  under {}", ramet.json("status")["machines"]["name"]);
    ramet.sh("", "ramet create app; ramet vm create app --disk-size 256M; ramet vm start app");
    ramet.ok(format!("egress allow app {}", web.hosts()));

    // One program reads both ways, from a pipe or from a socket, and counts what it got.
    let sink = "dd bs=128k iflag=fullblock of=/dev/null";
    let request = format!("GET http://files.test:{}/ HTTP/1.0\\r\\n\\r\\n", web.port);
    let client = format!("printf '{request}'; {sink} 2>/dev/shm/count");
    let proxied = format!("nc 127.0.0.1 3128 -e sh -c \"{client}\"; cat /dev/shm/count >&2");
    let [ours, theirs] = medians(5, |contestant, _| {
        let mut exec = ramet.command("vm exec app -- sh -c");
        match contestant {
            0 => exec.arg(&proxied),
            _ => exec.arg(sink).stdin(File::open(ramet.dir().join("payload")).unwrap()),
        };
        time(|| {
            let counted = Outcome::of(&mut exec).stderr;
            assert!(counted.starts_with(&format!("{}+", BYTES >> 17)), "{counted}");
        })
    });
    report.row(
        "256 MiB through the proxy",
        ours,
        "as a command's input",
        theirs,
        Target::Ratio(1.25),
    );
}
