//! Work on the mount, beside the disk under the store and beside other FUSE file systems.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ramet_tests::Ramet;

use crate::measure::{library_archive, medians, peak_memory_bytes, start, time};
use crate::peers::Peer;
use crate::report::{Figure, Report, Target};
use crate::s3::Servers;

const MEMORY_LIMIT_BYTES: u64 = 256 << 20;
const UNTAR: &str = r#"tar --no-same-owner -xf "$top/library.tar""#;
const CHECK_TREE: &str = r#"diff -r . "$top/library""#;

/// The time of `work` in the directory `at`, with all earlier writes out of its way.
fn time_script(ramet: &Ramet, at: &Path, work: &str) -> Duration {
    ramet.sh("", "sync -f .");
    time(|| script(ramet, at, work))
}

/// Runs a script in `at`, which is made if need be. `$top` is the sandbox.
fn script(ramet: &Ramet, at: &Path, script: &str) {
    std::fs::create_dir_all(at).unwrap();
    ramet.sh(at, &format!("top={}\n{script}", ramet.dir().display()));
}

/// A new volume and a directory of the local disk, each in turn.
struct Pair<'a> {
    ramet: &'a Ramet,
    roots: [PathBuf; 2],
    rounds: usize,
}

impl<'a> Pair<'a> {
    fn new(ramet: &'a Ramet) -> Self {
        ramet.ok("create app");
        Self { ramet, roots: [ramet.path("app/main"), ramet.dir().join("local")], rounds: 3 }
    }

    /// Times `work` between `before` and `check`, in a directory for each round that later rows find again.
    fn row(
        &self,
        report: &mut Report,
        what: &str,
        [before, work, check]: [&str; 3],
        target: Target,
    ) {
        let [ours, theirs] = medians(self.rounds, |contestant, round| {
            let at = self.roots[contestant].join(format!("round-{round}"));
            script(self.ramet, &at, before);
            let took = time_script(self.ramet, &at, work);
            script(self.ramet, &at, check);
            took
        });
        report.row(what, ours, "local disk", theirs, target);
    }

    fn report_memory(&self, report: &mut Report, peer: &str, theirs: u64) {
        let (ours, limit) = (peak_memory_bytes(self.ramet), Figure::bytes(MEMORY_LIMIT_BYTES));
        let (what, target) = ("the daemon's peak memory", Target::AtMost(limit));
        report.row(what, Figure::bytes(ours), peer, Figure::bytes(theirs), target);
    }
}

/// Many small files.
pub fn files(report: &mut Report) {
    let ramet = start();
    library_archive(&ramet);
    let pair = Pair::new(&ramet);
    pair.row(report, "untar the library", ["", UNTAR, CHECK_TREE], Target::None);
    let git = ramet_tests::repository().join("target/tools/git/bin/git");
    let commit =
        &*format!("{git:?} init -q && {git:?} add -A && {git:?} -c gc.auto=0 commit -qm library");
    pair.row(
        report,
        "git init, add, commit, with git 2.47",
        ["", commit, "git fsck --connectivity-only"],
        Target::Ratio(1.4),
    );
    pair.row(
        report,
        "rm -rf of it all",
        ["", "rm -rf ./* .git", r#"test -z "$(ls -A)""#],
        Target::Ratio(1.5),
    );

    ramet.ok("branch app other");
    let places = [
        [ramet.path("app/main"), ramet.path("app/other")],
        ["one", "two"].map(|name| ramet.dir().join(name)),
    ];
    let [ours_alone, ours, theirs_alone, theirs] = medians(3, |contestant, round| {
        let clients = &places[contestant / 2][..=contestant % 2];
        ramet.sh("", "sync -f .");
        time(|| {
            std::thread::scope(|scope| {
                for place in clients {
                    scope.spawn(|| {
                        script(&ramet, &place.join(format!("clients-{contestant}-{round}")), UNTAR)
                    });
                }
            });
        })
    });
    let expected = ours_alone.median.mul_f64(theirs.median.div_duration_f64(theirs_alone.median));
    report.row(
        "two untars at once, on two branches",
        ours,
        "one, scaled as on the local disk",
        expected,
        Target::Ratio(1.25),
    );
    pair.report_memory(report, "its limit", MEMORY_LIMIT_BYTES);
}

/// Large files and small syncs.
pub fn data(report: &mut Report) {
    let ramet = start();
    ramet.sh("", "head -c 1G /dev/urandom > random");
    let pair = Pair::new(&ramet);
    let write = r#"dd if="$top/random" of=large bs=1M conv=fsync status=none"#;
    pair.row(report, "write 1 GiB and fsync", ["", write, ""], Target::Ratio(1.25));
    let evict = r#"for file in large "$top"/store/volumes/*/log/*; do dd if="$file" iflag=nocache count=0 status=none; done"#;
    let read = "dd if=large of=/dev/null bs=1M status=none";
    pair.row(
        report,
        "read it, kernel cache cold",
        [evict, read, r#"cmp large "$top/random""#],
        Target::Ratio(2.22),
    );
    let syncs = r#"dd if="$top/random" of=small bs=4K count=5000 oflag=sync status=none"#;
    let check = r#"cmp -n 20480000 small "$top/random""#;
    pair.row(
        report,
        "5,000 writes of 4 KiB, each with fsync",
        ["", syncs, check],
        Target::Ratio(1.25),
    );
    pair.report_memory(report, "its limit", MEMORY_LIMIT_BYTES);
}

/// A compiler's work: this project's own store, from its sources.
pub fn build(report: &mut Report) {
    let ramet = start();
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let copy = format!("git -C {} archive HEAD | tar -x", project.display());
    let build = "CARGO_TARGET_DIR=target cargo build --quiet --offline --locked -p ramet-store";
    let check = "test -s target/debug/libramet_store.rlib";
    Pair { rounds: 1, ..Pair::new(&ramet) }.row(
        report,
        "a clean cargo build of ramet-store",
        [&copy, build, check],
        Target::Ratio(1.15),
    );
}

/// The same untar on another FUSE file system.
fn race(report: &mut Report, ramet: &Ramet, name: &str, peer: &Peer, rounds: usize, ratio: f64) {
    let [ours, theirs] = medians(rounds, |contestant, round| {
        let at = [&ramet.path("app/main"), &peer.root][contestant]
            .join(format!("{}-{round}", &name[..4]));
        let took = time_script(ramet, &at, UNTAR);
        script(ramet, &at, CHECK_TREE);
        took
    });
    report.row("untar the library", ours, name, theirs, Target::Ratio(ratio));
}

pub fn bindfs(report: &mut Report) {
    let ramet = start();
    library_archive(&ramet);
    ramet.ok("create app");
    race(report, &ramet, "bindfs", &Peer::bindfs(&ramet), 5, 0.2);
}

pub fn peers(report: &mut Report) {
    let servers = Servers::start();
    let ramet = &servers.ramet;
    library_archive(ramet);
    let pair = Pair::new(ramet);
    race(report, ramet, "rclone mount on MinIO", &Peer::rclone(&servers), 1, 0.15);
    let seaweedfs = Peer::seaweedfs(ramet);
    race(report, ramet, "SeaweedFS mount", &seaweedfs, 1, 0.15);
    pair.report_memory(report, "SeaweedFS, server and mount", seaweedfs.peak_memory_bytes());
}
