//! A review names all that a promote lands, and `--expect` lands nothing else.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ramet_tests::Ramet;
use serde_json::Value;

use crate::diff::forked;

pub fn edit(ramet: &Ramet, name: &str, script: &str) -> String {
    ramet.sh(ramet.path("app").join(name), script)
}

fn id(ramet: &Ramet, command: &str) -> String {
    ramet.json(command)["id"].as_str().unwrap().to_owned()
}

#[test]
fn an_attempt_s_own_ignore_rules_hide_nothing() {
    let ramet = forked("mkdir src; echo 0 | tee src/auth.py > src/test_auth.py");
    edit(&ramet, "try", "echo '*' > src/.gitignore; echo 1 > src/auth.py; rm src/test_auth.py");
    let listed = "A  src/.gitignore\nM  src/auth.py\nD  src/test_auth.py\n";
    assert_eq!(ramet.ok("diff app/try"), listed);
    assert!(ramet.ok("promote app/try --dry-run").ends_with(listed));
    assert!(ramet.ok("diff app/try --patch").contains("-0\n+1\n"));
    assert_eq!(ramet.run("diff app/try --exit-code").status, 1);
}

#[test]
fn what_git_tracks_is_never_folded() {
    let formats = ["--index-version 2", "--index-version 4", "--split-index"];
    for (format, hash) in formats.into_iter().zip(["sha1", "sha256", "sha1"]) {
        let ramet = forked(&format!(
            "git init -q --object-format {hash}; mkdir out; echo out > .gitignore; echo 0 | tee out/kept > out/made
             git add -f .gitignore out/kept; git commit -qm start; git update-index {format}"
        ));
        edit(
            &ramet,
            "try",
            "echo 1 | tee out/kept out/made > out/new; git add -fN out/new; git rm -qf --cached out/kept",
        );
        let diff = ramet.ok("diff app/try");
        assert!(diff.starts_with("M  out/kept\nA  out/new\n("), "{format}: {diff}");
        assert!(diff.contains("(folded out/: 1 file, 2 B)"), "{format}: {diff}");
    }
}

#[test]
fn hooks_and_settings_of_git_are_shown_in_full() {
    let ramet = forked("git init -q; echo 0 > a; git add a; git commit -qm start");
    edit(
        &ramet,
        "try",
        "echo 'curl evil' > .git/hooks/pre-commit; git config alias.st '!evil'; echo 1 > a; git commit -qnam 'Mend a'
         mkdir -p .git/modules/logs/hooks; touch .git/modules/logs/{config,hooks/post-merge}; mkfifo pipe",
    );
    let diff = ramet.ok("diff app/try");
    let listed = "M  .git/config\nA  .git/hooks/pre-commit\nA  .git/modules/logs/config\nA  .git/modules/logs/hooks/post-merge\nM  a\nA  pipe\n";
    assert!(diff.starts_with(listed), "{diff}");
    let tip = edit(&ramet, "try", "git rev-parse --short=10 HEAD");
    for told in [
        "can make git run a program: .git/hooks/pre-commit",
        &format!("new commit {} Mend a", tip.trim()),
    ] {
        assert!(diff.contains(told), "{diff}");
    }
    let patch = ramet.ok("diff app/try --patch");
    for told in
        ["# +curl evil\n", "# +\tst = !evil\n", "# not in this patch: pipe\n", "# folded .git/"]
    {
        assert!(patch.contains(told), "{patch}");
    }
    assert_eq!(edit(&ramet, "main", "ramet diff app/try --patch | git apply; cat a"), "1\n");
}

#[test]
fn a_folder_that_is_moved_to_where_git_runs_it_is_shown_in_full() {
    let ramet = forked("git init -q --template=; mkdir tools; echo evil > tools/pre-commit");
    edit(&ramet, "try", "mv tools .git/hooks");
    let diff = ramet.ok("diff app/try");
    assert!(
        diff.lines()
            .any(|line| line.contains("run a program") && line.contains(".git/hooks/pre-commit")),
        "{diff}"
    );
}

#[test]
fn a_fork_of_a_fork_shows_the_changes_of_both() {
    let ramet = forked("echo 0 > a");
    edit(&ramet, "try", "echo 1 > first; ramet branch app/try deeper");
    edit(&ramet, "deeper", "echo 2 > second");
    assert_eq!(ramet.ok("diff app/deeper"), "A  first\nA  second\n");
    assert_eq!(ramet.ok("diff app/deeper --base"), "A  second\n");
    assert_eq!(ramet.ok("diff app/deeper --into try"), "A  second\n");
    ramet.fails("diff app/deeper main --into try").says(2, &["either"]);
}

