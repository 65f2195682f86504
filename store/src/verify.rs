//! Checks what a volume has on its disk and in its bucket, and not what the caches remember of it.
//!
//! The anchor and the catalog are whole in memory, so damage to them is repaired. All else is named.

use std::collections::HashSet;
use std::sync::Arc;

use crate::tree::{Checker, Flaw};
use crate::{Error, ObjectId, Result, Snapshot, Volume};

/// One verification of a volume. It remembers what it has read, so each further ref costs only
/// what that ref does not share.
pub struct Verifier {
    volume: Arc<Volume>,
    checker: Checker,
}

impl Verifier {
    /// Starts one. Writers go on meanwhile.
    pub fn new(volume: Arc<Volume>) -> Result<Self> {
        // After a flush no record matters any more, and shared nodes have addresses to know them by.
        match volume.flush() {
            Ok(()) | Err(Error::Damaged(_) | Error::NoSpace | Error::Stopped(_)) => {}
            Err(error) => return Err(error),
        }
        volume.nodes.log.segments.forget_caches()?;
        volume.forget_fetched()?;
        Ok(Self { volume, checker: Checker::default() })
    }

    /// Checks both slots of the anchor and both copies of the catalog, and says what it rewrote.
    pub fn repair_roots(&mut self) -> Result<Vec<String>> {
        let nodes = self.volume.nodes.clone();
        self.checker.audits = false;
        let is_sound = |flaws: Vec<Flaw>| flaws.is_empty();
        self.volume.repair_roots(|catalog| self.checker.check(&nodes, catalog).is_ok_and(is_sound))
    }

    /// Before the first check: has each foreign extent in one of these objects count as a flaw.
    pub fn set_lost_objects(&mut self, objects: HashSet<ObjectId>) {
        self.checker.lost_objects = objects;
    }

    /// Checks every node and every extent of a snapshot of this volume. It fails only if the
    /// bucket does not answer.
    pub fn check(&mut self, snapshot: &Snapshot) -> Result<Vec<Flaw>> {
        self.checker.audits = true;
        self.checker.check(&snapshot.nodes, &snapshot.tree)
    }

    /// The nodes and data read so far.
    pub fn read_bytes(&self) -> u64 {
        self.checker.read_bytes
    }
}
