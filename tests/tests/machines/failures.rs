//! Crashes of the daemon, the hypervisor and the guest, and saves that fail.

use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use crate::lab::{Lab, eventually};

pub fn failures_lose_nothing_that_was_synced(lab: &Lab) {
    lab.create("--disk-size 64M");
    let secret = lab.start_witness();
    lab.ok("checkpoint app base");
    let saved_at = Instant::now();
    a_full_quota_costs_neither_memory_nor_unsynced_writes(lab);
    a_running_guest_keeps_no_deleted_file_from_gc(lab);
    a_checkpoint_that_is_cut_short_is_whole_or_absent(lab, &secret);
    another_hypervisors_snapshot_is_refused_by_name(lab, &secret);
    a_cold_start_drops_saved_memory(lab);
    a_guest_that_crashes_or_hangs_says_so(lab, &secret);

    // The steps above have used up most of the minute, or all of it.
    std::thread::sleep(Duration::from_secs(60).saturating_sub(saved_at.elapsed()));
    lab.ok("branch app/base doomed");
    a_restored_clock_is_right_within_a_second(lab, "doomed");

    lab.inside("doomed", "echo disk >/kept; echo workspace >kept");
    lab.kill();
    lab.serve("");
    assert_eq!(lab.machine("doomed")["state"], "stopped");
    let again = lab.try_in("doomed", "cat /kept kept; test ! -e /dev/shm/ask");
    again.says(0, &["cold boot"]);
    assert_eq!(again.stdout, "disk\nworkspace\n");
    lab.check_root_disk("doomed");
}

pub fn a_save_that_fails_halfway_leaves_the_next_one_whole(lab: &Lab) {
    lab.start_anew_on_a_disk_of("400M");
    lab.create("--disk-size 32M");
    lab.sh(".", "ramet vm start app; ramet checkpoint app");
    let sum = lab.inside(
        "main",
        "dd if=/dev/urandom of=/dev/shm/noise bs=1M count=32; md5sum /dev/shm/noise",
    );
    // Room for some of the new pages, and not for all.
    lab.sh(".", "ramet gc; cat /dev/zero >store/squatter || truncate -s -12M store/squatter");
    lab.fails("checkpoint app failed");
    lab.sh(".", "rm store/squatter");
    assert!(!lab.names("list app").contains(&"failed".to_owned()));
    lab.ok("branch app second");
    for branch in ["main", "second"] {
        assert_eq!(lab.inside(branch, "md5sum /dev/shm/noise"), sum);
    }
}

#[test]
fn a_volume_that_cannot_be_opened_hides_no_other_machine() {
    let lab = Lab::new("");
    lab.create("--disk-size 32M");
    lab.ok("create bad");
    lab.ok("stop");
    lab.sh(".", "find store/volumes/bad.* -type f -exec shred -n 1 -x {} +");
    lab.serve("");
    let listed = lab.run("vm list");
    listed.says(0, &["the machines of bad are left out"]);
    assert!(listed.stdout.contains("app/main"));
    lab.fails("vm list bad");
}

fn a_restored_clock_is_right_within_a_second(lab: &Lab, branch: &str) {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    // The first command waits for the restore, so the second bounds the clock more closely.
    for _ in 0..2 {
        let (before, shown, after) = (now(), lab.inside(branch, "adjtimex"), now());
        let field = |name: &str| -> f64 {
            shown.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
        };
        let time = field("tv_sec:") + field("tv_usec:") / 1e6;
        assert!((before - 1.0..after + 1.0).contains(&time), "{time} is not in {before}..{after}");
    }
}

fn a_full_quota_costs_neither_memory_nor_unsynced_writes(lab: &Lab) {
    let sum = lab.inside(
        "main",
        "dd if=/dev/urandom of=/dev/shm/noise bs=1M count=12; md5sum /dev/shm/noise
         (until test -e go; do sleep 0.1; done; echo late >/late; rm go) &",
    );
    lab.sh(lab.path("app/main"), "touch go");
    eventually("the guest has written", || !lab.path("app/main/go").exists());
    lab.ok("set app quota=1");
    lab.ok("checkpoint app full");
    lab.ok("branch app second");
    lab.restart();
    assert_eq!(lab.inside("main", "md5sum /dev/shm/noise"), sum);
    lab.try_in("main", "echo more >>/late").says(125, &["sync the command's writes", "quota"]);
    lab.ok("set app quota=none");
    assert_eq!(lab.inside("second", "md5sum /dev/shm/noise; touch /well"), sum);
    assert_eq!(lab.ok("cat --root-disk app/full/late"), "late\n");
    lab.ok("delete app/second");
    lab.ok("vm stop app");
}

