//! A file that is filled under no name, so that it can appear whole with one small record.

use ramet_store::MAX_EXTENT_BYTES;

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
        let mut staged = None;
        self.edit(|edit| {
            let (ino, _) = edit.create_nameless(new)?;
            self.holds().lock().staged.insert(ino);
            staged = Some(Staged { files: self.clone(), ino, size: 0 });
            Ok::<_, Error>(())
        })?;
        staged.ok_or(Error::Stale)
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
            offset +=
                self.grow(|edit, ino, size| edit.copy(source, from, offset..end, ino, size))?;
        }
        Ok(())
    }

    fn grow(&mut self, append: impl FnOnce(&mut Edit, Ino, u64) -> Result<u64>) -> Result<u64> {
        let appended = self.files.edit(|edit| {
            let is_held = self.files.holds().lock().staged.contains(&self.ino);
            if is_held { append(edit, self.ino, self.size) } else { Err(Error::Stale) }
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
