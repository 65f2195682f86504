//! The daemon's life: starting, stopping, and being the only one.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use ramet_tests::{Ramet, for_each_user};
use rustix::process::Signal;

use crate::mounts::mounted;

#[test]
fn status_stop_and_doctor_start_no_daemon() {
    let ramet = Ramet::unstarted();
    ramet.run("status").says(1, &["no daemon"]);
    assert!(ramet.ok("stop").contains("no daemon"));
    assert!(!ramet.ok("doctor").contains("FAIL"));
    assert!(!ramet.store().exists());
}

#[test]
fn commands_that_race_start_one_daemon() {
    let ramet = Ramet::unstarted();
    ramet.sh("", "seq 8 | xargs -P 8 -I N ramet create app-N");
    assert_eq!(ramet.names("list").len(), 8);
    assert_eq!(
        fs::read_to_string(ramet.store().join("daemon.log")).unwrap().matches(" ready ").count(),
        1
    );
}

#[test]
fn a_started_daemon_keeps_nothing_of_its_caller_open() {
    let ramet = Ramet::unstarted();
    ramet.sh("", "flock lock ramet list && flock --nonblock lock true");
    assert_eq!(fs::read_link(format!("/proc/{}/cwd", ramet.pid())).unwrap().to_str(), Some("/"));
}

#[test]
fn a_second_daemon_is_refused_and_harms_nothing() {
    let ramet = Ramet::start();
    let pid = ramet.pid();
    for command in ["serve", "serve --detach --mount elsewhere"] {
        ramet.run(command).says(1, &[ramet.store().to_str().unwrap(), "hint: "]);
    }
    assert_eq!(ramet.json("status")["pid"], pid);
    assert_eq!(mounted(&ramet), ["store.mnt"]);
}

for_each_user! {
    fn a_signal_stops_the_daemon_cleanly() {
        let ramet = Ramet::unstarted();
        for (round, signal) in [Signal::TERM, Signal::INT, Signal::HUP].into_iter().enumerate() {
            let mut daemon = ramet.command("serve").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
            let mut banner = BufReader::new(daemon.stdout.take().unwrap()).lines();
            assert!(banner.any(|line| line.unwrap().contains("store.mnt")));
            ramet.sh("", &format!("ramet create app-{round} && echo {round} > store.mnt/app-{round}/main/file"));
            ramet.signal(signal);
            assert!(daemon.wait().unwrap().success());
            assert!(mounted(&ramet).is_empty() && !ramet.store().join("api.sock").exists());
        }
        assert_eq!(ramet.sh("", "ramet list >&2 && cat store.mnt/*/main/file"), "0\n1\n2\n");
    }
}

#[test]
fn the_socket_is_private_and_the_file_limit_is_raised() {
    let ramet = Ramet::unstarted();
    ramet.sh("", "umask 0 && ulimit -Sn 256 && ramet list");
    let mode = |name| fs::metadata(ramet.store().join(name)).unwrap().mode() & 0o777;
    assert_eq!((mode("."), mode("api.sock")), (0o700, 0o600));
    let limits = ramet
        .sh("", &format!("awk '/open files/ {{ print $4 == $5 }}' /proc/{}/limits", ramet.pid()));
    assert_eq!(limits, "1\n");
}

#[test]
fn a_store_may_have_a_long_path_with_spaces() {
    let ramet = Ramet::unstarted();
    let script = r#"export RAMET_STORE="$PWD/a long, long path $(printf 'x%.0s' {1..150})"
                    ramet create app >&2 && ls "$RAMET_STORE.mnt" && ramet stop"#;
    assert_eq!(ramet.sh("", script), "app\nstopped\n");
}

#[test]
fn with_no_configuration_the_store_and_its_mount_are_in_the_home_directory() {
    let ramet = Ramet::unstarted();
    let script = r#"unset RAMET_STORE XDG_DATA_HOME && export HOME=$PWD
                    ramet create app >&2 && ls ~/mnt/ramet/app && test -S ~/.local/share/ramet/api.sock"#;
    assert_eq!(ramet.sh("", script), "main\n");
}

#[test]
fn the_flags_of_serve_hold_for_later_starts() {
    let ramet = Ramet::start();
    ramet.kill();
    ramet.serve("--mount chosen");
    ramet.restart();
    assert_eq!(mounted(&ramet), ["chosen"]);
    ramet.ok("stop");
    ramet.serve("--no-mount");
    ramet.restart();
    assert!(mounted(&ramet).is_empty());
}

#[test]
fn a_sandbox_ends_every_daemon_of_its_own_and_no_other() {
    let (ramet, other) = (Ramet::unstarted(), Ramet::start());
    let pids = ramet.sh(
        "",
        r#"RAMET_STORE=deep/down ramet serve --detach --no-mount --no-s3 >&2
           env -i "$(command -v ramet)" --store "$PWD/bare" serve --detach --no-mount --no-s3 >&2
           cat deep/down/daemon.pid bare/daemon.pid && rm deep/down/daemon.pid"#,
    );
    let runs = |pid| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
    assert_eq!(pids.lines().filter(|pid| runs(*pid)).count(), 2);
    drop(ramet);
    assert!(!pids.lines().any(runs));
    other.ok("status");
}
