//! The kernel's end of a mount over the network. It outlives its lines.
//!
//! - A request that was under way when a line was lost gets `EIO`, and may or may not have taken effect.
//! - A new request waits a few seconds for the next line. After that it gets `EIO` at once, until there is one.
//! - Notices have a thread of their own: one may wait for a lock that a request holds.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Far;
use super::line::{BEAT, Line};
use crate::wire::locks::{Locks, Then};
use crate::wire::{Tag, fuse};

/// A line that brings nothing for this long is lost.
const SILENCE: Duration = Duration::from_secs(12);
/// How long after that new requests wait for the next.
const GRACE: Duration = Duration::from_secs(8);
const FIRST_PAUSE: Duration = Duration::from_millis(50);

/// Opens the next line. After `PermissionDenied` it is not called again.
pub type Dial = Box<dyn Fn() -> io::Result<UnixStream> + Send + Sync>;

/// Where requests come from.
pub enum Kernel {
    /// This machine's.
    Own {
        /// The mount's FUSE device.
        device: OwnedFd,
        /// The INIT that stands for the one which has been answered.
        terms: Vec<u8>,
    },
    /// A guest's, whose agent waits for locks by itself.
    Guest {
        /// It carries one message in each read, beginning with an INIT.
        socket: OwnedFd,
        /// Waits until the guest has taken the notices so far.
        await_notices: Arc<dyn Fn() + Send + Sync>,
        /// What [`Tether::save`] returned.
        resume: Option<Vec<u8>>,
    },
}

/// It ends when its kernel lets go.
pub struct Tether(Arc<Shared>);

struct Shared {
    kernel: File,
    await_notices: Option<Arc<dyn Fn() + Send + Sync>>,
    locks: Option<Locks>,
    state: Mutex<State>,
    changed: Condvar,
    /// Held from a question to the view until its answer.
    asking: Mutex<()>,
}

struct State {
    /// Without one, when the last was lost.
    line: Result<Arc<Line>, Instant>,
    in_flight: HashSet<u64>,
    answer: Option<Vec<u8>>,
    is_over: bool,
}

/// Returns the line, and the view's reply to `init`.
fn greet(socket: UnixStream, resume: &[u8], init: &[u8]) -> io::Result<(Arc<Line>, Vec<u8>)> {
    let line = Line::new(socket, SILENCE, true)?;
    line.send(Tag::Done, resume)?;
    line.send(Tag::Bytes, init)?;
    let reply = line.receive()?.payload;
    Ok((Arc::new(line), reply))
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("tether".into()).spawn(work).map(drop)
}

impl Tether {
    /// Returns once the view at the end of `first` has taken the kernel on.
    pub fn start(kernel: Kernel, first: UnixStream, dial: Dial) -> io::Result<Self> {
        let (kernel, init, line, await_notices) = match kernel {
            Kernel::Own { device, terms } => {
                let (line, _) = greet(first, &[], &terms)?;
                (File::from(device), terms, line, None)
            }
            Kernel::Guest { socket, await_notices, resume } => {
                let (mut socket, mut init) = (File::from(socket), vec![0; 4096]);
                let length = socket.read(&mut init)?;
                init.truncate(length);
                let (line, reply) = greet(first, &resume.unwrap_or_default(), &init)?;
                socket.write_all(&reply)?;
                (socket, init, line, Some(await_notices))
            }
        };
        let state = State {
            line: Ok(line.clone()),
            in_flight: HashSet::new(),
            answer: None,
            is_over: false,
        };
        let (locks, state) = (await_notices.is_none().then(Locks::default), Mutex::new(state));
        let shared = Arc::new(Shared {
            kernel,
            await_notices,
            locks,
            state,
            changed: Condvar::new(),
            asking: Mutex::new(()),
        });
        let (collector, keeper) = (shared.clone(), shared.clone());
        spawn(move || collector.collect())?;
        spawn(move || keeper.keep(line, &init, &dial))?;
        Ok(Self(shared))
    }

    /// Waits until the kernel has let go.
    pub fn wait(&self) {
        self.0.changed.wait_while(&mut self.0.state.lock(), |state| !state.is_over);
    }

    /// What the kernel holds, for a later view. It is empty while there is no line.
    pub fn save(&self) -> Vec<u8> {
        self.ask(Tag::End).and_then(Result::ok).unwrap_or_default()
    }

    /// Makes all changes durable. While there is no line, each change has failed already.
    pub fn commit(&self) -> io::Result<()> {
        match self.ask(Tag::Exit).transpose()? {
            Some(why) if !why.is_empty() => Err(io::Error::other(String::from_utf8_lossy(&why))),
            _ => Ok(()),
        }
    }

    fn ask(&self, question: Tag) -> Option<io::Result<Vec<u8>>> {
        let (shared, _turn) = (&self.0, self.0.asking.lock());
        let line = shared.state.lock().line.clone().ok()?;
        let _ = line.send(question, &[]);
        let mut state = shared.state.lock();
        shared.changed.wait_while(&mut state, |state| state.answer.is_none() && state.has(&line));
        Some(state.answer.take().ok_or_else(|| io::Error::other("the connection was lost")))
    }
}

impl State {
    fn has(&self, line: &Arc<Line>) -> bool {
        self.line.as_ref().is_ok_and(|own| Arc::ptr_eq(own, line))
    }
}

