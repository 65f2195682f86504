//! A file that is filled under no name, so that it can appear whole with one small record.

use ramet_store::{Intent, MAX_EXTENT_BYTES};

use crate::edit::Piece;
use crate::{Edit, Error, Files, Ino, NewInode, Result, Tree};

/// A nameless file. [`Edit::link`] or [`Edit::replace`] names it; dropped without a name, or after
/// a crash, it is freed. If the branch's tree is replaced meanwhile, all of these give [`Error::Stale`].
///
/// Dropping it may make an edit, so it must not be dropped inside one.
pub struct Staged {
    files: Files,
    ino: Ino,
    size: u64,
}

impl Files {
    /// Starts an empty, nameless file.
    pub fn stage(&self, new: NewInode) -> Result<Staged> {
        self.stage_with(self.intent(), new).map(|(staged, _)| staged)
    }

    /// The tree as of now, and a file that stays [held](Staged::is_held) for as long as the
    /// branch goes on from that tree. It works over a quota.
    pub(crate) fn witness(&self) -> Result<(Staged, Tree)> {
        self.stage_with(Intent::Free, NewInode::file(0))
    }

    fn stage_with(&self, intent: Intent, new: NewInode) -> Result<(Staged, Tree)> {
        let mut staged = None;
        let before = self.edit_with(intent, |edit| {
            let (ino, _) = edit.create_nameless(new)?;
            self.holds().lock().staged.insert(ino);
            staged = Some(Staged { files: self.clone(), ino, size: 0 });
            self.tree()
        })?;
        Ok((staged.ok_or(Error::Stale)?, before))
    }
}

impl Staged {
    /// Its inode.
    pub fn ino(&self) -> Ino {
        self.ino
    }

    /// How much has been appended.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// False once the branch has been given a tree without it. The answer lasts while an edit is open.
    pub(crate) fn is_held(&self) -> bool {
        self.files.holds().lock().staged.contains(&self.ino)
    }

    /// Appends bytes.
    pub fn append(&mut self, data: &[u8]) -> Result<()> {
        for part in data.chunks(MAX_EXTENT_BYTES) {
            self.grow(|edit, ino, size| edit.write(ino, size, part).map(|()| part.len() as u64))?;
        }
        Ok(())
    }

    /// Appends up to `len` bytes of another file. Within a volume it shares extents and moves no data.
    pub fn append_shared(
        &mut self,
        source: &Tree,
        from: Ino,
        mut offset: u64,
        len: u64,
    ) -> Result<()> {
        let end = source.file(from)?.size.min(offset.saturating_add(len));
        while offset < end {
            let piece = Piece::fetch(source, from, offset..end, &self.files.tree()?)?;
            offset += self.grow(|edit, ino, size| piece.put(edit, ino, size))?;
        }
        Ok(())
    }

    fn grow(&mut self, append: impl FnOnce(&mut Edit, Ino, u64) -> Result<u64>) -> Result<u64> {
        let appended = self.files.edit(|edit| {
            if self.is_held() { append(edit, self.ino, self.size) } else { Err(Error::Stale) }
        })?;
        self.size += appended;
        Ok(appended)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.files.holds().lock().staged.remove(&self.ino);
        self.files.release(self.ino);
    }
}
