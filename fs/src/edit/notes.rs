//! Notes: small values that Ramet keeps in a tree, beside its files.
//!
//! No path reaches them. They fork and roll back with the tree, and none is ever removed, so a
//! merge takes those of both sides and meets no conflict.

use std::collections::HashSet;

use super::{Batch, Edit};
use crate::keys::{Key, NOTEBOOK, Parsed, Part};
use crate::{Files, Result, Tree};

impl Edit<'_> {
    /// Adds or replaces a note.
    pub fn put_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.transaction.put(&Key::new(NOTEBOOK, Part::Note).bytes(key), value)?)
    }
}

impl Files {
    /// Adds the notes of `other` that this branch lacks.
    pub(crate) fn add_notes_of(&self, other: &Tree) -> Result<()> {
        let own: HashSet<_> =
            self.tree()?.notes(&[]).map(|note| Ok(note?.0)).collect::<Result<_>>()?;
        let mut batch = Batch::new(self);
        for note in other.notes(&[]) {
            let (key, value) = note?;
            if !own.contains(&key) {
                batch.edit()?.put_note(&key, &value)?;
            }
        }
        batch.finish()
    }
}

impl Tree {
    /// The keys and values of the notes whose key starts with `prefix`, in order.
    pub fn notes(&self, prefix: &[u8]) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> {
        let notes = self.part(NOTEBOOK, Part::Note, prefix).map(|entry| {
            let entry = entry?;
            Ok((Parsed::new(entry.key())?.rest.to_vec(), entry.bytes()?.to_vec()))
        });
        notes.take_while(move |note| !note.as_ref().is_ok_and(|(key, _)| !key.starts_with(prefix)))
    }
}