impl Shared {
    /// From the kernel to the line.
    fn collect(&self) {
        let mut buffer = vec![0; fuse::MESSAGE_BYTES_MAX];
        loop {
            match (&self.kernel).read(&mut buffer) {
                Ok(length @ 1..) => {
                    let request = &buffer[..length];
                    self.locks.as_ref().map(|locks| locks.note(request));
                    if fuse::opcode(request) != Some(fuse::op::INTERRUPT) {
                        self.send(request);
                    }
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::Interrupted
                    ) => {}
                _ => break,
            }
        }
        let mut state = self.state.lock();
        state.is_over = true;
        state.line.iter().for_each(|line| line.close());
        self.changed.notify_all();
    }

    fn send(&self, request: &[u8]) {
        let unique =
            fuse::unique(request).filter(|_| fuse::opcode(request).is_some_and(fuse::is_answered));
        let mut state = self.state.lock();
        if let Err(lost) = state.line {
            self.changed.wait_while_until(&mut state, |state| state.line.is_err(), lost + GRACE);
        }
        let Ok(line) = state.line.clone() else {
            return unique.into_iter().for_each(|unique| self.fail(unique));
        };
        state.in_flight.extend(unique);
        drop(state);
        // If that fails, so does the line's reader.
        let _ = line.send(Tag::Bytes, request);
    }

    fn fail(&self, unique: u64) {
        self.locks.iter().for_each(|locks| locks.forget(unique));
        self.give(&fuse::error_reply(unique, libc::EIO));
    }

    /// The kernel refuses the reply to a process that was killed, and news of a file that it has not cached.
    fn give(&self, message: &[u8]) {
        let _ = (&self.kernel).write(message);
    }

    /// Serves one line after another.
    fn keep(self: Arc<Self>, mut line: Arc<Line>, init: &[u8], dial: &Dial) {
        loop {
            let Err(error) = self.deliver(&line);
            tracing::debug!("a mount has lost its connection: {error}");
            line.close();
            let mut state = self.state.lock();
            state.line = Err(Instant::now());
            let lost = std::mem::take(&mut state.in_flight);
            drop(state);
            self.changed.notify_all();
            lost.into_iter().for_each(|unique| self.fail(unique));
            let Some(next) = self.reconnect(init, dial) else { return };
            line = next;
        }
    }

    fn reconnect(&self, init: &[u8], dial: &Dial) -> Option<Arc<Line>> {
        let mut pause = FIRST_PAUSE;
        while !self.state.lock().is_over {
            match dial().and_then(|socket| greet(socket, &[], init)) {
                Ok((line, _)) => {
                    let mut state = self.state.lock();
                    if !state.is_over {
                        state.line = Ok(line.clone());
                        self.changed.notify_all();
                        return Some(line);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => break,
                Err(_) => thread::sleep(pause),
            }
            pause = BEAT.min(2 * pause);
        }
        None
    }

    /// From the line to the kernel, until the line fails.
    fn deliver(self: &Arc<Self>, line: &Arc<Line>) -> io::Result<std::convert::Infallible> {
        let (queue, notices) = mpsc::channel();
        let (shared, acknowledged, beating) = (self.clone(), line.clone(), line.clone());
        spawn(move || shared.notify(&notices, &acknowledged))?;
        spawn(move || {
            while beating.send(Tag::Done, &[]).is_ok() {
                thread::sleep(BEAT);
            }
        })?;
        loop {
            let message = line.receive()?;
            match (message.tag, fuse::unique(&message.payload)) {
                (Tag::Done, _) => {}
                // A guest's agent keeps replies behind notices where that matters, so it must get them in order.
                (Tag::Bytes, None | Some(0)) if self.locks.is_none() => {
                    self.give(&message.payload);
                    drop(queue.send(None));
                }
                (Tag::Bytes, None | Some(0)) => drop(queue.send(Some(message.payload))),
                (Tag::Bytes, Some(unique)) => {
                    self.state.lock().in_flight.remove(&unique);
                    let then = match &self.locks {
                        Some(locks) => locks.answered(unique, message.payload),
                        None => Then::Deliver(message.payload),
                    };
                    match then {
                        Then::Deliver(reply) => self.give(&reply),
                        Then::DeliverInOrder(reply) => drop(queue.send(Some(reply))),
                        Then::AskAgain(request) => {
                            let shared = self.clone();
                            spawn(move || shared.send(&request))
                                .inspect_err(|_| self.fail(unique))?;
                        }
                    }
                }
                _ => {
                    self.state.lock().answer = Some(message.payload);
                    self.changed.notify_all();
                }
            }
        }
    }

    /// `None` stands for a notice that has been given already.
    fn notify(&self, messages: &mpsc::Receiver<Option<Vec<u8>>>, line: &Line) {
        let mut count = 0u64;
        for first in messages {
            for message in std::iter::once(first).chain(messages.try_iter().take(1024)) {
                message.iter().for_each(|message| self.give(message));
                count +=
                    u64::from(message.and_then(|message| fuse::unique(&message)).unwrap_or(0) == 0);
            }
            self.await_notices.iter().for_each(|wait| wait());
            let _ = line.send(Tag::Notified, &count.to_le_bytes());
        }
    }
}
