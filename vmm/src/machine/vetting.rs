//! Checks a guest's FUSE requests before the view sees them.
//!
//! The FUSE library trusts its kernel: it asserts on lengths and allocates what a request asks for.
//! A guest's kernel is not trusted, so only requests that an honest one could send get through.

use crate::wire::{FUSE_DATA_BYTES_MAX, FUSE_MESSAGE_BYTES_MAX, fuse_opcode, fuse_unique};

const HEADER_BYTES: usize = 40;
const WRITE_HEADER_BYTES: usize = HEADER_BYTES + 40;
/// Where the size lies in a read or a write.
const SIZE_OFFSET: usize = HEADER_BYTES + 16;

const INIT: u32 = 26;
const READ: u32 = 15;
const WRITE: u32 = 16;
const READDIR: u32 = 28;
const READDIRPLUS: u32 = 44;

/// What to do with a request.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Serve,
    /// Send the guest this reply, which says that the operation does not exist.
    Decline(Vec<u8>),
    Malformed,
}

/// `first` says that nothing has come before, which is when INIT is due.
pub fn vet(request: &[u8], first: bool) -> Verdict {
    let word =
        |offset: usize| Some(u32::from_le_bytes(*request.get(offset..)?.first_chunk()?) as usize);
    let whole = word(0) == Some(request.len())
        && (HEADER_BYTES..=FUSE_MESSAGE_BYTES_MAX).contains(&request.len());
    let (Some(opcode), Some(unique), true) = (fuse_opcode(request), fuse_unique(request), whole)
    else {
        return Verdict::Malformed;
    };
    let sound = match opcode {
        _ if first != (opcode == INIT) => false,
        READ | READDIR | READDIRPLUS => {
            word(SIZE_OFFSET).is_some_and(|size| size <= FUSE_DATA_BYTES_MAX as usize)
        }
        WRITE => word(SIZE_OFFSET).is_some_and(|size| WRITE_HEADER_BYTES + size == request.len()),
        // All the rest that a file system needs. Left out: locks, interrupts, ioctl, poll, bmap and DESTROY.
        1..=6 | 8..=14 | 17 | 18 | 20..=27 | 29 | 30 | 34 | 35 | 42 | 43 | 45..=47 | 51..=53 => {
            true
        }
        _ => {
            return Verdict::Decline(
                [&16u32.to_le_bytes()[..], &(-libc::ENOSYS).to_le_bytes(), &unique.to_le_bytes()]
                    .concat(),
            );
        }
    };
    if sound { Verdict::Serve } else { Verdict::Malformed }
}
