//! Keeps views and commands in step with what other hosts publish.

use std::sync::{Arc, Weak};

use ramet_store::remote::{Bucket, Options, Watcher};
use ramet_store::{Error as StoreError, Ref, RefId, RefInfo, Snapshot, Volume};

use crate::holds::Holds;
use crate::{Files, Result, Tree, Workspaces};

impl Workspaces {
    /// Gives the store its bucket; see [`ramet_store::Store::connect`].
    pub fn connect(self: &Arc<Self>, bucket: Arc<dyn Bucket>, options: Options) -> Result<()> {
        self.store.connect(bucket, options, Box::new(Views(Arc::downgrade(self))))?;
        Ok(())
    }

    /// The [scratch trees](Self::scratch) that other hosts have published of a volume, lost hosts too.
    pub fn foreign_scratches(&self, volume: &Volume) -> Vec<Tree> {
        volume.foreign_scratches().into_iter().map(Tree).collect()
    }
}

impl Files {
    /// Syncs refs that were made from this one. Fails if that shows that another host had one of the names first.
    pub(super) fn confirm_made(&self, made: &[RefInfo]) -> Result<()> {
        if self.is_local() {
            return self.sync();
        }
        let volume = self.volume();
        volume.sync_as_asked()?;
        let is_lost = |info: &&RefInfo| {
            volume.get_by_id(info.id).is_err()
                && volume.get(&info.name).is_ok_and(|winner| !winner.is_writable())
        };
        match made.iter().filter(|_| volume.waits_for_remote()).find(is_lost) {
            Some(lost) => {
                Err(StoreError::NameInUse(format!("{}/{}", volume.name(), lost.name)).into())
            }
            None => Ok(()),
        }
    }
}

/// Syncs a deletion as the volume asks. Fails if that brings one of the refs back as another host's.
pub(super) fn confirm_deleted(volume: &Arc<Volume>, deleted: &[RefId]) -> Result<()> {
    volume.sync_as_asked()?;
    let mut back = deleted.iter().filter_map(|id| volume.get_by_id(*id).ok());
    match back.find_map(|reference| Some((reference.info().ok()?.host?, reference.label()))) {
        Some((host, label)) => Err(StoreError::Followed { label, host }.into()),
        None => Ok(()),
    }
}

struct Views(Weak<Workspaces>);

impl Watcher for Views {
    fn prepare(&self, reference: &Ref, new: Snapshot) -> ramet_store::Result<()> {
        let used = self.0.upgrade().map(|open| open.used(reference.volume(), [reference.id()]));
        if used.iter().flatten().all(|files| files.holds().lock().viewers.is_empty()) {
            return Ok(());
        }
        reference.snapshot()?.diff(&new).try_for_each(|difference| difference.map(drop))
    }

    fn release(&self, reference: &Ref) -> ramet_store::Result<()> {
        let Some(workspaces) = self.0.upgrade() else { return Ok(()) };
        let Some(files) = workspaces.used(reference.volume(), [reference.id()]).pop() else {
            return Ok(());
        };
        let machine = files.holds().lock().machine();
        machine.into_iter().for_each(|vacate| vacate());
        check_vacated(&files.holds().lock(), reference)
    }

    /// A claim cannot stop this, as it does a rollback: the other host has already moved on. Only a machine
    /// puts it off, until it is saved.
    fn replace(
        &self,
        reference: &Ref,
        swap: &mut dyn FnMut() -> ramet_store::Result<()>,
    ) -> ramet_store::Result<()> {
        let Some(workspaces) = self.0.upgrade() else { return swap() };
        // Not `files_of`, whose first use of a branch may write to it.
        let key = (reference.volume().id(), reference.id());
        let first_use = || Files::new(reference.clone());
        let files = workspaces.files.lock().entry(key).or_insert_with(first_use).clone();
        let (mut holds, old) = (files.holds().lock(), files.tree());
        check_vacated(&holds, reference)?;
        let result = swap();
        if let (Ok(old), Ok(new)) = (old, files.tree()) {
            holds.void_changed(&old, &new);
        }
        result
    }

    fn refs_changed(&self, volume: &Volume, replaced: &[RefId], removed: &[RefInfo]) {
        let Some(workspaces) = self.0.upgrade() else { return };
        workspaces.used(volume, replaced.iter().copied()).iter().for_each(Files::settle);
        workspaces.forget(volume, removed);
    }

    fn volumes_changed(&self, removed: Option<&Volume>) {
        let Some(workspaces) = self.0.upgrade() else { return };
        let name = removed.map(Volume::name);
        workspaces.retire(&name.map(|name| workspaces.used_in(name)).unwrap_or_default());
        workspaces.announce(None, name.as_slice());
    }
}

fn check_vacated(holds: &Holds, reference: &Ref) -> ramet_store::Result<()> {
    holds.machine().map_or(Ok(()), |_| {
        let label = reference.label();
        Err(ramet_store::Error::Remote(format!(
            "another host has taken {label}, and its machine here is still being saved"
        )))
    })
}
