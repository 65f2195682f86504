//! The store: a directory of volumes that one process owns.
//!
//! - A volume is the directory `volumes/NAME.ID`. It is opened at its first use, so a damaged one
//!   does not keep the others shut.
//! - While the file `volumes/NAME.ID.void` exists the volume does not: it is being filled or being
//!   removed, and a start that finds the mark finishes the removal.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::anchor::FORMAT_VERSION;
use crate::background::Signal;
use crate::ballast::Ballast;
use crate::host::{Disk, DiskFile, Host, publish};
use crate::log::OpenFiles;
use crate::remote::Link;
use crate::tree::NodeCache;
use crate::{
    Error, ForeignReader, Result, Salvaged, Space, Timestamp, Tuning, Volume, VolumeId, names,
    waiting,
};

const FORMAT_FILE: &str = "format";
const FORMAT_PREFIX: &str = "ramet-store ";
const VOID_SUFFIX: &str = ".void";
const VOLUMES_KEPT_OPEN: usize = 16;

/// What the volumes of a store share.
pub(crate) struct Shared {
    pub host: Host,
    pub tuning: Tuning,
    pub cache: Arc<NodeCache>,
    pub open_files: Arc<OpenFiles>,
    pub ballast: Arc<Ballast>,
    pub wake_syncer: Signal,
    pub wake_flusher: Signal,
    pub wake_collector: Signal,
    /// The way to the bucket, if the store has one.
    pub link: OnceLock<Arc<Link>>,
    pub foreign_reader: Mutex<Option<Arc<dyn ForeignReader>>>,
    pub directory: PathBuf,
    volumes_directory: PathBuf,
    opened: Mutex<Vec<Weak<Volume>>>,
}

impl Shared {
    pub fn open_volumes(&self) -> Vec<Arc<Volume>> {
        let mut opened = self.opened.lock();
        opened.retain(|volume| volume.strong_count() > 0);
        opened.iter().filter_map(Weak::upgrade).collect()
    }

    /// Whether idle volumes should let go of their files. A few keep theirs, and so can write with no descriptor left.
    pub fn is_crowded(&self) -> bool {
        self.opened.lock().len() > VOLUMES_KEPT_OPEN
    }

    pub fn space(&self) -> Result<Space> {
        let Space { total, free } = self.host.disk.space(&self.volumes_directory)?;
        Ok(Space { total, free: free.saturating_sub(self.ballast.missing_bytes()) })
    }

    fn adopt(&self, volume: Volume) -> Arc<Volume> {
        let volume = Arc::new(volume);
        volume.nodes.volume.get_or_init(|| Arc::downgrade(&volume));
        self.opened.lock().push(Arc::downgrade(&volume));
        volume
    }
}

enum State {
    Closed,
    Open(Arc<Volume>),
    Deleted,
}

/// A name that is taken.
#[derive(Clone)]
struct Listed {
    id: VolumeId,
    /// None while the volume is being filled.
    state: Option<Arc<Mutex<State>>>,
}

/// A directory of volumes.
pub struct Store {
    pub(crate) shared: Arc<Shared>,
    volumes: Mutex<BTreeMap<String, Listed>>,
    _lock: Arc<dyn DiskFile>,
}

impl Store {
    /// Opens the store in a directory of the real disk, and makes it if there is none.
    pub fn open_dir(directory: &Path) -> Result<Arc<Self>> {
        Self::open(Host::system(), directory, Tuning::default())
    }

