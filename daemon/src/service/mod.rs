//! Every operation, once. A door parses a request, calls one of these functions, and renders the answer.
//!
//! Each function may block. It checks its caller (see `access`) before it does anything, and records what it changed.

mod access;
mod agents;
mod audit;
mod buckets;
mod changes;
mod delete;
mod disks;
mod egress;
mod exec;
mod files;
mod forward;
pub mod guest_files;
mod keys;
mod ledger;
mod machines;
mod mounts;
pub mod passes;
mod ports;
mod refs;
mod remote;
mod review;
mod root_disk;
pub mod sandboxes;
mod secrets;
mod status;
mod upkeep;
mod upstream;
mod visits;
mod volumes;

use std::io::Write;
use std::sync::Arc;

use ramet_protocol::audit::Door;
use ramet_protocol::{Error, Result};

pub use self::exec::Feed;
pub use self::review::Review;
pub use self::status::hypervisor_view;
pub use self::visits::Host;
use self::visits::Visit;
use crate::state::Daemon;
use crate::state::keys::Key;
pub use crate::state::streams::splice;

/// What writes a body too large to hold. It runs once the answer has begun.
pub type Download = Box<dyn FnOnce(&mut dyn Write) -> Result<()> + Send>;

/// Who is calling.
#[derive(Clone)]
enum Caller {
    /// Whoever can open the store's socket.
    Owner,
    Key(Arc<Key>),
}

/// The daemon's operations, for one caller at one door.
#[derive(Clone)]
pub struct Service {
    daemon: Arc<Daemon>,
    caller: Caller,
    door: Door,
    /// Set if another host has passed the request on.
    visit: Option<Visit>,
}

impl Service {
    pub fn for_owner(daemon: &Arc<Daemon>) -> Self {
        Self { daemon: daemon.clone(), caller: Caller::Owner, door: Door::Socket, visit: None }
    }

    /// For the holder of a key, which the door has made prove itself.
    pub fn for_key(daemon: &Arc<Daemon>, key: Arc<Key>, door: Door) -> Self {
        daemon.keys.note_use(&key);
        Self::for_claimed_key(daemon, key, door)
    }

    /// For a request that only names a key. It may be passed on to a host that checks it, and do nothing else.
    pub fn for_claimed_key(daemon: &Arc<Daemon>, key: Arc<Key>, door: Door) -> Self {
        Self { daemon: daemon.clone(), caller: Caller::Key(key), door, visit: None }
    }

    /// For whoever shows a bearer token. `request` is what the audit log calls a refused one.
    pub fn for_token(
        daemon: &Arc<Daemon>,
        token: Option<&str>,
        door: Door,
        request: &str,
    ) -> Result<Self> {
        let why = match token.map(|token| daemon.keys.by_token(token)) {
            Some(Some(key)) if !key.grant.s3_only => return Ok(Self::for_key(daemon, key, door)),
            Some(Some(_)) => "the key is only for S3",
            Some(None) => "the token is unknown, revoked or expired",
            None => "the request has no `Authorization: Bearer TOKEN`",
        };
        Self::turn_away(daemon, door, request, why);
        Err(Error::new("unauthorized", why)
            .hint("on the daemon's host, `ramet key create` gives a token"))
    }

    fn key(&self) -> Option<&Arc<Key>> {
        match &self.caller {
            Caller::Owner => None,
            Caller::Key(key) => Some(key),
        }
    }

    /// Resolves when the caller's key is revoked or expires. Its open streams must then end.
    pub fn ended(&self) -> impl Future<Output = ()> + Send + use<> {
        let key = self.key().cloned();
        async move {
            match key {
                Some(key) => key.ended().await,
                None => std::future::pending().await,
            }
        }
    }

    /// What the audit log calls the caller.
    pub fn caller_name(&self) -> String {
        or_owner(self.name())
    }

    /// The key's id and then its label; empty for the owner.
    fn name(&self) -> String {
        self.key().map_or_else(String::new, |key| match key.label.as_str() {
            "" => key.id.clone(),
            label => format!("{} ({label})", key.id),
        })
    }

    /// Runs `work` so that the refs which it makes bear the caller's name.
    fn as_maker<T>(&self, work: impl FnOnce() -> T) -> T {
        ramet_store::made_by(self.name(), work)
    }

    /// Runs an operation off the threads that serve the network.
    pub async fn blocking<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        tokio::task::spawn_blocking(move || work(&self))
            .await
            .map_err(|error| Error::new("internal", error))?
    }
}

/// What a person calls a maker's name.
fn or_owner(name: String) -> String {
    if name.is_empty() { "owner".to_owned() } else { name }
}
