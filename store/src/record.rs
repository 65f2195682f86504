//! A record: one atomic batch of changes, to one branch's tree or to the table of refs.

use crate::codec::{Reader, Writer};
use crate::refs::RefChange;
use crate::tree::{Nodes, Tree, check_entry};
use crate::{RefId, Result};

/// The most that one record holds, not counting the data that its extents point to.
pub(crate) const MAX_RECORD_BYTES: usize = 8 << 20;

const EDITS: u8 = 1;
const REF_CHANGES: u8 = 2;

const PUT: u8 = 1;
const DELETE: u8 = 2;
const DELETE_RANGE: u8 = 3;

#[derive(Debug)]
pub(crate) enum Record<'a> {
    /// `next_number` is the volume's counter, so that recovery hands out no number twice.
    Edits {
        branch: RefId,
        next_number: u64,
        edits: Vec<Edit<'a>>,
    },
    RefChanges(Vec<RefChange>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Edit<'a> {
    /// The value begins with its tag.
    Put {
        key: &'a [u8],
        value: &'a [u8],
    },
    Delete {
        key: &'a [u8],
    },
    DeleteRange {
        start: &'a [u8],
        end: &'a [u8],
    },
}

impl<'a> Record<'a> {
    /// What precedes the encoded edits in a record.
    pub fn edits_prefix(branch: RefId, next_number: u64) -> Vec<u8> {
        let mut out = Vec::with_capacity(24);
        out.u8(EDITS).varint(branch.0).varint(next_number);
        out
    }

    pub fn encode_ref_changes(changes: &[RefChange]) -> Vec<u8> {
        let mut out = vec![REF_CHANGES];
        changes.iter().for_each(|change| change.encode(&mut out));
        out
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut input = Reader::new(bytes, "a record of the log");
        match input.u8()? {
            EDITS => Ok(Self::Edits {
                branch: RefId(input.varint()?),
                next_number: input.varint()?,
                edits: until_end(input, Edit::decode)?,
            }),
            REF_CHANGES => until_end(input, RefChange::decode).map(Self::RefChanges),
            _ => Err(input.malformed()),
        }
    }
}

fn until_end<'a, T>(
    mut input: Reader<'a>,
    decode: impl Fn(&mut Reader<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    std::iter::from_fn(|| (!input.is_empty()).then(|| decode(&mut input))).collect()
}

impl<'a> Edit<'a> {
    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Put { key, value } => out.u8(PUT).bytes(key).bytes(value),
            Self::Delete { key } => out.u8(DELETE).bytes(key),
            Self::DeleteRange { start, end } => out.u8(DELETE_RANGE).bytes(start).bytes(end),
        };
    }

    fn decode(input: &mut Reader<'a>) -> Result<Self> {
        match input.u8()? {
            PUT => {
                let (key, value) = (input.bytes()?, input.bytes()?);
                check_entry(key, value)?;
                Ok(Self::Put { key, value })
            }
            DELETE => Ok(Self::Delete { key: input.bytes()? }),
            DELETE_RANGE => Ok(Self::DeleteRange { start: input.bytes()?, end: input.bytes()? }),
            _ => Err(input.malformed()),
        }
    }

    /// The one way that an edit reaches a tree, live and in recovery alike.
    pub fn apply(self, tree: &mut Tree, nodes: &Nodes) -> Result<()> {
        match self {
            Self::Put { key, value } => tree.put(nodes, key, value),
            Self::Delete { key } => tree.remove(nodes, key),
            Self::DeleteRange { start, end } => tree.remove_range(nodes, start, end),
        }
    }
}
