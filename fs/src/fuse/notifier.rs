//! The thread that makes a kernel forget what others have changed.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use fuser::{INodeNo, Notifier};

use crate::view::{Notice, View};

/// An answer that was on its way when a notice arrived can put old state back into the cache. So
/// each notice about a name or about attributes is sent once more, this much later.
const ECHO_DELAY: Duration = Duration::from_millis(250);
/// How many notices are sent between two reports of progress.
const BATCH: usize = 256;

/// Runs until the view closes.
pub(super) fn run(
    view: &View,
    kernel: &Notifier,
    await_notices: Option<&(dyn Fn() + Send + Sync)>,
) {
    let mut echoes = VecDeque::<(Instant, Vec<Notice>)>::new();
    while let Some(notices) = view.notices.take(echoes.front().map(|(due, _)| *due)) {
        for batch in notices.chunks(BATCH) {
            // Names first, so that no lookup finds an old inode after its data was dropped.
            let mut seen = HashSet::new();
            let distinct = batch.iter().filter(|notice| seen.insert(*notice));
            let (names, others): (Vec<_>, Vec<_>) = distinct
                .partition(|notice| matches!(notice, Notice::Entry(..) | Notice::Unlinked(..)));
            let echo =
                names.into_iter().chain(others).filter_map(|notice| send(kernel, notice)).collect();
            if let Some(await_notices) = await_notices {
                await_notices();
            }
            view.notices.delivered(batch.len());
            echoes.push_back((Instant::now() + ECHO_DELAY, echo));
        }
        while let Some((_, echo)) = echoes.pop_front_if(|(due, _)| *due <= Instant::now()) {
            echo.iter().for_each(|notice| drop(send(kernel, notice)));
        }
    }
}

/// Returns the notice's echo.
fn send(kernel: &Notifier, notice: &Notice) -> Option<Notice> {
    let (result, echo) = match notice {
        Notice::Entry(directory, name) => {
            let (directory, name) = (INodeNo(directory.0), OsStr::from_bytes(name));
            match kernel.expire_entry(directory, name) {
                // Before Linux 6.2 a name can only be dropped, which leaves nothing to race with.
                Err(error) if error.raw_os_error() == Some(libc::ENOTSUP) => {
                    (kernel.inval_entry(directory, name), None)
                }
                result => (result, Some(notice.clone())),
            }
        }
        // A name that only expires is revived by a lookup whose answer was already on its way. A
        // dropped one is not. Directories cannot be dropped: that would break `getcwd` inside them.
        Notice::Unlinked(directory, name) => {
            (kernel.inval_entry(INodeNo(directory.0), OsStr::from_bytes(name)), None)
        }
        Notice::Attributes(id) => (kernel.inval_inode(INodeNo(id.0), -1, 0), Some(notice.clone())),
        Notice::Data(id, range) => {
            // A length of 0 means "to the end".
            let len = i64::try_from(range.end)
                .map_or(0, |_| range.end.saturating_sub(range.start).cast_signed());
            let offset = i64::try_from(range.start).unwrap_or(0);
            (kernel.inval_inode(INodeNo(id.0), offset, len), Some(Notice::Attributes(*id)))
        }
    };
    result.unwrap_or_else(
        |error: io::Error| tracing::debug!(%error, ?notice, "the kernel refused a notice"),
    );
    echo
}
