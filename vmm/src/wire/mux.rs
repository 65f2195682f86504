//! Many streams over one connection, which can be parked for a snapshot and replaced afterwards.
//!
//! - The reader never waits for a stream: a sender spends credit, and a peer that overspends is cut off.
//!   So a slow stream holds up no other, and memory is bounded whatever the peer sends.
//! - After a side has sent `Park` it sends nothing until `Hello`. Once both have, no byte is in
//!   flight, and the connection may be reset or the guest saved.
//! - Either side opens streams: the host's ids are odd, the guest's even.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::frame::{self, Kind, PAYLOAD_BYTES_MAX, malformed};
use super::{Message, Request, Tag};

/// A sender may begin a message while it has spent less than this.
const WINDOW_BYTES: usize = 512 << 10;
/// Charged for each message, so that empty ones are bounded too.
const OVERHEAD_BYTES: usize = 64;
const GUEST_REQUEST_BYTES_MAX: usize = 4096;

/// One end of the connection.
#[derive(Clone, Copy)]
pub enum Side {
    /// The daemon.
    Host = 1,
    /// The agent.
    Guest = 2,
}

/// What the two ends tell each other about the connection itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Opens the conversation. The guest answers in kind.
    Hello {
        /// The sender's protocol.
        version: u8,
        /// Whether the host knows none of the earlier streams, as after a restore.
        fresh: bool,
    },
    /// The sender is silent from here on. The guest answers in kind.
    Park,
}

/// What [`Mux::read`] cannot deliver by itself.
pub enum Event {
    /// The peer spoke of the connection.
    Control(Control),
    /// The peer opened a stream.
    Opened(Request, Stream),
}

enum Writer {
    Parked,
    Open(Box<dyn Write + Send>),
    Ended,
}

/// The streams of one guest.
pub struct Mux {
    writer: Mutex<Writer>,
    writable: Condvar,
    streams: Mutex<HashMap<u32, Arc<Flow>>>,
    next_id: AtomicU32,
}

#[derive(Default)]
struct Flow {
    state: Mutex<FlowState>,
    readable: Condvar,
    credited: Condvar,
    /// What the reader calls for each message, in place of waking a receiver.
    arrived: Mutex<Option<Box<dyn FnMut() + Send>>>,
}

#[derive(Default)]
struct FlowState {
    inbox: VecDeque<Message>,
    /// Received and not yet credited; of that, already consumed; sent and not yet credited.
    received_bytes: usize,
    consumed_bytes: usize,
    sent_bytes: usize,
    closed: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Flow {
    fn close(&self) {
        lock(&self.state).closed = true;
        self.readable.notify_all();
        self.credited.notify_all();
    }
}

impl Mux {
    /// A parked multiplexer.
    pub fn new(side: Side) -> Arc<Self> {
        Arc::new(Self {
            writer: Mutex::new(Writer::Parked),
            writable: Condvar::new(),
            streams: Mutex::default(),
            next_id: AtomicU32::new(side as u32),
        })
    }

    /// Says hello on `connection`, and lets the streams write to it.
    pub fn attach(
        &self,
        mut connection: Box<dyn Write + Send>,
        version: u8,
        fresh: bool,
    ) -> io::Result<()> {
        frame::write(&mut connection, Kind::Hello, version, fresh.into(), &[])?;
        let mut writer = lock(&self.writer);
        if !matches!(*writer, Writer::Ended) {
            *writer = Writer::Open(connection);
        }
        self.writable.notify_all();
        Ok(())
    }

    /// Makes all writers wait for the next [`Self::attach`], and tells the peer.
    pub fn park(&self) -> io::Result<()> {
        let mut writer = lock(&self.writer);
        let Writer::Open(connection) = &mut *writer else { return Ok(()) };
        let told = frame::write(connection, Kind::Park, 0, 0, &[]);
        *writer = Writer::Parked;
        told
    }

    /// Closes every stream without a word to the peer. What they have received can still be read.
    pub fn forget_streams(&self) {
        lock(&self.streams).drain().for_each(|(_, flow)| flow.close());
    }

    /// Closes every stream, and refuses new ones.
    pub fn end(&self) {
        *lock(&self.writer) = Writer::Ended;
        self.writable.notify_all();
        self.forget_streams();
    }

    /// Opens a stream.
    pub fn open(self: &Arc<Self>, request: &Request) -> io::Result<Stream> {
        let (tag, payload) = request.encode();
        let stream = self.register(self.next_id.fetch_add(2, Ordering::Relaxed))?;
        stream.write(Kind::Open, tag, &payload)?;
        Ok(stream)
    }

    /// Delivers frames to their streams until one needs the caller.
    pub fn read(self: &Arc<Self>, from: &mut impl Read) -> io::Result<Event> {
        loop {
            let frame::Frame { kind, tag, stream: id, payload } = frame::read(from)?;
            // A stream that this side has closed may still have frames under way.
            let flow = lock(&self.streams).get(&id).cloned();
            match (kind, flow) {
                (Kind::Hello, _) => {
                    return Ok(Event::Control(Control::Hello { version: tag, fresh: id != 0 }));
                }
                (Kind::Park, _) => return Ok(Event::Control(Control::Park)),
                (Kind::Open, _) if id % 2 == self.next_id.load(Ordering::Relaxed) % 2 => {
                    return Err(malformed("a stream id of the other side"));
                }
                (Kind::Open, _) if id % 2 == 0 && payload.len() > GUEST_REQUEST_BYTES_MAX => {
                    return Err(malformed("an oversized request"));
                }
                (Kind::Open, _) => {
                    return Ok(Event::Opened(Request::decode(tag, &payload)?, self.register(id)?));
                }
                (_, None) => {}
                (Kind::Data, Some(flow)) => {
                    let mut state = lock(&flow.state);
                    if state.received_bytes >= WINDOW_BYTES {
                        return Err(malformed("more data than it had credit for"));
                    }
                    state.received_bytes += payload.len() + OVERHEAD_BYTES;
                    state.inbox.push_back(Message { tag: Tag::decode(tag)?, payload });
                    drop(state);
                    match &mut *lock(&flow.arrived) {
                        Some(arrived) => arrived(),
                        None => flow.readable.notify_one(),
                    }
                }
                (Kind::Credit, Some(flow)) => {
                    let credit = usize::try_from(Message { tag: Tag::Done, payload }.number()?)
                        .unwrap_or(usize::MAX);
                    let mut state = lock(&flow.state);
                    state.sent_bytes = state.sent_bytes.saturating_sub(credit);
                    flow.credited.notify_all();
                }
                (Kind::Close, Some(flow)) => {
                    lock(&self.streams).remove(&id);
                    flow.close();
                }
            }
        }
    }

