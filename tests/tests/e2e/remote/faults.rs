//! A bucket that misbehaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ramet_fs::{Ino, NewInode, Workspaces};
use ramet_store::Store;
use ramet_tests::{Bucket, Fate, Ramet, eventually};

use super::{DEADLINE, Directory, read, write};
use crate::metrics::samples;

fn host(bucket: &Bucket) -> Ramet {
    let ramet = Ramet::start();
    bucket.run(&ramet, "remote set s3://team").ok();
    ramet
}

fn publication(ramet: &Ramet) -> serde_json::Value {
    ramet.json("status")["remote"]["volumes"][0].take()
}

#[test]
fn a_bucket_that_ignores_put_if_absent_is_refused_by_name() {
    let (bucket, ramet) = (Bucket::start(DEADLINE), Ramet::start());
    bucket.proxy.set_rule(|head| {
        if head.contains("if-none-match") { Fate::Answer(200) } else { Fate::Pass }
    });
    bucket.run(&ramet, "remote set s3://team").says(1, &["ignores put-if-absent"]);
    ramet.fails("remote show");
}

#[test]
fn a_lost_reply_or_an_empty_clash_makes_exactly_one_commit() {
    let bucket = Bucket::start(DEADLINE);
    let ramet = host(&bucket);
    ramet.ok("create app");
    for (name, fate) in [("lost", Fate::LoseReply), ("clash", Fate::Answer(409))] {
        let before = ramet.json("sync")[0]["manifest"].as_u64().unwrap();
        let seen = Arc::new(AtomicUsize::new(0));
        let count = seen.clone();
        bucket.proxy.set_rule(move |head| {
            let strikes =
                head.contains("if-none-match") && count.fetch_add(1, Ordering::SeqCst) == 0;
            if strikes { fate } else { Fate::Pass }
        });
        ramet.ok(format!("checkpoint app/main {name}"));
        assert_eq!(ramet.json("sync")[0]["manifest"], before + 1);
        assert!(seen.load(Ordering::SeqCst) > 0);
    }
    assert_eq!(host(&bucket).names("list app"), ["main", "lost", "clash"]);
}

#[test]
fn local_work_goes_on_while_the_bucket_is_down_and_is_published_unaided_afterwards() {
    let (bucket, ramet) = (Bucket::start(DEADLINE), Ramet::start());
    bucket.run(&ramet, "remote set s3://team --cache 16M").ok();
    ramet.ok("create app");
    ramet.ok("sync");
    bucket.proxy.set_rule(|_| Fate::Answer(503));
    let sum =
        ramet.sh(ramet.path("app/main"), "head -c 24M /dev/urandom | tee big | md5sum; sync big");
    ramet.ok("branch app/main try");
    eventually("status names the problem", || publication(&ramet)["problem"].is_object());
    assert!(ramet.ok("status").contains("not yet published") && ramet.ok("status").contains("503"));
    ramet.kill();
    ramet.serve("");
    assert_eq!(ramet.sh(ramet.path("app/try"), "md5sum < big"), sum);

    bucket.proxy.set_rule(|_| Fate::Pass);
    eventually("all is published", || publication(&ramet)["unpublished"] == serde_json::json!([]));
    let other = host(&bucket);
    assert_eq!(other.sh(other.path("app/try"), "md5sum < big"), sum);
}

#[test]
fn with_remote_durability_an_fsync_returns_only_once_the_bucket_has_the_bytes() {
    let bucket = Bucket::start(DEADLINE);
    let ramet = host(&bucket);
    ramet.ok("create app");
    assert!(ramet.ok("set app durability=remote").contains("durability=remote"));
    ramet.restart();
    assert_eq!(ramet.json("set app")["durability"], "remote");
    ramet.sh(ramet.path("app/main"), "echo safe > note; sync note");
    bucket.proxy.set_rule(|_| Fate::Answer(403));
    write(&ramet, "app/main/other", "unsafe");
    ramet.try_sh(ramet.path("app/main"), "sync other").says(1, &["Input/output error"]);
    ramet.fails("checkpoint app/main").says(1, &["the remote failed"]);
    ramet.ok("set app durability=local");
    ramet.sh(ramet.path("app/main"), "sync other");
    ramet.kill();
    bucket.proxy.set_rule(|_| Fate::Pass);
    assert_eq!(read(&host(&bucket), "app/main/note"), "safe\n");
}

