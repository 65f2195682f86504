//! Files as streams: one file's bytes, or a folder as a tar archive.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::ops::Range;

use crate::archive::{Content, Member, Writer};
use crate::diff::Node;
use crate::tree::distance;
use crate::{Ino, Kind, Result, Tree, path};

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

    /// Writes `top` under `name`, and all that is beneath it, as a tar archive with hard links and holes.
    /// Sockets are left out.
    pub fn export(&self, top: Node, name: &[u8], out: &mut dyn Write) -> io::Result<()> {
        let mut archive = Writer::new(out);
        let mut first_names: HashMap<Ino, Vec<u8>> = HashMap::new();
        let mut pending = vec![(name.to_vec(), top.ino)];
        while let Some((name, ino)) = pending.pop() {
            let (inode, mut runs) = (self.inode(ino)?, Vec::new());
            let content = match (first_names.get(&ino), inode.kind) {
                (_, Kind::Socket) => continue,
                (Some(first), _) => Content::HardLink(first.clone()),
                (_, Kind::Directory) => Content::Directory,
                (_, Kind::Symlink) => Content::Symlink(self.read_link(ino)?),
                (_, Kind::File) => {
                    runs = self.data_runs(ino)?;
                    Content::File { size: inode.size, ranges: runs.clone() }
                }
                (_, kind) => Content::Special(kind, inode.device),
            };
            let member = Member::new(&name[..], content, inode.mode, inode.mtime);
            archive.add(&member, self.ranges_reader(ino, runs))?;
            if inode.is_directory() {
                let start = pending.len();
                for entry in self.entries(ino, b"") {
                    let entry = entry?;
                    pending.push((path::join(&name, &entry.name), entry.ino));
                }
                pending[start..].reverse();
            } else if inode.links > 1 {
                first_names.entry(ino).or_insert(name);
            }
        }
        archive.finish()
    }
}
