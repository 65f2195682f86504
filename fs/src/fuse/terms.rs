//! What a kernel and its server agree on when a mount begins, and how long the kernel may cache.

use std::time::Duration;

use fuser::{InitFlags, KernelConfig};

use super::Locking;
use crate::view::halves;

/// Asked for one by one, since a kernel that lacks one should still give the others.
const CAPABILITIES: [InitFlags; 8] = [
    InitFlags::FUSE_DO_READDIRPLUS,
    InitFlags::FUSE_NO_OPEN_SUPPORT,
    InitFlags::FUSE_NO_OPENDIR_SUPPORT,
    InitFlags::FUSE_PARALLEL_DIROPS,
    InitFlags::FUSE_CACHE_SYMLINKS,
    InitFlags::FUSE_HANDLE_KILLPRIV_V2,
    InitFlags::FUSE_ASYNC_DIO,
    InitFlags::FUSE_HAS_EXPIRE_ONLY,
];
const LOCKS: InitFlags = InitFlags::FUSE_POSIX_LOCKS.union(InitFlags::FUSE_FLOCK_LOCKS);

/// How long a kernel may go without asking again.
#[derive(Clone, Copy)]
pub(super) struct Lifetimes {
    pub names: Duration,
    pub attributes: Duration,
}

impl Lifetimes {
    /// Notices keep the cache true, a moment after each change.
    pub const LONG: Self =
        Self { names: Duration::from_secs(86_400), attributes: Duration::from_secs(86_400) };
    /// Each path is looked up anew, which also brings its attributes.
    pub const SHORT: Self = Self { names: Duration::ZERO, attributes: Duration::from_secs(1) };
}

/// How many reads ahead the kernel may have under way. Those that wait for a bucket count against it, and a mount of the
/// host's may show every ref. Any other shows one, and its requests must take little memory.
pub(super) fn max_background(is_own_kernel: bool) -> u16 {
    if is_own_kernel { 2048 } else { 64 }
}

/// Returns an INIT that offers just what has been agreed. With it another server, of any version, can take the kernel on.
pub(super) fn agree(
    config: &mut KernelConfig,
    locking: Locking,
    max_write: u32,
    is_own_kernel: bool,
) -> Vec<u8> {
    const INIT: u32 = 26;
    const INIT_WORDS: usize = 26;
    let wanted = CAPABILITIES.into_iter().chain((locking != Locking::Local).then_some(LOCKS));
    let wanted = wanted.chain(is_own_kernel.then_some(InitFlags::FUSE_EXPORT_SUPPORT));
    let agreed: InitFlags =
        wanted.filter(|capability| config.add_capabilities(*capability).is_ok()).collect();
    let _ = config.set_max_write(max_write);
    let _ = config.set_max_background(max_background(is_own_kernel));

    // This one says what the kernel does whether it is asked to or not.
    let known = config.capabilities() & InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP;
    let (high, low) = halves((agreed | known | InitFlags::FUSE_INIT_EXT).bits());
    let (version, mut words) = (config.kernel_abi(), [0; INIT_WORDS]);
    words[..3].copy_from_slice(&[104, INIT, 2]);
    words[10..15].copy_from_slice(&[version.0, version.1, max_write, low, high]);
    words.map(u32::to_le_bytes).concat()
}
