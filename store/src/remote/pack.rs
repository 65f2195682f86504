//! A pack: a compressed container in the bucket.
//!
//! A manifest says only between which offsets of which segments a pack holds anything. The exact
//! ranges are in the pack's own index, which is fetched when it is first needed.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};

use quick_cache::Weighter;

use super::bucket::pack_key;
use super::cache::Object;
use super::{HostId, Link};
use crate::address::{Address, SegmentId};
use crate::codec::{Reader, Writer, digest};
use crate::gc::ranges::{Live, keep};
use crate::log::container::{Codec, Container, Packer, Sink, Source};
use crate::{Error, Result, VolumeId};

const INDEX_MEMORY_BYTES: u64 = 32 << 20;
const COPY_BYTES: u32 = 1 << 20;

/// The packs of one upload have serials in a row, which lets a reader fetch ahead across them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PackId {
    pub host: HostId,
    pub serial: u64,
}

impl fmt::Display for PackId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{:016x}", self.host, self.serial)
    }
}

impl PackId {
    pub fn plus(self, count: u64) -> Self {
        Self { serial: self.serial.wrapping_add(count), ..self }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (host, serial) = text.split_once('-')?;
        let number = |text| u64::from_str_radix(text, 16).ok();
        Some(Self { host: HostId(number(host)?), serial: number(serial)? })
    }

    pub fn encode(self, out: &mut Vec<u8>) -> &mut Vec<u8> {
        out.u64(self.host.0).u64(self.serial)
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        Ok(Self { host: HostId(input.u64()?), serial: input.u64()? })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Pack {
    pub id: PackId,
    pub size: u32,
    /// Where the frames end and the index begins.
    pub frames_end: u32,
    /// Of the whole object.
    pub digest: [u8; 16],
    /// The manifest that it came with, and the one that condemned it.
    pub added: u64,
    pub condemned: Option<u64>,
    pub spans: BTreeMap<SegmentId, Range<u32>>,
}

impl Pack {
    pub fn spans(&self, address: Address) -> bool {
        self.spans.get(&address.segment).is_some_and(|span| span.contains(&address.offset))
    }

    pub fn object(&self, volume: VolumeId) -> Object {
        Object { volume, pack: self.id, size: self.size, frames_end: self.frames_end }
    }

    pub fn encode<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        self.id.encode(out).u32(self.size).u32(self.frames_end).raw(&self.digest);
        out.varint(self.added).option(self.condemned, Writer::varint);
        out.varint(self.spans.len() as u64);
        for (segment, span) in &self.spans {
            segment.at(span.start).encode(out).u32(span.end);
        }
        out
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        let span = |input: &mut Reader| {
            let start = Address::decode(input)?;
            Ok((start.segment, start.offset..input.u32()?))
        };
        let pack = Self {
            id: PackId::decode(input)?,
            size: input.u32()?,
            frames_end: input.u32()?,
            digest: input.array()?,
            added: input.varint()?,
            condemned: input.option(Reader::varint)?,
            spans: (0..input.varint()?).map(|_| span(input)).collect::<Result<_>>()?,
        };
        input.require(pack.frames_end < pack.size)?;
        Ok(pack)
    }
}

/// Cuts a set of bytes into the contents of packs, in the order of their addresses.
pub(super) fn split(live: &Live, pack_bytes: u32) -> Vec<Vec<(Address, u32)>> {
    let (mut contents, mut room) = (Vec::<Vec<_>>::new(), 0);
    for (segment, ranges) in live {
        for Range { mut start, end } in ranges.iter() {
            while start < end {
                if room == 0 {
                    contents.push(Vec::new());
                    room = pack_bytes;
                }
                let (len, last) = ((end - start).min(room).min(COPY_BYTES), contents.len() - 1);
                contents[last].push((segment.at(start), len));
                (start, room) = (start + len, room - len);
            }
        }
    }
    contents
}

/// An open pack.
pub(super) struct Index {
    pub container: Container,
    pub held: Live,
}

impl Index {
    pub fn new(container: Container) -> Self {
        let mut held = Live::new();
        container.ranges().for_each(|range| keep(&mut held, range));
        Self { container, held }
    }

