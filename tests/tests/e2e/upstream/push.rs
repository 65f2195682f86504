//! Writing a ref's changes back.

use std::sync::mpsc;

use ramet_tests::{Fate, Outcome};

use super::{Shown, URL, listed};

const SEED: &str =
    "mkdir dir; for name in a b log gone same turns dir/x; do echo $name > $name; done
                    head -c 20M /dev/urandom > big";

#[test]
fn a_push_makes_the_bucket_the_branch_and_every_other_ref_keeps_its_bytes() {
    let shown = Shown::new(SEED);
    let ramet = &shown.ramet;
    shown.curl("-X PUT -H content-type:text/x-log -H x-amz-meta-owner:ann -d log", "typed");
    ramet.ok("pull app");
    ramet.ok("checkpoint app before");
    let before = shown.objects();
    ramet.ok("branch app try");
    shown.sh(
        "try",
        "mv a t; mv b a; mv t b; echo more | tee -a log typed big; rm gone turns; mv dir moved
         mkdir turns; echo in > turns/in; echo file > dir; echo '{}' > new.json; chmod 600 same
         ln -s a link; mkdir hollow",
    );
    let expected = [
        "M  a",
        "M  b",
        "M  big",
        "A  dir",
        "D  dir/x",
        "D  gone",
        "M  log",
        "A  moved/x",
        "A  new.json",
        "D  turns",
        "A  turns/in",
        "M  typed",
    ];
    shown.requests(&[]);
    assert_eq!(listed(ramet.run("push app/try --dry-run")), expected);
    assert_eq!(shown.writes(), [""; 0]);
    let pushed = ramet.run("push app/try");
    pushed.says(0, &["left out hollow: it is an empty folder", "left out link"]);
    assert_eq!(listed(pushed), expected);
    assert!(shown.curl("-I", "new.json").contains("application/json"));
    let typed = shown.curl("-I", "typed");
    assert!(typed.contains("text/x-log") && typed.contains("owner: ann"), "{typed}");

    ramet.ok("gc");
    ramet.kill();
    ramet.serve("");
    assert_eq!(shown.objects(), shown.files("try"));
    assert_eq!([shown.files("before"), shown.files("main")], [before.clone(), before]);
    ramet.ok("verify");
    assert!(ramet.ok("push app/try").contains("nothing to push"));
    assert!(ramet.ok("pull app/try").contains("up to date"));

    // The old bytes go with the last ref that needs them.
    ramet.ok("pull app");
    assert_eq!(shown.files("main"), shown.files("try"));
    let stored = || ramet.json("list")[0]["stored_bytes"].as_u64().unwrap();
    assert!(stored() > 20 << 20);
    ramet.ok("delete app/try app/before");
    ramet.ok("gc --drop-auto");
    assert!(stored() < 8 << 20, "{}", stored());
    assert_eq!(shown.objects(), shown.files("main"));
}

#[test]
fn a_file_in_the_place_of_a_marked_folder_is_left_out_and_outlives_a_pull() {
    let shown = Shown::new("echo a > a");
    let ramet = &shown.ramet;
    shown.curl("-X PUT -d ''", "marked/");
    ramet.ok("pull app");
    shown.sh("main", "rmdir marked; echo ours | tee marked new");
    let pushed = ramet.run("push app/main");
    pushed.says(0, &["left out marked: a marker makes it a folder"]);
    assert_eq!(listed(pushed), ["A  new"]);
    ramet.ok("pull app");
    assert_eq!(shown.sh("main", "cat marked"), "ours\n");
}

#[test]
fn a_conflict_writes_nothing() {
    let shown = Shown::new(SEED);
    shown.sh("main", "echo ours | tee a new innocent; rm gone; mv log renamed");
    for key in ["a", "new", "gone"] {
        shown.put(key, "theirs");
    }
    shown.bucket.s5cmd(&format!("rm {URL}/log"));
    for command in ["push app/main --dry-run", "push app/main"] {
        let words =
            ["4 conflicts, and nothing has changed", "  new: ", "  renamed: holds", "--prefer"];
        shown.ramet.fails(command).says(3, &words);
    }
    assert_eq!(shown.writes(), [""; 0]);
    shown.sh("main", "rm renamed");
    shown.ramet.ok("pull app --prefer local");
    shown.ramet.ok("push app/main");
    assert_eq!(shown.get("a"), "ours\n");
    assert_eq!(shown.objects(), shown.files("main"));
}

#[test]
fn a_write_that_comes_after_the_last_check_is_not_overwritten() {
    let shown = Shown::new(SEED);
    let cases = [
        ("a", "echo ours > a", "put /team/data/a "),
        ("new", "echo ours > new", "put /team/data/new "),
        ("big", "echo ours >> big", "post /team/data/big?uploadid="),
    ];
    for (key, change, last_request) in cases {
        shown.ramet.ok(format!("branch app {key}"));
        shown.sh(key, change);
        let ((arrived, has_arrived), (go, may_go)) = (mpsc::channel(), mpsc::channel::<()>());
        shown.bucket.proxy.set_rule(move |request| {
            if request.starts_with(last_request) && arrived.send(()).is_ok() {
                let _ = may_go.recv();
            }
            Fate::Pass
        });
        let mut push = shown.ramet.command(format!("push app/{key}"));
        let push = std::thread::spawn(move || Outcome::of(&mut push));
        has_arrived.recv_timeout(super::DEADLINE).unwrap();
        shown.put(key, "theirs");
        drop(go);
        push.join().unwrap().says(3, &["changed here and in the bucket"]);
        assert_eq!(shown.get(key), "theirs");
    }
}

#[test]
fn a_push_that_loses_replies_or_stops_half_way_can_be_finished() {
    let shown = Shown::new(SEED);
    let ramet = &shown.ramet;
    ramet.ok("checkpoint app before");
    shown.sh("main", "echo more | tee -a a b new; mv log renamed");
    ramet.ok("checkpoint app reviewed");
    let mut lost = std::collections::HashSet::new();
    shown.bucket.proxy.set_rule(move |request| {
        let line = request.lines().next().unwrap();
        match line.starts_with("put") {
            true if line.contains("/renamed") => Fate::Answer(403),
            true if lost.insert(line.to_owned()) => Fate::LoseReply,
            _ => Fate::Pass,
        }
    });
    ramet.fails("push app/reviewed").says(1, &["the upstream bucket failed"]);
    assert_eq!([shown.get("log"), shown.get("a")], ["log\n", "a\nmore\n"]);
    ramet.kill();
    ramet.serve("");
    shown.bucket.proxy.set_rule(|_| Fate::Pass);
    assert_eq!(listed(ramet.run("push app/main")), ["D  log", "A  renamed"]);
    assert_eq!(shown.objects(), shown.files("main"));
    assert_eq!(shown.files("before"), shown.seed());
    assert!(ramet.ok("push app/reviewed").contains("nothing to push"));
}

#[test]
fn a_push_that_cannot_keep_the_old_bytes_writes_nothing() {
    let shown = Shown::new(SEED);
    shown.ramet.ok("checkpoint app before");
    shown.sh("main", "rm big");
    shown.ramet.ok("set app quota=8M");
    shown.ramet.fails("push app/main").says(1, &["quota"]);
    assert_eq!(shown.writes(), [""; 0]);
    // With no ref that needs them, nothing is copied.
    shown.ramet.ok("delete app/before");
    assert_eq!(shown.ramet.json("push app/main")["kept_bytes"], 0);
    assert_eq!(shown.objects(), shown.files("main"));
}