#[test]
fn metrics_show_the_lag_behind_a_bucket_that_is_down_and_the_use_of_the_cache() {
    let bucket = Bucket::start(DEADLINE);
    let ramet = host(&bucket);
    ramet.sh("", "ramet create app; head -c 2M /dev/urandom > store.mnt/app/main/big; ramet sync");
    let state = || {
        let seen = samples(&ramet, "ramet metrics");
        ["lag_seconds", "unpublished_refs", "failing"]
            .map(|of| seen[&format!("ramet_remote_{of} app")])
    };
    assert_eq!(state(), [0.0; 3]);
    bucket.proxy.set_rule(|_| Fate::Answer(403));
    write(&ramet, "app/main/note", "late");
    ramet.fails("sync app");
    let (earlier, later) = (state(), state());
    assert!(0.0 < earlier[0] && earlier[0] < later[0] && later[1..] == [1.0; 2], "{later:?}");
    bucket.proxy.set_rule(|_| Fate::Pass);
    ramet.ok("sync");
    assert_eq!(state(), [0.0; 3]);

    let other = host(&bucket);
    let read_all = || {
        other.ok("cat app/main/note");
        other.sh("", "ramet cat app/main/big | wc -c");
        let seen = samples(&other, "ramet metrics");
        assert!(seen["ramet_remote_stored_bytes app"] > 2e6);
        assert!(seen["ramet_remote_cache_bytes"] < seen["ramet_remote_cache_limit_bytes"]);
        ["hits_total", "misses_total", "bytes"].map(|of| seen[&format!("ramet_remote_cache_{of}")])
    };
    let cold = read_all();
    other.ok("stop");
    assert!(other.store().join("cache/index/sled").exists());
    other.serve("");
    let warm = read_all();
    assert!(cold[1] > 0.0 && cold[2] > 2e6 && warm[0] > 0.0 && warm[1] == 0.0, "{cold:?} {warm:?}");
}

#[test]
fn while_the_bucket_is_down_refs_are_listed_and_no_file_is_called_damaged() {
    let bucket = Bucket::start(DEADLINE);
    let ramet = host(&bucket);
    ramet.sh("", "ramet create app; head -c 2M /dev/urandom > store.mnt/app/main/big; ramet sync");
    let other = host(&bucket);
    other.ok("stop");
    other.sh("", "rm -r store/cache");
    bucket.proxy.set_rule(|_| Fate::Answer(403));
    other.serve("");
    assert_eq!(other.names("list app"), ["main"]);
    let verified = other.fails("verify app");
    verified.says(1, &["the remote failed"]);
    assert_eq!(verified.stdout, "");
    ramet.sh("", "rm store.mnt/app/main/big");
    ramet.fails("gc").says(1, &["the remote failed", "local disk has been collected"]);
}

#[test]
fn a_volume_that_s3_cannot_delete_while_the_bucket_is_down_stays_in_use() {
    let bucket = Bucket::start(DEADLINE);
    let ramet = host(&bucket);
    ramet.sh("", "ramet create app; ramet create spare; ramet sync");
    let delete = |volume: &str| {
        let script = format!(
            r#"eval "$(ramet env)"
               curl -sS --noproxy '*' --aws-sigv4 "aws:amz:$AWS_REGION:s3" -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
                   -H x-amz-content-sha256:UNSIGNED-PAYLOAD -w '%{{http_code}}' -X DELETE "$AWS_ENDPOINT_URL/{volume}""#
        );
        ramet.sh("", &script)
    };
    bucket.proxy.set_rule(|_| Fate::Answer(403));
    for volume in ["app", "spare"] {
        let answer = delete(volume);
        assert!(answer.contains("the remote failed") && answer.ends_with("500"), "{answer}");
    }
    write(&ramet, "app/main/note", "kept");
    ramet.ok("branch app/main try");

    bucket.proxy.set_rule(|_| Fate::Pass);
    assert_eq!(delete("spare"), "204");
    ramet.ok("sync app");
    assert_eq!(ramet.names("list"), ["app"]);
    assert_eq!(read(&host(&bucket), "app/try/note"), "kept");
}

