//! A suspended machine moves to another host through a remote.

use crate::lab::{Lab, eventually};

pub fn a_suspended_process_runs_on_after_its_host_is_destroyed(lab: &Lab) {
    let new = lab.another();
    let set = format!("remote set file://{}/remote", new.dir().display());
    lab.create("");
    let secret = lab.start_witness();
    lab.inside("main", "echo kept > /workspace/note");
    lab.ok("vm suspend app/main");
    lab.ok(set.as_str());
    lab.sh(".", "ramet branch app taken; ramet vm start app/taken; ramet sync");
    new.ok(set);
    new.ok("takeover app/taken");
    eventually("a machine ends when its branch is taken", || {
        lab.ok("sync");
        lab.machine("taken")["state"] != "running"
    });
    lab.kill();
    lab.sh(".", "mv store lost");

    new.fails("vm start app/main").says(1, &["belongs to host"]);
    new.ok("branch app/main moved");
    new.ok("vm start app/moved");
    assert_eq!(new.ask_witness("moved"), (secret, 2));
    assert_eq!(new.inside("moved", "cat /workspace/note"), "kept");
    let fetched = new.json("remote show")["fetched_bytes"].as_u64().unwrap();
    assert!(fetched < (192 << 20) / 4, "fetched {fetched} bytes");
}
