//! `create --from`: folders, and archives as real tools write them.

use std::fs;

use ramet_tests::awkward::AWKWARD_TREE;
use ramet_tests::{Ramet, eventually, for_each_user};
use tar::EntryType;

/// Every path under `dir`, with what an import must keep of it.
fn listing(ramet: &Ramet, dir: &str, time: &str) -> String {
    let script = format!(
        r#"export LC_ALL=C
           find . -type d -printf '%p %m {time}\n' -o -printf '%p %y %m %n %s %l {time}\n' | sort | cat -v
           find . -type f -print0 | sort -z | xargs -0 cksum | cat -v"#
    );
    ramet.sh(dir, &script)
}

fn xattrs(ramet: &Ramet, dir: &str) -> String {
    ramet.sh(dir, "getfattr -d -e hex plain empty")
}

for_each_user! {
    fn a_folder_is_imported_exactly() {
        let ramet = Ramet::start();
        ramet.sh("", AWKWARD_TREE);
        let created = ramet.json("create app --from source");
        ramet.restart();
        assert_eq!(listing(&ramet, "store.mnt/app/main", "%T@"), listing(&ramet, "source", "%T@"));
        assert_eq!(xattrs(&ramet, "store.mnt/app/main"), xattrs(&ramet, "source"));
        assert!(created["bytes"].as_u64().unwrap() < 4 << 20, "holes were filled: {created}");
    }

    fn a_file_that_cannot_be_read_fails_the_import() {
        let ramet = Ramet::start();
        ramet.sh("", "mkdir source && head -c 1M /dev/urandom > source/a && echo x > source/b && chmod 0 source/b");
        let as_owner = "setpriv --bounding-set -dac_override,-dac_read_search";
        let prefix = if rustix::process::geteuid().is_root() { as_owner } else { "" };
        ramet.try_sh("", &format!("{prefix} ramet create app --from source")).says(1, &["source/b", "denied"]);
        assert!(ramet.names("list").is_empty());
    }
}

#[test]
fn every_common_archive_format_gives_the_same_tree() {
    let ramet = Ramet::start();
    ramet.sh("", AWKWARD_TREE);
    let writers = [
        ("tar --format=gnu --sparse -c", "%Ts"),
        ("tar --format=gnu --sparse --label=backup -cz", "%Ts"),
        ("tar --format=pax --xattrs --sparse --zstd -c", "%T@"),
        ("tar --format=pax --xattrs --sparse --sparse-version=0.0 -c", "%T@"),
        ("tar --format=pax --xattrs --sparse --sparse-version=0.1 -c", "%T@"),
        ("bsdtar -cz", "%Ts"),
        ("bsdtar -cj", "%Ts"),
        ("bsdtar -cJ --options compression-level=0", "%Ts"),
        ("bsdtar -c --zstd", "%Ts"),
    ];
    for (index, (writer, time)) in writers.into_iter().enumerate() {
        ramet.sh("source", &format!("{writer} -f - . | ramet create app-{index} --from -"));
        let main = format!("store.mnt/app-{index}/main");
        assert_eq!(listing(&ramet, &main, time), listing(&ramet, "source", time), "{writer}");
        if writer.contains("xattrs") {
            assert_eq!(xattrs(&ramet, &main), xattrs(&ramet, "source"), "{writer}");
        }
    }
}

#[test]
fn a_zip_file_gives_what_unzip_does() {
    let ramet = Ramet::start();
    let fill = "mkdir -p source/a/empty; cd source; seq 99999 > a/text; echo run > 'é ü'; chmod 750 'é ü'; ln -s a/text link";
    ramet.sh("", &format!("{fill}; touch -d '2001-02-03 04:05:06' a/text"));
    let writers = [
        "zip -qry ../0.zip .",
        "zip -qryX -Z bzip2 ../1.zip .",
        "bsdtar --format zip -cf - * | cat > ../2.zip",
    ];
    for (index, writer) in writers.into_iter().enumerate() {
        let import = format!(
            "unzip -q {index}.zip -d out-{index}; ramet create app-{index} --from - < {index}.zip"
        );
        ramet.sh("source", &format!("export LC_ALL=C.UTF-8; {writer}; cd ..; {import}"));
        let main = format!("store.mnt/app-{index}/main");
        assert_eq!(
            listing(&ramet, &main, ""),
            listing(&ramet, &format!("out-{index}"), ""),
            "{writer}"
        );
        assert_eq!(ramet.sh(main, "date -r a/text '+%F %T'"), "2001-02-03 04:05:06\n");
    }
    let as_windows = r"import zipfile
entry = zipfile.ZipInfo('a\\b.txt'); entry.create_system = 0
with zipfile.ZipFile('windows.zip', 'w') as out: out.writestr(entry, 'text')";
    ramet.sh(
        "",
        &format!(
            "/usr/bin/python3 <<'END'\n{as_windows}\nEND\nramet create windows --from windows.zip"
        ),
    );
    assert_eq!(ramet.sh("store.mnt/windows/main", "stat -c %a a/b.txt; cat a/b.txt"), "644\ntext");
}

#[test]
fn other_tools_unpack_the_archive_of_a_ref_exactly() {
    let ramet = Ramet::start();
    ramet.sh("", AWKWARD_TREE);
    let get = "curl -sSf --noproxy '*' --unix-socket store/api.sock http://localhost/v1/volumes/app/refs/main/archive";
    ramet.sh("", &format!("ramet create app --from source; {get} > app.tar"));
    for reader in ["tar", "bsdtar"] {
        ramet.sh(
            "",
            &format!("mkdir {reader}; {reader} -C {reader} -xpf app.tar; touch -r source {reader}"),
        );
        assert_eq!(listing(&ramet, reader, "%T@"), listing(&ramet, "source", "%T@"), "{reader}");
    }
}

