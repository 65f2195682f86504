//! Wakes the guest's file watchers for changes that were made elsewhere.
//!
//! The kernel tells inotify only of its own calls. So the agent sets the time of each changed file, or of the
//! folder of a removed one, and the relay turns that request into one that changes nothing.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use crate::stale::{self, INVAL_ENTRY, INVAL_INODE};
use crate::sys;
use crate::wire::fuse::{self, HEADER_BYTES, op};

/// Changes that come within this time are passed on together.
const GATHERING: Duration = Duration::from_millis(50);
/// Beyond this many at once, the rest are dropped, as inotify's own are.
const CHANGES_MAX: usize = 16_384;

/// A file by its node, or a name in the folder with that node.
type Change = (u64, Option<Vec<u8>>);

/// Those of one mount.
pub struct Watchers {
    changes: SyncSender<Change>,
    /// The thread whose requests are for show.
    thread: &'static AtomicU32,
}

impl Watchers {
    pub fn start(directory: PathBuf) -> Self {
        let (changes, queue) = mpsc::sync_channel(CHANGES_MAX);
        let own: &AtomicU32 = Box::leak(Box::default());
        thread::spawn(move || {
            own.store(sys::thread_id(), Ordering::SeqCst);
            let mut told = HashMap::new();
            while let Ok(first) = queue.recv() {
                thread::sleep(GATHERING);
                let changes: HashSet<Change> =
                    queue.try_iter().take(CHANGES_MAX).chain([first]).collect();
                let watched = watched_nodes();
                let concerns = |(node, name): &&Change| {
                    watched.contains(node) || (name.is_none() && !watched.is_empty())
                };
                changes
                    .iter()
                    .filter(concerns)
                    .for_each(|change| _ = tell(&directory, change, &mut told));
                if told.len() > CHANGES_MAX {
                    told.clear();
                }
            }
        });
        Self { changes, thread: own }
    }

    /// Takes a notification that the kernel has just had.
    pub fn hear(&self, notification: &[u8]) -> Option<()> {
        let name = match fuse::opcode(notification)? {
            INVAL_ENTRY => Some(notification.get(32..notification.len() - 1)?.into()),
            INVAL_INODE => None,
            _ => return None,
        };
        self.changes.try_send((fuse::node(notification)?, name)).ok()
    }

    /// What the host gets of a request of the kernel's. The two that are swapped have the same reply.
    pub fn disarm<'a>(&self, request: &'a mut [u8]) -> &'a [u8] {
        const LENGTH: u32 = 56;
        let is_ours =
            request.get(32..36) == Some(&self.thread.load(Ordering::SeqCst).to_le_bytes());
        if !is_ours || fuse::opcode(request) != Some(op::SETATTR) || request.len() < LENGTH as usize
        {
            return request;
        }
        request[..8].copy_from_slice([LENGTH, op::GETATTR].map(u32::to_le_bytes).as_flattened());
        request[HEADER_BYTES..].fill(0);
        &request[..LENGTH as usize]
    }
}

/// `told` has the version of each file when it was last passed on, since the host repeats its notices.
fn tell(
    directory: &Path,
    (node, name): &Change,
    told: &mut HashMap<u64, (i64, i64)>,
) -> Option<()> {
    let held = sys::open_node(&fs::File::open(directory).ok()?, *node).ok()?;
    let own = PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd()));
    let named = name.as_ref().map(|name| own.join(OsStr::from_bytes(name)));
    // A link is not followed out of the mount, where its target's time would really be set.
    let (path, found) = match named.and_then(|path| Some((fs::symlink_metadata(&path).ok()?, path)))
    {
        Some((found, path)) => ((path, false), found),
        None => {
            ((own, true), held.metadata().ok().filter(|found| found.is_dir() == name.is_some())?)
        }
    };
    let version = (found.ctime(), found.ctime_nsec());
    let is_news = found.dev() == held.metadata().ok()?.dev()
        && told.insert(found.ino(), version) != Some(version);
    is_news.then(|| _ = sys::touch(&path.0, path.1))
}

/// The inodes that any process watches. In a mount they are numbered by their nodes.
fn watched_nodes() -> HashSet<u64> {
    let is_inotify =
        |link: &PathBuf| fs::read_link(link).is_ok_and(|to| to == Path::new("anon_inode:inotify"));
    let links = stale::processes().flat_map(|at| stale::list(at.join("fd"))).filter(is_inotify);
    let watches = links
        .flat_map(|link| fs::read_to_string(link.to_string_lossy().replace("/fd/", "/fdinfo/")));
    let node = |word: &str| u64::from_str_radix(word.strip_prefix("ino:")?, 16).ok();
    watches.flat_map(|text| text.split(' ').filter_map(node).collect::<Vec<_>>()).collect()
}
