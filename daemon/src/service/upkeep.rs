//! Looking after volumes: gc, verification and settings.

use ramet_protocol::keys::Right::{Admin, Read};
use ramet_protocol::upkeep::*;
use ramet_protocol::{Error, Result};
use ramet_store::remote::Reclaimed;
use ramet_store::{Volume, VolumeId};

use super::Service;

fn settings_view(volume: &Volume) -> SettingsView {
    SettingsView {
        volume: volume.name().into(),
        quota_bytes: volume.quota(),
        stored_bytes: volume.stored_bytes(),
        durability: if volume.waits_for_remote() { Durability::Remote } else { Durability::Local },
    }
}

impl Service {
    /// The one volume that was asked for, or all that the caller sees.
    fn chosen(
        &self,
        volume: Option<String>,
        action: &'static str,
    ) -> Result<Vec<(VolumeId, String)>> {
        if let Some(name) = volume {
            return Ok(vec![(self.volume_id(&name, (Admin, action))?, name)]);
        }
        self.require((Admin, action))?;
        let all = self.visible_volumes();
        match all.iter().find(|(id, _)| !self.covers(*id)) {
            Some((_, name)) => Err(self.lacks((Admin, action), name)),
            None => Ok(all),
        }
    }

    pub fn gc(&self, request: GcRequest) -> Result<Vec<GcView>> {
        let view = |(id, volume): (VolumeId, String)| {
            let mut view = GcView { volume, ..GcView::default() };
            view.problem = self.collect(&mut view, request.drop_auto).err();
            if request.drop_auto {
                self.record(Some(id), "gc", &view.volume, "with its automatic checkpoints");
            }
            view
        };
        Ok(self.chosen(request.volume, "gc")?.into_iter().map(view).collect())
    }

    /// The local disk comes first, so that a bucket which is down does not keep it full.
    fn collect(&self, view: &mut GcView, drop_auto: bool) -> Result<()> {
        let store = self.daemon.workspaces.store();
        let volume = store.volume(&view.volume)?;
        let done = self.daemon.workspaces.collect(&volume, drop_auto)?;
        (view.freed_bytes, view.live_bytes, view.stored_bytes) =
            (done.freed_bytes, done.live_bytes, done.stored_bytes);
        if store.remote().is_some() {
            let Reclaimed { freed_bytes, stored_bytes, condemned_bytes } =
                volume.collect_remote().map_err(|error| {
                    let mut error = Error::from(error);
                    error.message += " (the local disk has been collected)";
                    error
                })?;
            view.remote = Some(RemoteGcView { freed_bytes, stored_bytes, condemned_bytes });
        }
        Ok(())
    }

    pub fn verify(&self, request: VerifyRequest) -> Result<Vec<VerifyView>> {
        if request.salvage && request.volume.is_none() {
            return Err(Error::misuse(
                "a salvage can lose changes, so it needs the name of one volume",
            ));
        }
        let view = |(id, volume): (VolumeId, String)| {
            let mut view = VerifyView { volume, ..VerifyView::default() };
            view.problem = self.examine(&mut view, request.salvage).err();
            view.lost.iter().for_each(|lost| {
                self.record(Some(id), "salvage", &view.volume, format_args!("gave up {lost}"))
            });
            view
        };
        Ok(self.chosen(request.volume, "verify")?.into_iter().map(view).collect())
    }

    fn examine(&self, view: &mut VerifyView, salvage: bool) -> Result<()> {
        let (workspaces, name) = (&self.daemon.workspaces, &view.volume);
        if salvage && let Some(salvaged) = workspaces.salvage(name)? {
            let refs = workspaces.store().volume(name)?.refs();
            let rewound = refs.iter().filter(|info| salvaged.rewound.contains(&info.id));
            view.lost
                .extend(rewound.map(|info| format!("the latest changes to {name}/{}", info.name)));
            view.lost.extend(
                salvaged.cut.map(|what| format!("every change from this damage on: {what}")),
            );
            tracing::warn!(volume = name, lost = ?view.lost, "salvaged");
        }
        let verified = workspaces.verify(name).map_err(|error| match Error::from(error) {
            error if error.code != "damaged" => error,
            error if salvage => error.hint("restore the volume's directory from a backup"),
            error => error.hint(format!(
                "copy the store if you can, then `ramet verify {name} --salvage` keeps all that was written before the damage"
            )),
        })?;
        let damage = |damage: ramet_fs::Damage| DamageView {
            reference: damage.reference,
            path: damage.path.map(|path| String::from_utf8_lossy(&path).into_owned()),
            what: damage.what,
        };
        (view.refs, view.read_bytes, view.repaired) =
            (verified.refs, verified.read_bytes, verified.repaired);
        (view.unchecked, view.damage) =
            (verified.unchecked, verified.damage.into_iter().map(damage).collect());
        Ok(())
    }

    pub fn get_settings(&self, name: &str) -> Result<SettingsView> {
        Ok(settings_view(&*self.volume(name, (Read, "set"))?))
    }

    pub fn set_settings(&self, name: &str, request: &SettingsRequest) -> Result<SettingsView> {
        let volume = self.volume(name, (Admin, "set"))?;
        // This one can be refused, and then nothing has changed.
        if let Some(durability) = request.durability {
            volume.set_waits_for_remote(durability == Durability::Remote)?;
        }
        if let Some(quota) = request.quota_bytes {
            volume.set_quota(quota)?;
        }
        self.record(Some(volume.id()), "set", name, serde_json::json!(request));
        Ok(settings_view(&volume))
    }
}
