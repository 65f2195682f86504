//! The daemon's remote: connecting it, now and at each start, and the thread that publishes.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use ramet_fs::Workspaces;
use ramet_protocol::remote::RemoteSettings;
use ramet_protocol::{Doing, Error, Result};
use ramet_store::remote::{Options, Worker, probe};

use super::Daemon;
use super::settings::SettingsFile;
use crate::cloud::Objects;

/// How long a daemon that stops goes on publishing.
const FAREWELL: Duration = Duration::from_secs(10);
const MIN_CACHE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Publisher {
    /// Locked while the remote is being set.
    worker: Mutex<Option<Worker>>,
}

fn connect(workspaces: &Arc<Workspaces>, objects: Objects, cache_bytes: Option<u64>) -> Result<()> {
    let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    Ok(workspaces
        .connect(Arc::new(objects), Options { host_name, cache_bytes, ..Options::default() })?)
}

impl Publisher {
    /// Comes before all that opens a volume, since recovery may read from the bucket. It makes no request itself.
    pub fn start(workspaces: &Arc<Workspaces>, settings: &SettingsFile) -> Result<Self> {
        let Some(saved) = settings.get().remote else { return Ok(Self::default()) };
        connect(workspaces, Objects::open_or_failing(&saved.access), saved.cache_bytes)?;
        Ok(Self { worker: Mutex::new(Some(workspaces.store().start_remote()?)) })
    }

    /// Publishes what is left, if that is quick. The next start does the rest.
    pub fn close(&self, workspaces: &Workspaces) {
        if self.worker.lock().take().is_none() {
            return;
        }
        let (volumes, (sender, receiver)) = (workspaces.store().open_volumes(), mpsc::channel());
        std::thread::spawn(move || {
            let waiting = volumes.iter().filter(|volume| volume.publication().lag.is_some());
            sender.send(waiting.filter(|volume| volume.publish().is_err()).count())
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
    pub fn set_remote(&self, remote: RemoteSettings) -> Result<()> {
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
        let (objects, cache_bytes) = (Objects::open(&remote.access)?, remote.cache_bytes);
        let store = self.workspaces.store();
        // At the same place a volume that the bucket has lost must not keep new credentials out.
        let is_known = self.settings.get().remote.is_some_and(|old| {
            old.access.endpoint() == remote.access.endpoint()
                && old.access.options.get("account_name")
                    == remote.access.options.get("account_name")
        });
        let checked = if is_known { Ok(()) } else { store.check_bucket(&objects) };
        checked.and_then(|()| probe(&objects)).map_err(Error::from).doing(format_args!("use {url}")).map_err(|error| {
            match error.code.as_str() {
                "remote" => error.hint("check the endpoint, the region and the credentials, and that the bucket exists"),
                _ => error,
            }
        })?;
        self.settings.update(|settings| settings.remote = Some(remote))?;
        connect(&self.workspaces, objects, cache_bytes)?;
        let discovered = store.remote().map_or(Ok(()), |remote| remote.discover());
        if worker.is_none() {
            *worker = Some(store.start_remote()?);
        }
        discovered.doing("attach every volume of the remote, which is set all the same")
    }
}
