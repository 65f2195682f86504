//! What S3 knows of an object beyond its bytes, and how that is stored beside the file.
//!
//! ```text
//! format u8 = 1 | data version [16] | etag | upload | count, (name, value)… | checksum | count, (size, digest)…
//! checksum: algorithm u8 (0: none), then composite u8 | digest
//! ```
//! Counts and sizes are varints, and a string of bytes follows its length. On a directory, what follows is the body of
//! the key that ends in a slash.

use ramet_store::codec::{Reader, Writer};

use super::{Error, Result};
use crate::diff::compare::Item;
use crate::{Edit, Ino, SetInode, Version};

const FORMAT: u8 = 1;
const MAX_STORED_BYTES: usize = 64 << 10;

/// A checksum algorithm of S3. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the algorithms'")]
pub enum Algorithm {
    Crc32 = 1,
    Crc32c = 2,
    Crc64Nvme = 3,
    Sha1 = 4,
    Sha256 = 5,
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: [Self; 5] =
        [Self::Crc32, Self::Crc32c, Self::Crc64Nvme, Self::Sha1, Self::Sha256];
}

/// A checksum that was verified when the object was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checksum {
    /// How it was computed.
    pub algorithm: Algorithm,
    /// It covers the parts' digests, not the bytes.
    pub composite: bool,
    /// Big-endian. Empty in an upload that is still in progress.
    pub digest: Vec<u8>,
}

/// One part of a completed upload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartSummary {
    /// In bytes.
    pub size: u64,
    /// By the object's algorithm. Empty if it has none, or has too many parts to keep their digests.
    pub digest: Vec<u8>,
}

/// What S3 knows of an object beyond its bytes. It lapses when the bytes change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// Without quotes.
    pub etag: String,
    /// The id of the multipart upload that made the object, or empty.
    pub upload: String,
    /// Content headers and user metadata, by lower-case header name.
    pub headers: Vec<(String, String)>,
    /// The checksum that the client asked for.
    pub checksum: Option<Checksum>,
    /// Empty unless a multipart upload made the object.
    pub parts: Vec<PartSummary>,
}

impl Metadata {
    pub(super) fn encode(&self, version: Version) -> Result<Vec<u8>> {
        let mut forms =
            [true, false].into_iter().map(|part_digests| self.encode_with(version, part_digests));
        forms.find(|bytes| bytes.len() <= MAX_STORED_BYTES).ok_or(Error::MetadataTooLarge)
    }

    fn encode_with(&self, version: Version, part_digests: bool) -> Vec<u8> {
        let mut out = Vec::new();
        out.u8(FORMAT).raw(&version.0).bytes(self.etag.as_bytes()).bytes(self.upload.as_bytes());
        out.varint(self.headers.len() as u64);
        for (name, value) in &self.headers {
            out.bytes(name.as_bytes()).bytes(value.as_bytes());
        }
        match &self.checksum {
            Some(sum) => out.u8(sum.algorithm as u8).u8(sum.composite.into()).bytes(&sum.digest),
            None => out.u8(0),
        };
        out.varint(self.parts.len() as u64);
        for part in &self.parts {
            out.varint(part.size).bytes(if part_digests { &part.digest } else { &[] });
        }
        out
    }

    /// The data version that the metadata describes, the metadata, and what follows it.
    pub(super) fn decode(bytes: &[u8]) -> ramet_store::Result<(Version, Self, &[u8])> {
        let unknown = |what: &str, id: u8| ramet_store::Error::Unsupported(format!("{what} {id}"));
        let mut input = Reader::new(bytes, "an object's metadata");
        match input.u8()? {
            FORMAT => {}
            other => return Err(unknown("object metadata of format", other)),
        }
        let version = Version(input.array()?);
        let mut metadata =
            Self { etag: input.string()?, upload: input.string()?, ..Self::default() };
        for _ in 0..input.varint()? {
            metadata.headers.push((input.string()?, input.string()?));
        }
        if let id @ 1.. = input.u8()? {
            let algorithm = Algorithm::ALL.into_iter().find(|known| *known as u8 == id);
            let algorithm = algorithm.ok_or_else(|| unknown("checksum algorithm", id))?;
            metadata.checksum = Some(Checksum {
                algorithm,
                composite: input.u8()? != 0,
                digest: input.bytes()?.to_vec(),
            });
        }
        for _ in 0..input.varint()? {
            metadata
                .parts
                .push(PartSummary { size: input.varint()?, digest: input.bytes()?.to_vec() });
        }
        Ok((version, metadata, input.rest()))
    }
}

/// Gives `to`, a whole copy of `item`, what S3 knows of that, unless it has lapsed.
pub(crate) fn carry_metadata(edit: &mut Edit, item: &Item, to: Ino) -> crate::Result<()> {
    let Some(stored) = item.tree.object_metadata(item.ino)? else { return Ok(()) };
    let (version, metadata, body) = Metadata::decode(&stored)?;
    if version != item.inode.version && !item.inode.is_directory() {
        return Ok(());
    }
    let copy = edit.set(to, &SetInode { implicit: Some(false), ..SetInode::default() })?;
    edit.set_object_metadata(to, Some(&[&metadata.encode_with(copy.version, true), body].concat()))
}

/// The headers that S3 serves with a file, unless they have lapsed.
pub(crate) fn headers_of(item: &Item) -> crate::Result<Vec<(String, String)>> {
    let Some(stored) = item.tree.object_metadata(item.ino)? else { return Ok(Vec::new()) };
    let (version, metadata, _) = Metadata::decode(&stored)?;
    Ok(if version == item.inode.version { metadata.headers } else { Vec::new() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_parts(count: usize) -> Metadata {
        Metadata {
            etag: format!("abc-{count}"),
            upload: "id".into(),
            headers: vec![("x-amz-meta-a".into(), "é".repeat(1000))],
            checksum: Some(Checksum {
                algorithm: Algorithm::Sha256,
                composite: true,
                digest: vec![1; 32],
            }),
            parts: vec![PartSummary { size: 5 << 30, digest: vec![2; 32] }; count],
        }
    }

    #[test]
    fn metadata_survives_encoding_and_no_prefix_of_it_decodes() {
        let bytes = with_parts(3).encode(Version([7; 16])).unwrap();
        assert_eq!(Metadata::decode(&bytes).unwrap(), (Version([7; 16]), with_parts(3), &[][..]));
        assert!((0..bytes.len()).all(|length| Metadata::decode(&bytes[..length]).is_err()));
    }

    #[test]
    fn the_largest_upload_keeps_the_size_of_every_part() {
        let bytes = with_parts(10_000).encode(Version([0; 16])).unwrap();
        let (_, stored, _) = Metadata::decode(&bytes).unwrap();
        assert_eq!(stored.parts, vec![PartSummary { size: 5 << 30, digest: Vec::new() }; 10_000]);
    }
}
