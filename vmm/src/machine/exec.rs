//! A command in a guest.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ramet_fs::{Files, Lease};

use super::activity::Visit;
use super::bucket::TICK;
use super::disk::{Disk, Failures};
use super::relay::Relay;
use super::{Config, address, outlet};
use crate::link::{Link, patience};
use crate::wire::{Command, Request, Stream, Tag, WindowSize, ability};
use crate::{Error, Result};

const ENVIRONMENT: [&str; 2] =
    ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"];
pub(super) const INPUT_CHUNK_BYTES: usize = 64 << 10;

/// The way to a running guest that needs no lock.
pub(super) struct Door {
    pub link: Arc<Link>,
    pub relays: Weak<Vec<Relay>>,
    pub disk: Arc<Disk>,
    /// The refs that the guest can change.
    pub mounted: Vec<Files>,
    pub config: Arc<Config>,
    pub abilities: u64,
    /// Keeps the machine from being idle.
    pub visit: Visit,
}

impl Door {
    /// Fails if the guest's agent lacks an ability, which `what` names.
    pub fn require(&self, ability: u64, what: &str) -> Result<()> {
        if self.abilities & ability != 0 {
            return Ok(());
        }
        let branch = address(self.disk.files());
        Err(Error::refused(
            format!("{branch} was booted by an earlier release, which has no {what}"),
            format!(
                "`ramet vm stop {branch}` ends its processes and keeps its files; the next boot has them"
            ),
        ))
    }

    /// Waits until the guest sees all that has been written elsewhere.
    pub fn settle(&self) -> Result<()> {
        self.relays.upgrade().iter().flat_map(|relays| relays.iter()).try_for_each(Relay::settle)
    }

    /// Starts a command, with the machine's defaults for what it leaves open.
    pub fn send(&self, mut command: Command) -> Result<Stream> {
        if command.detach {
            self.require(ability::JOBS, "jobs")?;
        }
        match command.user.is_empty() {
            true => command.user = self.config.user.clone().unwrap_or_default(),
            false => self.require(ability::JOBS, "users")?,
        }
        // An agent that knows users takes the home folder from the guest.
        let home = (self.abilities & ability::JOBS == 0).then_some("HOME=/root");
        let defaults = ENVIRONMENT
            .into_iter()
            .chain(home)
            .map(String::from)
            .chain(outlet::environment(self.abilities));
        let defaults = defaults.chain(self.config.environment.iter().cloned());
        command.environment = defaults.chain(command.environment).collect();
        let is_home = home.is_none() && command.directory.split('/').next() == Some("~");
        if !command.directory.starts_with('/') && !is_home {
            command.directory = format!("{}/{}", self.config.workspace(), command.directory);
        }
        self.settle()?;
        self.link.open(&Request::Exec(command))
    }

    /// Has the guest write out its caches. That may take long, so it gives up only on a guest that hangs or has
    /// stopped writing, or on a bucket that fails.
    pub fn sync(&self) -> Result<()> {
        let Door { link, disk, .. } = self;
        let (before, began, mut heard) = (disk.failures(), Instant::now(), Instant::now());
        let stall = patience() * 4;
        let stream = link.open(&Request::Sync)?;
        loop {
            match stream.receive_within(TICK) {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {}
                answer => return link.judge(answer).map(drop),
            }
            disk.failures().flushes.check_since(&before.flushes)?;
            if began.elapsed() > stall && disk.has_been_quiet_for(stall) {
                let seconds = stall.as_secs();
                return Err(Error::Guest(format!("has not got on with a sync for {seconds} s")));
            }
            if heard.elapsed() > patience() / 3 {
                link.ask(&Request::Ping)?;
                heard = Instant::now();
            }
        }
    }
}

/// What a command gives.
#[derive(Debug)]
pub enum Output {
    /// Its standard output, or all that it writes on a terminal.
    Stdout(Vec<u8>),
    /// Its standard error.
    Stderr(Vec<u8>),
    /// Its status, as a shell gives it. [`Execution::commit`] comes next.
    Exit(u8),
    /// A job's output so far has all been given.
    Pause,
}

