//! What a release promises: an archive that installs, and stores that every later release opens.

use std::fs;

use ramet_tests::{Outcome, Ramet, binary, eventually, repository};

#[test]
fn the_release_archive_installs_into_a_prefix_and_runs() {
    let ramet = Ramet::unstarted();
    let mut release = ramet.program(repository().join("packaging/release"));
    Outcome::of(release.env("RAMET_BINARY", binary()).env("CARGO_TARGET_DIR", ramet.dir())).ok();
    let output = ramet.sh(
        "",
        r#"(cd dist && sha256sum --quiet -c ./*.sha256)
           mkdir prefix && tar -C prefix --strip-components=1 -xf dist/*.tar.gz
           export PATH=$PWD/prefix/bin:/usr/bin:/bin
           man ramet-branch | grep -c -- '--ttl DURATION\|--ttl <DURATION>' >&2
           source prefix/share/bash-completion/completions/ramet
           test -f prefix/share/systemd/user/ramet.service
           ramet create app >&2 && echo installed > store.mnt/app/main/file
           ramet branch app fork >&2 && cat store.mnt/app/fork/file"#,
    );
    assert_eq!(output, "installed\n");
}

/// Starts a daemon after unpacking a golden archive into `directory`, and returns what it must show.
fn unpack_golden(name: &str, directory: &str) -> (Ramet, String) {
    let (ramet, stores) = (Ramet::unstarted(), repository().join("fixtures/stores"));
    fs::copy(stores.join(format!("{name}.tar.zst")), ramet.dir().join("golden.tar.zst")).unwrap();
    ramet.sh(
        "",
        &format!("mkdir {directory} && tar -C {directory} --no-same-owner -xf golden.tar.zst"),
    );
    ramet.serve("");
    (ramet, fs::read_to_string(stores.join(format!("{name}.txt"))).unwrap())
}

/// Waits for the daemon to delete the undo checkpoints whose day has passed since the store was made.
fn wait_for_expiry(ramet: &Ramet) {
    let none_is_due =
        "ramet --json list app --all | jq -e 'all(.expires | . == null or . > (now | todate))'";
    eventually("old undo checkpoints go", || ramet.try_sh("", none_is_due).status == 0);
}

/// Compares a store, goes on using it, and compares it again.
fn check_golden(ramet: &Ramet, expected: &str) {
    let describe = repository().join("fixtures/stores/describe");
    let describe = || Outcome::of(&mut ramet.program(&describe)).ok();
    assert_eq!(describe(), expected);

    ramet.sh(
        "",
        "ramet branch app/v1 new && seq 9999 > store.mnt/app/new/large && ramet delete app/new",
    );
    ramet.ok("gc");
    ramet.restart();
    ramet.ok("verify");
    assert_eq!(describe(), expected);
}

#[test]
fn a_format_1_store_that_was_stopped_holds_what_it_held() {
    let (ramet, expected) = unpack_golden("v1-stopped", "store");
    wait_for_expiry(&ramet);
    check_golden(&ramet, &expected);
    assert_eq!(ramet.json("set app")["quota_bytes"], 1 << 30);
    assert!(ramet.ok("egress list app").contains("example.com"));
}

#[test]
fn a_format_1_store_with_log_to_replay_holds_what_it_held() {
    let (ramet, expected) = unpack_golden("v1-killed", "store");
    wait_for_expiry(&ramet);
    check_golden(&ramet, &expected);
}

#[test]
fn a_format_1_remote_holds_what_its_lost_host_published() {
    let (ramet, expected) = unpack_golden("v1-remote", "remote");
    ramet.ok(format!("remote set file://{}/remote", ramet.dir().display()));
    check_golden(&ramet, &expected);
}

#[test]
fn a_format_1_store_holds_its_objects_uploads_keys_secrets_and_machine() {
    let (ramet, expected) = unpack_golden("v1-services", "store");
    ramet.ok("gc");
    let describe = repository().join("fixtures/stores/describe-services");
    assert_eq!(Outcome::of(&mut ramet.program(describe)).ok(), expected);
}
