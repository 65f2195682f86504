//! The store as trees of files: volumes, and the commands on refs.
//!
//! When a command here returns, its change is synced and every view shows it.

mod remote;
mod reservation;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use ramet_store::waiting::without_waiting;
use ramet_store::{
    Background, Collected, MAIN, NewBranches, NewCheckpoint, Ref, RefId, RefInfo, RolledBack,
    Store, Volume, VolumeId,
};

use self::remote::confirm_deleted;
pub use self::reservation::LockReservation;
use crate::upstream::Upstreams;
use crate::view::View;
use crate::{Edit, Error, Files, Result};

const EXPIRY_PERIOD: Duration = Duration::from_secs(1);

/// All the files of a store.
pub struct Workspaces {
    store: Arc<Store>,
    /// One handle for each ref that has been used.
    files: Mutex<HashMap<(VolumeId, RefId), Files>>,
    /// The views that list volumes and refs.
    pub(crate) store_views: Mutex<Vec<Weak<View>>>,
    /// The store's directory, and where it is mounted.
    pub(crate) directory: Option<PathBuf>,
    pub(crate) mount_points: Mutex<Vec<PathBuf>>,
    pub(crate) upstreams: Arc<Upstreams>,
    /// Whether a [`LockReservation`] lives. It is read under a ref's holds.
    pub(crate) reserves_locks: AtomicBool,
    background: Mutex<Option<Background>>,
}

impl Workspaces {
    /// Opens or makes the store in a directory, and starts the threads that sync, flush, collect
    /// and delete expired refs.
    pub fn open_dir(directory: &Path) -> Result<Arc<Self>> {
        let store = Store::open_dir(directory)?;
        let background = Mutex::new(Some(store.start_background()?));
        let workspaces = Arc::new(Self {
            background,
            directory: directory.canonicalize().ok(),
            ..Self::bare(store)
        });
        let weak = Arc::downgrade(&workspaces);
        let expiry = std::thread::Builder::new().name("ramet-expiry".into());
        expiry.spawn(move || expire_forever(&weak)).map_err(ramet_store::Error::from)?;
        Ok(workspaces)
    }

