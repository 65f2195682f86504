//! Writes the pax format of tar, with holes, nanoseconds and extended attributes, which `tar::Builder` would drop.

use std::io::{self, Read, Write};
use std::ops::Range;

use ramet_store::Timestamp;
use rustix::fs::{major, minor};
use tar::{EntryType, Header};

use super::{BLOCK, Content, Member};
use crate::{Kind, path};

/// The largest size or time in the octal digits of a header.
const MAX_OCTAL: u64 = (1 << 33) - 1;
const BUFFER_BYTES: usize = 128 << 10;

/// A tar archive that is being written. Only [`Self::finish`] ends it, so after an error no reader takes it for whole.
pub struct Writer<'a> {
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
}

impl<'a> Writer<'a> {
    /// An archive with no member yet.
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { out, buffer: vec![0; BUFFER_BYTES] }
    }

    /// Adds a member. `data` has the bytes of a file's ranges, one after another. Those are whole blocks of 512 bytes,
    /// but for one at the file's end.
    pub fn add(&mut self, member: &Member, data: impl Read) -> io::Result<()> {
        let (mut header, mut records) = (Header::new_ustar(), Records::default());
        let (mut name, mut map, mut data_bytes) = (member.path.clone(), Vec::new(), 0);
        let kind = match &member.content {
            Content::File { size, ranges } => {
                data_bytes = ranges.iter().map(|range| range.end - range.start).sum();
                if data_bytes < *size {
                    map = records.sparse(&name, *size, ranges)?;
                    // A reader that knows no holes must not take the map for the file.
                    let (folder, own) = path::split(&member.path);
                    name = path::join(&path::join(folder, b"GNUSparseFile.0"), own);
                }
                EntryType::Regular
            }
            Content::Directory => EntryType::Directory,
            Content::Symlink(target) => {
                records.text(&mut header.as_old_mut().linkname, b"linkpath", target);
                EntryType::Symlink
            }
            Content::HardLink(target) => {
                records.text(&mut header.as_old_mut().linkname, b"linkpath", target);
                EntryType::Link
            }
            Content::Special(kind, device) => {
                header.set_device_major(major((*device).into()))?;
                header.set_device_minor(minor((*device).into()))?;
                match kind {
                    Kind::CharDevice => EntryType::Char,
                    Kind::BlockDevice => EntryType::Block,
                    _ => EntryType::Fifo,
                }
            }
        };
        // The true name of a file with holes is in a record already, which a `path` could override.
        let named = if map.is_empty() { &mut records } else { &mut Records::default() };
        named.text(&mut header.as_old_mut().name, b"path", &name);
        header.set_mode(member.mode.into());
        header.set_uid(member.uid);
        header.set_gid(member.gid);
        header.set_mtime(records.time(member.mtime));
        member.xattrs.iter().for_each(|(name, value)| records.xattr(name, value));
        let size = map.len() as u64 + data_bytes;
        if size > MAX_OCTAL {
            records.add(b"size", size.to_string().as_bytes());
        }
        self.write_records(&records)?;
        self.write_header(header, kind, size)?;
        self.out.write_all(&map)?;
        self.write_data(data, data_bytes)
    }

    /// Ends the archive.
    pub fn finish(self) -> io::Result<()> {
        io::copy(&mut io::repeat(0).take(2 * BLOCK), self.out).map(drop)
    }

    fn write_records(&mut self, Records(records): &Records) -> io::Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let mut header = Header::new_ustar();
        header.set_path("PaxHeader")?;
        header.set_mode(0o644);
        self.write_header(header, EntryType::XHeader, records.len() as u64)?;
        self.write_data(&records[..], records.len() as u64)
    }

    fn write_header(&mut self, mut header: Header, kind: EntryType, size: u64) -> io::Result<()> {
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        self.out.write_all(header.as_bytes())
    }

    fn write_data(&mut self, data: impl Read, length: u64) -> io::Result<()> {
        let mut data = data.take(length);
        while data.limit() > 0 {
            match data.read(&mut self.buffer)? {
                0 => return Err(io::Error::other("a file ended before its size")),
                count => self.out.write_all(&self.buffer[..count])?,
            }
        }
        self.out.write_all(&[0; 512][..(length.wrapping_neg() % BLOCK) as usize])
    }
}

/// The records of one pax header: what the plain header has no room for.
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

    fn text(&mut self, field: &mut [u8], key: &[u8], text: &[u8]) {
        field.iter_mut().zip(text).for_each(|(slot, byte)| *slot = *byte);
        if text.len() > field.len() {
            self.add(key, text);
        }
    }

    /// Returns what the header can hold of it.
    fn time(&mut self, Timestamp { seconds, nanos }: Timestamp) -> u64 {
        const NANOS: i128 = 1_000_000_000;
        let plain = seconds.max(0).cast_unsigned().min(MAX_OCTAL);
        if nanos > 0 || plain.cast_signed() != seconds {
            let total = i128::from(seconds) * NANOS + i128::from(nanos);
            let (sign, total) = (if total < 0 { "-" } else { "" }, total.abs());
            self.add(b"mtime", format!("{sign}{}.{:09}", total / NANOS, total % NANOS).as_bytes());
        }
        plain
    }

    fn xattr(&mut self, name: &[u8], value: &[u8]) {
        let mut key = b"SCHILY.xattr.".to_vec();
        for byte in name {
            key.extend_from_slice(match byte {
                b'%' => b"%25",
                b'=' => b"%3D",
                _ => std::slice::from_ref(byte),
            });
        }
        self.add(&key, value);
    }

    /// GNU's sparse format 1.0. Returns the list of ranges with which the data starts.
    fn sparse(&mut self, name: &[u8], size: u64, ranges: &[Range<u64>]) -> io::Result<Vec<u8>> {
        self.add(b"GNU.sparse.major", b"1");
        self.add(b"GNU.sparse.minor", b"0");
        self.add(b"GNU.sparse.name", name);
        self.add(b"GNU.sparse.realsize", size.to_string().as_bytes());
        let mut map = Vec::new();
        writeln!(map, "{}", ranges.len() + 1)?;
        // GNU tar takes the file's size from the last range.
        for range in ranges.iter().chain([&(size..size)]) {
            writeln!(map, "{}\n{}", range.start, range.end - range.start)?;
        }
        map.resize(map.len().next_multiple_of(512), 0);
        Ok(map)
    }
}
