//! Answers the two questions that come before each new file, where its folder has just been made here: whether the name is
//! taken, and what the folder's attributes are. That spares an unpacking tool two trips to the host for each file.
//!
//! - A folder is known from its `mkdir` on, until the kernel asks for anything of it but those answers and new entries.
//! - A new entry gives its folder its own time of change, and a new folder adds a link, as on the host.
//! - A notice, a new host, and any request that could touch a folder that it does not name, end all knowledge.

use std::collections::{HashMap, HashSet};

use crate::wire::fuse::{self, op};

const NAME_BYTES_MAX: usize = 255;
/// Beyond this many, all are forgotten.
const NAMES_MAX: usize = 16_384;

/// The offsets in a reply that describes an entry.
mod entry {
    pub const NODE: usize = 16;
    pub const NAME_SECONDS: usize = 32;
    pub const ATTRIBUTES: usize = 56;
    pub const END: usize = 144;
}

/// A `fuse_attr`.
type Attributes = [u8; entry::END - entry::ATTRIBUTES];

struct Folder {
    /// All that it has, and perhaps more.
    names: HashSet<Vec<u8>>,
    /// Unknown while an entry is being made, and after that has failed.
    attributes: Option<Attributes>,
    /// How long the host lets the kernel keep an answer.
    seconds: u64,
}

/// An entry that is being made.
struct Making {
    is_folder: bool,
    parent: u64,
    before: Option<Attributes>,
}

#[derive(Default)]
pub struct Foresight {
    folders: HashMap<u64, Folder>,
    making: HashMap<u64, Making>,
    names: usize,
}

impl Foresight {
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Takes each request of the kernel's, and returns its reply if the host need not be asked.
    pub fn answer(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let (unique, node) = (fuse::unique(request)?, fuse::node(request)?);
        let name =
            |at: usize| request.get(fuse::HEADER_BYTES + at..)?.split(|byte| *byte == 0).next();
        match fuse::opcode(request)? {
            op::LOOKUP => {
                let (folder, name) = (self.folders.get(&node)?, name(0)?);
                if name.len() > NAME_BYTES_MAX
                    || name == b"."
                    || name == b".."
                    || folder.names.contains(name)
                {
                    return None;
                }
                // Node 0 says "no such name".
                let absent = [&[0; 16][..], &folder.seconds.to_le_bytes(), &[0; 104]];
                return Some(fuse::reply(unique, 0, &absent.concat()));
            }
            op::GETATTR => {
                let Folder { attributes, seconds, .. } = self.folders.get(&node)?;
                let body = [&seconds.to_le_bytes()[..], &[0; 8], attributes.as_ref()?];
                return Some(fuse::reply(unique, 0, &body.concat()));
            }
            op::SYMLINK => self.begin(unique, node, name(0)?, false),
            op::MKDIR => self.begin(unique, node, name(8)?, true),
            op::CREATE | op::MKNOD => self.begin(unique, node, name(16)?, false),
            op::RENAME | op::RENAME2 | op::RMDIR | op::BATCH_FORGET => self.clear(),
            _ => _ = self.folders.remove(&node),
        }
        None
    }

    fn begin(&mut self, unique: u64, parent: u64, name: &[u8], is_folder: bool) {
        if self.names >= NAMES_MAX {
            self.clear();
        }
        self.names += 1;
        let before = self.folders.get_mut(&parent).and_then(|folder| {
            folder.names.insert(name.into());
            folder.attributes.take()
        });
        self.making.insert(unique, Making { is_folder, parent, before });
    }

    /// Takes each reply of the host's, before the kernel does.
    pub fn learn(&mut self, reply: &[u8]) -> Option<()> {
        let Making { is_folder, parent, before } = self.making.remove(&fuse::unique(reply)?)?;
        let made: &Attributes = reply.get(entry::ATTRIBUTES..)?.first_chunk()?;
        if let Some(folder) = self.folders.get_mut(&parent) {
            folder.attributes = before.and_then(|before| with_entry(before, made, is_folder));
        }
        // On a share no answer lasts.
        let seconds =
            fuse::u64_at(reply, entry::NAME_SECONDS).filter(|seconds| is_folder && *seconds > 0)?;
        let folder = Folder { names: HashSet::new(), attributes: Some(*made), seconds };
        self.folders.insert(fuse::u64_at(reply, entry::NODE)?, folder);
        Some(())
    }
}

/// A folder's attributes once it has the entry that was `made`.
fn with_entry(mut folder: Attributes, made: &Attributes, is_folder: bool) -> Option<Attributes> {
    const MTIME: [usize; 2] = [32, 52];
    const CTIME: [usize; 2] = [40, 56];
    const LINKS: usize = 64;
    for [seconds, nanos] in [MTIME, CTIME] {
        folder[seconds..][..8].copy_from_slice(&made[CTIME[0]..][..8]);
        folder[nanos..][..4].copy_from_slice(&made[CTIME[1]..][..4]);
    }
    let links = fuse::u32_at(&folder, LINKS)?.checked_add(is_folder.into())?;
    folder[LINKS..][..4].copy_from_slice(&links.to_le_bytes());
    Some(folder)
}