    /// Opens or makes a store on any host.
    pub fn open(host: Host, directory: &Path, tuning: Tuning) -> Result<Arc<Self>> {
        let disk = host.disk.clone();
        let exists = check_format(&*disk, directory)?;
        let volumes_directory = directory.join("volumes");
        disk.create_dir(&volumes_directory)?;
        let lock = disk.create(&directory.join("lock"))?;
        if !lock.try_lock()? {
            return Err(Error::Locked(directory.into()));
        }
        if !exists {
            let line = format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n");
            publish(&*disk, directory, FORMAT_FILE, |file| Ok(file.write_at(0, line.as_bytes())?))?;
        }
        // Any of these may be new, or left unsynced by a daemon that was killed.
        disk.sync_dir(&volumes_directory)?;
        disk.sync_dir(directory)?;
        for parent in directory.ancestors().skip(1) {
            use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
            // One that we may not read, or that knows no sync, is not one that we made.
            let not_ours = [PermissionDenied, InvalidInput, ReadOnlyFilesystem, Unsupported];
            match disk.sync_dir(parent) {
                Err(error) if not_ours.contains(&error.kind()) => {}
                synced => synced?,
            }
        }
        let shared = Shared {
            cache: Arc::new(NodeCache::new(tuning.cache_bytes)),
            ballast: Arc::new(Ballast::open(
                &*disk,
                &directory.join("ballast"),
                tuning.ballast_bytes,
            )?),
            open_files: Arc::default(),
            wake_syncer: Signal::default(),
            wake_flusher: Signal::default(),
            wake_collector: Signal::default(),
            opened: Mutex::default(),
            link: OnceLock::new(),
            foreign_reader: Mutex::default(),
            directory: directory.into(),
            volumes_directory,
            host,
            tuning,
        };
        let store = Self { shared: Arc::new(shared), volumes: Mutex::default(), _lock: lock };
        store.list_volumes()?;
        Ok(Arc::new(store))
    }

    fn list_volumes(&self) -> Result<()> {
        let entries = self.disk().list(&self.shared.volumes_directory)?;
        for entry in &entries {
            let void = entry.strip_suffix(VOID_SUFFIX);
            let Some((name, id)) = VolumeId::parse_with_name(void.unwrap_or(entry)) else {
                continue;
            };
            if void.is_some() {
                self.remove_void(name, id)?;
            } else if is_unmarked(&entries, entry) {
                let state = Some(Arc::new(Mutex::new(State::Closed)));
                self.volumes.lock().insert(name.into(), Listed { id, state });
            }
        }
        Ok(())
    }

    fn disk(&self) -> &dyn Disk {
        &*self.shared.host.disk
    }

    pub(crate) fn path(&self, name: &str, id: VolumeId, suffix: &str) -> PathBuf {
        self.shared.volumes_directory.join(format!("{name}.{id}{suffix}"))
    }

    fn sync_names(&self) -> Result<()> {
        Ok(self.disk().sync_dir(&self.shared.volumes_directory)?)
    }

    fn mark_void(&self, name: &str, id: VolumeId) -> Result<()> {
        self.disk().create(&self.path(name, id, VOID_SUFFIX))?;
        self.sync_names()
    }

    fn remove_void(&self, name: &str, id: VolumeId) -> Result<()> {
        self.disk().remove_dir(&self.path(name, id, ""))?;
        self.sync_names()?;
        Ok(self.disk().remove(&self.path(name, id, VOID_SUFFIX))?)
    }

    /// The time by the store's clock.
    pub fn now(&self) -> Timestamp {
        self.shared.host.clock.now()
    }

    /// The size of the store's disk, and what of it volumes can still use.
    pub fn space(&self) -> Result<Space> {
        self.shared.space()
    }

    /// Every volume, by name.
    pub fn volumes(&self) -> Vec<(VolumeId, String)> {
        let volumes = self.volumes.lock();
        volumes
            .iter()
            .filter(|(_, listed)| listed.state.is_some())
            .map(|(name, listed)| (listed.id, name.clone()))
            .collect()
    }

    /// Whether a volume with this id is here, finished or not.
    pub(crate) fn has_volume(&self, id: VolumeId) -> bool {
        self.volumes.lock().values().any(|listed| listed.id == id)
    }

    fn listed(&self, name: &str) -> Result<(VolumeId, Arc<Mutex<State>>)> {
        let listed = self.volumes.lock().get(name).cloned();
        listed
            .and_then(|listed| Some((listed.id, listed.state?)))
            .ok_or_else(|| Error::NoVolume(name.into()))
    }

