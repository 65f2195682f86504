//! A bucket that takes requests and answers none.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use ramet_tests::{Bucket, Ramet, eventually};
use rustix::process::{Pid, Signal, kill_process};

use super::{DEADLINE, read, write};

const READERS: usize = 70;

fn spawn(ramet: &Ramet, script: &str) -> Child {
    let mut command = ramet.program("bash");
    command.args(["-c", script]).current_dir(ramet.path("")).stdout(Stdio::piped()).spawn().unwrap()
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

fn await_parked(ramet: &Ramet, count: usize) {
    eventually(&format!("{count} requests wait for the bucket"), || {
        ramet.threads("ramet-parked") >= count
    });
}

/// A second host, which has the names of `cold/main/data` and nothing else of the volumes `cold` and `far`.
fn second_host(bucket: &Bucket) -> Ramet {
    let [first, second] = [(); 2].map(|()| Ramet::start());
    first.sh(
        "",
        &format!(
            "ramet create cold; ramet create far; cd store.mnt; mkdir cold/main/data far/main/many
             for n in $(seq {READERS}); do {{ echo $n; head -c 300K /dev/urandom; }} > cold/main/data/$n; done
             head -c 3M /dev/urandom > cold/main/data/last
             cd far/main/many; seq 300 | xargs touch"
        ),
    );
    for ramet in [&first, &second] {
        bucket.run(ramet, "remote set s3://team").ok();
        ramet.ok("sync");
    }
    second.sh(second.path("cold/main"), "ls -l data");
    second
}

#[test]
fn a_hung_bucket_delays_only_the_calls_that_need_it_and_those_can_be_interrupted() {
    let bucket = Bucket::start(DEADLINE);
    let ramet = second_host(&bucket);
    ramet.sh("", "ramet create local; ramet create safe; ramet set safe durability=remote");
    ramet.sh("", "ramet branch far/main try; ramet branch cold/main doomed; ls -l store.mnt/cold/doomed/data");
    bucket.proxy.set_hung(true);

    let readers: Vec<_> = (1..=READERS)
        .map(|n| spawn(&ramet, &format!("exec head -n1 cold/main/data/{n}")))
        .collect();
    let mut doomed = spawn(&ramet, "exec cat cold/doomed/data/30");
    let sync = |n| spawn(&ramet, &format!("echo {n} > safe/main/{n}; exec sync safe/main/{n}"));
    let mut syncers: Vec<_> = (0..8).map(sync).collect();
    let mut listers: Vec<_> = (0..8).map(|_| spawn(&ramet, "exec ls -lR far/try")).collect();
    // Like many programs, it gets signals that it handles, and does not expect EINTR from a file.
    let mut ticking = spawn(
        &ramet,
        "exec /usr/bin/python3 -uc 'import ctypes, os, signal
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
file = os.open(\"safe/main/ticks\", os.O_CREAT | os.O_WRONLY); print(); print(ctypes.CDLL(None).fsync(file))'",
    );
    let mut ticks = BufReader::new(ticking.stdout.take().unwrap()).lines();
    ticks.next().unwrap().unwrap();
    await_parked(&ramet, READERS);

    // Reads ahead too, and the volume whose syncs wait takes writes.
    ramet.sh(
        ramet.path("local/main"),
        "seq 900000 > big; sync big; dd if=big iflag=nocache count=0 status=none; seq 900000 | cmp - big
         ramet checkpoint local/main; echo more > ../../safe/main/unsynced; ramet status",
    );
    // The kernel cannot forget a file that is being read, which must not keep other notices from it.
    ramet.ok("delete cold/doomed");
    for text in ["old", "new"] {
        ramet.sh("", &format!("echo {text} | ramet cp - local/main/note"));
        assert_eq!(read(&ramet, "local/main/note").trim(), text);
    }

    // The kernel has all that look one name up wait for the first, so they end together.
    let ended: Vec<_> =
        syncers.iter_mut().take(4).chain(&mut listers).chain([&mut doomed]).collect();
    ended.iter().for_each(|waiting| signal(waiting, Signal::INT));
    for waiting in ended {
        eventually("an interrupted process ends", || waiting.try_wait().unwrap().is_some());
    }
    assert!(syncers[4..].iter_mut().all(|syncer| syncer.try_wait().unwrap().is_none()));

    bucket.proxy.set_hung(false);
    for (n, reader) in (1..).zip(readers) {
        assert_eq!(reader.wait_with_output().unwrap().stdout, format!("{n}\n").as_bytes());
    }
    assert!(syncers[4..].iter_mut().all(|syncer| syncer.wait().unwrap().success()));
    assert_eq!(ticks.next().unwrap().unwrap(), "0");
    ticking.wait().unwrap();
    write(&ramet, "far/try/many/new", "written");
    assert!(fs::read_dir(ramet.path("far/try/many")).unwrap().count() == 301);
}

#[test]
fn stop_ends_a_daemon_whose_bucket_hangs_and_loses_nothing() {
    let (bucket, ramet) = (Bucket::start(DEADLINE), Ramet::start());
    bucket.run(&ramet, "remote set s3://team").ok();
    ramet.sh("", "ramet create app; ramet set app durability=remote; ramet sync");
    bucket.proxy.set_hung(true);
    let mut syncer = spawn(&ramet, "echo kept > app/main/note; exec sync app/main/note");
    let mut command = ramet.command("sync").spawn().unwrap();
    await_parked(&ramet, 1);
    // A request takes two minutes to time out.
    ramet.try_sh("", "timeout 100 ramet stop").says(1, &["app in the bucket", "the next start"]);
    assert!(!syncer.wait().unwrap().success() && !command.wait().unwrap().success());
    ramet.serve("");
    assert_eq!(read(&ramet, "app/main/note"), "kept\n");
}
