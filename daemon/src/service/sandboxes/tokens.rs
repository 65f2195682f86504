//! The tokens of a sandbox. Each stands for one key in that sandbox alone, and ends with the key.

use std::sync::Arc;

use ramet_fs::Files;
use ramet_protocol::audit::Door;
use ramet_protocol::{Error, Result};

use super::{Sandbox, SandboxView, no_sandbox};
use crate::service::Service;
use crate::state::Daemon;

/// What a request for a sandbox shows.
pub enum Proof<'a> {
    /// An access token, for commands and files.
    Access(Option<&'a str>),
    /// Any of these may be an access token or a traffic token, for ports.
    Traffic(&'a [&'a str]),
}

fn for_access(id: &str) -> String {
    format!("use sandbox {id}")
}

fn for_traffic(id: &str) -> String {
    format!("reach sandbox {id}")
}

impl Service {
    pub(super) fn sandbox_view(&self, sandbox: Arc<Sandbox>, files: &Files) -> Result<SandboxView> {
        let token =
            |purpose: String| self.key().map(|key| key.token_for(&purpose)).unwrap_or_default();
        let (access_token, traffic_token) =
            (token(for_access(&sandbox.id)), token(for_traffic(&sandbox.id)));
        // Whoever lists refs knows the id, so that is no secret. But a wildcard certificate leaves room for no other label.
        let has_token = sandbox.terms.is_public.is_none()
            && self.daemon.settings.get().api.link_domain.is_none();
        let domain = self.link_domain()?.1;
        let domain = if has_token { format!("{traffic_token}.{domain}") } else { domain };
        Ok(SandboxView {
            machine: self.describe_machine(files, Vec::new())?,
            sandbox,
            access_token,
            traffic_token,
            domain,
        })
    }

    /// For whoever has been given a token of this sandbox. The door must use it for nothing else.
    pub fn for_sandbox(daemon: &Arc<Daemon>, id: &str, proof: &Proof) -> Result<Self> {
        let (sandbox, keys) =
            (daemon.sandboxes.live.get(id).ok_or_else(|| no_sandbox(id))?, &daemon.keys);
        let by_access = |token| keys.by_token_for(token, &for_access(id));
        let key = match proof {
            Proof::Access(token) => token.and_then(by_access),
            Proof::Traffic(_) if sandbox.terms.is_public == Some(true) => {
                sandbox.holders.first().and_then(|id| keys.get(id))
            }
            Proof::Traffic(tokens) => tokens.iter().find_map(|token| {
                keys.by_token_for(token, &for_traffic(id)).or_else(|| by_access(token))
            }),
        };
        key.map(|key| Self::for_key(daemon, key, Door::E2b))
            .ok_or_else(|| stranger(daemon, "the request has no live token of the sandbox"))
    }

    /// For a request that names no sandbox, and `is_signed` with the access token of one. Also gives its id.
    pub fn for_signature(
        daemon: &Arc<Daemon>,
        is_signed: impl Fn(&str) -> bool,
    ) -> Result<(Self, String)> {
        let signer = |sandbox: Arc<Sandbox>| {
            let mut holders = sandbox.holders.iter().filter_map(|id| daemon.keys.get(id));
            let key = holders.find(|key| is_signed(&key.token_for(&for_access(&sandbox.id))))?;
            Some((Self::for_key(daemon, key, Door::E2b), sandbox.id.clone()))
        };
        daemon
            .sandboxes
            .live
            .all()
            .into_iter()
            .find_map(signer)
            .ok_or_else(|| stranger(daemon, "the signature is of no live sandbox"))
    }
}

fn stranger(daemon: &Daemon, why: &str) -> Error {
    Service::turn_away(daemon, Door::E2b, "sandbox", why);
    Error::new("unauthorized", why)
}
