//! What is known of a ref besides its tree, and the changes to that which the log records.

use std::fmt;

use crate::codec::{Reader, Writer};
use crate::names::AUTOMATIC_PREFIX;
use crate::remote::HostId;
use crate::tree::StoredRoot;
use crate::{Result, Timestamp};

/// Names a ref within its volume for good: an id is never reused, as a name may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RefId(pub u64);

impl RefId {
    /// Each host of a volume counts its refs in a range of its own.
    pub(crate) const RANGE_BITS: u32 = 32;

    pub(crate) fn range(self) -> u64 {
        self.0 >> Self::RANGE_BITS
    }

    /// A short spelling, for the names that Ramet chooses.
    pub(crate) fn suffix(self) -> String {
        match self.range() {
            0 => self.to_string(),
            range => format!("{range}-{}", self.0 - (range << Self::RANGE_BITS)),
        }
    }
}

impl fmt::Display for RefId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a ref is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefKind {
    /// A writable head.
    Branch = 0,
    /// A frozen tree.
    Checkpoint = 1,
    /// A writable head with no name, for Ramet's own use.
    Hidden = 2,
}

/// Set in the byte of a ref's kind when a host follows it.
const FOLLOWED: u8 = 0x80;

/// Parts a ref's request, its maker and its lineage, where they are stored. No user's request may hold it.
pub(super) const BEFORE_MAKER: &str = "\u{1}";

/// A ref's description.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefInfo {
    /// Its id.
    pub id: RefId,
    /// Its name, unique in the volume.
    pub name: String,
    /// Branch or checkpoint.
    pub kind: RefKind,
    /// When it was made.
    pub created: Timestamp,
    /// What its maker said of it.
    pub message: String,
    /// The checkpoints that it follows. A branch follows its latest one.
    pub parents: Vec<RefId>,
    /// The checkpoint that its changes are measured from. A branch keeps its base alive.
    pub base: Option<RefId>,
    /// The checkpoint that a branch last made by request or went back to.
    pub mark: Option<RefId>,
    /// The branch that it was taken or forked from, which may be gone.
    pub origin: Option<RefId>,
    /// When it is deleted by itself.
    pub expires: Option<Timestamp>,
    /// The id of the request that made it, by which a retry is recognised; or empty.
    pub request: String,
    /// Whose operation made it: see [`crate::made_by`]. Empty for the store's owner.
    pub maker: String,
    /// The independent fork that it is or descends from, which may be gone.
    pub lineage: Option<RefId>,
    /// The other host that it belongs to. It is then read-only here, and follows that host.
    pub host: Option<HostId>,
}

impl RefInfo {
    pub(crate) fn new(id: RefId, name: String, kind: RefKind, created: Timestamp) -> Self {
        let (message, request, maker, parents) = Default::default();
        Self {
            id,
            name,
            kind,
            created,
            message,
            parents,
            base: None,
            mark: None,
            origin: None,
            expires: None,
            request,
            maker,
            lineage: None,
            host: None,
        }
    }

    /// Whether Ramet made this checkpoint by itself.
    pub fn is_automatic(&self) -> bool {
        self.name.starts_with(AUTOMATIC_PREFIX)
    }

    /// Whether it is an automatic checkpoint that lasts for as long as a ref is measured from it.
    pub(crate) fn is_only_a_base(&self) -> bool {
        self.is_automatic() && self.expires.is_none()
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.id.0).bytes(self.name.as_bytes());
        match self.host {
            Some(host) => out.u8(self.kind as u8 | FOLLOWED).u64(host.0),
            None => out.u8(self.kind as u8),
        };
        out.time(self.created);
        out.bytes(self.message.as_bytes()).varint(self.parents.len() as u64);
        for parent in &self.parents {
            out.varint(parent.0);
        }
        for id in [self.base, self.mark, self.origin] {
            out.option(id, |out, id| out.varint(id.0));
        }
        // One string holds all three, so that a host of format 1 that shares the bucket reads it and passes it on.
        let lineage = self.lineage.map(|id| id.0.to_string()).unwrap_or_default();
        let request = [&*self.request, &self.maker, &lineage].join(BEFORE_MAKER);
        out.option(self.expires, Writer::time)
            .bytes(request.trim_end_matches(BEFORE_MAKER).as_bytes());
    }

    pub(crate) fn decode(input: &mut Reader) -> Result<Self> {
        let (id, name, kind) = (decode_id(input)?, input.string()?, input.u8()?);
        let mut info = Self {
            id,
            name,
            host: (kind & FOLLOWED != 0).then(|| input.u64().map(HostId)).transpose()?,
            kind: match kind & !FOLLOWED {
                0 => RefKind::Branch,
                1 => RefKind::Checkpoint,
                2 => RefKind::Hidden,
                _ => return Err(input.malformed()),
            },
            created: input.time()?,
            message: input.string()?,
            parents: (0..input.varint()?).map(|_| decode_id(input)).collect::<Result<_>>()?,
            base: input.option(decode_id)?,
            mark: input.option(decode_id)?,
            origin: input.option(decode_id)?,
            expires: input.option(Reader::time)?,
            request: input.string()?,
            maker: String::new(),
            lineage: None,
        };
        if let Some((request, rest)) = info.request.split_once(BEFORE_MAKER) {
            let (maker, lineage) = rest.split_once(BEFORE_MAKER).unwrap_or((rest, ""));
            info.lineage = lineage.parse().ok().map(RefId);
            (info.request, info.maker) = (request.into(), maker.into());
        }
        Ok(info)
    }
}

fn decode_id(input: &mut Reader) -> Result<RefId> {
    input.varint().map(RefId)
}

/// One step of a change to the table of refs.
#[derive(Debug)]
pub(crate) enum RefChange {
    /// Makes or updates a ref. It takes the tree that `tree_of` has at this step; with none it
    /// keeps its own, or starts empty.
    Put {
        info: RefInfo,
        tree_of: Option<RefId>,
    },
    Delete(RefId),
    /// Makes or updates a ref, with a tree that the bucket holds.
    Adopt {
        info: RefInfo,
        root: Option<StoredRoot>,
    },
    /// Sets or clears a setting of the volume.
    Property {
        name: String,
        value: Option<Vec<u8>>,
    },
}

impl RefChange {
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Put { info, tree_of } => {
                info.encode(out.u8(1).option(*tree_of, |out, id| out.varint(id.0)))
            }
            Self::Adopt { info, root } => {
                info.encode(out.u8(4).option(*root, |out, root| root.encode(out)))
            }
            Self::Delete(id) => {
                out.u8(2).varint(id.0);
            }
            Self::Property { name, value } => {
                out.u8(3).bytes(name.as_bytes()).option(value.as_deref(), Writer::bytes);
            }
        }
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        match input.u8()? {
            1 => Ok(Self::Put { tree_of: input.option(decode_id)?, info: RefInfo::decode(input)? }),
            4 => Ok(Self::Adopt {
                root: input.option(StoredRoot::decode)?,
                info: RefInfo::decode(input)?,
            }),
            2 => decode_id(input).map(Self::Delete),
            3 => Ok(Self::Property {
                name: input.string()?,
                value: input.option(Reader::bytes)?.map(Vec::from),
            }),
            _ => Err(input.malformed()),
        }
    }
}
