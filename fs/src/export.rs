//! Files as streams: one file's bytes, or a folder as a tar archive.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use tar::{Builder, EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use crate::diff::Node;
use crate::diff::compare::Item;
use crate::tree::distance;
use crate::{Ino, Kind, Result, Timestamp, Tree, path};

/// Tar keeps holes in blocks of this size.
const TAR_BLOCK: u64 = 512;

/// Reads some ranges of a file, one after another.
struct RangeReader {
    tree: Tree,
    ino: Ino,
    /// The next is last.
    ranges: Vec<Range<u64>>,
}

impl Read for RangeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ranges.pop_if(|range| range.is_empty()).is_some() {}
        let Some(range) = self.ranges.last_mut() else { return Ok(0) };
        let len = buffer.len().min(distance(range.start, range.end));
        let count = self.tree.read_into(self.ino, range.start, &mut buffer[..len])?;
        range.start += count as u64;
        Ok(count)
    }
}

impl Tree {
    /// A range of a file, as a stream.
    pub fn reader(&self, ino: Ino, range: Range<u64>) -> impl io::BufRead + Send + use<> {
        self.ranges_reader(ino, vec![range])
    }

    fn ranges_reader(&self, ino: Ino, mut ranges: Vec<Range<u64>>) -> io::BufReader<RangeReader> {
        let total: u64 = ranges.iter().map(|range| range.end.saturating_sub(range.start)).sum();
        ranges.reverse();
        let capacity = distance(0, total).clamp(1, 256 << 10);
        io::BufReader::with_capacity(capacity, RangeReader { tree: self.clone(), ino, ranges })
    }

    /// The stretches of a file between its holes, rounded out to tar's blocks.
    pub(crate) fn data_runs(&self, ino: Ino) -> Result<Vec<Range<u64>>> {
        let size = self.file(ino)?.size;
        let mut runs: Vec<Range<u64>> = Vec::new();
        for range in self.data_ranges(ino, 0) {
            let range = range?;
            let start = range.start - range.start % TAR_BLOCK;
            let end = range.end.next_multiple_of(TAR_BLOCK).min(size);
            match runs.last_mut() {
                Some(run) if run.end >= start => run.end = end,
                _ => runs.push(start..end),
            }
        }
        Ok(runs)
    }

    /// Writes `top` under `name`, and all that is beneath it, as a tar archive in GNU's format, with
    /// hard links and holes. Sockets are left out.
    pub fn export(&self, top: Node, name: &[u8], out: &mut dyn Write) -> io::Result<()> {
        let mut archive = Builder::new(out);
        let mut first_names: HashMap<Ino, Vec<u8>> = HashMap::new();
        let mut pending = vec![(name.to_vec(), top.ino)];
        while let Some((name, ino)) = pending.pop() {
            let item = Item::new(self, ino)?;
            add(&mut archive, &item, &name, first_names.get(&ino))?;
            if item.inode.is_directory() {
                let start = pending.len();
                for entry in self.entries(ino, b"") {
                    let entry = entry?;
                    pending.push((path::join(&name, &entry.name), entry.ino));
                }
                pending[start..].reverse();
            } else if item.inode.links > 1 {
                first_names.entry(ino).or_insert(name);
            }
        }
        archive.finish()
    }
}

fn add(
    archive: &mut Builder<&mut dyn Write>,
    Item { tree, ino, inode }: &Item,
    name: &[u8],
    first_name: Option<&Vec<u8>>,
) -> io::Result<()> {
    let name = OsStr::from_bytes(name);
    let Some(mut header) = empty_header(inode.kind, inode.mode, inode.mtime) else { return Ok(()) };
    match (first_name, inode.kind) {
        (Some(first), _) => {
            header.set_entry_type(EntryType::Link);
            archive.append_link(&mut header, name, OsStr::from_bytes(first))
        }
        (_, Kind::Symlink) => append_symlink(archive, &mut header, name, &tree.read_link(*ino)?),
        (_, Kind::File) => {
            let runs = tree.data_runs(*ino)?;
            let stored = runs.iter().map(|run| run.end - run.start).sum();
            header.set_size(stored);
            let map = if stored < inode.size {
                map_holes(&mut header, &runs, inode.size)
            } else {
                Vec::new()
            };
            // The map's blocks follow the header, and do not count as data.
            archive.append_data(&mut header, name, map.chain(tree.ranges_reader(*ino, runs)))
        }
        _ => {
            header.set_device_major(rustix::fs::major(inode.device.into()))?;
            header.set_device_minor(rustix::fs::minor(inode.device.into()))?;
            archive.append_data(&mut header, name, io::empty())
        }
    }
}

/// The header of a member that has no data yet and belongs to root. Tar has none for a socket.
pub(crate) fn empty_header(kind: Kind, mode: u16, mtime: Timestamp) -> Option<Header> {
    let mut header = Header::new_gnu();
    header.set_entry_type(match kind {
        Kind::Socket => return None,
        Kind::File => EntryType::Regular,
        Kind::Directory => EntryType::Directory,
        Kind::Symlink => EntryType::Symlink,
        Kind::Fifo => EntryType::Fifo,
        Kind::CharDevice => EntryType::Char,
        Kind::BlockDevice => EntryType::Block,
    });
    header.set_mode(mode.into());
    header.set_mtime(mtime.seconds.try_into().unwrap_or(0));
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    Some(header)
}

pub(crate) fn append_symlink(
    archive: &mut Builder<&mut dyn Write>,
    header: &mut Header,
    name: &OsStr,
    target: &[u8],
) -> io::Result<()> {
    // `append_link` would tidy a short target's slashes and dots.
    match header.set_link_name_literal(target) {
        Ok(()) => archive.append_data(header, name, io::empty()),
        Err(_) => archive.append_link(header, name, OsStr::from_bytes(target)),
    }
}

/// Makes `header` that of a sparse file. Returns the blocks for the runs that it has no room for.
fn map_holes(header: &mut Header, runs: &[Range<u64>], size: u64) -> Vec<u8> {
    header.set_entry_type(EntryType::GNUSparse);
    let Some(gnu) = header.as_gnu_mut() else { return Vec::new() };
    let mut runs = runs.iter().cloned().chain(std::iter::once(size..size)).peekable();
    let mut fill = |slots: &mut [GnuSparseHeader]| {
        for (slot, run) in slots.iter_mut().zip(&mut runs) {
            slot.set_offset(run.start);
            slot.set_length(run.end - run.start);
        }
        runs.peek().is_some()
    };
    let mut has_more = fill(&mut gnu.sparse);
    gnu.set_real_size(size);
    gnu.set_is_extended(has_more);
    let mut blocks = Vec::new();
    while has_more {
        let mut block = GnuExtSparseHeader::new();
        has_more = fill(block.sparse_mut());
        block.set_is_extended(has_more);
        blocks.extend_from_slice(block.as_bytes());
    }
    blocks
}
