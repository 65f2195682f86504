//! Relays `/dev/fuse` to the host, so that a directory of the guest is a ref's own files.
//!
//! - A mount outlives its stream. After a restore the host opens a new one, on which the kernel's
//!   INIT is said again and its reply dropped.
//! - Once the relay is held and drained, no request is in flight. New ones wait in the guest, and go
//!   to whichever host wakes it.
//! - Notifications have their own thread: one may wait for a lock that a request holds. So have the
//!   [direct](crate::direct) writes that wait for pages, since a notification may wait for them.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::thread;

use crate::direct::{Direct, Pages};
use crate::foresight::Foresight;
use crate::watchers::Watchers;
use crate::wire::fuse::{self, op};
use crate::wire::locks::{Locks, Then};
use crate::wire::{Message, Stream, Tag};
use crate::{context, lock, stale, sys};

#[derive(Default)]
pub struct Mounts(Mutex<HashMap<String, Arc<Relay>>>);

struct Relay {
    device: File,
    flags: u64,
    watchers: Watchers,
    locks: Locks,
    foresight: Mutex<Foresight>,
    direct: Mutex<Direct>,
    detours: mpsc::Sender<(Pages, Detour)>,
    state: Mutex<State>,
    changed: Condvar,
}

/// What goes on its way once the kernel has dropped some pages.
enum Detour {
    Request(Vec<u8>),
    Reply(Vec<u8>),
}

#[derive(Default)]
struct State {
    stream: Option<Arc<Stream>>,
    held: bool,
    in_flight: HashSet<u64>,
    init: Option<Vec<u8>>,
}

impl Mounts {
    /// Serves `directory` from `stream`, for as long as that lasts.
    pub fn attach(&self, directory: &str, read_only: bool, stream: &Arc<Stream>) -> io::Result<()> {
        let flags = if read_only { sys::MS_RDONLY } else { 0 };
        let known = lock(&self.0).get(directory).cloned();
        let relay = known.clone().map_or_else(|| Relay::mount(directory, flags), Ok)?;
        lock(&self.0).insert(directory.to_owned(), relay.clone());

        lock(&relay.foresight).clear();
        let mut state = lock(&relay.state);
        if let Some(init) = &state.init {
            stream.send(Tag::Bytes, init)?;
            stream.receive();
        }
        state.stream = Some(stream.clone());
        state.held = false;
        drop(state);
        relay.changed.notify_all();

        stream.send_number(Tag::Done, 0)?;
        relay.deliver(stream, known.is_some());
        if lock(&relay.state).stream.as_ref().is_some_and(|current| Arc::ptr_eq(current, stream)) {
            relay.fail_in_flight();
        }
        Ok(())
    }

    pub fn forget(&self, directory: &str) -> io::Result<()> {
        let relay = lock(&self.0).get(directory).cloned().ok_or(io::ErrorKind::NotFound)?;
        stale::forget(directory, relay.flags, &relay.device)
    }

    /// Holds back new requests until [`Self::release`].
    pub fn hold(&self) {
        lock(&self.0).values().for_each(|relay| lock(&relay.state).held = true);
    }

    /// Waits for the replies to the requests in flight, unless the mounts are released first.
    pub fn drain(&self) {
        let relays: Vec<_> = lock(&self.0).values().cloned().collect();
        for relay in relays {
            let busy = |state: &mut State| state.held && !state.in_flight.is_empty();
            drop(relay.changed.wait_while(lock(&relay.state), busy));
        }
    }

    pub fn release(&self) {
        for relay in lock(&self.0).values() {
            if std::mem::take(&mut lock(&relay.state).held) {
                relay.changed.notify_all();
            }
        }
    }
}

