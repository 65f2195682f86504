//! A volume's numbered manifests.
//!
//! - Delta N is created once, with put-if-absent, and names the digest of delta N-1.
//! - The newest full manifest is the *floor*. Only what lies below a floor is ever deleted, so a
//!   host that has slept can create a delta there a second time. A delta therefore counts only if
//!   a listing made after it was read or written shows no floor above its predecessors.
//! - Whether a write counted is never taken from its reply, but from the state read afterwards.
//! - The floor before the newest is kept with its deltas, so a damaged full manifest loses nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::bucket::{Bucket, failed, manifests_of, packs_of};
use super::state::{Change, Stamp, State};
use super::{Link, Mirror};
use crate::codec::digest;
use crate::{Error, Result, Store, VolumeId};

/// How often a step is tried while other hosts keep getting ahead of it.
pub(super) const ATTEMPTS: u32 = 40;
const FULL_SUFFIX: &str = ".full";

#[derive(Clone, Copy)]
pub(super) struct Chain<'a> {
    pub link: &'a Link,
    pub volume: VolumeId,
}

#[derive(Default)]
struct Listing {
    deltas: BTreeSet<u64>,
    fulls: BTreeSet<u64>,
}

impl Listing {
    fn of(names: Vec<String>) -> Self {
        let mut listing = Self::default();
        for name in names {
            let (number, set) = match name.strip_suffix(FULL_SUFFIX) {
                Some(number) => (number, &mut listing.fulls),
                None => (name.as_str(), &mut listing.deltas),
            };
            set.extend(u64::from_str_radix(number, 16));
        }
        listing
    }

    fn floor(&self) -> u64 {
        self.fulls.last().copied().unwrap_or(0)
    }

    fn head(&self) -> u64 {
        self.deltas.last().copied().unwrap_or(0).max(self.floor())
    }
}

pub(super) fn contended() -> Error {
    Error::Remote("the volume's next manifest cannot be written, for other writes to it".into())
}

fn manifest_key(volume: VolumeId, number: u64, suffix: &str) -> String {
    format!("{}/{number:016x}{suffix}", manifests_of(volume))
}

/// Whether a bucket has this very state with its packs, or has gone on from it.
fn has_state(bucket: &dyn Bucket, volume: VolumeId, state: &State) -> std::io::Result<bool> {
    let delta = bucket.get(&manifest_key(volume, state.number, ""), None)?;
    let packs = BTreeSet::from_iter(bucket.list(&packs_of(volume))?);
    let listing = Listing::of(bucket.list(&manifests_of(volume))?);
    let has_packs = state.live_packs().all(|pack| packs.contains(&pack.id.to_string()));
    Ok((listing.floor() > state.number
        || delta.is_some_and(|delta| digest(&delta) == state.digest))
        && (listing.head() > state.number || has_packs))
}

impl Store {
    /// Refuses a bucket that lacks what the volumes know to be published, and so may have evicted.
    /// It opens no volume, since that may need the bucket.
    pub fn check_bucket(&self, bucket: &dyn Bucket) -> Result<()> {
        for (id, name) in self.volumes() {
            let state = Mirror::open(&self.shared, &self.path(&name, id, ""), id)?.state();
            if state.number > 0 && !has_state(bucket, id, &state).map_err(failed)? {
                return Err(Error::refused(
                    format!(
                        "it lacks what has been published of {name}, so it is not the same bucket as before"
                    ),
                    "give the endpoint of that bucket, which may hold the only copy of the data",
                ));
            }
        }
        Ok(())
    }
}

