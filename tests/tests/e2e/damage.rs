//! Bytes that rot on the disk.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ramet_fs::{Files, Ino, NewInode, Workspaces};
use ramet_store::Store;
use ramet_tests::Ramet;
use serde_json::json;

use crate::posix::empty_volume;

fn volume_files(ramet: &Ramet, pattern: &str) -> Vec<PathBuf> {
    let found = ramet.sh("", &format!("find store/volumes -name '{pattern}'"));
    found.lines().map(|path| ramet.dir().join(path)).collect()
}

/// Changes each place where the log holds `text`.
fn rot(ramet: &Ramet, text: &str) {
    let mut places = 0;
    for path in volume_files(ramet, "0*") {
        let (bytes, file) =
            (fs::read(&path).unwrap(), fs::File::options().write(true).open(&path).unwrap());
        for (at, _) in
            bytes.windows(text.len()).enumerate().filter(|(_, part)| *part == text.as_bytes())
        {
            file.write_all_at(b"?", at as u64).unwrap();
            places += 1;
        }
    }
    assert!(places > 0, "the log does not hold {text}");
}

#[test]
fn damage_to_one_file_gives_eio_and_is_named_in_each_ref_that_has_it() {
    let (ramet, main) = empty_volume();
    ramet.sh(&main, "mkdir dir && echo precious > dir/bad && echo other > good");
    ramet.sh(&main, "ramet checkpoint app/main saved && ramet branch app/saved fork");
    ramet.sh(ramet.path("app/fork"), "echo rewritten > dir/bad && ramet create sound");
    assert!(ramet.ok("verify").contains("app: sound (3 refs"));
    ramet.restart();
    rot(&ramet, "precious");

    ramet.try_sh(&main, "cat dir/bad").says(1, &["Input/output error"]);
    assert_eq!(ramet.sh(&main, "cat good ../fork/dir/bad"), "other\nrewritten\n");
    let outcome = ramet.run("verify");
    outcome.says(1, &["2 files are damaged", "hint: "]);
    for line in ["app/main/dir/bad: ", "app/saved/dir/bad: ", "sound: sound"] {
        assert!(outcome.stdout.contains(line), "{outcome:#?}");
    }
    ramet.sh(&main, "rm dir/bad && ramet delete app/fork app/saved && ramet gc && ramet verify");
}

#[test]
fn a_damaged_node_is_found_behind_the_cache_and_spares_most_files() {
    let (ramet, main) = empty_volume();
    ramet.sh(
        &main,
        "for n in $(seq 300); do echo $n > $n; [ $n != 150 ] || ln -s unmistakable link; done",
    );
    ramet.ok("verify");
    rot(&ramet, "unmistakable");
    let (status, found) = ramet.api("POST", "/v1/verify", "");
    let damage = found[0]["damage"].as_array().unwrap();
    assert!(status == 200 && damage.len() < 50, "{found}");
    assert!(damage.iter().any(|one| one["ref"] == "main" && one["path"] == "/link"), "{found}");
    ramet.restart();
    assert_eq!(ramet.sh(&main, "cat 1 300"), "1\n300\n");
    ramet.run("gc").says(1, &["damaged", "ramet verify"]);
}

#[test]
fn a_damaged_slot_of_the_anchor_is_repaired() {
    let (ramet, main) = empty_volume();
    ramet.sh(&main, "echo kept > file");
    for offset in [100, 4096 + 100] {
        ramet.restart();
        let anchor =
            fs::File::options().write(true).open(&volume_files(&ramet, "anchor")[0]).unwrap();
        // No flush may write over the slot before verify reads it.
        ramet.ok("verify");
        anchor.write_all_at(b"?", offset).unwrap();
        assert_eq!(ramet.json("verify app")[0]["repaired"], json!(["a slot of the anchor"]));
        assert_eq!(ramet.json("verify app")[0]["repaired"], json!([]));
    }
    ramet.restart();
    assert_eq!(ramet.sh(&main, "cat file"), "kept\n");
}

fn create_synced(files: &Files, name: &str) {
    files.edit(|edit| edit.create(Ino::ROOT, name.as_bytes(), NewInode::file(0o644))).unwrap();
    files.sync().unwrap();
}

#[test]
fn damaged_records_keep_a_volume_shut_until_it_is_salvaged() {
    let ramet = Ramet::unstarted();
    // A daemon would soon flush these records, after which they no longer matter.
    let workspaces = Workspaces::new(Store::open_dir(&ramet.store()).unwrap());
    let main = workspaces.create_volume("app").unwrap();
    ["before", "unmistakable", "after"].into_iter().for_each(|name| create_synced(&main, name));
    drop((main, workspaces));
    rot(&ramet, "unmistakable");

    ramet.serve("");
    ramet.run("list app").says(1, &["damaged", "ramet verify"]);
    ramet.run("verify").says(1, &["ramet verify app --salvage"]);
    ramet.run("verify --salvage").says(2, &["VOLUME"]);
    assert!(ramet.ok("verify app --salvage").contains("gave up every change from"));
    ramet.sh(ramet.path("app/main"), "touch new && sync new");
    ramet.kill();
    ramet.serve("");
    assert_eq!(ramet.sh(ramet.path("app/main"), "ls"), "before\nnew\n");
    assert_eq!(ramet.json("verify app --salvage")[0]["lost"], json!([]));
}
