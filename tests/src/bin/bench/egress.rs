//! A large download into a guest and out of it, beside the same bytes over the guest's bare channel.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::net::TcpStream;
use std::process::Stdio;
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
    let client = |address: &str, path: &str| {
        let client = format!("printf 'GET {path} HTTP/1.0\\r\\n\\r\\n'; {sink} 2>/dev/shm/count");
        format!("nc {address} -e sh -c \"{client}\"; cat /dev/shm/count >&2")
    };
    let proxied = client("127.0.0.1 3128", &format!("http://files.test:{}/", web.port));
    let direct = client(&format!("files.test {}", web.port), "/");
    let [by_proxy, by_name, bare] = medians(5, |contestant, _| {
        let mut exec = ramet.command("vm exec app -- sh -c");
        match contestant {
            0 => exec.arg(&proxied),
            1 => exec.arg(&direct),
            _ => exec.arg(sink).stdin(File::open(ramet.dir().join("payload")).unwrap()),
        };
        time(|| {
            let counted = Outcome::of(&mut exec).stderr;
            assert!(counted.starts_with(&format!("{}+", BYTES >> 17)), "{counted}");
        })
    });
    report.row(
        "256 MiB in, by the proxy's port",
        by_proxy,
        "as a command's input",
        bare,
        Target::Ratio(1.25),
    );
    report.row(
        "256 MiB in, by the host's name",
        by_name,
        "as a command's input",
        bare,
        Target::Ratio(1.5),
    );

    let source = format!("dd if=/dev/zero bs=128k count={} status=none", BYTES >> 17);
    ramet.ok(format!("vm exec app -d -- nc -ll -p 9000 -e {source}"));
    let mut forward =
        ramet.command("vm forward app 0:9000").stdout(Stdio::piped()).spawn().unwrap();
    let told = BufReader::new(forward.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let drain = |from: &mut dyn Read| {
        assert_eq!(
            io::copy(&mut BufReader::with_capacity(128 << 10, from), &mut io::sink()).unwrap(),
            BYTES as u64
        );
    };
    let [forwarded, bare] = medians(5, |contestant, _| {
        time(|| match contestant {
            0 => drain(&mut TcpStream::connect(told.split(' ').next().unwrap()).unwrap()),
            _ => {
                let mut exec = ramet
                    .command(format!("vm exec app -- {source}"))
                    .stdout(Stdio::piped())
                    .spawn()
                    .unwrap();
                drain(exec.stdout.as_mut().unwrap());
                assert!(exec.wait().unwrap().success());
            }
        })
    });
    forward.kill().and_then(|()| forward.wait()).unwrap();
    report.row(
        "256 MiB out, by vm forward",
        forwarded,
        "as a command's output",
        bare,
        Target::Ratio(1.5),
    );
}
