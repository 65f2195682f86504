//! The caller that a coding agent is.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ramet_protocol::audit::Door;
use ramet_protocol::keys::AgentQuery;
use ramet_protocol::keys::Right::{self, Fork, Promote, Read};
use ramet_protocol::{Error, Result};

use super::{Caller, Service};
use crate::state::Daemon;
use crate::state::grant::Grant;

/// Ends the key of a session that a crash has left behind.
const LIFETIME: Duration = Duration::from_secs(7 * 86_400);

/// Revokes a session's key when it is dropped.
pub struct AgentSession(Arc<Daemon>, String);

impl Service {
    /// The owner's agent gets a key of its own, which changes only its own forks. Any other has the caller's.
    pub fn for_agent(&self, query: &AgentQuery) -> Result<(Self, Option<AgentSession>)> {
        let agent = |key| Self {
            visit: None,
            daemon: self.daemon.clone(),
            caller: Caller::Key(key),
            door: Door::Mcp,
        };
        if let Some(key) = self.key() {
            let limits = || {
                Error::misuse("an agent that has a key has that key's scope and rights")
                    .hint("make one with `ramet key create --scope VOLUME --can read,fork`")
            };
            return if query.scope.is_some() || query.promote {
                Err(limits())
            } else {
                Ok((agent(key.clone()), None))
            };
        }
        let scope = query.scope.as_ref().map(|scope| self.scope(scope, "mcp")).transpose()?;
        let rights =
            [Read, Fork].into_iter().chain(query.promote.then_some::<Right>(Promote)).collect();
        let grant = Grant {
            rights,
            expires: Some(SystemTime::now() + LIFETIME),
            ..Grant::usual(scope, true)
        };
        let key = self.issue("mcp", grant, "an agent".into())?;
        Ok((agent(key.clone()), Some(AgentSession(self.daemon.clone(), key.id.clone()))))
    }
}

impl Drop for AgentSession {
    fn drop(&mut self) {
        // It may have been revoked already. Once this daemon has stopped, the file may be the next one's.
        let _ = (!self.0.stopped.is_cancelled()).then(|| self.0.keys.revoke(&self.1));
    }
}
