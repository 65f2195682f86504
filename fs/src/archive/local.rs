//! What packing and unpacking need of the host's files, and the standard library lacks.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ramet_store::Timestamp;
use rustix::fs::{AtFlags, CWD, SeekFrom, Timespec, Timestamps, seek, utimensat};
use rustix::io::Errno;

/// Sets the times of a file, or of a symbolic link itself.
pub fn set_time(at: &Path, time: Timestamp) -> io::Result<()> {
    let time = Timespec { tv_sec: time.seconds, tv_nsec: time.nanos.into() };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(utimensat(CWD, at, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Whether a regular file takes less space than its size.
pub fn may_have_holes(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.blocks() * 512 < metadata.len()
}

/// What is not a hole in the first `size` bytes of `file`. It moves the file's position.
pub fn data_ranges(file: &File, size: u64) -> io::Result<Vec<Range<u64>>> {
    let mut ranges = Vec::new();
    let mut end = 0;
    while end < size {
        let start = match seek(file, SeekFrom::Data(end)) {
            Ok(start) if start < size => start,
            Ok(_) | Err(Errno::NXIO) => break,
            Err(errno) => return Err(errno.into()),
        };
        end = seek(file, SeekFrom::Hole(start))?.clamp(start + 1, size);
        ranges.push(start..end);
    }
    Ok(ranges)
}
