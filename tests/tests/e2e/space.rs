//! Gc, quotas, full disks and the stated limits.

use std::fs;
use std::os::unix::fs::FileExt;

use ramet_tests::{Ramet, eventually};

use crate::posix::empty_volume;

const MIB: u64 = 1 << 20;

/// By the local disk's own account.
fn stored_bytes(ramet: &Ramet) -> u64 {
    let du = ramet.try_sh("", "du -sB1 store/volumes | cut -f1");
    du.stdout.trim().parse().unwrap()
}

/// The size, the used and the available bytes that `df` shows.
fn df(ramet: &Ramet, path: &str) -> [u64; 3] {
    let line = ramet.sh("", &format!("df -B1 --output=size,used,avail {path} | tail -1"));
    line.split_whitespace()
        .map(|number| number.parse().unwrap())
        .collect::<Vec<_>>()
        .try_into()
        .unwrap()
}

#[test]
fn gc_frees_data_with_the_last_ref_that_holds_it() {
    let (ramet, main) = empty_volume();
    let stored_after = |command: &str| {
        let reported = ramet.json(command)[0]["stored_bytes"].as_u64().unwrap();
        assert!(reported.abs_diff(stored_bytes(&ramet)) < 4 * MIB);
        reported / (8 * MIB)
    };
    ramet.sh(
        &main,
        "head -c 8M /dev/urandom > frozen && sha256sum frozen > sum && ramet checkpoint app/main old
         rm frozen && ramet checkpoint app/main new
         head -c 8M /dev/urandom > undone && ramet rollback app/main
         head -c 8M /dev/urandom > dead && rm dead",
    );
    assert_eq!(stored_after("gc app"), 2);
    assert_eq!(stored_after("gc --drop-auto"), 1);
    ramet.sh(ramet.path("app/old"), "sha256sum -c sum");
    ramet.ok("delete app/old");
    assert_eq!(stored_after("gc"), 0);
}

#[test]
fn space_comes_back_by_itself_after_a_branch_expires() {
    let (ramet, _) = empty_volume();
    ramet.sh("", "ramet branch app big && head -c 80M /dev/urandom > store.mnt/app/big/file");
    ramet.sh("", "ramet branch app/big brief --ttl 1s && ramet delete app/big");
    eventually("gc has run", || stored_bytes(&ramet) < 8 * MIB);
}

#[test]
fn after_many_branches_and_overwrites_little_more_than_the_live_data_is_stored() {
    let (ramet, main) = empty_volume();
    let (image, mut rng) =
        (fs::File::create(main.join("image")).unwrap(), fastrand::Rng::with_seed(1));
    let mut block = [0; 4096];
    for step in 0..4 * 4096 {
        rng.fill(&mut block);
        image
            .write_all_at(&block, if step < 4096 { step } else { rng.u64(..4096) } * 4096)
            .unwrap();
    }
    ramet.ok("branch app/main try --count 200");
    let forks: Vec<_> = (1..=200).map(|number| format!("app/try-{number}")).collect();
    forks.iter().for_each(|fork| fs::write(ramet.path(fork).join("own"), [1; 65536]).unwrap());
    ramet.ok(format!("delete {}", forks.join(" ")));
    ramet.ok("gc");
    assert!(stored_bytes(&ramet) < 16 * MIB * 12 / 10, "{}", stored_bytes(&ramet));
}

#[test]
fn a_quota_gives_edquot_until_something_is_deleted() {
    let (ramet, main) = empty_volume();
    ramet.sh("", "ramet create other && ramet set app quota=16M");
    ramet.restart();
    assert_eq!(ramet.ok("set app"), "quota=16.00 MiB\ndurability=local\n");
    ramet.sh(&main, "head -c 10M /dev/urandom > old && sha256sum old > sum && sync sum");
    // Until gc, what the last start reserved and did not use counts too.
    ramet.ok("gc app");
    let [size, used, available] = df(&ramet, "store.mnt/app/main");
    assert!(
        size.abs_diff(16 * MIB) <= 4096 && (10 * MIB..11 * MIB).contains(&used),
        "{size} {used}"
    );
    assert_eq!(available, size - used);

    ramet.try_sh(&main, "head -c 10M /dev/urandom > new").says(1, &["Disk quota exceeded"]);
    assert!(fs::metadata(main.join("new")).unwrap().len() <= 7 * MIB);
    assert_eq!(df(&ramet, "store.mnt/app/main")[2], 0);
    ramet.sh(&main, "sha256sum -c sum && head -c 1M /dev/urandom > ../../other/main/file");
    ramet.sh(&main, "rm old && head -c 8M /dev/urandom > fits");
    ramet.sh(&main, "ramet set app quota=none && head -c 10M /dev/urandom > more");
}

#[test]
fn a_read_only_folder_can_be_removed_over_a_quota() {
    let (ramet, main) = empty_volume();
    ramet.sh(&main, "mkdir cache && head -c 4M /dev/urandom > cache/file && chmod -R a-w cache");
    ramet.ok("set app quota=1M");
    ramet.try_sh(&main, "mkdir more").says(1, &["Disk quota exceeded"]);
    ramet.sh(&main, "chmod -R u+w cache && rm -rf cache");
}

