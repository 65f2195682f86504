//! A session: one thread's turn at a volume's manifests.
//!
//! - Each state that a session learns of is saved, and then followed by the table of refs, before
//!   anything is planned on it.
//! - A host that finds itself forgotten, or finds a manifest in its name that it did not write,
//!   takes no further state and writes none.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;

use super::bucket::marker_key;
use super::chain::{ATTEMPTS, Chain, contended};
use super::peers::MAX_HOPS;
use super::state::{Change, State};
use super::status::LOAN_HINT;
use super::{Link, Mirror};
use crate::{Error, Extent, RefInfo, RefKind, Result, Snapshot, Volume, waiting};

/// What lasts from one session to the next.
#[derive(Default)]
pub(super) struct Memory {
    /// Of a manifest that may follow the saved state.
    pub token: Option<u64>,
    pub has_lost_token: bool,
    /// The state that the table of refs is known to reflect.
    pub followed: Option<Arc<State>>,
    /// The length of the log and the state after the last whole round.
    pub settled_at: Option<(u64, u64)>,
    /// The state at the last eviction.
    pub evicted_at: u64,
    /// The last state read shows that this copy of the volume cannot go on.
    pub is_cut_off: bool,
    /// The number of the last round that succeeded.
    finished_round: u64,
    /// That of the last round which the bucket failed, and why.
    failed_round: (u64, String),
    /// What kept the last upload from going on.
    pub damaged: Option<Extent>,
    /// The refs that the last round left out, since a lender has yet to publish what they are made of.
    pub borrowed: Vec<RefInfo>,
}

pub(super) struct Session<'a> {
    pub volume: &'a Arc<Volume>,
    pub mirror: &'a Mirror,
    pub link: &'a Arc<Link>,
    pub memory: MutexGuard<'a, Memory>,
    is_deleting: bool,
}

impl Volume {
    /// Returns once all earlier changes are in the bucket. Callers that overlap share one upload,
    /// and its failure. It must not be called with a lock of a ref.
    pub fn publish(self: &Arc<Self>) -> Result<()> {
        self.publish_with_loans(MAX_HOPS)
    }

    /// As [`Self::publish`], for a caller that needs only the hidden tree in the bucket, and so waits for no lender.
    pub fn publish_scratch(self: &Arc<Self>) -> Result<()> {
        self.publish_own(|info| info.kind == RefKind::Hidden)
    }

    pub(super) fn publish_with_loans(self: &Arc<Self>, hops: u8) -> Result<()> {
        waiting::check()?;
        self.hear_from_lenders(hops)?;
        self.publish_own(|_| true)
    }

    /// One that fails matters only if a ref still needs it.
    fn hear_from_lenders(self: &Arc<Self>, hops: u8) -> Result<()> {
        let loans = &self.nodes.log.mirror.loans;
        for lender in loans.lenders().into_iter().filter(|_| hops > 0) {
            match self.hear_within(lender, hops - 1) {
                Err(error @ Error::Remote(_)) => loans.note(lender, Some(&error)),
                heard => heard?,
            }
        }
        Ok(())
    }

    fn publish_own(self: &Arc<Self>, is_needed: impl Fn(&RefInfo) -> bool) -> Result<()> {
        waiting::check()?;
        let earlier = self.nodes.log.mirror.progress.rounds.load(Ordering::SeqCst);
        let mut session = Session::begin(self)?;
        match &session.memory.failed_round {
            _ if session.memory.finished_round > earlier && session.memory.borrowed.is_empty() => {
                Ok(())
            }
            (number, why) if *number > earlier => Err(Error::Remote(why.clone())),
            _ => session.reporting(Session::round),
        }?;
        session.check_whole(is_needed)
    }

    /// Takes in all that other hosts have published, and then publishes.
    pub fn exchange(self: &Arc<Self>) -> Result<()> {
        self.hear_from_lenders(MAX_HOPS)?;
        let mut session = Session::begin(self)?;
        session.reporting(|session| session.catch_up().and_then(|()| session.round()))?;
        session.check_whole(|_| true)
    }
}

impl<'a> Session<'a> {
    pub fn begin(volume: &'a Arc<Volume>) -> Result<Self> {
        let session = Self::for_deleting(volume)?;
        volume.nodes.log.check()?;
        Ok(Self { is_deleting: false, ..session })
    }

    /// The volume may be closed already, so its refs are left as they are.
    pub fn for_deleting(volume: &'a Arc<Volume>) -> Result<Self> {
        let mirror = &volume.nodes.log.mirror;
        let (link, memory) = (mirror.link()?, waiting::lock(&mirror.memory)?);
        Ok(Self { volume, mirror, link, memory, is_deleting: true })
    }

