//! Several hosts on one bucket, at moments that random histories seldom reach, and in the commands
//! that they leave out.

#![allow(clippy::unwrap_used)]

mod durability;
mod promote;
mod requests;
mod upkeep;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use ramet_fs::{Files, Ino, NewBranches, NewInode, Workspaces};
use ramet_sim::Machine;
use ramet_store::remote::{Bucket, Options};
use ramet_store::{Tuning, Volume};

type Interruption = (&'static str, Box<dyn FnOnce() + Send>);

#[derive(Default)]
struct Memory {
    objects: Mutex<BTreeMap<String, Vec<u8>>>,
    requests: AtomicUsize,
    is_down: AtomicBool,
    interruption: Mutex<Option<Interruption>>,
}

impl Memory {
    /// Runs `action` just before the next request of a kind.
    fn before(&self, kind: &'static str, action: impl FnOnce() + Send + 'static) {
        *self.interruption.lock() = Some((kind, Box::new(action)));
    }

    fn requests_of(&self, work: impl FnOnce()) -> usize {
        let before = self.requests.load(Ordering::SeqCst);
        work();
        self.requests.load(Ordering::SeqCst) - before
    }

    fn serve<T>(
        &self,
        kind: &str,
        request: impl FnOnce(&mut BTreeMap<String, Vec<u8>>) -> T,
    ) -> io::Result<T> {
        let due = self.interruption.lock().take_if(|(awaited, _)| *awaited == kind);
        due.into_iter().for_each(|(_, action)| action());
        self.requests.fetch_add(1, Ordering::SeqCst);
        match self.is_down.load(Ordering::SeqCst) {
            true => Err(io::Error::other("the bucket is down")),
            false => Ok(request(&mut self.objects.lock())),
        }
    }
}

impl Bucket for Memory {
    fn get(&self, key: &str, range: Option<Range<u64>>) -> io::Result<Option<Vec<u8>>> {
        let index = |offset| usize::try_from(offset).unwrap();
        self.serve("get", |objects| {
            let bytes = objects.get(key)?;
            let range = range.map_or(0..bytes.len(), |range| index(range.start)..index(range.end));
            Some(bytes[range].to_vec())
        })
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.serve("put", |objects| drop(objects.insert(key.into(), bytes)))
    }

    fn create(&self, key: &str, bytes: Vec<u8>) -> io::Result<bool> {
        self.serve("create", |objects| {
            !objects.contains_key(key) && objects.insert(key.into(), bytes).is_none()
        })
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        self.serve("list", |objects| {
            let name = |key: &String| Some(key.strip_prefix(directory)?.strip_prefix('/')?.into());
            objects.keys().filter_map(name).collect()
        })
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        self.serve("delete", |objects| keys.iter().for_each(|key| drop(objects.remove(key))))
    }
}

/// A machine with sizes like a real one's.
fn machine(seed: u64) -> Machine {
    let mut machine = Machine::new(seed);
    machine.tuning = Tuning { ballast_bytes: 2 << 20, ..Tuning::default() };
    machine
}

/// A process on a machine of its own, which has the bucket's volumes.
#[derive(Clone)]
struct Host(Arc<Workspaces>);

impl Host {
    fn attach(bucket: &Arc<Memory>, seed: u64) -> Self {
        Self::with_options(bucket, seed, Options { parallel: 1, ..Options::default() })
    }

    fn with_options(bucket: &Arc<Memory>, seed: u64, options: Options) -> Self {
        Self::on(&machine(seed), bucket, options)
    }

    fn on(machine: &Machine, bucket: &Arc<Memory>, options: Options) -> Self {
        let workspaces = machine.start().unwrap();
        workspaces.connect(bucket.clone(), options).unwrap();
        workspaces.store().remote().unwrap().discover().unwrap();
        Self(workspaces)
    }

    fn volume(&self) -> Arc<Volume> {
        self.0.store().volume("app").unwrap()
    }

    fn files(&self, name: &str) -> Files {
        self.0.files("app", name).unwrap()
    }

    fn sync(&self) {
        self.0.expire(&self.volume(), false).unwrap();
        self.volume().exchange().unwrap();
    }

    fn fork(&self, from: &str, name: &str) {
        let new = NewBranches { names: vec![name.into()], ..NewBranches::default() };
        self.0.branch(&self.files(from), &new).unwrap();
    }

    fn delete(&self, name: &str) {
        self.0.delete_refs(&self.volume(), &[name.into()]).unwrap();
    }

    /// Makes `REF/NAME` a new file.
    fn put(&self, address: &str, bytes: &[u8]) {
        if self.read(address).is_some() {
            self.remove(address);
        }
        let (files, name) = self.locate(address);
        files.write(create(&files, name), 0, bytes).unwrap();
    }

    fn remove(&self, address: &str) {
        let (files, name) = self.locate(address);
        files.edit_freeing(|edit| edit.unlink(Ino::ROOT, name)).unwrap();
    }

    fn read(&self, address: &str) -> Option<Vec<u8>> {
        let (files, name) = self.locate(address);
        let tree = files.tree().unwrap();
        Some(tree.read(tree.lookup(Ino::ROOT, name).unwrap()?.ino, 0, usize::MAX).unwrap())
    }

    fn locate<'a>(&self, address: &'a str) -> (Files, &'a [u8]) {
        let (reference, name) = address.split_once('/').unwrap();
        (self.files(reference), name.as_bytes())
    }
}

/// A bucket, and the host that has made the empty volume `app` in it.
fn start() -> (Arc<Memory>, Host) {
    let bucket = Arc::default();
    let first = Host::attach(&bucket, 1);
    first.0.create_volume("app").unwrap();
    first.sync();
    (bucket, first)
}

/// Makes an empty file.
fn create(files: &Files, name: &[u8]) -> Ino {
    files.edit(|edit| edit.create(Ino::ROOT, name, NewInode::file(0o644))).unwrap().0
}

/// Bytes that do not compress.
fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
