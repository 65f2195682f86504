//! Git's commits, loose or in packs, and walks through their history.

use std::collections::{HashSet, VecDeque};
use std::io::Read;

use flate2::bufread::ZlibDecoder;

use super::{Repository, take, take_offset, take_u32};
use crate::{Ino, Result, Tree};

/// Only commits are read, and a larger one is taken for something else.
const MAX_OBJECT_BYTES: usize = 1 << 20;
const MAX_DELTAS: usize = 256;
/// How far a search for an ancestor goes.
const MAX_SEARCHED: usize = 10_000;

const PACKED_COMMIT: u8 = 1;
const DELTA_BY_OFFSET: u8 = 6;
const DELTA_BY_NAME: u8 = 7;

/// A commit of a git repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// In hex.
    pub id: String,
    /// The first line of its message.
    pub subject: String,
    parents: Vec<String>,
}

/// The objects of one repository.
pub struct Objects<'a> {
    repository: Repository<'a>,
    packs: Vec<Pack<'a>>,
}

struct Pack<'a> {
    tree: &'a Tree,
    index: Ino,
    data: Ino,
}

impl<'a> Repository<'a> {
    pub fn objects(self) -> Result<Objects<'a>> {
        let mut packs = Vec::new();
        for name in self.names_in(b"objects/pack")? {
            let Some(stem) = name.strip_suffix(b".idx") else { continue };
            let file = |ending: &[u8]| self.file(&[b"objects/pack/", stem, ending].concat());
            let files = file(b".idx")?.zip(file(b".pack")?);
            packs.extend(files.map(|(index, data)| Pack { tree: self.tree, index, data }));
        }
        Ok(Objects { repository: self, packs })
    }
}

impl Objects<'_> {
    fn loose(&self, id: &str) -> Result<Option<Ino>> {
        let Some((folder, name)) = id.split_at_checked(2) else { return Ok(None) };
        self.repository.file(format!("objects/{folder}/{name}").as_bytes())
    }

    fn packed(&self, id: &str) -> Result<Option<(&Pack<'_>, u64)>> {
        let name = hex::decode(id).unwrap_or_default();
        for pack in &self.packs {
            if let Some(offset) = pack.find(&name)? {
                return Ok(Some((pack, offset)));
            }
        }
        Ok(None)
    }

    fn has(&self, id: &str) -> Result<bool> {
        Ok(self.loose(id)?.is_some() || self.packed(id)?.is_some())
    }

    pub fn commit(&self, id: &str) -> Result<Option<Commit>> {
        let text = match (self.loose(id)?, self.packed(id)?) {
            (_, Some((pack, offset))) => pack.commit_at(offset, id.len() / 2)?,
            (Some(ino), None) => inflate(self.repository.tree, ino, 0)?.and_then(|whole| {
                let mut parts = whole.strip_prefix(b"commit ")?.splitn(2, |byte| *byte == 0);
                parts.nth(1).map(Vec::from)
            }),
            (None, None) => None,
        };
        Ok(text.map(|text| {
            let text = String::from_utf8_lossy(&text);
            let (head, message) = text.split_once("\n\n").unwrap_or((&text, ""));
            let parents = head.lines().filter_map(|line| line.strip_prefix("parent "));
            Commit {
                id: id.to_owned(),
                subject: message.lines().next().unwrap_or_default().chars().take(200).collect(),
                parents: parents.map(String::from).collect(),
            }
        }))
    }

    /// Up to `limit` commits that lead to `tip`, nearest first, which are neither `seen` nor `known`.
    pub fn history(
        &self,
        tip: &str,
        known: Option<&Self>,
        seen: &mut HashSet<String>,
        limit: usize,
    ) -> Result<Vec<Commit>> {
        let (mut commits, mut pending) = (Vec::new(), VecDeque::from([tip.to_owned()]));
        for _ in 0..MAX_SEARCHED {
            let Some(id) = pending.pop_front().filter(|_| commits.len() < limit) else { break };
            if seen.insert(id.clone())
                && !known.map_or(Ok(false), |known| known.has(&id))?
                && let Some(commit) = self.commit(&id)?
            {
                pending.extend(commit.parents.iter().take(MAX_SEARCHED - pending.len()).cloned());
                commits.push(commit);
            }
        }
        Ok(commits)
    }

    /// Whether `tip` is known to build on `ancestor`, which is one of the `others`.
    pub fn descends(&self, tip: &str, ancestor: &str, others: &Self) -> Result<bool> {
        Ok(self.has(ancestor)? && {
            let own = self.history(tip, Some(others), &mut HashSet::new(), MAX_SEARCHED)?;
            own.iter().flat_map(|commit| &commit.parents).any(|parent| parent == ancestor)
        })
    }
}

