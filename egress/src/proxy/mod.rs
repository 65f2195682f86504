//! The proxy of one running guest.
//!
//! - Every tunnel ends here, so each request is seen, and is judged by the rules of that instant.
//! - All that a guest sends is bounded in size, number and time.
//! - Once a session is dropped it never writes to its branch again, so a late reply cannot count
//!   as seen in a tree that a rollback has put in place.

mod connection;
mod delivery;
mod exchange;
mod headers;
mod pipe;
mod refusal;
mod reply;
mod scrub;
mod tunnel;
mod upload;
mod upstream;
mod websocket;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use ramet_fs::Files;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

pub use self::headers::is_proxy_header;
pub use self::pipe::{Piece, Pipe};
use crate::Egress;
use crate::ledger::{Awaited, Flight};
use crate::policy::Target;

/// The bounds on one guest.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Connections at once.
    pub connections: usize,
    /// The head of a request.
    pub head_bytes: usize,
    /// The body of a request.
    pub body_bytes: u64,
    /// For a head, a handshake, a connection to a server, and each part of a request's body.
    pub request_wait: Duration,
    /// For the head of a reply, and each part of its body. A model may think for minutes.
    pub reply_wait: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 128,
            head_bytes: 64 << 10,
            body_bytes: 2 << 30,
            request_wait: Duration::from_secs(30),
            reply_wait: Duration::from_secs(15 * 60),
        }
    }
}

/// The way out for one guest, from its start until it stops. Dropping it ends its connections.
pub struct Session {
    guest: Arc<Guest>,
    slots: Arc<Semaphore>,
    was_used: AtomicBool,
}

/// What the connections of a session share.
struct Guest {
    egress: Arc<Egress>,
    branch: Files,
    awaited: Arc<Awaited>,
    ended: CancellationToken,
    /// Held for reading while the branch is written.
    is_running: RwLock<bool>,
}

impl Session {
    pub(crate) fn new(egress: Arc<Egress>, branch: Files) -> Self {
        let slots = Arc::new(Semaphore::new(egress.limits.connections));
        let (awaited, ended) = Default::default();
        let guest = Guest { egress, branch, awaited, ended, is_running: RwLock::new(true) };
        Self { guest: Arc::new(guest), slots, was_used: false.into() }
    }

    /// Whether a connection is open, or has been since the last call.
    pub fn has_been_used(&self) -> bool {
        let is_open = self.slots.available_permits() < self.guest.egress.limits.connections;
        self.was_used.swap(is_open, Ordering::Relaxed) || is_open
    }

    /// Serves one connection in the background: to a host and a port, or else to the proxy itself.
    /// False if the guest has too many already, or names no host.
    pub fn serve_pipe(&self, pipe: impl Pipe, destination: Option<(&str, u16)>) -> bool {
        let target = destination.map(|(host, port)| Target::parse(&format!("{host}:{port}"), port));
        let (Ok(_permit), None | Some(Some(_))) = (self.slots.clone().try_acquire_owned(), &target)
        else {
            return false;
        };
        let slot =
            Arc::new(Line { _permit, passes_half_close: false.into(), has_left: false.into() });
        self.was_used.store(true, Ordering::Relaxed);
        let Ok(stream) = pipe::bridge(pipe, slot.clone()) else { return false };
        let serving = connection::serve(self.guest.clone(), stream, slot, target.flatten());
        let serving = self.guest.ended.clone().run_until_cancelled_owned(serving);
        self.guest.egress.runtime.spawn(serving);
        true
    }
}

/// One of a guest's connections. Whatever outlives the connection keeps it taken.
type Slot = Arc<Line>;

struct Line {
    _permit: OwnedSemaphorePermit,
    /// HTTP takes the end of a client's bytes for its leaving, so it is shown only that.
    passes_half_close: AtomicBool,
    has_left: AtomicBool,
}

impl Drop for Session {
    fn drop(&mut self) {
        *self.guest.is_running.write() = false;
        self.guest.ended.cancel();
    }
}

impl Guest {
    /// Notes, in the background, that the guest has the whole reply to an effect.
    fn land(self: &Arc<Self>, flight: Flight) {
        let guest = self.clone();
        self.egress.runtime.spawn_blocking(move || {
            let is_running = guest.is_running.read();
            if *is_running && let Err(error) = flight.land(&guest.branch) {
                let branch = guest.branch.reference().label();
                tracing::warn!(branch, %error, "an effect stays unseen");
            }
        });
    }
}
