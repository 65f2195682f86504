//! Promotes between branches whose machines run, or are suspended.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::lab::{Lab, eventually};

pub fn a_promote_takes_one_whole_machine_and_a_refused_one_disturbs_none(lab: &Lab) {
    lab.create("--disk-size 64M");
    let secret = lab.start_witness();
    lab.ok("branch app try --count 2");
    lab.inside("try-1", "echo one >/state; echo one >one");
    assert_eq!(lab.ask_witness("try-1"), (secret.clone(), 2));

    let wait = "mkfifo /dev/shm/go; touch /mine; echo ready; cat /dev/shm/go";
    let mut waiting = lab.command(["vm", "exec", "app", "--", "sh", "-ec", wait]);
    let output = lab.dir().join("waiting");
    waiting.stdout(fs::File::create(&output).unwrap()).stderr(Stdio::null());
    let mut waiting = waiting.spawn().unwrap();
    eventually("the command waits", || fs::read(&output).unwrap() == b"ready\n");
    lab.fails("promote app/try-1").says(3, &["both sides changed the machine", "--machine"]);
    let planned = lab.ok("promote app/try-1 --machine source --dry-run");
    assert!(planned.contains("machine has changed") && planned.contains("would be replaced"));
    lab.inside("main", "test ! -e one; echo go >/dev/shm/go");
    assert!(waiting.wait().unwrap().success());

    // The target has no file of its own, so it becomes the source of that instant, and both run on.
    assert_eq!(lab.json("promote app/try-1 --machine source")["memory_dropped"], false);
    for branch in ["main", "try-1"] {
        assert_eq!(lab.machine(branch)["state"], "running");
        assert_eq!(lab.inside(branch, "test ! -e /mine; cat /state one"), "one\none");
        assert_eq!(lab.ask_witness(branch), (secret.clone(), 3));
    }

    // With files from both sides the source's memory does not fit, and its disk has all that its guest wrote.
    lab.inside("try-2", "echo two >/state; echo two >two");
    lab.ok("vm suspend app/try-2");
    lab.inside("main", "echo mine >/state");
    let dry_run = "promote app/try-2 --machine source --dry-run";
    assert!(lab.json(dry_run)["memory_dropped"] == true && lab.ok(dry_run).contains("be stopped"));
    assert_eq!(lab.machine("main")["state"], "running");
    let merged = lab.json("promote app/try-2 --machine source");
    assert!(merged["memory_dropped"] == true && lab.machine("main")["state"] == "stopped");
    assert_eq!(lab.ok("cat app/main/one app/main/two"), "one\ntwo\n");
    assert_eq!(lab.ok("cat --root-disk app/main/state"), "two\n");

    lab.ok(format!("rollback app/main {}", merged["undo"]["name"].as_str().unwrap()));
    assert_eq!(lab.ask_witness("main"), (secret.clone(), 4));
    lab.inside("main", "echo running >/state");
    assert_eq!(lab.ok("cat --root-disk app/main/state"), "running\n");

    lab.ok("promote app/try-2 --replace");
    assert_eq!(lab.inside("main", "cat /state; ls"), "two\ntwo");
    assert_eq!(lab.ask_witness("main"), (secret, 2));
}

pub fn a_promote_of_files_leaves_the_targets_machine_running(lab: &Lab) {
    lab.create("--disk-size 64M");
    let secret = lab.start_witness();
    lab.inside("main", "mkdir src; echo old >src/page; echo old >gone");
    lab.ok("branch app try --count 4");
    let serve = "cd src; cat page; while read _; do cat page; done";
    let mut server = lab.command(["vm", "exec", "app", "--", "sh", "-ec", serve]);
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut pages = BufReader::new(server.stdout.take().unwrap()).lines();
    assert_eq!(pages.next().unwrap().unwrap(), "old");
    let pid = lab.machine("main")["pid"].clone();

    // One guest never ran, one wrote only to its workspace, and one changed a root disk that is not wanted.
    lab.sh(lab.path("app/try-1"), "echo new >src/page; rm gone");
    lab.inside("try-2", "echo two >two");
    lab.inside("try-3", "echo three >three; touch /theirs");
    lab.inside("main", "touch /mine");
    for promote in ["promote app/try-1", "promote app/try-2", "promote app/try-3 --machine target"]
    {
        let planned = lab.json(format!("{promote} --dry-run"));
        let done = lab.json(format!("{promote} --expect {}", planned["id"].as_str().unwrap()));
        assert!(planned["processes_ended"] == false && done["memory_dropped"] == false);
    }
    writeln!(server.stdin.take().unwrap()).unwrap();
    assert_eq!(pages.next().unwrap().unwrap(), "new");
    assert!(server.wait().unwrap().success());
    assert_eq!(lab.machine("main")["pid"], pid);
    assert_eq!(
        lab.inside("main", "test ! -e gone -a ! -e /theirs; cat /mine two three"),
        "two\nthree"
    );

    // A suspended one keeps its memory, and forgets what it had cached.
    lab.ok("vm suspend app");
    lab.sh(lab.path("app/try-1"), "echo newer >src/page");
    assert_eq!(lab.json("promote app/try-1")["memory_dropped"], false);
    assert_eq!(lab.ask_witness("main"), (secret.clone(), 2));
    assert_eq!(lab.inside("main", "cat src/page"), "newer");

    // So does one that has not changed at all, against a fork that has lost its own.
    lab.sh(
        ".",
        "ramet branch app/try-4 cold; ramet vm stop app/cold; touch store.mnt/app/cold/late",
    );
    lab.ok("promote app/cold --into try-4");
    assert_eq!(lab.ask_witness("try-4"), (secret.clone(), 2));
    lab.inside("try-4", "test -e late");

    // The target's machine stays if it is chosen, though only the source's has changed: running, and stopped.
    for (round, asked) in [("running", Some((secret, 3))), ("stopped", None)] {
        lab.ok(format!("branch app/try-4 {round}"));
        lab.inside(round, &format!("touch /theirs {round}"));
        let done = lab.json(format!("promote app/{round} --into try-4 --machine target"));
        assert_eq!(done["processes_ended"], false);
        assert_eq!(asked.is_some().then(|| lab.ask_witness("try-4")), asked);
        lab.inside("try-4", &format!("test -e {round} -a ! -e /theirs"));
        lab.ok("vm stop app/try-4");
    }
    lab.check_root_disk("main");
}
