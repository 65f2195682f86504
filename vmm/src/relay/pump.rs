//! Passes FUSE messages between a far kernel and a socket, at whose other end is a view.
//!
//! The view never blocks on that kernel. What it writes is queued here, up to a limit beyond which the far end
//! is stopped, so one that hangs holds up no other view.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, recv, send, socketpair,
};

use super::vetting::{Verdict, vet};
use crate::Result;
use crate::error::Doing;
use crate::link::patience;
use crate::wire::{Message, Tag, fuse};

const BACKLOG_BYTES_MAX: usize = 64 << 20;
const NOTICE_DEADLINE: Duration = Duration::from_secs(1);
/// Follows the view's messages through the socket. No FUSE message is this short.
const MARKER: &[u8] = b".";

/// The way to the kernel.
pub trait Far: Send + Sync {
    fn send(&self, tag: Tag, payload: &[u8]) -> io::Result<()>;
    fn receive_within(&self, wait: Duration) -> io::Result<Message>;
    fn close(&self);
    /// For one that misbehaves.
    fn stop(&self, _why: &str) {
        self.close();
    }
}

pub struct Pump {
    far: Arc<dyn Far>,
    /// This end of the socket, and the view's.
    ours: OwnedFd,
    theirs: OwnedFd,
    backlog_bytes: AtomicUsize,
    markers_sent: AtomicU64,
    progress: Mutex<Progress>,
    advanced: Condvar,
}

#[derive(Default)]
struct Progress {
    markers_passed: u64,
    /// Notifications that went to the kernel: all, and before the last marker. And those that it has taken.
    notified: u64,
    notified_at_marker: u64,
    taken: u64,
    /// `taken` when a writer last gave up. Until that moves, none waits again.
    stalled_at: Option<u64>,
    ended: bool,
}

/// How far a notice has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Sent,
    Taken,
}

impl Pump {
    /// `hear` gets all from the far end that is not FUSE, and at last why it has ended. Also returns the view's end of the socket.
    pub fn start(
        far: Arc<dyn Far>,
        hear: impl FnMut(io::Result<Message>) + Send + 'static,
    ) -> Result<(Arc<Self>, OwnedFd)> {
        let pair =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None);
        let (ours, theirs) = pair.doing("make a socket")?;
        let socket = theirs.try_clone().doing("make a socket")?;
        let (backlog_bytes, markers_sent, progress, advanced) = Default::default();
        let pump =
            Arc::new(Self { far, ours, theirs, backlog_bytes, markers_sent, progress, advanced });
        let (queue, queued) = mpsc::channel();
        pump.spawn(move |pump| pump.carry_requests(hear))?;
        pump.spawn(move |pump| pump.collect(&queue))?;
        pump.spawn(move |pump| {
            queued.iter().try_for_each(|message: Vec<u8>| pump.forward(&message))
        })?;
        Ok((pump, socket))
    }

    /// Waits until the notices that the view has written so far are at `stage`. False if that takes too long.
    pub fn reach(&self, stage: Stage, deadline: Duration) -> bool {
        let marker = self.markers_sent.fetch_add(1, Ordering::Relaxed) + 1;
        let _ = send(&self.theirs, MARKER, SendFlags::NOSIGNAL);
        let mut due = None;
        let behind = |progress: &mut Progress| {
            let reached = progress.markers_passed >= marker
                && (stage == Stage::Sent
                    || progress.taken >= *due.get_or_insert(progress.notified_at_marker));
            !reached && !progress.ended
        };
        !self.advanced.wait_while_for(&mut self.progress.lock(), behind, deadline).timed_out()
    }

    /// What a change made elsewhere waits for. A kernel that hangs costs one writer one short wait.
    pub fn notice_waiter(self: &Arc<Self>) -> Arc<dyn Fn() + Send + Sync> {
        let pump = self.clone();
        Arc::new(move || pump.await_notices())
    }

    fn await_notices(&self) {
        let progress = self.progress.lock();
        let (taken, stalled_at) = (progress.taken, progress.stalled_at);
        drop(progress);
        if stalled_at != Some(taken) && !self.reach(Stage::Taken, NOTICE_DEADLINE) {
            self.progress.lock().stalled_at = Some(taken);
        }
    }

    /// When any of the threads ends, they all do.
    fn spawn(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        let pump = self.clone();
        let run = move || {
            if let Err(error) = work(&pump) {
                tracing::debug!("a relayed mount ends: {error}");
            }
            pump.end();
        };
        thread::Builder::new()
            .name("relayed-mount".into())
            .spawn(run)
            .map(drop)
            .inspect_err(|_| self.end())
            .doing("start a thread")
    }

    pub fn end(&self) {
        let _ = rustix::net::shutdown(&self.ours, Shutdown::Both);
        self.far.close();
        self.progress.lock().ended = true;
        self.advanced.notify_all();
    }

    /// From the kernel to the view.
    fn carry_requests(&self, mut hear: impl FnMut(io::Result<Message>)) -> io::Result<()> {
        let (mut has_answered, mut first) = (false, true);
        // INIT is waited for under a machine's lock, so other messages must not put this off.
        let due = Instant::now() + patience();
        loop {
            let wait = match first || !has_answered {
                true => {
                    due.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut.into())
                }
                false => Ok(Duration::MAX),
            };
            let message = match wait.and_then(|wait| self.far.receive_within(wait)) {
                Ok(message) => message,
                Err(error) => {
                    hear(Err(error));
                    return Ok(());
                }
            };
            match message.tag {
                Tag::Bytes => match vet(&message.payload, std::mem::take(&mut first)) {
                    Verdict::Serve => _ = send(&self.ours, &message.payload, SendFlags::NOSIGNAL)?,
                    Verdict::Decline(reply) => self.far.send(Tag::Bytes, &reply)?,
                    Verdict::Malformed => {
                        self.far.stop("sent a malformed FUSE request, and was stopped")
                    }
                },
                Tag::Notified => {
                    self.progress.lock().taken = message.number()?;
                    self.advanced.notify_all();
                }
                _ => {
                    has_answered = true;
                    hear(Ok(message));
                }
            }
        }
    }

    /// From the view to the queue.
    fn collect(&self, queue: &mpsc::Sender<Vec<u8>>) -> io::Result<()> {
        let mut buffer = vec![0; fuse::MESSAGE_BYTES_MAX];
        while let (length @ 1.., _) =
            rustix::io::retry_on_intr(|| recv(&self.ours, &mut buffer[..], RecvFlags::empty()))?
        {
            if self.backlog_bytes.fetch_add(cost(length), Ordering::Relaxed) > BACKLOG_BYTES_MAX {
                self.far.stop("stopped reading its mounts, and was stopped");
            }
            queue.send(buffer[..length].to_vec()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(())
    }

    /// From the queue to the kernel.
    fn forward(&self, message: &[u8]) -> io::Result<()> {
        self.backlog_bytes.fetch_sub(cost(message.len()), Ordering::Relaxed);
        if message == MARKER {
            let mut progress = self.progress.lock();
            progress.markers_passed += 1;
            progress.notified_at_marker = progress.notified;
            self.advanced.notify_all();
            return Ok(());
        }
        self.progress.lock().notified += u64::from(fuse::unique(message) == Some(0));
        self.far.send(Tag::Bytes, message)
    }
}

/// What a queued message takes of memory.
fn cost(length: usize) -> usize {
    length + 64
}
