//! Volumes: making and listing them.

use std::io;

use ramet_fs::import::{Imported, import};
use ramet_fs::{Files, Ino};
use ramet_protocol::Result;
use ramet_protocol::keys::Right::Admin;
use ramet_protocol::volumes::{CreateRequest, Created, VolumeView};
use ramet_store::{MAIN, RefKind, Volume, VolumeId};

use super::Service;

impl Service {
    fn volume_view(&self, volume: &Volume) -> VolumeView {
        let refs = self.visible_refs(volume);
        let count = |kind| refs.iter().filter(|info| info.kind == kind).count() as u64;
        VolumeView {
            name: volume.name().to_owned(),
            id: volume.id().to_string(),
            branches: count(RefKind::Branch),
            checkpoints: count(RefKind::Checkpoint),
            stored_bytes: volume.stored_bytes(),
            log_bytes: volume.log_bytes(),
            problem: None,
        }
    }

    /// The volumes that the caller sees any part of. Every key may ask that.
    pub fn list_volumes(&self) -> Result<Vec<VolumeView>> {
        let view = |(id, name): (VolumeId, _)| match self.daemon.workspaces.store().volume_by_id(id)
        {
            Ok(volume) => self.volume_view(&volume),
            Err(error) => VolumeView {
                name,
                id: id.to_string(),
                problem: Some(error.into()),
                ..Default::default()
            },
        };
        Ok(self.visible_volumes().into_iter().map(view).collect())
    }

    pub fn get_volume(&self, name: &str) -> Result<VolumeView> {
        Ok(self.volume_view(&*self.browse(name, "describe")?))
    }

    pub fn create_volume(&self, request: CreateRequest) -> Result<Created> {
        self.require_unscoped((Admin, "create"))?;
        match request.from {
            Some(access) => self.create_from_bucket(&request.name, access),
            None => self.make_volume(&request.name),
        }
    }

    pub(super) fn make_volume(&self, name: &str) -> Result<Created> {
        let main = self.as_maker(|| self.daemon.workspaces.create_volume(name))?;
        Ok(self.created(&main, Imported::default()))
    }

    pub fn import_volume(&self, name: &str, archive: impl io::Read) -> Result<Created> {
        self.require_unscoped((Admin, "create"))?;
        let (mut imported, spool) = (Imported::default(), self.daemon.dir.path());
        let fill =
            |main: &Files| import(main, Ino::ROOT, archive, spool).map(|counts| imported = counts);
        let main = self.as_maker(|| self.daemon.workspaces.create_volume_with(name, fill))?;
        Ok(self.created(&main, imported))
    }

    /// Records and describes a new volume.
    pub(super) fn created(
        &self,
        main: &Files,
        Imported { files, directories, bytes }: Imported,
    ) -> Created {
        let volume = self.volume_view(main.volume());
        self.record(Some(main.volume().id()), "create", &volume.name, "");
        let mount = self.daemon.mounts.whole_store().filter(|_| self.key().is_none());
        let path = mount.map(|mount| mount.join(&volume.name).join(MAIN));
        Created { volume, files, directories, bytes, path, skipped: Vec::new() }
    }
}
