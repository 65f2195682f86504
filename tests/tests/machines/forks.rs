//! Checkpoints, branches and rollbacks of running machines.

use std::collections::HashSet;
use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::lab::{Lab, eventually};

pub fn forks_and_rollbacks_take_memory_disk_and_workspace_at_one_instant(lab: &Lab) {
    lab.create("--disk-size 64M");
    let secret = lab.start_witness();
    lab.ok("branch app parent");
    lab.ok("vm stop app");

    // Never synced, and changed again after the checkpoint.
    lab.inside("parent", "echo pause >/state; echo pause >state");
    lab.ok("checkpoint app/parent paused");
    lab.inside("parent", "echo later >/state; echo later >state");
    assert_eq!(lab.ask_witness("parent"), (secret.clone(), 2));
    lab.ok("branch app/paused child --count 2");
    assert_eq!(lab.machine("child-1")["state"], "suspended");
    lab.fails("vm start app/paused").says(1, &["read-only", "ramet branch"]);

    assert!(lab.ok("rollback app/parent").contains("paused"));
    assert_eq!(lab.machine("parent")["state"], "running");
    assert_eq!(lab.inside("parent", "cat /state state"), "pause\npause");
    assert_eq!(lab.ask_witness("parent"), (secret.clone(), 2));

    lab.ok("checkpoint app/parent disks --no-memory");
    lab.ok("vm suspend app/parent");
    lab.ok("checkpoint app/parent disks-too --no-memory");
    assert_eq!(lab.machine("parent")["state"], "suspended");
    lab.ok("branch app/disks-too cold");
    assert_eq!(lab.machine("cold")["state"], "stopped");
    assert_eq!(lab.ok("cat --root-disk app/disks/state"), "pause\n");

    no_write_is_lost_or_doubled(lab);

    lab.ok("delete app/parent app/busy app/paused app/disks app/disks-too");
    lab.ok("gc app --drop-auto");
    let mut uuids = HashSet::new();
    for child in ["child-1", "child-2"] {
        let shown =
            lab.inside(child, "cat /proc/sys/kernel/random/uuid; hostname; cat /state state");
        let [uuid, name, "pause", "pause"] = shown.lines().collect::<Vec<_>>()[..] else {
            panic!("{shown}")
        };
        assert!(name == child && uuids.insert(uuid.to_owned()));
        assert_eq!(lab.ask_witness(child), (secret.clone(), 2));
        lab.inside(child, &format!("echo {child} >/state; mkdir /{child}"));
    }
    for (child, other) in [("child-1", "child-2"), ("child-2", "child-1")] {
        lab.check_root_disk(child);
        assert_eq!(
            lab.sh(".", &format!("/sbin/debugfs -R 'cat /state' {child}.img")),
            format!("{child}\n")
        );
        assert!(!lab.ok(format!("ls --root-disk app/{child}")).contains(other));
    }
}

#[test]
fn eight_forks_draw_different_numbers_and_a_guests_clock_keeps_the_hosts_rate() {
    let lab = Lab::new("--hypervisor qemu");
    lab.create("--disk-size 32M");
    lab.sh(".", "ramet vm start app; ramet branch app try --count 8");
    // The guest's uptime, between two instants of the host.
    let uptime = || {
        let (before, shown) = (Instant::now(), lab.inside("main", "cut -d ' ' -f 1 /proc/uptime"));
        (before, shown.parse::<f64>().unwrap(), Instant::now())
    };
    let first = uptime();
    let draw = |number| lab.inside(&format!("try-{number}"), "cat /proc/sys/kernel/random/uuid");
    assert_eq!((1..=8).map(draw).collect::<HashSet<_>>().len(), 8);
    std::thread::sleep(Duration::from_secs(8).saturating_sub(first.2.elapsed()));
    let last = uptime();
    let (least, most) = ((last.0 - first.2).as_secs_f64(), (last.2 - first.0).as_secs_f64());
    let passed = last.1 - first.1;
    assert!((least * 0.998 - 0.02..most * 1.002 + 0.02).contains(&passed), "{passed} of {least}");
}

/// Forks `parent` in the middle of a command that appends to the workspace and the root disk.
fn no_write_is_lost_or_doubled(lab: &Lab) {
    let count = "i=0; until test -e stop; do i=$((i + 1)); echo $i >>log; echo $i >>/log; echo $i; done; touch ended";
    let output = fs::File::create(lab.dir().join("counted")).unwrap();
    let mut command = lab.command(["vm", "exec", "app/parent", "--", "sh", "-c", count]);
    let mut counting = command.stdout(output).stderr(Stdio::null()).spawn().unwrap();
    let read = |branch: &str, name: &str| {
        fs::read_to_string(lab.path(&format!("app/{branch}/{name}"))).unwrap_or_default()
    };
    eventually("the command counts", || read("parent", "log").len() > 20);
    lab.ok("checkpoint app/parent");
    lab.ok("branch app/parent busy");

    for branch in ["parent", "busy"] {
        let before = read(branch, "log").len();
        lab.ok(format!("vm start app/{branch}"));
        eventually("it counts on", || read(branch, "log").len() > before);
        lab.inside(branch, "touch stop; until test -e ended; do sleep 0.1; done; cmp log /log");
        let log = read(branch, "log");
        assert!(
            log.lines().map(|line| line.parse::<usize>().unwrap()).eq(1..=log.lines().count()),
            "{log}"
        );
    }
    assert!(counting.wait().unwrap().success());
    assert_eq!(fs::read_to_string(lab.dir().join("counted")).unwrap(), read("parent", "log"));
}

pub fn a_jailed_machine_is_confined_and_forks(lab: &Lab) {
    lab.create("");
    let secret = lab.start_witness();
    lab.ok("branch app child");
    assert_eq!(lab.ask_witness("child"), (secret, 2));
    let pid = &lab.machine("child")["pid"];
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(status.contains("Uid:\t18958") && status.contains("Seccomp:\t2"), "{status}");
    assert!(!fs::exists(format!("/proc/{pid}/root/etc")).unwrap());

    lab.kill();
    lab.serve("");
    eventually("the next daemon ends the jail", || {
        fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty()
    });
}
