//! The thread that makes a kernel forget what others have changed.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use fuser::{INodeNo, Notifier};

use super::Parked;
use crate::view::{Notice, View};

/// An answer that was on its way when a notice arrived can put old state back into the cache. So
/// each notice about a name or about attributes is sent once more, this much later.
const ECHO_DELAY: Duration = Duration::from_millis(250);
/// How many notices are sent between two reports of progress.
const BATCH: usize = 256;

/// How long the notices about parked requests' nodes hold up the others.
const PARKED_WAIT: Duration = Duration::from_secs(2);

/// Runs until the view closes.
pub(super) fn run(
    view: &View,
    kernel: &Notifier,
    parked: &Parked,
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
            let echo = send_all(view, kernel, parked, names.into_iter().chain(others));
            if let Some(await_notices) = await_notices {
                await_notices();
            }
            view.notices.delivered(batch.len());
            echoes.push_back((Instant::now() + ECHO_DELAY, echo));
        }
        while let Some((_, echo)) = echoes.pop_front_if(|(due, _)| *due <= Instant::now()) {
            send_all(view, kernel, parked, echo.iter());
        }
    }
}

/// Returns their echoes. The kernel takes a notice about a node only once that node's requests are
/// answered, so those that may wait for a bucket go on a thread of their own.
fn send_all<'a>(
    view: &View,
    kernel: &Notifier,
    parked: &Parked,
    notices: impl Iterator<Item = &'a Notice>,
) -> Vec<Notice> {
    let nodes = parked.nodes();
    let (slow, quick): (Vec<_>, Vec<_>) =
        notices.partition(|notice| nodes.contains(&INodeNo(notice.node().0)));
    let mut echoes: Vec<_> = quick.into_iter().filter_map(|notice| send(kernel, notice)).collect();
    if !slow.is_empty() {
        let (own, slow): (_, Vec<_>) = (kernel.clone(), slow.into_iter().cloned().collect());
        let (sender, sent) = mpsc::channel();
        let helper = view.notices.helpers.clone();
        let deliver = move || {
            let _helper = helper;
            let echoes: Vec<_> = slow.iter().filter_map(|notice| send(&own, notice)).collect();
            if let Err(mpsc::SendError(late)) = sender.send(echoes) {
                std::thread::sleep(ECHO_DELAY);
                late.iter().for_each(|echo| drop(send(&own, echo)));
            }
        };
        match std::thread::Builder::new().name("ramet-notify".into()).spawn(deliver.clone()) {
            Ok(_) => echoes.extend(sent.recv_timeout(PARKED_WAIT).into_iter().flatten()),
            Err(_) => deliver(),
        }
    }
    echoes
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
