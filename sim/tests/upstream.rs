//! What happens to a branch while a request to its upstream bucket is under way.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use ramet_fs::copy::CopyOptions;
use ramet_fs::merge::Promote;
use ramet_fs::upstream::{ForeignObject, Listed, Upstream};
use ramet_fs::{Files, Ino, NewBranches, Timestamp, Tree, Workspaces};
use ramet_sim::Machine;
use ramet_store::{Result, Tuning};

/// An object's first byte is its ETag.
#[derive(Default)]
struct Memory {
    objects: Mutex<BTreeMap<String, Vec<u8>>>,
    during_get: Mutex<Option<Box<dyn Fn() + Send>>>,
    during_put: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

fn describe(key: &str, bytes: &[u8]) -> ForeignObject {
    ForeignObject { key: key.into(), size: bytes.len() as u64, etag: bytes[0].to_string() }
}

impl Upstream for Memory {
    fn list(&self) -> Result<Vec<Listed>> {
        let (objects, modified) = (self.objects.lock(), Timestamp::default());
        Ok(objects
            .iter()
            .map(|(key, bytes)| Listed { object: describe(key, bytes), modified })
            .collect())
    }

    fn head(&self, key: &str) -> Result<Option<ForeignObject>> {
        Ok(self.objects.lock().get(key).map(|bytes| describe(key, bytes)))
    }

    fn get(&self, object: &ForeignObject, range: Range<u64>) -> Result<Option<Vec<u8>>> {
        self.during_get.lock().iter().for_each(|action| action());
        let [start, end] = [range.start, range.end].map(|at| usize::try_from(at).unwrap());
        let bytes = self.objects.lock()[&object.key].clone();
        Ok((describe(&object.key, &bytes) == *object).then(|| bytes[start..end].into()))
    }

    fn put(
        &self,
        key: &str,
        _: Option<&ForeignObject>,
        tree: &Tree,
        ino: Ino,
    ) -> ramet_fs::Result<Option<ForeignObject>> {
        self.during_put.lock().take().into_iter().for_each(|action| action());
        self.objects.lock().insert(key.into(), tree.read(ino, 0, usize::MAX)?);
        Ok(self.head(key)?)
    }

    fn delete(&self, _: &ForeignObject) -> Result<bool> {
        unreachable!()
    }
}

/// A volume that shows the objects `large` and `small`, and its branches `main` and `try`.
fn start() -> (Arc<Workspaces>, Arc<Memory>, [Files; 2]) {
    let mut machine = Machine::new(1);
    machine.tuning = Tuning { ballast_bytes: 2 << 20, ..Tuning::default() };
    let objects = [("large".to_owned(), vec![1; 300 << 10]), ("small".to_owned(), b"old".into())];
    let bucket = Arc::new(Memory { objects: Mutex::new(objects.into()), ..Memory::default() });
    let workspaces = machine.start().unwrap();
    let main = workspaces.create_volume("app").unwrap();
    main.show_bucket("s3://team", &*bucket).unwrap();
    workspaces.set_upstream(main.volume().id(), Some(bucket.clone()));
    let new = NewBranches { names: vec!["try".into()], ..NewBranches::default() };
    workspaces.branch(&main, &new).unwrap();
    let fork = workspaces.files("app", "try").unwrap();
    (workspaces, bucket, [main, fork])
}

fn overwrite(files: &Files, bytes: &[u8]) {
    files.write(files.tree().unwrap().resolve(Ino::ROOT, b"small").unwrap(), 0, bytes).unwrap();
}

/// Checks that `work` reads from the bucket, and that a writer gets into `branch` during each read.
fn keeps_no_writer_out(bucket: &Memory, branch: &Files, work: impl FnOnce()) {
    let (branch, (report, reports)) = (branch.clone(), mpsc::channel());
    *bucket.during_get.lock() = Some(Box::new(move || {
        let (branch, (done, is_done)) = (branch.clone(), mpsc::channel());
        std::thread::spawn(move || done.send(branch.reference().lock().is_ok()));
        report.send(is_done.recv_timeout(Duration::from_secs(20)) == Ok(true)).unwrap();
    }));
    work();
    let got_in: Vec<bool> = reports.try_iter().collect();
    assert!(!got_in.is_empty() && !got_in.contains(&false), "{got_in:?}");
}

fn copy_all(from: &Files, into: &Files) {
    let tree = from.tree().unwrap();
    into.copy_from(&tree, tree.find(b"").unwrap().unwrap(), &CopyOptions::default()).unwrap();
}

#[test]
fn a_push_is_not_undone_by_the_next_after_a_rollback_in_its_course() {
    let (workspaces, bucket, [_, fork]) = start();
    overwrite(&fork, b"new");
    let (all, branch) = (workspaces.clone(), fork.clone());
    *bucket.during_put.lock() = Some(Box::new(move || drop(all.rollback(&branch, None).unwrap())));
    assert_eq!(workspaces.push(&fork, false).unwrap().changes.len(), 1);
    assert!(workspaces.push(&fork, false).unwrap().changes.is_empty());
    assert_eq!(bucket.objects.lock()["small"], b"new");
}

#[test]
fn a_write_in_the_course_of_a_push_goes_with_the_next() {
    let (workspaces, bucket, [_, fork]) = start();
    overwrite(&fork, b"new");
    let branch = fork.clone();
    *bucket.during_put.lock() = Some(Box::new(move || overwrite(&branch, b"later")));
    for expected in ["new", "later"] {
        assert!(workspaces.push(&fork, false).unwrap().conflicts.is_empty());
        assert_eq!(bucket.objects.lock()["small"], expected.as_bytes());
    }
}

#[test]
fn writers_go_on_while_a_promote_reads_the_bucket() {
    for dry_run in [true, false] {
        let (workspaces, bucket, [main, fork]) = start();
        overwrite(&main, b"old");
        overwrite(&fork, b"new");
        let how = Promote { dry_run, ..Promote::default() };
        keeps_no_writer_out(&bucket, &main, || {
            assert!(workspaces.promote(&fork, &main, &how).unwrap().conflicts.is_empty());
        });
    }
}

#[test]
fn writers_go_on_while_a_copy_reads_the_bucket() {
    let (workspaces, bucket, [main, _]) = start();
    let other = workspaces.create_volume("other").unwrap();
    keeps_no_writer_out(&bucket, &other, || copy_all(&main, &other));

    // Copying `large` opens an edit, and `small` has to be compared after it.
    let (_workspaces, bucket, [main, fork]) = start();
    let large = fork.tree().unwrap().resolve(Ino::ROOT, b"large").unwrap();
    fork.edit(|edit| edit.truncate(large, 1)).unwrap();
    overwrite(&fork, b"new");
    keeps_no_writer_out(&bucket, &main, || copy_all(&fork, &main));
}
