//! The private mount on which hypervisors find their files. It has its own workers, so that a guest's
//! disk never waits for a user's mount. They never wait for a bucket either.
//!
//! Each running machine has one folder:
//! - `disk` bypasses the page cache: the guest has its own, and a checkpoint must hold every completed write.
//! - `memory` is a frozen version, and refuses writes. Equal versions are one inode, so siblings share one page cache.
//! - `next-memory` stores the pages that differ from the branch's.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use fuser::{
    BackgroundSession, BsdFileFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags,
    Generation, INodeNo, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty,
    ReplyEntry, ReplyOpen, ReplyWrite, Request, SessionACL, TimeOrNow, WriteFlags,
};
use parking_lot::{Mutex, RwLock};
use ramet_fs::{Ino, Tree};
use ramet_store::waiting::without_waiting;

use super::disk::{Disk, outwait, passes};
use super::parts::store_pages;
use crate::error::Doing;
use crate::{Error, Result};

const WORKERS: usize = 4;
/// A number never comes to mean something else.
const TTL: Duration = Duration::from_secs(3600);

pub struct Backing {
    path: PathBuf,
    nodes: Nodes,
    next_number: AtomicU64,
    _session: BackgroundSession,
}

#[derive(Clone, Default)]
struct Nodes(Arc<RwLock<HashMap<u64, Weak<Node>>>>);

struct Node {
    number: u64,
    size: u64,
    content: Content,
}

enum Content {
    Folder(Vec<(&'static str, Arc<Node>)>),
    Disk(Arc<Disk>),
    /// With the disks of the machines that map it, which say whether they still wait for a page.
    Memory(Tree, Ino, Mutex<Vec<Weak<Disk>>>),
    NextMemory(Arc<Disk>, Ino),
}

/// One machine's folder. Its files stop answering when it is dropped.
pub struct Folder {
    node: Arc<Node>,
    backing: Arc<Backing>,
}

impl Folder {
    /// Unique in this daemon.
    pub fn name(&self) -> String {
        self.node.number.to_string()
    }

    pub fn path(&self) -> PathBuf {
        self.backing.path.join(self.name())
    }
}

impl Backing {
    pub fn mount(path: PathBuf) -> Result<Arc<Self>> {
        ramet_fs::fuse::check()?;
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)
            .doing(format_args!("make {}", path.display()))?;
        let mut config = fuser::Config::default();
        config.mount_options = vec![fuser::MountOption::FSName("ramet-machines".into())];
        // A jailed hypervisor is another user. The directory above keeps everybody else out.
        config.acl =
            if rustix::process::geteuid().is_root() { SessionACL::All } else { SessionACL::Owner };
        config.n_threads = Some(WORKERS);
        let nodes = Nodes::default();
        let session =
            fuser::spawn_mount(nodes.clone(), &path, &config).doing("mount the machines' files")?;
        Ok(Arc::new(Self { path, nodes, next_number: AtomicU64::new(2), _session: session }))
    }

    /// Offers a machine's files. Its memory is to be `memory_bytes` long at its next save.
    pub fn offer(
        self: &Arc<Self>,
        disk: &Arc<Disk>,
        memory: Ino,
        memory_bytes: u64,
    ) -> Result<Folder> {
        let files = disk.files();
        let disk_bytes = files.tree()?.inode(disk.ino())?.size;
        let tree = files.tree_of_only(memory)?;
        let frozen = tree.inode(memory)?;
        let hash =
            blake3::hash(&[&files.volume().id().0.to_le_bytes()[..], &frozen.version.0].concat());
        let version =
            u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index])) | 1 << 63;

        let mut nodes = self.nodes.0.write();
        nodes.retain(|_, node| node.strong_count() > 0);
        let mut add = |number: Option<u64>, size, content| {
            let number = number.unwrap_or_else(|| self.next_number.fetch_add(1, Ordering::Relaxed));
            let node = nodes
                .get(&number)
                .and_then(Weak::upgrade)
                .unwrap_or_else(|| Arc::new(Node { number, size, content }));
            nodes.insert(number, Arc::downgrade(&node));
            node
        };
        let frozen =
            add(Some(version), frozen.size, Content::Memory(tree, memory, Mutex::default()));
        if let Content::Memory(.., users) = &frozen.content {
            let mut users = users.lock();
            users.retain(|user| user.strong_count() > 0);
            users.push(Arc::downgrade(disk));
        }
        let entries = vec![
            ("disk", add(None, disk_bytes, Content::Disk(disk.clone()))),
            ("memory", frozen),
            ("next-memory", add(None, memory_bytes, Content::NextMemory(disk.clone(), memory))),
        ];
        Ok(Folder { node: add(None, 0, Content::Folder(entries)), backing: self.clone() })
    }
}

