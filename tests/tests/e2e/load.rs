//! The daemon under load: killed in the middle of it, and with every lock contended.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use ramet_tests::{Ramet, eventually};

const BRANCHES: [&str; 3] = ["main", "try-1", "try-2"];

fn three_branches() -> Ramet {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app && ramet branch app try --count 2");
    ramet
}

#[test]
fn a_write_to_a_file_opened_for_syncing_is_durable_when_it_returns() {
    let ramet = three_branches();
    let flags = [libc::O_SYNC, libc::O_DSYNC, libc::O_DSYNC | libc::O_DIRECT];
    for (number, (flag, reads)) in
        flags.into_iter().flat_map(|flag| [(flag, false), (flag, true)]).enumerate()
    {
        let path = ramet.path(&format!("app/main/{number}"));
        let mut options = File::options();
        options.create(true).write(true).read(reads).custom_flags(flag);
        options.open(&path).unwrap().write_all(&[7; 4096]).unwrap();
        ramet.kill();
        ramet.serve("");
        assert_eq!(fs::read(path).unwrap(), [7; 4096]);
    }
}

/// What step `number` writes.
fn content(number: usize) -> Vec<u8> {
    let mut rng = Rng::with_seed(number as u64);
    let mut bytes = vec![0; rng.usize(1..20_000)];
    rng.fill(&mut bytes);
    bytes
}

/// Each step makes a file, then replaces `latest` with its number. It goes on until it fails.
fn write_steps(dir: &Path, synced: &AtomicUsize) -> io::Result<()> {
    for number in synced.load(Ordering::SeqCst) + 1.. {
        fs::write(dir.join(number.to_string()), content(number))?;
        fs::write(dir.join("next"), number.to_string())?;
        fs::rename(dir.join("next"), dir.join("latest"))?;
        if number % 7 == 0 {
            File::open(dir)?.sync_all()?;
            synced.store(number, Ordering::SeqCst);
        }
    }
    Ok(())
}

/// Checks that the files are a prefix of the steps, and returns how many steps are whole.
fn whole_steps(dir: &Path) -> usize {
    let latest = fs::read_to_string(dir.join("latest")).unwrap().parse().unwrap();
    for number in 1..=latest {
        assert!(
            fs::read(dir.join(number.to_string())).unwrap() == content(number),
            "{dir:?} {number}"
        );
    }
    let begun = fs::read(dir.join((latest + 1).to_string())).unwrap_or_default();
    assert!(
        content(latest + 1).starts_with(&begun) && !dir.join((latest + 2).to_string()).exists()
    );
    latest
}

#[test]
fn sigkill_under_load_leaves_a_prefix_with_all_that_was_synced() {
    let (ramet, mut rng) = (three_branches(), Rng::with_seed(1));
    let synced = BRANCHES.map(|_| AtomicUsize::new(0));
    let dirs = BRANCHES.map(|branch| ramet.path("app").join(branch));
    // A command would start a new daemon when this one is gone.
    let chores = "post() { curl -fsS --noproxy '*' --unix-socket store/api.sock -d '' localhost/v1/$1 && echo; }
                  while post volumes/app/refs/main/checkpoint && post gc > /dev/null; do :; done";
    for _ in 0..6 {
        let before = synced.each_ref().map(|synced| synced.load(Ordering::SeqCst));
        let acknowledged = thread::scope(|scope| {
            for (dir, synced) in dirs.iter().zip(&synced) {
                scope.spawn(|| write_steps(dir, synced));
            }
            let chores = scope.spawn(|| ramet.sh("", chores));
            eventually("every writer has synced", || {
                synced
                    .iter()
                    .zip(before)
                    .all(|(synced, before)| synced.load(Ordering::SeqCst) > before)
            });
            thread::sleep(Duration::from_millis(rng.u64(..400)));
            ramet.kill();
            chores.join().unwrap()
        });
        ramet.serve("");
        for (dir, synced) in dirs.iter().zip(&synced) {
            let whole = whole_steps(dir);
            assert!(whole >= synced.swap(whole, Ordering::SeqCst));
        }
        for line in acknowledged.lines() {
            let made: serde_json::Value = serde_json::from_str(line).unwrap();
            assert!(ramet.path("app").join(made["name"].as_str().unwrap()).is_dir());
        }
        ramet.ok("verify");
    }
}

