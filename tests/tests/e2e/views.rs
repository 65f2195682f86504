//! Two mounts of one branch, and the corners of POSIX that the outside suites leave out.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use ramet_tests::{eventually, for_each_user};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, SeekFrom, XattrFlags};
use rustix::io::Errno;

use crate::posix::empty_volume;

#[test]
fn a_change_on_one_mount_reaches_the_caches_of_another() {
    let (ramet, main) = empty_volume();
    ramet.ok("mount app other");
    let state = "find . -mindepth 1 -printf '%p %m %s %n %l\\n' | sort; cat d/* 2>&1 || true";
    for change in [
        "mkdir d && echo one > d/f",
        "echo two > d/f",
        "echo more >> d/f",
        "chmod 600 d/f",
        "ln d/f d/g && ln -s f d/link",
        "echo new > d/new && mv d/new d/f",
        "mv d e",
        "mv e d && rm d/g",
        "rm -r d",
    ] {
        // Each look fills the other mount's caches before the next change.
        ramet.sh("other", state);
        ramet.sh(&main, change);
        let wanted = ramet.sh(&main, state);
        eventually(change, || ramet.try_sh("other", state).stdout == wanted);
    }
}

#[test]
fn appends_from_two_mounts_never_overwrite_each_other() {
    let (ramet, main) = empty_volume();
    ramet.ok("mount app other");
    std::thread::scope(|scope| {
        for (root, line) in
            [(main.clone(), b"aaaaaaa\n"), (ramet.dir().join("other"), b"bbbbbbb\n")]
        {
            scope.spawn(move || {
                let mut log =
                    File::options().create(true).append(true).open(root.join("log")).unwrap();
                (0..500).for_each(|_| log.write_all(line).unwrap());
            });
        }
    });
    for root in [main, ramet.dir().join("other")] {
        eventually("both mounts show every line", || {
            let log = fs::read_to_string(root.join("log")).unwrap();
            ["aaaaaaa", "bbbbbbb"].map(|line| log.lines().filter(|read| *read == line).count())
                == [500, 500]
        });
    }
}

#[test]
fn a_file_that_one_mount_removes_stays_readable_where_it_is_open() {
    let (ramet, main) = empty_volume();
    ramet.ok("mount app other");
    fs::write(main.join("file"), "still here").unwrap();
    let open = File::open(ramet.dir().join("other/file")).unwrap();
    fs::remove_file(main.join("file")).unwrap();
    eventually("the name is gone", || !ramet.dir().join("other/file").exists());
    assert_eq!(std::io::read_to_string(open).unwrap(), "still here");
}

#[test]
fn a_directory_that_was_removed_under_a_shell_works_after_a_rollback() {
    let (ramet, main) = empty_volume();
    let script = "top=$PWD && mkdir d && echo old > d/f && ramet checkpoint app/main > /dev/null
                  cd d && rm -r \"$top/d\" && ramet rollback app/main > /dev/null
                  echo new > \"$top/d/g\" && cat \"$top\"/d/*";
    assert_eq!(ramet.sh(&main, script), "old\nnew\n");
}

#[test]
fn a_listing_shows_each_lasting_name_once_while_the_directory_changes() {
    let (_ramet, main) = empty_volume();
    let names: Vec<String> = (0..600).map(|number| format!("lasting-{number:03}")).collect();
    names.iter().for_each(|name| fs::write(main.join(name), "").unwrap());
    let mut seen = Vec::new();
    for (step, entry) in fs::read_dir(&main).unwrap().enumerate() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.starts_with("lasting") {
            fs::write(main.join(format!("added-{step}")), "").unwrap();
            fs::remove_file(main.join(&name)).unwrap();
            seen.push(name);
        }
    }
    seen.sort();
    assert_eq!(seen, names);
}

for_each_user! {
    fn a_nameless_file_can_be_given_a_name() {
        let (_ramet, main) = empty_volume();
        let file = File::from(rustix::fs::open(&main, OFlags::TMPFILE | OFlags::RDWR, Mode::from(0o644)).unwrap());
        file.write_all_at(b"whole", 0).unwrap();
        assert_eq!((file.metadata().unwrap().nlink(), fs::read_dir(&main).unwrap().count()), (0, 0));
        let by_descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
        rustix::fs::linkat(CWD, by_descriptor, CWD, main.join("named"), AtFlags::SYMLINK_FOLLOW).unwrap();
        drop(file);
        assert_eq!(fs::read(main.join("named")).unwrap(), b"whole");
    }

    fn holes_and_written_zeros_take_no_space_and_can_be_found() {
        let (_ramet, main) = empty_volume();
        let file = File::create_new(main.join("sparse")).unwrap();
        // The kernel splits a write where its buffer is not in memory, as a constant may not be.
        let mut bytes = vec![1; 8192];
        file.write_all_at(&bytes[..4096], 1 << 40).unwrap();
        bytes.fill(0);
        file.write_all_at(&bytes, 0).unwrap();
        file.set_len(1 << 41).unwrap();
        assert_eq!(file.metadata().unwrap().blocks(), 8);
        assert_eq!(rustix::fs::seek(&file, SeekFrom::Data(0)), Ok(1 << 40));
        assert_eq!(rustix::fs::seek(&file, SeekFrom::Hole(1 << 40)), Ok((1 << 40) + 4096));
        assert_eq!(rustix::fs::seek(&file, SeekFrom::Data((1 << 40) + 4096)), Err(Errno::NXIO));
    }

    fn extended_attributes_honour_their_flags_and_follow_a_fork() {
        let (ramet, main) = empty_volume();
        let file = main.join("file");
        fs::write(&file, "").unwrap();
        assert_eq!(rustix::fs::setxattr(&file, "user.a", b"1", XattrFlags::REPLACE), Err(Errno::NODATA));
        rustix::fs::setxattr(&file, "user.a", b"1", XattrFlags::CREATE).unwrap();
        assert_eq!(rustix::fs::setxattr(&file, "user.a", b"2", XattrFlags::CREATE), Err(Errno::EXIST));
        ramet.ok("branch app fork");
        rustix::fs::removexattr(&file, "user.a").unwrap();
        assert_eq!(ramet.sh(ramet.path("app"), "getfattr -d main/file fork/file"), "# file: fork/file\nuser.a=\"1\"\n\n");
    }
}
