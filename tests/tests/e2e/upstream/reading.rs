//! A bucket as files.

use ramet_tests::{Fate, Outcome, Ramet, free_address};

use super::{Shown, URL};

#[test]
fn a_bucket_is_a_tree_that_forks_renames_and_appends_with_nothing_copied() {
    let shown = Shown::new(
        "mkdir -p logs/old many; echo one > logs/day; : > empty; head -c 20M /dev/urandom > big
         echo odd > ' é 100%41 &<+#?.txt '; touch many/{1..1100}",
    );
    let ramet = &shown.ramet;
    ramet.ok("branch app try");
    shown.sh(
        "try",
        "mv logs archive; echo two >> archive/day; cp --reflink=auto big twin; truncate -s 9M twin
         printf patch | dd of=big bs=1 seek=5000000 conv=notrunc status=none",
    );
    let requests = shown.requests(&[""]);
    assert!(requests.iter().all(|line| line.contains("list-type=2")), "{requests:?}");

    ramet.ok("gc");
    ramet.kill();
    ramet.serve("");
    assert_eq!(shown.files("main"), shown.seed());
    assert_eq!(shown.sh("try", "cat archive/day"), "one\ntwo\n");
    let seed = shown.bucket.home.dir().join("seed/big").display().to_string();
    ramet.ok("create other");
    ramet.ok("cp app/main/big other/main/big");
    ramet.sh(
        ".",
        &format!(
            r#"ramet cat other/main/big | cmp - {seed}
               ramet cat app/try/twin | cmp - <(head -c 9M {seed})
               cp {seed} patched; printf patch | dd of=patched bs=1 seek=5000000 conv=notrunc status=none
               curl -fsS --noproxy '*' "$(ramet share app/try/big)" | cmp - patched"#
        ),
    );
    assert!(ramet.ok("diff app/try --patch -- logs archive").contains("+two"));
    ramet.ok("promote app/try");
    assert_eq!(shown.files("main"), shown.files("try"));
    assert!(ramet.ok("verify app").contains("app: sound"));
    assert!(ramet.json("list")[0]["stored_bytes"].as_u64().unwrap() < 8 << 20);
    assert_eq!(shown.writes(), [""; 0]);
}

#[test]
fn a_sequential_read_takes_few_requests_and_a_small_one_takes_one() {
    let shown = Shown::new("head -c 64M /dev/urandom > big; cp big twin");
    shown.requests(&[]);
    shown.sh("main", "dd if=twin of=/dev/null bs=4k skip=5000 count=1 status=none");
    assert_eq!(shown.requests(&["GET"]).len(), 1);
    let sum = shown.sh("main", "md5sum ./big");
    assert!(shown.seed().contains(&sum));
    let requests = shown.requests(&["GET"]).len();
    assert!((8..=24).contains(&requests), "{requests}");
}

#[test]
fn a_changed_object_gives_eio_and_never_its_new_bytes() {
    let shown = Shown::new(
        "echo old > same-size; head -c 3M /dev/zero > shrunk; echo a > gone; echo b > fine",
    );
    let ramet = &shown.ramet;
    shown.put("same-size", "new\n");
    shown.put("shrunk", "x");
    shown.bucket.s5cmd(&format!("rm {URL}/gone"));
    for read in ["cat same-size", "tail -c 1 shrunk", "cat gone"] {
        ramet.try_sh(ramet.path("app/main"), read).says(1, &["Input/output error"]);
    }
    ramet
        .fails("cat app/main/gone")
        .says(1, &["\"gone\" has been changed or deleted", "ramet pull"]);
    let verified = ramet.fails("verify app");
    verified.says(1, &["3 files are damaged"]);
    assert!(verified.stdout.contains("app/main/same-size: the object"), "{verified:?}");

    shown.bucket.proxy.set_rule(|_| Fate::Answer(403));
    ramet.fails("cat app/main/fine").says(1, &["the upstream bucket failed"]);
    assert!(ramet.ok("verify app").contains("its objects were not checked"));
    shown.bucket.proxy.set_rule(|_| Fate::Pass);
    assert_eq!(shown.sh("main", "cat fine"), "b\n");
}

#[test]
fn a_versioned_bucket_keeps_a_checkpoint_readable_whatever_others_write() {
    let shown = Shown::new(
        "echo old > 'a +é'; head -c 3M /dev/urandom > shrunk; echo a > gone; echo b > gone-too",
    );
    let (ramet, seed) = (&shown.ramet, shown.seed());
    shown.bucket.s5cmd("bucket-version --set Enabled s3://team");
    shown.put("shrunk", "x");
    shown.bucket.home.sh(".", "mkdir later; echo new > 'later/a +é'");
    shown.bucket.s5cmd(&format!("cp later/ {URL}/"));
    shown.bucket.s5cmd(&format!("rm {URL}/gone*"));
    ramet.sh("", "ramet checkpoint app first; ramet pull app; ramet checkpoint app second");
    shown.put("shrunk", "y");
    assert_eq!(shown.files("first"), seed);
    assert_eq!(shown.sh("second", "cat a* shrunk"), "new\nx");
    ramet.ok("verify app");
    ramet.sh("", "ramet cp app/first/gone app/main/back; ramet push app/main");
    assert_eq!(shown.get("back"), "a\n");
}

#[test]
fn a_bucket_that_cannot_be_shown_leaves_no_volume() {
    let shown = Shown::new("echo a > a");
    let ramet = &shown.ramet;
    shown
        .bucket
        .run(ramet, "create two --from s3://missing")
        .says(1, &["cannot list s3://missing"]);
    shown.bucket.run(ramet, &format!("create app --from {URL}")).says(1, &["already exists"]);
    shown.bucket.run(ramet, "create two --from s3://team/a//b").says(2, &["s3://BUCKET/PREFIX"]);
    // Nothing listens there, and nothing may be asked.
    let endpoint = format!("http://{}", free_address());
    for url in ["s3://team", "gs://team", "az://team"] {
        let mut command = ramet.command(["create", "two", "--from", url, "--endpoint", &endpoint]);
        Outcome::of(command.env_clear()).says(1, &["no credentials"]);
    }
    assert_eq!(ramet.names("list"), ["app"]);
    let empty = shown.bucket.run(ramet, "create two --from s3://team/dat");
    empty.says(0, &["no file under s3://team/dat/"]);
    ramet.fails("push app").says(2, &["app/main"]);

    let plain = Ramet::start();
    plain.ok("create app");
    for command in ["push app/main", "pull app", "upstream show app"] {
        plain.fails(command).says(1, &["was not made from a bucket"]);
    }
}
