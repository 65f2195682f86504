//! `mount` and `unmount`.

use std::fs;
use std::io::ErrorKind;

use ramet_tests::{Ramet, for_each_user};

use crate::posix::empty_volume;

/// The directories in the sandbox that the kernel lists as mounts.
pub fn mounted(ramet: &Ramet) -> Vec<String> {
    let prefix = format!("{}/", ramet.dir().display());
    let table = fs::read_to_string("/proc/self/mounts").unwrap();
    let mut paths: Vec<_> = table
        .lines()
        .filter_map(|line| Some(line.split(' ').nth(1)?.strip_prefix(&prefix)?.to_owned()))
        .collect();
    paths.sort();
    paths
}

for_each_user! {
    fn mounts_come_back_after_a_stop_and_after_a_crash() {
        let (ramet, main) = empty_volume();
        ramet.sh("", "ramet mount app work && ramet mount app view --read-only && echo kept > work/file");
        ramet.ok("stop");
        assert!(mounted(&ramet).is_empty());
        ramet.ok("list");
        ramet.sh("", "cat work/file view/file && echo synced > work/other && sync work/other");
        ramet.kill();
        ramet.ok("list");
        assert_eq!(mounted(&ramet), ["store.mnt", "view", "work"]);
        assert_eq!(ramet.sh(main, "cat file other"), "kept\nsynced\n");
        assert_eq!(fs::write(ramet.dir().join("view/file"), "x").unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);
    }

    fn an_unmounted_directory_is_forgotten_even_while_it_is_in_use() {
        let (ramet, _) = empty_volume();
        ramet.sh("", "ramet mount app work && cd work && ramet unmount ../store.mnt/ && ramet unmount .");
        assert!(mounted(&ramet).is_empty());
        ramet.restart();
        assert!(mounted(&ramet).is_empty());
        ramet.sh("", "ramet mount --all 'every thing' && test -d 'every thing/app/main'");
    }
}

#[test]
fn a_mount_never_hides_files_or_lies_in_another() {
    let (ramet, _) = empty_volume();
    ramet.sh("", "mkdir full && touch full/file && ln -s store.mnt/app/main link && ramet mount app deep/work");
    ramet.run("mount app full").says(1, &["not empty", "hint: "]);
    ramet.run("mount app full/file").says(1, &["not a directory"]);
    ramet.run("mount app store/inside").says(1, &["overlaps the store"]);
    for inside in ["store.mnt/app/main/sub", "link/sub", "full/../link", "deep"] {
        ramet.run(["mount", "app", inside]).says(1, &["already mounted"]);
    }
    ramet.run("unmount full").says(1, &["not a mount"]);
    ramet.ok("mount app deep/work");
    assert_eq!(mounted(&ramet), ["deep/work", "store.mnt"]);
}

#[test]
fn a_mounted_ref_is_not_deleted() {
    let (ramet, _) = empty_volume();
    ramet.sh("", "ramet branch app try && ramet mount app/try work");
    ramet.run("delete app/try").says(1, &["is mounted at", "ramet unmount"]);
    ramet.run("delete app --yes").says(1, &["is mounted at"]);
    ramet.sh("", "ramet unmount work && ramet delete app/try");
}

#[test]
fn a_mount_that_cannot_come_back_is_reported_and_kept() {
    let (ramet, _) = empty_volume();
    ramet.sh("", "ramet mount app work && echo ours > work/file && ramet stop && touch work/stray && ramet list");
    assert!(ramet.ok("status").contains("not empty"));
    assert!(ramet.fails("doctor").stdout.contains("FAIL"));
    ramet.sh("", "rm work/stray");
    ramet.restart();
    assert_eq!(ramet.sh("", "cat work/file"), "ours\n");
}

#[test]
fn a_directory_that_another_program_unmounted_can_be_mounted_again() {
    let (ramet, _) = empty_volume();
    ramet.sh("", "ramet mount app work && echo ours > work/file && fusermount3 -u work");
    ramet_tests::eventually("the daemon notices", || ramet.ok("status").contains("is down"));
    assert_eq!(ramet.sh("", "ramet mount app work >&2 && cat work/file"), "ours\n");
}

#[test]
fn the_automatic_mount_is_closed_to_other_users_as_root() {
    let (ramet, _) = empty_volume();
    ramet.sh("", "chmod 755 . && echo ours > store.mnt/app/main/file && ramet mount --all shared");
    let as_nobody = |path: &str| {
        ramet.try_sh("", &format!("setpriv --reuid 65534 --regid 65534 --clear-groups cat {path}"))
    };
    let check = || {
        as_nobody("store.mnt/app/main/file").says(1, &["Permission denied"]);
        assert_eq!(as_nobody("shared/app/main/file").ok(), "ours\n");
    };
    check();
    // The first release saved the automatic mount like any other.
    let forget =
        "jq 'del(.mounts[].private)' store/settings.json >old && cp old store/settings.json";
    ramet.sh("", &format!("ramet stop && {forget}"));
    ramet.serve("");
    check();
}
