//! How the process's descriptors are shared out, so that no kind of client can use up the store's.

use rustix::process::{Resource, getrlimit};

/// One part in `parts` of the limit on open files, and at most `most`.
///
/// The shares add up to about three quarters: S3 has a quarter; the API's socket, the segments that are
/// being read and the requests to a bucket an eighth each; NBD and the API on TCP a sixteenth each. The
/// rest is for open volumes, mounts and machines.
pub fn descriptor_share(parts: u64, most: usize) -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    usize::try_from(limit / parts).unwrap_or(most).clamp(1, most)
}
