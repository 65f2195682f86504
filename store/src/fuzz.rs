//! Each parser of the store's formats, as a fuzzer wants it: any bytes in, and no panic out.
//!
//! Checksums are put right first, or no changed input would get past them.

use std::fs::File;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::address::{Address, BLOCK, BLOCK_BYTES, Position, SegmentId};
use crate::anchor::Anchor;
use crate::codec::{Writer, digest};
use crate::host::DiskFile;
use crate::log::container::{Codec, Container, Packer, Sink, TRAILER_BYTES};
use crate::log::group::{HEADER_BYTES, Header, OpenGroup, header_checksum};
use crate::record::{Edit, Record};
use crate::refs::{RefChange, Table};
pub use crate::remote::fuzz::MANIFEST;
use crate::tree::{EXTENT_TAG, Node};
use crate::{Error, Extent, RefId, RefInfo, RefKind, Result, Timestamp};

/// One format.
pub struct Format {
    /// Valid inputs, to start from.
    pub samples: fn() -> Result<Vec<Vec<u8>>>,
    /// Parses, and uses what it got.
    pub parse: fn(&[u8]) -> Result<()>,
}

impl Format {
    /// Parses `input`, and each sample with `input` laid over it, so a fuzzer needs no corpus.
    pub fn fuzz(&self, input: &[u8]) {
        let _ = (self.parse)(input);
        for mut sample in (self.samples)().expect("the samples can be made") {
            // From the end as well, where a container has its index.
            let mut reversed = sample.clone();
            sample.iter_mut().zip(input).for_each(|(byte, mask)| *byte ^= mask);
            reversed.iter_mut().rev().zip(input).for_each(|(byte, mask)| *byte ^= mask);
            let _ = ((self.parse)(&sample), (self.parse)(&reversed));
        }
    }
}

pub(crate) const AT: Address =
    Address { segment: SegmentId { number: 1, writer: 2 }, offset: BLOCK };

fn file_with(bytes: &[u8]) -> Result<Arc<File>> {
    let file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).map_err(std::io::Error::from)?);
    file.write_at(0, bytes)?;
    Ok(Arc::new(file))
}

pub(crate) fn reseal(sealed: &mut [u8]) {
    if let Some((content, stated)) = sealed.split_last_chunk_mut() {
        *stated = digest(content);
    }
}

fn extent_value() -> Vec<u8> {
    let mut value = vec![EXTENT_TAG];
    Extent::new(AT, &[7; 9000]).slice(100..8500).encode(&mut value);
    value
}

/// A record of the log.
pub const RECORD: Format = Format {
    samples: || {
        let mut edits = Record::edits_prefix(RefId(1), 300);
        Edit::Put { key: b"data", value: &extent_value() }.encode(&mut edits);
        Edit::Delete { key: b"gone" }.encode(&mut edits);
        Edit::DeleteRange { start: b"a", end: b"c" }.encode(&mut edits);
        let info = |id| RefInfo {
            parents: vec![RefId(1)],
            expires: Some(Timestamp::default()),
            ..RefInfo::new(RefId(id), format!("ref-{id}"), RefKind::Branch, Timestamp::default())
        };
        let changes = [
            RefChange::Put { info: info(1), tree_of: None },
            RefChange::Put { info: info(2), tree_of: Some(RefId(1)) },
            RefChange::Delete(RefId(1)),
            RefChange::Property { name: "quota".into(), value: Some(vec![1; 8]) },
        ];
        Ok(vec![edits, Record::encode_ref_changes(&changes)])
    },
    parse: |input| {
        let Record::RefChanges(changes) = Record::decode(input)? else { return Ok(()) };
        let mut table = Table::default();
        changes.into_iter().try_for_each(|change| table.apply(change))
    },
};

/// A group of records and payloads.
pub const GROUP: Format = Format {
    samples: || {
        let mut group = OpenGroup::default();
        group.push_payload(b"payload", false);
        group.push_record(&[&[9; 5000]]);
        Ok(vec![group.finish(AT, Position(5)).to_vec()])
    },
    parse: |input| {
        let mut bytes = input.to_vec();
        if let Some((fields, stated)) =
            bytes.get_mut(..HEADER_BYTES).and_then(<[u8]>::split_last_chunk_mut)
        {
            *stated = header_checksum(AT, fields).to_le_bytes();
        }
        let header =
            Header::decode(AT, &bytes).filter(|header| header.disk_bytes() as usize <= bytes.len());
        let (header, file) =
            (header.ok_or_else(|| Error::damaged("no group"))?, file_with(&bytes)?);
        header.payloads_are_whole(&*file, 0)?;
        header.read_records(&*file, 0)?.map(drop).ok_or_else(|| Error::damaged("bad records"))
    },
};

/// A node of a tree, with the extents in it.
pub const NODE: Format = Format {
    samples: || {
        let (mut leaf, mut inner) = (vec![0, 2], vec![1, 2]);
        leaf.u8(0).bytes(b"key").bytes(b"\0value").u8(2).bytes(b"z").bytes(&extent_value());
        inner.u8(0).bytes(b"").bytes(b"").u8(0).bytes(b"m").bytes(b"");
        for _ in 0..2 {
            AT.encode(&mut inner).varint(4000).raw(&[3; 16]).varint(1 << 40);
        }
        Ok(vec![leaf, inner])
    },
    parse: |input| {
        let halve = |extent: Extent| drop(extent.slice(extent.size() / 2..extent.size()));
        Node::decode(input)?.extents().try_for_each(|extent| extent.map(halve))
    },
};

/// A slot of the anchor.
pub const ANCHOR: Format = Format {
    samples: || Ok(vec![Anchor::first(AT).encode()]),
    parse: |input| {
        let mut slot = input.to_vec();
        slot.resize(BLOCK_BYTES, 0);
        reseal(&mut slot);
        Anchor::decode(&slot).map(drop)
    },
};

/// A container.
pub const CONTAINER: Format = Format {
    samples: || {
        let sample = |codec| {
            let file = file_with(&[])?;
            let mut packer = Packer::new(Sink::File(&*file), codec);
            packer.push(AT, &[1; 100])?;
            packer.push(AT.plus(200), &[2; 100])?;
            packer.finish()?;
            let mut bytes = vec![0; usize::try_from(file.size()?).unwrap_or(0)];
            file.read_at(0, &mut bytes)?;
            Ok(bytes)
        };
        [Codec::Raw, Codec::Zstd].into_iter().map(sample).collect()
    },
    parse: |input| {
        let mut bytes = input.to_vec();
        if let Some((front, trailers)) = bytes.split_last_chunk_mut::<{ 2 * TRAILER_BYTES }>() {
            reseal(&mut trailers[..TRAILER_BYTES]);
            let len = u32::from_le_bytes([12, 13, 14, 15].map(|at| trailers[at])) as usize;
            if let Some(start) = front.len().checked_sub(2 * len) {
                reseal(&mut front[start..][..len]);
            }
        }
        let container = Container::open(file_with(&bytes)?)?;
        [0, 250].into_iter().try_for_each(|skip| container.read(AT.plus(skip), &mut [0; 50]))
    },
};