    pub fn chain(&self) -> Chain<'a> {
        Chain { link: self.link, volume: self.volume.id() }
    }

    pub fn state(&self) -> Arc<State> {
        self.mirror.state()
    }

    /// Runs `work`, and keeps its failure for `status`.
    pub fn reporting(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (result, progress) = (work(self), &self.mirror.progress);
        match &result {
            Err(Error::Interrupted) => return result,
            Err(Error::Remote(why)) => {
                self.memory.failed_round = (progress.rounds.load(Ordering::SeqCst), why.clone());
            }
            _ => {}
        }
        progress.report(self.volume.name(), &result);
        result
    }

    /// Fails if the last round has left out a ref that is needed.
    fn check_whole(&self, is_needed: impl Fn(&RefInfo) -> bool) -> Result<()> {
        let Some(left) = self.memory.borrowed.iter().rfind(|info| is_needed(info)) else {
            return Ok(());
        };
        let (label, failure) =
            (format!("{}/{}", self.volume.name(), left.name), self.mirror.loans.failure());
        let why = failure.map(|why| format!(": {why}")).unwrap_or_default();
        Err(Error::refused(
            format!("{label} is made of what another host has not published yet{why}"),
            LOAN_HINT,
        ))
    }

    pub fn catch_up(&mut self) -> Result<()> {
        self.install(self.chain().read(self.state())?)
    }

    /// Does all that this host owes the volume, starting from the state that it knows.
    pub fn round(&mut self) -> Result<()> {
        let number = self.mirror.progress.rounds.fetch_add(1, Ordering::SeqCst) + 1;
        self.install(self.state())?;
        for _ in 0..ATTEMPTS {
            let (began, log_bytes) = (self.volume.now(), self.volume.log_bytes());
            if self.state().header.closing && !self.keep_open()? {
                return Ok(());
            }
            self.join()?;
            match self.acknowledge() {
                // An acknowledgement whose reply was lost may have let the packs go already.
                Err(Error::Damaged(_)) if self.finds_newer_state()? => continue,
                acknowledged => acknowledged?,
            }
            if self.publish()? {
                self.memory.finished_round = number;
                if self.memory.borrowed.is_empty() {
                    *self.mirror.progress.complete_at.lock() = began;
                }
                self.delete_abandoned()?;
                let state = self.state();
                let owes = state.unacknowledged(self.link.host).next().is_some();
                if !owes {
                    self.end_loans()?;
                }
                self.memory.settled_at = (!owes).then_some((log_bytes, state.number));
                return Ok(());
            }
        }
        Err(contended())
    }

    fn finds_newer_state(&mut self) -> Result<bool> {
        let known = self.state().number;
        self.catch_up().map(|()| self.state().number != known)
    }

    /// Writes the first manifest of a volume that was made here.
    fn join(&mut self) -> Result<()> {
        if self.state().number > 0 {
            return Ok(());
        }
        self.link.put(&marker_key(self.volume.name(), self.volume.id()), Vec::new())?;
        let (host, options) = (self.link.host, self.link.options());
        self.commit(|state| match state.number {
            0 => Ok(state.joining(host, &options.host_name)),
            _ => Ok(Vec::new()),
        })
    }

    /// Appends what `plan` makes of the newest state, until that lands or it makes nothing.
    pub fn commit(&mut self, mut plan: impl FnMut(&State) -> Result<Vec<Change>>) -> Result<()> {
        for attempt in 0..ATTEMPTS {
            let state = self.state();
            let changes = plan(&state)?;
            if changes.is_empty() {
                return Ok(());
            }
            let token = match self.memory.token {
                Some(token) => token,
                None => {
                    let token = self.link.machine.random.next();
                    self.mirror.save(&state, Some(token))?;
                    *self.memory.token.insert(token)
                }
            };
            let (next, has_landed) = self.chain().attempt(&state, token, &changes)?;
            self.install(next)?;
            if has_landed {
                return Ok(());
            }
            self.link.back_off(attempt);
        }
        Err(contended())
    }

    fn install(&mut self, next: Arc<State>) -> Result<()> {
        let known = self.state();
        if next.number != known.number {
            let checked = self.check_standing(&known, &next);
            self.memory.is_cut_off = checked.is_err();
            checked?;
            self.mirror.save(&next, None)?;
            (self.memory.token, self.memory.has_lost_token) = (None, false);
            let gone = known.packs.keys().filter(|id| !next.packs.contains_key(id));
            let gone: std::collections::HashSet<_> = gone.copied().collect();
            if !gone.is_empty() {
                self.link.cache.forget_packs(&gone);
            }
        }
        let followed = self.memory.followed.clone();
        if !self.is_deleting && followed.as_ref().is_none_or(|state| state.number != next.number) {
            self.prepare_views(&next)?;
            self.follow(&followed.unwrap_or(known), &next, false)?;
            self.memory.followed = Some(next);
        }
        Ok(())
    }

    /// Following a ref compares its two trees under its locks, so their nodes are fetched first.
    fn prepare_views(&self, next: &State) -> Result<()> {
        for published in next.named_refs().filter(|published| published.host != self.link.host) {
            let Ok(reference) = self.volume.get_by_id(published.info.id) else { continue };
            let (tree, nodes) = (published.root.into(), self.volume.nodes.clone());
            // This host acknowledges no gc of the tree while the session lasts.
            let new = Snapshot { tree, nodes, pin: Arc::default() };
            // After any other failure the comparison fails too, and does without.
            if reference.snapshot().is_ok_and(|old| !old.is(&new))
                && let Err(Error::Interrupted) = self.link.watcher.prepare(&reference, new)
            {
                return Err(Error::Interrupted);
            }
        }
        Ok(())
    }

    fn check_standing(&self, known: &State, next: &State) -> Result<()> {
        let (host, name) = (self.link.host, self.volume.name());
        let token_in = |state: &State| state.members.get(&host).map(|member| member.stamp.token);
        let why = match token_in(next) {
            None => format!("another host has had this one forgotten in {name}"),
            token if [token_in(known), self.memory.token].contains(&token) => return Ok(()),
            _ if self.memory.has_lost_token => return Ok(()),
            _ => format!("a copy of this store has published {name}, so this one is out of date"),
        };
        let hint = format!(
            "copy out what you need; `ramet delete {name} --yes` then drops only this copy, and attaches the bucket's"
        );
        Err(Error::refused(why, hint))
    }
}
