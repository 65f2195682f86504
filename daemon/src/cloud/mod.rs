//! Real buckets, by way of `object_store`: the one place where the store's blocking calls meet the network.

mod access;
mod aws;
mod direct;
mod exact;
mod google;
mod patience;
mod uplink;
mod upstream;

use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode};
use ramet_protocol::Result;
use ramet_protocol::bucket::Access;
use ramet_store::descriptor_share;
use ramet_store::remote::Bucket;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

pub use self::aws::discover_region;
pub use self::patience::{Patience, begin_to_stop, go_on};
use self::uplink::{PACED_BYTES, Uplink};
pub use self::upstream::Shown;

const MAX_REQUESTS: usize = 512;

/// The objects under one prefix of one bucket.
pub struct Objects {
    /// Why it could not be opened, if so. Every request then fails with that.
    opened: Result<access::Opened>,
    secrets: Vec<String>,
    /// Each request in flight takes a descriptor.
    turns: Arc<Semaphore>,
    patience: Patience,
    uplink: Arc<Uplink>,
}

/// Apart from the daemon's own runtime, so that any thread may wait for a request.
fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: OnceLock<io::Result<Runtime>> = OnceLock::new();
    let build = || {
        tokio::runtime::Builder::new_multi_thread().thread_name("ramet-bucket").enable_all().build()
    };
    RUNTIME.get_or_init(build).as_ref().map_err(|error| io::Error::other(error.to_string()))
}

impl Objects {
    /// Makes no request.
    pub fn open(access: &Access) -> Result<Self> {
        let objects = Self::open_or_failing(access);
        objects.check().map(|()| objects)
    }

    /// Says why it could not be opened, if it could not.
    fn check(&self) -> Result<()> {
        if let Err(error) = &self.opened {
            let mut error = error.clone();
            error.message = self.scrub(&error.message);
            return Err(error);
        }
        Ok(())
    }

    /// For a start of the daemon, which must not fail for the sake of the remote.
    pub fn open_or_failing(access: &Access) -> Self {
        // It fails if that is done already.
        #[expect(deprecated, reason = "ring is the one provider of the whole tree")]
        let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
        let turns = Arc::new(Semaphore::new(descriptor_share(8, MAX_REQUESTS)));
        Self {
            opened: access::build(access),
            secrets: access::secrets(access),
            turns,
            patience: Patience::default(),
            uplink: Arc::new(Uplink::new()),
        }
    }

    fn scrub(&self, message: &str) -> String {
        self.secrets.iter().fold(message.to_owned(), |text, secret| text.replace(secret, "***"))
    }

    /// An upload of so many bytes, at the pace of the link.
    fn paced<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        bytes: usize,
        upload: F,
    ) -> impl Future<Output = F::Output> + use<T, F> {
        let uplink = self.uplink.clone();
        async move {
            if bytes < PACED_BYTES {
                upload.await
            } else {
                uplink.send(exact::with(Some(exact::Extra::Untimed), upload)).await
            }
        }
    }

    /// Runs a request to its end. The outer error is ours, the inner one the bucket's.
    fn call<T: Send + 'static, F>(
        &self,
        request: impl FnOnce(Arc<dyn ObjectStore>) -> F,
    ) -> io::Result<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let store = self
            .opened
            .clone()
            .map_err(|error| io::Error::other(self.scrub(&error.message)))?
            .store;
        let (request, (sender, receiver)) = (request(store), std::sync::mpsc::sync_channel(1));
        let turns = self.turns.clone();
        let task = runtime()?.spawn(async move {
            let _turn = turns.acquire().await;
            sender.send(request.await).is_ok()
        });
        self.patience.wait(&receiver).inspect_err(|_| task.abort())?.map_err(|error| {
            // The library's message leaves out the root cause, such as a refused connection.
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| {
                cause.source()
            });
            let (message, root) = (error.to_string(), causes.last().map(ToString::to_string));
            let root = root.filter(|root| !message.contains(root)).map(|root| format!(": {root}"));
            io::Error::other(self.scrub(&(message + &root.unwrap_or_default())).replace('\n', " "))
        })
    }
}

impl Bucket for Objects {
    fn get(&self, key: &str, range: Option<Range<u64>>) -> io::Result<Option<Vec<u8>>> {
        let (path, options) = (Path::from(key), GetOptions::new().with_range(range));
        self.call(|store| async move {
            match store.get_opts(&path, options).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                object => Ok(Some(object?.bytes().await?.into())),
            }
        })
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> io::Result<()> {
        let path = Path::from(key);
        self.call(|store| {
            self.paced(bytes.len(), async move { store.put(&path, bytes.into()).await.map(drop) })
        })
    }

    fn create(&self, key: &str, bytes: Vec<u8>) -> io::Result<bool> {
        let path = Path::from(key);
        self.call(|store| async move {
            match store.put_opts(&path, bytes.into(), PutMode::Create.into()).await {
                Err(
                    object_store::Error::AlreadyExists { .. }
                    | object_store::Error::Precondition { .. },
                ) => Ok(false),
                result => result.map(|_| true),
            }
        })
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        let path = Path::from(directory);
        self.call(|store| async move {
            let objects = store.list_with_delimiter(Some(&path)).await?.objects;
            Ok(objects
                .iter()
                .filter_map(|object| object.location.filename())
                .map(String::from)
                .collect())
        })
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        let paths: Vec<_> = keys.iter().map(|key| Ok(Path::from(key.as_str()))).collect();
        self.call(|store| async move {
            let deleted =
                store.delete_stream(futures::stream::iter(paths).boxed()).map(
                    |result| match result {
                        Err(object_store::Error::NotFound { .. }) => Ok(()),
                        result => result.map(drop),
                    },
                );
            deleted.try_collect().await
        })
    }
}
