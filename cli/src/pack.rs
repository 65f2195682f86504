//! A folder as a stream in the pax format of tar, with hard links, holes, nanoseconds and extended attributes,
//! which `tar::Builder` would drop.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{SeekFrom, lgetxattr, llistxattr, major, minor, seek};
use rustix::io::Errno;
use tar::{EntryType, Header};

use crate::error::{Doing, Result};
use crate::output::warn;

const BLOCK: u64 = 512;

/// The kernel's limit on the value of an extended attribute, and on the list of their names.
const MAX_XATTR_BYTES: usize = 64 << 10;

/// A folder to pack.
pub struct Folder {
    root: PathBuf,
    left_out: Vec<PathBuf>,
}

impl Folder {
    /// Directories below `root` whose canonical paths are in `left_out` are not packed.
    pub fn new(root: &Path, left_out: Vec<PathBuf>) -> Result<Self> {
        Ok(Self {
            root: root.canonicalize().doing(format_args!("read {}", root.display()))?,
            left_out,
        })
    }

    /// About how long the stream will be.
    pub fn estimate_bytes(&self) -> u64 {
        let mut total = 0;
        // `pack` reports what cannot be read.
        let _ = self.walk(|_, metadata| {
            total +=
                3 * BLOCK + metadata.len().min(metadata.blocks() * BLOCK).next_multiple_of(BLOCK);
            Ok(())
        });
        total
    }

    /// Writes the archive. After an error it has no end, so no reader takes it for whole.
    pub fn pack(&self, out: &mut dyn Write) -> Result<()> {
        let mut packer =
            Packer { out, first_names: HashMap::new(), buffer: vec![0; 2 * MAX_XATTR_BYTES] };
        self.walk(|path, metadata| {
            if metadata.file_type().is_socket() {
                warn(format_args!("left out {}: it is a socket", path.display()));
            } else if self.is_left_out(path, metadata) {
                warn(format_args!("left out {}: it is Ramet's own store or mount", path.display()));
            } else {
                let name = Path::new(".").join(path.strip_prefix(&self.root).unwrap_or(path));
                packer.add(path, name.as_os_str().as_bytes(), metadata)?;
            }
            Ok(())
        })?;
        Ok(io::copy(&mut io::repeat(0).take(2 * BLOCK), packer.out).map(drop)?)
    }

    fn is_left_out(&self, path: &Path, metadata: &Metadata) -> bool {
        metadata.is_dir() && path != self.root && self.left_out.iter().any(|other| other == path)
    }

    /// Visits every path, a directory before its entries, and those by name. It follows no symbolic link.
    fn walk(&self, mut visit: impl FnMut(&Path, &Metadata) -> io::Result<()>) -> Result<()> {
        let mut pending = vec![self.root.clone()];
        while let Some(path) = pending.pop() {
            let mut step = || -> io::Result<()> {
                let metadata = fs::symlink_metadata(&path)?;
                visit(&path, &metadata)?;
                if metadata.is_dir() && !self.is_left_out(&path, &metadata) {
                    let start = pending.len();
                    for entry in fs::read_dir(&path)? {
                        pending.push(entry?.path());
                    }
                    pending[start..].sort_unstable_by(|a, b| b.as_os_str().cmp(a.as_os_str()));
                }
                Ok(())
            };
            step().doing(format_args!("read {}", path.display()))?;
        }
        Ok(())
    }
}

struct Packer<'a> {
    out: &'a mut dyn Write,
    /// The name under which each file with several links was packed, by device and inode.
    first_names: HashMap<(u64, u64), Vec<u8>>,
    buffer: Vec<u8>,
}