impl Pack<'_> {
    fn number(&self, at: u64) -> Result<Option<u64>> {
        Ok(take_u32(&mut &self.tree.read(self.index, at, 4)?[..]).map(u64::from))
    }

    /// Searches an index of version 2: a header, counts by first byte, names, CRCs, offsets.
    fn find(&self, name: &[u8]) -> Result<Option<u64>> {
        const NAMES: u64 = 8 + 256 * 4;
        let (Some(count), width) = (self.number(NAMES - 4)?, name.len() as u64) else {
            return Ok(None);
        };
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            match self.tree.read(self.index, NAMES + middle * width, name.len())?[..].cmp(name) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => {
                    let offsets = NAMES + count * (width + 4);
                    let offset = self.number(offsets + middle * 4)?;
                    let Some(large) = offset.and_then(|offset| offset.checked_sub(1 << 31)) else {
                        return Ok(offset);
                    };
                    let wide = self.tree.read(self.index, offsets + count * 4 + large * 8, 8)?;
                    return Ok(wide.try_into().ok().map(u64::from_be_bytes));
                }
            }
        }
        Ok(None)
    }

    fn commit_at(&self, mut offset: u64, hash_len: usize) -> Result<Option<Vec<u8>>> {
        let mut deltas: Vec<Vec<u8>> = Vec::new();
        while deltas.len() < MAX_DELTAS {
            let head = self.tree.read(self.data, offset, 64)?;
            let Some(size_end) = head.iter().position(|byte| *byte < 0x80) else { break };
            let (kind, input) = (head[0] >> 4 & 7, &mut &head[size_end + 1..]);
            let base = match kind {
                PACKED_COMMIT => None,
                DELTA_BY_OFFSET => take_offset(input).and_then(|back| offset.checked_sub(back)),
                DELTA_BY_NAME => take(input, hash_len).map_or(Ok(None), |name| self.find(name))?,
                _ => break,
            };
            let start = offset + (head.len() - input.len()) as u64;
            let Some(body) = inflate(self.tree, self.data, start)? else { break };
            if kind == PACKED_COMMIT {
                return Ok(deltas.iter().rev().try_fold(body, |base, delta| patch(&base, delta)));
            }
            let Some(base) = base else { break };
            deltas.push(body);
            offset = base;
        }
        Ok(None)
    }
}

/// Reads in growing steps, since nothing says where the deflated bytes end.
fn inflate(tree: &Tree, ino: Ino, offset: u64) -> Result<Option<Vec<u8>>> {
    for len in [4 << 10, MAX_OBJECT_BYTES] {
        let (deflated, mut out) = (tree.read(ino, offset, len)?, Vec::new());
        let mut decoder = ZlibDecoder::new(&deflated[..]).take(MAX_OBJECT_BYTES as u64);
        if decoder.read_to_end(&mut out).is_ok() {
            return Ok(Some(out));
        }
    }
    Ok(None)
}

/// Applies a delta: two sizes, then orders to copy from `base` or to insert.
fn patch(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    for _ in 0..2 {
        delta = &delta[delta.iter().position(|byte| *byte < 0x80)? + 1..];
    }
    let mut out = Vec::new();
    while let Some(&order) = delta.split_off_first() {
        let mut number = |bits: std::ops::Range<u8>| {
            let first = bits.start;
            bits.filter(|bit| order >> bit & 1 == 1).try_fold(0, |sum, bit| {
                Some(sum | usize::from(*delta.split_off_first()?) << (8 * (bit - first)))
            })
        };
        out.extend(if order < 0x80 {
            take(&mut delta, order.into())?
        } else {
            let (start, len) = (number(0..4)?, number(4..7)?);
            base.get(start..)?.get(..if len == 0 { 0x10000 } else { len })?
        });
        if out.len() > MAX_OBJECT_BYTES {
            return None;
        }
    }
    Some(out)
}
