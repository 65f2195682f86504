//! `promote`, as a user sees it. The simulator's crate checks the merge against a reference.

use std::fs;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use ramet_tests::Ramet;

use crate::diff::forked;

/// Each file of a ref with its content, through the mount.
fn files(ramet: &Ramet, name: &str) -> String {
    let script = "find . -type f | sort | xargs -r grep -H '' | cut -c3- | xargs";
    ramet.sh(ramet.path("app").join(name), script).trim().to_owned()
}

fn edit(ramet: &Ramet, name: &str, script: &str) {
    ramet.sh(ramet.path("app").join(name), script);
}

fn promote(ramet: &Ramet, arguments: &str) -> String {
    ramet.json(format!("promote {arguments}"))["method"].as_str().unwrap().to_owned()
}

#[test]
fn each_promote_takes_what_changed_since_the_last() {
    let ramet = forked("echo 0 | tee a > b");
    assert_eq!(promote(&ramet, "app/try"), "up_to_date");
    edit(&ramet, "try", "echo 1 | tee a > new");
    assert_eq!(promote(&ramet, "app/try"), "fast_forward");
    assert_eq!(ramet.ok("diff app/try"), "");
    edit(&ramet, "main", "echo main > b");
    for round in 2..5 {
        edit(&ramet, "try", &format!("echo {round} > a; rm -f new"));
        assert_eq!(promote(&ramet, "app/try"), "merge");
    }
    ramet.ok("gc app --drop-auto");
    assert!(ramet.names("list app --all").len() <= 4, "a series of promotes keeps two bases");
    ramet.kill();
    ramet.serve("");
    assert_eq!(files(&ramet, "main"), "a:4 b:main");
    edit(&ramet, "try", "touch a");
    assert_eq!(promote(&ramet, "app/main --into try"), "merge");
    assert_eq!(
        (files(&ramet, "try").as_str(), ramet.ok("diff app/try").as_str()),
        ("a:4 b:main", "")
    );
}

#[test]
fn a_conflict_lists_its_paths_and_changes_nothing() {
    let ramet = forked("mkdir dir; echo 0 | tee both same gone dir/x > fine");
    edit(&ramet, "try", "echo try | tee both gone clash > fine; echo 1 > same; mv dir moved");
    edit(
        &ramet,
        "main",
        "mkdir clash; echo main | tee both clash/x > dir/late; echo 1 > same; rm gone",
    );
    let before = (files(&ramet, "main"), ramet.names("list app --all"));
    for flag in ["", "--dry-run"] {
        let words = [
            "4 conflicts",
            "both: changed on both",
            "clash: a folder",
            "dir: moved",
            "gone: ",
            "--prefer",
        ];
        ramet.fails(format!("promote app/try {flag}")).says(3, &words);
    }
    let (status, answer) = ramet.api("POST", "/v1/volumes/app/refs/try/promote", "");
    let line = serde_json::json!({"first": 1, "count": 1});
    let lines = serde_json::json!([{"source": line, "target": line}]);
    let first = serde_json::json!({"path": "both", "reason": "both_changed", "lines": lines});
    assert_eq!((status, &answer["error"]["details"]["conflicts"][0]), (409, &first));
    let preview = ramet.ok("promote app/try --dry-run --prefer target");
    assert!(preview.ends_with("M  fine\nR  dir/x -> moved/x\n"), "{preview}");
    assert_eq!((files(&ramet, "main"), ramet.names("list app --all")), before);

    for (flag, expected) in [
        ("--prefer source", "both:try clash:try dir/late:main fine:try gone:try moved/x:0 same:1"),
        ("--prefer target", "both:main clash/x:main dir/late:main fine:try moved/x:0 same:1"),
        ("--replace", "both:try clash:try fine:try gone:try moved/x:0 same:1"),
    ] {
        let done = ramet.json(format!("promote app/try {flag}"));
        assert_eq!(files(&ramet, "main"), expected, "{flag}");
        ramet.ok(["rollback", "app/main", done["undo"]["name"].as_str().unwrap()]);
        assert_eq!(files(&ramet, "main"), before.0);
    }
}

