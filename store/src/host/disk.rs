//! What the store asks of a disk.
//!
//! It assumes no more than this: a change to a file is durable once the file is synced, a change to
//! a directory once the directory is synced, and a rename is atomic. Whatever is not synced may be
//! lost, reordered or torn, but a write harms no 4 KiB block that it does not touch.

use std::io;
use std::path::Path;
use std::sync::Arc;

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    /// All of it.
    pub total: u64,
    /// What can still be written.
    pub free: u64,
}

/// Makes a directory's names durable, when it is called.
pub type PreparedSync<'a> = Box<dyn FnOnce() -> io::Result<()> + 'a>;

/// A tree of directories and files.
pub trait Disk: Send + Sync {
    /// Makes an empty file, in place of any that has the name.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens a file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Removes a name. An open file stays readable.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Renames a file within its directory, over any that has the new name.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Makes a directory and its parents, unless they exist.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Removes a directory with all that it holds, if it exists.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, sorted.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Makes a directory's names durable.
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// Takes all that a later sync of a directory needs, so that this cannot lack a descriptor.
    fn prepare_sync_dir<'a>(&'a self, path: &'a Path) -> io::Result<PreparedSync<'a>> {
        Ok(Box::new(move || self.sync_dir(path)))
    }
    /// The size of the file system that holds a path.
    fn space(&self, path: &Path) -> io::Result<Space>;
    /// Whether its paths are the machine's own, so that a library can use them too.
    fn is_native(&self) -> bool {
        false
    }
}

/// An open file.
pub trait DiskFile: Send + Sync {
    /// Fills the buffer, or fails with `UnexpectedEof`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes all the bytes.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// As [`Self::write_at`], for bytes that are not worth keeping in memory once they are on the disk.
    fn write_uncached(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_at(offset, bytes)
    }
    /// Makes content and length durable. After a failure nothing is known of unsynced writes.
    fn sync(&self) -> io::Result<()>;
    /// Drops cached content, so that reads show what the disk holds.
    fn forget_cache(&self) -> io::Result<()>;
    /// Reserves space for a range, and lengthens the file with zeros to reach its end.
    fn allocate(&self, offset: u64, len: u64) -> io::Result<()>;
    /// A hint that a reserved range, which still reads as zeros, will be written and synced in small pieces.
    fn expect_small_syncs(&self, _offset: u64, _len: usize) {}
    /// Frees a range, which then reads as zeros. Fails with `Unsupported` where there are no holes.
    fn punch(&self, offset: u64, len: u64) -> io::Result<()>;
    /// Cuts the file to a length.
    fn truncate(&self, len: u64) -> io::Result<()>;
    /// The length.
    fn size(&self) -> io::Result<u64>;
    /// The space that the file takes.
    fn allocated(&self) -> io::Result<u64>;
    /// Takes a lock that lasts while the file is open; false if another holds it.
    fn try_lock(&self) -> io::Result<bool>;
}

/// Ends the name of a file that is still being written, which a later start may remove.
pub(crate) const TEMPORARY_SUFFIX: &str = ".tmp";

/// Makes a file that appears, durably, only once it is whole.
pub(crate) fn publish(
    disk: &dyn Disk,
    directory: &Path,
    name: &str,
    fill: impl FnOnce(&dyn DiskFile) -> crate::Result<()>,
) -> crate::Result<Arc<dyn DiskFile>> {
    let temporary = directory.join(format!("{name}{TEMPORARY_SUFFIX}"));
    let sync_names = disk.prepare_sync_dir(directory)?;
    let file = disk.create(&temporary)?;
    let named = fill(&*file).and_then(|()| {
        file.sync()?;
        Ok(disk.rename(&temporary, &directory.join(name))?)
    });
    if let Err(error) = named {
        // The next start removes the file if this cannot.
        let _ = disk.remove(&temporary);
        return Err(error);
    }
    // The name exists now, so this failure must not read as "full, try again later".
    sync_names().map_err(crate::Error::Io)?;
    Ok(file)
}
