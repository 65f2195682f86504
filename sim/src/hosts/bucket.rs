//! A bucket in memory that fails, loses replies, applies writes late, and lets others in between.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

use ramet_store::remote::Bucket;

use super::world::World;
use crate::SimDisk;

#[derive(Clone)]
pub(super) enum Write {
    Put(String, Vec<u8>),
    Create(String, Vec<u8>),
    Delete(Vec<String>),
}

#[derive(Clone, Default)]
pub(super) struct Objects {
    pub stored: BTreeMap<String, Arc<Vec<u8>>>,
    /// Requests whose senders have given up on them.
    pub late: Vec<Write>,
}

impl Objects {
    /// False if a put-if-absent finds its key taken.
    pub fn apply(&mut self, write: Write) -> bool {
        match write {
            Write::Create(key, _) if self.stored.contains_key(&key) => return false,
            Write::Put(key, bytes) | Write::Create(key, bytes) => {
                self.stored.insert(key, Arc::new(bytes));
            }
            Write::Delete(keys) => keys.iter().for_each(|key| drop(self.stored.remove(key))),
        }
        true
    }
}

/// One process's way to the bucket.
pub(super) struct Connection {
    pub world: Weak<World>,
    pub disk: SimDisk,
}

fn lost(what: &str) -> io::Error {
    io::Error::other(format!("simulated: {what}"))
}

impl Connection {
    /// Returns the world, and whether this request is to go wrong.
    fn send(&self, kind: &str) -> io::Result<(Arc<World>, bool)> {
        let world = self.world.upgrade().filter(|_| !self.disk.has_crashed());
        let world = world.ok_or_else(|| lost("the process has ended"))?;
        world.count(&format!("requests: {kind}"));
        let fails = world.before_request();
        Ok((world, fails))
    }

    fn read<T>(&self, kind: &str, read: impl FnOnce(&Objects) -> T) -> io::Result<T> {
        match self.send(kind)? {
            (_, true) => Err(lost("a read failed")),
            (world, false) => Ok(read(&world.objects.lock())),
        }
    }

    fn write(&self, kind: &str, write: Write) -> io::Result<bool> {
        let (world, fails) = self.send(kind)?;
        if !fails {
            return Ok(world.objects.lock().apply(write));
        }
        let (choice, mut objects) = (world.pick(5), world.objects.lock());
        let (what, reply) = match (choice, &write) {
            (0, Write::Create(..)) => ("clashes that stored nothing", Ok(false)),
            (1, Write::Create(..)) => {
                objects.apply(write);
                ("retries that met their own write", Ok(false))
            }
            (0..3, _) => {
                objects.apply(write);
                ("lost replies", Err(lost("the reply was lost")))
            }
            (3, _) => {
                objects.late.push(write);
                ("late writes", Err(lost("a timeout")))
            }
            _ => ("lost writes", Err(lost("a write failed"))),
        };
        world.count(what);
        reply
    }
}

impl Bucket for Connection {
    fn get(&self, key: &str, range: Option<Range<u64>>) -> io::Result<Option<Vec<u8>>> {
        let index = |offset| usize::try_from(offset).unwrap_or(usize::MAX);
        self.read("GET", |objects| {
            let bytes = objects.stored.get(key)?;
            let range = range.map_or(0..bytes.len(), |range| index(range.start)..index(range.end));
            Some(bytes.get(range.start..range.end.min(bytes.len())).unwrap_or_default().to_vec())
        })
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.write("PUT", Write::Put(key.into(), bytes)).map(drop)
    }

    fn create(&self, key: &str, bytes: Vec<u8>) -> io::Result<bool> {
        self.write("PUT", Write::Create(key.into(), bytes))
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        self.read("LIST", |objects| {
            let names = objects
                .stored
                .keys()
                .filter_map(|key| key.strip_prefix(directory)?.strip_prefix('/'));
            names.map(String::from).collect()
        })
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        self.write("DELETE", Write::Delete(keys.into())).map(drop)
    }
}
