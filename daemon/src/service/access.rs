//! The only ways from a name to a volume or a ref. Each checks the caller.
//!
//! - What is out of a key's scope gives the very error that it would give if it did not exist.
//! - A key also sees the refs that it made. If it may fork, it may read, write and run those.
//! - Every refusal goes into the audit log.

use std::sync::Arc;

use ramet_fs::bucket::is_within;
use ramet_fs::{Files, path};
use ramet_protocol::address::Address;
use ramet_protocol::keys::Right;
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, FilePath, Result};
use ramet_store::{Error as StoreError, RefInfo, Volume, VolumeId};

use super::Service;
use crate::state::grant::Grant;

/// A right, and the name of the operation that needs it.
pub(super) type Need = (Right, &'static str);

impl Service {
    pub(super) fn grant(&self) -> Option<&Grant> {
        self.key().map(|key| &key.grant)
    }

    /// Whether the caller has a right within its scope.
    pub fn has(&self, right: Right) -> bool {
        self.grant().is_none_or(|grant| grant.has(right))
    }

    pub(super) fn covers(&self, volume: VolumeId) -> bool {
        self.grant().is_none_or(|grant| grant.covers(volume))
    }

    /// Whether the caller is a key that made a ref.
    pub(super) fn has_made(&self, info: &RefInfo) -> bool {
        self.key().is_some_and(|key| info.maker.split(' ').next() == Some(&key.id))
    }

    pub(super) fn sees(&self, volume: VolumeId, info: &RefInfo) -> bool {
        self.grant().is_none_or(|grant| grant.reaches(volume, info.id) || self.has_made(info))
    }

    /// Whether the caller has a right on a ref, or at least on the path that it is held to.
    pub(super) fn may(&self, volume: VolumeId, info: &RefInfo, right: Right) -> bool {
        let Some(grant) = self.grant() else { return true };
        let is_plain = !matches!(right, Right::Promote | Right::Admin);
        (grant.reaches(volume, info.id) && grant.has(right))
            || (self.has_made(info) && is_plain && (grant.has(Right::Fork) || grant.has(right)))
    }

    /// Whether the caller has a right on all of a ref, or with no ref named on all of a volume. It is for what a page
    /// offers, and so is no refusal.
    pub fn allows(&self, volume: &str, reference: Option<&str>, right: Right) -> bool {
        let Ok(volume) = self.daemon.workspaces.store().volume(volume) else { return false };
        match reference.map(|name| volume.get(name).and_then(|reference| reference.info())) {
            None => self.covers(volume.id()) && self.has(right),
            Some(info) => {
                info.is_ok_and(|info| self.may(volume.id(), &info, right))
                    && self.grant().is_none_or(|grant| grant.path().is_empty())
            }
        }
    }

    /// The volumes of which the caller sees any part.
    pub(super) fn visible_volumes(&self) -> Vec<(VolumeId, String)> {
        let mut volumes = self.daemon.workspaces.store().volumes();
        volumes.retain(|(id, _)| self.grant().is_none_or(|grant| grant.enters(*id)));
        volumes
    }

    /// The refs of a volume that the caller sees.
    pub(super) fn visible_refs(&self, volume: &Volume) -> Vec<RefInfo> {
        let mut refs = volume.refs();
        refs.retain(|info| self.sees(volume.id(), info));
        refs
    }

    /// Records a refusal, and gives back its error.
    pub(super) fn refuse(&self, action: &str, target: &str, error: Error) -> Error {
        let name = target.split('/').next();
        let volume = self
            .daemon
            .workspaces
            .store()
            .volumes()
            .into_iter()
            .find(|volume| Some(&*volume.1) == name);
        self.add_to_audit(volume.map(|(id, _)| id), action, target, &error.message, true);
        error
    }

    pub(super) fn forbid(&self, action: &str, target: &str, why: impl std::fmt::Display) -> Error {
        let error =
            Error::new("forbidden", why).hint("ask the store's owner for a key that allows it");
        self.refuse(action, target, error)
    }

    pub(super) fn lacks(&self, (right, action): Need, target: &str) -> Error {
        let place = if target.is_empty() { "the whole store" } else { target };
        self.forbid(action, target, format_args!("{action} needs the right {right} on {place}"))
    }

    /// For what names a path of the host, or makes the daemon dial out.
    pub(super) fn require_owner(&self, action: &'static str) -> Result<()> {
        let why = format!("{action} is only for the store's owner");
        let refusal =
            || Error::new("forbidden", why).hint("run it on the daemon's host, without RAMET_URL");
        self.key().map_or(Ok(()), |_| Err(self.refuse(action, "", refusal())))
    }

    /// A right in whatever scope the caller has.
    pub(super) fn require(&self, need: Need) -> Result<()> {
        let scope = self.grant().and_then(|grant| grant.scope.as_ref());
        if self.has(need.0) {
            Ok(())
        } else {
            Err(self.lacks(need, scope.map_or("", |scope| &scope.label)))
        }
    }

    /// A right on the whole store.
    pub(super) fn require_unscoped(&self, need: Need) -> Result<()> {
        let is_allowed =
            self.grant().is_none_or(|grant| grant.scope.is_none() && grant.has(need.0));
        if is_allowed { Ok(()) } else { Err(self.lacks(need, "")) }
    }

    /// The id of a volume on all of which the caller has a right. It may be too damaged to open.
    pub(super) fn volume_id(&self, name: &str, need: Need) -> Result<VolumeId> {
        match self.visible_volumes().into_iter().find(|(_, listed)| listed == name) {
            Some((id, _)) if self.covers(id) && self.has(need.0) => Ok(id),
            Some(_) => Err(self.lacks(need, name)),
            None => Err(self.absent(name, need.1)),
        }
    }

    fn absent(&self, volume: &str, action: &str) -> Error {
        let error = StoreError::NoVolume(volume.into()).into();
        if self.grant().is_some_and(|grant| grant.scope.is_some()) {
            self.refuse(action, volume, error)
        } else {
            error
        }
    }

    /// A volume of which the caller sees some part.
    pub(super) fn enter(&self, name: &str, action: &str) -> Result<Arc<Volume>> {
        let is_listed = || self.visible_volumes().iter().any(|(_, listed)| listed == name);
        match self.daemon.workspaces.store().volume(name) {
            Ok(volume) if self.grant().is_none_or(|grant| grant.enters(volume.id())) => Ok(volume),
            Err(error) if self.key().is_none() || is_listed() => Err(error.into()),
            _ => Err(self.absent(name, action)),
        }
    }

    /// As [`Self::enter`], for a list of what the caller may read in it.
    pub(super) fn browse(&self, name: &str, action: &'static str) -> Result<Arc<Volume>> {
        let volume = self.enter(name, action)?;
        // A key that forks may read its own forks.
        if self.has(Right::Read) || self.has(Right::Fork) {
            Ok(volume)
        } else {
            Err(self.lacks((Right::Read, action), name))
        }
    }

    /// A volume on all of which the caller has a right.
    pub(super) fn volume(&self, name: &str, need: Need) -> Result<Arc<Volume>> {
        let volume = self.enter(name, need.1)?;
        if self.covers(volume.id()) && self.has(need.0) {
            Ok(volume)
        } else {
            Err(self.lacks(need, name))
        }
    }

    /// A ref that the caller sees, with no right checked.
    pub(super) fn find(&self, at: &RefPath, action: &str) -> Result<(Files, RefInfo)> {
        let volume = self.enter(&at.volume, action)?;
        let found =
            volume.get(&at.reference).and_then(|reference| Ok((reference.info()?, reference)));
        match found {
            Ok((info, reference)) if self.sees(volume.id(), &info) => {
                Ok((self.daemon.workspaces.files_of(reference), info))
            }
            Err(error) if self.covers(volume.id()) => Err(error.into()),
            _ => {
                let absent =
                    StoreError::NoRef { volume: at.volume.clone(), name: at.reference.clone() };
                Err(self.refuse(action, &at.label(), absent.into()))
            }
        }
    }

    /// A ref on which the caller has a right, perhaps only within the path that it is held to.
    pub(super) fn open_part(&self, at: &RefPath, need: Need) -> Result<Files> {
        let (files, info) = self.find(at, need.1)?;
        if self.may(files.volume().id(), &info, need.0) {
            Ok(files)
        } else {
            Err(self.lacks(need, &at.label()))
        }
    }

    /// A ref in which the caller has a right on one path, and all beneath it.
    pub(super) fn open_at(&self, at: &RefPath, file: &FilePath, need: Need) -> Result<Files> {
        let (files, held_to) = (self.open_part(at, need)?, self.grant().map_or("", Grant::path));
        let file = path::normalize(&file.0)?;
        // The lossy text could equal a path that the bytes do not, so the bytes are compared too.
        if file.starts_with(held_to.as_bytes())
            && is_within(&String::from_utf8_lossy(&file), held_to)
        {
            return Ok(files);
        }
        Err(self.forbid(
            need.1,
            &at.label(),
            format_args!("the key is held to {}/{held_to}", at.label()),
        ))
    }

    /// A ref on all of which the caller has a right.
    pub(super) fn open(&self, at: &RefPath, need: Need) -> Result<Files> {
        self.open_at(at, &FilePath::default(), need)
    }

    /// As [`Self::open`], for a ref that a request names in its body.
    pub(super) fn open_address(&self, address: &Address, need: Need) -> Result<Files> {
        self.open(&address.into(), need)
    }
}
