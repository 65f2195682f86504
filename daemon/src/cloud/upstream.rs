//! A bucket that a volume shows in place: conditional reads and writes of other people's objects.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use futures::TryStreamExt;
use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderName, HeaderValue};
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, Error as Failure, GetOptions, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, UpdateVersion,
};
use parking_lot::Mutex;
use ramet_fs::upstream::{ForeignObject, Listed, Upstream};
use ramet_fs::{Ino, Timestamp, Tree};
use ramet_protocol::Error;
use ramet_protocol::bucket::{Provider, parse};
use ramet_store::{Error as StoreError, ObjectId, Result, waiting};

use super::direct::Direct;
use super::exact::{self, Extra};
use super::{Access, Objects};

/// A larger file is uploaded in parts of at least this size.
const PART_BYTES: u64 = 16 << 20;
const MAX_PARTS: u64 = 10_000;
const MAX_KNOWN_VERSIONS: usize = 4096;

/// The objects under the prefix of a URL.
pub struct Shown {
    /// The whole bucket.
    objects: Objects,
    provider: Provider,
    /// Empty, or with a slash at its end.
    prefix: String,
    /// For every read.
    reading: Option<Extra>,
    /// The version ids of objects that have been replaced, and read since.
    version_ids: Mutex<HashMap<ObjectId, String>>,
}

/// The key's object as a request has just found it.
struct Found {
    meta: ObjectMeta,
    attributes: Attributes,
}

fn bare(etag: Option<&str>) -> String {
    etag.unwrap_or_default().trim_matches('"').to_owned()
}

fn quoted(etag: &str) -> String {
    format!("\"{etag}\"")
}

fn describe(key: &str, meta: &ObjectMeta) -> ForeignObject {
    ForeignObject { key: key.into(), size: meta.size, etag: bare(meta.e_tag.as_deref()) }
}

/// `None` for a request whose condition did not hold.
fn unless_changed<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(
            Failure::Precondition { .. } | Failure::AlreadyExists { .. } | Failure::NotFound { .. },
        ) => Ok(None),
        result => result.map(Some),
    }
}

impl Shown {
    /// Makes no request. If the credentials will not do, each request says so.
    pub fn open(access: &Access) -> ramet_protocol::Result<Self> {
        let (provider, bucket, prefix) = parse(&access.url)?;
        let mut whole = access.clone();
        match provider {
            Provider::Local => {
                return Err(Error::misuse("a directory cannot be shown in place")
                    .hint("give its path, without file://, to copy it"));
            }
            // Only the delete of one object takes a condition.
            Provider::S3 => drop(whole.options.insert("disable_bulk_delete".into(), "true".into())),
            _ => {}
        }
        let scheme = access.url.split(':').next().unwrap_or_default();
        whole.url = format!("{scheme}://{bucket}");
        let prefix = prefix.trim_matches('/');
        let prefix = if prefix.is_empty() { String::new() } else { format!("{prefix}/") };
        let unpacks = provider == Provider::Google
            || access.endpoint().is_some_and(|url| url.contains(".r2.cloudflarestorage.com"));
        let (objects, reading) =
            (Objects::open_or_failing(&whole), unpacks.then_some(Extra::AsStored));
        Ok(Self { objects, provider, prefix, reading, version_ids: Mutex::default() })
    }

    /// Fails unless the credentials list the bucket.
    pub fn probe(&self) -> ramet_protocol::Result<()> {
        self.objects.check()?;
        let prefix = self.path("")?;
        Ok(self.call(Some(Extra::SpellKeys), |store| async move {
            store.list(Some(&prefix)).try_next().await.map(drop)
        })?)
    }

    fn path(&self, key: &str) -> Result<Path> {
        Path::parse(format!("{}{key}", self.prefix))
            .map_err(|error| StoreError::Upstream(error.to_string()))
    }

    fn call<T: Send + 'static, F>(
        &self,
        extra: Option<Extra>,
        request: impl FnOnce(Arc<dyn ObjectStore>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        waiting::check()?;
        let result = self.objects.call(|store| exact::with(extra, request(store)));
        result.or_else(|error| waiting::check().and(Err(StoreError::Upstream(error.to_string()))))
    }

    fn find(&self, key: &str) -> Result<Option<Found>> {
        let (path, options) = (self.path(key)?, GetOptions::new().with_head(true));
        self.call(self.reading.clone(), |store| async move {
            let found = unless_changed(store.get_opts(&path, options).await)?;
            Ok(found.map(|found| Found { meta: found.meta, attributes: found.attributes }))
        })
    }

