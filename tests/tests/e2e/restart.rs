//! `restart`. The test with a guest is among those of machines.

use ramet_tests::{Ramet, binary, eventually};
use serde_json::json;

const HOLD: &str = concat!("python3 ", env!("CARGO_MANIFEST_DIR"), "/tests/e2e/restart.py");

fn program(ramet: &Ramet) -> std::path::PathBuf {
    std::fs::read_link(format!("/proc/{}/exe", ramet.pid())).unwrap()
}

#[test]
fn folders_open_files_mappings_and_locks_outlive_a_restart() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app; for name in job shared; do ramet branch app $name; done");
    ramet.sh("", "for at in one two; do ramet mount app/shared $at --shared; done; mkdir new; cp $(command -v ramet) new");
    let (pid, status) = (ramet.pid(), ramet.json("status"));
    ramet.sh("store.mnt/app/main", &format!("{HOLD} app/main mapped"));
    ramet.sh("one", &format!("{HOLD} app/shared {}/two/deep/er/mapped", ramet.dir().display()));
    ramet.sh("", &format!("ramet set app/job ttl=1s; ramet run app/job -- sh -ec 'sleep 1.5; {HOLD} app/job mapped; sleep 12; test -d deep; ramet ls app/job'"));
    ramet.sh("", "new/ramet restart");
    assert_eq!((ramet.pid(), program(&ramet)), (pid, ramet.dir().join("new/ramet")));
    let after = ramet.json("status");
    assert!(["mounts", "api", "s3"].iter().all(|field| after[field] == status[field]), "{after}");
    ramet.sh(
        "",
        "ramet unmount one; test -z \"$(ls one)\"; ramet stop; ! grep -F $PWD /proc/mounts",
    );
}

#[test]
fn the_old_daemon_goes_on_if_the_new_binary_cannot_start() {
    let ramet = Ramet::start();
    ramet
        .sh("", "ramet create app; printf '#!/bin/sh\\nkill -SEGV $$' > crashes; chmod +x crashes");
    let held = std::fs::File::create(ramet.path("app/main/held")).unwrap();
    std::fs::remove_file(ramet.path("app/main/held")).unwrap();
    for (program, why) in
        [("crashes", "SIGSEGV"), ("absent", "No such file"), ("/bin/true", "exit status: 0")]
    {
        let request = json!({"program": ramet.dir().join(program)}).to_string();
        assert_eq!(ramet.api("POST", "/v1/restart", &request).0, 200);
        let failure = &ramet.json("status")["restart_failure"];
        assert!(failure.as_str().unwrap().contains(why), "{failure}");
        held.set_len(7).unwrap();
    }
    ramet.sh("", "cp $(command -v ramet) store.mnt/app/main");
    ramet.try_sh("", "store.mnt/app/main/ramet restart").says(1, &["install it elsewhere"]);
    ramet.ok("restart");
    assert_eq!(program(&ramet), binary().canonicalize().unwrap());
    ramet.ok("stop");
    ramet.fails("restart").says(1, &["no daemon"]);
}

#[test]
fn a_restart_cuts_nothing_off_unless_it_is_forced() {
    let ramet = Ramet::start();
    ramet.ok("create app");
    let script = "mkfifo input; ramet cp - app/main/slow <input & exec 3>input; head -c 1M /dev/zero >&3
        ramet restart 2>&1 3>&- || true; echo end >&3; exec 3>&-; wait $!; ramet cat app/main/slow | tail -c 4";
    let said = ramet.sh("", script);
    assert!(
        said.contains("would cut off PUT /v1/volumes/app/refs/main/file")
            && said.ends_with("end\n"),
        "{said}"
    );

    ramet.sh("", "ramet mount app one --shared; ramet mount app two --shared");
    let held = std::fs::File::create(ramet.dir().join("one/lock")).unwrap();
    held.lock().unwrap();
    let mut waiter = ramet.program("flock").args(["two/lock", "true"]).spawn().unwrap();
    eventually("it waits", || ramet.threads("ramet-parked") == 1);
    ramet.fails("restart").says(1, &["two waits for a bucket or a file lock", "--force"]);
    assert!(waiter.try_wait().unwrap().is_none());
    ramet.ok("restart --force");
    assert_eq!(ramet.try_sh("", "flock -n -E 9 two/lock true").status, 9);
    drop(held);
    waiter.wait().unwrap();
}