    fn register(self: &Arc<Self>, id: u32) -> io::Result<Stream> {
        let flow = Arc::<Flow>::default();
        let mut streams = lock(&self.streams);
        if streams.contains_key(&id) {
            return Err(malformed("a stream id in use"));
        }
        streams.insert(id, flow.clone());
        Ok(Stream { mux: self.clone(), id, flow })
    }
}

/// An ordered, two-way stream of messages. Dropping it closes it.
pub struct Stream {
    mux: Arc<Mux>,
    id: u32,
    flow: Arc<Flow>,
}

impl Stream {
    /// Sends a message, once the peer has room for it.
    pub fn send(&self, tag: Tag, payload: &[u8]) -> io::Result<()> {
        // The credit is spent under the writer's lock, so that messages arrive in the order that they paid.
        loop {
            let state = lock(&self.flow.state);
            drop(
                self.flow
                    .credited
                    .wait_while(state, |state| !state.closed && state.sent_bytes >= WINDOW_BYTES),
            );
            match self.write(Kind::Data, tag as u8, payload) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                done => return done,
            }
        }
    }

    /// Sends a message of one number.
    pub fn send_number(&self, tag: Tag, number: u64) -> io::Result<()> {
        self.send(tag, &number.to_le_bytes())
    }

    /// The next message, or `None` once the stream is closed.
    pub fn receive(&self) -> Option<Message> {
        self.receive_within(Duration::MAX).ok()
    }

    /// The next message. Fails with `TimedOut`, or with `BrokenPipe` once the stream is closed.
    pub fn receive_within(&self, deadline: Duration) -> io::Result<Message> {
        let idle = |state: &mut FlowState| state.inbox.is_empty() && !state.closed;
        let waited = self.flow.readable.wait_timeout_while(lock(&self.flow.state), deadline, idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let Some(message) = state.inbox.pop_front() else {
            return Err(if state.closed {
                io::ErrorKind::BrokenPipe
            } else {
                io::ErrorKind::TimedOut
            }
            .into());
        };
        state.consumed_bytes += message.payload.len() + OVERHEAD_BYTES;
        if state.consumed_bytes >= WINDOW_BYTES / 4 {
            let credit = std::mem::take(&mut state.consumed_bytes);
            state.received_bytes -= credit;
            drop(state);
            // A closed stream needs no credit, and the reader reports a broken connection.
            let _ = self.write(Kind::Credit, 0, &(credit as u64).to_le_bytes());
        }
        Ok(message)
    }

    /// Has the reader itself give each message to `sink`, until the stream is closed. That saves waking a thread.
    ///
    /// The reader then waits for `sink`, and for the peer to read its credit. So only a guest may do this.
    pub fn pour(self: &Arc<Self>, mut sink: impl FnMut(Message) + Send + 'static) {
        let own = self.clone();
        let mut pour = move || {
            while let Ok(message) = own.receive_within(Duration::ZERO) {
                sink(message);
            }
        };
        let mut arrived = lock(&self.flow.arrived);
        pour();
        *arrived = Some(Box::new(pour));
        drop(arrived);
        drop(self.flow.readable.wait_while(lock(&self.flow.state), |state| !state.closed));
        lock(&self.flow.arrived).take();
    }

    /// Whether either side has closed it.
    pub fn is_closed(&self) -> bool {
        lock(&self.flow.state).closed
    }

    /// Closes the stream in both directions, and wakes all who wait on it.
    pub fn close(&self) {
        // As for credit: nobody is left to tell of a failure.
        let _ = self.write(Kind::Close, 0, &[]);
        let mut streams = lock(&self.mux.streams);
        if streams.get(&self.id).is_some_and(|flow| Arc::ptr_eq(flow, &self.flow)) {
            streams.remove(&self.id);
        }
        self.flow.close();
    }

    fn write(&self, kind: Kind, tag: u8, payload: &[u8]) -> io::Result<()> {
        if payload.len() > PAYLOAD_BYTES_MAX {
            return Err(io::ErrorKind::ArgumentListTooLong.into());
        }
        let parked = |writer: &mut Writer| {
            matches!(writer, Writer::Parked) && !lock(&self.flow.state).closed
        };
        let waited = self.mux.writable.wait_while(lock(&self.mux.writer), parked);
        let mut writer = waited.unwrap_or_else(PoisonError::into_inner);
        let mut state = lock(&self.flow.state);
        let (Writer::Open(connection), false) = (&mut *writer, state.closed) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        if kind == Kind::Data {
            if state.sent_bytes >= WINDOW_BYTES {
                return Err(io::ErrorKind::ResourceBusy.into());
            }
            state.sent_bytes += payload.len() + OVERHEAD_BYTES;
        }
        drop(state);
        frame::write(connection, kind, tag, self.id, payload)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.close();
    }
}
