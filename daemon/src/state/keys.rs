//! The keys that open the doors.
//!
//! - They live in one file of the store, outside every volume, that only its owner can read.
//! - A change is on disk before it takes effect, so a revoked key stays revoked after a crash.
//! - Revoking a key revokes those that it made.
//! - There is always one owner key, which may do all that S3 can. Revoking it makes a new one.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::{Mutex, RwLock};
use ramet_protocol::{Error, Result};
use ramet_store::saved;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;

use super::grant::{Grant, Scope};

const FORMAT: u32 = 2;
const ID_PREFIX: &str = "RK";
const ID_BYTES: usize = 9;
/// E2B's SDKs demand the second.
const TOKEN_PREFIXES: [&str; 2] = ["ramet_", "e2b_"];
/// How many live keys and links one key may have made.
const MAX_CHILDREN: usize = 1000;
/// A key's last use is on disk to within this.
const USE_PRECISION_SECONDS: u64 = 60;

/// A key. It has no `Debug`, so that its secret cannot reach a log.
#[derive(Deserialize, Serialize)]
pub struct Key {
    pub id: String,
    pub secret: String,
    /// It is the store's owner key.
    pub owner: bool,
    pub created: SystemTime,
    pub grant: Grant,
    pub label: String,
    /// The key that made it.
    pub parent: Option<String>,
    /// In seconds since 1970; 0 for never.
    used: AtomicU64,
    #[serde(skip)]
    revoked: CancellationToken,
}

/// A key as format 1 has it. It keeps what it could do, and gains no other door.
#[derive(Deserialize)]
struct FirstKey {
    id: String,
    secret: String,
    owner: bool,
    created: SystemTime,
    grant: FirstGrant,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FirstGrant {
    scope: Option<Scope>,
    read_only: bool,
    #[serde(default)]
    root_disk: bool,
    expires: Option<SystemTime>,
}

impl From<FirstKey> for Key {
    fn from(FirstKey { id, secret, owner, created, grant }: FirstKey) -> Self {
        let FirstGrant { scope, read_only, root_disk, expires } = grant;
        let root_disk = root_disk || owner;
        let grant = Grant { root_disk, expires, s3_only: true, ..Grant::usual(scope, read_only) };
        let (label, parent, used, revoked) = Default::default();
        Self { id, secret, owner, created, grant, label, parent, used, revoked }
    }
}

impl Key {
    fn generate(grant: Grant, label: String, parent: Option<String>) -> Result<Self> {
        let mut random = [0; ID_BYTES + 20];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        let id = format!("{ID_PREFIX}{}", hex::encode_upper(&random[..ID_BYTES]));
        let (secret, created) = (hex::encode(&random[ID_BYTES..]), SystemTime::now());
        let (used, revoked) = Default::default();
        Ok(Self { id, secret, owner: false, created, grant, label, parent, used, revoked })
    }

    /// Another host's key, for the length of one request.
    pub fn visiting(id: String, label: String, grant: Grant) -> Self {
        let (secret, parent, used, revoked) = Default::default();
        Self {
            id,
            secret,
            owner: false,
            created: SystemTime::now(),
            grant,
            label,
            parent,
            used,
            revoked,
        }
    }

    /// Its id and its secret in one word, for the doors that take a bearer token.
    pub fn token(&self) -> Option<String> {
        let id = self.id.strip_prefix(ID_PREFIX).filter(|_| !self.grant.s3_only)?;
        Some(format!("{}{}{}", TOKEN_PREFIXES[0], id.to_lowercase(), self.secret))
    }

    /// A token that stands for it in one `purpose` alone, and fits a label of a host name.
    pub fn token_for(&self, purpose: &str) -> String {
        let proof = blake3::keyed_hash(
            &blake3::derive_key("ramet narrow token", self.secret.as_bytes()),
            purpose.as_bytes(),
        );
        format!("{}{}", self.id.to_lowercase(), &proof.to_hex()[..32])
    }