/// Changes a file of its own at random, and reads back all of it each time.
fn churn(path: &Path, seed: u64, is_over: &AtomicBool) -> Vec<u8> {
    let (mut rng, mut expected) = (Rng::with_seed(seed), Vec::new());
    let file = File::options().read(true).write(true).create_new(true).open(path).unwrap();
    while !is_over.load(Ordering::Relaxed) {
        let (offset, bytes) = (rng.usize(..100_000), content(rng.usize(..)));
        match rng.u8(..16) {
            0 => file.sync_all().unwrap(),
            1 => {
                file.set_len(offset as u64).unwrap();
                expected.resize(offset, 0);
            }
            _ => {
                file.write_all_at(&bytes, offset as u64).unwrap();
                expected.resize(expected.len().max(offset + bytes.len()), 0);
                expected[offset..][..bytes.len()].copy_from_slice(&bytes);
            }
        }
        assert!(fs::read(path).unwrap() == expected, "{path:?}");
    }
    expected
}

/// Fights others over a few names. A race may be lost, but never with an I/O error.
fn contend(dir: &Path, seed: u64, is_over: &AtomicBool) {
    let mut rng = Rng::with_seed(seed);
    while !is_over.load(Ordering::Relaxed) {
        let [one, other] =
            [(); 2].map(|()| dir.join(["a", "b", "c", "a/a", "a/b", "b/a"][rng.usize(..6)]));
        let result = match rng.u8(..8) {
            0 => fs::create_dir(one),
            1 => fs::remove_dir(one),
            2 => fs::remove_file(one),
            3 => fs::rename(one, other),
            4 => fs::hard_link(one, other),
            5 => fs::read_dir(dir)
                .and_then(|mut all| all.try_for_each(|entry| entry?.metadata().map(drop))),
            6 => fs::read(one).map(drop),
            _ => File::options()
                .append(true)
                .create(true)
                .open(one)
                .and_then(|mut file| file.write_all(b"x")),
        };
        let is_broken =
            |error: &io::Error| matches!(error.raw_os_error(), Some(libc::EIO | libc::ENOTCONN));
        assert!(!result.as_ref().is_err_and(is_broken), "{result:?}");
    }
}

/// A deadlock shows as the deadline of the sandbox, or as a warning that a kernel took no notice in time.
#[test]
fn threads_and_processes_on_branches_and_views_never_deadlock() {
    let ramet = three_branches();
    ramet.sh(
        "",
        "ramet mount app/main second && ramet branch app wreck && ramet mount app/wreck third",
    );
    let mut views = Vec::from(BRANCHES.map(|branch| ramet.path("app").join(branch)));
    views.push(ramet.dir().join("second"));
    let wrecked = [ramet.path("app/wreck"), ramet.dir().join("third")];
    let commands = [
        "ramet checkpoint app/main; ramet checkpoint app/try-1",
        "ramet gc --drop-auto; ramet verify",
        "ramet rollback app/wreck",
        "ramet branch app/main brief; cat store.mnt/app/brief/own-* > /dev/null || true; ramet delete app/brief",
        "cp -a /usr/share/common-licenses second/copy; diff -r /usr/share/common-licenses second/copy; rm -r second/copy",
    ];
    let (is_over, ramet) = (&AtomicBool::new(false), &ramet);
    let written = thread::scope(|scope| {
        for (seed, dir) in (0..).zip(views.iter().chain(&wrecked).cycle().take(12)) {
            scope.spawn(move || contend(dir, seed, is_over));
        }
        let churners: Vec<_> = (0..)
            .zip(&views)
            .map(|(seed, dir)| {
                scope.spawn(move || churn(&dir.join(format!("own-{seed}")), seed, is_over))
            })
            .collect();
        let repeat = |body| format!("n=0; while ((n++ < 3 || SECONDS < 8)); do {body}; done");
        let scripts = commands.map(|body| scope.spawn(move || ramet.try_sh("", &repeat(body))));
        let outcomes = scripts.map(|script| script.join().unwrap());
        is_over.store(true, Ordering::Relaxed);
        outcomes.into_iter().for_each(|outcome| drop(outcome.ok()));
        churners.into_iter().map(|churner| churner.join().unwrap()).collect::<Vec<_>>()
    });
    let log = fs::read_to_string(ramet.store().join("daemon.log")).unwrap();
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
    ramet.restart();
    for ((seed, dir), expected) in (0..).zip(&views).zip(written) {
        assert!(fs::read(dir.join(format!("own-{seed}"))).unwrap() == expected);
    }
    ramet.ok("verify");
}
