//! Checks a far kernel's FUSE requests before the view sees them.
//!
//! The FUSE library trusts its kernel: it asserts on lengths and allocates what a request asks for.
//! Neither a guest nor a client on the network is trusted, so only requests that an honest one could send get through.

use crate::wire::fuse::op::{INIT, READ, READDIR, READDIRPLUS, WRITE};
use crate::wire::fuse::{self, HEADER_BYTES};

const WRITE_HEADER_BYTES: usize = HEADER_BYTES + 40;
/// Where the size lies in a read or a write.
const SIZE_OFFSET: usize = HEADER_BYTES + 16;

/// Offered a later one, the library waits for a second INIT, for as long as the guest likes.
const MAJOR_VERSION: usize = 7;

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
    let word = |offset: usize| Some(fuse::u32_at(request, offset)? as usize);
    let whole = word(0) == Some(request.len())
        && (HEADER_BYTES..=fuse::MESSAGE_BYTES_MAX).contains(&request.len());
    let (Some(opcode), Some(unique), true) = (fuse::opcode(request), fuse::unique(request), whole)
    else {
        return Verdict::Malformed;
    };
    let sound = match opcode {
        _ if first != (opcode == INIT) => false,
        INIT => word(HEADER_BYTES) == Some(MAJOR_VERSION),
        READ | READDIR | READDIRPLUS => {
            word(SIZE_OFFSET).is_some_and(|size| size <= fuse::DATA_BYTES_MAX as usize)
        }
        WRITE => word(SIZE_OFFSET).is_some_and(|size| WRITE_HEADER_BYTES + size == request.len()),
        // All the rest that a file system needs. Left out: interrupts, ioctl, poll, bmap and DESTROY.
        1..=6 | 8..=14 | 17 | 18 | 20..=25 | 27 | 29..=35 | 42 | 43 | 45..=47 | 51..=53 => true,
        _ => return Verdict::Decline(fuse::error_reply(unique, libc::ENOSYS)),
    };
    if sound { Verdict::Serve } else { Verdict::Malformed }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use ramet_fs::fuse::{Locking, Mount, Options, Scope};
    use ramet_fs::{Ino, NewInode, Workspaces};
    use rustix::net::{
        AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socketpair,
        sockopt,
    };

    use super::*;
    use crate::wire::fuse::op::LOOKUP;

    fn request(opcode: u32, node: u64, body: &[u8]) -> Vec<u8> {
        let length = u32::try_from(HEADER_BYTES + body.len()).unwrap();
        [
            &length.to_le_bytes()[..],
            &opcode.to_le_bytes(),
            &[7; 8],
            &node.to_le_bytes(),
            &[0; 16],
            body,
        ]
        .concat()
    }

    fn init(major: u32) -> Vec<u8> {
        request(INIT, 0, [major, 38, 4096, u32::MAX >> 3].map(u32::to_le_bytes).as_flattened())
    }

    #[test]
    fn only_a_first_init_that_ends_the_handshake_passes() {
        assert_eq!(vet(&init(7), true), Verdict::Serve);
        let lookup = request(LOOKUP, 1, b"a\0");
        for (request, first) in [(init(8), true), (init(7), false), (lookup, true)] {
            assert_eq!(vet(&request, first), Verdict::Malformed);
        }
    }

    #[test]
    fn no_request_that_passes_panics_the_view_or_reaches_the_machine() {
        static PANICKED: AtomicBool = AtomicBool::new(false);
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.store(true, Ordering::Relaxed);
            report(panic);
        }));
        let directory = tempfile::tempdir().unwrap();
        let workspaces = Workspaces::open_dir(directory.path()).unwrap();
        let files = workspaces.create_volume("app").unwrap();
        let create = |folder, name, new| files.edit(|edit| edit.create(folder, name, new)).unwrap();
        let (disk, untouched) = create(Ino::MACHINE, b"a", NewInode::file(0o666));
        create(Ino::ROOT, b"a", NewInode::file(0o666));
        create(Ino::ROOT, b"b", NewInode::directory(0o777));

        let (guest, view) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .unwrap();
        sockopt::set_socket_timeout(
            &guest,
            sockopt::Timeout::Recv,
            Some(std::time::Duration::from_secs(60)),
        )
        .unwrap();
        let mut reply = vec![0; fuse::MESSAGE_BYTES_MAX];
        send(&guest, &init(7), SendFlags::empty()).unwrap();
        let _view = Mount::from_fd(
            &workspaces,
            Scope::Ref(files.clone()),
            view,
            &Options { locking: Locking::Relayed, ..Options::default() },
        )
        .unwrap();
        recv(&guest, &mut reply[..], RecvFlags::empty()).unwrap();

        let mut random = fastrand::Rng::with_seed(1);
        let mut nodes = vec![1, Ino::MACHINE.0, disk.0];
        let (mut succeeded, edges) = (
            0,
            [
                0,
                0,
                0,
                1,
                2,
                8,
                0o100_644,
                4096,
                1 << 32,
                1 << 50,
                i64::MAX as u64,
                1 << 63,
                u64::MAX,
            ],
        );
        for _ in 0..30_000 {
            let opcode = if random.u8(..8) == 0 { LOOKUP } else { random.u32(..56) };
            let mut word = || {
                if random.u8(..4) == 0 { random.choice(&nodes) } else { random.choice(&edges) }
                    .unwrap()
                    .to_le_bytes()
            };
            let words: [[u8; 8]; 11] = std::array::from_fn(|_| word());
            let count = if opcode == LOOKUP { 0 } else { random.usize(..=words.len()) };
            let names: &[u8] = random
                .choice([
                    &b""[..],
                    b"a\0",
                    b"b\0a\0",
                    b"..\0",
                    b"\0\0",
                    b"c\0d/e\0",
                    b"user.a\0x",
                    b"12345678",
                ])
                .unwrap();
            let request = request(
                opcode,
                *random.choice(&nodes).unwrap(),
                &[words[..count].as_flattened(), names].concat(),
            );
            if vet(&request, false) != Verdict::Serve || !fuse::is_answered(opcode) {
                continue;
            }
            send(&guest, &request, SendFlags::empty()).unwrap();
            recv(&guest, &mut reply[..], RecvFlags::empty()).unwrap();
            assert!(!PANICKED.load(Ordering::Relaxed), "{request:?}");
            succeeded += usize::from(reply[4..8] == [0; 4]);
            let found = u64::from_le_bytes(reply[16..24].try_into().unwrap());
            if opcode == LOOKUP && reply[4..8] == [0; 4] && found != 0 && !nodes.contains(&found) {
                assert!(found != disk.0 && found != Ino::MACHINE.0);
                nodes.push(found);
            }
        }
        assert!(succeeded > 1000, "{succeeded}");
        let tree = files.tree().unwrap();
        assert_eq!(
            (tree.inode(disk).unwrap(), tree.entries(Ino::MACHINE, b"").count()),
            (untouched, 1)
        );
    }
}
