//! The service as the S3 gateway calls it. A bucket is a ref.

use std::pin::Pin;

use ramet_fs::Files;
use ramet_fs::bucket::{self, Bucket};
use ramet_gateway::s3::{Holder, Refusal, Use};
use ramet_protocol::Error;
use ramet_protocol::keys::Right::{Admin, Fork, Read, Write};
use ramet_protocol::refs::{BranchRequest, RefPath};
use ramet_store::{MAIN, RefInfo};

use super::Service;
use crate::state::grant::Grant;

impl Service {
    /// S3 clients expect a denial for what is out of scope. That too is the same whether it exists or not.
    fn refusal(&self, volume: &str, error: Error) -> Refusal {
        let covers_it =
            || self.visible_volumes().iter().any(|(id, name)| name == volume && self.covers(*id));
        match self.grant().and_then(|grant| grant.scope.as_ref()) {
            Some(scope) if ["no_volume", "no_ref"].contains(&&*error.code) && !covers_it() => {
                Refusal {
                    code: "forbidden".into(),
                    message: format!("The key is held to {}.", scope.label),
                }
            }
            _ => {
                let message =
                    error.hint.iter().fold(error.message, |why, hint| format!("{why}; {hint}"));
                Refusal { code: error.code, message }
            }
        }
    }

    fn keeps_buckets(&self) -> bool {
        self.grant().is_some_and(|grant| grant.keeps_buckets)
    }

    fn delete_bare(&self, at: &RefPath) -> Result<(), Error> {
        let (files, info) = self.find(at, "delete")?;
        let (id, is_volume) = (files.volume().id(), info.name == MAIN);
        let is_allowed = match is_volume {
            true => {
                self.grant().is_none_or(|grant| grant.scope.is_none())
                    && (self.has(Admin) || self.keeps_buckets())
            }
            false => self.may_delete(id, &info) || (self.covers(id) && self.keeps_buckets()),
        };
        if !is_allowed {
            return Err(self.lacks((Admin, "delete"), &at.label()));
        }
        files.reference().check_writable()?;
        self.daemon.mounts.require_unmounted(id, (!is_volume).then_some(info.id))?;
        Bucket::new(files.clone()).destroy(&self.daemon.workspaces).map_err(
            |error| match error {
                bucket::Error::Files(error) => error.into(),
                not_empty => Error::new("not_empty", not_empty),
            },
        )?;
        match is_volume {
            true => self.forget_volume(id, &at.volume),
            false => self.record(Some(id), "delete", &at.label(), ""),
        }
        Ok(())
    }
}

impl Holder for Service {
    fn open(&self, volume: &str, reference: &str, purpose: Use) -> Result<Files, Refusal> {
        let at = RefPath::new(volume, reference);
        let opened = match purpose {
            Use::Find => self.find(&at, "find").map(|(files, _)| files),
            Use::Read => self.open_part(&at, (Read, "read")),
            Use::Write => self.open_part(&at, (Write, "write")),
            Use::RootDisk => {
                self.check_root_disk(&at, self.open_part(&at, (Read, "read the root disk")))
            }
        };
        opened.map_err(|error| self.refusal(volume, error))
    }

    fn admit_change(&self) -> Result<(), Refusal> {
        let can_change = self.has(Fork) || self.has(Admin);
        if can_change {
            Ok(())
        } else {
            self.require((Write, "write")).map_err(|error| self.refusal("", error))
        }
    }

    fn path(&self) -> &str {
        self.grant().map_or("", Grant::path)
    }

    fn refuse_path(&self) -> Refusal {
        let scope =
            self.grant().and_then(|grant| grant.scope.as_ref()).map_or("", |scope| &scope.label);
        self.refusal(
            "",
            self.forbid("leave its path", scope, format_args!("the key is held to {scope}")),
        )
    }

    fn refs(&self) -> Vec<(String, RefInfo)> {
        let mut found = Vec::new();
        for (id, name) in self.visible_volumes() {
            // A volume that is deleted meanwhile, or cannot be opened, does not hide the others.
            let volume = self.daemon.workspaces.store().volume_by_id(id);
            let refs = volume.map(|volume| self.visible_refs(&volume)).unwrap_or_default();
            // An automatic checkpoint is noise, unless the key was made for it.
            let is_noise =
                |info: &RefInfo| info.is_automatic() && (self.covers(id) || self.has_made(info));
            found.extend(
                refs.into_iter().filter(|info| !is_noise(info)).map(|info| (name.clone(), info)),
            );
        }
        found
    }

    fn create_volume(&self, name: &str) -> Result<(), Refusal> {
        let is_allowed =
            self.keeps_buckets() && self.grant().is_some_and(|grant| grant.scope.is_none());
        let allowed = if is_allowed { Ok(()) } else { self.require_unscoped((Admin, "create")) };
        allowed
            .and_then(|()| self.make_volume(name).map(drop))
            .map_err(|error| self.refusal(name, error))
    }

    fn fork(&self, volume: &str, from: &str, name: &str) -> Result<(), Refusal> {
        let request = BranchRequest {
            published: false,
            independent: false,
            name: name.into(),
            count: None,
            ttl_seconds: None,
            request_id: None,
        };
        self.branch(&RefPath::new(volume, from), request)
            .map(drop)
            .map_err(|error| self.refusal(volume, error))
    }

    fn delete_if_empty(&self, volume: &str, reference: &str) -> Result<(), Refusal> {
        self.delete_bare(&RefPath::new(volume, reference))
            .map_err(|error| self.refusal(volume, error))
    }

    fn ended(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(Self::ended(self))
    }
}
