//! Guests on hosts that ask each other.

use std::process::Stdio;

use ramet_tests::Team;

use crate::lab::{DEADLINE, Lab, debian, eventually};

#[test]
fn guests_fork_move_and_share_a_tree_across_hosts_as_root() {
    let (mut team, a) = (Team::start(DEADLINE), Lab::new("--hypervisor qemu"));
    let b = a.another();
    a.sh("", "ramet create data; echo 0 | ramet cp - data/main/count");
    a.create(&format!("--image {} --share data/main:/data", debian().display()));
    for host in [&a, &b] {
        host.ok("stop");
        team.join(host);
    }
    let secret = a.start_witness();
    a.ok("sync");
    b.ok("sync");
    assert_eq!(b.ask_witness("main"), (secret.clone(), 2));
    b.ok("branch app/main far");
    assert_eq!(
        [b.ask_witness("far"), a.ask_witness("main")],
        [(secret.clone(), 3), (secret.clone(), 3)]
    );
    assert!(b.machine("far")["pid"].is_number());

    std::fs::write(a.dir().join("count.py"), include_str!("count.py")).unwrap();
    let count = r#"
        (eval "$(ramet env --for api --scope data/main --can read,write)"; ramet mount data data >/dev/null)
        ramet vm exec app/main -- python3 -c "$(cat count.py)" /data & first=$!
        ramet --store $OTHER vm exec app/far -- python3 -c "$(cat count.py)" /data & second=$!
        python3 -c "$(cat count.py)" data; wait $first; wait $second; cat data/count"#;
    assert_eq!(a.sh("", &format!("OTHER={:?}{count}", b.store())), "600\n");

    // A holder that is cut off loses its lock, and its share comes back by itself.
    b.inside("far", "mkfifo /tmp/held; (exec 9>>/data/lock; flock 9; echo >/tmp/held; sleep 999) >/dev/null 2>&1 & cat /tmp/held");
    assert_eq!(a.try_sh("", "flock -n -E 9 data/lock true").status, 9);
    team.set_connected(1, false);
    a.sh("", "flock data/lock true");
    team.set_connected(1, true);
    eventually("the share is back", || b.try_in("far", "cat /data/count").stdout == "600\n");

    b.inside("far", "echo from afar > /workspace/note");
    b.ok("promote app/far --machine target");
    assert_eq!(a.inside("main", "cat /workspace/note"), "from afar");
    b.ok("takeover app/main");
    a.ok("sync");
    assert_eq!(a.names("list app --branches"), ["main", "far"]);
    assert!(b.machine("main")["pid"].is_number());
    assert_eq!(b.ask_witness("main"), (secret.clone(), 4));
    assert_eq!(b.inside("main", "cat /data/count"), "600");

    // The source dies while the fork runs on its unpublished memory.
    let noise = "head -c 48M /dev/urandom >/dev/shm/noise; md5sum </dev/shm/noise";
    let sum = b.inside("main", noise);
    a.ok("branch app/main orphan");
    a.ok("vm start app/orphan");
    b.kill();
    let mut read =
        a.command(["vm", "exec", "app/orphan", "--", "sh", "-c", "md5sum </dev/shm/noise"]);
    let read = read.stdout(Stdio::piped()).spawn().unwrap();
    eventually("status names the lost host", || a.run("status").stdout.contains("does not answer"));
    team.restart(1, &b);
    assert_eq!(String::from_utf8(read.wait_with_output().unwrap().stdout).unwrap().trim(), sum);
    assert_eq!(a.ask_witness("orphan"), (secret, 5));
}
