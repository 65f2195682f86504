//! Opening a volume whose synced records cannot all be replayed. It happens only on request.
//!
//! - Unreadable records end the replay: which branches they changed is unknown, and a later
//!   record would not fit the tree without them.
//! - A record that needs an unreadable node stops its own branch alone.
//!
//! Either way each ref is a state that its branch once had. No file is changed or removed: the
//! anchor moves past the damage, so a salvage that is interrupted can be done again.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use super::Volume;
use super::recovery::replay;
use crate::record::Record;
use crate::refs::{RefChange, Table};
use crate::tree::{Nodes, Tree};
use crate::{Error, RefId, Result};

/// More ids than unflushed records can have used. A key or a mount may still hold any of those.
const SKIPPED_IDS: u64 = 1 << 22;

/// What a salvage had to give up.
#[derive(Clone, Debug, Default)]
pub struct Salvaged {
    /// The damage from which on all changes to the volume are lost, if there is such.
    pub cut: Option<String>,
    /// The refs that lack their latest changes, or were made from one that does.
    pub rewound: BTreeSet<RefId>,
}

/// In a salvage, accepts damage as the end of the log.
pub(super) fn tolerate(salvage: &mut Option<&mut Salvaged>, result: Result<()>) -> Result<()> {
    match (salvage, result) {
        (Some(salvage), Err(Error::Damaged(what))) => salvage.cut = Some(what),
        (_, result) => result?,
    }
    Ok(())
}

impl Salvaged {
    pub(super) fn replay(
        &mut self,
        record: Record,
        table: &mut Table,
        nodes: &Nodes,
        next_number: &mut u64,
    ) -> Result<()> {
        match record {
            Record::Edits { branch, .. } if self.rewound.contains(&branch) => Ok(()),
            Record::Edits { branch, .. } => {
                let before = table.row(branch)?.slot.tree()?;
                match replay(record, table, nodes, next_number) {
                    Err(Error::Damaged(_)) => {
                        table.set_root(branch, Tree::clone(&before));
                        self.rewound.insert(branch);
                        Ok(())
                    }
                    result => result,
                }
            }
            Record::RefChanges(ref changes) => {
                for change in changes {
                    match change {
                        RefChange::Put { info, tree_of: Some(id) } if self.rewound.contains(id) => {
                            self.rewound.insert(info.id)
                        }
                        RefChange::Put { info, tree_of: Some(_) } => self.rewound.remove(&info.id),
                        RefChange::Delete(id) => self.rewound.remove(id),
                        _ => continue,
                    };
                }
                replay(record, table, nodes, next_number)
            }
        }
    }
}

impl Volume {
    /// Makes what was salvaged the volume's state for good.
    pub(crate) fn keep_salvaged(&self) -> Result<()> {
        self.next_number.fetch_add(SKIPPED_IDS, Ordering::Relaxed);
        self.table.lock().next_ref += SKIPPED_IDS;
        self.shared.ballast.spend_on(|| self.nodes.log.start_segment())?;
        self.flush_roots().map(drop)
    }
}