fn a_running_guest_keeps_no_deleted_file_from_gc(lab: &Lab) {
    lab.ok("branch app/base roomy");
    lab.sh(lab.path("app/roomy"), "head -c 24M /dev/urandom >large");
    lab.ok("vm start app/roomy");
    let stored = || {
        lab.ok("gc app");
        lab.json("set app")["stored_bytes"].as_u64().unwrap()
    };
    let before = stored();
    lab.sh(lab.path("app/roomy"), "rm large");
    eventually("the space is free", || stored() + (20 << 20) < before);
    assert_eq!(lab.ask_witness("roomy").1, 2);
    lab.ok("delete app/roomy");
}

fn a_checkpoint_that_is_cut_short_is_whole_or_absent(lab: &Lab, secret: &str) {
    const ROUNDS: u32 = 4;
    let mut whole = Duration::ZERO;
    for round in 0..=ROUNDS {
        let (branch, checkpoint) = (format!("cut-{round}"), format!("at-{round}"));
        lab.ok(format!("branch app/base {branch}"));
        lab.inside(&branch, "echo one >/both; echo one >both; echo one >/dev/shm/both");
        let mut command = lab.command(format!("checkpoint app/{branch} {checkpoint}"));
        let (began, mut taking) =
            (Instant::now(), command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        // The first round measures a whole checkpoint, and the others cut it at even steps.
        if round == 0 {
            assert!(taking.wait().unwrap().success());
            whole = began.elapsed();
        }
        std::thread::sleep(whole * round / (ROUNDS + 1));
        lab.kill();
        let acknowledged = taking.wait().unwrap().success();
        lab.run("serve --detach");

        let mut saved =
            Vec::from_iter((lab.machine(&branch)["state"] == "suspended").then_some(branch));
        if acknowledged || lab.names("list app").contains(&checkpoint) {
            lab.ok(format!("branch app/{checkpoint} from-{round}"));
            saved.push(format!("from-{round}"));
        }
        for branch in saved {
            assert_eq!(lab.inside(&branch, "cat /both both /dev/shm/both"), "one\none\none");
            assert_eq!(lab.ask_witness(&branch), (secret.to_owned(), 2));
            lab.ok(format!("delete app/{branch}"));
        }
    }
}

fn another_hypervisors_snapshot_is_refused_by_name(lab: &Lab, secret: &str) {
    lab.sh(".", r"printf '#!/bin/sh\necho version 99.1.0\n' >other; chmod +x other; ramet branch app/base moved");
    lab.restart_with("RAMET_QEMU=$PWD/other RAMET_FIRECRACKER=$PWD/other");
    lab.try_in("moved", "true").says(125, &["was saved by", "99.1.0", "vm start --cold app/moved"]);
    lab.restart();
    assert_eq!(lab.ask_witness("moved"), (secret.to_owned(), 2));
}

fn a_cold_start_drops_saved_memory(lab: &Lab) {
    lab.ok("branch app/base cold");
    lab.restart_with("RAMET_QEMU=$PWD/other RAMET_FIRECRACKER=$PWD/other");
    lab.fails("vm start --cold app/cold");
    lab.restart();
    assert_eq!(lab.machine("cold")["state"], "suspended");
    assert!(lab.ok("vm start --cold app/cold").contains("cold boot"));
    lab.inside("cold", "test ! -e /dev/shm/ask");
    lab.ok("delete app/cold");
}

fn a_guest_that_crashes_or_hangs_says_so(lab: &Lab, secret: &str) {
    lab.ok("branch app/base broken");
    lab.try_in("broken", "echo c >/proc/sysrq-trigger")
        .says(125, &["the guest has ended", "Kernel panic"]);
    lab.ok("rollback app/broken");

    // A host that is slow enough to need more patience needs more here too.
    let seconds = ramet_vmm::link::patience().as_secs() / 3;
    lab.restart_with(&format!("RAMET_GUEST_TIMEOUT={seconds}"));
    lab.inside("broken", "ls; test ! -e news");
    lab.sh(".", &format!("kill -STOP {}", lab.machine("broken")["pid"]));
    lab.s3("-X PUT -H content-type:text/plain -d hello app--broken/news");
    let complaint = format!("does not answer within {seconds} s");
    lab.try_in("broken", "true").says(125, &[&complaint, "vm stop"]);
    assert_eq!(lab.ask_witness("moved"), (secret.to_owned(), 3));
    assert!(lab.ok("vm stop app/broken").contains("without a shutdown"));
    a_guest_that_comes_back_after_a_missed_checkpoint_runs_on(lab, "moved", &complaint);
    lab.restart();
}

/// The agent finds the checkpoint's requests to freeze and to thaw waiting together.
fn a_guest_that_comes_back_after_a_missed_checkpoint_runs_on(
    lab: &Lab,
    branch: &str,
    complaint: &str,
) {
    lab.inside(branch, "(until test -e go; do sleep 0.1; done; touch went) &");
    // Slow to sync, so that the freeze ends last.
    lab.inside(branch, "dd if=/dev/zero of=/unsynced bs=1M count=4");
    let pid = &lab.machine(branch)["pid"];
    lab.sh(".", &format!("kill -STOP {pid}"));
    lab.fails(format!("checkpoint app/{branch}")).says(1, &[complaint]);
    lab.sh(lab.path(&format!("app/{branch}")), &format!("kill -CONT {pid}; sleep 1; touch go"));
    eventually("it runs with no command", || lab.path(&format!("app/{branch}/went")).exists());
    lab.ok(format!("vm exec app/{branch} --timeout 1m -- touch late"));
}

#[test]
fn a_stop_names_the_machine_that_it_could_not_save() {
    let lab = Lab::with_stand_in();
    lab.create("");
    lab.ok("branch app hung");
    let stand_in = env!("CARGO_BIN_EXE_stand-in-qemu");
    lab.restart_with(&format!("RAMET_GUEST_TIMEOUT=10 RAMET_QEMU={stand_in}"));
    lab.sh(".", "ramet vm start app; ramet vm start app/hung");
    lab.sh(".", &format!("kill -STOP {}", lab.machine("hung")["pid"]));
    lab.fails("stop").says(1, &["could not save", "the memory of app/hung", "does not answer"]);
    lab.fails("status");
    assert_eq!(
        ["main", "hung"].map(|it| lab.machine(it)["state"].clone()),
        ["suspended", "stopped"]
    );
}

#[test]
fn a_guest_that_answers_but_never_ends_a_sync_fails_its_command() {
    let lab = Lab::with_stand_in();
    lab.create("");
    let stand_in = env!("CARGO_BIN_EXE_stand-in-qemu");
    lab.restart_with(&format!("RAMET_GUEST_TIMEOUT=4 RAMET_QEMU={stand_in}"));
    lab.fails("vm exec app -- stall")
        .says(125, &["has not got on with a sync for 16 s", "vm stop"]);
    lab.ok("vm stop app");
    lab.ok("vm exec app -- true");
}

#[test]
fn a_full_disk_fails_a_save_or_a_stop_and_leaves_the_guest_running() {
    let lab = Lab::with_stand_in();
    lab.start_anew_on_a_disk_of("128M");
    lab.create("");
    let first = lab.ok("vm exec app -- note 7");
    let secret = first.split(' ').next().unwrap();
    lab.try_sh(lab.path("app/main"), "cat /dev/urandom >filler").says(1, &["No space left"]);
    lab.try_sh(".", "cat /dev/zero >store/squatter");
    for command in ["checkpoint app", "vm suspend app"] {
        lab.fails(command).says(1, &["disk is full"]);
    }
    lab.fails("stop").says(1, &["the daemon runs on", "app/main", "make room"]);
    assert_eq!(lab.machine("main")["state"], "running");
    lab.sh(".", "rm store/squatter store.mnt/app/main/filler; ramet gc; ramet stop");
    lab.start_daemon();
    assert_eq!(lab.ok("vm exec app -- note"), format!("{secret} 2 7"));
}

#[test]
fn a_guest_that_writes_and_dies_before_it_has_answered_stays_suspended() {
    let lab = Lab::with_stand_in();
    lab.create("");
    let first = lab.ok("vm exec app -- note 7");
    let stand_in = env!("CARGO_BIN_EXE_stand-in-qemu");
    lab.sh(".", &format!("cp {stand_in} dying"));
    lab.restart_with("RAMET_QEMU=$PWD/dying");
    for start in ["vm start app", "vm start --cold app"] {
        lab.fails(start).says(1, &["as asked"]);
    }
    lab.ok("stop");
    lab.start_daemon();
    assert_eq!(lab.ok("vm exec app -- note"), first.replace(" 1 0", " 2 7"));
}
