//! Refs: the branches and checkpoints of a volume.

mod delete;
mod history;
mod info;
mod links;
mod maker;
mod plan;
mod promote;
mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;

pub use history::{NewBranches, NewCheckpoint, RolledBack};
pub(crate) use info::RefChange;
pub use info::{RefId, RefInfo, RefKind};
pub use maker::made_by;
pub(crate) use plan::Plan;
pub use promote::Promotion;
use table::Slot;
pub(crate) use table::{NO_FLOOR, Table, Unflushed};

use crate::remote::HostId;
use crate::tree::Tree;
use crate::{Error, Intent, Result, Snapshot, Transaction, Volume, waiting};

/// The branch that every volume has.
pub const MAIN: &str = "main";
/// The most refs that a volume takes.
pub const MAX_REFS: u64 = 100_000;
/// The one hidden ref that outlives a restart.
pub(crate) const SCRATCH: RefId = RefId(0);

/// A handle on one ref. Once the ref is deleted it answers [`Error::Gone`], even if its name returns.
#[derive(Clone)]
pub struct Ref {
    volume: Arc<Volume>,
    pub(crate) slot: Arc<Slot>,
}

/// The sole right to change a branch's tree.
pub struct RefLock<'a> {
    pub(crate) branch: &'a Ref,
    _writer: MutexGuard<'a, ()>,
}

impl Ref {
    /// Its id.
    pub fn id(&self) -> RefId {
        self.slot.id
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.slot.name
    }

    /// `VOLUME/REF`.
    pub fn label(&self) -> String {
        format!("{}/{}", self.volume.name(), self.name())
    }

    /// Its volume.
    pub fn volume(&self) -> &Arc<Volume> {
        &self.volume
    }

    /// Its description as of now.
    pub fn info(&self) -> Result<RefInfo> {
        Ok(self.volume.table.lock().row(self.id())?.info.clone())
    }

    /// Branch or checkpoint.
    pub fn kind(&self) -> RefKind {
        self.slot.kind
    }

    /// False for a checkpoint, and for another host's branch.
    pub fn is_writable(&self) -> bool {
        self.slot.kind != RefKind::Checkpoint && self.slot.host.load(Ordering::SeqCst) == 0
    }

    /// Says why it cannot change, if it cannot.
    pub fn check_writable(&self) -> Result<()> {
        match self.slot.host.load(Ordering::SeqCst) {
            _ if self.slot.kind == RefKind::Checkpoint => Err(Error::ReadOnly(self.label())),
            0 => Ok(()),
            host => Err(Error::Followed { label: self.label(), host: HostId(host) }),
        }
    }

    /// Its tree as of now.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let pin = self.slot.tree()?;
        Ok(Snapshot { tree: Tree::clone(&pin), nodes: self.volume.nodes.clone(), pin })
    }

    /// Waits for the branch's other writers, and keeps them out.
    pub fn lock(&self) -> Result<RefLock<'_>> {
        let writer = waiting::lock(&self.slot.writer)?;
        self.check_writable()?;
        match self.slot.heir.load(Ordering::SeqCst) {
            0 => Ok(RefLock { branch: self, _writer: writer }),
            host => Err(Error::Followed { label: self.label(), host: HostId(host) }),
        }
    }

    /// Starts a change. First it waits for, or does, whatever keeps the volume within its bounds.
    pub fn begin(&self, intent: Intent) -> Result<Transaction<'_>> {
        self.check_writable()?;
        self.slot.tree()?;
        self.volume.admit(intent)?;
        Transaction::new(self.lock()?, intent)
    }

    /// A hidden fork, in which to build a change that is too large for one record.
    pub fn draft(&self) -> Result<Draft> {
        let id = self.volume.change_refs_unsynced(Intent::Grow, |plan| {
            plan.info(self.id())?;
            let info = plan.describe(RefKind::Hidden, |_| String::new());
            plan.put(&info, Some(self.id()));
            Ok(info.id)
        })?;
        self.volume.get_by_id(id).map(Draft)
    }
}

/// A hidden branch that is deleted when this is dropped, or at the next start.
pub struct Draft(Ref);

impl Draft {
    /// The branch.
    pub fn reference(&self) -> &Ref {
        &self.0
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let deleted = self.0.volume.change_refs_unsynced(Intent::Free, |plan| {
            plan.push(RefChange::Delete(self.0.id()));
            Ok(())
        });
        if let Err(error) = deleted {
            tracing::warn!(%error, "a draft stays until the next start");
        }
    }
}

impl Volume {
    /// Every branch and checkpoint, oldest first.
    pub fn refs(&self) -> Vec<RefInfo> {
        let table = self.table.lock();
        table
            .rows()
            .filter(|row| row.info.kind != RefKind::Hidden)
            .map(|row| row.info.clone())
            .collect()
    }

    /// The ref with this name.
    pub fn get(self: &Arc<Self>, name: &str) -> Result<Ref> {
        let slot = self.table.lock().named(name).map(|row| row.slot.clone());
        let slot =
            slot.ok_or_else(|| Error::NoRef { volume: self.name().into(), name: name.into() })?;
        Ok(Ref { volume: self.clone(), slot })
    }

    /// The ref with this id.
    pub fn get_by_id(self: &Arc<Self>, id: RefId) -> Result<Ref> {
        Ok(Ref { volume: self.clone(), slot: self.table.lock().row(id)?.slot.clone() })
    }

    /// A hidden branch for durable state that belongs to no ref, and so never forks or rolls back.
    pub fn scratch(self: &Arc<Self>) -> Result<Ref> {
        self.get_by_id(SCRATCH)
    }

    /// Gives a new volume its first refs.
    pub(crate) fn create_first_refs(&self) -> Result<()> {
        self.change_refs_unsynced(Intent::Grow, |plan| {
            for (kind, name) in [(RefKind::Hidden, ""), (RefKind::Branch, MAIN)] {
                let info = plan.describe(kind, |_| name.into());
                plan.put(&info, None);
            }
            Ok(())
        })
    }
}

impl Table {
    /// Forgets the drafts that a crash left. No later record can name them.
    pub(crate) fn drop_drafts(&mut self) -> Result<()> {
        let hidden =
            self.rows().filter(|row| row.info.kind == RefKind::Hidden).map(|row| row.info.id);
        let drafts: Vec<RefId> = hidden.filter(|id| *id != SCRATCH).collect();
        drafts.into_iter().try_for_each(|id| self.apply(RefChange::Delete(id)))
    }
}
