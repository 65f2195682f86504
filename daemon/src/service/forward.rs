//! Requests for a branch that another host has. They go there, with the caller's rights, and never any further.

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use http::Request;
use ramet_fs::Files;
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Service;
use super::changes::current_tree;
use crate::state::peers::{Errand, Peer, Visitor};

/// A branch's host, and the way to it for one caller.
pub struct Owner {
    service: Service,
    peer: Arc<Peer>,
    files: Files,
}

impl Service {
    pub(super) fn visitor(&self) -> Visitor {
        Visitor {
            key: self.key().map(|key| (key.id.clone(), key.label.clone(), key.grant.clone())),
            door: self.door,
        }
    }

    /// Whether any request may be for another host. It does not block.
    pub fn may_forward(&self) -> bool {
        self.visit.is_none() && self.daemon.workspaces.store().remote().is_some()
    }

    pub(super) fn owner_of(&self, files: &Files) -> Option<Owner> {
        let peer = self.may_forward().then(|| self.daemon.peers.owner_of(files))??;
        Some(Owner { service: self.clone(), peer, files: files.clone() })
    }

    /// As [`Self::owner_of`], for a caller that can make do with what is published.
    fn live_owner_of(&self, files: &Files) -> Option<Owner> {
        let peer = self.may_forward().then(|| self.daemon.peers.live_owner_of(files))??;
        Some(Owner { service: self.clone(), peer, files: files.clone() })
    }

    /// For a door. That host checks the rights; a ref that the caller does not see is left to be refused here.
    pub fn owner_at(&self, at: &RefPath, only_reads: bool) -> Option<Owner> {
        let files = self.seen(at)?;
        if only_reads { self.live_owner_of(&files) } else { self.owner_of(&files) }
    }

    fn seen(&self, at: &RefPath) -> Option<Files> {
        let files = self.daemon.workspaces.files(&at.volume, &at.reference).ok()?;
        self.sees(files.volume().id(), &files.reference().info().ok()?).then_some(files)
    }

    /// Brings another host's branch up to date here. Unless that `must` succeed, what is published will do.
    pub(super) fn refresh(&self, files: &Files, must: bool) -> Result<()> {
        let owner = if must { self.owner_of(files) } else { self.live_owner_of(files) };
        let refresh = |owner: Owner| {
            owner.call(Errand::Flush { at: files.into() }, Vec::new())?;
            Ok(files.volume().hear_from(owner.peer.host)?)
        };
        owner.map_or(Ok(()), refresh).or_else(|error| if must { Err(error) } else { Ok(()) })
    }
}

impl Owner {
    fn explain(&self, error: Error) -> Error {
        let label = self.files.reference().label();
        match &*error.code {
            "host_down" => Error::new(&error.code, format!("{label} belongs to another host, and {error}"))
                .hint(format!("bring it back; or `ramet takeover {label}` moves the branch here, as it was last published")),
            _ => error,
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.peer.name
    }

    pub(super) fn call(&self, errand: Errand, body: Vec<u8>) -> Result<Vec<u8>> {
        self.peer.call(errand, body).map_err(|error| self.explain(error))
    }

    /// Has that host see another ref as it is now.
    pub(super) fn show(&self, source: &Files) -> Result<()> {
        match source.reference().info()?.host {
            Some(host) if host == self.peer.host => return Ok(()),
            Some(_) => self.service.refresh(source, true)?,
            None => current_tree(&self.service.daemon, source)
                .and_then(|_| Ok(source.volume().publish()?))?,
        }
        self.call(Errand::Ping, Vec::new())?;
        Ok(source.volume().tell(self.peer.host)?)
    }

    /// As [`Self::show`], by name.
    pub fn show_at(&self, source: &RefPath) -> Result<()> {
        self.service.seen(source).map_or(Ok(()), |source| self.show(&source))
    }

    /// Posts to a route of the ref `at`. What that changes is known here afterwards, unless the bucket fails.
    pub(super) fn change<T: DeserializeOwned>(
        &self,
        at: &Files,
        rest: &str,
        request: &impl Serialize,
    ) -> Result<T> {
        let errand = Errand::Api { at: at.into(), by: self.service.visitor(), rest: rest.into() };
        let answer = self.call(errand, serde_json::to_vec(request).map_err(Error::misuse)?)?;
        if let Err(error) = self.files.volume().hear_from(self.peer.host) {
            tracing::warn!(
                "a change to {} shows here only once it is published: {error}",
                self.files.reference().label()
            );
        }
        serde_json::from_slice(&answer).map_err(|error| Error::new("internal", error))
    }

    /// Passes on a request of the API. `rest` follows the ref in its URL.
    pub async fn pass_api(&self, rest: String, mut request: Request<Body>) -> Result<Response> {
        request.headers_mut().remove(http::header::AUTHORIZATION);
        let errand = Errand::Api { at: (&self.files).into(), by: self.service.visitor(), rest };
        self.peer.send(&errand, request).await.map_err(|error| self.explain(error))
    }

    pub async fn pass_s3(&self, mut request: Request<Body>) -> Result<Response> {
        // This host's CORS rules count.
        request.headers_mut().remove(http::header::ORIGIN);
        let errand = Errand::S3 {
            at: (&self.files).into(),
            volume_name: self.files.volume().name().into(),
            by: self.service.visitor(),
            secret: self.service.key().map(|key| key.secret.clone()).unwrap_or_default(),
            uri: request.uri().to_string(),
            domain: self.service.daemon.settings.get().s3.domain,
        };
        self.peer.send(&errand, request).await.map_err(|error| self.explain(error))
    }
}
