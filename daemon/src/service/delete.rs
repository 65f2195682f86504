//! Deleting refs and volumes, for every door.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ramet_fs::Files;
use ramet_protocol::address::Address;
use ramet_protocol::keys::Right::Admin;
use ramet_protocol::refs::RefPath;
use ramet_protocol::volumes::{DeleteRequest, Deleted};
use ramet_protocol::{Doing, Error, Result};
use ramet_store::{MAIN, RefInfo, VolumeId};

use super::Service;
use super::changes::current_tree;
use super::refs::kind_of;

const DELETE: &str = "delete";

impl Service {
    pub fn delete(&self, request: &DeleteRequest) -> Result<Deleted> {
        let mut addresses =
            request.addresses.iter().map(|text| text.parse()).collect::<Result<Vec<Address>>>()?;
        if request.prefix.is_some() || request.older_than_seconds.is_some() {
            addresses = addresses
                .iter()
                .map(|volume| self.matching(volume, request))
                .collect::<Result<Vec<_>>>()?
                .concat();
        } else if request.kind.is_some() {
            return Err(Error::misuse("a kind alone does not choose refs to delete")
                .hint("add a prefix or an age"));
        }
        let mut kept = Vec::new();
        if request.keep && !request.dry_run {
            self.delete_all(&addresses, true)?;
            for address in &addresses {
                address.require_ref("keeping what is deleted")?;
                let files = self.find(&address.into(), DELETE)?.0;
                kept.extend(
                    files
                        .is_writable()
                        .then(|| self.keep_for_undo(&files, "its end"))
                        .transpose()?,
                );
            }
        }
        Ok(Deleted { kept, ..self.delete_all(&addresses, request.dry_run)? })
    }

    /// Those refs of a volume that fit the request and that the caller may delete.
    fn matching(&self, of: &Address, request: &DeleteRequest) -> Result<Vec<Address>> {
        if of.reference.is_some() {
            return Err(Error::misuse(format!(
                "a prefix or an age chooses among a volume's refs, and {of} is one ref"
            ))
            .hint(format!("write {}", of.volume)));
        }
        if request.prefix.as_deref() == Some("") {
            return Err(Error::misuse("the prefix is empty, and would match every ref")
                .hint("is a shell variable unset?"));
        }
        let volume = self.enter(&of.volume, DELETE)?;
        let (mut refs, age) =
            (volume.refs(), Duration::from_secs(request.older_than_seconds.unwrap_or(0)));
        refs.retain(|info| {
            (info.name != MAIN && !info.is_automatic() && info.host.is_none())
                && info.name.starts_with(request.prefix.as_deref().unwrap_or_default())
                && volume.now().since(info.created) >= age
                && request.kind.is_none_or(|kind| kind == kind_of(info))
                && self.may_delete(volume.id(), info)
        });
        Ok(refs
            .into_iter()
            .map(|info| Address { reference: Some(info.name), ..of.clone() })
            .collect())
    }

    pub(super) fn may_delete(&self, volume: VolumeId, info: &RefInfo) -> bool {
        self.may(volume, info, Admin) || (self.has_made(info) && !info.is_automatic())
    }

    /// As [`Self::allows`], for deleting a ref.
    pub fn allows_deleting(&self, at: &RefPath) -> bool {
        let files = self
            .daemon
            .workspaces
            .files(&at.volume, &at.reference)
            .ok()
            .filter(|_| at.reference != MAIN);
        files.is_some_and(|files| {
            files.reference().info().is_ok_and(|info| self.may_delete(files.volume().id(), &info))
        })
    }

    pub fn delete_ref(&self, at: &RefPath) -> Result<()> {
        self.delete_all(&[at.into()], false).map(drop)
    }

    /// Keeps the files and the root disk of a branch for a day, as they are before `action`.
    pub(super) fn keep_for_undo(&self, files: &Files, action: &str) -> Result<String> {
        current_tree(&self.daemon, files)?;
        Ok(self.as_maker(|| self.daemon.workspaces.keep_for_undo(files, action))?.name)
    }

    /// Nothing is deleted if one is missing or mounted. The refs of one volume go in one atomic step.
    pub fn delete_all(&self, addresses: &[Address], dry_run: bool) -> Result<Deleted> {
        let mut volumes = BTreeMap::new();
        let mut refs: BTreeMap<VolumeId, BTreeSet<String>> = BTreeMap::new();
        for address in addresses {
            let id = self.check_deletable(address).doing(format_args!("delete {address}"))?;
            match &address.reference {
                Some(name) => drop(refs.entry(id).or_default().insert(name.clone())),
                None => drop(volumes.insert(id, address.volume.as_str())),
            }
        }
        let deleted = Deleted {
            deleted: addresses.iter().map(Address::to_string).collect(),
            kept: Vec::new(),
        };
        if dry_run {
            return Ok(deleted);
        }
        let workspaces = &self.daemon.workspaces;
        self.daemon.machines.delete(|| {
            for (id, names) in refs.into_iter().filter(|(id, _)| !volumes.contains_key(id)) {
                let (volume, names) = (workspaces.store().volume_by_id(id)?, Vec::from_iter(names));
                workspaces.delete_refs(&volume, &names)?;
                names.iter().for_each(|name| {
                    self.record(Some(id), DELETE, &format!("{}/{name}", volume.name()), "")
                });
            }
            for (id, name) in volumes {
                workspaces.delete_volume(name)?;
                self.forget_volume(id, name);
            }
            self.forget_deleted_sandboxes();
            Ok(deleted)
        })
    }

    /// Drops what the daemon keeps for a volume that has just been deleted.
    pub(super) fn forget_volume(&self, id: VolumeId, name: &str) {
        self.record(Some(id), DELETE, name, "the whole volume");
        self.daemon.forget_upstream(id);
        self.daemon.egress.tidy();
        self.daemon.keys.keep_those_of(|volume| volume != id.0);
    }

    fn check_deletable(&self, address: &Address) -> Result<VolumeId> {
        // A volume too damaged to open can still be deleted.
        if address.reference.is_none() {
            let id = self.volume_id(&address.volume, (Admin, DELETE))?;
            self.require_unscoped((Admin, DELETE))?;
            return self.daemon.mounts.require_unmounted(id, None).map(|()| id);
        }
        let (files, info) = self.find(&address.into(), DELETE)?;
        let id = files.volume().id();
        if !self.may_delete(id, &info) {
            return Err(self.lacks((Admin, DELETE), &address.label()));
        }
        if info.name == MAIN {
            return Err(Error::new("refused", "every volume keeps its main branch")
                .hint(format!("`ramet delete {}` deletes the whole volume", address.volume)));
        }
        self.daemon.mounts.require_unmounted(id, Some(info.id)).map(|()| id)
    }
}
