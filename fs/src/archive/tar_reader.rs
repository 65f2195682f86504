//! The members of a tar archive: V7, ustar, GNU and pax, with each of GNU's formats for sparse files.
//!
//! `tar::Archive` would not do. It takes an archive cut between two members for whole, reads a long name of any size
//! into memory, splits pax values at line breaks, and gives a pax sparse file's map as its data.

use std::io::{BufRead, Read};
use std::ops::Range;

use ramet_store::Timestamp;
use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::compression::skip_zeros;
use super::error::broken;
use super::{BLOCK, Content, Data, Error, Member};
use crate::Kind;

/// The most that may describe one member: its long names and pax records.
const MAX_HEADER_BYTES: usize = 1 << 20;

/// The most ranges in one sparse file.
const MAX_RANGES: usize = 4 << 20;

pub fn read<E: From<Error>>(
    input: impl BufRead,
    mut visit: impl FnMut(Member, Data) -> Result<(), E>,
) -> Result<(), E> {
    let globals = Extensions::default();
    let mut members = Members { input, unread: 0, padding: 0, headers_read: 0, globals };
    while let Some(member) = members.next()? {
        let mut content = members.input.by_ref().take(members.unread);
        let data = Data::new(&member.content, &mut content);
        visit(member, data)?;
        members.unread = content.limit();
    }
    Ok(())
}

/// What the headers before a member say of it, as pax records. A later one overrides an earlier one.
#[derive(Clone, Default)]
struct Extensions {
    records: Vec<(Vec<u8>, Vec<u8>)>,
    bytes: usize,
}

impl Extensions {
    fn get(&self, key: &str) -> Option<&[u8]> {
        self.records
            .iter()
            .rev()
            .find(|(name, _)| name == key.as_bytes())
            .map(|(_, value)| &value[..])
            .filter(|value| !value.is_empty())
    }

    fn number(&self, key: &str) -> Result<Option<u64>, Error> {
        self.get(key).map(number).transpose()
    }

    /// Adds records of the form `LENGTH KEY=VALUE\n`.
    fn add_pax(&mut self, mut bytes: &[u8]) -> Option<()> {
        while bytes.first().is_some_and(|&byte| byte != 0) {
            let space = bytes.iter().position(|&byte| byte == b' ')?;
            let (record, rest) =
                bytes.split_at_checked(usize::try_from(number(&bytes[..space]).ok()?).ok()?)?;
            let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let equals = pair.iter().position(|&byte| byte == b'=')?;
            self.records.push((pair[..equals].to_vec(), pair[equals + 1..].to_vec()));
            bytes = rest;
        }
        Some(())
    }

    fn xattrs(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let named = |(key, value): &(Vec<u8>, Vec<u8>)| {
            let name = percent_encoding::percent_decode(key.strip_prefix(b"SCHILY.xattr.")?);
            Some((name.collect(), value.clone()))
        };
        self.records.iter().filter_map(named).collect()
    }

    /// Takes from a global header what holds for all later members.
    fn add_global(&mut self, global: &Self) {
        for key in ["uid", "gid", "mtime"] {
            if let Some(record) = global.records.iter().rfind(|(name, _)| name == key.as_bytes()) {
                self.records.retain(|(name, _)| name != key.as_bytes());
                self.records.push(record.clone());
            }
        }
    }
}

struct Members<R> {
    input: R,
    /// Bytes of the current member that have not been read, and the padding after them.
    unread: u64,
    padding: u64,
    headers_read: u64,
    globals: Extensions,
}

impl<R: BufRead> Members<R> {
    /// The next member, or `None` after the archive's proper end.
    fn next(&mut self) -> Result<Option<Member>, Error> {
        let mut extensions = self.globals.clone();
        loop {
            let header = match self.header() {
                Ok(None) | Err(Error::Unfinished) if extensions.bytes > 0 => {
                    return Err(broken("its last entry is missing"));
                }
                header => header?,
            };
            let Some(header) = header else { return Ok(None) };
            let kind = header.entry_type().as_byte();
            if !b"xXgVLK".contains(&kind) {
                return self.member(&header, &extensions).map(Some);
            }
            // A label leaves its size blank.
            self.start_data(if kind == b'V' { 0 } else { header.entry_size()? });
            if self.unread > (MAX_HEADER_BYTES - extensions.bytes) as u64 {
                return Err(broken("an entry has over 1 MiB of names and attributes"));
            }
            let mut bytes = self.data(self.unread)?;
            let malformed = || broken("a pax record is malformed");
            if b"gV".contains(&kind) {
                let mut global = Extensions::default();
                global.add_pax(&bytes).ok_or_else(malformed)?;
                self.globals.add_global(&global);
                extensions.add_global(&global);
                continue;
            }
            extensions.bytes += bytes.len();
            if b"LK".contains(&kind) {
                bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
                extensions
                    .records
                    .push((if kind == b'L' { "path" } else { "linkpath" }.into(), bytes));
            } else {
                extensions.add_pax(&bytes).ok_or_else(malformed)?;
            }
        }
    }

