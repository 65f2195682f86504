//! Lets a new file that is only written go around the kernel's cache, which splits each unaligned write in two.
//!
//! From Linux 6.6 on the host allows that itself. An older kernel would keep stale pages of such a file, so here they are
//! dropped: before each write, which saves those that a mapping has changed, and again before its reply. A file that nothing has
//! read, or written through the cache, has none.

use std::collections::{HashMap, HashSet};

use crate::wire::fuse::{self, op};

/// Is set in the handles that were made direct here. The host takes a handle for a mere name.
const MARK: u64 = 1 << 63;

/// A node, an offset and a length.
pub type Pages = [u64; 3];

enum Asked {
    Create,
    Write(Pages),
}

#[derive(Default)]
pub struct Direct {
    /// The nodes of which the kernel has no page.
    uncached: HashSet<u64>,
    asked: HashMap<u64, Asked>,
}

impl Direct {
    /// Takes each request of the kernel's, and returns the pages to drop before the host gets it.
    pub fn note(&mut self, request: &[u8]) -> Option<Pages> {
        const O_ACCMODE: u32 = 3;
        const O_WRONLY: u32 = 1;
        let (unique, node) = (fuse::unique(request)?, fuse::node(request)?);
        let body = request.get(fuse::HEADER_BYTES..)?;
        match fuse::opcode(request)? {
            op::CREATE if fuse::u32_at(body, 0)? & O_ACCMODE == O_WRONLY => {
                self.asked.insert(unique, Asked::Create);
            }
            op::WRITE if fuse::u64_at(body, 0)? & MARK != 0 => {
                let pages = [node, fuse::u64_at(body, 8)?, fuse::u32_at(body, 16)?.into()];
                self.asked.insert(unique, Asked::Write(pages));
                return self.if_cached(pages);
            }
            op::READ | op::WRITE | op::FORGET => _ = self.uncached.remove(&node),
            op::BATCH_FORGET => {
                for forgotten in body.get(8..)?.chunks(16) {
                    self.uncached.remove(&fuse::u64_at(forgotten, 0)?);
                }
            }
            _ => {}
        }
        None
    }

    /// Takes each reply, and returns the pages to drop before the kernel gets it.
    pub fn answered(&mut self, reply: &mut [u8]) -> Option<Pages> {
        const NODE: usize = 16;
        const HANDLE: usize = 144;
        const OPEN_FLAGS: usize = 152;
        const FOPEN_DIRECT_IO: u8 = 1;
        if let Asked::Write(pages) = self.asked.remove(&fuse::unique(reply)?)? {
            return self.if_cached(pages);
        }
        let (node, handle) = (fuse::u64_at(reply, NODE)?, fuse::u64_at(reply, HANDLE)?);
        *reply.get_mut(OPEN_FLAGS).filter(|flags| **flags & FOPEN_DIRECT_IO == 0)? |=
            FOPEN_DIRECT_IO;
        reply[HANDLE..OPEN_FLAGS].copy_from_slice(&(handle | MARK).to_le_bytes());
        self.uncached.insert(node);
        None
    }

    fn if_cached(&self, pages: Pages) -> Option<Pages> {
        (!self.uncached.contains(&pages[0])).then_some(pages)
    }
}
