//! A volume that shows a bucket, and has a remote too.

use ramet_tests::{Bucket, Outcome, Ramet};

use super::{Shown, listed, sums};

#[test]
fn a_second_host_gives_its_own_credentials_and_reads_what_the_first_has_kept() {
    let shown = Shown::new("echo a > a; echo b > b; head -c 3M /dev/urandom > big");
    let (first, second) = (&shown.ramet, Ramet::start());
    let remote = shown.bucket.home.dir().join("remote");
    let set_remote = format!("remote set file://{}", remote.display());
    first.ok(&*set_remote);
    first.ok("checkpoint app before");
    first.ok("sync");
    second.ok(&*set_remote);
    second.fails("cat app/main/a").says(1, &["no credentials", "ramet upstream set app"]);
    assert_eq!(second.json("upstream show app")["has_credentials"], false);
    let mut wrong = second.command("upstream set app");
    shown.bucket.minio.admit(&mut wrong, &shown.bucket.proxy.endpoint);
    let refused =
        Outcome::of(wrong.env("AWS_SECRET_ACCESS_KEY", format!("not-{}", Bucket::SECRET)));
    refused.says(1, &["cannot list s3://team/data", "credentials"]);
    let mut said = refused.stderr + &shown.bucket.run(&second, "upstream set app").ok();

    // No `sync` follows the push: it has published the old bytes by itself.
    shown.sh("main", "rm big; echo more >> a");
    first.ok("push app/main");
    first.kill();
    second.ok("sync");
    second.restart();
    assert_eq!(sums(&second, second.path("app/before")), shown.seed());
    second.ok("branch app/before try");
    second.sh(second.path("app/try"), "echo second >> b");
    assert_eq!(listed(second.run("push app/try")), ["M  b"]);
    assert_eq!(shown.get("b"), "b\nsecond\n");
    second.ok("gc");
    second.ok("verify");

    said += &(second.ok("--json upstream show app") + &second.ok("--json status"));
    said += &second.sh(".", &format!("cat {}/daemon.log", second.store().display()));
    assert!(!said.contains(Bucket::SECRET));
    let holders = |ramet: &Ramet| {
        let search = format!("grep -rlD skip {} . {} || true", Bucket::SECRET, remote.display());
        ramet.sh(ramet.store(), &search)
    };
    assert_eq!([holders(first), holders(&second)], ["./settings.json\n"; 2]);
}

#[test]
fn the_credentials_go_with_the_volume() {
    let shown = Shown::new("echo a > a");
    let settings = || std::fs::read_to_string(shown.ramet.store().join("settings.json")).unwrap();
    assert!(settings().contains(Bucket::SECRET));
    shown.ramet.ok("delete app --yes");
    assert!(!settings().contains(Bucket::SECRET));
    assert_eq!(shown.get("a"), "a\n");
}
