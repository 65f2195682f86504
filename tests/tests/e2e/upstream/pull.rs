//! Taking in what others have changed.

use super::{Shown, URL, listed};

const SEED: &str = "mkdir dir; for name in a b c dir/x; do echo $name > $name; done";

#[test]
fn a_pull_takes_the_buckets_changes_keeps_the_branchs_and_can_be_undone() {
    let shown = Shown::new(SEED);
    let ramet = &shown.ramet;
    shown.sh("main", "cat a; chmod 755 a; echo ours >> b; echo agreed > c");
    shown.put("a", "A\n");
    shown.put("c", "agreed\n");
    shown.put("deep/er/new", "new\n");
    shown.curl("-X PUT -d ''", "marked/");
    shown.curl("-X PUT -d tab", "with%09tab");
    shown.bucket.s5cmd(&format!("rm {URL}/dir/x"));
    let expected = ["M  a", "A  deep/er/new", "D  dir/x", "A  marked/"];
    assert_eq!(listed(ramet.run("pull app --dry-run")), expected);
    assert_eq!(shown.sh("main", "ls"), "a\nb\nc\ndir\n");
    let pulled = ramet.run("pull app");
    pulled.says(0, &[r#"left out "with\ttab": it holds a control character"#]);
    let undo = pulled.stdout.split("a day: ramet ").nth(1).unwrap().to_owned();
    assert_eq!(listed(pulled), expected);
    assert_eq!(
        shown.sh("main", "ls -F; cat a b deep/er/new"),
        "a*\nb\nc\ndeep/\nmarked/\nA\nb\nours\nnew\n"
    );
    assert_eq!(listed(ramet.run("push app/main --dry-run")), ["M  b"]);
    // The old `a` has the size of the new one, and cannot be read any more.
    ramet.restart();
    assert!(ramet.ok("diff app").contains("M  a\n"));
    ramet.ok(undo);
    assert_eq!(shown.sh("main", "ls"), "a\nb\nc\ndir\n");
    assert_eq!(listed(ramet.run("pull app")), expected);
}

#[test]
fn a_conflict_changes_nothing_until_a_side_is_chosen() {
    let shown = Shown::new(SEED);
    let ramet = &shown.ramet;
    shown.sh("main", "echo ours | tee a b way; rm c");
    for key in ["a", "c", "innocent", "way/in"] {
        shown.put(key, "theirs\n");
    }
    shown.bucket.s5cmd(&format!("rm {URL}/b"));
    let before = shown.files("main");
    ramet
        .fails("pull app")
        .says(3, &["4 conflicts", "  b: changed here and", "  way/in: a folder"]);
    ramet.fails("pull app --prefer upstream").says(3, &["1 conflict,", "move aside"]);
    assert_eq!(shown.files("main"), before);
    shown.sh("main", "rm way");
    ramet.ok("branch app ours");
    ramet.ok("pull app --prefer upstream");
    assert_eq!(shown.files("main"), shown.objects());
    assert_eq!(listed(ramet.run("pull app/ours --prefer local")), ["A  innocent", "A  way/in"]);
    assert_eq!(listed(ramet.run("push app/ours")), ["M  a", "A  b", "D  c"]);
}

#[test]
fn a_promote_brings_along_what_was_pushed_or_pulled_and_only_that() {
    let shown = Shown::new(SEED);
    let ramet = &shown.ramet;
    ramet.ok("branch app try");
    shown.sh("main", "echo main > own");
    shown.sh("try", "echo try > a");
    ramet.ok("push app/try");
    shown.put("b", "theirs\n");
    shown.put("c", "theirs\n");
    ramet.ok("pull app/try");
    ramet.ok("promote app/try --exclude c");
    shown.sh("main", "echo main | tee -a a b");
    assert_eq!(listed(ramet.run("push app/main")), ["M  a", "M  b", "A  own"]);
    assert_eq!(
        ["a", "b", "c"].map(|key| shown.get(key)),
        ["try\nmain\n", "theirs\nmain\n", "theirs\n"]
    );
    assert_eq!(listed(ramet.run("pull app")), ["M  c"]);
}
