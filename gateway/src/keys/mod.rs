//! Access keys.
//!
//! - They live in one file of the store, outside every volume, that only its owner can read.
//! - A change is on disk before it takes effect, so a revoked key stays revoked after a crash.
//! - There is always one owner key, which may do everything. Revoking it makes a new one.

mod grant;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use parking_lot::{Mutex, RwLock};
use ramet_store::host::save_private;
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};
pub use grant::{Grant, Scope};

const FILE_NAME: &str = "keys.json";
const FORMAT: u32 = 1;

/// An access key. It has no `Debug`, so that its secret cannot reach a log.
#[derive(Serialize, Deserialize)]
pub struct Key {
    /// The access key id.
    pub id: String,
    /// The secret access key.
    pub secret: String,
    /// It is the store's owner key.
    pub owner: bool,
    /// When it was made.
    pub created: SystemTime,
    /// What it may do.
    pub grant: Grant,
}

impl Key {
    fn generate(grant: Grant, owner: bool) -> Result<Arc<Self>> {
        let id = format!("RK{}", hex::encode_upper(random::<9>()?));
        Ok(Arc::new(Self {
            id,
            secret: hex::encode(random::<20>()?),
            owner,
            created: SystemTime::now(),
            grant,
        }))
    }

    fn is_live(&self) -> bool {
        self.grant.expires.is_none_or(|expires| SystemTime::now() < expires)
    }
}

/// Bytes that nobody can guess.
pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    Ok(ring::rand::generate::<[u8; N]>(&SystemRandom::new())
        .map_err(|_| Error::Randomness)?
        .expose())
}

type Table = BTreeMap<String, Arc<Key>>;

#[derive(Serialize, Deserialize)]
struct Saved<K> {
    format: u32,
    keys: Vec<K>,
}

/// The access keys of one store.
pub struct Keys {
    path: PathBuf,
    table: RwLock<Table>,
    /// Held while the file is replaced, so that requests need not wait for the disk.
    saving: Mutex<()>,
}

impl Keys {
    /// Loads the keys of the store in `directory`, and makes the owner key if there is none.
    pub fn open(directory: &Path) -> Result<Arc<Self>> {
        let path = directory.join(FILE_NAME);
        let table = load(&path).map_err(|error| Error::KeyFile(path.clone(), error))?;
        let keys = Self { path, table: RwLock::new(table), saving: Mutex::new(()) };
        keys.owner()?;
        Ok(Arc::new(keys))
    }

    /// The key that may do everything.
    pub fn owner(&self) -> Result<Arc<Key>> {
        let existing = self.table.read().values().find(|key| key.owner).cloned();
        existing.map_or_else(|| self.change(ensure_owner), Ok)
    }

    /// The key with this id, unless it has expired.
    pub fn get(&self, id: &str) -> Option<Arc<Key>> {
        self.table.read().get(id).filter(|key| key.is_live()).cloned()
    }

    /// The keys that have not expired, oldest first.
    pub fn list(&self) -> Vec<Arc<Key>> {
        let mut keys: Vec<_> =
            self.table.read().values().filter(|key| key.is_live()).cloned().collect();
        keys.sort_by_key(|key| key.created);
        keys
    }

    /// Makes a key.
    pub fn create(&self, grant: Grant) -> Result<Arc<Key>> {
        let key = Key::generate(grant, false)?;
        self.change(|table| Ok(table.insert(key.id.clone(), key.clone())))?;
        Ok(key)
    }

    /// Ends a key, and with it every URL that it signed.
    pub fn revoke(&self, id: &str) -> Result<Arc<Key>> {
        self.change(|table| {
            let revoked = table.remove(id).ok_or_else(|| Error::NoKey(id.to_owned()))?;
            ensure_owner(table).map(|_| revoked)
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Table) -> Result<T>) -> Result<T> {
        let _saving = self.saving.lock();
        let mut table = self.table.read().clone();
        let outcome = change(&mut table)?;
        table.retain(|_, key| key.is_live());
        save(&self.path, &table).map_err(|error| Error::KeyFile(self.path.clone(), error))?;
        *self.table.write() = table;
        Ok(outcome)
    }
}

fn ensure_owner(table: &mut Table) -> Result<Arc<Key>> {
    if let Some(owner) = table.values().find(|key| key.owner) {
        return Ok(owner.clone());
    }
    let owner = Key::generate(Grant::default(), true)?;
    table.insert(owner.id.clone(), owner.clone());
    Ok(owner)
}

fn load(path: &Path) -> io::Result<Table> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Table::new()),
        bytes => bytes?,
    };
    // The parser's own message may quote the text, which holds secrets.
    let damaged = |error: serde_json::Error| {
        io::Error::other(format!("it is damaged at line {}", error.line()))
    };
    let format =
        serde_json::from_slice::<Saved<serde::de::IgnoredAny>>(&bytes).map_err(damaged)?.format;
    if format != FORMAT {
        return Err(io::Error::other(format!(
            "it has format {format}, and this version reads format {FORMAT}"
        )));
    }
    let saved: Saved<Key> = serde_json::from_slice(&bytes).map_err(damaged)?;
    Ok(saved.keys.into_iter().map(|key| (key.id.clone(), Arc::new(key))).collect())
}

fn save(path: &Path, table: &Table) -> io::Result<()> {
    let saved = Saved { format: FORMAT, keys: table.values().map(Arc::as_ref).collect() };
    save_private(path, &serde_json::to_vec_pretty(&saved)?)
}
