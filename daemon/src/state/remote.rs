//! The daemon's remote: connecting it, now and at each start, and the thread that publishes.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use ramet_fs::Workspaces;
use ramet_protocol::bucket::{Access, ENDPOINT};
use ramet_protocol::remote::RemoteSettings;
use ramet_protocol::{Doing, Error, Result};
use ramet_store::remote::{
    Bucket, Encrypted, Options, Secret, Worker, check_reach, enter, replace_key,
};

use super::Daemon;
use super::settings::{Remote, SettingsFile};
use crate::cloud::{self, Objects};

/// How long a daemon that stops goes on publishing.
const FAREWELL: Duration = Duration::from_secs(10);
const MIN_CACHE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Publisher {
    /// Locked while the remote is being set.
    worker: Mutex<Option<Worker>>,
}

fn parse_secret(text: Option<&String>) -> Result<Option<Secret>> {
    text.map(|text| {
        Secret::parse(text).ok_or_else(|| Error::misuse("a remote's key is 64 hexadecimal digits"))
    })
    .transpose()
}

fn bucket(objects: Objects, secret: Option<Secret>) -> Arc<dyn Bucket> {
    match secret {
        Some(secret) => Arc::new(Encrypted(objects, secret)),
        None => Arc::new(objects),
    }
}

fn connect(workspaces: &Arc<Workspaces>, saved: &Remote) -> Result<()> {
    let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let bucket =
        bucket(Objects::open_or_failing(&saved.access), parse_secret(saved.secret.as_ref())?);
    Ok(workspaces.connect(
        bucket,
        Options { host_name, cache_bytes: saved.cache_bytes, ..Options::default() },
    )?)
}

/// Comes before all that opens a volume, since recovery may read from the bucket. It makes no request itself.
pub(super) fn reconnect(workspaces: &Arc<Workspaces>, settings: &SettingsFile) -> Result<()> {
    settings.get().remote.map_or(Ok(()), |saved| connect(workspaces, &saved))
}

impl Publisher {
    pub fn start(workspaces: &Workspaces) -> Result<Self> {
        let store = workspaces.store();
        Ok(Self { worker: Mutex::new(store.remote().map(|_| store.start_remote()).transpose()?) })
    }

    /// Publishes what is left, if that is quick. The next start does the rest.
    pub fn close(&self, workspaces: &Workspaces) {
        if self.worker.lock().take().is_none() {
            return;
        }
        let (store, (sender, receiver)) = (workspaces.store().clone(), mpsc::channel());
        std::thread::spawn(move || {
            let volumes = store.open_volumes();
            let waiting = volumes.iter().filter(|volume| volume.publication().lag.is_some());
            let failed = waiting.filter(|volume| volume.publish().is_err()).count();
            store.remote().inspect(|remote| remote.tell_news());
            sender.send(failed)
        });
        if receiver.recv_timeout(FAREWELL) != Ok(0) {
            tracing::warn!("not everything is published; the next start goes on with it");
        }
        if let Some(Err(error)) =
            workspaces.store().remote().map(|remote| remote.save_cache_order())
        {
            tracing::warn!(%error, "the cache's order of use is lost");
        }
    }
}

impl Daemon {
    /// Makes a bucket the store's remote, or gives the present one new credentials and limits.
    pub fn set_remote(&self, mut remote: RemoteSettings) -> Result<()> {
        let (mut worker, url) = (self.publisher.worker.lock(), remote.access.url.clone());
        if let Some(old) = self.settings.get().remote.filter(|old| old.access.url != url) {
            return Err(Error::new(
                "refused",
                format!(
                    "the store's remote is {}, which may hold the only copy of its data",
                    old.access.url
                ),
            )
            .hint(
                "to move, copy the objects to the new bucket, and attach a new --store to that",
            ));
        }
        if self.keys.list().iter().any(|key| remote.access.key_id() == Some(&key.id)) {
            return Err(Error::new(
                "refused",
                "the key is this store's own, and a store cannot be its own remote",
            )
            .hint("unset the AWS_ variables that `ramet env` gave, and set those of the bucket"));
        }
        if remote.cache_bytes.is_some_and(|bytes| bytes < MIN_CACHE_BYTES) {
            return Err(Error::misuse("the cache is too small").hint("give it 16M or more"));
        }
        if let Some(directory) = remote.access.directory().filter(|path| path.is_absolute()) {
            self.mounts.require_outside(directory)?;
            std::fs::create_dir_all(directory)
                .doing(format_args!("make {}", directory.display()))?;
        }
        cloud::discover_region(&mut remote.access)?;
        let secret = self.enter_remote(&remote).doing(format_args!("use {url}")).map_err(|error| match error.code.as_str() {
            "remote" => error.hint("check the endpoint, the region and the credentials, and that the bucket exists"),
            _ => error,
        })?;
        let saved = Remote {
            access: remote.access,
            cache_bytes: remote.cache_bytes,
            secret: secret.map(|secret| secret.spell()),
        };
        self.settings.update(|settings| settings.remote = Some(saved.clone()))?;
        connect(&self.workspaces, &saved)?;
        self.peers.join();
        let store = self.workspaces.store();
        let discovered = store.remote().map_or(Ok(()), |remote| remote.discover());
        if worker.is_none() {
            *worker = Some(store.start_remote()?);
        }
        discovered.doing("attach every volume of the remote, which is set all the same")
    }

    /// Checks that the bucket will do, replaces its key if that is asked, and returns its secret.
    fn enter_remote(&self, remote: &RemoteSettings) -> Result<Option<Secret>> {
        let (old, open) = (self.settings.get().remote, || Objects::open(&remote.access));
        let known = parse_secret(old.as_ref().and_then(|old| old.secret.as_ref()))?;
        let (key, new_key) =
            (parse_secret(remote.key.as_ref())?, parse_secret(remote.new_key.as_ref())?);
        // At the same place a volume that the bucket has lost must not keep new credentials out.
        let place = |access: &Access| {
            [ENDPOINT, "account_name"].map(|name| access.options.get(name).cloned())
        };
        let is_same_place =
            old.as_ref().is_some_and(|old| place(&old.access) == place(&remote.access));
        if !is_same_place {
            self.workspaces.store().check_bucket(&*bucket(open()?, known))?;
        }
        let secret = match (known, key) {
            // It needs no key to renew its credentials, or to make up for one that is lost.
            (Some(_), None) if is_same_place => check_reach(&open()?).map(|()| known)?,
            (Some(_), None) => {
                return Err(Error::new("bad_key", "it is encrypted, and no key is given")
                    .hint("name its key with --key-file"));
            }
            _ => enter(&open()?, key.as_ref(), known)?,
        };
        if old.is_some() && secret != known {
            return Err(Error::new(
                "bad_key",
                "it is not encrypted as it was, so it is not the same remote",
            )
            .hint("give the endpoint of that bucket"));
        }
        match secret.zip(new_key) {
            Some((secret, new_key)) => replace_key(&open()?, &secret, &new_key)?,
            None if new_key.is_some() => {
                return Err(Error::new(
                    "bad_key",
                    "it is not encrypted, so it has no key to replace",
                ));
            }
            None => {}
        }
        Ok(secret)
    }
}
