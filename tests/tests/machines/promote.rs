//! Promotes between branches whose machines run, or are suspended.

use std::fs;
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
    assert!(lab.ok("promote app/try-1 --machine source --dry-run").contains("machine has changed"));
    lab.inside("main", "test ! -e one; echo go >/dev/shm/go");
    assert!(waiting.wait().unwrap().success());

    // The target has no file of its own, so it becomes the source of that instant, and both run on.
    assert_eq!(lab.json("promote app/try-1 --machine source")["memory_dropped"], false);
    for branch in ["main", "try-1"] {
        assert_eq!(lab.machine(branch)["state"], "running");
        assert_eq!(lab.inside(branch, "test ! -e /mine; cat /state one"), "one\none");
        assert_eq!(lab.ask_witness(branch), (secret.clone(), 3));
    }

    // With files from both sides no memory fits, and the disk that wins has all that its guest wrote.
    lab.inside("try-2", "echo two >/state; echo two >two");
    lab.ok("vm suspend app/try-2");
    lab.inside("main", "echo unsynced >/state");
    let merged = lab.json("promote app/try-2 --machine target");
    assert!(merged["memory_dropped"] == true && lab.machine("main")["state"] == "stopped");
    assert_eq!(lab.ok("cat app/main/one app/main/two"), "one\ntwo\n");
    assert_eq!(lab.ok("cat --root-disk app/main/state app/try-2/state"), "unsynced\ntwo\n");

    lab.ok(format!("rollback app/main {}", merged["undo"]["name"].as_str().unwrap()));
    assert_eq!(lab.ask_witness("main"), (secret.clone(), 4));
    lab.inside("main", "echo running >/state");
    assert_eq!(lab.ok("cat --root-disk app/main/state"), "running\n");

    lab.ok("promote app/try-2 --replace");
    assert_eq!(lab.inside("main", "cat /state; ls"), "two\ntwo");
    assert_eq!(lab.ask_witness("main"), (secret, 2));
}