    pub fn last_used(&self) -> Option<SystemTime> {
        let seconds = self.used.load(Ordering::Relaxed);
        (seconds > 0).then(|| UNIX_EPOCH + Duration::from_secs(seconds))
    }

    fn is_live(&self) -> bool {
        self.grant.expires.is_none_or(|expires| SystemTime::now() < expires)
    }

    /// Resolves when it is revoked or expires.
    pub async fn ended(self: Arc<Self>) {
        let left =
            self.grant.expires.map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
        let _ = tokio::time::timeout(left.unwrap_or(Duration::MAX), self.revoked.cancelled()).await;
    }
}

type Table = BTreeMap<String, Arc<Key>>;

#[derive(Deserialize, Serialize)]
struct Saved<K> {
    format: u32,
    keys: Vec<K>,
}

/// The keys of one store.
pub struct Keys {
    path: PathBuf,
    table: RwLock<Table>,
    /// Held while the file is replaced, so that requests need not wait for the disk.
    saving: Mutex<()>,
}

impl Keys {
    /// Loads the keys of the store in `directory`, and makes the owner key if there is none.
    pub fn open(directory: &Path) -> Result<Arc<Self>> {
        let path = directory.join("keys.json");
        let table = load(&path)?;
        let keys = Self { path, table: RwLock::new(table), saving: Mutex::new(()) };
        keys.owner()?;
        Ok(Arc::new(keys))
    }

    pub fn owner(&self) -> Result<Arc<Key>> {
        let existing = self.table.read().values().find(|key| key.owner).cloned();
        existing.map_or_else(|| self.change(ensure_owner), Ok)
    }

    /// The key with this id, unless it has expired.
    pub fn get(&self, id: &str) -> Option<Arc<Key>> {
        self.table.read().get(id).filter(|key| key.is_live()).cloned()
    }

    /// The key that a bearer token stands for, unless it has expired.
    pub fn by_token(&self, token: &str) -> Option<Arc<Key>> {
        let digits = TOKEN_PREFIXES.iter().find_map(|prefix| token.strip_prefix(prefix))?;
        let (id, secret) = digits.split_at_checked(2 * ID_BYTES)?;
        let key = self.get(&format!("{ID_PREFIX}{}", id.to_uppercase()))?;
        bool::from(key.secret.as_bytes().ct_eq(secret.as_bytes())).then_some(key)
    }

    /// The key that [`Key::token_for`] stands for.
    pub fn by_token_for(&self, token: &str, purpose: &str) -> Option<Arc<Key>> {
        let key = self.get(&token.get(..ID_PREFIX.len() + 2 * ID_BYTES)?.to_uppercase())?;
        bool::from(key.token_for(purpose).as_bytes().ct_eq(token.as_bytes())).then_some(key)
    }

    /// Notes that a key's holder has proved itself. It does not wait for the disk.
    pub fn note_use(self: &Arc<Self>, key: &Key) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let before = key.used.swap(now, Ordering::Relaxed);
        if before / USE_PRECISION_SECONDS != now / USE_PRECISION_SECONDS {
            let keys = self.clone();
            tokio::task::spawn_blocking(move || {
                keys.change(|_| Ok(())).inspect_err(|error| tracing::warn!("{error}"))
            });
        }
    }

    /// The keys that have not expired, oldest first.
    pub fn list(&self) -> Vec<Arc<Key>> {
        let mut keys: Vec<_> =
            self.table.read().values().filter(|key| key.is_live()).cloned().collect();
        keys.sort_by_key(|key| key.created);
        keys
    }

