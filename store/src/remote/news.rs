//! The one object by which hosts tell each other which volumes have changed, so that none need ask about each.
//!
//! It is only a hint. Hosts overwrite it in any order, so each checks for a while that its own entries have stayed, and every
//! volume is still asked about in its turn.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::Link;
use crate::codec::{Reader, Writer, seal, unseal};
use crate::{Error, Result, VolumeId};

const KEY: &str = "news";
const MAX_ENTRIES: usize = 256;
/// How often a host makes sure that an entry of its own is there.
const CHECKS: u8 = 5;

/// The latest manifests, oldest first.
#[derive(Default)]
struct Board {
    /// How many entries it has ever been given.
    count: u64,
    entries: Vec<(VolumeId, u64)>,
}

impl Board {
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.varint(self.count);
        for (volume, number) in &self.entries {
            out.u64(volume.0).varint(*number);
        }
        seal(out)
    }

    fn decode(sealed: &[u8]) -> Option<Self> {
        let mut input = Reader::new(unseal(sealed)?, "the news");
        let mut board = Self { count: input.varint().ok()?, entries: Vec::new() };
        while !input.is_empty() {
            board.entries.push((VolumeId(input.u64().ok()?), input.varint().ok()?));
        }
        Some(board)
    }

    /// False if it knew that.
    fn add(&mut self, volume: VolumeId, number: u64) -> bool {
        if self.entries.iter().any(|entry| entry.0 == volume && entry.1 >= number) {
            return false;
        }
        self.entries.retain(|entry| entry.0 != volume);
        self.entries.push((volume, number));
        self.count = self.count.saturating_add(1);
        true
    }
}

#[derive(Default)]
pub(super) struct News {
    /// This host's manifests, and how often the board has been checked for each.
    own: Mutex<BTreeMap<VolumeId, (u64, u8)>>,
    /// The board's count at the last hearing.
    heard: Mutex<Option<u64>>,
}

impl News {
    /// This host has written a manifest of a volume that others have too.
    pub fn note(&self, volume: VolumeId, number: u64) {
        self.own.lock().insert(volume, (number, 0));
    }

    /// The latest manifest of each volume that has changed lately. `None` if others may have changed as well.
    pub fn hear(&self, link: &Link) -> Option<BTreeMap<VolumeId, u64>> {
        let board = self.exchange(link).ok();
        let count = board.as_ref().map(|board| board.count);
        let before = std::mem::replace(&mut *self.heard.lock(), count);
        let missed = count?.checked_sub(before?)?;
        board
            .filter(|_| missed <= MAX_ENTRIES as u64)
            .map(|board| board.entries.into_iter().collect())
    }

    /// Tells what has not been told yet.
    pub fn tell(&self, link: &Link) {
        let has_news = self.own.lock().values().any(|(_, checks)| *checks == 0);
        if has_news && let Err(error) = self.exchange(link) {
            tracing::debug!(%error, "the next cycle tells the news");
        }
    }

    fn exchange(&self, link: &Link) -> Result<Board> {
        let sealed = match link.get(KEY, None) {
            Err(Error::Damaged(_)) => None,
            sealed => sealed?,
        };
        let mut board = sealed.and_then(|sealed| Board::decode(&sealed)).unwrap_or_default();
        let mut has_changed = false;
        self.own.lock().retain(|volume, (number, checks)| {
            has_changed |= board.add(*volume, *number);
            *checks += 1;
            *checks <= CHECKS
        });
        if has_changed {
            board.entries.drain(..board.entries.len().saturating_sub(MAX_ENTRIES));
            link.put(KEY, board.encode())?;
        }
        Ok(board)
    }
}