impl Chain<'_> {
    fn key(self, number: u64, suffix: &str) -> String {
        manifest_key(self.volume, number, suffix)
    }

    fn list(self) -> Result<Listing> {
        self.link.list(&manifests_of(self.volume)).map(Listing::of)
    }

    /// Whether a delta follows `state`. It is the cheapest request, and misses one that is deleted.
    pub fn has_news(self, state: &State) -> Result<bool> {
        Ok(self.link.get(&self.key(state.number + 1, ""), None)?.is_some())
    }

    /// A state no older than the newest at the time of the call.
    pub fn read(self, known: Arc<State>) -> Result<Arc<State>> {
        self.confirm(known, None).map(|(state, _)| state)
    }

    /// `candidate` is `trusted` with deltas that are not yet known to count.
    fn confirm(
        self,
        mut trusted: Arc<State>,
        mut candidate: Option<State>,
    ) -> Result<(Arc<State>, Listing)> {
        let mut target = None;
        for _ in 0..ATTEMPTS {
            let listing = self.list()?;
            if listing.floor() < trusted.number && !listing.deltas.contains(&trusted.number) {
                return Err(Error::refused(
                    format!("the bucket has lost manifest {} of this volume", trusted.number),
                    "check that the remote is the same bucket as before, and that nothing else deletes from it",
                ));
            }
            if let Some(candidate) = candidate.take().filter(|_| listing.floor() <= trusted.number)
            {
                trusted = Arc::new(candidate);
            }
            if trusted.number >= *target.get_or_insert(listing.head()) {
                return Ok((trusted, listing));
            }
            (trusted, candidate) = self.fetch(trusted, &listing)?;
        }
        Err(Error::damaged(format!("no manifest in the bucket follows number {}", trusted.number)))
    }

    /// Reads what the listing shows after `trusted`, all at once.
    fn fetch(
        self,
        mut trusted: Arc<State>,
        listing: &Listing,
    ) -> Result<(Arc<State>, Option<State>)> {
        let (floor, jumps) = (listing.floor(), listing.floor() > trusted.number);
        let deltas = listing.deltas.iter().filter(|number| **number > floor.max(trusted.number));
        let full = jumps.then(|| self.key(floor, FULL_SUFFIX));
        let keys: Vec<_> = full.into_iter().chain(deltas.map(|at| self.key(*at, ""))).collect();
        // One that cannot be decrypted is as damaged as one that cannot be decoded.
        let get = |key: &String| match self.link.get(key, None) {
            Err(Error::Damaged(_)) if key.ends_with(FULL_SUFFIX) => Ok(Some(Vec::new())),
            got => got,
        };
        let mut objects = self.link.each(&keys, 5, get)?.into_iter();
        if jumps {
            let Some(full) = objects.next().flatten() else { return Ok((trusted, None)) };
            trusted = Arc::new(match State::decode(self.volume, &full) {
                Err(error @ Error::Damaged(_)) => {
                    tracing::warn!(volume = %self.volume, floor, %error, "a full manifest is damaged");
                    let rebuilt = self.rebuild_floor(listing);
                    // Under a newer floor, the deltas may have been deleted and created again.
                    if self.list()?.floor() != floor {
                        return Ok((trusted, None));
                    }
                    rebuilt?.ok_or(error)?
                }
                decoded => decoded?,
            });
        }
        let mut candidate = State::clone(&trusted);
        for delta in objects.map_while(|delta| delta) {
            if !candidate.advance(self.volume, &delta)? {
                break;
            }
        }
        Ok((trusted, Some(candidate)))
    }

    /// The state at the floor, from the floor before it and the deltas in between.
    fn rebuild_floor(self, listing: &Listing) -> Result<Option<State>> {
        let (floor, mut state) = (listing.floor(), State::default());
        if let Some(before) = listing.fulls.range(..floor).next_back() {
            let full = self.link.get(&self.key(*before, FULL_SUFFIX), None)?;
            let Some(full) = full else { return Ok(None) };
            state = State::decode(self.volume, &full)?;
        }
        let between = listing.deltas.range(..=floor).filter(|number| **number > state.number);
        let keys: Vec<_> = between.map(|number| self.key(*number, "")).collect();
        for delta in self.link.each(&keys, 5, |key| self.link.get(key, None))?.iter().flatten() {
            state.advance(self.volume, delta)?;
        }
        Ok((state.number == floor).then_some(state))
    }

    /// Tries once to append `changes`. Returns the state afterwards, and whether they are in it;
    /// that is false for a host that is no member then.
    pub fn attempt(
        self,
        state: &Arc<State>,
        token: u64,
        changes: &[Change],
    ) -> Result<(Arc<State>, bool)> {
        let (host, machine) = (self.link.host, &self.link.machine);
        let stamp = Stamp { token, nonce: machine.random.next(), time: machine.clock.now() };
        let delta = state.delta(self.volume, host, stamp, changes);
        let mut candidate = State::clone(state);
        candidate.advance(self.volume, &delta)?;

        let created = self.link.create(&self.key(candidate.number, ""), delta);
        let candidate = matches!(created, Ok(true)).then_some(candidate);
        let (next, listing) = self.confirm(state.clone(), candidate)?;
        if next.number == state.number {
            created?;
        }
        let has_landed = next.members.get(&host).is_some_and(|member| member.stamp == stamp);
        if has_landed && next.members.len() > 1 {
            self.link.news.note(self.volume, next.number);
        }
        if has_landed && let Err(error) = self.raise_floor(&next, &listing) {
            tracing::debug!(%error, "the next commit writes the full manifest");
        }
        Ok((next, has_landed))
    }

    /// Appends what `plan` makes of the newest state, until that lands or it makes nothing. This
    /// is for a volume of which the host has no copy.
    pub fn commit(
        self,
        mut state: Arc<State>,
        mut plan: impl FnMut(&State) -> Vec<Change>,
    ) -> Result<(Arc<State>, bool)> {
        for attempt in 0..ATTEMPTS {
            let changes = plan(&state);
            if changes.is_empty() {
                return Ok((state, false));
            }
            self.link.back_off(attempt);
            match self.attempt(&state, self.link.machine.random.next(), &changes)? {
                (next, true) => return Ok((next, true)),
                (next, false) => state = next,
            }
        }
        Err(contended())
    }

    /// Deletion stays one floor behind, so that a listing which misses the newest is still safe.
    fn raise_floor(self, state: &State, listing: &Listing) -> Result<()> {
        let floor = listing.floor();
        if state.number < floor.saturating_add(self.link.options().full_every) {
            return Ok(());
        }
        self.link.put(&self.key(state.number, FULL_SUFFIX), state.encode(self.volume))?;
        let deltas = listing.deltas.range(..floor).map(|number| self.key(*number, ""));
        let fulls = listing.fulls.range(..floor).map(|number| self.key(*number, FULL_SUFFIX));
        self.link.delete(&deltas.chain(fulls).collect::<Vec<_>>())
    }
}
