//! File locks on a share.

use crate::lab::{Lab, debian};

#[test]
fn guests_and_a_shared_mount_exclude_each_other_through_forks_and_stops() {
    let lab = Lab::new("--hypervisor qemu");
    lab.sh("", "ramet create data; ramet mount data data --shared; echo 0 >data/count");
    lab.create(&format!("--image {} --share data/main:/data", debian().display()));
    lab.inside("main", "cat /data/count");
    lab.ok("branch app try");
    std::fs::write(lab.dir().join("count.py"), include_str!("count.py")).unwrap();
    let count = r#"
        ramet vm exec app -- python3 -c "$(cat count.py)" /data & first=$!
        ramet vm exec app/try -- python3 -c "$(cat count.py)" /data & second=$!
        python3 -c "$(cat count.py)" data; wait $first; wait $second; cat data/count"#;
    assert_eq!(lab.sh("", count), "600\n");

    let hold = "mkfifo /tmp/go /tmp/done
        (exec 9>>/data/lock; flock 9; echo >/tmp/done; read _ </tmp/go; (echo mine >&9 && echo wrote) >/tmp/done 2>&1) >/dev/null 2>&1 &
        cat /tmp/done";
    lab.inside("main", hold);
    assert_eq!(lab.try_in("try", "flock -w 1 -E 9 /data/lock true").status, 9);
    // A waiter holds up no checkpoint, and outlasts a stop of the daemon, as the holder's lock does.
    lab.inside("try", "mkfifo /tmp/got; flock /data/lock sh -c 'cat /data/lock >/tmp/got' >/dev/null 2>&1 & sleep 1");
    lab.sh("", "ramet checkpoint app/try waiting; ramet vm suspend app/try");
    lab.restart();
    lab.ok("branch app twin");
    lab.inside("main", "true");
    assert_eq!(lab.try_sh("", "flock -n -E 9 data/lock true").status, 9);
    lab.inside("try", "true");
    // Both believe that they have the lock, so the one that woke second must not write.
    let finish = "echo >/tmp/go; cat /tmp/done";
    assert_ne!(lab.inside("twin", finish), "wrote");
    assert_eq!(lab.inside("main", finish), "wrote");
    assert_eq!(lab.inside("try", "cat /tmp/got"), "mine");

    // Through a restart the lock is at no moment free, and its holder goes on.
    lab.inside("main", &hold.replace("mkfifo", ":"));
    let contend =
        "(until test -e done; do ! flock -n data/lock true || exit 1; done) & ramet restart
        ramet vm exec app -- true; touch done; wait $!";
    lab.sh("", contend);
    assert_eq!(lab.inside("main", finish), "wrote");
    lab.sh("", "flock data/lock true");

    lab.inside("main", &hold.replace("mkfifo", ":"));
    lab.ok("vm stop app");
    lab.sh("", "flock data/lock true");
}