#[test]
fn on_a_full_disk_writers_wait_for_a_slow_bucket_and_nothing_unsent_is_evicted() {
    let (bucket, ramet) = (Bucket::start(DEADLINE), Ramet::with_deadline(DEADLINE));
    let as_root = if rustix::process::geteuid().is_root() { "" } else { "sudo -n" };
    ramet.sh(
        "",
        &format!("mkdir store; {as_root} mount -t tmpfs -o size=64M,uid=$EUID tmpfs store"),
    );
    ramet.serve("");
    bucket.run(&ramet, "remote set s3://team --cache 16M").ok();
    ramet.sh("", "ramet create app; ramet sync; head -c 80M /dev/urandom > source");
    let main = ramet.path("app/main");

    bucket.proxy.set_delay(Duration::from_millis(300));
    ramet.sh(&main, "cp ../../../source slow");
    bucket.proxy.set_delay(Duration::ZERO);
    bucket.proxy.set_rule(|_| Fate::Answer(403));
    ramet.try_sh(&main, "cp ../../../source unsent").says(1, &["No space left on device"]);
    ramet.sh(&main, "sync unsent");
    let kept = std::fs::metadata(main.join("unsent")).unwrap().len();
    ramet.kill();
    bucket.proxy.set_rule(|_| Fate::Pass);
    ramet.serve("");
    ramet.sh(&main, &format!("cmp slow ../../../source; cmp -n {kept} unsent ../../../source"));
    ramet.sh(&main, "ramet sync; cp ../../../source later; ramet verify");
}

#[test]
fn sync_shows_its_progress_on_a_terminal() {
    let bucket = Bucket::start(DEADLINE);
    let ramet = host(&bucket);
    ramet.ok("create app");
    bucket.proxy.set_delay(Duration::from_secs(1));
    let shown = ramet.sh(
        ramet.path("app/main"),
        r#"head -c 1M /dev/urandom > big
           TERM=xterm /usr/bin/python3 -c 'import pty; pty.spawn(["ramet", "sync"])' < /dev/null"#,
    );
    assert!(shown.contains(" left") && shown.contains("app: published"), "{shown}");
}

#[test]
fn a_salvaged_volume_keeps_what_was_published_and_goes_on_publishing() {
    let remote = Directory::new();
    let ramet = remote.host();
    ramet.sh("", "ramet create app; echo one > store.mnt/app/main/note; ramet sync");
    ramet.ok("stop");
    // A daemon would soon flush these records, after which they no longer matter.
    let workspaces = Workspaces::new(Store::open_dir(&ramet.store()).unwrap());
    let main = workspaces.files("app", "main").unwrap();
    for name in ["before", "unmistakable", "after"] {
        main.edit(|edit| edit.create(Ino::ROOT, name.as_bytes(), NewInode::file(0o644))).unwrap();
        main.sync().unwrap();
    }
    drop((main, workspaces));
    ramet.sh("", "LC_ALL=C sed -i s/unmistakable/Unmistakable/g store/volumes/app.*/log/0*");

    ramet.serve("");
    ramet.run("verify").says(1, &["ramet verify app --salvage"]);
    assert!(ramet.ok("verify app --salvage").contains("gave up every change from"));
    write(&ramet, "app/main/new", "two");
    ramet.ok("sync");
    let other = remote.host();
    assert_eq!(other.sh(other.path("app/main"), "ls; cat note new"), "before\nnew\nnote\none\ntwo");
    other.ok("verify");
}