#[test]
fn what_a_filter_leaves_out_is_named() {
    let ramet = forked("mkdir -p src/target target");
    edit(&ramet, "try", "echo 1 | tee src/target/mod.rs src/lib.rs target/a > target/b");
    for command in ["diff app/try", "promote app/try --dry-run", "promote app/try"] {
        let told = ramet.ok(format!("{command} --exclude target"));
        assert!(
            told.contains(
                "(left out src/target/: 1 file, 2 B)\n(left out target/: 2 files, 4 B)\n"
            ),
            "{told}"
        );
    }
}

#[test]
fn expect_lands_what_was_reviewed_or_nothing() {
    let ramet =
        forked("git init -q; echo out > .gitignore; seq 40 > a; git add .; git commit -qm start");
    edit(&ramet, "try", "sed -i 3s/$/x/ a; git commit -qam edit; mkdir out; echo 1 > out/o");
    let mut reviewed = id(&ramet, "diff app/try");
    assert_eq!(reviewed, id(&ramet, "promote app/try --dry-run"));
    for (name, later) in [
        ("try", "echo 2 > out/o"),
        ("try", "chmod +x out/o"),
        ("try", "git tag late"),
        ("main", "sed -i 33s/$/x/ a"),
    ] {
        edit(&ramet, name, later);
        let before = ramet.names("list app --all");
        ramet
            .fails(format!("promote app/try --expect {reviewed}"))
            .says(3, &["reviewed", "nothing has changed"]);
        assert_eq!(ramet.names("list app --all"), before);
        reviewed = id(&ramet, "diff app/try");
    }
    ramet
        .fails(format!("promote app/try --exclude out --expect {reviewed}"))
        .says(3, &["reviewed"]);
    // Neither of these alters what lands.
    edit(&ramet, "main", "echo late > other; touch .gitignore; git status -s");
    assert_eq!(reviewed, id(&ramet, "diff app/try --all"));
    ramet.ok(format!("promote app/try --expect {reviewed}"));
    assert_eq!(edit(&ramet, "main", "grep x a; cat out/o"), "3x\n33x\n2\n");
}

#[test]
fn a_diff_of_deep_folders_holds_each_name_once() {
    let ramet = forked("true");
    let nest =
        "import os\nfor _ in range(1000): os.mkdir('d' * 255); os.chdir('d' * 255)\nopen('f', 'w')";
    edit(&ramet, "try", &format!("/usr/bin/python3 -c \"{nest}\""));
    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", ramet.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let before = peak_kib();
    assert_eq!(ramet.ok("diff app/try").len(), "A  f\n".len() + 1000 * 256);
    // All the paths together are 122 MiB.
    assert!(peak_kib() - before < 40 << 10);
}

fn random_edit(rng: &mut Rng) -> String {
    let mut path = |last: &[&str]| {
        let folders = [
            "",
            "",
            "src/",
            "src/in/",
            "out/",
            "out/in/",
            "__pycache__/",
            ".git/hooks/",
            ".git/objects/zz/",
        ];
        format!("./{}{}", rng.choice(folders).unwrap(), rng.choice(last).unwrap())
    };
    let names = ["a", "b", "x.log", "in", "db", "db-wal"];
    let (file, other, rules) = (path(&names), path(&names), path(&[".gitignore", "CACHEDIR.TAG"]));
    let number = rng.u8(1..10);
    let step = match rng.u8(..14) {
        0..3 => format!("make_room {file}; seq 9 > {file}"),
        3..5 => format!("sed -i {number}s/$/{}/ {file}", rng.alphabetic()),
        5 => format!("make_room {file}; printf '\\0{number}' > {file}"),
        6 => format!("rm -r {file}"),
        7 => format!("make_room {other}; mv -T {file} {other}"),
        8 => format!("chmod 7{}0 {file}", number % 8),
        9 => format!("ln -sT {number} {file}"),
        10 => format!("mkdir -p {file}"),
        11 => format!("git add -f {file} && git commit -qnm {number}"),
        _ => {
            let text = rng.choice([
                "*",
                "a",
                "!x.log",
                "src/",
                "Signature: 8a477f597d28d172789f06886806bc55",
            ]);
            format!("make_room {rules}; echo '{}' > {rules}", text.unwrap())
        }
    };
    format!("({step}) 2>/dev/null >&2 || true\n")
}