    /// The volume with this name.
    pub fn volume(&self, name: &str) -> Result<Arc<Volume>> {
        self.open_volume(name, None)
    }

    /// Opens a volume whose unflushed records are damaged, with all that can be kept. One that
    /// opens by itself is left alone, and gives `None`.
    pub fn salvage(&self, name: &str) -> Result<Option<Salvaged>> {
        let mut salvaged = Salvaged::default();
        match self.volume(name) {
            Err(Error::Damaged(_)) => {
                self.open_volume(name, Some(&mut salvaged)).map(|_| Some(salvaged))
            }
            result => result.map(|_| None),
        }
    }

    fn open_volume(&self, name: &str, salvage: Option<&mut Salvaged>) -> Result<Arc<Volume>> {
        let (id, state) = self.listed(name)?;
        // Whoever has the lock may be opening the volume, which can need the bucket.
        let mut state = waiting::lock(&state)?;
        match &*state {
            State::Open(volume) => Ok(volume.clone()),
            State::Deleted => Err(Error::NoVolume(name.into())),
            State::Closed => {
                let is_salvage = salvage.is_some();
                let volume =
                    Volume::open(&self.shared, &self.path(name, id, ""), id, name, salvage)?;
                if is_salvage {
                    volume.keep_salvaged()?;
                }
                let volume = self.shared.adopt(volume);
                *state = State::Open(volume.clone());
                Ok(volume)
            }
        }
    }

    /// The volume with this id.
    pub fn volume_by_id(&self, id: VolumeId) -> Result<Arc<Volume>> {
        let name = self
            .volumes
            .lock()
            .iter()
            .find(|(_, listed)| listed.id == id)
            .map(|(name, _)| name.clone());
        match self.volume(&name.ok_or(Error::Gone)?) {
            Ok(volume) if volume.id() != id => Err(Error::Gone),
            Err(Error::NoVolume(_)) => Err(Error::Gone),
            result => result,
        }
    }

    /// The state of the cache that all volumes share.
    pub fn cache_use(&self) -> crate::metrics::CacheUse {
        self.shared.cache.usage()
    }

    /// The volumes that have been used since the store was opened.
    pub fn open_volumes(&self) -> Vec<Arc<Volume>> {
        self.shared.open_volumes()
    }

    /// Starts a volume that nobody else sees until it is finished.
    pub fn begin_volume(&self, name: &str) -> Result<NewVolume<'_>> {
        self.begin_volume_as(name, VolumeId(self.shared.host.random.next()))
    }

    pub(crate) fn begin_volume_as(&self, name: &str, id: VolumeId) -> Result<NewVolume<'_>> {
        names::check_volume(name)?;
        match self.volumes.lock().entry(name.into()) {
            Entry::Vacant(entry) => entry.insert(Listed { id, state: None }),
            Entry::Occupied(_) => return Err(Error::NameInUse(name.into())),
        };
        let created = self
            .mark_void(name, id)
            .and_then(|()| Volume::create(&self.shared, &self.path(name, id, ""), id, name));
        let volume = self.shared.adopt(created.inspect_err(|_| self.abandon(name, id))?);
        Ok(NewVolume { store: self, volume, finished: false })
    }

    fn abandon(&self, name: &str, id: VolumeId) {
        // The mark is made again, in case it was being removed when something failed.
        if let Err(error) = self.mark_void(name, id).and_then(|()| self.remove_void(name, id)) {
            tracing::warn!(volume = name, %error, "an unfinished volume stays until the next start");
            // Unmarked, it counts as a volume at that start, and could hide a new one of its name.
            let entries = self.disk().list(&self.shared.volumes_directory).ok();
            if entries.is_none_or(|entries| is_unmarked(&entries, &format!("{name}.{id}"))) {
                return;
            }
        }
        self.volumes.lock().remove(name);
    }

    /// Deletes a volume with all its refs, even one too damaged to open, here and in the bucket.
    pub fn delete_volume(&self, name: &str) -> Result<()> {
        match self.remote() {
            Some(remote) => remote.delete_volume(name),
            None => self.remove_volume(name),
        }
    }

    /// Removes this host's copy of a volume.
    pub(crate) fn remove_volume(&self, name: &str) -> Result<()> {
        let (id, state) = self.listed(name)?;
        let mut state = state.lock();
        if matches!(*state, State::Deleted) {
            return Err(Error::NoVolume(name.into()));
        }
        let sync_names = self.disk().prepare_sync_dir(&self.shared.volumes_directory)?;
        self.shared
            .ballast
            .spend_on(|| Ok(self.disk().create(&self.path(name, id, VOID_SUFFIX))?))?;
        // From here on a start may remove the volume, so it must take no more writes.
        if let State::Open(volume) = std::mem::replace(&mut *state, State::Deleted) {
            volume.close("the volume was deleted");
        }
        sync_names()?;
        self.volumes.lock().remove(name);
        match self.remove_void(name, id) {
            // The next start removes its files.
            Err(Error::OutOfDescriptors) => {}
            removed => removed?,
        }
        self.shared.ballast.refill();
        Ok(())
    }

    /// Flushes every volume, so that the next start replays nothing. Returns the first failure.
    pub fn flush(&self) -> Result<()> {
        let volumes = self.open_volumes();
        let live = volumes.iter().filter(|volume| self.volume_by_id(volume.id()).is_ok());
        live.map(|volume| volume.sync().and_then(|()| volume.flush())).fold(Ok(()), Result::and)
    }
}

