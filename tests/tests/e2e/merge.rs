//! How a promote merges texts, git directories, databases and builds.

use ramet_tests::Ramet;
use serde_json::json;

use crate::diff::forked;
use crate::review::edit;

const REPOSITORY: &str = "git init -qb main; seq 40 > a; git add a; git commit -qm start";

/// Checks the repository of `main` at `folder`, and returns the subjects of all that its refs reach.
fn reachable(ramet: &Ramet, folder: &str) -> String {
    let script = "git fsck --strict --no-dangling 2>&1; git log --all --format=%s | sort | xargs";
    edit(ramet, "main", &format!("cd {folder}; {script}")).trim().to_owned()
}

#[test]
fn texts_merge_line_by_line_and_a_conflict_names_its_lines() {
    let ramet =
        forked("seq 40 | tee a b script > binary; printf '\\0' >> binary; seq 3000000 > large");
    edit(&ramet, "try", "sed -i 3s/$/x/ a b binary large; sed -i 1d b; chmod +x script");
    edit(&ramet, "main", "sed -i 33s/$/y/ a binary large script; sed -i 3,4s/$/y/ b");
    let words = [
        "3 conflicts",
        "b: changed on both sides; lines 2-3 of the source, lines 3-4 of the target",
    ];
    ramet.fails("promote app/try").says(3, &words);
    let diff = ramet.json("diff app/try");
    let lines = json!([{"source": {"first": 2, "count": 2}, "target": {"first": 3, "count": 2}}]);
    assert_eq!(diff["conflicts"][0]["lines"], lines);
    assert_eq!(diff["conflicts"][2], json!({"path": "large", "reason": "both_changed"}));
    let patch = ramet.ok("diff app/try --patch --path a");
    assert!(patch.contains("-3\n+3x\n") && !patch.contains("33"), "{patch}");
    assert!(ramet.ok("promote app/try --prefer target").contains("(merged line by line: a)"));
    assert_eq!(
        edit(&ramet, "main", "grep -h '[xy<]' a b script | xargs; test -x script"),
        "3x 33y 3y 4y 33y\n"
    );
}

#[test]
fn a_commit_lands_in_a_target_that_only_ran_git_status() {
    let ramet = forked(REPOSITORY);
    edit(&ramet, "try", "echo new > b; sed -i 1d a; git add .; git commit -qm try");
    edit(&ramet, "main", "touch a; git status -s");
    assert_eq!(ramet.json("promote app/try")["method"], "merge");
    assert_eq!(
        edit(&ramet, "main", "git status -s; git log --format=%s; git reflog -1 --format=%gs"),
        "try\nstart\ncommit: try\n"
    );
}

#[test]
fn attempts_that_each_commit_and_run_python_all_land() {
    for (packing, flags) in [("true", ""), ("git gc -q --prune=now", "--prefer source")] {
        let ramet = forked(&format!(
            "{REPOSITORY}; echo 'pass' > m.py; git add .; git commit -qm module; {packing}"
        ));
        ramet.ok("branch app other");
        for name in ["try", "other"] {
            let script = format!(
                "echo 1 > {name}; git add .; git commit -qm {name}; git tag -am {name} v1; git branch {name}-topic
                 echo '# {name}' >> m.py; /usr/bin/python3 -m py_compile m.py; git stash -qm {name}; {packing}"
            );
            edit(&ramet, name, &script);
        }
        ramet.ok("promote app/try");
        let told = ramet.ok(format!("promote app/other {flags}"));
        for word in [
            "refs/heads/promoted/other/main",
            "refs/tags/promoted/other/v1",
            "the cache __pycache__/",
        ] {
            assert!(told.contains(word), "{told}");
        }
        let script = "git log --format=%s main | xargs; git log -1 --format=%s promoted/other/main
                      git log -1 --format=%s other-topic; git stash list --format=%gs; git status -s -- try other";
        assert_eq!(
            edit(&ramet, "main", script),
            "try module start\nother\nother\nOn main: try\nOn main: other\n?? other\n"
        );

        // The attempt goes on, and so does the ref that keeps its commits.
        edit(
            &ramet,
            "other",
            &format!("git commit -q --allow-empty -m more; git branch -qD other-topic; {packing}"),
        );
        assert!(ramet.ok("diff app/other").contains(" more)"));
        ramet.ok("promote app/other");
        assert_eq!(
            edit(&ramet, "main", "git branch --format '%(refname:short) %(subject)'"),
            "main try\npromoted/other/main more\ntry-topic try\n"
        );
        assert!(reachable(&ramet, ".").ends_with("module more other start try"));
    }
}

