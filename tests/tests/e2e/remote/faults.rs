//! A bucket that misbehaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ramet_tests::{Bucket, Fate, Ramet, eventually};

use super::{DEADLINE, read, write};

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
    ramet.sh(ramet.path("app/main"), "echo safe > note; sync note");
    bucket.proxy.set_rule(|_| Fate::Answer(403));
    write(&ramet, "app/main/other", "unsafe");
    ramet.try_sh(ramet.path("app/main"), "sync other").says(1, &["Input/output error"]);
    ramet.fails("checkpoint app/main").says(1, &["the remote failed"]);
    ramet.kill();
    bucket.proxy.set_rule(|_| Fate::Pass);
    assert_eq!(read(&host(&bucket), "app/main/note"), "safe\n");
}
