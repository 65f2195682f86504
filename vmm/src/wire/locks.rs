//! The requests for file locks that are under way on one mount.
//!
//! The host keeps none of them waiting for long, so that a checkpoint finds no request in flight. The waiting is done here, by
//! asking again.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::fuse::op::{INTERRUPT, SETLK, SETLKW};
use super::fuse::{self, HEADER_BYTES};

const EINTR: i32 = 4;
const EAGAIN: i32 = 11;

enum Asking {
    Once,
    UntilGranted(Vec<u8>),
    Interrupted,
}

/// What to do with a reply.
pub enum Then {
    /// At once.
    Deliver(Vec<u8>),
    /// After the notifications before it, so that the new holder reads what the last one wrote.
    DeliverInOrder(Vec<u8>),
    /// Send this request once more.
    AskAgain(Vec<u8>),
}

/// By the id of each.
#[derive(Default)]
pub struct Locks(Mutex<HashMap<u64, Asking>>);

impl Locks {
    fn all(&self) -> MutexGuard<'_, HashMap<u64, Asking>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes each request of the kernel's.
    pub fn note(&self, request: &[u8]) -> Option<()> {
        match fuse::opcode(request)? {
            SETLK => self.all().insert(fuse::unique(request)?, Asking::Once),
            SETLKW => {
                self.all().insert(fuse::unique(request)?, Asking::UntilGranted(request.into()))
            }
            INTERRUPT => {
                let target = fuse::u64_at(request, HEADER_BYTES)?;
                let mut all = self.all();
                let asking = all
                    .get_mut(&target)
                    .filter(|asking| matches!(asking, Asking::UntilGranted(_)))?;
                Some(std::mem::replace(asking, Asking::Interrupted))
            }
            _ => None,
        }
        .map(drop)
    }

    /// Takes each reply.
    pub fn answered(&self, unique: u64, reply: Vec<u8>) -> Then {
        let mut all = self.all();
        let is_refused = reply.get(4..8) == Some(&(-EAGAIN).to_le_bytes());
        match all.remove(&unique) {
            Some(Asking::UntilGranted(request)) if is_refused => {
                all.insert(unique, Asking::UntilGranted(request.clone()));
                Then::AskAgain(request)
            }
            Some(Asking::Interrupted) if is_refused => {
                Then::Deliver(fuse::error_reply(unique, EINTR))
            }
            Some(_) => Then::DeliverInOrder(reply),
            None => Then::Deliver(reply),
        }
    }

    /// For a request that will get no reply.
    pub fn forget(&self, unique: u64) {
        self.all().remove(&unique);
    }
}
