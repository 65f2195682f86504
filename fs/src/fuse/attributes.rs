//! Inodes as the kernel sees them, and owners as the tree stores them.

use std::time::SystemTime;

use fuser::{FileAttr, FileType, Generation, INodeNo, Owner};

use super::adapter::BLOCK_BYTES;
use crate::view::{NodeId, halves};
use crate::{Error, Inode, Kind, NewInode, Result, VIEWER};

/// Programs size their buffers by this, and each write that they save is a round trip saved.
const PREFERRED_IO_BYTES: u32 = 128 << 10;
const DIRECTORY_BYTES: u64 = 4096;

/// Who [`VIEWER`] is in one view.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub uid: u32,
    pub gid: u32,
    /// Whether what root makes is the viewer's too, as in a guest.
    pub with_root: bool,
}

/// Keeps a file handle of an earlier mount from opening another file. Only the ids of space 0 mean the same in each.
#[derive(Clone, Copy, Default)]
pub(super) struct Generations(pub u32);

impl Generations {
    pub fn of(self, node: INodeNo) -> Generation {
        Generation(if halves(node.0).0 == 0 { 0 } else { self.0.into() })
    }
}

fn swap(id: u32, from: u32, to: u32) -> u32 {
    if id == from { to } else { id }
}

impl Identity {
    pub fn stored_uid(self, uid: u32) -> u32 {
        if uid == 0 && self.with_root { VIEWER } else { swap(uid, self.uid, VIEWER) }
    }

    pub fn stored_gid(self, gid: u32) -> u32 {
        if gid == 0 && self.with_root { VIEWER } else { swap(gid, self.gid, VIEWER) }
    }

    /// `mode` holds the type, and has been through the umask.
    pub fn new_inode(self, mode: u32, device: u32, owner: Owner) -> Result<NewInode> {
        let kind = Kind::from_mode(mode).ok_or(Error::Invalid("an unknown type of file"))?;
        let (uid, gid) = (self.stored_uid(owner.uid), self.stored_gid(owner.gid));
        Ok(NewInode { kind, mode: permissions(mode), uid, gid, device, implicit: false })
    }

    pub fn attributes(self, id: NodeId, inode: &Inode) -> FileAttr {
        FileAttr {
            size: if inode.is_directory() { DIRECTORY_BYTES } else { inode.size },
            blocks: inode.allocated.div_ceil(BLOCK_BYTES.into()) * u64::from(BLOCK_BYTES / 512),
            atime: inode.atime.into(),
            mtime: inode.mtime.into(),
            ctime: inode.ctime.into(),
            kind: file_type(inode.kind),
            perm: inode.mode,
            nlink: inode.links,
            uid: swap(inode.uid, VIEWER, self.uid),
            gid: swap(inode.gid, VIEWER, self.gid),
            rdev: inode.device,
            ..self.listing(id)
        }
    }

    /// A directory of volumes or of refs. With id 0, "no such file" or "attributes not given".
    pub fn listing(self, id: NodeId) -> FileAttr {
        let time = SystemTime::UNIX_EPOCH;
        FileAttr {
            ino: INodeNo(id.0),
            size: DIRECTORY_BYTES,
            blocks: 0,
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: FileType::Directory,
            perm: 0o555,
            // One link says that the number of directories inside is not known.
            nlink: 1,
            uid: self.uid,
            gid: self.gid,
            rdev: 0,
            blksize: PREFERRED_IO_BYTES,
            flags: 0,
        }
    }
}

pub(super) fn permissions(mode: u32) -> u16 {
    u16::try_from(mode & 0o7777).unwrap_or(0)
}

fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::File => FileType::RegularFile,
        Kind::Directory => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::Fifo => FileType::NamedPipe,
        Kind::Socket => FileType::Socket,
        Kind::CharDevice => FileType::CharDevice,
        Kind::BlockDevice => FileType::BlockDevice,
    }
}
