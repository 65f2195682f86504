//! Jobs, and a machine as a place to live in.

use serde_json::Value;

use crate::lab::{Lab, eventually};

fn detach(lab: &Lab, flags: &str, script: &str) -> String {
    lab.sh(".", &format!("ramet vm exec app -d {flags} -- sh -ec '{script}'")).trim().into()
}

fn job(lab: &Lab, branch: &str, id: &str) -> Value {
    let jobs = lab.json(format!("vm jobs app/{branch}"));
    jobs.as_array()
        .unwrap()
        .iter()
        .find(|job| job["id"] == id.parse::<u64>().unwrap())
        .unwrap()
        .clone()
}

pub fn a_job_outlives_its_client_and_forks_with_its_machine(lab: &Lab) {
    lab.create("--disk-size 32M");
    assert_eq!(lab.json("vm jobs app"), serde_json::json!([]));
    lab.run("vm logs app 1").says(125, &["is stopped"]);
    let id = detach(
        lab,
        "",
        "setsid sleep 901 & echo began; echo oops >&2; read line; echo got $line; exit 3",
    );
    let terminal = detach(lab, "-t", "stty size; read line; echo typed $line");
    lab.sh(".", &format!("{{ ramet vm logs -f app {id} 2>/dev/null & }} | {{ head -n 1; }} >first & until test -s first; do sleep 0.1; done"));
    lab.run("vm exec app -d -- no-such-program").says(125, &["no-such-program"]);
    lab.run("vm logs app 99").says(125, &["no job 99"]);

    lab.ok("branch app fork");
    lab.restart();
    for (branch, word) in [("fork", "one"), ("main", "two")] {
        assert_eq!(job(lab, branch, &id)["status"], Value::Null);
        let attached = lab.try_sh(".", &format!("echo {word} | ramet vm attach app/{branch} {id}"));
        attached.says(3, &["oops"]);
        assert_eq!(attached.stdout, format!("began\ngot {word}\n"));
    }
    assert_eq!(
        (lab.ok(["vm", "logs", "app", &id]).as_str(), job(lab, "main", &id)["status"].as_u64()),
        ("began\ngot two\n", Some(3))
    );
    let typed = lab.sh(".", &format!("echo it | ramet vm attach app {terminal}"));
    assert_eq!(typed, "24 80\r\nit\r\ntyped it\r\n");

    // A process in a session of its own is still the job's.
    let runs = |name: &str| lab.inside("main", "ps").contains(name);
    assert!(runs("sleep 901"));
    lab.ok(["vm", "kill", "app", &id]);
    let timed = detach(lab, "--timeout 1s", "setsid sleep 902 & sleep 903");
    lab.run([
        "vm",
        "exec",
        "app",
        "--timeout",
        "1s",
        "--",
        "sh",
        "-c",
        "setsid sleep 904 & sleep 905",
    ])
    .says(124, &[]);
    lab.run(["vm", "logs", "-f", "app", &timed]).says(124, &[]);
    eventually("every descendant has ended", || !runs("sleep 90"));

    let loud = detach(lab, "", "head -c 3000000 /dev/zero; echo end");
    lab.ok(["vm", "logs", "-f", "app", &loud]);
    let kept = lab.run(["vm", "logs", "app", &loud]);
    kept.says(0, &["were not kept"]);
    assert!(kept.stdout.ends_with("\0end\n") && (900_000..1_100_000).contains(&kept.stdout.len()));
}

#[test]
fn a_machine_is_a_usual_host_that_rests_when_idle_and_grows_at_its_next_boot() {
    let lab = Lab::new("");
    lab.create("--disk-size 32M");
    let script = "echo $USER $HOME $(ulimit -n); nslookup -type=a $(hostname) | grep -c 'Address: 127.0.0.1$'
        cd /dev/shm; mkdir low up work top; echo layer >low/f; mount -t overlay -o lowerdir=low,upperdir=up,workdir=work o top
        cat top/f; test -c /dev/loop-control; test -c /dev/net/tun";
    assert_eq!(lab.inside("main", script), "root /root 65536\n1\nlayer");

    let secret = lab.start_witness();
    let id = detach(&lab, "", "sleep 900");
    lab.fails("vm set app --disk-size 16M").says(1, &["only grow"]);
    lab.ok("vm set app --memory 256M --cpus 2 --disk-size 128M --idle 1s");
    // Its sibling has no job, and is the measure of how long a rest takes to come.
    lab.sh(".", &format!("ramet branch app free; ramet vm kill app/free {id}"));
    eventually("an idle machine rests", || lab.machine("free")["state"] == "suspended");
    assert_eq!(lab.machine("main")["state"], "running");
    let hardware = "nproc; awk '/MemTotal/ {print ($2 > 196608)}' /proc/meminfo; df -m / | awk 'END {print ($2 > 64)}'";
    assert_eq!(
        (lab.ask_witness("free"), lab.inside("free", hardware).as_str()),
        ((secret, 2), "1\n0\n0")
    );
    lab.sh(".", "ramet vm set app/free --idle never; ramet vm stop app/free");
    assert_eq!(lab.inside("free", hardware), "2\n1\n1");
    lab.inside("free", "echo grown >/file");
    assert_eq!(lab.ok("cat --root-disk app/free/file"), "grown\n");
    lab.check_root_disk("free");

    lab.sh(".", "ramet stop; ramet --store $PWD/store serve --detach --guest-memory 300M; ramet vm start app");
    lab.fails("vm start app/free").says(1, &["256 MiB do not fit", "--guest-memory"]);
    lab.sh(".", "ramet vm suspend app; ramet vm start app/free");
}
