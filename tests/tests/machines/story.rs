//! What machines are for, from end to end.

use std::fs;

use crate::lab::{Lab, debian};

/// Imports numpy once, and then runs each line that it is sent.
const WORKER: &str = r#"
import os, numpy
matrix = numpy.random.rand(50, 50)
while True:
    line = open("/dev/shm/ask").read()
    with open("/dev/shm/answer", "w") as answer:
        print(eval(line), file=answer)
"#;

#[test]
fn four_attempts_fork_from_one_warm_python_process() {
    let lab = Lab::new("--hypervisor qemu");
    lab.ok(format!("vm create app --hypervisor qemu --image {}", debian().display()));
    fs::write(lab.path("app/main/worker.py"), WORKER).unwrap();
    lab.inside("main", "mkfifo /dev/shm/ask /dev/shm/answer; python3 worker.py &");
    let ask = |branch: &str, line: &str| {
        lab.inside(branch, &format!("echo \"{line}\" >/dev/shm/ask; cat /dev/shm/answer"))
    };
    let identify = |branch: &str| ask(branch, "os.getpid(), matrix.sum()");
    let identity = identify("main");

    lab.ok("branch app try --count 4");
    let children = ["try-1", "try-2", "try-3", "try-4"];
    for child in children {
        assert_eq!(identify(child), identity);
        ask(
            child,
            &format!(
                "[open(d + '/{child}.out', 'w').write('{child}') for d in ('/srv', '/workspace')]"
            ),
        );
    }
    let outputs = |branch: &str| lab.inside(branch, "find /srv /workspace -name '*.out'");
    for child in children {
        assert_eq!(outputs(child), format!("/srv/{child}.out\n/workspace/{child}.out"));
    }
    assert_eq!(outputs("main"), "");

    ask("try-2", "matrix.fill(0)");
    lab.ok("rollback app/try-2");
    assert_eq!((identify("try-2"), outputs("try-2")), (identity.clone(), String::new()));

    // Main's guest has only run since the fork, so it gives way.
    lab.ok("promote app/try-3");
    assert_eq!(outputs("main"), "/srv/try-3.out\n/workspace/try-3.out");
    assert_eq!(lab.try_s3("--scope app/main --read-only", "app/try-3.out").ok(), "try-3");
    assert_eq!(lab.s3("app--main--root/srv/try-3.out"), "try-3");

    lab.restart();
    assert_eq!(identify("main"), identity);
    assert_eq!(identify("try-4"), identity);

    // With changes on both sides the files merge, and a machine must be chosen.
    lab.fails("promote app/try-1").says(3, &["--machine"]);
    lab.ok("promote app/try-1 --machine target");
    assert_eq!(identify("main"), identity);
    assert_eq!(outputs("main").lines().count(), 3);
}
