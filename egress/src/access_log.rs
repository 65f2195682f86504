//! Where guests have tried to go: a count for each branch, host and answer.
//!
//! It is advice, not a record. It is bounded, and saved only when the daemon stops.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use ramet_store::saved;
use ramet_store::{Ref, Store, Volume};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::policy::{Scope, Target};
use crate::{Result, forget_deleted};

/// For each volume. When it is reached, the older half goes.
const MAX_ROWS: usize = 4096;

/// The requests of one branch to one host that were all allowed, or all refused.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Access {
    /// `VOLUME/BRANCH`.
    pub branch: String,
    /// As `egress allow` takes it.
    pub host: String,
    /// Whether the rules let them out.
    pub allowed: bool,
    /// How many there were.
    pub requests: u64,
    /// The time of the last, in RFC 3339.
    pub last: String,
}

#[derive(Deserialize, Serialize)]
struct Row {
    branch: u64,
    access: Access,
}

/// The access log of a store.
pub struct AccessLog {
    path: PathBuf,
    store: Arc<Store>,
    /// By volume, the least recent first.
    volumes: Mutex<BTreeMap<u64, Vec<Row>>>,
}

impl AccessLog {
    pub(crate) fn load(path: PathBuf, store: Arc<Store>) -> Self {
        let volumes = Mutex::new(saved::read(&path).ok().flatten().unwrap_or_default());
        Self { path, store, volumes }
    }

    pub(crate) fn count(&self, branch: &Ref, target: &Target, allowed: bool) {
        self.count_host(branch, target.to_string(), allowed);
    }

    pub(crate) fn count_host(&self, branch: &Ref, host: String, allowed: bool) {
        let (id, last) = (branch.id().0, now(branch.volume()));
        tracing::debug!(branch = branch.label(), host, allowed, "egress");
        let mut volumes = self.volumes.lock();
        let rows = volumes.entry(branch.volume().id().0).or_default();
        let earlier = rows.iter().rposition(|row| {
            row.branch == id && row.access.host == host && row.access.allowed == allowed
        });
        let requests = earlier.map_or(0, |index| rows.remove(index).access.requests) + 1;
        if rows.len() >= MAX_ROWS {
            rows.drain(..MAX_ROWS / 2);
        }
        let access = Access { branch: branch.label(), host, allowed, requests, last };
        rows.push(Row { branch: id, access });
    }

    /// The least recent first.
    pub fn list(&self, scope: Scope) -> Vec<Access> {
        let ((volume, branch), volumes) = (scope.parts(), self.volumes.lock());
        let rows = volumes.get(&volume.id().0).into_iter().flatten();
        let rows = rows.filter(|row| branch.is_none_or(|branch| branch.0 == row.branch));
        rows.map(|row| row.access.clone()).collect()
    }

    /// Keeps it for the next start, without the volumes that are gone.
    pub fn save(&self) -> Result<()> {
        let mut volumes = self.volumes.lock();
        if volumes.is_empty() {
            return Ok(());
        }
        forget_deleted(&self.store, &mut volumes);
        Ok(saved::write(&self.path, &*volumes)?)
    }
}

/// The time in RFC 3339, to the second.
pub fn now(volume: &Volume) -> String {
    format!("{:.0}", jiff::Timestamp::try_from(SystemTime::from(volume.now())).unwrap_or_default())
}
