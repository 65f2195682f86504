//! Bad input gets its cause and the way out, and changes nothing.

use std::fs;

use ramet_tests::Ramet;
use serde_json::Value;

use crate::posix::empty_volume;

#[test]
fn a_bad_command_names_the_cause_and_changes_nothing() {
    let (ramet, main) = empty_volume();
    ramet.sh(
        &main,
        "echo old > file && ramet checkpoint app v1 && ramet branch app try && echo new > file",
    );
    let state = || {
        (ramet.names("list"), ramet.names("list app --all"), fs::read(main.join("file")).unwrap())
    };
    let before = state();
    let cases: &[(&str, i32, &[&str])] = &[
        ("create My_App", 2, &["My_App", "hint: ", "my-app"]),
        ("create ab", 2, &["hint: "]),
        ("create app", 1, &["app", "hint: "]),
        ("create web --from missing", 1, &["cannot read missing", "hint: "]),
        ("branch app Try_1", 2, &["try-1"]),
        ("branch app auto-1", 2, &["auto-"]),
        ("branch app v1", 1, &["v1", "hint: "]),
        ("branch app web/try", 2, &["one volume"]),
        ("branch app/missing new", 1, &["missing", "hint: "]),
        ("branch missing new", 1, &["missing", "hint: "]),
        ("branch app new --count 0", 2, &["from 1 to"]),
        ("branch app new --ttl 5", 2, &["a number and a unit"]),
        ("checkpoint app try", 1, &["try"]),
        ("checkpoint app/main/dir", 2, &["app/main"]),
        ("rollback app", 2, &["app/main"]),
        ("rollback app/", 2, &["empty component"]),
        ("rollback app/main missing", 1, &["missing"]),
        ("rollback app/main try", 1, &["try"]),
        ("rollback app/v1", 1, &["v1"]),
        ("delete app/ --yes", 2, &["empty component"]),
        ("delete /try", 2, &["empty component"]),
        ("delete app/.. --yes", 1, &[".."]),
        ("log app/a?b", 1, &["a?b"]),
        ("mount app/missing work", 1, &["missing"]),
    ];
    for (command, status, words) in cases {
        ramet.run(*command).says(*status, words);
    }
    ramet.run(["checkpoint", "app", ""]).says(2, &["empty"]);
    ramet.run(["rollback", "app/main", ""]).says(2, &["empty"]);
    assert_eq!(state(), before);
    assert!(!ramet.dir().join("work").exists());
}

#[test]
fn under_json_every_error_is_json_with_a_code() {
    let (ramet, _) = empty_volume();
    let cases = [
        ("log app/missing", "no_ref"),
        ("log missing", "no_volume"),
        ("create app", "name_in_use"),
        ("create App", "bad_name"),
        ("log app/", "bad_request"),
        ("log --no-such-flag", "bad_request"),
    ];
    for (command, code) in cases {
        let outcome = ramet.fails(format!("--json {command}"));
        assert_eq!(
            serde_json::from_str::<Value>(&outcome.stderr).unwrap()["error"]["code"],
            code,
            "{command}"
        );
        assert_eq!(outcome.stdout, "");
    }
}

#[test]
fn damaged_settings_are_named_and_left_alone() {
    let (ramet, _) = empty_volume();
    ramet.sh("", "ramet stop && echo '{' > store/settings.json");
    ramet.run("list").says(1, &["settings.json", "hint: ", "ramet remote set"]);
    assert_eq!(ramet.sh("", "cat store/settings.json && rm store/settings.json"), "{\n");
    assert_eq!(ramet.names("list"), ["app"]);
}

#[test]
fn a_store_of_an_unknown_version_is_refused_and_left_alone() {
    let (ramet, _) = empty_volume();
    ramet.sh("", "ramet stop && sed -i 's/[0-9]*$/99/' store/format");
    let contents =
        || ramet.sh("store", "find . -type f ! -name daemon.log -printf '%p %s %T@\\n' | sort");
    let before = contents();
    ramet.run("list").says(1, &["99", "hint: "]);
    assert_eq!(contents(), before);
}

#[test]
fn a_store_is_not_made_among_other_files() {
    let ramet = Ramet::unstarted();
    ramet.sh("", "mkdir store && touch store/notes");
    ramet.run("list").says(1, &["holds other files", "hint: "]);
    ramet.try_sh("", "RAMET_STORE= ramet list").says(2, &["is empty"]);
    assert_eq!(ramet.sh("", "ls store"), "notes\n");
}

#[test]
fn a_store_that_is_a_file_is_refused() {
    let ramet = Ramet::unstarted();
    fs::write(ramet.store(), "notes").unwrap();
    ramet.run("list").says(1, &["store", "hint: "]);
    assert!(ramet.fails("doctor").stdout.contains("Not a directory"));
}

#[test]
fn without_dev_fuse_only_mounting_fails() {
    let ramet = Ramet::unstarted();
    let script = r#"unshare --map-root-user --mount bash -euc '
        touch null && mount --bind /dev/null null && mount -t tmpfs none /dev
        touch /dev/null && mount --bind null /dev/null
        ramet create app
        ramet doctor || echo "doctor: $?"
        ramet mount app work || echo "mount: $?"
        ramet stop'"#;
    let outcome = ramet.try_sh("", script);
    outcome.says(0, &["/dev/fuse", "hint: "]);
    for expected in ["created app", "FAIL  fuse", "doctor: 1", "mount: 1"] {
        assert!(outcome.stdout.contains(expected), "{outcome:#?}");
    }
    assert!(!ramet.dir().join("work").exists());
}