#[test]
fn a_wrong_setting_or_volume_changes_nothing() {
    let (ramet, _) = empty_volume();
    ramet.run("set app quota=1G colour=red").says(2, &["colour=red", "hint: "]);
    ramet.run("set app quota=lots").says(2, &["not a size"]);
    ramet.run("set app durability=some").says(2, &["durability=remote"]);
    ramet.run("set app quota=1G durability=remote").says(1, &["no remote", "ramet remote set"]);
    ramet.run("set app/main quota=1G").says(2, &["whole volume"]);
    for command in ["set nope quota=1G", "gc nope", "verify nope"] {
        ramet.run(command).says(1, &["no volume nope"]);
    }
    assert_eq!(ramet.ok("set app"), "quota=none\ndurability=local\n");
}

/// `mount` puts a file system of 256 MiB on `store`.
fn fill_delete_half_and_write_again(mount: &str) {
    let ramet = Ramet::unstarted();
    let as_root = r#"root() { if [ "$EUID" = 0 ]; then "$@"; else sudo -n "$@"; fi; }"#;
    ramet.sh("", &format!("{as_root}; mkdir store && {mount} && root chown $EUID store"));
    ramet.serve("");
    ramet.sh("", "ramet create app && ramet branch app spare && head -c 4M /dev/urandom > block");
    let main = ramet.path("app/main");
    let promised = df(&ramet, "store.mnt/app/main")[2];
    assert!(promised.abs_diff(df(&ramet, "store")[2]) < 4 * MIB);

    let copy = |name: &str| format!("dd if=../../../block of={name} bs=1M conv=fsync status=none");
    let fill = format!("for n in $(seq 10 99); do {}; echo $n; done", copy("$n"));
    let filled = ramet.try_sh(&main, &fill);
    filled.says(1, &["No space left on device"]);
    let whole: Vec<&str> = filled.stdout.lines().collect();
    assert!(
        (whole.len() as u64 * 4 * MIB).abs_diff(promised) < 12 * MIB,
        "{whole:?} of {promised}"
    );
    assert!(df(&ramet, "store.mnt/app/main")[2] < 4 * MIB);

    // Another program takes the rest, and the daemon has to start on that.
    ramet.try_sh("", "cat /dev/zero > store/squatter");
    ramet.kill();
    ramet.try_sh("", "cat /dev/zero >> store/squatter");
    ramet.serve("");
    let compare =
        |names: &[&str]| format!("for n in {}; do cmp $n ../../../block; done", names.join(" "));
    ramet.sh(&main, &compare(&whole));
    ramet.run("checkpoint app/main").says(1, &["disk is full", "hint: "]);
    ramet.sh(&main, "chmod u+w .");

    let (kept, deleted) = whole.split_at(whole.len() / 2);
    ramet.sh(&main, &format!("ramet delete app/spare && rm {} && ramet gc", deleted.join(" ")));
    ramet.sh(&main, &format!("for n in $(seq 100 115); do {}; done", copy("$n")));
    ramet.sh(&main, &format!("{} && ramet verify", compare(&[kept, &["100", "115"]].concat())));
}

#[test]
fn a_full_tmpfs_gives_enospc_and_recovers() {
    fill_delete_half_and_write_again("root mount -t tmpfs -o size=256M tmpfs store");
}

#[test]
fn a_full_ext4_gives_enospc_and_recovers() {
    fill_delete_half_and_write_again(
        "truncate -s 256M image && /sbin/mkfs.ext4 -q -b 4096 -m 0 image && root mount -o loop image store",
    );
}

#[test]
fn each_limit_on_files_is_reached_and_then_refused() {
    let (ramet, main) = empty_volume();
    let script = r#"
import errno, os

def refused(expected, call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        assert error.errno == expected, error
    else:
        raise AssertionError(f"{call.__name__} was not refused")

os.mkdir("n" * 255)
refused(errno.ENAMETOOLONG, os.mkdir, "n" * 256)
file = os.open("file", os.O_CREAT | os.O_RDWR)
os.pwrite(file, b"x", 2**50 - 1)
refused(errno.EFBIG, os.pwrite, file, b"x", 2**50)
refused(errno.EFBIG, os.ftruncate, file, 2**50 + 1)
assert os.pread(file, 2, 2**50 - 1) == b"x"
os.setxattr(file, "user.big", b"x" * 65536)
refused(errno.E2BIG, os.setxattr, file, "user.big", b"x" * 65537)

# Making a directory costs its depth, so the chain grows at its top.
os.mkdir("d")
for _ in range(2046):
    os.mkdir("top"), os.rename("d", "top/d"), os.rename("top", "d")
for _ in range(2047):
    os.chdir("d")
os.mkdir("d")
refused(errno.ENAMETOOLONG, os.mkdir, "d/d")
"#;
    fs::write(ramet.dir().join("limits.py"), script).unwrap();
    ramet.sh(&main, "python3 ../../../limits.py");
}

#[test]
fn a_volume_takes_100_000_refs_and_refuses_the_next() {
    let (ramet, _) = empty_volume();
    ramet.sh(
        "",
        "ramet checkpoint app/main start
         for n in 1 2 3 4 5 6 7 8 9; do ramet branch app/start b$n --count 10000; done > /dev/null
         ramet branch app/start last --count 9998 > /dev/null",
    );
    ramet.run("branch app/start over").says(1, &["refs", "100000"]);
    ramet.sh("", "ramet delete app/last-1 && ramet branch app/start over");
}