/// A running command. One thread may feed it while another reads it.
pub struct Execution {
    door: Door,
    stream: Stream,
    /// 0 if it is not this client's to kill.
    pid: u64,
    /// Held across a kill, so that no other thread closes the stream meanwhile.
    over: Mutex<bool>,
    /// The root disk's, when it began.
    failures: Failures,
    leases: Mutex<Vec<Lease>>,
}

impl Execution {
    pub(super) fn begin(door: Door, command: Command) -> Result<Self> {
        Self::open(door, |door| door.send(command))
    }

    /// Its end leaves the job running.
    pub(super) fn attach(door: Door, job: u64, follow: bool, from_now: bool) -> Result<Self> {
        Self::open(door, |door| door.link.open(&Request::Attach { job, follow, from_now }))
    }

    fn open(door: Door, open: impl FnOnce(&Door) -> Result<Stream>) -> Result<Self> {
        let leases = Mutex::new(door.mounted.iter().map(Files::lease).collect());
        let (failures, stream) = (door.disk.failures(), open(&door)?);
        let pid = door.link.answer(&stream)?;
        Ok(Self { door, stream, pid, over: Mutex::new(false), failures, leases })
    }

    /// Its first process in the guest; 0 if it could not be run.
    pub fn pid(&self) -> u64 {
        self.pid
    }

    /// Whether the guest has no more to say of it.
    pub fn is_closed(&self) -> bool {
        self.stream.is_closed()
    }

    /// Feeds its standard input. Fails once the command has ended.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        bytes.chunks(INPUT_CHUNK_BYTES).try_for_each(|chunk| self.stream.send(Tag::Bytes, chunk))
    }

    /// Ends its standard input.
    pub fn end_input(&self) -> io::Result<()> {
        self.stream.send(Tag::End, &[])
    }

    /// Resizes its terminal.
    pub fn resize(&self, size: WindowSize) -> io::Result<()> {
        self.stream.send(Tag::Resize, &size.encode())
    }

    /// What it gives next, or `None` if it stays silent for `wait`.
    pub fn read(&self, wait: Duration) -> Result<Option<Output>> {
        let message = match self.stream.receive_within(wait) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Ok(None),
            received => received.map_err(|error| self.door.link.explain(&error, patience()))?,
        };
        Ok(Some(match message.tag {
            Tag::Bytes => Output::Stdout(message.payload),
            Tag::Stderr => Output::Stderr(message.payload),
            Tag::End => Output::Pause,
            Tag::Exit => {
                *self.over.lock() = true;
                Output::Exit(message.payload.first().copied().unwrap_or(u8::MAX))
            }
            _ => {
                return Err(self
                    .door
                    .link
                    .judge(Ok(message))
                    .err()
                    .unwrap_or(Error::Guest("answers out of turn".into())));
            }
        }))
    }

    /// Once it has ended: makes what it wrote durable, on the root disk and in each mount, and shows it in every view.
    pub fn commit(&self) -> Result<()> {
        let _leases = std::mem::take(&mut *self.leases.lock());
        let synced = self.door.sync();
        let mut writable = self.door.mounted.iter().filter(|files| files.is_writable());
        if synced.is_err() {
            self.door.mounted.iter().for_each(Files::settle);
        }
        synced?;
        writable.try_for_each(Files::commit)?;
        self.door
            .relays
            .upgrade()
            .iter()
            .flat_map(|relays| relays.iter())
            .try_for_each(Relay::commit_elsewhere)?;
        self.door.disk.files().reference().check_writable()?;
        self.door.disk.failures().writes.check_since(&self.failures.writes)
    }

    /// Tells a silent command from a guest that hangs.
    pub fn check_guest(&self) -> Result<()> {
        self.door.link.ask(&Request::Ping)
    }

    /// Kills it with all that it started, unless it has ended, and closes its stream.
    pub fn kill(&self) -> Result<()> {
        let mut over = self.over.lock();
        let runs = !std::mem::replace(&mut *over, true) && self.pid != 0;
        let killed =
            if runs { self.door.link.ask(&Request::Kill { pid: self.pid }) } else { Ok(()) };
        // Closing ends its input, which a live command would take for complete.
        self.stream.close();
        killed
    }
}