    /// How many bytes in a row it holds from `address` on, if any.
    pub fn run_at(&self, address: Address) -> Option<u32> {
        Some(self.held.get(&address.segment)?.end_of(address.offset)? - address.offset)
    }
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<PackId, Arc<Index>> for ByMemory {
    fn weight(&self, _: &PackId, index: &Arc<Index>) -> u64 {
        512 + 48 * index.container.ranges().len() as u64 + index.container.held_bytes() / 2048
    }
}

/// The packs that are open.
pub(super) struct Indexes(quick_cache::sync::Cache<PackId, Arc<Index>, ByMemory>);

impl Default for Indexes {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::with_weighter(256, INDEX_MEMORY_BYTES, ByMemory))
    }
}

impl Indexes {
    pub fn forget(&self, pack: PackId) {
        self.0.remove(&pack);
    }
}

/// A pack, read through the cache.
struct Fetched(Weak<Link>, Object);

impl Source for Fetched {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let offset = u32::try_from(offset).unwrap_or(u32::MAX);
        self.0.upgrade().ok_or(Error::Gone)?.read_object(self.1, offset, out)
    }
}

impl Link {
    pub(super) fn open_pack(self: &Arc<Self>, volume: VolumeId, pack: &Pack) -> Result<Arc<Index>> {
        if let Some(index) = self.indexes.0.get(&pack.id) {
            return Ok(index);
        }
        let object = pack.object(volume);
        let open =
            || Container::over(Box::new(Fetched(Arc::downgrade(self), object)), pack.size.into());
        let container = match open() {
            Err(Error::Damaged(_)) if self.cache.forget(object) => open(),
            result => result,
        };
        let index = Arc::new(Index::new(container?));
        self.indexes.0.insert(pack.id, index.clone());
        Ok(index)
    }

    /// Fetches a whole pack past the cache, and checks it.
    pub(super) fn download(&self, volume: VolumeId, pack: &Pack) -> Result<Index> {
        let key = pack_key(volume, pack.id);
        let bytes = self.get(&key, None)?.filter(|bytes| digest(bytes) == pack.digest);
        let bytes = bytes.ok_or_else(|| Error::damaged(format!("{key} is missing or changed")))?;
        Container::over(Box::new(bytes), pack.size.into()).map(Index::new)
    }

    /// A new id, with free serials after it.
    pub(super) fn first_pack_id(&self) -> PackId {
        PackId { host: self.host, serial: self.machine.random.next() }
    }

    /// Makes a pack of what `read` gives for each part of `content`. No manifest names it yet.
    pub(super) fn upload(
        &self,
        volume: VolumeId,
        id: PackId,
        content: &[(Address, u32)],
        read: impl Fn(Address, &mut [u8]) -> Result<()>,
    ) -> Result<Pack> {
        let total: usize = content.iter().map(|(_, len)| *len as usize).sum();
        let (mut bytes, mut buffer) = (Vec::with_capacity(total + total / 64), Vec::new());
        let mut spans = BTreeMap::<SegmentId, Range<u32>>::new();
        let mut packer = Packer::new(Sink::Memory(&mut bytes), Codec::Zstd);
        for (address, len) in content {
            buffer.resize(*len as usize, 0);
            read(*address, &mut buffer)?;
            packer.push(*address, &buffer)?;
            spans.entry(address.segment).or_insert(address.offset..0).end = address.offset + len;
        }
        let frames_end = u32::try_from(packer.finish()?).unwrap_or(u32::MAX);
        let (size, digest) = (crate::codec::len32(bytes.len()), digest(&bytes));
        let pack = Pack { id, size, frames_end, digest, added: 0, condemned: None, spans };
        // The next upload asks what this one holds.
        self.cache.keep_index(pack.object(volume), &bytes[frames_end as usize..]);
        self.put(&pack_key(volume, id), bytes)?;
        Ok(pack)
    }
}
