//! A local folder as a tar archive.

mod git;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ramet_fs::Kind;
use ramet_fs::archive::{Content, Member, Writer, local};
use ramet_protocol::{Doing, Result};
use rustix::fs::{lgetxattr, llistxattr};
use rustix::io::Errno;

use self::git::Addition;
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
        let _ = self.walk(&self.root, &[], |_, metadata| {
            total +=
                3 * BLOCK + metadata.len().min(metadata.blocks() * BLOCK).next_multiple_of(BLOCK);
            Ok(())
        });
        total
    }

    /// Writes the archive. After an error it has no end, so no reader takes it for whole.
    pub fn pack(&self, out: &mut dyn Write) -> Result<()> {
        let (archive, buffer) = (Writer::new(out), vec![0; 2 * MAX_XATTR_BYTES]);
        let mut packer = Packer { archive, first_names: HashMap::new(), buffer };
        let checkouts = self.add_all(&mut packer, &self.root, &self.root, &[])?;
        for addition in
            checkouts.iter().filter_map(|entry| git::additions(&self.root, entry)).flatten()
        {
            match addition {
                Addition::Copy { from, to, except } => {
                    drop(self.add_all(&mut packer, &from, &to, &except)?)
                }
                Addition::Text { to, text } => {
                    let (content, now) =
                        (Content::dense(text.len() as u64), SystemTime::now().into());
                    packer
                        .archive
                        .add(&Member::new(self.name(&to), content, 0o644, now), &text[..])?;
                }
            }
        }
        Ok(packer.archive.finish()?)
    }

    /// Packs `from` and what is beneath it as if it stood at `to`. Returns each `.git` that it met.
    fn add_all(
        &self,
        packer: &mut Packer,
        from: &Path,
        to: &Path,
        except: &[PathBuf],
    ) -> Result<Vec<PathBuf>> {
        let mut checkouts = Vec::new();
        self.walk(from, except, |path, metadata| {
            if metadata.file_type().is_socket() {
                warn(format_args!("left out {}: it is a socket", path.display()));
            } else if self.is_left_out(path, metadata) {
                warn(format_args!("left out {}: it is Ramet's own store or mount", path.display()));
            } else {
                let name = self.name(&to.join(path.strip_prefix(from).unwrap_or(path)));
                packer.add(path, name, metadata)?;
                checkouts.extend((path != from && path.ends_with(".git")).then(|| path.to_owned()));
            }
            Ok(())
        })?;
        Ok(checkouts)
    }

    /// What the archive calls a path under the root.
    fn name(&self, path: &Path) -> Vec<u8> {
        let below = path.strip_prefix(&self.root).unwrap_or(path).iter();
        PathBuf::from_iter(Path::new(".").iter().chain(below)).into_os_string().into_vec()
    }

    fn is_left_out(&self, path: &Path, metadata: &Metadata) -> bool {
        metadata.is_dir() && path != self.root && self.left_out.iter().any(|other| other == path)
    }

    /// Visits every path, a directory before its entries, and those by name. It follows no symbolic link.
    fn walk(
        &self,
        top: &Path,
        except: &[PathBuf],
        mut visit: impl FnMut(&Path, &Metadata) -> io::Result<()>,
    ) -> Result<()> {
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            let mut step = || -> io::Result<()> {
                let metadata = fs::symlink_metadata(&path)?;
                visit(&path, &metadata)?;
                if metadata.is_dir() && !self.is_left_out(&path, &metadata) {
                    let start = pending.len();
                    for entry in fs::read_dir(&path)? {
                        pending.extend(Some(entry?.path()).filter(|path| !except.contains(path)));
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
    archive: Writer<'a>,
    /// The name under which each file with several links was packed, by device and inode.
    first_names: HashMap<(u64, u64), Vec<u8>>,
    buffer: Vec<u8>,
}

impl Packer<'_> {
    fn add(&mut self, path: &Path, name: Vec<u8>, metadata: &Metadata) -> io::Result<()> {
        let (mode, mtime) = ((metadata.mode() & 0o7777) as u16, metadata.modified()?.into());
        if let Some(first) = self.earlier_name(&name, metadata) {
            return self
                .archive
                .add(&Member::new(name, Content::HardLink(first), mode, mtime), io::empty());
        }
        let xattrs = self.xattrs(path)?;
        let member = |content| Member { xattrs, ..Member::new(name, content, mode, mtime) };
        let content = match Kind::from_mode(metadata.mode()).unwrap_or(Kind::File) {
            Kind::File => {
                let (file, size) = (File::open(path)?, metadata.len());
                if !local::may_have_holes(metadata) {
                    return self.archive.add(&member(Content::dense(size)), file);
                }
                let ranges = local::data_ranges(&file, size)?;
                let data = Ranges(file, ranges.iter().rev().cloned().collect());
                return self.archive.add(&member(Content::File { size, ranges }), data);
            }
            Kind::Directory => Content::Directory,
            Kind::Symlink => Content::Symlink(fs::read_link(path)?.into_os_string().into_vec()),
            kind => Content::Special(kind, metadata.rdev().try_into().map_err(io::Error::other)?),
        };
        self.archive.add(&member(content), io::empty())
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

    fn xattrs(&mut self, path: &Path) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let (names, value) = self.buffer.split_at_mut(MAX_XATTR_BYTES);
        let length = match llistxattr(path, &mut *names) {
            Err(Errno::NOTSUP) => 0,
            listed => listed?,
        };
        let with_value = |name: &[u8]| {
            let length = lgetxattr(path, name, &mut *value)?;
            Ok((name.to_vec(), value[..length].to_vec()))
        };
        names[..length]
            .split(|&byte| byte == 0)
            .filter(|name| !name.is_empty())
            .map(with_value)
            .collect()
    }
}

/// Reads some ranges of a file, of which the next is last.
struct Ranges(File, Vec<Range<u64>>);

impl Read for Ranges {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.pop_if(|range| range.is_empty());
        let Some(range) = self.1.last_mut() else { return Ok(0) };
        let length = buffer.len().min((range.end - range.start).try_into().unwrap_or(usize::MAX));
        let count = self.0.read_at(&mut buffer[..length], range.start)?;
        range.start += count as u64;
        Ok(count)
    }
}
