//! Machines in a volume that has a remote.

use ramet_tests::{Bucket, Fate, Outcome, Proxy};

use crate::lab::{DEADLINE, Lab, eventually};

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
    let (listed, host) = (new.machine("taken"), lab.json("remote show")["host"].clone());
    assert!(listed["state"] == "running" && listed["host"] == host, "{listed}");
    assert!(new.ok("vm list").contains(&format!("running on {}", lab.sh(".", "uname -n").trim())));

    // The guest has this in its cache alone.
    lab.inside("taken", "(until test -e go; do sleep 0.1; done; echo late >/late; rm go) &");
    lab.sh(lab.path("app/taken"), "touch go");
    eventually("the guest has written", || !lab.path("app/taken/go").exists());
    new.ok("takeover app/taken");
    eventually("the old host follows", || lab.run("sync").status == 0);
    let rescue = format!("taken-{}", &host.as_str().unwrap()[..6]);
    assert_eq!([lab, &new].map(|host| host.machine("taken")["state"].clone()), ["stopped"; 2]);
    assert_eq!(lab.ask_witness(&rescue), (secret.clone(), 2));
    assert_eq!(lab.inside(&rescue, "cat /late note"), "late\nkept");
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

#[test]
fn a_suspended_process_wakes_to_the_files_of_a_pull() {
    let (lab, bucket) = (Lab::new("--hypervisor qemu"), Bucket::start(DEADLINE));
    let put = |text: &str| {
        std::fs::write(bucket.home.dir().join("note"), text).unwrap();
        bucket.s5cmd("cp note s3://team/data/note");
    };
    put("old");
    lab.ok("delete app --yes");
    bucket.run(&lab, "create app --from s3://team/data").ok();
    lab.create("");
    let secret = lab.start_witness();
    assert_eq!(lab.inside("main", "cat note"), "old");
    lab.ok("vm suspend app");
    put("newer");
    lab.ok("pull app");
    assert_eq!(lab.ask_witness("main"), (secret, 2));
    assert_eq!(lab.inside("main", "cat note"), "newer");
}

#[test]
fn a_guest_outwaits_a_bucket_that_is_down() {
    let (lab, bucket) = (Lab::new("--hypervisor qemu"), Bucket::start(DEADLINE));
    let set_down = |is_down| {
        bucket.proxy.set_rule(move |_| if is_down { Fate::Answer(403) } else { Fate::Pass })
    };
    lab.create("--disk-size 32M");
    bucket.run(&lab, "remote set s3://team/app").ok();
    lab.ok("set app durability=remote");
    let secret = lab.start_witness();
    lab.sh(".", "ramet checkpoint app start; ramet branch app try");

    set_down(true);
    lab.try_in("main", "echo during >/during").says(125, &["sync the command's writes", "403"]);
    for command in ["checkpoint app", "vm suspend app", "rollback app/main start"] {
        lab.fails(command).says(1, &["the remote failed"]);
    }
    lab.ok("promote app/try --replace --dry-run");
    lab.fails("stop").says(1, &["could not save", "app in the bucket"]);
    lab.start_daemon();
    lab.try_in("main", "true").says(125, &["sync the command's writes"]);

    set_down(false);
    assert_eq!(lab.ask_witness("main"), (secret, 2));
    assert_eq!(lab.inside("main", "touch /after; cat /during"), "during");
    lab.check_root_disk("main");
}

#[test]
fn a_machine_that_cannot_be_fetched_stays_suspended_and_a_crashed_one_is_not_listed_as_running() {
    let (old, bucket) = (Lab::with_stand_in(), Bucket::start(DEADLINE));
    let new = old.another();
    old.create("");
    bucket.run(&old, "remote set s3://team/app").ok();
    let first = old.ok("vm exec app -- note 7");
    old.sh(".", "ramet checkpoint app saved; ramet sync");
    bucket.run(&new, "remote set s3://team/app").ok();
    new.ok("branch app/saved moved");
    bucket.proxy.set_rule(|_| Fate::Answer(403));
    new.sh(".", "ramet stop; rm -r store/cache");
    new.start_daemon();
    new.fails("vm exec app/moved -- note");
    bucket.proxy.set_rule(|_| Fate::Pass);
    let secret = first.split(' ').next().unwrap();
    assert_eq!(new.ok("vm exec app/moved -- note"), format!("{secret} 2 7"));

    assert_eq!(new.machine("main")["state"], "running");
    old.kill();
    old.start_daemon();
    eventually("the other host hears of the crash", || new.machine("main")["state"] == "stopped");
}

#[test]
fn a_machine_whose_branch_loses_its_name_is_kept_with_its_memory() {
    let (slow, bucket) = (Lab::with_stand_in(), Bucket::start(DEADLINE));
    let (quick, direct) = (slow.another(), Proxy::start(bucket.minio.address));
    slow.create("");
    bucket.run(&slow, "remote set s3://team/app").ok();
    slow.ok("sync");
    let mut set = quick.command("remote set s3://team/app");
    Outcome::of(bucket.minio.admit(&mut set, &direct.endpoint)).ok();

    bucket.proxy.set_rule(|_| Fate::Answer(403));
    slow.ok("branch app try");
    let first = slow.ok("vm exec app/try -- note 7");
    quick.sh(".", "ramet branch app try; ramet sync");
    bucket.proxy.set_rule(|_| Fate::Pass);
    eventually("the slow host follows", || slow.run("sync").status == 0);
    let kept = slow.names("vm list app").into_iter().find(|name| name.starts_with("try-")).unwrap();
    assert_eq!(slow.ok(format!("vm exec app/{kept} -- note")), first.replace(" 1 0", " 2 7"));
}
