//! A ref mounted with only a key.

use ramet_tests::{Ramet, eventually};
use rustix::process::{Pid, Signal, kill_process};

use crate::network::Remote;

fn writer(ramet: &Ramet) -> Remote<'_> {
    ramet.ok("create app");
    Remote::new(ramet, "--scope app/main --can read,write")
}

#[test]
fn a_write_that_has_returned_is_seen_by_a_later_open_anywhere() {
    let ramet = Ramet::start();
    let script = r#"ramet mount app one; ramet mount app two; here=store.mnt/app/main
        for n in $(seq 100); do
            seq $n > one/file; test "$(cat two/file)" = "$(seq $n)"
            echo $n > two/$n; test $(cat one/$n) = $n; test $(ls one | wc -l) = 2
            mv one/$n one/file; test ! -e two/$n; test $(cat two/file) = $n
            echo x$n > $here/file; test $(cat one/file) = x$n
        done
        head -c 9M /dev/urandom > random; cp random one; cmp random two/random; cmp random $here/random
        echo 0 >one/count
        for at in one one two; do
            for _ in $(seq 50); do flock $at/lock sh -c 'echo $(($(cat $0) + 1)) >$0' $at/count; done &
        done
        wait; cat two/count; ramet unmount one; ramet unmount two; find one two"#;
    assert!(writer(&ramet).sh(script).ends_with("\none\ntwo\n"));
    assert_eq!(ramet.ok("cat app/main/count"), "150\n");
}

#[test]
fn a_mount_has_its_keys_rights_and_ends_with_it() {
    let ramet = Ramet::start();
    let (writer, reader) = (writer(&ramet), Remote::new(&ramet, "--scope app/main --read-only"));
    reader.fails("mount app one").says(1, &["--read-only"]);
    Remote::new(&ramet, "--scope app/main/out").fails("mount app one").says(1, &["key"]);
    writer.fails("mount app store").says(1, &["not empty"]);
    writer.fails("mount --all one").says(2, &["one ref at a time"]);
    writer.sh("ramet mount app one; echo 1 > one/file");
    writer.fails("mount app one").says(1, &["mounted there already"]);
    reader.sh("ramet mount app two --read-only");
    ramet.try_sh("", "cat two/file; echo 2 > two/file").says(1, &["Read-only"]);
    ramet.ok(format!("key revoke {}", writer.id));
    eventually("the mount is cut off", || {
        std::fs::write(ramet.dir().join("one/other"), "").is_err()
    });
    assert_eq!(
        ramet.sh("", "cat two/file; ramet unmount one >/dev/null; ramet unmount two >/dev/null"),
        "1\n"
    );
}

#[test]
fn a_lost_connection_gives_errors_and_recovers_by_itself() {
    let ramet = Ramet::start();
    let writer = writer(&ramet);
    writer.sh("ramet mount app one; mkdir -p one/deep/er; echo kept > one/deep/er/file");
    let signal =
        |signal| kill_process(Pid::from_raw(ramet.pid().cast_signed()).unwrap(), signal).unwrap();
    signal(Signal::STOP);
    ramet.try_sh("", "cat one/deep/er/file").says(1, &["Input/output error"]);
    signal(Signal::CONT);
    eventually("it has recovered", || ramet.try_sh("", "cat one/deep/er/file").stdout == "kept\n");

    let script = format!(
        "store=$PWD/store; cd one/deep/er; ramet stop >/dev/null; (cd /; ramet --store $store serve --detach --listen {} >/dev/null)
         cat file; echo more > other",
        writer.url.trim_start_matches("http://")
    );
    assert_eq!(ramet.sh("", &script), "kept\n");
    assert_eq!(ramet.ok("cat app/main/deep/er/other"), "more\n");
}
