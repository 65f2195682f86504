//! The remote: setting it, waiting for it, and the hosts that share it.

use std::sync::Arc;

use ramet_protocol::keys::Right::{Admin, Read, Write};
use ramet_protocol::refs::RefPath;
use ramet_protocol::remote::*;
use ramet_protocol::{Doing, Error, Result, units};
use ramet_store::remote::{HostInfo, Remote};
use ramet_store::{Ref, Volume};

use super::Service;
use crate::state::peers::Errand;

pub(super) fn published_view(reference: &Ref) -> Option<PublishedView> {
    let status = reference.published()?;
    Some(PublishedView {
        host: status.host.to_string(),
        followed: reference.info().ok()?.host.is_some(),
        as_of: units::rfc3339(status.as_of),
        current: status.is_current,
    })
}

fn publication_view(volume: &Volume) -> PublicationView {
    let publication = volume.publication();
    PublicationView {
        name: volume.name().to_owned(),
        manifest: publication.manifest,
        stored_bytes: publication.stored_bytes,
        unpublished: publication.unpublished_refs,
        upload_bytes: publication.upload_bytes,
        sent_bytes: publication.sent_bytes,
        problem: publication
            .problem
            .map(|(why, hint)| hint.iter().fold(Error::new("remote", why), Error::hint)),
        notices: publication.notices,
    }
}

fn host_view(remote: &Remote, host: HostInfo) -> HostView {
    HostView {
        id: host.id.to_string(),
        name: host.name,
        url: None,
        this: host.id == remote.host(),
        last_published: units::rfc3339(host.last_published),
        refs: host.refs,
        withheld_bytes: host.withheld_bytes,
    }
}

fn no_remote() -> Error {
    Error::new("no_remote", "the store has no remote")
        .hint("`ramet remote set s3://BUCKET/PREFIX` gives it one")
}

impl Service {
    /// None if the store has no remote, or the caller sees only part of the volume.
    pub fn publication(&self, name: &str) -> Option<PublicationView> {
        let store = self.daemon.workspaces.store();
        let volume = store.remote().and_then(|_| store.volume(name).ok())?;
        self.allows(name, None, Read).then(|| publication_view(&volume))
    }

    pub(super) fn remote_view(&self) -> Option<RemoteView> {
        let store = self.daemon.workspaces.store();
        let (saved, remote) = (self.daemon.settings.get().remote?, store.remote()?);
        let volumes = store.volumes().into_iter().filter_map(|(_, name)| store.volume(&name).ok());
        Some(RemoteView {
            endpoint: saved.access.endpoint().map(String::from),
            url: saved.access.url,
            encrypted: saved.secret.is_some(),
            host: remote.host().to_string(),
            cache_bytes: saved.cache_bytes,
            fetched_bytes: remote.cache_use().bytes,
            volumes: volumes.map(|volume| publication_view(&volume)).collect(),
        })
    }

    fn remote(&self) -> Result<Remote<'_>> {
        self.daemon.workspaces.store().remote().ok_or_else(no_remote)
    }

    pub fn get_remote(&self) -> Result<RemoteView> {
        self.require_unscoped((Admin, "remote"))?;
        self.remote_view().ok_or_else(no_remote)
    }

    pub fn set_remote(&self, request: RemoteSettings) -> Result<RemoteView> {
        self.require_owner("remote set")?;
        let url = request.access.url.clone();
        self.daemon.set_remote(request)?;
        self.record(None, "remote set", "", url);
        self.get_remote()
    }

    pub fn sync(&self, request: SyncRequest) -> Result<Vec<PublicationView>> {
        let (need, local) = ((Write, "sync"), || {
            Vec::from_iter(self.visible_volumes().into_iter().map(|(_, name)| name))
        });
        let is_scoped = self.grant().is_some_and(|grant| grant.scope.is_some());
        self.require(need)?;
        let names = match request.volume {
            Some(name) if is_scoped || local().contains(&name) => vec![name],
            None if is_scoped => local(),
            wanted => {
                self.remote()?.discover()?;
                wanted.map_or_else(local, |name| vec![name])
            }
        };
        let exchange = |name: &String| -> Result<Arc<Volume>> {
            let volume = self.volume(name, need)?;
            self.remote()?;
            volume.exchange().doing(format_args!("sync {name}"))?;
            Ok(volume)
        };
        // A volume that fails does not hold up the others.
        let outcomes: Vec<_> = names.iter().map(exchange).collect();
        self.remote().iter().for_each(Remote::tell_news);
        outcomes.into_iter().map(|volume| Ok(publication_view(&*volume?))).collect()
    }

    pub fn takeover(&self, at: &RefPath) -> Result<TakenOver> {
        let files = self.open(at, (Admin, "takeover"))?;
        self.remote()?;
        let (mut notices, mut ran) = (Vec::new(), None);
        if let Some(owner) = self.owner_of(&files) {
            match owner.call(Errand::Leave { at: (&files).into(), by: self.visitor() }, Vec::new())
            {
                Ok(answer) => ran = Some(answer == b"true"),
                Err(error) if error.code == "host_down" => notices.push(format!(
                    "host {} does not answer: what it has not published stays there",
                    owner.name()
                )),
                Err(error) => {
                    let error = error.hint(
                        "mend that; or stop that host's daemon, to take what it has published",
                    );
                    return Err(error).doing(format_args!(
                        "have host {} hand {} over",
                        owner.name(),
                        at.label()
                    ));
                }
            }
        }
        let from = files.reference().take_over()?;
        if let Some(host) = from {
            self.record_on(&files, "takeover", format_args!("from host {host}"));
            // Else it hears within seconds.
            ran.map(|_| files.volume().tell(host));
        }
        if ran == Some(true)
            && let Err(error) =
                self.run_guest(&files, "vm start", |machines| machines.start(&files, false))
        {
            notices.push(format!("its machine stays suspended: {error}"));
        }
        let (from, as_of) = (
            from.map(|host| host.to_string()),
            published_view(files.reference()).map(|view| view.as_of),
        );
        Ok(TakenOver { from, as_of, notices })
    }

    pub fn list_hosts(&self) -> Result<Vec<HostView>> {
        self.require_unscoped((Admin, "host list"))?;
        let remote = self.remote()?;
        Ok(remote
            .hosts()?
            .into_iter()
            .map(|host| HostView {
                url: self.daemon.peers.url_of(host.id),
                ..host_view(&remote, host)
            })
            .collect())
    }

    pub fn forget_host(&self, id: &str) -> Result<HostView> {
        self.require_owner("host forget")?;
        let remote = self.remote()?;
        let host = remote.hosts()?.into_iter().find(|host| host.id.to_string() == id).ok_or_else(
            || {
                Error::new("no_host", format!("there is no host {id}"))
                    .hint("`ramet host list` shows their ids")
            },
        )?;
        let refs = remote.forget(host.id)?;
        self.record(None, "host forget", "", id);
        Ok(HostView { refs, ..host_view(&remote, host) })
    }
}