#[test]
fn no_commit_is_lost_however_the_refs_clash() {
    let commit = "git commit -q --allow-empty -m";
    for (theirs, ours, head) in [
        (format!("git checkout -q --detach; {commit} theirs"), format!("{commit} ours"), "ours"),
        (
            format!("git checkout -qb a; {commit} theirs"),
            format!("git checkout -qb a/b; {commit} ours"),
            "ours",
        ),
        (
            format!("git checkout -qb a/b; {commit} theirs"),
            format!("git checkout -qb a; {commit} ours"),
            "ours",
        ),
        (
            format!("git checkout -qb new; {commit} theirs; git branch -qD main"),
            format!("{commit} ours"),
            "ours",
        ),
        (
            format!("git checkout -qb new; {commit} theirs"),
            "git tag t $(git commit-tree -m ours HEAD:)".into(),
            "theirs",
        ),
        (format!("{commit} theirs"), format!("git branch promoted; {commit} ours"), "ours"),
        (
            format!("{commit} theirs"),
            "git commit-tree -p HEAD -m ours HEAD: | tee .git/MERGE_HEAD > .git/refs/heads/o"
                .into(),
            "start",
        ),
    ] {
        let ramet = forked(REPOSITORY);
        edit(&ramet, "try", &theirs);
        edit(&ramet, "main", &ours);
        ramet.ok("promote app/try");
        assert_eq!(reachable(&ramet, "."), "ours start theirs", "{theirs}");
        assert_eq!(
            edit(&ramet, "main", "git status -s; git log -1 --format=%s").trim(),
            head,
            "{theirs}"
        );
    }
}

#[test]
fn a_branch_that_builds_on_the_target_s_moves_it_forward() {
    let ramet = forked(REPOSITORY);
    edit(&ramet, "main", "git commit -q --allow-empty -m ours");
    edit(
        &ramet,
        "try",
        "git pull -q ../main; for n in 1 2 3; do git commit -q --allow-empty -m \"$n $(seq -s ' ' 99)\"; done; git gc -q",
    );
    assert_eq!(ramet.json("diff app/try")["git_refs"][0]["commits"].as_array().unwrap().len(), 3);
    ramet.ok("promote app/try");
    assert_eq!(edit(&ramet, "main", "git branch; git rev-list --count HEAD"), "* main\n5\n");
}

#[test]
fn objects_that_the_target_pruned_and_the_source_uses_come_back() {
    let ramet = forked(&format!("{REPOSITORY}; echo loose | git hash-object -w --stdin"));
    edit(&ramet, "try", "echo loose > b; git add b; git commit -qm theirs");
    edit(&ramet, "main", "git gc -q --prune=now");
    ramet.ok("promote app/try");
    assert_eq!(reachable(&ramet, "."), "start theirs");
}

#[test]
fn a_repository_that_one_side_removed_keeps_the_other_s_commits() {
    let ramet = forked(REPOSITORY);
    edit(&ramet, "try", "rm -rf .git");
    edit(&ramet, "main", "git commit -q --allow-empty -m ours");
    ramet.fails("promote app/try").says(3, &["1 conflict", ".git: a git directory"]);
    ramet.ok("promote app/try --prefer source");
    assert_eq!(reachable(&ramet, "."), "ours start");
}

#[test]
fn a_file_does_not_replace_a_folder_that_holds_new_commits() {
    let ramet = forked(&format!("mkdir old new; touch new/f; cd old; {REPOSITORY}"));
    edit(&ramet, "try", "rm -rf old new; touch old new");
    edit(
        &ramet,
        "main",
        &format!("git -C old commit -q --allow-empty -m ours; cd new; {REPOSITORY}"),
    );
    ramet.ok("promote app/try --prefer source");
    assert_eq!([reachable(&ramet, "old"), reachable(&ramet, "new")], ["ours start", "start"]);
}

#[test]
fn submodules_merge_too() {
    let ramet = forked(&format!(
        "mkdir ../../../lib; (cd ../../../lib; {REPOSITORY}); {REPOSITORY}
         git -c protocol.file.allow=always submodule -q add $PWD/../../../lib deps/lib; git commit -qm lib"
    ));
    for name in ["try", "main"] {
        edit(
            &ramet,
            name,
            &format!(
                "cd deps/lib; touch {name}; git add .; git commit -qm {name}; cd -; git commit -qam {name}"
            ),
        );
    }
    ramet.sh("", "ramet branch app into; ramet branch app/try from; ramet promote app/from --into into --exclude lib --prefer source");
    assert_eq!(
        edit(&ramet, "into", "git -C deps/lib log --all --format=%s | sort | xargs"),
        "main start try\n"
    );
    assert!(ramet.ok("promote app/try").contains("in .git/modules/deps/lib stays"));
    assert_eq!(reachable(&ramet, "deps/lib"), "main start try");
    assert_eq!(reachable(&ramet, "."), "lib main start try");
}

