//! The FUSE protocol: takes each request apart, and hands it to its work.
//!
//! A round trip costs more than almost any request's work, so the kernel is told to cache all that
//! it can and, unless it [shares locks](super::Locking), never to report an open, a flush or a close.
//! The view's notices keep it right.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use fuser::{
    BsdFileFlags, CopyFileRangeFlags, Errno, FileAttr, FileHandle, Filesystem, FopenFlags, Forget,
    INodeNo, InitFlags, KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr,
    ReplyCreate, ReplyData, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyLock, ReplyLseek,
    ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr, Request, RequestId, TimeOrNow, WriteFlags,
};
use ramet_store::{Intent, MAX_EXTENT_BYTES, timer};

use super::adapter::Adapter;
use super::attributes::permissions;
use super::call::Call;
use super::locking::{Locking, new_handle, wanted};
use super::replies::{answer, done, errno, measured, sized, written};
use super::terms::{Lifetimes, agree};
use super::turns::QUICK_BYTES;
use crate::view::{Lock, Mode, NodeId};
use crate::{Error, Result, SetInode, Tree};

/// Begins a request about a node.
macro_rules! begin {
    ($adapter:ident, $request:ident, $node:expr, $name:literal) => {
        begin!($adapter, $request, $node, $name, slow: false)
    };
    ($adapter:ident, $request:ident, $node:expr, $name:literal, slow: $is_slow:expr) => {
        Call {
            adapter: $adapter,
            request: $request,
            node: $node,
            heeds_any_signal: false,
            turn: $adapter.turns.take($request.pid(), $is_slow),
            timer: timer!("mount", $name),
        }
    };
}

impl Adapter {
    /// Programs bound their wait for a lock with a timer's signal.
    fn lock(
        &self,
        request: &Request,
        node: INodeNo,
        wanted: Option<Lock>,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        let call = Call { heeds_any_signal: true, ..begin!(self, request, node, "lock") };
        call.serve(reply, [], move |this, []| this.set_lock(id(node), wanted, waits), done);
    }

    /// A forget takes no answer.
    fn forget_all(&self, request: &Request, mut nodes: Vec<(NodeId, u64)>) {
        let mut unheld = None;
        let work = move |this: &Self, []: [&[u8]; 0]| this.let_go(&mut nodes, &mut unheld);
        begin!(self, request, INodeNo(0), "forget").serve((), [], work, |(), _| ());
    }
}

fn id(node: INodeNo) -> NodeId {
    NodeId(node.0)
}

impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let max_write = u32::try_from(MAX_EXTENT_BYTES).unwrap_or(u32::MAX);
        self.terms.get_or_init(|| agree(config, self.locking, max_write, self.is_own_kernel));
        self.can_write_directly =
            config.capabilities().contains(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP);
        Ok(())
    }

    fn destroy(&self) {
        self.parked.close();
        self.view.close(&self.workspaces.reserves_locks);
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        self.parked.interrupt(request)
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        // Node 0 says "no such name" in a way that the kernel may cache.
        let absent = self.identity.listing(NodeId(0));
        begin!(self, request, parent, "lookup").serve(
            reply,
            [name.as_bytes()],
            move |this, [name]| Ok(this.find(id(parent), name)?.unwrap_or(absent)),
            self.entry(),
        );
    }

    fn forget(&self, request: &Request, node: INodeNo, count: u64) {
        self.forget_all(request, vec![(id(node), count)]);
    }

    fn batch_forget(&self, request: &Request, nodes: &[Forget]) {
        self.forget_all(
            request,
            nodes.iter().map(|node| (id(node.ino()), node.nlookup())).collect(),
        );
    }

    fn getattr(&self, request: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        begin!(self, request, node, "getattr").serve(
            reply,
            [],
            move |this, []| this.attributes(id(node)),
            self.described(),
        );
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
        begin!(self, request, node, "setattr").serve(
            reply,
            [],
            move |this, []| this.set_attributes(id(node), size, &set, drop_setuid),
            self.described(),
        );
    }

    fn readlink(&self, request: &Request, node: INodeNo, reply: ReplyData) {
        begin!(self, request, node, "readlink").serve(
            reply,
            [],
            move |this, []| this.inspect(id(node), Tree::read_link),
            |reply, read| answer!(reply, read, target => reply.data(&target)),
        );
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
        begin!(self, request, parent, "mknod").serve(
            reply,
            [name.as_bytes()],
            move |this, [name]| {
                this.make_named(id(parent), name, this.identity.new_inode(mode, device, owner))
            },
            self.entry(),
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
        begin!(self, request, parent, "symlink").serve(
            reply,
            [name.as_bytes(), target.as_os_str().as_bytes()],
            move |this, [name, target]| {
                let new = this.identity.new_inode(libc::S_IFLNK, 0, owner)?;
                this.make(id(parent), |edit, parent| edit.symlink(parent.ino, name, target, new))
            },
            self.entry(),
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
        begin!(self, request, parent, "create").serve(
            reply,
            [name.as_bytes()],
            move |this, [name]| {
                let new = this.identity.new_inode(libc::S_IFREG | mode & 0o7777, 0, owner);
                this.create_file(id(parent), name, new, flags)
            },
            self.opened(flags),
        );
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
        begin!(self, request, parent, "tmpfile").serve(
            reply,
            [],
            move |this, []| {
                let new = this.identity.new_inode(libc::S_IFREG | mode & 0o7777, 0, owner)?;
                let made = this.make(id(parent), |edit, parent| {
                    edit.create_nameless(new.inside(&edit.tree().inode(parent.ino)?))
                });
                // The kernel takes one link off the file that it is given.
                made.map(|attributes| FileAttr { nlink: 1, ..attributes })
            },
            self.opened(flags),
        );
    }

    fn link(
        &self,
        request: &Request,
        node: INodeNo,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        begin!(self, request, parent, "link").serve(
            reply,
            [name.as_bytes()],
            move |this, [name]| this.make_link(id(node), id(parent), name),
            self.entry(),
        );
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        begin!(self, request, parent, "unlink").serve(
            reply,
            [name.as_bytes()],
            move |this, [name]| {
                this.edit(id(parent), Intent::Free, |edit, parent| edit.unlink(parent.ino, name))
            },
            done,
        );
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        begin!(self, request, parent, "rmdir").serve(
            reply,
            [name.as_bytes()],
            move |this, [name]| {
                this.edit(id(parent), Intent::Free, |edit, parent| {
                    edit.remove_dir(parent.ino, name)
                })
            },
            done,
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
        whiteout: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        begin!(self, request, to, "rename").serve(
            reply,
            [name.as_bytes(), new_name.as_bytes()],
            move |this, [name, new_name]| {
                this.move_name(id(from), name, id(to), new_name, flags, whiteout)
            },
            done,
        );
    }

    fn open(&self, request: &Request, node: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        if self.locking == Locking::Local {
            return reply.error(Errno::ENOSYS);
        }
        begin!(self, request, node, "open").serve(
            reply,
            [],
            move |this, []| this.await_notices().and_then(|()| this.view.node(id(node))?.check()),
            |reply, checked| answer!(reply, checked, () => reply.opened(new_handle(), FopenFlags::FOPEN_KEEP_CACHE)),
        );
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        // A kernel that need not ask caches the listing.
        if self.lifetimes.names.is_zero() {
            reply.opened(FileHandle(0), FopenFlags::empty())
        } else {
            reply.error(Errno::ENOSYS)
        }
    }

    fn flush(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        if self.locking == Locking::Local {
            return reply.error(Errno::ENOSYS);
        }
        let work = move |this: &Self, []: [&[u8]; 0]| {
            this.free_locks(id(node), |lock| !lock.is_flock && lock.owner == owner.0)
        };
        begin!(self, request, node, "flush").serve(reply, [], work, done);
    }

    fn release(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        if self.locking == Locking::Local {
            return reply.ok();
        }
        let work = move |this: &Self, []: [&[u8]; 0]| {
            this.free_locks(id(node), |lock| lock.handle == handle.0)
        };
        begin!(self, request, node, "release").serve(reply, [], work, done);
    }

    fn getlk(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        first: u64,
        last: u64,
        kind: i32,
        pid: u32,
        reply: ReplyLock,
    ) {
        begin!(self, request, node, "getlk").serve(
            reply,
            [],
            move |this, []| this.lock_against(id(node), wanted(handle, owner, Some((first, last)), kind, pid)),
            |reply, found| {
                answer!(reply, found, held => match held {
                    Some(Lock { first, last, mode: Mode::Shared, pid, .. }) => reply.locked(first, last, libc::F_RDLCK, pid),
                    Some(Lock { first, last, pid, .. }) => reply.locked(first, last, libc::F_WRLCK, pid),
                    None => reply.locked(0, 0, libc::F_UNLCK, 0),
                })
            },
        );
    }

    fn setlk(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        first: u64,
        last: u64,
        kind: i32,
        pid: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        self.lock(
            request,
            node,
            wanted(handle, owner, Some((first, last)), kind, pid),
            waits,
            reply,
        );
    }

    fn flock(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        kind: i32,
        pid: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        self.lock(request, node, wanted(handle, owner, None, kind, pid), waits, reply);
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
        thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::default());
        let len = len as usize;
        begin!(self, request, node, "read", slow: len > QUICK_BYTES).serve(reply, [], move |this, []| {
            if len > MAX_EXTENT_BYTES {
                return Err(Error::Invalid("too long a read"));
            }
            BUFFER.with_borrow_mut(|buffer| {
                buffer.resize(buffer.len().max(len), 0);
                this.inspect(id(node), |tree, ino| tree.read_into(ino, offset, &mut buffer[..len]))
            })
        }, |reply, read| answer!(reply, read, len => BUFFER.with_borrow(|buffer| reply.data(&buffer[..len]))));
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
        // No fsync follows a write that goes around the kernel's cache. `O_SYNC` has this bit too.
        let (syncs, mut is_written) = (flags.0 & libc::O_DSYNC != 0, false);
        begin!(self, request, node, "write", slow: data.len() > QUICK_BYTES || syncs).serve(
            reply,
            [data],
            move |this, [data]| {
                if !is_written {
                    this.write_data(id(node), offset, data, how, flags.0)?;
                    is_written = true;
                }
                if syncs { this.sync_written(id(node)) } else { Ok(()) }.map(|()| data.len() as u64)
            },
            written,
        );
    }

    fn fsync(&self, request: &Request, node: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        begin!(self, request, node, "fsync", slow: true).serve(
            reply,
            [],
            move |this, []| this.sync(id(node)),
            done,
        );
    }

    fn fsyncdir(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        _: bool,
        reply: ReplyEmpty,
    ) {
        begin!(self, request, node, "fsyncdir", slow: true).serve(
            reply,
            [],
            move |this, []| this.sync(id(node)),
            done,
        );
    }

    fn readdirplus(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        cookie: u64,
        reply: ReplyDirectoryPlus,
    ) {
        begin!(self, request, node, "readdirplus").fill(
            reply,
            [],
            move |this, reply, []| {
                this.list(id(node), cookie, &mut |node, cookie, name, attributes| {
                    let name = OsStr::from_bytes(name);
                    let Lifetimes { names, attributes: lifetime } = &this.lifetimes;
                    reply.add_with_ttls(
                        INodeNo(node.0),
                        cookie,
                        name,
                        lifetime,
                        names,
                        attributes,
                        this.generations.of(INodeNo(node.0)),
                    )
                })
            },
            |reply, listed| answer!(reply, listed, () => reply.ok()),
        );
    }

    fn statfs(&self, request: &Request, node: INodeNo, reply: ReplyStatfs) {
        begin!(self, request, node, "statfs").serve(
            reply,
            [],
            move |this, []| this.space(id(node)),
            measured,
        );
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
        begin!(self, request, node, "setxattr").serve(
            reply,
            [name.as_bytes(), value],
            move |this, [name, value]| this.put_xattr(id(node), name, value, flags),
            done,
        );
    }

    fn getxattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        room: u32,
        reply: ReplyXattr,
    ) {
        begin!(self, request, node, "getxattr").serve(
            reply,
            [name.as_bytes()],
            move |this, [name]| this.xattr(id(node), name),
            sized(room),
        );
    }

    fn listxattr(&self, request: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        begin!(self, request, node, "listxattr").serve(
            reply,
            [],
            move |this, []| this.xattr_names(id(node)),
            sized(room),
        );
    }

    fn removexattr(&self, request: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        begin!(self, request, node, "removexattr").serve(
            reply,
            [name.as_bytes()],
            move |this, [name]| {
                this.edit(id(node), Intent::Free, |edit, node| edit.remove_xattr(node.ino, name))
            },
            done,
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
        begin!(self, request, node, "fallocate").serve(
            reply,
            [],
            move |this, []| this.allocate(id(node), offset, len, mode),
            done,
        );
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
        begin!(self, request, node, "lseek").serve(
            reply,
            [],
            move |this, []| this.seek(id(node), offset, whence),
            |reply, sought| {
                answer!(reply, sought, found => match found {
                    Some(offset) => reply.offset(offset.cast_signed()),
                    None => reply.error(Errno::ENXIO),
                })
            },
        );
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
        begin!(self, request, to, "copy_file_range", slow: true).serve(
            reply,
            [],
            move |this, []| this.copy(id(from), from_offset, id(to), to_offset, len),
            written,
        );
    }
}
