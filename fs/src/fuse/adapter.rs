//! The FUSE protocol: takes each request apart, and puts its answer together.
//!
//! A round trip costs more than almost any request's work, so the kernel is told to cache all that
//! it can and never to report an open, a flush or a close. The view's notices keep it right.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::{
    BsdFileFlags, CopyFileRangeFlags, Errno, FileAttr, FileHandle, Filesystem, FopenFlags, Forget,
    Generation, INodeNo, InitFlags, KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags,
    ReplyAttr, ReplyCreate, ReplyData, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyLseek,
    ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr, Request, TimeOrNow, WriteFlags,
};
use ramet_store::{Intent, MAX_EXTENT_BYTES, metrics, timed};

use super::attributes::{Identity, permissions};
use super::turns::{QUICK_BYTES, Turns};
use crate::view::{Node, NodeId, View};
use crate::{Edit, Error, Ino, MAX_NAME_BYTES, Result, SetInode, Tree, Workspaces};

const TTL: Duration = Duration::from_secs(24 * 60 * 60);
const BLOCK_BYTES: u32 = 4096;
/// There is no table of inodes to fill; this is about what the keys of a file take.
const BYTES_PER_INODE: u64 = 256;

/// Asked for one by one, since a kernel that lacks one should still give the others.
const CAPABILITIES: [InitFlags; 8] = [
    InitFlags::FUSE_DO_READDIRPLUS,
    InitFlags::FUSE_NO_OPEN_SUPPORT,
    InitFlags::FUSE_NO_OPENDIR_SUPPORT,
    InitFlags::FUSE_PARALLEL_DIROPS,
    InitFlags::FUSE_CACHE_SYMLINKS,
    InitFlags::FUSE_HANDLE_KILLPRIV_V2,
    InitFlags::FUSE_ASYNC_DIO,
    InitFlags::FUSE_HAS_EXPIRE_ONLY,
];

/// Sends a result's error, or else answers with its value. Reply types share no trait for this.
macro_rules! answer {
    ($reply:ident, $result:expr, $value:pat => $answer:expr) => {
        match $result {
            Ok($value) => $answer,
            Err(error) => $reply.error(errno(&error)),
        }
    };
}

/// Begins a request, which lasts to the end of the enclosing block.
macro_rules! begin {
    ($adapter:ident, $request:ident, $name:literal) => {
        begin!($adapter, $request, $name, slow: false)
    };
    ($adapter:ident, $request:ident, $name:literal, slow: $is_slow:expr) => {
        let _turn = $adapter.turns.take($request.pid(), $is_slow);
        timed!("mount", $name);
    };
}

pub(super) struct Adapter {
    pub workspaces: Arc<Workspaces>,
    pub view: Arc<View>,
    pub turns: Arc<Turns>,
    pub identity: Identity,
    /// Checked here too, since a guest's mount options are the guest's own affair.
    pub read_only: bool,
    /// Whether this kernel keeps its cache right when a write goes around it.
    pub can_write_directly: bool,
}

impl Adapter {
    pub fn inspect<T>(&self, id: NodeId, read: impl FnOnce(&Tree, Ino) -> Result<T>) -> Result<T> {
        let node = self.view.node(id)?;
        read(&node.tree()?, node.ino)
    }

    pub fn edit<T>(
        &self,
        id: NodeId,
        intent: Intent,
        change: impl FnOnce(&mut Edit, &Node) -> Result<T>,
    ) -> Result<T> {
        let node = self.view.node(id)?;
        if self.read_only {
            return Err(ramet_store::Error::ReadOnly(node.files.reference().label()).into());
        }
        node.files.edit_with(intent, |edit| node.check().and_then(|()| change(edit, &node)))
    }

    fn opened(&self, reply: ReplyCreate, made: Result<FileAttr>, flags: i32) {
        // A file that is only written is spared the cache, which splits each unaligned write in two.
        let is_direct = self.can_write_directly && flags & libc::O_ACCMODE == libc::O_WRONLY;
        let how = if is_direct { FopenFlags::FOPEN_DIRECT_IO } else { FopenFlags::empty() }
            | FopenFlags::FOPEN_KEEP_CACHE;
        answer!(reply, made, attributes => reply.created(&TTL, &attributes, Generation(0), FileHandle(0), how));
    }
}

fn errno(error: &Error) -> Errno {
    if error.errno() == libc::EIO {
        metrics::MOUNT_FAILURES.add(1);
        tracing::error!(%error, "a request of a mount failed");
    }
    Errno::from_i32(error.errno())
}

fn id(node: INodeNo) -> NodeId {
    NodeId(node.0)
}

fn entry(reply: ReplyEntry, result: Result<FileAttr>) {
    answer!(reply, result, attributes => reply.entry(&TTL, &attributes, Generation(0)));
}

