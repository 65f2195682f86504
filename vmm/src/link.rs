//! The host's end of the connection to an agent.
//!
//! Nothing that arrives is trusted. A guest that breaks the protocol is killed, and the reason is kept
//! for whoever asks next. Every wait has a deadline.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Condvar, Mutex};

use crate::error::{Doing, printable};
use crate::hypervisor::Process;
use crate::wire::{self, Control, Event, Message, Mux, Request, Side, Stream, Tag};
use crate::{Error, Result};

/// Streams that a guest may have opened and the host not yet taken.
const OPENED_MAX: usize = 64;

/// Takes each stream that the guest opens, on one thread, so it must not block. To drop a stream refuses it.
pub type Service = Box<dyn FnMut(Request, Stream) + Send>;

/// How long an agent may take over a request: `$RAMET_GUEST_TIMEOUT` seconds, by default 30.
pub fn patience() -> Duration {
    let seconds =
        std::env::var("RAMET_GUEST_TIMEOUT").ok().and_then(|seconds| seconds.parse::<u16>().ok());
    Duration::from_secs(seconds.unwrap_or(30).max(1).into())
}

/// The conversation with one guest's agent.
pub struct Link {
    mux: Arc<Mux>,
    listener: UnixListener,
    process: Arc<Process>,
    opened: mpsc::SyncSender<(Request, Stream)>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<UnixStream>>,
    /// What the agent has said of the connection since the host last did.
    heard: Option<Control>,
    /// Counts each park and each greeting that ends one, so it is odd while parked.
    rests: u64,
    /// Why the conversation is over.
    fault: Option<String>,
}

impl Link {
    /// A link to the agent that will arrive on `listener`.
    pub fn new(
        listener: UnixListener,
        process: Arc<Process>,
        mut service: Service,
    ) -> Result<Arc<Self>> {
        let (opened, queue) = mpsc::sync_channel(OPENED_MAX);
        let serve =
            move || queue.into_iter().for_each(|(request, stream)| service(request, stream));
        thread::Builder::new().name("guest-streams".into()).spawn(serve).doing("start a thread")?;
        let (mux, state) = (Mux::new(Side::Host), Mutex::default());
        Ok(Arc::new(Self { mux, listener, process, opened, state, changed: Condvar::new() }))
    }

    /// Opens the conversation, or takes it up again after [`Self::park`]. With `fresh` the agent forgets its streams.
    pub fn greet(self: &Arc<Self>, fresh: bool, deadline: Duration) -> Result<()> {
        let began = Instant::now();
        let known = self.state.lock().connection.clone();
        let connection = known.map_or_else(|| self.accept(deadline), Ok)?;
        self.begin_exchange(false);
        let attached = connection
            .try_clone()
            .and_then(|writer| self.mux.attach(Box::new(writer), wire::VERSION, fresh));
        attached.map_err(|error| self.explain(&error, deadline))?;
        match self
            .hear(deadline.saturating_sub(began.elapsed()))
            .map_err(|error| self.explain(&error, deadline))?
        {
            Control::Hello { version: wire::VERSION, .. } => Ok(()),
            _ => Err(Error::Guest("speaks another protocol".into())),
        }
    }

    /// Brings the connection to rest: when this returns, no byte is in flight.
    pub fn park(&self) -> Result<()> {
        self.begin_exchange(true);
        match self.mux.park().and_then(|()| self.hear(patience())) {
            Ok(Control::Park) => Ok(()),
            Ok(_) => Err(Error::Guest("speaks out of turn".into())),
            Err(error) => Err(self.explain(&error, patience())),
        }
    }

    /// Lets go of a parked connection that a snapshot is about to reset.
    pub fn disown_connection(&self) -> Option<Arc<UnixStream>> {
        self.state.lock().connection.take()
    }

    /// Opens a stream.
    pub fn open(&self, request: &Request) -> Result<Stream> {
        self.mux.open(request).map_err(|error| self.explain(&error, patience()))
    }

    /// Makes a request, and waits until it is done.
    pub fn ask(&self, request: &Request) -> Result<()> {
        self.answer(&self.open(request)?).map(drop)
    }

    /// What the agent [can do](wire::ability).
    pub fn abilities(&self) -> Result<u64> {
        self.answer(&self.open(&Request::Ping)?)
    }

    /// The number in the first answer of a stream.
    pub fn answer(&self, stream: &Stream) -> Result<u64> {
        loop {
            let rests = self.state.lock().rests;
            match stream.receive_within(patience()) {
                // A guest that was being saved meanwhile has had no chance to answer.
                Err(error)
                    if error.kind() == io::ErrorKind::TimedOut
                        && (rests % 2 == 1 || rests != self.state.lock().rests) => {}
                answer => return self.judge(answer),
            }
        }
    }