/// Whether `entries` has a volume's directory, and no void mark for it.
fn is_unmarked(entries: &[String], directory: &str) -> bool {
    let has = |name: &str| entries.iter().any(|entry| entry == name);
    has(directory) && !has(&format!("{directory}{VOID_SUFFIX}"))
}

/// Whether the directory holds a store; an error if that store's version is unknown.
fn check_format(disk: &dyn Disk, directory: &Path) -> Result<bool> {
    let file = match disk.open(&directory.join(FORMAT_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        result => result?,
    };
    let mut line = vec![0; usize::try_from(file.size()?.min(64)).unwrap_or(0)];
    file.read_at(0, &mut line)?;
    let line = String::from_utf8_lossy(&line);
    let place = directory.display();
    match line.trim_end().strip_prefix(FORMAT_PREFIX) {
        Some(version) if version == FORMAT_VERSION.to_string() => Ok(true),
        Some(version) => Err(Error::Unsupported(format!(
            "the store {place}: its format is version {version}, and this release knows version {FORMAT_VERSION}"
        ))),
        None => Err(Error::refused(
            format!("{place} is not a Ramet store: its file `{FORMAT_FILE}` says something else"),
            "give --store a store, or a new directory",
        )),
    }
}

/// A volume that is being filled. Dropped unfinished, or after a crash, nothing of it is left.
pub struct NewVolume<'a> {
    store: &'a Store,
    volume: Arc<Volume>,
    finished: bool,
}

impl NewVolume<'_> {
    /// The volume.
    pub fn volume(&self) -> &Arc<Volume> {
        &self.volume
    }

    /// Makes the volume durable, then visible.
    pub fn finish(mut self) -> Result<Arc<Volume>> {
        let (store, volume) = (self.store, self.volume.clone());
        volume.flush()?;
        store.sync_names()?;
        store.disk().remove(&store.path(volume.name(), volume.id(), VOID_SUFFIX))?;
        store.sync_names()?;
        let state = Some(Arc::new(Mutex::new(State::Open(volume.clone()))));
        store.volumes.lock().insert(volume.name().into(), Listed { id: volume.id(), state });
        self.finished = true;
        Ok(volume)
    }
}

impl Drop for NewVolume<'_> {
    fn drop(&mut self) {
        if !self.finished {
            self.volume.close("the volume was not finished");
            self.store.abandon(self.volume.name(), self.volume.id());
        }
    }
}
