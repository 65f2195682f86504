//! Outside suites on the mount: pjdfstest for POSIX, and fsx for data.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ramet_tests::{Outcome, Ramet};

use crate::network::Remote;
use crate::posix::empty_volume;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(name)
}

#[test]
fn pjdfstest_finds_no_failure_as_root() {
    let (ramet, _) = empty_volume();
    ramet.ok("mount app shared");
    pjdfstest(&ramet);
}

#[test]
fn pjdfstest_finds_no_failure_over_the_network_as_root() {
    let (ramet, _) = empty_volume();
    Remote::new(&ramet, "--scope app/main --can read,write").sh("ramet mount app shared");
    pjdfstest(&ramet);
}

fn pjdfstest(ramet: &Ramet) {
    assert!(rustix::process::geteuid().is_root(), "pjdfstest switches users, so it needs root");
    let main = ramet.dir().join("shared");
    std::fs::set_permissions(ramet.dir(), std::fs::Permissions::from_mode(0o755)).unwrap();
    let mut suite = ramet.program("pjdfstest");
    suite.arg("-c").arg(fixture("pjdfstest.toml")).arg("-p").arg(main).arg("-s").arg(ramet.dir());
    let output = Outcome::of(&mut suite).ok();

    let summary = output.lines().find_map(|line| line.strip_prefix("Summary: ")).unwrap();
    let count =
        |what| summary.split(", ").find_map(|part| part.strip_suffix(what)?.parse::<u32>().ok());
    assert_eq!(count(" failed"), Some(0), "{output}");
    assert!(count(" passed") >= Some(382), "{output}");
}

/// fsx 0.3.2 never unmaps what `mapread` maps, and the kernel gives a process 65,530 mappings.
const FSX_OPERATIONS_IN_A_RUN: u64 = 100_000;

/// `$FSX_OPERATIONS` asks for more operations, which take several runs, each with its own seed.
#[test]
fn fsx_reads_back_all_that_it_wrote() {
    let operations = std::env::var("FSX_OPERATIONS").map_or(10_000, |count| count.parse().unwrap());
    let ramet = Ramet::with_deadline(Duration::from_secs(240 + operations / 100));
    ramet.serve("");
    ramet.ok("create app");
    for run in 0..operations.div_ceil(FSX_OPERATIONS_IN_A_RUN) {
        let count = FSX_OPERATIONS_IN_A_RUN.min(operations - run * FSX_OPERATIONS_IN_A_RUN);
        let mut fsx = ramet.program("fsx");
        fsx.arg("-f").arg(fixture("fsx.toml")).arg("-P").arg(ramet.dir());
        fsx.args(["-S", &(run + 1).to_string(), "-N", &count.to_string()]);
        let output = Outcome::of(fsx.arg(ramet.path("app/main/file"))).ok();
        assert!(output.contains("All operations completed A-OK"), "{output}");
    }
}
