//! S3 and a kernel mount on the same files, at the same time.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use crate::hasty::Hasty;
use crate::wire::Reply;
use crate::{noise, start};

#[test]
fn a_thousand_writes_on_each_side_are_read_at_once_on_the_other() {
    let (ramet, s3) = start();
    let path = ramet.path("app/main/dir/k");
    for round in 0..1000 {
        // Of one length and then of another, so that neither a cached size nor a cached page can pass.
        let content = |side: &str| format!("{side} {round:04}").repeat(1 + round / 2 % 3);
        s3.put("/app/dir/k", content("put"));
        assert_eq!(fs::read_to_string(&path).unwrap(), content("put"));
        let mut held_open = File::create(&path).unwrap();
        std::io::Write::write_all(&mut held_open, content("own").as_bytes()).unwrap();
        assert_eq!(s3.get("/app/dir/k").text(), content("own"));
        if round % 10 == 0 {
            s3.send("DELETE /app/dir/k").ok();
            assert!(!path.exists() && fs::read_dir(ramet.path("app/main")).unwrap().count() == 0);
        }
    }
}

#[test]
fn of_conditional_puts_and_an_exclusive_create_exactly_one_wins() {
    let (ramet, s3) = start();
    for round in 0..20 {
        let (path, barrier) = (ramet.path(&format!("app/main/lock-{round}")), Barrier::new(33));
        let winners: Vec<String> = thread::scope(|scope| {
            let put = |racer: usize| {
                let request =
                    s3.request(&format!("PUT /app/lock-{round}")).header("if-none-match", "*");
                let (request, barrier) = (request.body(racer.to_string()), &barrier);
                scope.spawn(move || {
                    barrier.wait();
                    let reply = request.send();
                    assert!([200, 412].contains(&reply.status), "{}", reply.text());
                    (reply.status == 200).then(|| racer.to_string())
                })
            };
            let puts: Vec<_> = (0..32).map(put).collect();
            // The kernel now believes that the name is free.
            assert!(!path.exists());
            barrier.wait();
            thread::sleep(Duration::from_micros(round * 200));
            let created = File::create_new(&path)
                .inspect_err(|error| assert_eq!(error.kind(), ErrorKind::AlreadyExists));
            puts.into_iter()
                .filter_map(|put| put.join().unwrap())
                .chain(created.map(|_| String::new()))
                .collect()
        });
        assert_eq!(winners, [fs::read_to_string(&path).unwrap()]);
    }
}

ramet_tests::for_each_user! {
    fn eight_readers_never_hang_or_go_back_while_puts_replace_their_file() {
        race_readers_against_puts();
    }
}

/// Runs for 5 seconds, or for `$RAMET_SOAK_SECONDS`.
fn race_readers_against_puts() {
    let (ramet, s3) = start();
    let seconds = std::env::var("RAMET_SOAK_SECONDS").map_or(5, |seconds| seconds.parse().unwrap());
    let content = |version: u64| {
        version.to_le_bytes().repeat(2000 + usize::try_from(version % 7).unwrap() * 2000)
    };
    let (acknowledged, done) = (AtomicU64::new(0), AtomicBool::new(false));
    s3.put("/app/k", content(0));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    let floor = acknowledged.load(SeqCst);
                    let bytes = fs::read(ramet.path("app/main/k")).unwrap();
                    let version = u64::from_le_bytes(*bytes.first_chunk().unwrap());
                    assert!(
                        version >= floor,
                        "read version {version} after {floor} was acknowledged"
                    );
                    assert!(bytes == content(version), "version {version} is torn");
                }
            });
        }
        let writer = scope.spawn(|| {
            let end = Instant::now() + Duration::from_secs(seconds);
            for version in (1..).take_while(|version| *version < 10 || Instant::now() < end) {
                s3.put("/app/k", content(version));
                acknowledged.store(version, SeqCst);
            }
        });
        let outcome = writer.join();
        done.store(true, SeqCst);
        outcome.unwrap();
    });
}

#[test]
fn a_get_reads_one_version_whatever_happens_meanwhile() {
    let hasty = Hasty::new();
    let old = noise(1, 32 << 20);
    hasty.s3.put("/app/k", &old);
    let (mut stream, mut start) = (hasty.s3.request("GET /app/k").open(), [0; 1000]);
    stream.read_exact(&mut start).unwrap();
    hasty.s3.put("/app/k", "new");
    let volume = hasty.workspaces.store().volume("app").unwrap();
    for _ in 0..2 {
        hasty.workspaces.collect(&volume, true).unwrap();
    }
    assert!(Reply::read(start.chain(stream)).ok().body == old);
}
