//! Keeps the file locks of guests while they are suspended for a restart.
//!
//! - While a reservation lives, a relayed view that closes leaves its locks with the ref, where they stand against every request.
//! - A view that goes on from a saved one takes its own back.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ramet_store::codec::Reader;

use crate::view::Locks;
use crate::{Files, Result, Workspaces};

/// Dropping it frees the locks that nobody has taken back.
pub struct LockReservation(Arc<Workspaces>);

impl Workspaces {
    /// There is one at a time.
    pub fn reserve_locks(self: &Arc<Self>) -> LockReservation {
        self.reserves_locks.store(true, Ordering::SeqCst);
        LockReservation(self.clone())
    }
}

impl LockReservation {
    /// What another daemon gives to [`Files::reserve_locks`], for each ref that has any.
    pub fn save(&self) -> Vec<(Files, Vec<u8>)> {
        let save = |files: Files| {
            let (holds, mut all, mut out) = (files.holds().lock(), Locks::default(), Vec::new());
            // A view may not have closed yet.
            let relayed = holds.viewers.iter().filter(|viewer| viewer.view.is_replaceable);
            relayed.for_each(|viewer| all.add_all(&viewer.locks));
            all.add_all(&holds.reserved);
            drop(holds);
            all.save(&mut out);
            (!all.is_empty()).then_some((files, out))
        };
        self.0.all_used().into_iter().filter_map(save).collect()
    }
}

impl Drop for LockReservation {
    fn drop(&mut self) {
        self.0.reserves_locks.store(false, Ordering::SeqCst);
        for files in self.0.all_used() {
            files.holds().lock().reserved = Locks::default();
        }
    }
}

impl Files {
    /// Takes on what [`LockReservation::save`] has returned, for as long as this store's reservation lives.
    pub fn reserve_locks(&self, saved: &[u8]) -> Result<()> {
        self.holds().lock().reserved = Locks::load(&mut Reader::new(saved, "reserved locks"))?;
        Ok(())
    }
}