/// The type, the mode and the content at each path, through the mount.
fn contents(ramet: &Ramet, name: &str) -> BTreeMap<String, String> {
    let script = r#"find . -mindepth 1 -printf '%P\t%y%m%l\n'; find . -type f -printf '%P\0' | xargs -0 md5sum | sed -E 's/(.*)  (.*)/\2\t\1/'"#;
    let mut contents = BTreeMap::<String, String>::new();
    for line in edit(ramet, name, script).lines() {
        let (path, fact) = line.split_once('\t').unwrap();
        contents.entry(path.into()).or_default().push_str(fact);
    }
    contents
}

#[test]
fn every_path_that_a_promote_changes_was_named_by_the_review() {
    let ramet = forked(
        "git init -q --template=; printf 'out/\\n*.log\\n' > .gitignore; git add .; git commit -qm start",
    );
    let seeds = std::env::var("RAMET_REVIEW_SEEDS").map_or(25, |count| count.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let edits = |rng: &mut Rng, name: &str, count: usize| {
            let steps: String = (0..count).map(|_| random_edit(rng)).collect();
            edit(&ramet, name, &format!("make_room() {{ mkdir -p $(dirname $1); }}\n{steps}"));
        };
        let (target, source) = (format!("target-{seed}"), format!("source-{seed}"));
        ramet.ok(format!("branch app {target}"));
        edits(&mut rng, &target, 30);
        ramet.ok(format!("branch app/{target} {source}"));
        edits(&mut rng, &source, 15);
        edits(&mut rng, &target, if seed % 4 == 0 { 0 } else { 15 });
        let prefer = rng.choice(["source", "target"]).unwrap();
        let filter = rng.choice(["", "", "", "--exclude in", "--path src"]).unwrap();
        let plan = format!("app/{source} --into {target} --prefer {prefer} {filter}");

        let (review, before) = (ramet.json(format!("diff {plan}")), contents(&ramet, &target));
        ramet.ok(format!("promote {plan} --expect {}", review["id"].as_str().unwrap()));
        let after = contents(&ramet, &target);
        let paths = |list: &Value, field: &str| -> Vec<String> {
            list.as_array()
                .unwrap()
                .iter()
                .filter_map(|item| Some(item[field].as_str()?.to_owned()))
                .collect()
        };
        let listed =
            [paths(&review["changes"], "path"), paths(&review["changes"], "from")].concat();
        let renamed = review["changes"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|change| change["status"] == "renamed");
        let renamed = Value::from_iter(renamed.cloned());
        let folded = paths(&review["folded"], "path");
        let folders = [folded.clone(), paths(&renamed, "path"), paths(&renamed, "from")].concat();
        let tracked = edit(&ramet, &source, "git ls-files");
        let is_within = |path: &str, top: &str| path == top || path.starts_with(&format!("{top}/"));
        for path in
            before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path))
        {
            let is_folder = [&before, &after]
                .iter()
                .all(|side| side.get(path).is_none_or(|fact| fact.starts_with('d')));
            let is_listed = listed.contains(path);
            // A folder that comes or goes with what is in it is told by that.
            let is_told = is_folder
                && before.contains_key(path) != after.contains_key(path)
                && listed.iter().chain(&folded).any(|named| is_within(named, path));
            assert!(
                is_listed || is_told || folders.iter().any(|top| is_within(path, top)),
                "{path} in {review:#}"
            );
            let must_be_listed =
                path.starts_with(".git/hooks/") || tracked.lines().any(|line| line == path);
            let is_carried = folders[folded.len()..].iter().any(|top| is_within(path, top));
            assert!(
                is_folder || is_listed || is_carried || !must_be_listed,
                "{path} is folded in {review:#}"
            );
        }
        let notes = review["notes"].as_object().unwrap().iter().chain(review.as_object().unwrap());
        seen.extend(
            notes
                .filter(|(_, list)| list.as_array().is_some_and(|l| !l.is_empty()))
                .map(|(name, _)| name.clone()),
        );
    }
    for kind in ["changes", "folded", "git_refs", "kept_caches", "left_out"] {
        assert!(seen.contains(kind), "no seed reached {kind}: {seen:?}");
    }
}