impl Nodes {
    fn get(&self, number: INodeNo) -> Result<Arc<Node>, Errno> {
        if number == INodeNo::ROOT {
            return Ok(Arc::new(Node {
                number: number.0,
                size: 0,
                content: Content::Folder(Vec::new()),
            }));
        }
        self.0.read().get(&number.0).and_then(Weak::upgrade).ok_or(Errno::ESTALE)
    }

    fn find(&self, parent: INodeNo, name: &OsStr) -> Option<Arc<Node>> {
        if parent == INodeNo::ROOT {
            return self.get(INodeNo(name.to_str()?.parse().ok()?)).ok();
        }
        let Content::Folder(entries) = &self.get(parent).ok()?.content else { return None };
        entries.iter().find(|entry| entry.0 == name).map(|entry| entry.1.clone())
    }
}

impl Node {
    fn attributes(&self) -> FileAttr {
        let (kind, perm) = match self.content {
            Content::Folder(_) => (FileType::Directory, 0o555),
            _ => (FileType::RegularFile, 0o666),
        };
        let time = SystemTime::UNIX_EPOCH;
        FileAttr {
            ino: INodeNo(self.number),
            size: self.size,
            blocks: self.size / 512,
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind,
            perm,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        }
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        match &self.content {
            Content::Disk(disk) => disk.read(offset, length),
            Content::Memory(tree, ino, _) => Ok(tree.read(*ino, offset, length)?),
            _ => Err(ramet_fs::Error::NotPermitted.into()),
        }
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        match &self.content {
            _ if offset.saturating_add(bytes.len() as u64) > self.size => {
                Err(ramet_fs::Error::TooLarge.into())
            }
            Content::Disk(disk) => disk.write(offset, bytes),
            Content::NextMemory(disk, ino) => Ok(store_pages(disk.files(), *ino, offset, bytes)?),
            _ => Err(ramet_fs::Error::NotPermitted.into()),
        }
    }

    /// Of the machines that use it, the one that has most reason to wait. A failed read of memory kills one.
    fn user(&self) -> Option<Arc<Disk>> {
        let users = match &self.content {
            Content::Disk(disk) | Content::NextMemory(disk, _) => vec![disk.clone()],
            Content::Memory(.., users) => users.lock().iter().filter_map(Weak::upgrade).collect(),
            Content::Folder(_) => Vec::new(),
        };
        users
            .into_iter()
            .filter(|disk| !disk.has_ended())
            .max_by_key(|disk| disk.has_much_to_lose())
    }
}

fn errno(error: Error) -> Errno {
    tracing::warn!("a machine's file failed: {error}");
    if matches!(error.code(), "no_space" | "quota") { Errno::ENOSPC } else { Errno::EIO }
}

/// Leaves a request that waits for the bucket to a thread of its own, so that it holds up no other machine.
/// If there is none to be had, its reply is dropped, which answers EIO.
fn set_aside(answer: impl FnOnce() + Send + 'static) {
    let _ = std::thread::Builder::new().name("machine-wait".into()).spawn(answer);
}

fn finish(reply: ReplyEmpty, result: Result<(), Errno>) {
    match result {
        Ok(()) => reply.ok(),
        Err(errno) => reply.error(errno),
    }
}

