//! An inode, and its bytes in the tree.

use ramet_store::codec::{Reader, Writer};
use ramet_store::{Timestamp, Volume};

/// As an owner or a group: whoever views the file. That is the daemon's user on a mount, and the machine's user
/// in a guest, so a repository made on one side is not a stranger's on the other.
pub const VIEWER: u32 = u32::MAX;

/// An inode's number. It is never reused in a volume, and a file keeps it across forks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ino(pub u64);

impl Ino {
    /// The root of the user's files.
    pub const ROOT: Self = Self(1);
    /// The root of a machine's files, which no path from [`Self::ROOT`] reaches.
    pub const MACHINE: Self = Self(2);
    const FIRST_FREE: u64 = 16;

    pub(crate) fn next(volume: &Volume) -> Self {
        Self(Self::FIRST_FREE + volume.next_number())
    }

    /// Whether it is one of the roots.
    pub fn is_root(self) -> bool {
        self.0 < Self::FIRST_FREE
    }
}

/// The type of a file. Each has the number of its `d_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "as in POSIX")]
pub enum Kind {
    Fifo = 1,
    CharDevice = 2,
    Directory = 4,
    BlockDevice = 6,
    File = 8,
    Symlink = 10,
    Socket = 12,
}

impl Kind {
    /// The type that the `S_IFMT` bits of a mode name.
    pub fn from_mode(mode: u32) -> Option<Self> {
        let all = [
            Self::File,
            Self::Directory,
            Self::Symlink,
            Self::Fifo,
            Self::Socket,
            Self::CharDevice,
            Self::BlockDevice,
        ];
        all.into_iter().find(|kind| *kind as u32 == (mode & libc::S_IFMT) >> 12)
    }

    pub(crate) fn decode(input: &mut Reader) -> ramet_store::Result<Self> {
        Self::from_mode(u32::from(input.u8()?) << 12).ok_or_else(|| input.malformed())
    }
}

/// The unique id of the last change to a file's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version(pub [u8; 16]);

impl Version {
    pub(crate) fn next(volume: &Volume) -> Self {
        let (writer, count) = volume.unique_id();
        Self::from_parts(writer, count)
    }

    fn from_parts(writer: u64, count: u64) -> Self {
        Self((u128::from(count) << 64 | u128::from(writer)).to_le_bytes())
    }
}

/// What `stat` shows of a file, and a little more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inode {
    /// Its type.
    pub kind: Kind,
    /// The permission bits, with setuid, setgid and sticky.
    pub mode: u16,
    /// Its owner, or [`VIEWER`].
    pub uid: u32,
    /// Its group, or [`VIEWER`].
    pub gid: u32,
    /// Its names; for a directory, two and one for each directory in it. Zero for an orphan.
    pub links: u32,
    /// The length of a file or of a link's target.
    pub size: u64,
    /// The bytes that are not holes.
    pub allocated: u64,
    /// A device file's number.
    pub device: u32,
    /// Changes only when it is set.
    pub atime: Timestamp,
    /// The last change of data.
    pub mtime: Timestamp,
    /// The last change of any kind.
    pub ctime: Timestamp,
    /// The last change of data.
    pub version: Version,
    /// A directory that exists only because an object's key passes through it.
    pub implicit: bool,
    /// The place in `readdir` order of a directory's next entry.
    pub(crate) next_cookie: u64,
}

impl Inode {
    /// The first two places in `readdir` order are those of `.` and `..`.
    const FIRST_COOKIE: u64 = 3;

    pub(crate) fn new(new: &NewInode, now: Timestamp, version: Version) -> Self {
        Self {
            kind: new.kind,
            mode: new.mode & 0o7777,
            uid: new.uid,
            gid: new.gid,
            links: 0,
            size: 0,
            allocated: 0,
            device: new.device,
            atime: now,
            mtime: now,
            ctime: now,
            version,
            implicit: new.implicit,
            next_cookie: Self::FIRST_COOKIE,
        }
    }

    /// Whether it is a directory.
    pub fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(96);
        out.u8(self.kind as u8).u8(self.implicit.into()).u16(self.mode);
        // One more than the id, so that the usual owner, the viewer, takes one byte.
        out.varint(self.uid.wrapping_add(1).into()).varint(self.gid.wrapping_add(1).into());
        out.varint(self.links.into())
            .varint(self.size)
            .varint(self.allocated)
            .varint(self.device.into());
        out.time(self.atime).time(self.mtime).time(self.ctime);
        let (writer, count) = self.version.0.split_at(8);
        out.raw(writer)
            .varint(count.try_into().map_or(0, u64::from_le_bytes))
            .varint(self.next_cookie);
        out
    }

    pub(crate) fn decode(bytes: &[u8]) -> ramet_store::Result<Self> {
        let mut input = Reader::new(bytes, "an inode");
        let inode = Self {
            kind: Kind::decode(&mut input)?,
            implicit: input.u8()? & 1 == 1,
            mode: input.u16()?,
            uid: input.narrow::<u32>()?.wrapping_sub(1),
            gid: input.narrow::<u32>()?.wrapping_sub(1),
            links: input.narrow()?,
            size: input.varint()?,
            allocated: input.varint()?,
            device: input.narrow()?,
            atime: input.time()?,
            mtime: input.time()?,
            ctime: input.time()?,
            version: Version::from_parts(input.u64()?, input.varint()?),
            next_cookie: input.varint()?,
        };
        input.require(inode.size <= crate::MAX_FILE_BYTES)?;
        Ok(inode)
    }
}

/// What a new inode starts with; see [`Inode`] for the fields.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "described on `Inode`")]
pub struct NewInode {
    pub kind: Kind,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub device: u32,
    pub implicit: bool,
}

impl NewInode {
    /// A regular file that belongs to its viewer.
    pub fn file(mode: u16) -> Self {
        Self { kind: Kind::File, mode, uid: VIEWER, gid: VIEWER, device: 0, implicit: false }
    }

    /// A directory that belongs to its viewer.
    pub fn directory(mode: u16) -> Self {
        Self { kind: Kind::Directory, ..Self::file(mode) }
    }

    /// A directory that exists only because an object's key passes through it.
    pub(crate) fn implicit_directory() -> Self {
        Self { implicit: true, ..Self::directory(0o755) }
    }
}

/// The attributes to change; see [`Inode`] for the fields.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "described on `Inode`")]
pub struct SetInode {
    pub mode: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub atime: Option<Timestamp>,
    pub mtime: Option<Timestamp>,
    pub implicit: Option<bool>,
}