    /// The next `length` bytes of the current member.
    fn data(&mut self, length: u64) -> Result<Vec<u8>, Error> {
        self.unread = self
            .unread
            .checked_sub(length)
            .ok_or_else(|| broken("an entry is shorter than its parts"))?;
        let mut bytes = vec![0; usize::try_from(length).map_err(broken)?];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn start_data(&mut self, size: u64) {
        (self.unread, self.padding) = (size, size.wrapping_neg() % BLOCK);
    }

    fn header(&mut self) -> Result<Option<Header>, Error> {
        let mut rest = self.input.by_ref().take(self.unread.saturating_add(self.padding));
        if std::io::copy(&mut rest, &mut std::io::sink())? < self.unread {
            return Err(broken("it ends too early"));
        }
        self.start_data(0);
        if self.input.fill_buf()?.is_empty() {
            return Err(Error::Unfinished);
        }
        let mut header = Header::new_old();
        header.as_mut_bytes().fill(0);
        let read = self.input.read_exact(header.as_mut_bytes());
        self.headers_read += 1;
        if header.as_bytes() == &[0; 512] {
            read?;
            // `tar` stops here without a word, and so drops whatever follows a block that was zeroed.
            return if skip_zeros(&mut self.input)? {
                Err(broken("there is data after its end"))
            } else {
                Ok(None)
            };
        }
        if self.headers_read == 1
            && !header.as_bytes()[257..].starts_with(b"ustar")
            && !is_intact(header.as_bytes())
        {
            return Err(Error::NotArchive);
        }
        read?;
        if !is_intact(header.as_bytes()) {
            return Err(broken(format!("header {} fails its checksum", self.headers_read)));
        }
        Ok(Some(header))
    }

    fn member(&mut self, header: &Header, extensions: &Extensions) -> Result<Member, Error> {
        let path = extensions.get("GNU.sparse.name").or(extensions.get("path"));
        let path = path.map_or_else(|| header.path_bytes().into_owned(), <[u8]>::to_vec);
        let target = || match extensions.get("linkpath") {
            Some(target) => target.to_vec(),
            None => header.link_name_bytes().unwrap_or_default().into_owned(),
        };
        let kind = header.entry_type().as_byte();
        // Only these have data, whatever size the others state.
        if b"07SD".contains(&kind) {
            self.start_data(extensions.number("size")?.map_or_else(|| header.entry_size(), Ok)?);
        }
        let content = match kind {
            b'5' | b'D' => Content::Directory,
            b'0' if path.ends_with(b"/") => Content::Directory,
            b'0' | b'7' | b'S' => self.file(header, extensions)?,
            b'1' => Content::HardLink(target()),
            b'2' => Content::Symlink(target()),
            b'3' => Content::Special(Kind::CharDevice, device(header)?),
            b'4' => Content::Special(Kind::BlockDevice, device(header)?),
            b'6' => Content::Special(Kind::Fifo, 0),
            _ => {
                return Err(Error::member(
                    &path,
                    format!("is of the unknown type {:?}", char::from(kind)),
                ));
            }
        };
        let mtime = match extensions.get("mtime") {
            Some(text) => decimal_time(text).ok_or_else(|| broken("a time is malformed"))?,
            // GNU writes a time before 1970 in two's complement.
            None => Timestamp { seconds: header.mtime().unwrap_or(0).cast_signed(), nanos: 0 },
        };
        let mode = (header.mode()? & 0o7777) as u16;
        // Archivers leave blank the fields that they have no use for.
        let uid = extensions.number("uid")?.unwrap_or_else(|| header.uid().unwrap_or(0));
        let gid = extensions.number("gid")?.unwrap_or_else(|| header.gid().unwrap_or(0));
        Ok(Member { path, content, mode, uid, gid, mtime, xattrs: extensions.xattrs() })
    }

    fn file(&mut self, header: &Header, extensions: &Extensions) -> Result<Content, Error> {
        let (size, map) = if header.entry_type().is_gnu_sparse() {
            (header.size()?, self.gnu_map(header)?)
        } else if let Some(size) = extensions.number("GNU.sparse.realsize")? {
            (size, self.leading_map()?)
        } else if let Some(size) = extensions.number("GNU.sparse.size")? {
            let keys: [&[u8]; 3] =
                [b"GNU.sparse.map", b"GNU.sparse.offset", b"GNU.sparse.numbytes"];
            let listed = extensions.records.iter().filter(|(key, _)| keys.contains(&&key[..]));
            let numbers =
                listed.flat_map(|(_, value)| value.split(|&byte| byte == b',')).map(number);
            (size, numbers.collect::<Result<_, _>>()?)
        } else {
            (self.unread, vec![0, self.unread])
        };
        let ranges = checked_ranges(&map, size, self.unread)
            .ok_or_else(|| broken("a sparse file's map is wrong"))?;
        Ok(Content::File { size, ranges })
    }

    /// Offsets and lengths in turn, from the header and the blocks that extend it.
    fn gnu_map(&mut self, header: &Header) -> Result<Vec<u64>, Error> {
        let gnu = header.as_gnu().ok_or_else(|| broken("a sparse file has no map"))?;
        let mut map = Vec::new();
        let mut add = |parts: &[GnuSparseHeader]| {
            for part in parts.iter().filter(|part| !part.is_empty()) {
                map.extend([part.offset()?, part.length()?]);
            }
            check_range_count(map.len() as u64 / 2)
        };
        add(&gnu.sparse)?;
        let mut extended = gnu.is_extended();
        while extended {
            let mut block = GnuExtSparseHeader::new();
            self.input.read_exact(block.as_mut_bytes())?;
            add(block.sparse())?;
            extended = block.is_extended();
        }
        Ok(map)
    }

    /// Offsets and lengths in turn, from the lines that start the data, after their count.
    fn leading_map(&mut self) -> Result<Vec<u64>, Error> {
        let before = self.unread;
        let mut line = || {
            let mut text = Vec::new();
            self.unread -=
                self.input.by_ref().take(self.unread.min(21)).read_until(b'\n', &mut text)? as u64;
            number(text.strip_suffix(b"\n").unwrap_or_default())
        };
        let count = line()?;
        check_range_count(count)?;
        let map = (0..2 * count).map(|_| line()).collect::<Result<_, _>>()?;
        self.data((before - self.unread).wrapping_neg() % BLOCK)?;
        Ok(map)
    }
}

fn check_range_count(count: u64) -> Result<(), Error> {
    if count > MAX_RANGES as u64 { Err(broken("a sparse file has too many holes")) } else { Ok(()) }
}

/// The ranges of `map`, if they are in order, lie within `size` and add up to `stored`.
fn checked_ranges(map: &[u64], size: u64, stored: u64) -> Option<Vec<Range<u64>>> {
    let (pairs, []) = map.as_chunks::<2>() else { return None };
    let mut ranges = Vec::with_capacity(pairs.len());
    let (mut end, mut total) = (0, 0);
    for &[start, length] in pairs {
        end = start.checked_add(length).filter(|&next| start >= end && next <= size)?;
        total += length;
        ranges.push(start..end);
    }
    (total == stored).then_some(ranges)
}

/// Old programs summed the header's bytes as signed.
pub(super) fn is_intact(bytes: &[u8]) -> bool {
    let Some(header) = (bytes.len() == 512).then(|| Header::from_byte_slice(bytes)) else {
        return false;
    };
    let sum = |value: fn(u8) -> i64| {
        8 * 32 + bytes[..148].iter().chain(&bytes[156..]).map(|&b| value(b)).sum::<i64>()
    };
    header
        .cksum()
        .map(i64::from)
        .is_ok_and(|stated| stated == sum(i64::from) || stated == sum(|b| b.cast_signed().into()))
}

fn device(header: &Header) -> Result<u32, Error> {
    let (major, minor) = (header.device_major()?.unwrap_or(0), header.device_minor()?.unwrap_or(0));
    u32::try_from(rustix::fs::makedev(major, minor))
        .map_err(|_| broken("a device number is too large"))
}

fn number(text: &[u8]) -> Result<u64, Error> {
    str::from_utf8(text)
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or_else(|| broken("a number is malformed"))
}

/// Parses `1700000000.25` or `-1.5`.
fn decimal_time(text: &[u8]) -> Option<Timestamp> {
    const NANOS: i128 = 1_000_000_000;
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let total: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;
    Some(Timestamp {
        seconds: total.div_euclid(NANOS).try_into().ok()?,
        nanos: total.rem_euclid(NANOS).try_into().ok()?,
    })
}