impl Relay {
    fn mount(directory: &str, flags: u64) -> io::Result<Arc<Self>> {
        let device = File::options()
            .read(true)
            .write(true)
            .open("/dev/fuse")
            .map_err(context("open /dev/fuse"))?;
        fs::create_dir_all(directory).map_err(context(format!("make {directory}")))?;
        let fd = device.as_raw_fd();
        let options =
            format!("fd={fd},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions");
        sys::mount("ramet", directory, "fuse", flags, &options)?;
        let (detours, waiting) = mpsc::channel();
        let relay = Arc::new(Self {
            device,
            flags,
            watchers: Watchers::start(directory.into()),
            locks: Locks::default(),
            foresight: Mutex::default(),
            direct: Mutex::default(),
            detours,
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let (collector, dropper) = (relay.clone(), relay.clone());
        thread::spawn(move || collector.collect());
        thread::spawn(move || dropper.take_detours(waiting));
        Ok(relay)
    }

    /// Sends the kernel's requests to the host.
    fn collect(&self) {
        let mut buffer = vec![0; fuse::MESSAGE_BYTES_MAX];
        loop {
            let request = match (&self.device).read(&mut buffer) {
                Ok(length) => self.watchers.disarm(&mut buffer[..length]),
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::Interrupted
                    ) =>
                {
                    continue;
                }
                Err(_) => return,
            };
            self.locks.note(request);
            // Every request is quick, and the freezer's signal must not abort one.
            if fuse::opcode(request) == Some(op::INTERRUPT) {
                continue;
            }
            let foreseen = lock(&self.foresight).answer(request);
            let stale = lock(&self.direct).note(request);
            match (foreseen, stale) {
                (Some(reply), _) => self.tell(&reply),
                (_, Some(pages)) => {
                    drop(self.detours.send((pages, Detour::Request(request.into()))))
                }
                _ => self.send(request),
            }
        }
    }

    fn send(&self, request: &[u8]) {
        let opcode = fuse::opcode(request);
        let barred = |state: &mut State| state.held || state.stream.is_none();
        let mut state = self
            .changed
            .wait_while(lock(&self.state), barred)
            .unwrap_or_else(PoisonError::into_inner);
        if opcode == Some(op::INIT) {
            state.init = Some(request.to_vec());
        }
        let answered = opcode.is_some_and(fuse::is_answered);
        state.in_flight.extend(fuse::unique(request).filter(|_| answered));
        let stream = state.stream.clone();
        drop(state);
        if stream.is_none_or(|stream| stream.send(Tag::Bytes, request).is_err()) {
            self.fail_in_flight();
        }
    }

    /// Hands the host's replies and notifications to the kernel.
    fn deliver(self: &Arc<Self>, stream: &Arc<Stream>, resumed: bool) {
        let (queue, notifications) = mpsc::channel();
        let (relay, acknowledger) = (self.clone(), stream.clone());
        thread::spawn(move || relay.notify(&notifications, &acknowledger));
        let (relay, mut negotiated) = (self.clone(), resumed);
        stream.pour(move |Message { mut payload, .. }| match fuse::unique(&payload) {
            None | Some(0) => {
                lock(&relay.foresight).clear();
                drop(queue.send(payload));
            }
            Some(unique) => {
                if !std::mem::replace(&mut negotiated, true) {
                    limit_sizes(&mut payload);
                }
                relay.take_reply(unique, payload, &queue);
            }
        });
    }

    fn take_reply(self: &Arc<Self>, unique: u64, reply: Vec<u8>, queue: &mpsc::Sender<Vec<u8>>) {
        let mut again = None;
        match self.locks.answered(unique, reply) {
            Then::Deliver(reply) => self.reply(reply),
            Then::DeliverInOrder(reply) => drop(queue.send(reply)),
            Then::AskAgain(request) => again = Some((self.clone(), request)),
        }
        let mut state = lock(&self.state);
        state.in_flight.remove(&unique);
        again.map(|(relay, request)| thread::spawn(move || relay.send(&request)));
        if state.held {
            self.changed.notify_all();
        }
    }

    fn reply(&self, mut reply: Vec<u8>) {
        lock(&self.foresight).learn(&reply);
        let stale = lock(&self.direct).answered(&mut reply);
        match stale {
            Some(pages) => drop(self.detours.send((pages, Detour::Reply(reply)))),
            None => self.tell(&reply),
        }
    }

    /// The kernel refuses the reply to a request whose process was killed, and news of a file that it has not cached.
    fn tell(&self, message: &[u8]) {
        let _ = (&self.device).write(message);
    }

    fn take_detours(&self, detours: mpsc::Receiver<(Pages, Detour)>) {
        for (pages, detour) in detours {
            stale::drop_pages(&self.device, pages);
            match detour {
                Detour::Request(request) => self.send(&request),
                Detour::Reply(reply) => self.tell(&reply),
            }
        }
    }

    /// With no stream to answer them, as when a shared ref has been deleted, requests fail and do not hang.
    fn fail_in_flight(&self) {
        const EIO: i32 = 5;
        lock(&self.foresight).clear();
        for unique in lock(&self.state).in_flight.drain() {
            self.locks.forget(unique);
            self.reply(fuse::error_reply(unique, EIO));
        }
        self.changed.notify_all();
    }

    fn notify(&self, notifications: &mpsc::Receiver<Vec<u8>>, stream: &Stream) {
        let mut count = 0;
        for first in notifications {
            for notification in std::iter::once(first).chain(notifications.try_iter().take(1024)) {
                self.tell(&notification);
                if fuse::unique(&notification).is_none_or(|unique| unique == 0) {
                    self.watchers.hear(&notification);
                    count += 1;
                }
            }
            let _ = stream.send_number(Tag::Notified, count);
        }
    }
}

/// Lowers `max_write` and `max_pages` in the reply to INIT to what the host's relay carries.
fn limit_sizes(reply: &mut [u8]) {
    if let Some(fields) = reply.get_mut(36..46) {
        fields[..4].copy_from_slice(&fuse::DATA_BYTES_MAX.to_le_bytes());
        fields[8..].copy_from_slice(&(fuse::DATA_BYTES_MAX / 4096).to_le_bytes()[..2]);
    }
}