#[test]
fn a_git_archive_and_an_appended_archive_are_imported() {
    let ramet = Ramet::start();
    let output = ramet.sh(
        "",
        r#"git init -q repo && mkdir -p repo/a/b && echo first > repo/a/b/file
           git -C repo add -A && git -C repo commit -qm first && git -C repo archive HEAD > repo.tar
           echo second > repo/a/b/file && tar -C repo -rf repo.tar a/b/file
           ramet create app --from repo.tar >&2 && cd store.mnt/app/main && find . -type f && cat a/b/file"#,
    );
    assert_eq!(output, "./a/b/file\nsecond\n");
}

#[test]
fn a_folder_on_the_mount_or_around_the_store_is_imported() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app && echo ours > store.mnt/app/main/file && ramet create copy --from store.mnt/app/main");
    assert_eq!(ramet.sh("", "cat store.mnt/copy/main/file && touch local"), "ours\n");
    ramet.run("create home --from .").says(0, &["left out", "store.mnt"]);
    assert_eq!(ramet.sh("", "ls store.mnt/home/main"), "local\n");
}

#[test]
fn a_broken_archive_is_refused_and_leaves_nothing() {
    let ramet = Ramet::start();
    ramet.sh("", "mkdir source && head -c 4096000 /dev/urandom > source/a && echo b > source/b && tar -C source -cf whole a b");
    let overwrite = |at| format!("dd if=/dev/zero of=bad bs=1 seek={at} conv=notrunc status=none");
    let cases = [
        ("head -c 100000 whole > bad".to_owned(), "ends too early"),
        ("head -c 4096512 whole > bad".to_owned(), "ends too early"),
        ("gzip -1 < whole > bad; truncate -s -4 bad".to_owned(), "broken"),
        ("zstd < whole > bad; truncate -s -2 bad".to_owned(), "broken"),
        (format!("gzip -1 < whole > bad; {} count=8", overwrite(50_000)), "broken"),
        (format!("cp whole bad; {} count=1", overwrite(4_096_512)), "checksum"),
        (format!("cp whole bad; {} count=512", overwrite(4_096_512)), "after its end"),
        ("echo some notes > bad".to_owned(), "not a tar archive"),
        ("seq 1000000 > bad".to_owned(), "not a tar archive"),
        (": > bad".to_owned(), "empty"),
        ("xz -0 < whole > bad; truncate -s -4 bad".to_owned(), "broken"),
        ("bzip2 -1 < whole > bad; truncate -s -4 bad".to_owned(), "broken"),
        ("zip -q0 - source/a | cat > bad; truncate -s -30 bad".to_owned(), "cut short"),
        (
            "zip -q in.zip source/b; zip -q0 out.zip in.zip whole; head -c 9999 out.zip > bad"
                .to_owned(),
            "cut short",
        ),
        (format!("cp out.zip bad; {} count=8", overwrite(50_000)), "broken"),
        ("zip -qP word - source/b | cat > bad".to_owned(), "password"),
    ];
    for (script, cause) in cases {
        ramet.sh("", &script);
        ramet.run("create app --from bad").says(1, &[cause, "hint: "]);
    }
    ramet.restart();
    assert!(ramet.names("list").is_empty());
    ramet.ok("create app --from whole");
}

/// An archive of empty entries, each a name, a type and a link's target, written as they are.
fn archive(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, kind, target) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.set_size(0);
        header.set_cksum();
        builder.append(&header, std::io::empty()).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn an_archive_that_climbs_out_is_refused() {
    use EntryType::{Link, Regular, Symlink};
    let ramet = Ramet::start();
    let cases: [(&[_], _); 5] = [
        (&[("fine", Regular, ""), ("../escape", Regular, "")], "climbs out"),
        (&[("a/../../escape", Regular, "")], "climbs out"),
        (&[("link", Link, "../escape")], "climbs out"),
        (&[("link", Symlink, ".."), ("link/escape", Regular, "")], "not a directory"),
        (&[("link", Link, "missing")], "hard link"),
    ];
    for (entries, cause) in cases {
        fs::write(ramet.dir().join("bad.tar"), archive(entries)).unwrap();
        ramet
            .run("create app --from bad.tar")
            .says(1, &[entries.last().unwrap().0, cause, "hint: "]);
    }
    assert!(ramet.names("list").is_empty());

    fs::write(ramet.dir().join("rooted.tar"), archive(&[("/top/file", Regular, "")])).unwrap();
    ramet.ok("create app --from rooted.tar");
    assert!(ramet.path("app/main/top/file").is_file());
}

#[test]
fn an_import_that_is_interrupted_leaves_nothing() {
    let ramet = Ramet::start();
    ramet.sh("", "head -c 20M /dev/urandom > data && tar -cf whole data && mkfifo pipe");
    for victim in ["$!", "$(cat store/daemon.pid)"] {
        let script = format!(
            "ramet create app --from pipe & exec 3> pipe; head -c 15M whole >&3; kill -KILL {victim}; exec 3>&-; wait $!"
        );
        assert_ne!(ramet.try_sh("", &script).status, 0);
        assert!(ramet.names("list").is_empty());
        eventually("the daemon has dropped it", || ramet.sh("", "ls store/volumes").is_empty());
    }
    assert_eq!(ramet.json("create app --from whole")["bytes"], 20 << 20);
}
