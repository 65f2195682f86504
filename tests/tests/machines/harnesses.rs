//! Real SDKs, adapters and clients against real guests. Each test runs programs of `harnesses/`.

use std::path::PathBuf;

use ramet_tests::web::{Web, reply};
use ramet_tests::{example, repository};

use crate::lab::{Lab, debian};

/// `PYTHON ENVIRONMENT` is the interpreter of one of those that `tests/run` makes.
fn run(lab: &Lab, script: &str) -> String {
    let (tools, here) = (tools(), repository().join("tests/tests/machines/harnesses"));
    let prelude = format!(
        r#"export PYTHONDONTWRITEBYTECODE=1 NO_PROXY='*' no_proxy='*' TOOLS={tools:?} HERE={here:?} DOCS={docs:?}
           check() {{ $TOOLS/$1/bin/python -m pytest -q -p no:cacheprovider -o asyncio_mode=auto --tb=short "${{@:2}}"; }}"#,
        docs = repository().join("docs"),
    );
    lab.sh(".", &format!("{prelude}\n{script}"))
}

fn tools() -> PathBuf {
    debian().parent().unwrap().into()
}

/// Has followed the manual's three commands. The variables are in `e2b.env`.
fn with_template() -> Lab {
    let lab = Lab::new("");
    std::os::unix::fs::symlink(debian(), lab.dir().join("debian.tar")).unwrap();
    lab.sh(".", &format!("{}\nexport -p | grep E2B_ >e2b.env", example("docs/e2b.md", "sh")));
    lab
}

#[test]
fn three_sdks_of_e2b_work_unchanged() {
    let lab = with_template();
    std::fs::write(lab.dir().join("example.py"), example("docs/e2b.md", "python")).unwrap();
    let shown = run(&lab, ". ./e2b.env; $TOOLS/sdk/bin/python example.py");
    assert!(shown.contains("hello\n") && shown.contains("greet.py"), "{shown}");
    run(
        &lab,
        ". ./e2b.env; $TOOLS/first-sdk/bin/python $HERE/story.py; $TOOLS/sdk/bin/python $HERE/story.py
         ln -s $TOOLS/npm/node_modules .; cp $HERE/story.mjs .; node story.mjs",
    );
    assert_eq!(lab.names("list base"), ["main"]);
}

#[test]
fn a_sandbox_keeps_to_its_key_its_rules_and_its_time() {
    let (lab, web) = (with_template(), Web::start(|_, out| reply(out, "200 OK", b"reached")));
    lab.ok("stop");
    web.serve(&lab, "info");
    run(
        &lab,
        &format!(
            r#"eval "$(ramet env --for e2b)"; WEB_PORT={} check sdk $HERE/test_sandboxes.py"#,
            web.port
        ),
    );
    assert_eq!(web.requests("/pay").len(), 2);
}

#[test]
fn the_suite_of_langchain_passes_through_its_e2b_adapter() {
    let report = run(&with_template(), ". ./e2b.env; check adapters $HERE/test_langchain.py");
    assert!(report.contains("86 passed") && !report.contains("skipped"), "{report}");
}

#[test]
fn the_checks_of_inspect_pass_through_its_e2b_adapter() {
    let report = run(&with_template(), ". ./e2b.env; check adapters $HERE/test_inspect.py");
    assert!(report.contains("44 passed, 6 xfailed"), "{report}");
}

#[test]
fn the_official_mcp_client_drives_the_loop_over_both_transports() {
    let lab = Lab::new("");
    lab.create("--disk-size 32M");
    std::fs::write(lab.dir().join("mcp.json"), example("docs/mcp.md", "json")).unwrap();
    run(
        &lab,
        &format!("{} >agent.env; check sdk $HERE/test_mcp.py", example("docs/mcp.md", "sh").trim()),
    );
}

#[test]
fn the_wheel_runs_best_of_four_in_a_fresh_environment() {
    let (lab, script) = (Lab::new(""), example("docs/python.md", "python"));
    lab.create("--disk-size 32M");
    assert!(script.lines().count() < 20);
    std::fs::write(lab.dir().join("best.py"), script).unwrap();
    let install = "$TOOLS/python/bin/pip wheel -q --no-index --no-deps --no-build-isolation $DOCS/../python
        /usr/bin/python3 -m venv fresh; fresh/bin/pip install -q --no-index ramet-*.whl; ramet vm start app >/dev/null";
    assert_eq!(run(&lab, &format!("{install}; fresh/bin/python best.py")), "echo 42\n\n");
    assert_eq!(lab.names("list app"), ["main"]);
    run(&lab, "PYTHONPATH=$(echo ramet-*.whl) check python $HERE/test_package.py");
}

#[test]
fn the_page_shows_jobs_ports_and_the_root_disk() {
    let lab = Lab::new("");
    lab.create("--disk-size 32M");
    run(&lab, "check python $DOCS/../tests/page/test_machine.py");
}