    /// The files of an open store, with no threads: nothing happens unless it is called for.
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self::bare(store))
    }

    fn bare(store: Arc<Store>) -> Self {
        let (files, store_views, mount_points, reserves_locks, background) = Default::default();
        let upstreams = Arc::new(Upstreams::default());
        store.set_foreign_reader(upstreams.clone());
        Self {
            store,
            files,
            store_views,
            directory: None,
            mount_points,
            upstreams,
            reserves_locks,
            background,
        }
    }

    /// The store.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Stops the threads and flushes every volume.
    pub fn close(&self) -> Result<()> {
        drop(self.background.lock().take());
        Ok(self.store.flush()?)
    }

    /// Makes an empty volume, and returns its `main`.
    pub fn create_volume(&self, name: &str) -> Result<Files> {
        self.create_volume_with(name, |_| Ok(()))
    }

    /// Makes a volume whose `main` is filled by `fill`. Nobody sees it until then, and after an
    /// error or a crash nothing of it is left.
    pub fn create_volume_with<E: From<Error>>(
        &self,
        name: &str,
        fill: impl FnOnce(&Files) -> Result<(), E>,
    ) -> Result<Files, E> {
        let new = self.store.begin_volume(name).map_err(Error::from)?;
        let main = Files::new(new.volume().get(MAIN).map_err(Error::from)?);
        main.edit(|edit| edit.create_roots())?;
        fill(&main)?;
        let key = (new.volume().id(), main.reference().id());
        self.files.lock().insert(key, main.clone());
        new.finish().map_err(Error::from).inspect_err(|_| drop(self.files.lock().remove(&key)))?;
        self.announce(None, &[]);
        Ok(main)
    }

    /// Deletes a volume and all its refs.
    pub fn delete_volume(&self, name: &str) -> Result<()> {
        let used = self.used_in(name);
        check_deletable(&used)?;
        self.store.delete_volume(name)?;
        self.retire(&used);
        self.announce(None, &[name]);
        Ok(())
    }

    /// The files of a ref, by name.
    pub fn files(&self, volume: &str, reference: &str) -> Result<Files> {
        Ok(self.files_of(self.store.volume(volume)?.get(reference)?))
    }

    /// The files of a ref, by id.
    pub fn files_by_id(&self, volume: VolumeId, reference: RefId) -> Result<Files> {
        Ok(self.files_of(self.store.volume_by_id(volume)?.get_by_id(reference)?))
    }

    /// The files of a ref.
    pub fn files_of(&self, reference: Ref) -> Files {
        let files = self.files_unswept(reference);
        if files.take_owed_sweep() {
            // These were held before a crash, or in the branch that this one was forked from.
            // If that takes the bucket, it is left to a later use.
            without_waiting(|| files.sweep_unless_machine());
        }
        files
    }

    pub(crate) fn files_unswept(&self, reference: Ref) -> Files {
        let key = (reference.volume().id(), reference.id());
        let first_use = || {
            let files = Files::new(reference);
            files.owe_sweep();
            files
        };
        self.files.lock().entry(key).or_insert_with(first_use).clone()
    }

    /// The refs that a lease keeps from expiring.
    pub fn leased(&self) -> Vec<Files> {
        self.all_used().into_iter().filter(Files::is_leased).collect()
    }

    fn all_used(&self) -> Vec<Files> {
        self.files.lock().values().cloned().collect()
    }

    /// A volume's hidden tree, for durable state that must not fork or roll back.
    pub fn scratch(&self, volume: &Arc<Volume>) -> Result<Files> {
        let files = self.files_of(volume.scratch()?);
        if files.tree()?.find_inode(crate::Ino::ROOT)?.is_none() {
            files.edit_freeing(|edit: &mut Edit| edit.create_roots())?;
        }
        Ok(files)
    }

    /// Freezes a branch as a checkpoint.
    pub fn checkpoint(&self, branch: &Files, new: &NewCheckpoint) -> Result<RefInfo> {
        let made = branch.reference().checkpoint_unsynced(new)?;
        self.confirm(branch, std::slice::from_ref(&made)).map(|()| made)
    }

    /// Keeps what a branch holds for a day, as it is before `action` ("its end").
    pub fn keep_for_undo(&self, branch: &Files, action: &str) -> Result<RefInfo> {
        let made = branch.reference().keep_for_undo(action);
        self.announce(Some(branch.volume().id()), &[]);
        Ok(made?)
    }

    /// Forks a ref into new branches, all or none.
    pub fn branch(&self, from: &Files, new: &NewBranches) -> Result<Vec<RefInfo>> {
        let made = from.reference().fork_unsynced(new)?;
        self.confirm(from, &made).map(|()| made)
    }

    /// Shows refs that were made from `from` without a sync, and syncs them.
    pub fn confirm(&self, from: &Files, made: &[RefInfo]) -> Result<()> {
        self.announce(Some(from.volume().id()), &[]);
        from.confirm_made(made)
    }

    /// Freezes a branch for another host's fork.
    pub fn lend(&self, branch: &Files) -> Result<RefId> {
        let lent = branch.reference().lend();
        self.announce(Some(branch.volume().id()), &[]);
        Ok(lent?)
    }

    /// Forks another host's branch from the tree that it has offered.
    pub fn branch_offered(
        &self,
        from: &Files,
        offer: &[u8],
        new: &NewBranches,
    ) -> Result<Vec<RefInfo>> {
        let made = from.reference().fork_offered(offer, new)?;
        self.confirm(from, &made).map(|()| made)
    }

    /// Gives a branch the tree of a checkpoint: the one named, else the one that it last made by
    /// request or went back to, else its base.
    pub fn rollback(&self, branch: &Files, to: Option<&str>) -> Result<RolledBack> {
        let result = branch.replace_tree("roll back", |lock| Ok(lock.rollback(to)?));
        self.announce(Some(branch.volume().id()), &[]);
        result
    }

    /// Deletes refs, all or none.
    pub fn delete_refs(&self, volume: &Arc<Volume>, names: &[String]) -> Result<()> {
        let ids =
            names.iter().map(|name| Ok(volume.get(name)?.id())).collect::<Result<Vec<_>>>()?;
        self.delete_ids(volume, &ids)?;
        confirm_deleted(volume, &ids)
    }

    /// Deletes a branch, or for `main` its volume, if `check` passes. Nobody writes in between.
    pub(crate) fn delete_if<E: From<Error>>(
        &self,
        branch: &Files,
        check: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let (reference, volume) = (branch.reference(), branch.volume());
        let lock = reference.lock().map_err(Error::from)?;
        // One deletion at a time, or the failure of one would let writers in under the other.
        volume.check_open().map_err(Error::from)?;
        check_unclaimed(std::slice::from_ref(branch))?;
        check()?;
        if reference.name() == MAIN {
            // The check has closed the volume to writers.
            drop(lock);
            return Ok(self.delete_volume(volume.name()).inspect_err(|_| volume.reopen())?);
        }
        let deleted = volume.delete_refs(&[reference.id()]).map_err(Error::from)?;
        drop(lock);
        self.forget(volume, &deleted);
        Ok(confirm_deleted(volume, &[reference.id()])?)
    }

    fn delete_ids(&self, volume: &Volume, ids: &[RefId]) -> Result<Vec<RefInfo>> {
        check_deletable(&self.used(volume, ids.iter().copied()))?;
        let deleted = volume.delete_refs(ids)?;
        self.forget(volume, &deleted);
        Ok(deleted)
    }

    fn forget(&self, volume: &Volume, deleted: &[RefInfo]) {
        self.retire(&self.used(volume, deleted.iter().map(|info| info.id)));
        self.announce(
            Some(volume.id()),
            &deleted.iter().map(|info| info.name.as_str()).collect::<Vec<_>>(),
        );
    }

    /// Deletes the refs whose time is up, but for those that are leased or in use as disks. With `all_automatic`,
    /// every automatic checkpoint that is not a branch's base goes too.
    pub fn expire(&self, volume: &Volume, all_automatic: bool) -> Result<()> {
        let mut ids = volume.expired(all_automatic);
        ids.retain(|id| {
            let used = self.used(volume, [*id]);
            check_unclaimed(&used).is_ok() && !used.iter().any(Files::is_leased)
        });
        for ids in ids.chunks(10_000) {
            for gone in self.delete_ids(volume, ids)?.iter().filter(|gone| !gone.is_automatic()) {
                tracing::info!("{}/{} has expired, and is deleted", volume.name(), gone.name);
            }
        }
        Ok(())
    }

    /// Frees all the space that a volume does not need.
    pub fn collect(&self, volume: &Arc<Volume>, drop_automatic: bool) -> Result<Collected> {
        self.expire(volume, drop_automatic)?;
        let ids = volume.refs().into_iter().map(|info| info.id);
        for reference in ids.filter_map(|id| volume.get_by_id(id).ok()).chain(volume.scratch().ok())
        {
            if reference.is_writable() {
                self.files_of(reference).sweep_unless_machine();
            }
        }
        self.release_kept(volume)?;
        Ok(volume.collect()?)
    }

    /// The handles that exist for some refs.
    fn used(&self, volume: &Volume, ids: impl IntoIterator<Item = RefId>) -> Vec<Files> {
        let files = self.files.lock();
        ids.into_iter().filter_map(|id| files.get(&(volume.id(), id)).cloned()).collect()
    }

    /// The handles that exist for the refs of a volume.
    fn used_in(&self, volume: &str) -> Vec<Files> {
        let files = self.files.lock();
        files.values().filter(|files| files.volume().name() == volume).cloned().collect()
    }

    /// Forgets deleted refs, and has their views forget them.
    fn retire(&self, deleted: &[Files]) {
        for files in deleted {
            self.files.lock().remove(&(files.volume().id(), files.reference().id()));
            files.holds().lock().void_all();
        }
        deleted.iter().for_each(Files::settle);
    }

    /// Tells the views of the whole store that a volume's refs have changed, or else the volumes.
    pub(crate) fn announce(&self, volume: Option<VolumeId>, removed: &[&str]) {
        let mut store_views = self.store_views.lock();
        store_views.retain(|view| view.strong_count() > 0);
        let views: Vec<Arc<View>> = store_views.iter().filter_map(Weak::upgrade).collect();
        drop(store_views);
        let told: Vec<_> =
            views.iter().filter(|view| view.announce_listing(volume, removed)).collect();
        told.iter().for_each(|view| view.settle());
    }
}

fn check_deletable(refs: &[Files]) -> Result<()> {
    refs.iter().try_for_each(|files| files.check_only_machine("delete"))
}

fn check_unclaimed(refs: &[Files]) -> Result<()> {
    refs.iter()
        .try_for_each(|files| files.holds().lock().check_unclaimed("delete", files.reference()))
}

fn expire_forever(workspaces: &Weak<Workspaces>) {
    loop {
        std::thread::sleep(EXPIRY_PERIOD);
        let Some(workspaces) = workspaces.upgrade().filter(|open| open.background.lock().is_some())
        else {
            return;
        };
        for volume in workspaces.store.open_volumes() {
            if let Err(error) = workspaces.expire(&volume, false) {
                tracing::debug!(volume = volume.name(), %error, "expired refs stay for now");
            }
        }
    }
}
