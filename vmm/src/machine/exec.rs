//! A command in a guest.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ramet_fs::{Files, Lease};

use super::bucket::TICK;
use super::disk::{Disk, Failures};
use super::outlet;
use super::relay::Relay;
use crate::link::{Link, patience};
use crate::wire::{Command, Request, Stream, Tag, WindowSize};
use crate::{Error, Result};

/// Where a guest sees its branch.
pub const WORKSPACE: &str = "/workspace";

const ENVIRONMENT: [&str; 3] = [
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME=/root",
    "LANG=C.UTF-8",
];
const INPUT_CHUNK_BYTES: usize = 64 << 10;

/// The way to a running guest that needs no lock.
pub(super) struct Door {
    pub link: Arc<Link>,
    pub relays: Weak<Vec<Relay>>,
    pub disk: Arc<Disk>,
    /// The refs that the guest can change.
    pub mounted: Vec<Files>,
    pub environment: Vec<String>,
}

impl Door {
    /// Has the guest write out its caches. That may take long, so it gives up only on a guest that hangs, or a bucket
    /// that fails.
    pub fn sync(&self) -> Result<()> {
        let Door { link, disk, .. } = self;
        let (before, mut heard) = (disk.failures(), Instant::now());
        let stream = link.open(&Request::Sync)?;
        loop {
            match stream.receive_within(TICK) {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {}
                answer => return link.judge(answer).map(drop),
            }
            disk.failures().flushes.check_since(&before.flushes)?;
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
}

/// A running command. One thread may feed it while another reads it.
pub struct Execution {
    door: Door,
    stream: Stream,
    pid: u64,
    /// Held across a kill, so that no other thread closes the stream meanwhile.
    over: Mutex<bool>,
    /// The root disk's, when it began.
    failures: Failures,
    leases: Mutex<Vec<Lease>>,
}

impl Execution {
    pub(super) fn begin(door: Door, mut command: Command) -> Result<Self> {
        let leases = Mutex::new(door.mounted.iter().map(Files::lease).collect());
        let failures = door.disk.failures();
        door.relays
            .upgrade()
            .iter()
            .flat_map(|relays| relays.iter())
            .try_for_each(Relay::settle)?;
        let defaults = ENVIRONMENT.map(String::from).into_iter().chain(outlet::environment());
        let defaults = defaults.chain(door.environment.iter().cloned());
        command.environment = defaults.chain(command.environment).collect();
        if !command.directory.starts_with('/') {
            command.directory = format!("{WORKSPACE}/{}", command.directory);
        }
        let stream = door.link.open(&Request::Exec(command))?;
        let pid = door.link.answer(&stream)?;
        Ok(Self { door, stream, pid, over: Mutex::new(false), failures, leases })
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
        self.door.disk.files().reference().check_writable()?;
        self.door.disk.failures().writes.check_since(&self.failures.writes)
    }

    /// Tells a silent command from a guest that hangs.
    pub fn check_guest(&self) -> Result<()> {
        self.door.link.ask(&Request::Ping)
    }

    /// Kills its process group, unless it has ended, and closes its stream.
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
