//! The machine's own file system as a [`Disk`]. What it makes is private to its owner.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Advice, FallocateFlags, FsWord, fadvise, fallocate, fstatfs, statvfs};
use rustix::io::{Errno, ReadWriteFlags, pwritev2, retry_on_intr};

use super::disk::PreparedSync;
use super::{Disk, DiskFile, Space};

const EXT4_MAGIC: FsWord = 0xEF53;
const XFS_MAGIC: FsWord = 0x5846_5342;
/// `RWF_DONTCACHE`, which rustix does not name.
const DONT_CACHE: ReadWriteFlags = ReadWriteFlags::from_bits_retain(0x80);

/// The real disk.
pub struct LocalDisk;

fn open(path: &Path, create: bool) -> io::Result<Arc<dyn DiskFile>> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(create).truncate(create).mode(0o600);
    Ok(Arc::new(options.open(path).map_err(naming(path))?))
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| match Errno::from_io_error(&error) {
        // Only its number tells this from others, and the path has no part in it.
        Some(Errno::MFILE | Errno::NFILE) => error,
        _ => io::Error::new(error.kind(), format!("{}: {error}", path.display())),
    }
}

impl Disk for LocalDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        open(path, true)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        open(path, false)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path).map_err(naming(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).map_err(naming(to))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(naming(path))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        match fs::remove_dir_all(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.map_err(naming(path)),
        }
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(path).map_err(naming(path))? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.sort();
        Ok(names)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.prepare_sync_dir(path)?()
    }

    fn prepare_sync_dir<'a>(&'a self, path: &'a Path) -> io::Result<PreparedSync<'a>> {
        let directory = File::open(path).map_err(naming(path))?;
        Ok(Box::new(move || directory.sync_all().map_err(naming(path))))
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let stats = statvfs(path)?;
        Ok(Space { total: stats.f_blocks * stats.f_frsize, free: stats.f_bavail * stats.f_frsize })
    }

    fn is_native(&self) -> bool {
        true
    }
}

impl DiskFile for File {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn write_uncached(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        // Kernels before 6.14, and some file systems, refuse the flag. A real failure happens again.
        let written = pwritev2(self, &[IoSlice::new(bytes)], offset, DONT_CACHE).unwrap_or(0);
        self.write_all_at(&bytes[written..], offset + written as u64)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn forget_cache(&self) -> io::Result<()> {
        Ok(fadvise(self, 0, None, Advice::DontNeed)?)
    }

    fn allocate(&self, offset: u64, len: u64) -> io::Result<()> {
        match retry_on_intr(|| fallocate(self, FallocateFlags::empty(), offset, len)) {
            Err(Errno::OPNOTSUPP) => self.set_len(self.size()?.max(offset + len)),
            result => Ok(result?),
        }
    }

    /// A sync of a block's first write must also record that the block is in use, so this makes all
    /// those first writes at once. A file system that never overwrites would only lose the reservation.
    fn expect_small_syncs(&self, offset: u64, len: usize) {
        if fstatfs(self).is_ok_and(|system| [EXT4_MAGIC, XFS_MAGIC].contains(&system.f_type)) {
            // A disk that fails this fails the writes that matter too.
            let _ = self.write_all_at(&vec![0; len], offset);
        }
    }

    fn punch(&self, offset: u64, len: u64) -> io::Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match retry_on_intr(|| fallocate(self, flags, offset, len)) {
            Err(Errno::OPNOTSUPP) => Err(io::ErrorKind::Unsupported.into()),
            result => Ok(result?),
        }
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn allocated(&self) -> io::Result<u64> {
        Ok(self.metadata()?.blocks() * 512)
    }

    fn try_lock(&self) -> io::Result<bool> {
        match File::try_lock(self) {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
