//! The queue of things that a kernel must forget.
//!
//! Only the view's own notifier thread tells the kernel, since that call can wait on a request
//! that some worker has yet to answer. Whoever made the change may wait for it, with a deadline.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::NodeId;

/// How long a kernel may go without taking a single notice before we stop waiting for it.
const STALL_DEADLINE: Duration = Duration::from_secs(5);
/// How long anyone waits in all.
const SETTLE_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Notice {
    Entry(NodeId, Vec<u8>),
    Unlinked(NodeId, Vec<u8>),
    Attributes(NodeId),
    Data(NodeId, Range<u64>),
}

impl Notice {
    /// The file or the directory that it is about.
    pub fn node(&self) -> NodeId {
        let (Self::Entry(id, _) | Self::Unlinked(id, _) | Self::Attributes(id) | Self::Data(id, _)) =
            self;
        *id
    }
}

#[derive(Default)]
struct Queue {
    pending: Vec<Notice>,
    pushed: u64,
    delivered: u64,
    /// `delivered` when a wait last gave up. Until that moves, nobody waits again.
    stalled_at: Option<u64>,
    closed: bool,
    is_paused: bool,
    /// The notifier has nothing left of what it has taken.
    is_resting: bool,
}

#[derive(Default)]
pub(crate) struct Notices {
    queue: Mutex<Queue>,
    has_work: Condvar,
    progressed: Condvar,
    /// Each thread that delivers for the notifier holds a clone.
    pub helpers: Arc<()>,
}

impl Notices {
    pub fn push(&self, notices: impl IntoIterator<Item = Notice>) {
        let mut notices = notices.into_iter().peekable();
        if notices.peek().is_none() {
            return;
        }
        let mut queue = self.queue.lock();
        for notice in notices {
            match (queue.pending.last_mut(), notice) {
                // A stream of writes to one file takes one notice, however slow the kernel is.
                (Some(Notice::Data(last, known)), Notice::Data(id, range)) if *last == id => {
                    *known = known.start.min(range.start)..known.end.max(range.end);
                }
                (_, notice) => {
                    queue.pending.push(notice);
                    queue.pushed += 1;
                }
            }
        }
        self.has_work.notify_one();
    }

    /// Waits for notices, until `deadline` if there is one. None means that the view has closed.
    pub fn take(&self, deadline: Option<Instant>) -> Option<Vec<Notice>> {
        let mut queue = self.queue.lock();
        let is_idle =
            |queue: &mut Queue| (queue.pending.is_empty() || queue.is_paused) && !queue.closed;
        queue.is_resting = deadline.is_none();
        match deadline {
            Some(deadline) => {
                self.has_work.wait_while_until(&mut queue, is_idle, deadline);
            }
            None => self.has_work.wait_while(&mut queue, is_idle),
        }
        queue.is_resting = false;
        (!queue.closed)
            .then(|| if queue.is_paused { Vec::new() } else { std::mem::take(&mut queue.pending) })
    }

    /// While it is paused, notices are only queued.
    pub fn set_paused(&self, is_paused: bool) {
        self.queue.lock().is_paused = is_paused;
        self.has_work.notify_all();
    }

    /// Whether no notice is on its way to the kernel.
    pub fn is_resting(&self) -> bool {
        let queue = self.queue.lock();
        (queue.is_resting || queue.closed) && Arc::strong_count(&self.helpers) == 1
    }

    pub fn pending(&self) -> Vec<Notice> {
        self.queue.lock().pending.clone()
    }

    /// Reports that the kernel has had the next `count` notices.
    pub fn delivered(&self, count: usize) {
        self.queue.lock().delivered += count as u64;
        self.progressed.notify_all();
    }

    pub fn is_settled(&self) -> bool {
        let queue = self.queue.lock();
        queue.delivered >= queue.pushed
    }

    pub fn settle(&self) {
        let mut queue = self.queue.lock();
        let (target, start) = (queue.pushed, Instant::now());
        while queue.delivered < target && !queue.closed && queue.stalled_at != Some(queue.delivered)
        {
            let stalled = self.progressed.wait_for(&mut queue, STALL_DEADLINE).timed_out();
            if stalled || start.elapsed() > SETTLE_DEADLINE {
                tracing::warn!(
                    "a mount is slow to drop its caches, and may show old data for a while"
                );
                queue.stalled_at = Some(queue.delivered);
            }
        }
    }

    pub fn close(&self) {
        *self.queue.lock() = Queue { closed: true, ..Queue::default() };
        self.has_work.notify_all();
        self.progressed.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        self.queue.lock().closed
    }
}
