//! How far a volume and its refs are published.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::HostId;
use super::state::total_size;
use crate::refs::SCRATCH;
use crate::{Ref, RefKind, Result, Timestamp, Volume};

const MAX_NOTICES: usize = 20;
pub(super) const LOAN_HINT: &str =
    "bring that host back; if it is lost for good, delete what was forked from it";

/// What sessions tell those who must not wait for them.
#[derive(Default)]
pub(super) struct Progress {
    /// How many rounds have begun.
    pub rounds: AtomicU64,
    upload_bytes: AtomicU64,
    pub sent_bytes: AtomicU64,
    /// The bucket has every change made before this, but for those from before the volume was opened.
    pub complete_at: Mutex<Timestamp>,
    problem: Mutex<Option<(String, Option<String>)>>,
    notices: Mutex<VecDeque<String>>,
}

/// An upload that is under way.
pub(super) struct Counted<'a>(&'a Progress);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.upload_bytes.store(0, Ordering::Relaxed);
        self.0.sent_bytes.store(0, Ordering::Relaxed);
    }
}

impl Progress {
    pub fn new(opened: Timestamp) -> Self {
        Self { complete_at: Mutex::new(opened), ..Self::default() }
    }

    pub fn begin_upload(&self, bytes: u64) -> Counted<'_> {
        self.upload_bytes.store(bytes, Ordering::Relaxed);
        Counted(self)
    }

    pub fn notify(&self, notice: String) {
        tracing::warn!("{notice}");
        let mut notices = self.notices.lock();
        notices.push_front(notice);
        notices.truncate(MAX_NOTICES);
    }

    pub fn has_problem(&self) -> bool {
        self.problem.lock().is_some()
    }

    /// Logs when publishing stops and when it goes on, and not each try between.
    pub fn report(&self, volume: &str, result: &Result<()>) {
        let new = result.as_ref().err().map(|error| (error.to_string(), error.hint()));
        match (std::mem::replace(&mut *self.problem.lock(), new), result) {
            (None, Err(error)) => tracing::warn!(volume, %error, "cannot publish"),
            (Some(_), Ok(())) => tracing::info!(volume, "publishing again"),
            _ => {}
        }
    }
}

/// A volume in the bucket, as this host last saw it.
#[derive(Clone, Debug, Default)]
pub struct Publication {
    /// The number of the newest manifest; zero if there is none yet.
    pub manifest: u64,
    /// What its packs take.
    pub stored_bytes: u64,
    /// This host's refs that were made, changed or deleted since they were published.
    pub unpublished_refs: Vec<String>,
    /// Unless the bucket has everything, the hidden tree too: for how long it may have lacked something.
    pub lag: Option<Duration>,
    /// The size of the upload that is under way, before compression.
    pub upload_bytes: u64,
    /// The part of that which is done.
    pub sent_bytes: u64,
    /// Why the last try failed, and the way out.
    pub problem: Option<(String, Option<String>)>,
    /// What other hosts have done to this one's work since the volume was opened, newest first.
    pub notices: Vec<String>,
}

/// A ref in the bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RefStatus {
    /// The one host that may change it.
    pub host: HostId,
    /// When that host captured the tree that the bucket has.
    pub as_of: Timestamp,
    /// Whether that is the tree here.
    pub is_current: bool,
}

impl Ref {
    /// `None` until it is first published.
    pub fn published(&self) -> Option<RefStatus> {
        let state = self.volume().nodes.log.mirror.state();
        let published = state.refs.get(&self.id())?;
        let is_current = self.slot.tree().is_ok_and(|tree| tree.is(&published.tree()));
        Some(RefStatus { host: published.host, as_of: published.as_of, is_current })
    }
}

impl Volume {
    /// How far it is published. This makes no request.
    pub fn publication(&self) -> Publication {
        let (mirror, table) = (&self.nodes.log.mirror, self.table.lock());
        let (state, progress) = (mirror.state(), &mirror.progress);
        let host = mirror.link().ok().map(|link| link.host);
        let changed = table.rows().filter(|row| {
            let is_current = state.refs.get(&row.info.id).is_some_and(|published| {
                published.info == row.info
                    && row.slot.tree().is_ok_and(|tree| tree.is(&published.tree()))
            });
            row.info.host.is_none() && row.info.kind != RefKind::Hidden && !is_current
        });
        let own = state.named_refs().filter(|published| Some(published.host) == host);
        let deleted =
            own.map(|published| &published.info).filter(|info| table.row(info.id).is_err());
        let infos = changed.map(|row| &row.info).chain(deleted);
        let unpublished_refs: Vec<_> = infos.map(|info| info.name.clone()).collect();
        let published = state.refs.get(&table.scratch_id()).and_then(|scratch| scratch.root);
        let scratch = table.row(SCRATCH).and_then(|row| row.slot.tree());
        let is_behind =
            !unpublished_refs.is_empty() || scratch.is_ok_and(|tree| !tree.is(&published.into()));
        let loan_problem = |why| {
            (
                format!("a fork is made of what its source has not published, and {why}"),
                Some(LOAN_HINT.into()),
            )
        };
        Publication {
            lag: is_behind.then(|| self.now().since(*progress.complete_at.lock())),
            manifest: state.number,
            stored_bytes: total_size(state.packs.values()),
            unpublished_refs,
            upload_bytes: progress.upload_bytes.load(Ordering::Relaxed),
            sent_bytes: progress.sent_bytes.load(Ordering::Relaxed),
            problem: progress
                .problem
                .lock()
                .clone()
                .or_else(|| mirror.loans.failure().map(loan_problem)),
            notices: progress.notices.lock().iter().cloned().collect(),
        }
    }
}