    pub fn create(&self, grant: Grant, label: String, parent: Option<&Key>) -> Result<Arc<Key>> {
        let key = Arc::new(Key::generate(grant, label, parent.map(|parent| parent.id.clone()))?);
        self.change(|table| {
            if let Some(parent) = &key.parent {
                table
                    .get(parent)
                    .ok_or_else(|| Error::new("unauthorized", "the key has been revoked"))?;
                if table.values().filter(|other| other.parent == key.parent).count() >= MAX_CHILDREN
                {
                    let why =
                        format!("a key may have made {MAX_CHILDREN} keys and links at a time");
                    return Err(Error::new("limit", why).hint("revoke some, or let them expire"));
                }
            }
            table.insert(key.id.clone(), key.clone());
            Ok(key)
        })
    }

    /// Ends a key, its open streams, the URLs that it signed, and the keys that it made. Returns it first.
    pub fn revoke(&self, id: &str) -> Result<Vec<Arc<Key>>> {
        let revoked = self.change(|table| {
            let (mut revoked, mut next) = (vec![table.remove(id).ok_or_else(|| no_key(id))?], 0);
            while let Some(parent) = revoked.get(next).map(|key| key.id.clone()) {
                let children = table.extract_if(.., |_, key| key.parent.as_ref() == Some(&parent));
                revoked.extend(children.map(|(_, key)| key));
                next += 1;
            }
            ensure_owner(table).map(|_| revoked)
        })?;
        revoked.iter().for_each(|key| key.revoked.cancel());
        Ok(revoked)
    }

    /// Drops the keys of volumes that are gone. They open nothing, so a failure is only logged.
    pub fn keep_those_of(&self, is_live: impl Fn(u64) -> bool) {
        let is_kept =
            |key: &Arc<Key>| key.grant.scope.as_ref().is_none_or(|scope| is_live(scope.volume));
        let drop_others = |table: &mut Table| {
            table.retain(|_, key| is_kept(key));
            Ok(())
        };
        let has_others = !self.table.read().values().all(is_kept);
        if has_others && let Err(error) = self.change(drop_others) {
            tracing::warn!(%error, "the keys of deleted volumes stay for now");
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Table) -> Result<T>) -> Result<T> {
        let _saving = self.saving.lock();
        let mut table = self.table.read().clone();
        table.retain(|_, key| key.is_live());
        let outcome = change(&mut table)?;
        let saved = Saved { format: FORMAT, keys: table.values().map(Arc::as_ref).collect() };
        saved::write(&self.path, &saved)?;
        *self.table.write() = table;
        Ok(outcome)
    }
}

pub fn no_key(id: &str) -> Error {
    Error::new("no_key", format!("no access key has the id {id}"))
        .hint("`ramet key list` shows the ids")
}

fn ensure_owner(table: &mut Table) -> Result<Arc<Key>> {
    if let Some(owner) = table.values().find(|key| key.owner) {
        return Ok(owner.clone());
    }
    // `env` hands it to any S3 client, which must not thereby come to run commands.
    let grant = Grant { root_disk: true, s3_only: true, ..Grant::usual(None, false) };
    let owner = Arc::new(Key { owner: true, ..Key::generate(grant, String::new(), None)? });
    table.insert(owner.id.clone(), owner.clone());
    Ok(owner)
}

fn load(path: &Path) -> Result<Table> {
    fn read<K: DeserializeOwned>(path: &Path) -> Result<Saved<K>> {
        let hint = "check the file and its disk; removing it revokes every key";
        let saved = saved::read(path).map_err(|error| Error::from(error).hint(hint))?;
        Ok(saved.unwrap_or(Saved { format: FORMAT, keys: Vec::new() }))
    }
    let keys: Vec<Key> = match read::<IgnoredAny>(path)?.format {
        1 => read::<FirstKey>(path)?.keys.into_iter().map(Key::from).collect(),
        FORMAT => read(path)?.keys,
        format => {
            let why = format!(
                "{} has format {format}, and this version reads up to format {FORMAT}",
                path.display()
            );
            return Err(
                Error::new("unsupported", why).hint("use the later version of Ramet that wrote it")
            );
        }
    };
    Ok(keys.into_iter().map(|key| (key.id.clone(), Arc::new(key))).collect())
}
