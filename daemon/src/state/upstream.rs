//! This host's credentials for the upstream bucket of each volume. They are saved in the store's
//! settings, by the volume's id, and never in the volume.

use std::sync::Arc;

use ramet_fs::upstream::{Exchanged, require_url};
use ramet_fs::{Files, Workspaces};
use ramet_protocol::bucket::Access;
use ramet_protocol::{Doing, Error, Result};
use ramet_store::{Volume, VolumeId};

use super::Daemon;
use super::settings::SettingsFile;
use crate::cloud::{Shown, discover_region};

/// Comes before all that reads a file. It makes no request.
pub fn restore(workspaces: &Workspaces, settings: &SettingsFile) {
    let (volumes, saved) = (workspaces.store().volumes(), settings.get().upstreams);
    let is_known = |name: &String| volumes.iter().any(|(id, _)| id.to_string() == *name);
    if let Err(error) = settings.update(|settings| settings.upstreams.retain(|id, _| is_known(id)))
    {
        tracing::warn!(%error, "the credentials of deleted volumes stay for now");
    }
    for (id, _) in volumes {
        let shown = saved.get(&id.to_string()).and_then(|access| Shown::open(access).ok());
        workspaces.set_upstream(id, shown.map(|shown| Arc::new(shown) as _));
    }
}

fn open(access: &Access) -> Result<Arc<Shown>> {
    let shown = Shown::open(access)?;
    match shown.probe() {
        Err(error) if error.code == "upstream" => Err(error.hint(
            "check the endpoint, the region and the credentials, and that the bucket exists",
        ))
        .doing(format_args!("list {}", access.url)),
        result => result.map(|()| Arc::new(shown)),
    }
}

impl Daemon {
    /// Makes a volume that shows a bucket in place.
    pub fn create_from_bucket(&self, name: &str, mut access: Access) -> Result<(Files, Exchanged)> {
        discover_region(&mut access)?;
        let (mut made, mut listed) = (None, Exchanged::default());
        let main = self.workspaces.create_volume_with(name, |main| {
            let shown = open(&access)?;
            listed = main.show_bucket(access.url.trim_end_matches('/'), &*shown)?;
            made = Some(main.volume().id());
            self.save_upstream(main.volume().id(), access, shown)
        });
        if let (Err(_), Some(id)) = (&main, made) {
            self.forget_upstream(id);
        }
        Ok((main?, listed))
    }

    /// Gives this host credentials for a volume's upstream, in place of any that it had.
    pub fn set_upstream(&self, volume: &Arc<Volume>, mut access: Access) -> Result<()> {
        let url = require_url(volume)?;
        if access.url.trim_end_matches('/') != url {
            return Err(Error::new(
                "refused",
                format!("the upstream of {} is {url}", volume.name()),
            )
            .hint("to show another bucket, make another volume"));
        }
        discover_region(&mut access)?;
        let shown = open(&access)?;
        self.save_upstream(volume.id(), access, shown)
    }

    fn save_upstream(&self, volume: VolumeId, access: Access, shown: Arc<Shown>) -> Result<()> {
        self.settings
            .update(|settings| drop(settings.upstreams.insert(volume.to_string(), access)))?;
        self.workspaces.set_upstream(volume, Some(shown));
        Ok(())
    }

    /// Drops the credentials of a volume that is gone. If that fails, the next start does it.
    pub fn forget_upstream(&self, volume: VolumeId) {
        self.workspaces.set_upstream(volume, None);
        let _ =
            self.settings.update(|settings| drop(settings.upstreams.remove(&volume.to_string())));
    }
}