#[test]
fn a_database_merges_with_its_log_or_not_at_all() {
    let ramet = forked("sqlite3 app.db 'pragma journal_mode=wal; create table t(x)'");
    let rows = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 2000) insert into t select randomblob(99) from n";
    edit(&ramet, "try", &format!("sqlite3 app.db '{rows}'"));
    let die_after = |sql: &str| {
        format!(
            "/usr/bin/python3 -c \"import os, sqlite3; d = sqlite3.connect('app.db'); d.execute('{sql}'); d.commit(); os._exit(0)\""
        )
    };
    let rows_of = |name: &str| {
        edit(&ramet, name, "sqlite3 app.db 'pragma integrity_check; select count(*) from t'")
    };
    edit(&ramet, "main", &die_after("insert into t values(1)"));
    ramet.fails("promote app/try").says(3, &["1 conflict", "app.db: a database"]);
    for (flags, expected) in [
        ("source", 2000),
        ("target", 1),
        ("source --path app.db", 2000),
        ("source --exclude *-wal", 2000),
    ] {
        ramet.ok("branch app into");
        ramet.ok("branch app/try from");
        ramet.ok(format!("promote app/from --into into --prefer {flags}"));
        assert_eq!(rows_of("into"), format!("ok\n{expected}\n"), "{flags}");
        ramet.ok("delete app/into app/from");
    }
    // A reader changes nothing, though it leaves files behind.
    assert_eq!(rows_of("main"), "ok\n1\n");
    ramet.ok("branch app writer");
    edit(&ramet, "writer", &die_after("insert into t values(2)"));
    edit(&ramet, "main", &die_after("select * from t"));
    ramet.ok("promote app/writer");
    assert_eq!(rows_of("main"), "ok\n2\n");
}

#[test]
fn a_database_that_is_a_folder_is_one_unit() {
    let ramet = forked("mkdir db; touch db/{CURRENT,LOCK}");
    edit(&ramet, "try", "touch db/1.sst");
    edit(&ramet, "main", "touch db/2.sst");
    ramet.fails("promote app/try").says(3, &["db: a database"]);
    ramet.ok("promote app/try --prefer source");
    assert_eq!(edit(&ramet, "main", "ls db | xargs"), "1.sst CURRENT LOCK\n");
}

#[test]
fn make_gives_the_result_of_a_clean_build_whoever_built_last() {
    let project = r"echo a | tee a.txt > h.txt; printf 'out: mid h.txt; cat $^ > $@\nmid: a.txt h.txt; cat $^ > $@\n' > Makefile";
    let (source, header) = ("echo A > a.txt", "echo H > h.txt");
    for start in ["true", "make -s", "printf 'out\\nmid\\n' > .gitignore; make -s"] {
        let ramet = forked(&format!("{project}; {start}"));
        for (steps, flags, expected) in [
            (vec![("from", source), ("into", "make -sB")], "", "A a a"),
            (vec![("into", header), ("from", "make -sB")], "", "a H H"),
            (vec![("into", header), ("from", source), ("from", "make -s")], "", "A H H"),
            (vec![("from", source), ("into", header), ("into", "make -s")], "", "A H H"),
            (vec![("into", "touch late"), ("from", "make -sB"), ("from", source)], "", "A a a"),
            (
                vec![("from", source), ("into", header), ("from", "make -s"), ("into", "make -s")],
                "--prefer source",
                "A H H",
            ),
            (
                vec![("from", source), ("from", header), ("from", "make -s")],
                "--exclude h.txt",
                "A a a",
            ),
        ] {
            ramet.ok("branch app into");
            ramet.ok("branch app/into from");
            steps.iter().for_each(|(name, script)| drop(edit(&ramet, name, script)));
            ramet.ok(format!("promote app/from --into into {flags}"));
            assert_eq!(
                edit(&ramet, "into", "make -s; xargs < out").trim(),
                expected,
                "{start}: {steps:?}"
            );
            ramet.ok("delete app/into app/from");
        }
    }
}

#[test]
fn four_attempts_edit_commit_and_build_with_cargo_and_three_land() {
    let ramet = Ramet::start();
    ramet.ok("create app");
    let run = |name: &str, script: &str| {
        let script = format!("unset CARGO_TARGET_DIR; {script}");
        ramet.ok(["run", &format!("app/{name}"), "--", "bash", "-ec", &script])
    };
    let program = r#"{ for n in 1 2 3 4; do printf 'const N%s: u8 = 0;\n\n' $n; done; echo 'fn main() { println!("{N1}{N2}{N3}{N4}") }'; } > src/main.rs"#;
    run(
        "main",
        &format!(
            "cargo init -q --name sum; {program}; cargo build -q --offline; git add .; git commit -qm start"
        ),
    );
    ramet.ok("branch app try --count 4");
    for n in 1..=4 {
        run(
            &format!("try-{n}"),
            &format!(
                "sed -i 's/N{n}: u8 = 0/N{n}: u8 = {n}/' src/main.rs; git commit -qam {n}; cargo build -q --offline"
            ),
        );
    }
    for (n, expected) in [(4, "0004\n"), (1, "1004\n"), (3, "1034\n")] {
        ramet.ok(format!("promote app/try-{n}"));
        assert_eq!(run("main", "cargo run -q --offline"), expected);
    }
    assert_eq!(reachable(&ramet, "."), "1 3 4 start");
}
