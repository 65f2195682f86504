//! Records with a small file each, so that a change costs the same however many there are.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use ramet_protocol::Result;
use ramet_store::saved;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// How long a change waits for the uses that are under way. A guest can make one last for ever.
const PATIENCE: Duration = Duration::from_secs(2);

/// The locks of one record.
#[derive(Default)]
pub struct Turn {
    changing: Mutex<()>,
    using: RwLock<()>,
}

impl Turn {
    /// For a change. No use begins meanwhile.
    pub fn alone(&self) -> impl Sized {
        (self.changing.lock(), self.using.try_write_for(PATIENCE))
    }

    pub fn shared(&self) -> impl Sized {
        let _no_change = self.changing.lock();
        self.using.read()
    }
}

type Entry<T> = (Arc<T>, Arc<Turn>);

/// Their ids are Ramet's own, and are safe as names of files.
pub struct Records<T> {
    directory: PathBuf,
    table: Mutex<BTreeMap<String, Entry<T>>>,
}

impl<T: DeserializeOwned + Serialize> Records<T> {
    /// One that cannot be read is left on the disk, and out of the table.
    pub fn open(directory: PathBuf) -> Self {
        let paths =
            fs::read_dir(&directory).into_iter().flatten().flatten().map(|entry| entry.path());
        let read = |path: PathBuf| {
            let id = path.file_name()?.to_str()?.strip_suffix(".json")?.to_owned();
            let record =
                saved::read(&path).inspect_err(|error| tracing::warn!("{error}")).ok()??;
            Some((id, (Arc::new(record), Arc::default())))
        };
        Self { table: Mutex::new(paths.filter_map(read).collect()), directory }
    }

    pub fn get(&self, id: &str) -> Option<Arc<T>> {
        self.table.lock().get(id).map(|(record, _)| record.clone())
    }

    pub fn turn(&self, id: &str) -> Arc<Turn> {
        self.table.lock().get(id).map(|(_, turn)| turn.clone()).unwrap_or_default()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.table.lock().values().map(|(record, _)| record.clone()).collect()
    }

    /// It is on the disk before it takes effect.
    pub fn put(&self, id: &str, record: T) -> Result<Arc<T>> {
        saved::create_directory(&self.directory)?;
        saved::write(&self.path(id), &record)?;
        let (record, turn) = (Arc::new(record), self.turn(id));
        self.table.lock().insert(id.into(), (record.clone(), turn));
        Ok(record)
    }

    pub fn remove(&self, id: &str) {
        if self.table.lock().remove(id).is_some()
            && let Err(error) = fs::remove_file(self.path(id))
        {
            tracing::warn!("cannot remove {}: {error}", self.path(id).display());
        }
    }

    fn path(&self, id: &str) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }
}
