//! Serves one mount of a guest: its FUSE messages pass between a stream and a view of a ref.
//!
//! The view never blocks on the guest. What it writes is queued here, up to a limit beyond which the guest
//! is stopped, so a guest that hangs holds up no other view.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use ramet_fs::fuse::{Locking, Mount, Options, Scope};
use ramet_fs::{Files, Workspaces};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, recv, send, socketpair,
};

use super::parts::SavedView;
use super::vetting::{Verdict, vet};
use crate::Result;
use crate::error::Doing;
use crate::link::{Link, patience};
use crate::wire::{Message, Request, Stream, Tag, fuse};

const BACKLOG_BYTES_MAX: usize = 64 << 20;
const NOTICE_DEADLINE: Duration = Duration::from_secs(1);
/// Follows the view's messages through the socket. No FUSE message is this short.
const MARKER: &[u8] = b".";

/// What to mount, and where.
pub struct Source {
    pub files: Files,
    pub directory: String,
    pub read_only: bool,
    pub locking: Locking,
    /// The user and the group that the files show as belonging to.
    pub owner: (u32, u32),
    /// What [`Relay::save`] returned, if the guest has the mount already.
    pub saved: Option<SavedView>,
}

pub struct Relay {
    pump: Arc<Pump>,
    view: Mount,
    files: Files,
    directory: String,
}

struct Pump {
    link: Arc<Link>,
    stream: Stream,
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
    /// Notifications that went to the guest: all, and before the last marker. And those that its kernel has taken.
    notified: u64,
    notified_at_marker: u64,
    taken: u64,
    /// `taken` when a writer last gave up. Until that moves, none waits again.
    stalled_at: Option<u64>,
    ended: bool,
}

/// How far a notice has come.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Sent,
    Taken,
}

impl Relay {
    /// Returns once the guest sees the files as they are now.
    pub fn open(workspaces: &Arc<Workspaces>, link: &Arc<Link>, source: Source) -> Result<Self> {
        let Source { files, directory, read_only, locking, owner, saved } = source;
        let pump = Pump::new(
            link,
            link.open(&Request::Mount { directory: directory.clone(), read_only })?,
        )?;
        let (answer, answered) = mpsc::channel();
        let (queue, queued) = mpsc::channel();
        pump.spawn(move |pump| pump.carry_requests(answer))?;
        pump.spawn(move |pump| pump.collect(&queue))?;
        pump.spawn(move |pump| {
            queued.iter().try_for_each(|message: Vec<u8>| pump.forward(&message))
        })?;

        let (resume, fingerprint) = saved.map(|saved| (saved.nodes, saved.fingerprint)).unzip();
        let notified = pump.clone();
        let await_notices = Some(Arc::new(move || notified.await_notices()) as _);
        let options =
            Options { read_only, locking, owner: Some(owner), resume, await_notices, root: None };
        let socket = pump.theirs.try_clone().inspect_err(|_| pump.end()).doing("make a socket")?;
        let view = Mount::from_fd(workspaces, Scope::Ref(files.clone()), socket, &options);
        let relay = view
            .map(|view| Self { pump: pump.clone(), view, files, directory })
            .inspect_err(|_| pump.end());
        // If the agent failed, its reason is the better one.
        link.judge(
            answered
                .recv_timeout(patience())
                .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())),
        )?;
        let relay = relay?;
        if let Some(fingerprint) = fingerprint
            && fingerprint != relay.view.fingerprint(&relay.files.tree()?)?
        {
            link.ask(&Request::Forget { directory: relay.directory.clone() })?;
        }
        Ok(relay)
    }

    /// Waits until the guest's kernel has forgotten all that was changed elsewhere so far.
    pub fn settle(&self) -> Result<()> {
        self.catch_up(Stage::Taken)
    }

    /// The mount's directory, and what a later relay needs to take it over. The guest must be drained.
    pub fn save(&self) -> Result<(String, SavedView)> {
        let tree = self.files.tree()?;
        // The kernel may not take a notice while a request is held back, but it is saved in the agent's queue.
        self.catch_up(Stage::Sent)?;
        let saved =
            SavedView { nodes: self.view.save(), fingerprint: self.view.fingerprint(&tree)? };
        Ok((self.directory.clone(), saved))
    }

    fn catch_up(&self, stage: Stage) -> Result<()> {
        self.view.settle();
        match self.pump.reach(stage, patience()) {
            true => Ok(()),
            false => Err(self.pump.link.explain(&io::ErrorKind::TimedOut.into(), patience())),
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.pump.end();
    }
}

impl Pump {
    fn new(link: &Arc<Link>, stream: Stream) -> Result<Arc<Self>> {
        let pair =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None);
        let (ours, theirs) = pair.doing("make a socket")?;
        let (backlog_bytes, markers_sent, progress, advanced) = Default::default();
        Ok(Arc::new(Self {
            link: link.clone(),
            stream,
            ours,
            theirs,
            backlog_bytes,
            markers_sent,
            progress,
            advanced,
        }))
    }

    /// Waits until the notices that the view has written so far are at `stage`. False if that takes too long.
    fn reach(&self, stage: Stage, deadline: Duration) -> bool {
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

    /// What a change made elsewhere waits for. A guest that hangs costs one writer one short wait.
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
                tracing::debug!("a guest's mount ends: {error}");
            }
            pump.end();
        };
        thread::Builder::new()
            .name("guest-mount".into())
            .spawn(run)
            .map(drop)
            .inspect_err(|_| self.end())
            .doing("start a thread")
    }

    fn end(&self) {
        let _ = rustix::net::shutdown(&self.ours, Shutdown::Both);
        self.stream.close();
        self.progress.lock().ended = true;
        self.advanced.notify_all();
    }

    /// From the guest to the view. `answer` gets the agent's answer to the request.
    fn carry_requests(&self, answer: mpsc::Sender<io::Result<Message>>) -> io::Result<()> {
        let (mut answer, mut first) = (Some(answer), true);
        // `Relay::open` waits for INIT under the machine's lock, so other messages must not put this off.
        let due = Instant::now() + patience();
        loop {
            let wait = match first || answer.is_some() {
                true => {
                    due.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut.into())
                }
                false => Ok(Duration::MAX),
            };
            let message = match wait.and_then(|wait| self.stream.receive_within(wait)) {
                Ok(message) => message,
                Err(error) => {
                    answer.map(|answer| answer.send(Err(error)));
                    return Ok(());
                }
            };
            match message.tag {
                Tag::Bytes => match vet(&message.payload, std::mem::take(&mut first)) {
                    Verdict::Serve => _ = send(&self.ours, &message.payload, SendFlags::NOSIGNAL)?,
                    Verdict::Decline(reply) => self.stream.send(Tag::Bytes, &reply)?,
                    Verdict::Malformed => {
                        self.link.end("sent a malformed FUSE request, and was stopped")
                    }
                },
                Tag::Notified => {
                    self.progress.lock().taken = message.number()?;
                    self.advanced.notify_all();
                }
                _ => drop(answer.take().map(|answer| answer.send(Ok(message)))),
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
                self.link.end("stopped reading its mounts, and was stopped");
            }
            queue.send(buffer[..length].to_vec()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(())
    }

    /// From the queue to the guest.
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
        self.stream.send(Tag::Bytes, message)
    }
}

/// What a queued message takes of memory.
fn cost(length: usize) -> usize {
    length + 64
}