#[test]
fn what_a_partial_promote_leaves_is_there_for_the_next() {
    let ramet = forked("mkdir src; echo 0 | tee src/a > b");
    edit(&ramet, "try", "echo 1 | tee src/a src/a.pyc > b");
    ramet.ok("promote app/try --path src --exclude *.pyc");
    assert_eq!(files(&ramet, "main"), "b:0 src/a:1");
    assert_eq!(ramet.ok("diff app/try"), "M  b\nA  src/a.pyc\n");
    assert_eq!(promote(&ramet, "app/try --path nothing"), "up_to_date");
    assert!(ramet.ok("promote app/try --path nothing").contains("among the chosen paths"));
    edit(&ramet, "try", "echo 2 > src/a");
    ramet.ok("promote app/try");
    assert_eq!(files(&ramet, "main"), "b:1 src/a:2 src/a.pyc:1");
}

#[test]
fn the_reviewed_checkpoint_is_promoted_and_not_what_came_after() {
    let ramet = forked("echo 0 > a");
    edit(&ramet, "try", "echo reviewed > a; ramet checkpoint app/try first; echo later > a");
    ramet.ok("promote app/first");
    assert_eq!(files(&ramet, "main"), "a:reviewed");
    assert_eq!(promote(&ramet, "app/first"), "up_to_date");
    ramet.ok("delete app/first");
    ramet.ok("checkpoint app/try second");
    ramet.ok("delete app/try");
    ramet.ok("gc app --drop-auto");
    ramet.ok("promote app/second");
    assert_eq!(files(&ramet, "main"), "a:later");
}

#[test]
fn a_fork_of_a_deleted_fork_brings_the_changes_of_both() {
    let ramet = forked("echo 0 | tee a b > c");
    edit(&ramet, "try", "echo child > a; ramet branch app/try deeper");
    edit(&ramet, "deeper", "rm b; ramet branch app/deeper deepest");
    edit(&ramet, "main", "echo main > c");
    ramet.ok("delete app/try app/deeper");
    ramet.ok("gc app --drop-auto");
    ramet.ok("promote app/deepest");
    assert_eq!(files(&ramet, "main"), "a:child c:main");
}

#[test]
fn a_fork_that_starts_over_from_an_old_checkpoint_removes_nothing_newer() {
    let ramet = forked("echo 0 > a; ramet checkpoint app start; echo main > newer");
    edit(&ramet, "try", "ramet rollback app/try start; echo try > a");
    assert_eq!(ramet.ok("diff app/try"), "M  a\n");
    ramet.ok("promote app/try");
    assert_eq!(files(&ramet, "main"), "a:try newer:main");
}

#[test]
fn a_promote_into_a_sibling_leaves_the_base_with_main_alone() {
    let ramet = forked("echo 0 > a");
    edit(&ramet, "try", "echo 1 | tee a > brief; ramet promote app/try; ramet branch app other");
    edit(&ramet, "try", "echo 2 > a; rm brief; ramet promote app/try --into other");
    ramet.ok("gc app --drop-auto");
    ramet.ok("promote app/try");
    assert_eq!(files(&ramet, "main"), "a:2");
}

#[test]
fn a_write_that_lands_during_promotes_is_never_lost() {
    let ramet = forked("mkdir uploads; touch log");
    let (main, is_done) = (ramet.path("app/main"), AtomicBool::new(false));
    let written = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut log = fs::OpenOptions::new().append(true).open(main.join("log")).unwrap();
            let numbers = (0..).take_while(|_| !is_done.load(Ordering::Relaxed));
            let write = |number: &usize| {
                log.write_all(b"x").unwrap();
                fs::write(main.join(format!("uploads/{number}")), "x").unwrap();
            };
            numbers.inspect(write).count()
        });
        let rounds = "for n in $(seq 20); do touch uploads/try-$n; ramet promote app/try; done";
        let outcome = ramet.try_sh(ramet.path("app/try"), rounds);
        is_done.store(true, Ordering::Relaxed);
        outcome.ok();
        writer.join().unwrap()
    });
    ramet.restart();
    assert_eq!(fs::read(main.join("log")).unwrap().len(), written);
    assert_eq!(fs::read_dir(main.join("uploads")).unwrap().count(), written + 20);
}

#[test]
fn a_promote_that_cannot_work_says_why() {
    let ramet = forked("touch a; ramet checkpoint app start");
    ramet.fails("promote app").says(2, &["app/main"]);
    ramet.fails("promote app/main").says(1, &["itself", "--into"]);
    ramet.fails("promote app/try --into start").says(1, &["checkpoint"]);
    ramet.fails("promote app/try --into other/main").says(2, &["one volume"]);
    ramet.fails("promote app/try --path ../a").says(2, &["`..`"]);
}
