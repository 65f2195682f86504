//! Commands in a guest, and a machine's life.

use ramet_tests::for_each_user;

use crate::lab::{Lab, eventually};

pub fn exec_carries_input_output_and_status(lab: &Lab) {
    lab.create("--env KEPT=always");
    assert_eq!(lab.machine("main")["state"], "stopped");
    let first = lab.try_in("main", "echo out; echo err >&2; exit 7");
    first.says(7, &["cold boot", "err"]);
    assert_eq!(first.stdout, "out\n");
    assert_eq!(lab.try_in("main", "kill -TERM $$").status, 143);
    lab.run("vm exec app -- no-such-program").says(127, &["no-such-program"]);
    lab.run("vm exec app -C /nowhere -- true").says(125, &["/nowhere"]);
    let shown = lab.sh(
        ".",
        r#"PASSED=on ramet vm exec app -e PASSED -e 'A=b c' -- sh -c 'echo $KEPT $PASSED $A $PWD'"#,
    );
    assert_eq!(shown, "always on b c /workspace\n");

    // Several times the stream's window, in both directions at once.
    lab.sh(
        ".",
        "head -c 3000000 /dev/urandom >noise; ramet vm exec app -- cat <noise | cmp - noise",
    );
    // Output arrives before the input ends.
    let script = "coproc ramet vm exec app -- cat; echo ping >&${COPROC[1]}; read -r line <&${COPROC[0]}; echo $line; kill $COPROC_PID";
    assert_eq!(lab.sh(".", script), "ping\n");
    assert_eq!(
        lab.ok(["vm", "exec", "app", "-t", "--", "sh", "-c", "test -t 0 && stty size </dev/tty"]),
        "24 80\r\n"
    );

    let runs = |name: &str| lab.inside("main", "ps").contains(name);
    lab.run(["vm", "exec", "app", "--timeout", "1s", "--", "sh", "-c", "sleep 901 & sleep 902"])
        .says(124, &["killed after 1s"]);
    eventually("a timeout ends the whole group", || !runs("sleep 90"));
    assert_eq!(lab.sh(".", "{ ramet vm exec app -- yes flood || true; } | head -n 1"), "flood\n");
    eventually("a client that leaves ends its command", || !runs("yes flood"));

    lab.try_sh(".", "ramet vm exec app -- sh -c 'read line; : >complete; sleep 904' <.")
        .says(125, &["cannot read standard input"]);
    eventually("input that breaks off ends its command", || !runs("sleep 904"));
    lab.inside("main", "test ! -e complete");
    // As under `nohup`.
    lab.sh(".", "ramet vm exec app -- cat 0>/dev/null");

    lab.inside("main", "(while sleep 0.1; do echo chatter; done) & sleep 903 &");
    let secret = lab.start_witness();
    assert_eq!(lab.json("vm suspend app")["state"], "suspended");
    assert_eq!(lab.ask_witness("main"), (secret.clone(), 2));
    assert!(runs("sleep 903") && runs("chatter"));
    lab.restart();
    assert_eq!(lab.ask_witness("main"), (secret, 3));

    lab.fails("vm start --cold app").says(1, &["is running"]);
    lab.ok("vm suspend app");
    lab.check_root_disk("main");
    assert_eq!(lab.sh(".", "sed -n /ERROR/p store/daemon.log"), "");
    assert_eq!(lab.machine("main")["state"], "stopped");
    lab.ok("vm remove app/main");
    lab.run("vm exec app -- true").says(125, &["has no machine", "vm create"]);
}

for_each_user! {
    fn a_machine_with_two_cpus_forks_without_root() {
        let lab = Lab::new("--hypervisor qemu");
        lab.create("--cpus 2");
        let secret = lab.start_witness();
        lab.inside("main", "dd if=/dev/urandom of=big bs=1M count=2; id -u >owner");
        lab.ok("branch app child");
        assert_eq!(lab.ask_witness("child"), (secret, 2));
        let host = lab.sh(lab.path("app/child"), "md5sum big; stat -c %u big; id -u");
        let [sum, owner, user] = host.lines().collect::<Vec<_>>()[..] else { panic!("{host}") };
        assert_eq!(owner, user);
        assert_eq!(lab.inside("child", "echo 3 >/proc/sys/vm/drop_caches; md5sum big; stat -c %u big; nproc"), format!("{sum}\n0\n2"));
    }
}

#[test]
fn a_branch_outlives_its_time_under_a_command() {
    let lab = Lab::new("");
    lab.create("--disk-size 32M");
    lab.ok("branch app brief --ttl 1h");
    let script = "touch began; until test -e end; do sleep 0.1; done; echo done >result";
    let mut job =
        lab.command(["vm", "exec", "app/brief", "--", "sh", "-ec", script]).spawn().unwrap();
    eventually("the command runs", || lab.path("app/brief/began").exists());
    lab.sh(".", "ramet set app/brief ttl=1s; ramet branch app marker --ttl 3s");
    eventually("a later one has expired", || !lab.path("app/marker").exists());
    lab.sh(".", "touch store.mnt/app/brief/end");
    assert!(job.wait().unwrap().success());
    assert_eq!(lab.ok("cat app/brief/result"), "done\n");
    eventually("it expires, with its machine", || lab.names("vm list app") == ["main"]);
}
