//! The loop of fork, run, review and promote: on real projects, and as docs/agents.md gives it.

use ramet_tests::Ramet;

const GUIDE: &str = include_str!("../../../docs/agents.md");

/// Commits the project in `main`, so that no file is as new as git's index and has to be reread for that.
const COMMIT: &str =
    "git init -q && git add -A && git commit -qm start && sleep 1.1 && git status -s";

/// Prints how many files git rereads, and what it finds changed.
const STATUS: &str =
    r#"GIT_TRACE2_PERF=1 git status -s 2>&1 | grep -o -e 'sum_scan:[0-9]*' -e '^ M.*'"#;

fn run(ramet: &Ramet, name: &str, script: &str) -> String {
    ramet.ok(["run", &format!("app/{name}"), "--", "bash", "-euo", "pipefail", "-c", script])
}

/// Puts `late.txt` into `main` over S3, and returns a script that prints it from there.
fn upload(ramet: &Ramet) -> String {
    let curl = r#"eval "$(ramet env)"; curl -fsS --noproxy '*' --aws-sigv4 "aws:amz:$AWS_REGION:s3" \
        --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD'"#;
    ramet.sh(
        "",
        &format!(r#"echo late > late.txt; {curl} -T late.txt "$AWS_ENDPOINT_URL/app/late.txt""#),
    );
    format!(r#"{curl} "$AWS_ENDPOINT_URL/app/late.txt" "$AWS_ENDPOINT_URL/app/attempt""#)
}

/// The project is the standard library's `textwrap`, with its own tests.
#[test]
fn the_loop_works_on_a_python_project_with_a_venv() {
    let ramet = Ramet::start();
    ramet.ok("create app");
    let set_up = r#"library=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
        cp "$library/textwrap.py" wrap.py; sed 's/from textwrap/from wrap/' "$library/test/test_textwrap.py" > test_wrap.py
        printf '.venv\n__pycache__\n' > .gitignore; /usr/bin/python3 -m venv .venv; .venv/bin/python -m unittest -q"#;
    run(&ramet, "main", &format!("{set_up}\n{COMMIT}"));
    ramet.sh(
        "",
        r#"mkdir -p wheel/extra-1.0.dist-info; cd wheel; echo 'def main(): print("extra")' > extra.py; cd *-info
           printf 'Metadata-Version: 2.1\nName: extra\nVersion: 1.0\n' > METADATA; touch RECORD
           printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL
           printf '[console_scripts]\nextra = extra:main\n' > entry_points.txt
           cd ..; /usr/bin/python3 -m zipfile -c ../extra-1.0-py3-none-any.whl *"#,
    );
    ramet.ok("branch app try --count 4");
    for number in 1..=4 {
        let name = format!("try-{number}");
        assert_eq!(run(&ramet, &name, STATUS), "sum_scan:0\n");
        // Only the third indents by the prefix that it is given.
        let attempt = format!(
            r#"printf '\n_indent = indent\ndef indent(t, p, *a): return _indent(t, p * (1 if {number} == 3 else 2), *a)\n' >> wrap.py
               echo {number} > attempt; .venv/bin/python -m unittest -q 2>/dev/null && echo passed || echo failed"#
        );
        assert_eq!(run(&ramet, &name, &attempt), if number == 3 { "passed\n" } else { "failed\n" });
    }
    let wheel = ramet.dir().join("extra-1.0-py3-none-any.whl");
    run(
        &ramet,
        "try-3",
        &format!(
            ".venv/bin/pip install -q --no-index --disable-pip-version-check {}",
            wheel.display()
        ),
    );
    for other in ["main", "try-1"] {
        assert!(!ramet.path("app").join(other).join(".venv/bin/extra").exists());
    }
    let download = upload(&ramet);
    assert!(ramet.ok("diff app/try-3").starts_with("A  attempt\nM  wrap.py\n("));
    ramet.ok("promote app/try-3");
    assert_eq!(ramet.sh("", &download), "late\n3\n");
    assert_eq!(
        run(&ramet, "main", ".venv/bin/python -m unittest -q && .venv/bin/extra"),
        "extra\n"
    );
}

/// The project is the crate `fastrand`, which this one depends on, with a program that uses it.
#[test]
fn the_loop_works_on_a_rust_project_and_a_fork_compiles_nothing() {
    let ramet = Ramet::start();
    ramet.ok("create app");
    let set_up = r#"cp -r "$(ls -d "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/fastrand-2*/src | tail -1)" src
        printf '[package]\nname = "fastrand"\nedition = "2021"\n[features]\ndefault = ["std"]\nalloc = []\nstd = ["alloc"]\n' > Cargo.toml
        echo 'fn main() { println!("{}", fastrand::u8(0..1)); }' > src/main.rs; echo /target > .gitignore"#;
    let build = "env -u CARGO_TARGET_DIR cargo build --offline --color never 2>&1 | grep -e Compiling -e Finished | awk '{print $1}'";
    assert_eq!(
        run(&ramet, "main", &format!("{set_up}\n{build}\n{COMMIT}")),
        "Compiling\nFinished\n"
    );
    ramet.ok("branch app try --count 4");
    for number in 1..=4 {
        let name = format!("try-{number}");
        assert_eq!(run(&ramet, &name, &format!("{build}; {STATUS}")), "Finished\nsum_scan:0\n");
        let attempt = format!(
            "sed -i 's/0[.][.]1/{number}..={number}/' src/main.rs; {build}; target/debug/fastrand | tee attempt"
        );
        assert_eq!(run(&ramet, &name, &attempt), format!("Compiling\nFinished\n{number}\n"));
    }
    let download = upload(&ramet);
    assert_eq!(ramet.json("promote app/try-2")["method"], "merge");
    assert_eq!(ramet.sh("", &download), "late\n2\n");
    assert_eq!(
        run(&ramet, "main", &format!("{build}; target/debug/fastrand")),
        "Compiling\nFinished\n2\n"
    );
    // Git does reread a file with a new time, so the count above can fail.
    assert_ne!(
        run(&ramet, "main", &format!("touch src/lib.rs; {STATUS} | grep sum_scan")),
        "sum_scan:0\n"
    );
}

#[test]
fn the_scripts_in_the_guide_run() {
    let ramet = Ramet::start();
    let scripts: Vec<&str> =
        GUIDE.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert_eq!(scripts.len(), 2);
    assert!(ramet.sh("", scripts[0]).contains("+def add(a, b): return a + b"));
    assert_eq!(
        ramet.ok("cat calc/main/calc.py calc/main/notes.txt"),
        "def add(a, b): return a + b\nlate\n"
    );
    ramet.sh("", scripts[1]);
    assert_eq!(ramet.ok("cat calc/main/README.md"), "# calc\n");
    assert_eq!(ramet.names("list calc --branches"), ["main"]);
}