    fn direct(&self) -> Option<Arc<Direct>> {
        self.objects.opened.as_ref().ok()?.direct.clone()
    }

    /// Every version that the bucket keeps of a key, or of all keys, with its id.
    fn versions(&self, key: Option<&str>) -> Result<Vec<(ForeignObject, String)>> {
        let Some(direct) = self.direct() else { return Ok(Vec::new()) };
        let (start, is_one) =
            (format!("{}{}", self.prefix, key.unwrap_or_default()), key.is_some());
        let all =
            self.call(
                None,
                |_| async move { direct.versions(&start, is_one.then_some(&start)).await },
            )?;
        let described = all.into_iter().filter_map(|version| {
            let (key, etag) =
                (version.key.strip_prefix(&self.prefix)?.into(), bare(Some(&version.e_tag)));
            Some((ForeignObject { key, size: version.size, etag }, version.version_id))
        });
        Ok(described.collect())
    }

    /// A range of the key's present version, or of the one with an id. `None` unless that is `object`.
    fn read(
        &self,
        object: &ForeignObject,
        version_id: Option<String>,
        range: Range<u64>,
    ) -> Result<Option<Vec<u8>>> {
        let (path, wanted) = (self.path(&object.key)?, object.clone());
        let options = GetOptions::new()
            .with_range(Some(range))
            .with_if_match(Some(quoted(&object.etag)))
            .with_version(version_id);
        let result = self.call(self.reading.clone(), |store| async move {
            match unless_changed(store.get_opts(&path, options).await)? {
                // A server may ignore the condition.
                Some(found) if describe(&wanted.key, &found.meta) == wanted => {
                    Ok(unless_changed(found.bytes().await)?.map(Vec::from))
                }
                _ => Ok(None),
            }
        });
        match result {
            // Some servers refuse the range of an object that has shrunk before they look at the ETag.
            Err(StoreError::Upstream(why))
                if why.contains("416") && self.head(&object.key)?.as_ref() != Some(object) =>
            {
                Ok(None)
            }
            result => result,
        }
    }

    /// That the key still has `found`.
    fn condition(&self, found: Option<&Found>) -> Option<Extra> {
        let (name, value) = match (self.provider, found) {
            (Provider::S3 | Provider::Azure, None) => (IF_NONE_MATCH, "*".to_owned()),
            (Provider::S3 | Provider::Azure, Some(found)) => (IF_MATCH, found.meta.e_tag.clone()?),
            (Provider::Google, Some(found)) => {
                (HeaderName::from_static("x-goog-if-generation-match"), found.meta.version.clone()?)
            }
            _ => return None,
        };
        Some(Extra::Condition(name, HeaderValue::try_from(value).ok()?, self.direct()))
    }

