//! The mount, in the ways that programs have found other file systems wanting.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Command;

use ramet_tests::{Ramet, for_each_user};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

/// A daemon with the empty volume `app`, and where its `main` is mounted.
pub fn empty_volume() -> (Ramet, PathBuf) {
    let ramet = Ramet::start();
    ramet.ok("create app");
    let main = ramet.path("app/main");
    (ramet, main)
}

/// The data that `app/main` holds, in files with a name or without.
fn size_of_main(ramet: &Ramet) -> u64 {
    ramet.json("list app")[0]["size_bytes"].as_u64().unwrap()
}

for_each_user! {
    fn a_second_descriptor_reads_what_the_first_has_not_closed() {
        let (_ramet, main) = empty_volume();
        let mut writer = File::create(main.join("file")).unwrap();
        let mut reader = File::open(main.join("file")).unwrap();
        for part in ["first", "second"] {
            writer.write_all(part.as_bytes()).unwrap();
            let mut read = String::new();
            reader.read_to_string(&mut read).unwrap();
            assert_eq!(read, part);
        }
    }

    fn a_git_clone_is_sound() {
        let (ramet, main) = empty_volume();
        ramet.sh(
            &main,
            r#"git init -q origin && cd origin
               for round in 1 2 3; do
                   for number in {1..60}; do seq $((number * round * 20)) > "file-$number"; done
                   git add -A && git commit -qm "round $round"
               done
               cd .. && git clone -q --no-local origin clone
               git -C clone fsck --full && diff -r --exclude=.git origin clone"#,
        );
    }

    fn permission_is_checked_at_open_and_not_later() {
        let (_ramet, main) = empty_volume();
        let path = main.join("read-only");
        let mut file = File::options().write(true).create_new(true).mode(0o444).open(&path).unwrap();
        file.write_all(b"0123456789").unwrap();
        file.set_len(4).unwrap();
        file.sync_all().unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"0123");
        assert_eq!(File::options().write(true).open(&path).is_ok(), rustix::process::geteuid().is_root());
    }

    fn a_hard_link_is_the_same_file() {
        let (_ramet, main) = empty_volume();
        fs::write(main.join("a"), "one ").unwrap();
        fs::hard_link(main.join("a"), main.join("b")).unwrap();
        File::options().append(true).open(main.join("b")).unwrap().write_all(b"two").unwrap();
        assert_eq!(fs::read_to_string(main.join("a")).unwrap(), "one two");
        let [a, b] = ["a", "b"].map(|name| fs::metadata(main.join(name)).unwrap());
        assert_eq!((a.ino(), a.nlink(), b.nlink()), (b.ino(), 2, 2));
    }

    fn removing_a_folder_spares_what_its_symlink_names() {
        let (ramet, main) = empty_volume();
        ramet.sh(&main, "mkdir doomed kept && echo safe > kept/file && ln -s ../kept doomed/link && rm -rf doomed");
        assert_eq!(ramet.sh(&main, "ls; cat kept/file"), "kept\nsafe\n");
    }

    fn two_processes_share_a_sqlite_database_in_wal_mode() {
        let (ramet, main) = empty_volume();
        let output = ramet.sh(
            &main,
            r#"sqlite3 db 'pragma journal_mode = wal; create table rows (writer, number)'
               insert() {
                   for number in {1..200}; do echo "insert into rows values ($1, $number);"; done |
                       sqlite3 -bail -cmd '.timeout 60000' db
               }
               insert 1 & other=$!
               insert 2
               wait $other
               sqlite3 db 'select count(*) from (select distinct * from rows); pragma integrity_check'"#,
        );
        assert_eq!(output, "wal\n400\nok\n");
    }

    fn rename_honours_its_flags() {
        let (ramet, main) = empty_volume();
        ramet.sh(&main, "echo a > a; echo b > b");
        let rename = |flags| renameat_with(CWD, main.join("a"), CWD, main.join("b"), flags);
        assert_eq!(rename(RenameFlags::EXCHANGE), Ok(()));
        assert_eq!(rename(RenameFlags::NOREPLACE), Err(Errno::EXIST));
        ramet.restart();
        assert_eq!(ramet.sh(&main, "cat a b"), "b\na\n");
    }

    fn an_unlinked_open_file_works_until_it_is_closed() {
        let (ramet, main) = empty_volume();
        let file = File::create_new(main.join("file")).unwrap();
        file.write_all_at(&[7; 1 << 20], 0).unwrap();
        fs::remove_file(main.join("file")).unwrap();
        file.set_len(1 << 19).unwrap();
        file.set_permissions(Permissions::from_mode(0o600)).unwrap();
        let metadata = file.metadata().unwrap();
        assert_eq!((metadata.len(), metadata.mode() & 0o777, metadata.nlink()), (1 << 19, 0o600, 0));
        let mut last = [0];
        file.read_exact_at(&mut last, (1 << 19) - 1).unwrap();
        assert_eq!(last, [7]);
        assert!(size_of_main(&ramet) >= 1 << 19);
        drop(file);
        ramet_tests::eventually("its space returns", || size_of_main(&ramet) == 0);
    }

    fn an_unlinked_open_file_is_freed_after_a_crash() {
        let (ramet, main) = empty_volume();
        let file = File::create_new(main.join("file")).unwrap();
        file.write_all_at(&[7; 1 << 20], 0).unwrap();
        fs::remove_file(main.join("file")).unwrap();
        file.sync_all().unwrap();
        assert!(size_of_main(&ramet) >= 1 << 20);
        ramet.kill();
        ramet.serve("");
        assert_eq!(fs::read_dir(&main).unwrap().count(), 0);
        ramet_tests::eventually("its space returns", || size_of_main(&ramet) == 0);
    }

    fn a_program_runs_as_soon_as_it_is_copied_in() {
        let (ramet, main) = empty_volume();
        let output = ramet.sh(&main, "for round in {1..100}; do cp /bin/echo echo; ./echo $round; done | wc -l");
        assert_eq!(output, "100\n");
        assert!(Command::new(main.join("echo")).output().unwrap().status.success());
    }

    fn tools_tell_a_file_from_its_fork() {
        let (ramet, main) = empty_volume();
        ramet.sh(&main, "mkdir dir && echo old > dir/file && ln dir/file dir/link && ramet branch app fork");
        fs::write(ramet.path("app/fork/dir/file"), "new\n").unwrap();
        assert_eq!(ramet.try_sh(ramet.path("app"), "diff -r main fork").status, 1);
        let archive = ramet.sh("", "mkdir out && tar -C store.mnt/app -c main fork | tar -C out -x && cat out/*/dir/file");
        assert_eq!(archive, "new\nold\n");
        assert_eq!(ramet.sh(ramet.path("app"), "cp fork/dir/file main/dir/file && cat main/dir/link"), "new\n");
    }
}

#[test]
fn listings_holes_file_handles_and_overlays_work_as_on_a_disk_as_root() {
    let (ramet, main) = empty_volume();
    ramet
        .sh(main, concat!("python3 ", env!("CARGO_MANIFEST_DIR"), "/tests/e2e/kernel_features.py"));
}
