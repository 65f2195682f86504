//! What a volume knows of itself in the bucket, and reading from there.
//!
//! The state is saved in the volume's directory before anything relies on it, so recovery can find
//! every node that it needs without reading a manifest.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::{Mutex, RwLock};

use super::Link;
use super::loans::Loans;
use super::pack::{Index, Pack};
use super::saved::{Record, Whole};
use super::session::Memory;
use super::state::State;
use super::status::Progress;
use crate::address::Address;
use crate::codec::len32;
use crate::gc::ranges::{Live, subtract};
use crate::store::Shared;
use crate::{Error, Result, VolumeId};

pub(crate) struct Mirror {
    shared: Arc<Shared>,
    directory: PathBuf,
    pub(super) volume: VolumeId,
    pub loans: Loans,
    state: RwLock<Arc<State>>,
    whole: Mutex<Option<Whole>>,
    /// Segments with a lower number keep nothing here that a live pack holds.
    pub(super) evicted_below: AtomicU32,
    /// Held for the whole of a session. Taken before any lock of the volume.
    pub(super) memory: Mutex<Memory>,
    pub(super) progress: Progress,
}

impl Mirror {
    pub fn open(shared: &Arc<Shared>, directory: &Path, volume: VolumeId) -> Result<Self> {
        let (record, mut memory) =
            (Record::load(&*shared.host.disk, directory, volume)?, Memory::default());
        // The bucket has all that a damaged record had, but for the token.
        memory.has_lost_token = record.is_none();
        let Record { state, token, evicted_below } = record.unwrap_or_default();
        memory.token = token;
        Ok(Self {
            shared: shared.clone(),
            directory: directory.into(),
            volume,
            loans: Loans::open(&shared.host.disk, directory)?,
            state: RwLock::new(state),
            whole: Mutex::new(None),
            evicted_below: AtomicU32::new(evicted_below),
            memory: Mutex::new(memory),
            progress: Progress::new(shared.host.clock.now()),
        })
    }

    pub(super) fn link(&self) -> Result<&Arc<Link>> {
        self.shared.link.get().ok_or_else(|| {
            Error::refused("the store has no remote", "`ramet remote set URL` gives it one")
        })
    }

    pub(super) fn state(&self) -> Arc<State> {
        self.state.read().clone()
    }

    /// Makes a state durable, with the token of a manifest that may follow it, and then current.
    pub(super) fn save(&self, state: &Arc<State>, token: Option<u64>) -> Result<()> {
        let evicted_below = self.evicted_below.load(Ordering::Relaxed);
        let record = Record { state: state.clone(), token, evicted_below };
        let (disk, mut whole) = (&*self.shared.host.disk, self.whole.lock());
        // Publishing is the way out of a full disk.
        self.shared
            .ballast
            .spend_on(|| record.save(disk, &self.directory, self.volume, &mut whole))?;
        *self.state.write() = state.clone();
        Ok(())
    }

    /// Whether any pack spans an address. It makes no request.
    pub fn may_hold(&self, address: Address) -> bool {
        self.state.read().packs_of(address.segment).iter().any(|pack| pack.spans(address))
    }

    pub(super) fn index(&self, pack: &Pack) -> Result<Arc<Index>> {
        self.link()?.open_pack(self.volume, pack)
    }

    /// Whether the live packs of `state` hold all of a range.
    pub(super) fn holds(&self, state: &State, address: Address, len: u32) -> Result<bool> {
        state.holds(address, len, |pack| self.index(pack))
    }

    /// Takes out of `wanted` all that the live packs of `state` hold.
    pub(super) fn subtract_held(&self, state: &State, wanted: &mut Live) -> Result<()> {
        for segment in wanted.keys().copied().collect::<Vec<_>>() {
            for pack in state.packs_of(segment).iter().filter(|pack| pack.condemned.is_none()) {
                let span = &pack.spans[&segment];
                if wanted.get(&segment).is_some_and(|ranges| ranges.overlaps(span)) {
                    subtract(wanted, &self.index(pack)?.held);
                }
            }
        }
        Ok(())
    }

    /// Reads bytes that pass `check`. If they do not, each pack of theirs is fetched once more.
    pub fn read(
        &self,
        address: Address,
        out: &mut [u8],
        check: &dyn Fn(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (link, mut forgotten) = (self.link()?, HashSet::new());
        loop {
            let mut used = Vec::new();
            let result = self.read_runs(address, out, &mut used).and_then(|()| check(out));
            let suspects: HashSet<_> = used.iter().map(|pack| pack.id).collect();
            // The cache may be damaged, or gc may have moved the bytes just now.
            if !matches!(result, Err(Error::Damaged(_))) || suspects.is_subset(&forgotten) {
                return result;
            }
            link.cache.forget_packs(&suspects);
            forgotten.extend(suspects);
        }
    }

    fn read_runs(
        &self,
        mut address: Address,
        mut out: &mut [u8],
        used: &mut Vec<Arc<Pack>>,
    ) -> Result<()> {
        let state = self.state();
        while !out.is_empty() {
            let mut outcome = Err(Error::damaged(format!("nothing is stored at {address}")));
            for pack in state.packs_of(address.segment).iter().filter(|pack| pack.spans(address)) {
                used.push(pack.clone());
                match self.read_run(&state, pack, address, out) {
                    Ok(0) => {}
                    Err(error @ Error::Damaged(_)) => outcome = Err(error),
                    result => {
                        outcome = result;
                        break;
                    }
                }
            }
            let len = outcome?;
            (address, out) = (address.plus(len32(len)), &mut out[len..]);
        }
        Ok(())
    }

    /// Reads as much as one pack holds from `address` on.
    fn read_run(
        &self,
        state: &State,
        pack: &Pack,
        address: Address,
        out: &mut [u8],
    ) -> Result<usize> {
        let index = self.index(pack)?;
        let Some(run) = index.run_at(address) else { return Ok(0) };
        let len = out.len().min(run as usize);
        if let Some(Ok(offset)) = index.container.file_offset(address).map(u32::try_from) {
            self.link()?.read_ahead(self.volume, state, pack, offset, len32(len));
        }
        index.container.read(address, &mut out[..len])?;
        Ok(len)
    }
}
