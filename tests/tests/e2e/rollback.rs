//! Rollback, with processes still inside the mount.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use ramet_tests::for_each_user;

use crate::posix::empty_volume;

for_each_user! {
    fn a_shell_inside_the_mount_sees_the_old_tree_at_once() {
        let (ramet, main) = empty_volume();
        ramet.ok("mount app work");
        for root in [main, ramet.dir().join("work")] {
            let output = ramet.sh(
                root,
                r#"mkdir -p src && cd src && echo old > changed && echo old > removed
                   ramet checkpoint app/main > /dev/null
                   echo something new > changed && rm removed && echo new > added
                   ls > /dev/null && cat changed added > /dev/null && test ! -e removed
                   ramet rollback app/main > /dev/null
                   ls && cat changed removed && test ! -e added && basename "$(/bin/pwd)""#,
            );
            assert_eq!(output, "changed\nremoved\nold\nold\nsrc\n");
        }
    }

    fn a_descriptor_from_before_cannot_write_into_the_restored_file() {
        let (ramet, main) = empty_volume();
        ramet.sh(&main, "echo old > changed && echo old > same && ramet checkpoint app/main");
        let [mut changed, mut same] =
            ["changed", "same"].map(|name| File::options().append(true).open(main.join(name)).unwrap());
        changed.write_all(b"new\n").unwrap();
        ramet.ok("rollback app/main");

        assert_eq!(changed.write_all(b"late\n").unwrap_err().raw_os_error(), Some(libc::ESTALE));
        assert_eq!(changed.set_len(0).unwrap_err().raw_os_error(), Some(libc::ESTALE));
        same.write_all(b"still mine\n").unwrap();
        assert_eq!(ramet.sh(&main, "cat changed same"), "old\nold\nstill mine\n");
    }

    fn a_dirty_mapping_from_before_cannot_write_into_the_restored_file() {
        let (ramet, main) = empty_volume();
        fs::write(main.join("file"), [b'o'; 8192]).unwrap();
        ramet.ok("checkpoint app/main");
        ramet.sh(
            &main,
            r#"/usr/bin/python3 -c '
import contextlib, mmap, os, subprocess
mapping = mmap.mmap(os.open("file", os.O_RDWR), 0)
mapping[0:3] = b"new"
mapping.flush()
mapping[4096:4100] = b"late"
subprocess.run(["ramet", "rollback", "app/main"], check=True)
with contextlib.suppress(OSError):
    mapping.flush()'"#,
        );
        ramet.restart();
        assert_eq!(fs::read(main.join("file")).unwrap(), [b'o'; 8192]);
    }
}

#[test]
fn a_rollback_can_be_undone() {
    let (ramet, main) = empty_volume();
    ramet.sh(&main, "echo old > file && ramet checkpoint app/main good && echo new > file");
    let done = ramet.json("rollback app/main");
    assert_eq!(done["to"]["name"], "good");
    assert_eq!(ramet.sh(&main, "cat file"), "old\n");
    ramet.ok(["rollback", "app/main", done["undo"]["name"].as_str().unwrap()]);
    assert_eq!(ramet.sh(&main, "cat file"), "new\n");
}

#[test]
fn rollback_twice_stays_on_the_same_checkpoint() {
    let (ramet, main) = empty_volume();
    ramet.sh(
        &main,
        "for n in 1 2; do echo $n > file && ramet checkpoint app/main v$n; done; echo 3 > file",
    );
    assert_eq!(
        ramet.sh(&main, "ramet rollback app/main >&2; ramet rollback app/main >&2; cat file"),
        "2\n"
    );
    assert_eq!(
        ramet
            .sh(&main, "ramet rollback app/main app/v1 >&2; ramet rollback app/main >&2; cat file"),
        "1\n"
    );
}

#[test]
fn a_fork_with_no_checkpoint_goes_back_to_where_it_began() {
    let (ramet, main) = empty_volume();
    ramet.sh(&main, "echo old > file && ramet branch app fork && echo parent > file");
    let file = File::options().write(true).open(ramet.path("app/fork/file")).unwrap();
    file.write_all_at(b"new", 0).unwrap();
    ramet.ok("rollback app/fork");
    assert_eq!(ramet.sh(&main, "cat ../fork/file file"), "old\nparent\n");
}
