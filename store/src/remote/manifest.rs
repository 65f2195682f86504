//! The bytes of a manifest: a delta from the one before, or the full state.

use std::sync::Arc;

use super::HostId;
use super::pack::{Pack, PackId};
use super::state::{Change, Header, Member, Published, Stamp, State};
use crate::codec::{Reader, Writer, digest, seal, unseal};
use crate::tree::StoredRoot;
use crate::{Error, RefId, RefInfo, RefKind, Result, VolumeId};

const MAGIC: [u8; 8] = *b"RAMETMAN";
const VERSION: u16 = 1;
const DELTA: u8 = 0;
const FULL: u8 = 1;

fn begin(kind: u8, volume: VolumeId, number: u64, digest: &[u8; 16]) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    out.u16(VERSION).u8(kind).u64(volume.0).u64(number).raw(digest);
    out
}

fn end(mut out: Vec<u8>, changes: &[Change]) -> Vec<u8> {
    changes.iter().for_each(|change| encode_change(change, &mut out));
    seal(out)
}

/// The number and the digest that a manifest states, and the rest of it.
fn open(bytes: &[u8], kind: u8, volume: VolumeId) -> Result<(u64, [u8; 16], Reader<'_>)> {
    let content = unseal(bytes).ok_or_else(|| Error::damaged("a manifest fails its digest"))?;
    let mut input = Reader::new(content, "a manifest");
    let (magic, version) = (input.array()?, input.u16()?);
    input.require(magic == MAGIC)?;
    if version != VERSION {
        return Err(Error::Unsupported(format!("a manifest of version {version}")));
    }
    let stated = (input.u8()?, input.u64()?);
    input.require(stated == (kind, volume.0))?;
    Ok((input.u64()?, input.array()?, input))
}

impl State {
    /// The delta that follows this state.
    pub fn delta(
        &self,
        volume: VolumeId,
        host: HostId,
        stamp: Stamp,
        changes: &[Change],
    ) -> Vec<u8> {
        let mut out = begin(DELTA, volume, self.number + 1, &self.digest);
        encode_stamp(stamp, out.u64(host.0));
        end(out, changes)
    }

    /// Applies a delta; false if it follows another state. After an error the state is of no use.
    pub fn advance(&mut self, volume: VolumeId, delta: &[u8]) -> Result<bool> {
        let (number, previous, mut input) = open(delta, DELTA, volume)?;
        if (Some(number), previous) != (self.number.checked_add(1), self.digest) {
            return Ok(false);
        }
        let (host, stamp) = (HostId(input.u64()?), decode_stamp(&mut input)?);
        self.apply_all(input)?;
        if let Some(member) = self.members.get_mut(&host) {
            member.stamp = stamp;
        }
        (self.number, self.digest) = (number, digest(delta));
        Ok(true)
    }

    pub fn encode(&self, volume: VolumeId) -> Vec<u8> {
        self.encode_since(volume, &Self::default())
    }

    /// As [`Self::encode`], with only what differs from `earlier`.
    pub fn encode_since(&self, volume: VolumeId, earlier: &Self) -> Vec<u8> {
        end(begin(FULL, volume, self.number, &self.digest), &self.changes_since(earlier))
    }

    pub fn decode(volume: VolumeId, full: &[u8]) -> Result<Self> {
        let mut state = Self::default();
        state.overlay(volume, full).map(|()| state)
    }

    /// Becomes the state that [`Self::encode_since`] described.
    pub fn overlay(&mut self, volume: VolumeId, bytes: &[u8]) -> Result<()> {
        let input;
        (self.number, self.digest, input) = open(bytes, FULL, volume)?;
        self.apply_all(input)
    }

    fn apply_all(&mut self, mut input: Reader) -> Result<()> {
        while !input.is_empty() {
            self.apply(decode_change(&mut input)?);
        }
        Ok(())
    }
}

fn encode_stamp(stamp: Stamp, out: &mut Vec<u8>) -> &mut Vec<u8> {
    out.u64(stamp.token).u64(stamp.nonce).time(stamp.time)
}

fn decode_stamp(input: &mut Reader) -> Result<Stamp> {
    Ok(Stamp { token: input.u64()?, nonce: input.u64()?, time: input.time()? })
}

fn encode_change(change: &Change, out: &mut Vec<u8>) {
    match change {
        Change::Header(header) => {
            out.u8(1).varint(header.ranges).u8(header.closing.into());
            out.varint(header.collected_packs).varint(header.collected_bytes)
        }
        Change::Member(host, member) => {
            out.u8(2).u64(host.0).bytes(member.name.as_bytes()).varint(member.acknowledged);
            encode_stamp(member.stamp, out)
        }
        Change::Leave(host) => out.u8(3).u64(host.0),
        Change::Ref(published) => {
            published.info.encode(out.u8(4));
            out.option(published.root, |out, root| root.encode(out));
            out.u64(published.host.0).time(published.as_of)
        }
        Change::Unref(id) => out.u8(5).varint(id.0),
        Change::Pack(pack) => pack.encode(out.u8(6)),
        Change::Unpack(id) => id.encode(out.u8(7)),
    };
}

fn decode_change(input: &mut Reader) -> Result<Change> {
    Ok(match input.u8()? {
        1 => Change::Header(Header {
            ranges: input.narrow::<u32>()?.into(),
            closing: input.u8()? != 0,
            collected_packs: input.varint()?,
            collected_bytes: input.varint()?,
        }),
        2 => Change::Member(
            HostId(input.u64()?),
            Member {
                name: input.string()?,
                acknowledged: input.varint()?,
                stamp: decode_stamp(input)?,
            },
        ),
        3 => Change::Leave(HostId(input.u64()?)),
        4 => {
            let published = Published {
                info: RefInfo::decode(input)?,
                root: input.option(StoredRoot::decode)?,
                host: HostId(input.u64()?),
                as_of: input.time()?,
            };
            let Published { info, host, .. } = &published;
            input.require((info.kind == RefKind::Hidden || info.id.0 != 0) && host.0 != 0)?;
            Change::Ref(Arc::new(published))
        }
        5 => Change::Unref(RefId(input.varint()?)),
        6 => Change::Pack(Arc::new(Pack::decode(input)?)),
        7 => Change::Unpack(PackId::decode(input)?),
        _ => return Err(input.malformed()),
    })
}