impl Filesystem for Nodes {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.find(parent, name) {
            Some(node) => reply.entry(&TTL, &node.attributes(), Generation(0)),
            None => reply.error(Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.get(number) {
            Ok(node) => reply.attr(&TTL, &node.attributes()),
            Err(errno) => reply.error(errno),
        }
    }

    /// Nothing is listed, so that `du` or a backup of the store takes in no machine twice.
    fn readdir(&self, _: &Request, _: INodeNo, _: FileHandle, _: u64, reply: ReplyDirectory) {
        reply.ok();
    }

    /// Firecracker sets the length that its memory file has already.
    fn setattr(
        &self,
        _: &Request,
        number: INodeNo,
        _mode: Option<u32>,
        _uid: Option<u32>,
        _gid: Option<u32>,
        size: Option<u64>,
        _atime: Option<TimeOrNow>,
        _mtime: Option<TimeOrNow>,
        _ctime: Option<SystemTime>,
        _: Option<FileHandle>,
        _crtime: Option<SystemTime>,
        _chgtime: Option<SystemTime>,
        _bkuptime: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _kill_suid_gid: bool,
        reply: ReplyAttr,
    ) {
        match self.get(number) {
            Ok(node) if size == Some(node.size) => reply.attr(&TTL, &node.attributes()),
            _ => reply.error(Errno::EPERM),
        }
    }

    fn open(
        &self,
        _: &Request,
        number: INodeNo,
        _: OpenFlags,
        _kill_suid_gid: bool,
        reply: ReplyOpen,
    ) {
        let frozen = self.get(number).is_ok_and(|node| matches!(node.content, Content::Memory(..)));
        let caching =
            if frozen { FopenFlags::FOPEN_KEEP_CACHE } else { FopenFlags::FOPEN_DIRECT_IO };
        // A hypervisor that dies with the daemon must not wait for it to answer a flush.
        reply.opened(FileHandle(0), caching | FopenFlags::FOPEN_NOFLUSH);
    }

    fn read(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let node = match self.get(number) {
            Ok(node) => node,
            Err(errno) => return reply.error(errno),
        };
        let answer = |read: Result<Vec<u8>>| match read {
            Ok(bytes) => reply.data(&bytes),
            Err(error) => reply.error(errno(error)),
        };
        match without_waiting(|| node.read(offset, size as usize)) {
            Err(error) if passes(&error) => set_aside(move || {
                answer(outwait(|| node.read(offset, size as usize), || node.user()))
            }),
            read => answer(read),
        }
    }

    fn write(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let node = match self.get(number) {
            Ok(node) => node,
            Err(errno) => return reply.error(errno),
        };
        let length = u32::try_from(bytes.len()).unwrap_or(0);
        let answer = move |written: Result<()>| match written {
            Ok(()) => reply.written(length),
            Err(error) => reply.error(errno(error)),
        };
        match without_waiting(|| node.write(offset, bytes)) {
            Err(error) if passes(&error) => {
                let bytes = bytes.to_vec();
                set_aside(move || answer(outwait(|| node.write(offset, &bytes), || node.user())))
            }
            written => answer(written),
        }
    }

    fn fsync(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        _datasync: bool,
        reply: ReplyEmpty,
    ) {
        let disk = match self.get(number).as_deref() {
            Ok(Node { content: Content::Disk(disk), .. }) => disk.clone(),
            // Memory is synced with the checkpoint that needs it.
            other => return finish(reply, other.map(drop).map_err(|errno| *errno)),
        };
        let is_slow = disk.flush_is_slow();
        let flush = move || finish(reply, disk.flush().map_err(errno));
        if is_slow { set_aside(flush) } else { flush() }
    }

    fn fallocate(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let punch = |node: Arc<Node>| match &node.content {
            Content::Disk(disk)
                if mode & (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE) != 0 =>
            {
                disk.punch(offset, length).map_err(errno)
            }
            _ => Err(Errno::EOPNOTSUPP),
        };
        finish(reply, self.get(number).and_then(punch));
    }
}
