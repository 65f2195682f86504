//! Git's index: the paths that it tracks, and what is staged for each.

use std::collections::BTreeMap;

use super::{MAX_FILE_BYTES, Repository, take, take_offset, take_u32};
use crate::{Result, path};

/// For each path, the mode, stage and object of its entries. Times and sizes are left out.
#[derive(Default, PartialEq, Eq)]
pub struct Index(BTreeMap<Vec<u8>, Vec<u8>>);

impl Index {
    /// Whether it tracks a file. A sparse index holds a whole folder as one entry.
    pub fn tracks(&self, file: &[u8]) -> bool {
        let mut folders = (0..file.len()).filter(|end| file[*end] == b'/').map(|end| &file[..=end]);
        self.0.contains_key(file) || folders.any(|folder| self.0.contains_key(folder))
    }
}

impl Repository<'_> {
    /// The index of one checkout (see `Refs::checkouts`); none if it cannot be understood.
    pub fn index(&self, checkout: &[u8]) -> Result<Option<Index>> {
        let read = |name: &[u8]| -> Result<_> {
            let bytes = self.read(&path::join(checkout, name))?.unwrap_or_default();
            // Only the configuration says which hash it uses, but only one of them fits.
            let parsed = || parse(&bytes, 20).or_else(|| parse(&bytes, 32));
            Ok(if bytes.is_empty() { Some(Default::default()) } else { parsed() })
        };
        let Some((mut index, shared)) = read(b"index")? else { return Ok(None) };
        if let Some(hash) = shared {
            let name = format!("sharedindex.{}", hex::encode(hash));
            let Some((more, _)) = read(name.as_bytes())? else { return Ok(None) };
            more.0
                .into_iter()
                .for_each(|(path, entry)| index.0.entry(path).or_default().extend(entry));
        }
        Ok(Some(index))
    }
}

/// The entries, and the hash of the shared index if this one is split.
fn parse(bytes: &[u8], hash_len: usize) -> Option<(Index, Option<Vec<u8>>)> {
    let input = &mut bytes.get(..bytes.len().checked_sub(hash_len)?)?.strip_prefix(b"DIRC")?;
    let (version, count) = (take_u32(input).filter(|v| (2..=4).contains(v))?, take_u32(input)?);
    let (mut index, mut name, mut name_bytes) = (Index::default(), Vec::new(), 0);
    for _ in 0..count {
        let before = input.len();
        let (mode, object) = (&take(input, 40)?[24..28], take(input, hash_len)?);
        let flags = take(input, 2)?[0];
        let more_flags = take(input, if flags & 0x40 == 0 { 0 } else { 2 })?;
        // Version 4 gives how much to drop from the end of the name before.
        let dropped = if version == 4 { take_offset(input)?.try_into().ok()? } else { name.len() };
        name.truncate(name.len().checked_sub(dropped)?);
        let end = input.iter().position(|byte| *byte == 0)?;
        name.extend(take(input, end)?);
        take(input, if version == 4 { 1 } else { 8 - (before - input.len()) % 8 })?;
        name_bytes = Some(name_bytes + name.len()).filter(|sum| *sum <= MAX_FILE_BYTES)?;
        let entry = index.0.entry(name.clone()).or_default();
        entry.extend([mode, object, &[flags & 0x30], more_flags].concat());
    }
    let mut shared = None;
    while !input.is_empty() {
        let (signature, len) = (take(input, 4)?, take_u32(input)?);
        let body = take(input, len.try_into().ok()?)?;
        if signature == b"link" {
            shared = Some(body.get(..hash_len)?.to_vec());
        }
    }
    Some((index, shared))
}
