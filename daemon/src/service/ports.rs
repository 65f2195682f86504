//! Connections to servers in a guest, and the links that lead to them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ramet_fs::Files;
use ramet_protocol::audit::Door;
use ramet_protocol::keys::Right::Exec;
use ramet_protocol::ports::{UrlRequest, UrlView, UrlsRevoked};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Doing, Error, Result, units};
use ramet_store::{RefId, VolumeId};
use tokio::net::UnixStream;

use super::{Caller, Service};
use crate::state::Daemon;
use crate::state::port_links::PortLink;

const USUAL_SECONDS: u64 = 3600;
const LONGEST_SECONDS: u64 = 30 * 86_400;

fn ids(files: &Files) -> (u64, u64) {
    (files.volume().id().0, files.reference().id().0)
}

impl Service {
    fn dial(&self, files: &Files, port: u16) -> Result<UnixStream> {
        let socket = self.run_guest(files, "vm forward", |machines| machines.dial(files, port))?;
        socket.set_nonblocking(true)?;
        Ok(UnixStream::from_std(socket)?)
    }

    pub fn connect_to_port(&self, at: &RefPath, port: u16) -> Result<UnixStream> {
        let files = self.open(at, (Exec, "vm forward"))?;
        self.dial(&files, port).doing(format_args!("reach port {port} of {}", at.label()))
    }

    pub fn make_port_link(&self, at: &RefPath, request: &UrlRequest) -> Result<UrlView> {
        let (files, seconds) =
            (self.open(at, (Exec, "vm url"))?, request.expires_seconds.unwrap_or(USUAL_SECONDS));
        if request.port == 0 || !(1..=LONGEST_SECONDS).contains(&seconds) {
            return Err(Error::misuse(
                "a link needs a port from 1 to 65535, and lasts from a second to 30 days",
            ));
        }
        self.describe_machine(&files, Vec::new())?;
        files.reference().check_writable()?;
        let (scheme, domain) = self.link_domain()?;
        let wanted = SystemTime::now() + Duration::from_secs(seconds);
        let expires =
            self.grant().and_then(|grant| grant.expires).map_or(wanted, |limit| limit.min(wanted));
        let key = self.key().map(|key| key.id.clone());
        let token = self.daemon.port_links.add(PortLink {
            branch: ids(&files),
            port: request.port,
            expires,
            key,
        })?;
        self.record_on(&files, "vm url", format_args!("port {}", request.port));
        Ok(UrlView {
            url: format!("{scheme}://{token}.{domain}/"),
            expires: units::rfc3339(expires),
        })
    }

    /// The scheme of links, and the `DOMAIN[:PORT]` below which they have their names.
    pub(super) fn link_domain(&self) -> Result<(String, String)> {
        let api = self.daemon.listeners.api_url()?.parse::<http::Uri>().map_err(Error::misuse)?;
        let port = api.port().map(|port| format!(":{port}")).unwrap_or_default();
        let domain = self.daemon.settings.get().api.link_domain.unwrap_or("localhost".into());
        Ok((api.scheme_str().unwrap_or("http").into(), domain + &port))
    }

    pub fn revoke_port_links(&self, at: &RefPath) -> Result<UrlsRevoked> {
        let files = self.open(at, (Exec, "vm url"))?;
        let revoked = self.daemon.port_links.revoke(ids(&files))? as u64;
        self.record_on(&files, "vm url", format_args!("revoked {revoked}"));
        Ok(UrlsRevoked { revoked })
    }

    /// Connects the holder of a link, with the rights of its maker. The future resolves when either has ended.
    pub async fn follow_port_link(
        daemon: &Arc<Daemon>,
        token: &str,
    ) -> Result<(UnixStream, impl Future<Output = ()> + Send + use<>)> {
        let dead = || {
            Error::new("gone", "the link has expired or been revoked, or its branch is gone")
                .hint("`ramet vm url` makes a new one")
        };
        let link = daemon.port_links.get(token).ok_or_else(dead)?;
        let key = link.key.map(|id| daemon.keys.get(&id).ok_or_else(dead)).transpose()?;
        let service = Self {
            visit: None,
            daemon: daemon.clone(),
            caller: key.map_or(Caller::Owner, Caller::Key),
            door: Door::Api,
        };
        let (key_ended, daemon, token) = (service.ended(), daemon.clone(), token.to_owned());
        let socket = service.blocking(move |service| {
            let files = service
                .daemon
                .workspaces
                .files_by_id(VolumeId(link.branch.0), RefId(link.branch.1));
            service.dial(&files.map_err(|_| dead())?, link.port)
        });
        let ended = async move {
            tokio::select! {
                () = key_ended => {}
                () = daemon.port_links.ended(&token) => {}
            }
        };
        Ok((socket.await?, ended))
    }
}
