//! `checkpoint`, `branch`, `delete`, `list` and `log`.

use std::fs;
use std::io::ErrorKind;

use ramet_tests::eventually;

use crate::posix::empty_volume;

#[test]
fn a_checkpoint_is_frozen_and_read_only() {
    let (ramet, main) = empty_volume();
    fs::write(main.join("file"), "old").unwrap();
    assert_eq!(ramet.ok("checkpoint app v1"), "app/v1\n");
    fs::write(main.join("file"), "new").unwrap();
    assert_eq!(fs::read_to_string(ramet.path("app/v1/file")).unwrap(), "old");
    assert_eq!(
        fs::write(ramet.path("app/v1/file"), "x").unwrap_err().kind(),
        ErrorKind::ReadOnlyFilesystem
    );
}

#[test]
fn a_count_makes_every_branch_or_none() {
    let (ramet, _) = empty_volume();
    ramet.ok("branch app try-3");
    ramet.run("branch app try --count 4").says(1, &["try-3"]);
    assert_eq!(ramet.names("list app"), ["main", "try-3"]);
    assert_eq!(ramet.names("branch app other --count 2"), ["other-1", "other-2"]);
}

#[test]
fn a_branch_goes_when_its_time_is_up() {
    let (ramet, _) = empty_volume();
    ramet.ok("branch app brief --ttl 1s");
    ramet.ok("branch app long --ttl 2h");
    assert!(ramet.ok("list app").contains("in 2h"));
    ramet.restart();
    eventually("the branch expires", || ramet.names("list app") == ["main", "long"]);
    assert!(!ramet.path("app/brief").exists());

    assert_eq!(ramet.ok("set app/long ttl=5d"), "app/long expires in 5d\n");
    ramet.restart();
    assert_eq!(ramet.ok("set app/long"), "app/long expires in 5d\n");
    assert_eq!(ramet.ok("set app/long ttl=none"), "app/long does not expire\n");
    ramet.run("set app/main ttl=1h").says(1, &["app/main cannot expire"]);
    ramet.run("set app ttl=1h").says(2, &["set app/BRANCH"]);
    assert_eq!(ramet.api("POST", "/v1/volumes/app/refs/long/ttl", "").0, 400);
}

#[test]
fn a_retry_with_a_request_id_returns_the_first_result_even_after_a_crash() {
    let (ramet, main) = empty_volume();
    let requests =
        ["checkpoint app --request-id first", "branch app try --count 3 --request-id second"];
    let before = requests.map(|request| ramet.ok(request));
    let refs = ramet.names("list app --all");
    fs::write(main.join("file"), "later").unwrap();
    ramet.kill();
    assert_eq!(requests.map(|request| ramet.ok(request)), before);
    assert_eq!(ramet.names("list app --all"), refs);
    ramet.run("branch app try --count 3 --request-id third").says(1, &["try-1"]);
}

#[test]
fn several_refs_are_deleted_together_or_not_at_all() {
    let (ramet, _) = empty_volume();
    ramet.sh("", "ramet branch app try --count 3 && ramet create web && ramet branch web try");
    ramet.run("delete app/try-1 web/try app/missing").says(1, &["app/missing"]);
    ramet.run("delete app/try-1 web/main").says(1, &["main", "hint: "]);
    assert_eq!(ramet.names("list app").len() + ramet.names("list web").len(), 6);
    ramet.ok("delete app/try-1 app/try-3 app/try-1 web/try");
    assert_eq!(ramet.names("list app"), ["main", "try-2"]);
    assert_eq!(ramet.sh("", "ls store.mnt/web"), "main\n");
}

#[test]
fn a_volume_is_deleted_only_when_that_is_confirmed() {
    let (ramet, main) = empty_volume();
    fs::write(main.join("file"), "precious").unwrap();
    ramet.run("delete app").says(2, &["--yes"]);
    assert_eq!(ramet.try_sh("", "echo n | script -qec 'ramet delete app' /dev/null").status, 1);
    assert!(main.join("file").exists());
    ramet.sh("", "echo y | script -qec 'ramet delete app' /dev/null");
    assert!(ramet.names("list").is_empty() && !main.exists());
    ramet.ok("create app");
    assert!(!main.join("file").exists());
}

#[test]
fn list_filters_ten_thousand_refs() {
    let (ramet, _) = empty_volume();
    ramet.sh("", "ramet branch app try --count 10000 && ramet checkpoint app/try-7 v1");
    assert_eq!(ramet.ok("list app").lines().count(), 1 + 10_002);
    assert_eq!(ramet.names("list app --prefix try-999").len(), 11);
    assert_eq!(ramet.names("list app --checkpoints"), ["v1"]);
    assert_eq!(ramet.names("list app --checkpoints --all").len(), 2);
    assert!(ramet.ok("log app").lines().all(|line| line.chars().count() < 60));
    let cut_short = ramet.try_sh("", "ramet list app | head -1");
    assert_eq!((cut_short.status, cut_short.stderr.as_str()), (141, ""));
}

#[test]
fn log_draws_forks_above_the_checkpoints_that_they_follow() {
    let (ramet, _) = empty_volume();
    ramet.sh(
        "",
        "ramet checkpoint app v1 && ramet branch app/v1 try --count 2 && ramet checkpoint app/try-1 v2 -m $'a\\e[2J\\nb'",
    );
    let log = ramet.ok("log app");
    let drawn: Vec<_> = log.lines().map(|line| line.split(" (").next().unwrap()).collect();
    assert_eq!(drawn, ["@  try-1", "●  v2", "│ @  main", "├─╯", "│ @  try-2", "├─╯", "●  v1"]);
    assert!(log.contains(r"a\u{1b}[2J"), "{log}");
    assert_eq!(ramet.names("log app/try-1"), ["try-1", "v2", "v1"]);
}