fn done(reply: ReplyEmpty, result: Result<()>) {
    answer!(reply, result, () => reply.ok());
}

fn written(reply: ReplyWrite, result: Result<u64>) {
    answer!(reply, result, len => reply.written(u32::try_from(len).unwrap_or(u32::MAX)));
}

/// A `room` of zero asks how large the value is.
fn sized(reply: ReplyXattr, room: u32, result: Result<Vec<u8>>) {
    answer!(reply, result, value => match u32::try_from(value.len()) {
        Ok(len) if room == 0 => reply.size(len),
        Ok(len) if len <= room => reply.data(&value),
        _ => reply.error(Errno::ERANGE),
    });
}

impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        for capability in CAPABILITIES {
            let _ = config.add_capabilities(capability);
        }
        self.can_write_directly =
            config.capabilities().contains(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP);
        let _ = config.set_max_write(u32::try_from(MAX_EXTENT_BYTES).unwrap_or(u32::MAX));
        let _ = config.set_max_background(64);
        Ok(())
    }

    fn destroy(&self) {
        self.view.close();
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        begin!(self, request, "lookup");
        // Node 0 says "no such name" in a way that the kernel may cache.
        let found = self.find(id(parent), name.as_bytes());
        entry(reply, found.map(|found| found.unwrap_or_else(|| self.identity.listing(NodeId(0)))));
    }

    fn forget(&self, request: &Request, node: INodeNo, count: u64) {
        begin!(self, request, "forget");
        self.view.forget(id(node), count);
    }

    fn batch_forget(&self, request: &Request, nodes: &[Forget]) {
        begin!(self, request, "forget");
        nodes.iter().for_each(|node| self.view.forget(id(node.ino()), node.nlookup()));
    }

    fn getattr(&self, request: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        begin!(self, request, "getattr");
        answer!(reply, self.attributes(id(node)), attributes => reply.attr(&TTL, &attributes));
    }

    fn setattr(
        &self,
        request: &Request,
        node: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _ctime: Option<SystemTime>,
        _: Option<FileHandle>,
        _crtime: Option<SystemTime>,
        _chgtime: Option<SystemTime>,
        _bkuptime: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        drop_setuid: bool,
        reply: ReplyAttr,
    ) {
        begin!(self, request, "setattr");
        let now = self.workspaces.store().now();
        let time = |time| if let TimeOrNow::SpecificTime(time) = time { time.into() } else { now };
        let set = SetInode {
            mode: mode.map(permissions),
            uid: uid.map(|uid| self.identity.stored_uid(uid)),
            gid: gid.map(|gid| self.identity.stored_gid(gid)),
            atime: atime.map(time),
            mtime: mtime.map(time),
            implicit: None,
        };
        answer!(reply, self.set_attributes(id(node), size, &set, drop_setuid), attributes => reply.attr(&TTL, &attributes));
    }

    fn readlink(&self, request: &Request, node: INodeNo, reply: ReplyData) {
        begin!(self, request, "readlink");
        answer!(reply, self.inspect(id(node), Tree::read_link), target => reply.data(&target));
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _umask: u32,
        device: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        begin!(self, request, "mknod");
        entry(
            reply,
            self.make_named(
                id(parent),
                name.as_bytes(),
                self.identity.new_inode(mode, device, owner),
            ),
        );
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.mknod(request, parent, name, libc::S_IFDIR | mode & 0o7777, umask, 0, owner, reply);
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        begin!(self, request, "symlink");
        let (new, target) =
            (self.identity.new_inode(libc::S_IFLNK, 0, owner), target.as_os_str().as_bytes());
        entry(
            reply,
            self.make(id(parent), |edit, parent| {
                edit.symlink(parent.ino, name.as_bytes(), target, new?)
            }),
        );
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _umask: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        begin!(self, request, "create");
        let new = self.identity.new_inode(libc::S_IFREG | mode & 0o7777, 0, owner);
        self.opened(reply, self.create_file(id(parent), name.as_bytes(), new, flags), flags);
    }

    fn tmpfile(
        &self,
        request: &Request,
        parent: INodeNo,
        mode: u32,
        _umask: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        begin!(self, request, "tmpfile");
        let made = self.make(id(parent), |edit, parent| {
            let new = self.identity.new_inode(libc::S_IFREG | mode & 0o7777, 0, owner)?;
            edit.create_nameless(new.inside(&edit.tree().inode(parent.ino)?))
        });
        // The kernel takes one link off the file that it is given.
        self.opened(reply, made.map(|attributes| FileAttr { nlink: 1, ..attributes }), flags);
    }

    fn link(
        &self,
        request: &Request,
        node: INodeNo,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        begin!(self, request, "link");
        entry(reply, self.make_link(id(node), id(parent), name.as_bytes()));
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        begin!(self, request, "unlink");
        done(
            reply,
            self.edit(id(parent), Intent::Free, |edit, parent| {
                edit.unlink(parent.ino, name.as_bytes())
            }),
        );
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        begin!(self, request, "rmdir");
        done(
            reply,
            self.edit(id(parent), Intent::Free, |edit, parent| {
                edit.remove_dir(parent.ino, name.as_bytes())
            }),
        );
    }

    fn rename(
        &self,
        request: &Request,
        from: INodeNo,
        name: &OsStr,
        to: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        begin!(self, request, "rename");
        done(reply, self.move_name(id(from), name.as_bytes(), id(to), new_name.as_bytes(), flags));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn flush(&self, _: &Request, _: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        reply.error(Errno::ENOSYS);
    }

    fn read(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        len: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        begin!(self, request, "read", slow: len as usize > QUICK_BYTES);
        thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_EXTENT_BYTES]));
        BUFFER.with_borrow_mut(|buffer| {
            let read = self.inspect(id(node), |tree, ino| {
                tree.read_into(
                    ino,
                    offset,
                    buffer.get_mut(..len as usize).ok_or(Error::Invalid("too long a read"))?,
                )
            });
            answer!(reply, read, len => reply.data(&buffer[..len]));
        });
    }

    fn write(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        begin!(self, request, "write", slow: data.len() > QUICK_BYTES || flags.0 & libc::O_DSYNC != 0);
        written(
            reply,
            self.write_data(id(node), offset, data, how, flags.0).map(|()| data.len() as u64),
        );
    }

    fn fsync(&self, request: &Request, node: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        begin!(self, request, "fsync", slow: true);
        done(reply, self.sync(id(node)));
    }

    fn fsyncdir(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        _: bool,
        reply: ReplyEmpty,
    ) {
        begin!(self, request, "fsyncdir", slow: true);
        done(reply, self.sync(id(node)));
    }

    fn readdirplus(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        cookie: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        begin!(self, request, "readdirplus");
        let listed = self.list(id(node), cookie, &mut |node, cookie, name, attributes| {
            reply.add(
                INodeNo(node.0),
                cookie,
                OsStr::from_bytes(name),
                &TTL,
                attributes,
                Generation(0),
            )
        });
        answer!(reply, listed, () => reply.ok());
    }

    fn statfs(&self, request: &Request, node: INodeNo, reply: ReplyStatfs) {
        begin!(self, request, "statfs");
        answer!(reply, self.space(id(node)), space => {
            let (total, free) = (space.total / u64::from(BLOCK_BYTES), space.free / u64::from(BLOCK_BYTES));
            let (inodes, free_inodes) = (space.total / BYTES_PER_INODE, space.free / BYTES_PER_INODE);
            let name_bytes = u32::try_from(MAX_NAME_BYTES).unwrap_or(u32::MAX);
            reply.statfs(total, free, free, inodes, free_inodes, BLOCK_BYTES, name_bytes, BLOCK_BYTES);
        });
    }

    fn setxattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        begin!(self, request, "setxattr");
        done(reply, self.put_xattr(id(node), name.as_bytes(), value, flags));
    }

    fn getxattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        room: u32,
        reply: ReplyXattr,
    ) {
        begin!(self, request, "getxattr");
        sized(reply, room, self.xattr(id(node), name.as_bytes()));
    }

    fn listxattr(&self, request: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        begin!(self, request, "listxattr");
        sized(reply, room, self.xattr_names(id(node)));
    }

    fn removexattr(&self, request: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        begin!(self, request, "removexattr");
        done(
            reply,
            self.edit(id(node), Intent::Free, |edit, node| {
                edit.remove_xattr(node.ino, name.as_bytes())
            }),
        );
    }

    fn fallocate(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        len: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        begin!(self, request, "fallocate");
        done(reply, self.allocate(id(node), offset, len, mode));
    }

    fn lseek(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        begin!(self, request, "lseek");
        answer!(reply, self.seek(id(node), offset, whence), found => match found {
            Some(offset) => reply.offset(offset.cast_signed()),
            None => reply.error(Errno::ENXIO),
        });
    }

    fn copy_file_range(
        &self,
        request: &Request,
        from: INodeNo,
        _: FileHandle,
        from_offset: u64,
        to: INodeNo,
        _: FileHandle,
        to_offset: u64,
        len: u64,
        _: CopyFileRangeFlags,
        reply: ReplyWrite,
    ) {
        begin!(self, request, "copy_file_range", slow: true);
        written(reply, self.copy(id(from), from_offset, id(to), to_offset, len));
    }
}
