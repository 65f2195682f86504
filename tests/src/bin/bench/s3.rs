//! The S3 gateway beside MinIO, on one disk and with one client. Both sync every PUT before they answer it.

use std::process::Command;

use ramet_tests::{Minio, Outcome, Ramet};

use crate::measure::{Timing, medians, peak_memory_of, start, time};
use crate::report::{Figure, Report, Target};

const MIB: usize = 1 << 20;

/// Ramet and MinIO, each with the bucket `bench`, under the same key.
pub struct Servers {
    pub minio: Minio,
    pub ramet: Ramet,
    pub endpoints: [String; 2],
}

impl Servers {
    pub fn start() -> Self {
        let ramet = start();
        let env = ramet.json("env");
        let [id, secret, endpoint] =
            ["id", "secret", "endpoint"].map(|field| env[field].as_str().unwrap().to_owned());
        let minio = Minio::start(&ramet, "bench", &id, &secret);
        ramet.ok("create bench");
        Self { endpoints: [endpoint, format!("http://{}", minio.address)], minio, ramet }
    }

    fn s5cmd(&self, server: usize, arguments: &str) -> Command {
        self.minio.s5cmd(&self.ramet, &self.endpoints[server], arguments)
    }

    /// Fills the local folder `name` with random files.
    fn make_files(&self, name: &str, count: usize, length: usize) {
        std::fs::create_dir(self.ramet.dir().join(name)).unwrap();
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(1), vec![0; length]);
        for number in 0..count {
            random.fill(&mut bytes);
            std::fs::write(self.ramet.dir().join(format!("{name}/{number:05}")), &bytes).unwrap();
        }
    }

    /// The median times to send the folder `name` to each server, and then to fetch it back intact.
    fn transfer(&self, name: &str, rounds: usize) -> [[Timing; 2]; 2] {
        let run = |server, arguments: String| {
            self.ramet.sh("", "sync -f .");
            time(|| Outcome::of(&mut self.s5cmd(server, &arguments)).ok())
        };
        let up = medians(rounds, |server, round| {
            run(server, format!("cp {name}/ s3://bench/{name}-{round}/"))
        });
        let down = medians(rounds, |server, round| {
            let back = format!("{name}-back-{server}-{round}");
            let took = run(server, format!("cp s3://bench/{name}-{round}/* {back}/"));
            self.ramet.sh("", &format!("diff -r {name} {back} && rm -r {back}"));
            took
        });
        [up, down]
    }

    fn report_memory(&self, report: &mut Report, what: &str) {
        let [ours, theirs] =
            [self.ramet.pid(), self.minio.pid()].map(|pid| Figure::bytes(peak_memory_of(pid)));
        report.row(what, ours, "MinIO", theirs, Target::AtMost(Figure::bytes(256 << 20)));
    }
}

pub fn run(report: &mut Report) {
    let servers = Servers::start();
    let loads = [
        ("small", "5,000 objects of 4 KiB", 5000, 4096, 3, [0.4, 0.66]),
        ("large", "512 MiB", 1, 512 * MIB, 9, [1.0, 1.0]),
    ];
    for (name, what, count, length, rounds, targets) in loads {
        servers.make_files(name, count, length);
        for (([ours, theirs], way), target) in
            servers.transfer(name, rounds).into_iter().zip(["up", "down"]).zip(targets)
        {
            report.row(
                &format!("s5cmd, {what} {way}"),
                ours,
                "MinIO",
                theirs,
                Target::Ratio(target),
            );
        }
    }
}

pub fn memory(report: &mut Report) {
    let servers = Servers::start();
    servers.make_files("piece", 1, 64 * MIB);
    servers.ramet.sh("", "for _ in {1..80}; do cat piece/*; done > huge");
    for endpoint in &servers.endpoints {
        let mut curl = servers.ramet.program("curl");
        curl.args(["-fsS", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "-T", "huge"]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.args(["--user", &servers.minio.key.join(":"), &format!("{endpoint}/bench/huge")]);
        Outcome::of(&mut curl).ok();
    }
    servers.report_memory(report, "peak memory, one PUT of 5 GiB");
    drop(servers);

    // s5cmd moves 256 objects at once.
    let servers = Servers::start();
    servers.make_files("crowd", 512, 2 * MIB);
    servers.transfer("crowd", 1);
    servers.report_memory(report, "peak memory, 256 clients up and down");
}
