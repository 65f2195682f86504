//! The credentials that the proxy adds. No operation gives a value back.

use ramet_egress::{Audience, Binding, Pattern};
use ramet_protocol::keys::Right::Admin;
use ramet_protocol::secrets::{SecretRequest, SecretView};
use ramet_protocol::{Error, Result};
use ramet_store::VolumeId;

use super::Service;

impl Service {
    fn secret_view(&self, binding: Binding) -> SecretView {
        let name_of = |id: u64| {
            let mut volumes = self.visible_volumes().into_iter();
            volumes.find(|volume| volume.0.0 == id).map_or("(deleted)".into(), |volume| volume.1)
        };
        SecretView {
            name: binding.name,
            hosts: binding.hosts.iter().map(Pattern::to_string).collect(),
            placement: binding.placement,
            scope: binding.volume.map(name_of),
        }
    }

    /// The one volume whose secrets the caller keeps, unless it keeps those of all.
    fn volume_of_secrets(&self, action: &'static str) -> Result<Option<VolumeId>> {
        let Some(scope) = self.grant().and_then(|grant| grant.scope.as_ref()) else {
            return self.require((Admin, action)).map(|()| None);
        };
        self.volume_id(scope.label.split('/').next().unwrap_or_default(), (Admin, action)).map(Some)
    }

    /// Secrets of all volumes share one set of names.
    fn is_another_s(&self, name: &str, own: Option<VolumeId>) -> bool {
        let mut bindings = self.daemon.egress.secrets.list().into_iter();
        own.is_some_and(|own| {
            bindings.any(|binding| binding.name == name && binding.volume != Some(own.0))
        })
    }

    fn changed_secret(&self, action: &str, binding: Binding) -> SecretView {
        let (volume, view) = (binding.volume.map(VolumeId), self.secret_view(binding));
        let detail = format!("{} for {}", view.name, view.hosts.join(","));
        self.record(volume, action, view.scope.as_deref().unwrap_or_default(), detail);
        view
    }

    pub fn list_secrets(&self) -> Result<Vec<SecretView>> {
        let (own, mut bindings) =
            (self.volume_of_secrets("secret list")?, self.daemon.egress.secrets.list());
        bindings.retain(|binding| own.is_none_or(|own| binding.volume == Some(own.0)));
        Ok(bindings.into_iter().map(|binding| self.secret_view(binding)).collect())
    }

    pub fn set_secret(&self, name: String, request: SecretRequest) -> Result<SecretView> {
        let (need, own) = ((Admin, "secret set"), self.volume_of_secrets("secret set")?);
        let SecretRequest { value, hosts, placement, scope, all_volumes } = request;
        let audience = match (scope, all_volumes) {
            (None, false) => own.map_or(Audience::Unstated, Audience::Volume),
            (None, true) => self.require_unscoped(need).map(|()| Audience::AllVolumes)?,
            (Some(volume), false) => Audience::Volume(self.volume_id(&volume, need)?),
            (Some(_), true) => {
                return Err(Error::misuse("give `scope` or `all_volumes`, not both"));
            }
        };
        if self.is_another_s(&name, own) {
            let taken = Error::new("name_in_use", format!("the name {name} is taken"))
                .hint("choose another");
            return Err(self.refuse(need.1, "", taken));
        }
        Ok(self.changed_secret(
            need.1,
            self.daemon.egress.secrets.set(name, hosts, placement, audience, &value)?,
        ))
    }

    pub fn delete_secret(&self, name: &str) -> Result<SecretView> {
        if self.is_another_s(name, self.volume_of_secrets("secret delete")?) {
            return Err(self.refuse(
                "secret delete",
                "",
                ramet_egress::Error::NoSecret(name.into()).into(),
            ));
        }
        Ok(self.changed_secret("secret delete", self.daemon.egress.secrets.delete(name)?))
    }
}