    /// Turns a stream's first answer, or the lack of one, into a result.
    pub fn judge(&self, answer: io::Result<Message>) -> Result<u64> {
        let message = answer.map_err(|error| self.explain(&error, patience()))?;
        match (message.tag, message.number()) {
            (Tag::Done, Ok(number)) => Ok(number),
            (Tag::Failed, _) => Err(Error::Agent(format!("{:.500}", printable(&message.payload)))),
            _ => Err(Error::Guest("answers out of turn".into())),
        }
    }

    /// Sets the guest's clock, entropy, name and proxy's authority, and lets its processes run.
    pub fn wake(&self, host_name: &str, certificate: &str) -> Result<()> {
        self.answer(&self.send_wake(host_name, certificate)?).map(drop)
    }

    /// As [`Self::wake`], without waiting. The agent does it even if the stream is dropped.
    pub fn send_wake(&self, host_name: &str, certificate: &str) -> Result<Stream> {
        let mut entropy = vec![0; 32];
        rustix::rand::getrandom(&mut entropy[..], rustix::rand::GetRandomFlags::empty())
            .doing("draw entropy")?;
        let time_ns =
            SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|time| time.as_nanos().try_into().ok());
        self.open(&Request::Wake {
            time_ns: time_ns.unwrap_or(0),
            entropy,
            host_name: host_name.into(),
            certificate: certificate.into(),
        })
    }

    /// Ends the conversation and the guest. The first `why` is the one that callers hear: "the guest {why}".
    pub fn end(&self, why: &str) {
        let mut state = self.state.lock();
        state.fault.get_or_insert_with(|| why.into());
        // This frees a writer that the guest has left blocked.
        state.connection.take().map(|connection| connection.shutdown(Shutdown::Both));
        drop(state);
        self.changed.notify_all();
        self.process.kill();
        self.mux.end();
    }

    /// Why the conversation is over, if it is.
    pub fn fault(&self) -> Option<String> {
        self.state.lock().fault.clone()
    }

    /// The error for a wait or a write that failed.
    pub fn explain(&self, error: &io::Error, deadline: Duration) -> Error {
        match error.kind() {
            io::ErrorKind::ArgumentListTooLong => {
                return Error::Agent("the request is too long".into());
            }
            // Part of a frame may have gone out, so nothing can follow it.
            io::ErrorKind::WouldBlock => self.end("stopped reading its channel, and was stopped"),
            // The reader is about to learn why.
            io::ErrorKind::BrokenPipe => {
                self.changed.wait_while_for(
                    &mut self.state.lock(),
                    |state| state.fault.is_none(),
                    Duration::from_secs(3),
                );
            }
            _ => {}
        }
        Error::Guest(self.fault().unwrap_or_else(|| match error.kind() {
            _ if !self.process.is_alive() => format!("has ended{}", self.process.last_words()),
            io::ErrorKind::TimedOut => format!("does not answer within {} s", deadline.as_secs()),
            _ => "dropped the request".into(),
        }))
    }

    fn begin_exchange(&self, parks: bool) {
        let mut state = self.state.lock();
        state.heard = None;
        state.rests += u64::from(parks != (state.rests % 2 == 1));
    }

    fn hear(&self, deadline: Duration) -> io::Result<Control> {
        let mut state = self.state.lock();
        self.changed.wait_while_for(
            &mut state,
            |state| state.heard.is_none() && state.fault.is_none(),
            deadline,
        );
        state.heard.take().ok_or(io::ErrorKind::TimedOut.into())
    }

    fn accept(self: &Arc<Self>, deadline: Duration) -> Result<Arc<UnixStream>> {
        let connection = self
            .process
            .accept(&self.listener, deadline)
            .map_err(|error| self.explain(&error, deadline))?;
        connection.set_write_timeout(Some(patience())).doing("set a deadline")?;
        let connection = Arc::new(connection);
        self.state.lock().connection = Some(connection.clone());
        let (link, read) = (self.clone(), connection.clone());
        thread::Builder::new()
            .name("guest-link".into())
            .spawn(move || link.read(&read))
            .doing("start a thread")?;
        Ok(connection)
    }

    fn read(&self, connection: &Arc<UnixStream>) {
        let mut reader = BufReader::with_capacity(128 << 10, &**connection);
        let error = loop {
            match self.mux.read(&mut reader) {
                Ok(Event::Control(control)) => {
                    self.state.lock().heard = Some(control);
                    self.changed.notify_all();
                }
                Ok(Event::Opened(request, stream)) => {
                    if let Err(_refused) = self.opened.try_send((request, stream)) {
                        return self.end("flooded its channel, and was stopped");
                    }
                }
                Err(error) => break error,
            }
        };
        if error.kind() == io::ErrorKind::InvalidData {
            self.end(&format!("sent {error}, and was stopped"));
        } else if self
            .state
            .lock()
            .connection
            .as_ref()
            .is_some_and(|current| Arc::ptr_eq(current, connection))
        {
            match self.process.await_exit(Duration::from_secs(2)) {
                true => self.end(&format!("has ended{}", self.process.last_words())),
                false => self.end("closed its channel, and was stopped"),
            }
        }
    }
}
