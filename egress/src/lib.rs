//! A guest's only way out.
//!
//! A [`Session`] is the proxy of one running guest. It admits what the [`Rules`] list, adds
//! [`Secrets`] that the guest never sees, and writes each effect to the [`Ledger`] before it lets
//! it out. Rules, secrets and the certificate authority are files outside every volume, so they
//! never roll back and never upload.

mod access_log;
mod authority;
mod error;
mod ledger;
mod network;
mod policy;
mod proxy;
mod redact;
mod secrets;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ramet_fs::{Files, Workspaces};
use ramet_store::Store;

pub use self::access_log::{Access, AccessLog};
use self::authority::Authority;
pub use self::error::{Error, Result};
pub use self::ledger::{Action, Effect, Ledger, Outcome};
pub use self::network::{Network, Resolver};
pub use self::policy::{Fence, Pattern, Rule, Rules, Scope, Verdict, parse_list};
pub use self::proxy::{Limits, Piece, Pipe, Session};
pub use self::secrets::{Audience, Binding, Placement, Secrets};

/// How long what belongs to a volume can outlast it.
const TIDY_EVERY: Duration = Duration::from_secs(5);

/// All that a store knows about its guests' traffic.
pub struct Egress {
    /// Where guests may go.
    pub rules: Rules,
    /// What is added to their requests.
    pub secrets: Secrets,
    /// What they have done out there.
    pub ledger: Ledger,
    /// Where they have tried to go.
    pub log: AccessLog,
    authority: Authority,
    network: Network,
    limits: Limits,
    runtime: tokio::runtime::Handle,
}

impl Egress {
    /// Loads what `directory` holds, and makes it if it is missing. Sessions run on `runtime`.
    pub fn open(
        directory: &Path,
        workspaces: Arc<Workspaces>,
        network: Network,
        limits: Limits,
        runtime: tokio::runtime::Handle,
    ) -> Result<Arc<Self>> {
        ramet_store::saved::create_directory(directory)?;
        let store = workspaces.store().clone();
        let egress = Arc::new(Self {
            rules: Rules::load(directory.join("rules.json"), store.clone())?,
            secrets: Secrets::load(directory.join("secrets.json"), store.clone())?,
            ledger: Ledger::new(workspaces),
            log: AccessLog::load(directory.join("log.json"), store),
            authority: Authority::load(directory.join("authority.json"))?,
            network,
            limits,
            runtime,
        });
        egress.tidy();
        egress.runtime.spawn(keep_tidy(Arc::downgrade(&egress)));
        Ok(egress)
    }

    /// Removes the rules and secrets of deleted volumes from the disk. If that is full, a later call does.
    pub fn tidy(&self) {
        if let Err(error) = self.secrets.tidy().and(self.rules.tidy()) {
            tracing::warn!(%error, "the rules and secrets of deleted volumes stay for now");
        }
    }

    /// The certificate that a guest must trust, in PEM.
    pub fn certificate(&self) -> &str {
        self.authority.certificate()
    }

    /// The proxy of a guest that runs on `branch`. It must be dropped before the branch's tree is replaced.
    pub fn session(self: &Arc<Self>, branch: &Files) -> Result<Session> {
        self.rules.inherit(branch.volume())?;
        Ok(Session::new(self.clone(), branch.clone()))
    }
}

/// A volume can be deleted through any door, and by another host.
async fn keep_tidy(egress: Weak<Egress>) {
    loop {
        tokio::time::sleep(TIDY_EVERY).await;
        let Some(egress) = egress.upgrade() else { return };
        let _ = tokio::task::spawn_blocking(move || egress.tidy()).await;
    }
}

fn volume_ids(store: &Store) -> HashSet<u64> {
    store.volumes().into_iter().map(|(id, _)| id.0).collect()
}

/// Drops from a table by volume id the volumes that are gone.
fn forget_deleted<T>(store: &Store, table: &mut BTreeMap<u64, T>) {
    let live = volume_ids(store);
    table.retain(|id, _| live.contains(id));
}
