//! Turns the outcome of a request into its reply.

use fuser::{
    Errno, FileAttr, FileHandle, FopenFlags, ReplyAttr, ReplyCreate, ReplyEmpty, ReplyEntry,
    ReplyStatfs, ReplyWrite, ReplyXattr,
};
use ramet_store::{Space, metrics};

use super::adapter::{Adapter, BLOCK_BYTES};
use super::locking::{Locking, new_handle};
use super::terms::Lifetimes;
use crate::{Error, MAX_NAME_BYTES, Result};

/// There is no table of inodes to fill; this is about what the keys of a file take.
const BYTES_PER_INODE: u64 = 256;

/// Sends a result's error, or else answers with its value. Reply types share no trait for this.
macro_rules! answer {
    ($reply:ident, $result:expr, $value:pat => $answer:expr) => {
        match $result {
            Ok($value) => $answer,
            Err(error) => $reply.error(errno(&error)),
        }
    };
}
pub(super) use answer;

impl Adapter {
    /// How to answer for a file that has been made and opened with `flags`.
    pub fn opened(&self, flags: i32) -> impl FnOnce(ReplyCreate, Result<FileAttr>) + use<> {
        // A file that is only written is spared the cache, which splits each unaligned write in two.
        let is_direct = self.can_write_directly && flags & libc::O_ACCMODE == libc::O_WRONLY;
        let how = if is_direct { FopenFlags::FOPEN_DIRECT_IO } else { FopenFlags::empty() }
            | FopenFlags::FOPEN_KEEP_CACHE;
        let handle = if self.locking == Locking::Local { FileHandle(0) } else { new_handle() };
        let (Lifetimes { names, attributes }, generations) = (self.lifetimes, self.generations);
        move |reply, made| {
            answer!(reply, made, file => reply.created_with_ttls(&attributes, &names, &file, generations.of(file.ino), handle, how));
        }
    }

    pub fn entry(&self) -> impl FnOnce(ReplyEntry, Result<FileAttr>) + use<> {
        let (Lifetimes { names, attributes }, generations) = (self.lifetimes, self.generations);
        move |reply, found| answer!(reply, found, file => reply.entry_with_ttls(&attributes, &names, &file, generations.of(file.ino)))
    }

    pub fn described(&self) -> impl FnOnce(ReplyAttr, Result<FileAttr>) + use<> {
        let lifetime = self.lifetimes.attributes;
        move |reply, found| answer!(reply, found, file => reply.attr(&lifetime, &file))
    }
}

pub fn errno(error: &Error) -> Errno {
    if error.errno() == libc::EIO {
        metrics::MOUNT_FAILURES.add(1);
        tracing::error!(%error, "a request of a mount failed");
    }
    Errno::from_i32(error.errno())
}

pub fn done(reply: ReplyEmpty, result: Result<()>) {
    answer!(reply, result, () => reply.ok());
}

pub fn written(reply: ReplyWrite, result: Result<u64>) {
    answer!(reply, result, len => reply.written(u32::try_from(len).unwrap_or(u32::MAX)));
}

pub fn measured(reply: ReplyStatfs, result: Result<Space>) {
    answer!(reply, result, space => {
        let (total, free) = (space.total / u64::from(BLOCK_BYTES), space.free / u64::from(BLOCK_BYTES));
        let (inodes, free_inodes) = (space.total / BYTES_PER_INODE, space.free / BYTES_PER_INODE);
        let name_bytes = u32::try_from(MAX_NAME_BYTES).unwrap_or(u32::MAX);
        reply.statfs(total, free, free, inodes, free_inodes, BLOCK_BYTES, name_bytes, BLOCK_BYTES);
    });
}

/// A `room` of zero asks how large the value is.
pub fn sized(room: u32) -> impl FnOnce(ReplyXattr, Result<Vec<u8>>) {
    move |reply, result| {
        answer!(reply, result, value => match u32::try_from(value.len()) {
            Ok(len) if room == 0 => reply.size(len),
            Ok(len) if len <= room => reply.data(&value),
            _ => reply.error(Errno::ERANGE),
        })
    }
}