    /// Sends the parts of a large file, and ends the upload if the key still has `old`. Returns
    /// the new ETag.
    fn send_parts(
        &self,
        upload: &Arc<tokio::sync::Mutex<Box<dyn MultipartUpload>>>,
        (key, old): (&str, Option<&ForeignObject>),
        (tree, ino): (&Tree, Ino),
    ) -> ramet_fs::Result<Option<Option<String>>> {
        let size = tree.inode(ino)?.size;
        let step = usize::try_from(PART_BYTES.max(size.div_ceil(MAX_PARTS))).unwrap_or(usize::MAX);
        for offset in (0..size).step_by(step) {
            let (upload, part) = (upload.clone(), tree.read(ino, offset, step)?);
            self.call(None, |_| {
                self.objects.paced(part.len(), async move {
                    upload.lock().await.put_part(part.into()).await
                })
            })?;
        }
        // The upload may have taken long, and Google takes no condition at its end.
        let found = self.find(key)?;
        if found.as_ref().map(|found| describe(key, &found.meta)).as_ref() != old {
            return Ok(None);
        }
        let condition =
            self.condition(found.as_ref()).filter(|_| self.provider != Provider::Google);
        let upload = upload.clone();
        let ended = self.call(condition, |_| async move { upload.lock().await.complete().await });
        match ended {
            Ok(written) => Ok(Some(written.e_tag)),
            // The library does not tell a failed condition from other failures here.
            Err(_) if self.head(key)?.as_ref() != old => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

impl Upstream for Shown {
    fn list(&self) -> Result<Vec<Listed>> {
        let prefix = self.path("")?;
        let all: Vec<ObjectMeta> = self.call(Some(Extra::SpellKeys), |store| async move {
            store.list(Some(&prefix)).try_collect().await
        })?;
        let listed = |meta: ObjectMeta| {
            let key = exact::key_of(meta.location.as_ref());
            let key = key.as_ref().and_then(|key| key.strip_prefix(&self.prefix));
            let key = key.ok_or_else(|| StoreError::Upstream("its listing is malformed".into()))?;
            let time = meta.last_modified;
            let nanos = time.timestamp_subsec_nanos().min(999_999_999);
            let modified = Timestamp { seconds: time.timestamp(), nanos };
            Ok(Listed { object: describe(key, &meta), modified })
        };
        all.into_iter().map(listed).collect()
    }

    fn head(&self, key: &str) -> Result<Option<ForeignObject>> {
        Ok(self.find(key)?.map(|found| describe(key, &found.meta)))
    }

    fn get(&self, object: &ForeignObject, range: Range<u64>) -> Result<Option<Vec<u8>>> {
        let known = self.version_ids.lock().get(&object.id()).cloned();
        if let Some(bytes) = self.read(object, known, range.clone())? {
            return Ok(Some(bytes));
        }
        let versions = self.versions(Some(&object.key))?;
        let Some((_, id)) = versions.into_iter().find(|(version, _)| version == object) else {
            return Ok(None);
        };
        let mut ids = self.version_ids.lock();
        if ids.len() >= MAX_KNOWN_VERSIONS {
            ids.clear();
        }
        ids.insert(object.id(), id.clone());
        drop(ids);
        self.read(object, Some(id), range)
    }

    fn list_versions(&self) -> Result<Vec<ForeignObject>> {
        Ok(self.versions(None)?.into_iter().map(|(object, _)| object).collect())
    }

    fn put(
        &self,
        key: &str,
        old: Option<&ForeignObject>,
        tree: &Tree,
        ino: Ino,
    ) -> ramet_fs::Result<Option<ForeignObject>> {
        let (path, size) = (self.path(key)?, tree.inode(ino)?.size);
        // An object keeps its content type and its metadata.
        let (mode, attributes) = match old {
            None => {
                let kind =
                    mime_guess::from_path(key).first_raw().unwrap_or("application/octet-stream");
                (PutMode::Create, Attributes::from_iter([(Attribute::ContentType, kind)]))
            }
            Some(old) => match self.find(key)? {
                Some(Found { meta, attributes }) if describe(key, &meta) == *old => {
                    let version = UpdateVersion { e_tag: meta.e_tag, version: meta.version };
                    (PutMode::Update(version), attributes)
                }
                _ => return Ok(None),
            },
        };
        let etag = if size <= PART_BYTES {
            let bytes = tree.read(ino, 0, usize::MAX)?;
            let options = PutOptions { mode, attributes, ..PutOptions::default() };
            self.call(None, |store| {
                self.objects.paced(bytes.len(), async move {
                    match store.put_opts(&path, bytes.into(), options).await {
                        Err(error @ Failure::NotFound { .. }) => Err(error),
                        result => Ok(unless_changed(result)?.map(|written| written.e_tag)),
                    }
                })
            })?
        } else {
            let options = PutMultipartOptions { attributes, ..PutMultipartOptions::default() };
            let upload =
                self.call(
                    None,
                    |store| async move { store.put_multipart_opts(&path, options).await },
                )?;
            let upload = Arc::new(tokio::sync::Mutex::new(upload));
            let sent = self.send_parts(&upload, (key, old), (tree, ino));
            if !matches!(sent, Ok(Some(_)))
                && let Err(error) =
                    self.call(None, |_| async move { upload.lock().await.abort().await })
            {
                tracing::warn!(key, %error, "the parts of an unfinished upload may stay in the bucket");
            }
            sent?
        };
        Ok(etag.map(|etag| ForeignObject { key: key.into(), size, etag: bare(etag.as_deref()) }))
    }

    fn delete(&self, object: &ForeignObject) -> Result<bool> {
        let Some(found) = self.find(&object.key)? else { return Ok(true) };
        if describe(&object.key, &found.meta) != *object {
            return Ok(false);
        }
        let path = self.path(&object.key)?;
        if let (Provider::Azure, Some(direct)) = (self.provider, self.direct()) {
            let etag = quoted(&object.etag);
            return self.call(None, |_| async move { direct.delete(&path, &etag).await });
        }
        self.call(self.condition(Some(&found)), |store| async move {
            Ok(unless_changed(store.delete(&path).await)?.is_some())
        })
    }
}
