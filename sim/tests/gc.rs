//! Gc at the moments that a real machine reaches only by luck.

#![allow(clippy::unwrap_used)]

use std::sync::{Arc, mpsc};
use std::time::Duration;

use ramet_fs::{Error, Files, Ino, NewBranches, NewCheckpoint, NewInode, Tree, Workspaces};
use ramet_sim::{Fault, Machine};
use ramet_store::waiting::without_waiting;

const FILE_BYTES: usize = 1 << 20;

fn start() -> (Machine, Arc<Workspaces>, Files) {
    let machine = Machine::new(1);
    let workspaces = machine.start().unwrap();
    let main = workspaces.create_volume("app").unwrap();
    (machine, workspaces, main)
}

fn put(files: &Files, name: &str, byte: u8) {
    let created = files.edit(|edit| edit.create(Ino::ROOT, name.as_bytes(), NewInode::file(0o644)));
    files.write(created.unwrap().0, 0, &vec![byte; FILE_BYTES]).unwrap();
}

fn holds(tree: &Tree, name: &str, byte: u8) -> bool {
    let ino = tree.resolve(Ino::ROOT, name.as_bytes()).unwrap();
    tree.read(ino, 0, usize::MAX).unwrap() == vec![byte; FILE_BYTES]
}

fn unlink(files: &Files, name: &str) {
    files.edit_freeing(|edit| edit.unlink(Ino::ROOT, name.as_bytes())).unwrap();
}

fn fork(workspaces: &Workspaces, from: &str, name: &str) -> Files {
    let new = NewBranches { names: vec![name.into()], ..NewBranches::default() };
    workspaces.branch(&workspaces.files("app", from).unwrap(), &new).unwrap();
    workspaces.files("app", name).unwrap()
}

/// How many files' worth gc frees.
fn collect(workspaces: &Workspaces, main: &Files) -> u64 {
    (workspaces.collect(main.volume(), false).unwrap().freed_bytes + FILE_BYTES as u64 / 4)
        / FILE_BYTES as u64
}

#[test]
fn a_slow_read_and_a_slow_upload_keep_their_data() {
    let (_machine, workspaces, main) = start();
    put(&main, "read", 1);
    let reader = main.tree().unwrap();
    let mut upload = main.stage(NewInode::file(0o644)).unwrap();
    upload.append(&vec![2; FILE_BYTES]).unwrap();
    unlink(&main, "read");
    assert_eq!(collect(&workspaces, &main), 0);
    main.edit(|edit| edit.link(upload.ino(), Ino::ROOT, b"uploaded")).unwrap();
    assert!(holds(&reader, "read", 1));
    drop(reader);
    assert_eq!(collect(&workspaces, &main), 1);
    assert!(holds(&main.tree().unwrap(), "uploaded", 2));
}

#[test]
fn a_fork_made_after_marking_outlives_its_source() {
    let (machine, workspaces, main) = start();
    put(&main, "dead", 1);
    unlink(&main, "dead");
    put(&fork(&workspaces, "main", "source"), "kept", 2);
    let (inside, volume) = (workspaces.clone(), main.volume().clone());
    machine.disk.interrupt_freeing(0, move || {
        put(&fork(&inside, "source", "child"), "later", 3);
        inside.delete_refs(&volume, &["source".into()]).unwrap();
    });
    assert_eq!([(); 2].map(|()| collect(&workspaces, &main)), [1, 0]);
    machine.disk.cut_power();
    let child = machine.start().unwrap().files("app", "child").unwrap().tree().unwrap();
    assert!(holds(&child, "kept", 2) && holds(&child, "later", 3));
}

#[test]
fn a_writer_that_outruns_a_gc_waits_for_its_end() {
    let (machine, workspaces, main) = start();
    put(&main, "dead", 1);
    unlink(&main, "dead");
    put(&main, "hot", 2);
    let ino = main.tree().unwrap().resolve(Ino::ROOT, b"hot").unwrap();
    let (mut noise, files) = (vec![0; FILE_BYTES], main.clone());
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let overwrite = move || without_waiting(|| files.write(ino, 0, &noise));
    let (inside, (tell, told)) = (overwrite.clone(), mpsc::channel());
    machine.disk.interrupt_freeing(0, move || {
        tell.send((0..200).find_map(|done| Some((done, inside().err()?)))).unwrap();
    });
    collect(&workspaces, &main);
    let (done, refusal) = told.try_recv().unwrap().expect("it never had to wait");
    assert!(matches!(refusal, Error::Store(ramet_store::Error::WouldWait)), "{refusal}");
    assert!(done > 100, "it had to wait after {done} MiB");
    overwrite().unwrap();
}

#[test]
fn a_read_that_fails_while_marking_frees_nothing() {
    let (machine, workspaces, main) = start();
    put(&main, "kept", 1);
    put(&main, "dead", 2);
    unlink(&main, "dead");
    main.volume().flush().unwrap();
    let before = machine.disk.used_bytes();
    machine.disk.schedule(Fault::Read, 1);
    assert_eq!(main.volume().collect().unwrap_err().code(), "io");
    assert!(machine.disk.used_bytes() >= before);
    assert_eq!(collect(&workspaces, &main), 1);
    assert!(holds(&main.tree().unwrap(), "kept", 1));
}

#[test]
fn what_a_rollback_replaced_is_kept_for_a_day_and_then_freed() {
    let (machine, workspaces, main) = start();
    workspaces.checkpoint(&main, &NewCheckpoint::default()).unwrap();
    put(&main, "undone", 1);
    let undo = workspaces.rollback(&main, None).unwrap().undo.name;
    machine.wait(Duration::from_secs(24 * 60 * 60 - 1));
    assert_eq!(collect(&workspaces, &main), 0);
    assert!(holds(&workspaces.files("app", &undo).unwrap().tree().unwrap(), "undone", 1));
    machine.wait(Duration::from_secs(1));
    assert_eq!(collect(&workspaces, &main), 1);
    assert!(workspaces.files("app", &undo).is_err());
}

#[test]
fn the_padding_of_many_small_syncs_does_not_use_up_a_quota() {
    let (_machine, _workspaces, main) = start();
    main.volume().set_quota(Some(FILE_BYTES as u64)).unwrap();
    let (ino, _) =
        main.edit(|edit| edit.create(Ino::ROOT, b"journal", NewInode::file(0o644))).unwrap();
    let append = |line: u64| main.write(ino, line * 10, b"ten bytes\n").and_then(|()| main.sync());
    (0..500).try_for_each(append).unwrap();
}

#[test]
fn at_the_quota_a_refused_write_runs_gc_only_if_something_may_have_died() {
    let (machine, _workspaces, main) = start();
    put(&main, "read", 1);
    let reader = main.tree().unwrap();
    unlink(&main, "read");
    main.volume().set_quota(Some(FILE_BYTES as u64)).unwrap();
    let write = || main.edit(|edit| edit.create(Ino::ROOT, b"new", NewInode::file(0o644)));
    assert_eq!(write().unwrap_err().code(), "quota");
    // A gc would sync.
    machine.disk.schedule(Fault::Sync, 0);
    (0..10).for_each(|_| assert_eq!(write().unwrap_err().code(), "quota"));
    assert!(machine.disk.struck().is_empty());
    machine.disk.withdraw_faults();
    drop(reader);
    write().unwrap();
}