impl Packer<'_> {
    fn add(&mut self, path: &Path, name: &[u8], metadata: &Metadata) -> io::Result<()> {
        let mut header = Header::new_ustar();
        let mut records = Records::default();
        header.set_mode(metadata.mode() & 0o7777);
        records.add(b"path", name);
        if let Some(first) = self.earlier_name(name, metadata) {
            records.add(b"linkpath", &first);
            return self.begin(header, EntryType::Link, &records, 0);
        }
        records.add(b"mtime", decimal_time(metadata.mtime(), metadata.mtime_nsec()).as_bytes());
        self.add_xattrs(path, &mut records)?;
        let kind = match metadata.file_type() {
            kind if kind.is_file() => return self.add_file(path, name, metadata, header, records),
            kind if kind.is_dir() => EntryType::Directory,
            kind if kind.is_fifo() => EntryType::Fifo,
            kind if kind.is_symlink() => {
                records.add(b"linkpath", &fs::read_link(path)?.into_os_string().into_vec());
                EntryType::Symlink
            }
            kind => {
                header.set_device_major(major(metadata.rdev()))?;
                header.set_device_minor(minor(metadata.rdev()))?;
                if kind.is_char_device() { EntryType::Char } else { EntryType::Block }
            }
        };
        self.begin(header, kind, &records, 0)
    }

    fn earlier_name(&mut self, name: &[u8], metadata: &Metadata) -> Option<Vec<u8>> {
        if metadata.is_dir() || metadata.nlink() < 2 {
            return None;
        }
        match self.first_names.entry((metadata.dev(), metadata.ino())) {
            Entry::Occupied(first) => Some(first.get().clone()),
            Entry::Vacant(slot) => {
                slot.insert(name.to_vec());
                None
            }
        }
    }

    fn add_xattrs(&mut self, path: &Path, records: &mut Records) -> io::Result<()> {
        let (names, value) = self.buffer.split_at_mut(MAX_XATTR_BYTES);
        let length = match llistxattr(path, &mut *names) {
            Err(Errno::NOTSUP) => 0,
            listed => listed?,
        };
        for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            let length = lgetxattr(path, name, &mut *value)?;
            let mut key = b"SCHILY.xattr.".to_vec();
            for byte in name {
                key.extend_from_slice(match byte {
                    b'%' => b"%25",
                    b'=' => b"%3D",
                    _ => std::slice::from_ref(byte),
                });
            }
            records.add(&key, &value[..length]);
        }
        Ok(())
    }

    fn add_file(
        &mut self,
        path: &Path,
        name: &[u8],
        metadata: &Metadata,
        header: Header,
        mut records: Records,
    ) -> io::Result<()> {
        let mut file = File::open(path)?;
        let size = metadata.len();
        let has_holes = metadata.blocks() * BLOCK < size;
        let ranges =
            if has_holes { data_ranges(&file, size)? } else { std::iter::once(0..size).collect() };
        let mut map = Vec::new();
        if has_holes {
            // GNU's sparse format 1.0: the data starts with a list of its ranges.
            records.add(b"GNU.sparse.major", b"1");
            records.add(b"GNU.sparse.minor", b"0");
            records.add(b"GNU.sparse.name", name);
            records.add(b"GNU.sparse.realsize", size.to_string().as_bytes());
            writeln!(map, "{}", ranges.len())?;
            ranges.iter().try_for_each(|range| {
                writeln!(map, "{}\n{}", range.start, range.end - range.start)
            })?;
            map.resize(map.len().next_multiple_of(512), 0);
        }
        let stored =
            map.len() as u64 + ranges.iter().map(|range| range.end - range.start).sum::<u64>();
        self.begin(header, EntryType::Regular, &records, stored)?;
        self.out.write_all(&map)?;
        for range in ranges {
            if has_holes {
                file.seek(io::SeekFrom::Start(range.start))?;
            }
            let mut data = (&file).take(range.end - range.start);
            while data.limit() > 0 {
                match data.read(&mut self.buffer)? {
                    0 => return Err(io::Error::other("it shrank while it was read")),
                    count => self.out.write_all(&self.buffer[..count])?,
                }
            }
        }
        self.pad(stored)
    }

    /// Writes all of a member but its `size` bytes of data.
    fn begin(
        &mut self,
        header: Header,
        kind: EntryType,
        records: &Records,
        size: u64,
    ) -> io::Result<()> {
        self.write_header(Header::new_ustar(), EntryType::XHeader, records.0.len() as u64)?;
        self.out.write_all(&records.0)?;
        self.pad(records.0.len() as u64)?;
        self.write_header(header, kind, size)
    }

    fn write_header(&mut self, mut header: Header, kind: EntryType, size: u64) -> io::Result<()> {
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        self.out.write_all(header.as_bytes())
    }

    fn pad(&mut self, written: u64) -> io::Result<()> {
        self.out.write_all(&[0; 512][..(written.wrapping_neg() % BLOCK) as usize])
    }
}

/// The records of one pax header.
#[derive(Default)]
struct Records(Vec<u8>);

impl Records {
    fn add(&mut self, key: &[u8], value: &[u8]) {
        // A record starts with its own length, whose digits count too.
        let rest = key.len() + value.len() + 3;
        let digits = |number: usize| number.ilog10() as usize + 1;
        let length = rest + digits(rest + digits(rest));
        for part in [length.to_string().as_bytes(), b" ", key, b"=", value, b"\n"] {
            self.0.extend_from_slice(part);
        }
    }
}

fn decimal_time(seconds: i64, nanos: i64) -> String {
    let total = i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
    format!(
        "{}{}.{:09}",
        if total < 0 { "-" } else { "" },
        total.abs() / 1_000_000_000,
        total.abs() % 1_000_000_000
    )
}

/// What is not a hole in the first `size` bytes of `file`.
fn data_ranges(file: &File, size: u64) -> io::Result<Vec<Range<u64>>> {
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
