//! `run`: the fixed path, and what passes through.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use ramet_tests::{eventually, for_each_user};
use rustix::process::{Pid, Signal, kill_process};

use crate::diff::forked;

for_each_user! {
    fn every_fork_is_at_the_same_path_and_only_for_its_command() {
        let ramet = forked("echo main > who; ramet checkpoint app start");
        let script = r#"mkdir taken; touch taken/hidden; ls / > root
            ramet run app/try -- sh -c 'pwd -P; echo $RAMET_REF > /workspace/who; test $(id -u) = $0' $(id -u)
            ramet run app -- cat /workspace/who; ramet run app/try -- ramet run app/try --at /usr/not/there -- cat who
            ramet run app/try --at taken -- ls "$PWD/taken"; ls taken; ls / | diff - root; test ! -e /usr/not"#;
        // Root could make the directory, and would.
        let script = if rustix::process::geteuid().is_root() { &script.replace("/usr/not", "/not") } else { script };
        assert_eq!(ramet.sh("", script), "/workspace\nmain\napp/try\nwho\nhidden\n");
        ramet.fails("run app/start -- touch new").says(1, &["Read-only"]);
    }

    fn a_job_that_outlives_the_daemon_starts_the_next_one_outside() {
        let ramet = forked("echo main > who");
        let job = "cd /; ramet stop; ramet checkpoint app/try late; ! ramet serve --detach";
        ramet.run(["run", "app/try", "--", "sh", "-ec", job]).says(0, &["inside `ramet run`"]);
        assert_eq!(std::fs::read_to_string(ramet.path("app/late/who")).unwrap(), "main\n");
        // It has not inherited the signals that `run` blocks.
        ramet.signal(Signal::TERM);
    }

    fn a_lock_taken_on_the_mount_holds_in_run() {
        let ramet = forked("touch lock");
        let outcome = ramet.try_sh(ramet.path("app/try"), "flock lock ramet run app/try -- flock -n -E 9 lock true");
        assert_eq!(outcome.status, 9, "{outcome:?}");
    }
}

#[test]
fn the_exit_status_is_the_commands_or_says_why_it_did_not_run() {
    let ramet = forked("touch plain");
    assert_eq!(ramet.run(["run", "app/try", "--", "sh", "-c", "exit 42"]).status, 42);
    ramet.fails("run app/none -- true").says(125, &["no branch or checkpoint none"]);
    ramet.fails("run app/try --at / -- true").says(125, &["--at"]);
    ramet.fails("run app/try -- ./plain").says(126, &["./plain"]);
    ramet.fails("run app/try -- no-such-program").says(127, &["no-such-program"]);
    assert!(ramet.ok("run --help").contains("no security boundary"));
    ramet.ok("unmount store.mnt");
    ramet.fails("run app/try -- true").says(125, &["ramet mount --all"]);
    ramet.ok("mount app/try own");
    assert_eq!(ramet.ok("run app/try -- ls"), "plain\n");
}

#[test]
fn signals_reach_the_command_and_end_run_as_they_end_it() {
    let ramet = forked("true");
    let signalled = |script: &str, signal| {
        let mut command = ramet.command(["run", "app/try", "--", "bash", "-c", script]);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut pid = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut pid).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        let status = child.wait().unwrap();
        let stat = format!("/proc/{}/stat", pid.trim());
        eventually("the command ends", || {
            !std::fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z"))
        });
        status
    };
    let trapping = "trap 'exit 7' TERM; echo $$; while sleep 0.05; do :; done";
    assert_eq!(signalled(trapping, Signal::TERM).code(), Some(7));
    for signal in [Signal::TERM, Signal::KILL] {
        assert_eq!(signalled("echo $$; exec sleep 100", signal).signal(), Some(signal.as_raw()));
    }
}

#[test]
fn the_command_has_the_terminal_and_gets_one_ctrl_c() {
    let ramet = forked(
        r#"echo 'import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [2])
print("ready", os.isatty(0), os.tcgetpgrp(0) == os.getpgrp(), flush=True)
signal.sigwait([2])
os._exit(6 if signal.sigtimedwait([2], 0.3) else 5)' > wait.py"#,
    );
    let script = r#"/usr/bin/python3 - <<'END'
import os, pty
pid, terminal = pty.fork()
if pid == 0:
    os.execvp("ramet", ["ramet", "run", "app/try", "--", "/usr/bin/python3", "wait.py"])
print(open(terminal, closefd=False).readline().strip())
os.write(terminal, b"\x03")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
END"#;
    assert_eq!(ramet.sh("", script), "ready True True\n5\n");
}

#[test]
fn a_daemon_that_died_under_a_job_fails_it_though_another_runs() {
    let ramet = forked("true");
    let job = format!("cd /; kill -KILL {}; until ramet list; do sleep 0.1; done", ramet.pid());
    ramet.run(["run", "app/try", "--", "sh", "-ec", &job]).says(125, &["the daemon died"]);
}

#[test]
fn a_branch_expires_only_after_its_job_and_says_so() {
    let ramet = forked("true");
    let job = "ramet set app/try ttl=1s; ramet branch app marker --ttl 2s
               while ramet ls app/marker 2>/dev/null; do sleep 0.1; done; echo done >result";
    ramet.ok(["run", "app/try", "--", "sh", "-ec", job]);
    assert_eq!(ramet.ok("cat app/try/result"), "done\n");
    eventually("its expiry is logged", || {
        let log = std::fs::read_to_string(ramet.store().join("daemon.log")).unwrap();
        log.contains("app/try has expired")
    });
    assert_eq!(ramet.names("list app"), ["main"]);
}
