//! What streams carry. A [`Request`] opens one, and tagged [`Message`]s follow in both directions.

use std::io;

use super::fields::{Encoder, Fields};
use super::malformed;

/// What a message means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// The request succeeded. For a command, the number is its process id.
    Done,
    /// The request failed, for the reason in the payload.
    Failed,
    /// Plain bytes: a command's input or output, a connection's, or one FUSE message.
    Bytes,
    /// The end of a command's input, of a log, or of a guest's part in a connection.
    End,
    /// A command's standard error.
    Stderr,
    /// A terminal's new [`WindowSize`].
    Resize,
    /// A command's exit status, as a shell gives it.
    Exit,
    /// How many FUSE notifications the guest's kernel has taken from this stream.
    Notified,
    /// A connection's sender has no more to say, and still listens.
    Shut,
}

impl Tag {
    pub(crate) fn decode(byte: u8) -> io::Result<Self> {
        use Tag::*;
        let known = [Done, Failed, Bytes, End, Stderr, Resize, Exit, Notified, Shut];
        known
            .into_iter()
            .find(|tag| *tag as u8 == byte)
            .ok_or_else(|| malformed("a message of no known kind"))
    }
}

/// One message of a stream.
#[derive(Debug)]
pub struct Message {
    /// What it means.
    pub tag: Tag,
    /// Its bytes.
    pub payload: Vec<u8>,
}

impl Message {
    /// The payload as one number.
    pub fn number(&self) -> io::Result<u64> {
        Fields(&self.payload).number()
    }
}

/// The size of a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

impl WindowSize {
    /// The payload of [`Tag::Resize`].
    pub fn encode(self) -> Vec<u8> {
        [self.rows.to_le_bytes(), self.columns.to_le_bytes()].concat()
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let &[a, b, c, d] = bytes else { return None };
        Some(Self { rows: u16::from_le_bytes([a, b]), columns: u16::from_le_bytes([c, d]) })
    }
}

/// A program to run in the guest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// The program and its arguments.
    pub arguments: Vec<String>,
    /// `NAME=VALUE` entries. The last of a name counts.
    pub environment: Vec<String>,
    /// The working directory.
    pub directory: String,
    /// Runs it on a terminal of this size.
    pub terminal: Option<WindowSize>,
    /// `USER[:GROUP]`; empty for root.
    pub user: String,
    /// It needs no client, and keeps more of its output.
    pub detach: bool,
    /// The input of a detached one stays open. Else it is empty.
    pub is_fed: bool,
    /// Nobody stays for its output. The answer is then the job's id.
    pub unheard: bool,
    /// Kills a detached one after this long, unless it is 0.
    pub timeout_ms: u64,
}

/// What a job is given by one who did not start it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobInput {
    /// For its standard input.
    Bytes(Vec<u8>),
    /// Its terminal's new size.
    Resize(WindowSize),
    /// The end of its standard input.
    End,
}

/// Why a stream is opened. Its first answer is [`Tag::Done`] or [`Tag::Failed`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Sets what a boot or a restore leaves wrong, and then thaws the workload.
    Wake {
        /// Nanoseconds since the epoch.
        time_ns: u64,
        /// Reseeds the kernel's generator.
        entropy: Vec<u8>,
        /// The new host name.
        host_name: String,
        /// The authority of the egress proxy, in PEM.
        certificate: String,
    },
    /// Stops the workload, syncs the root disk, and waits until no FUSE request is in flight.
    Freeze,
    /// Writes the guest's caches to its disk.
    Sync,
    /// Ends all processes, and leaves the root disk clean.
    Shutdown,
    /// Runs a command. The stream carries its input and output.
    Exec(Command),
    /// Kills a command, with all that it started.
    Kill {
        /// The command's process id.
        pid: u64,
    },
    /// Mounts a directory, or takes over its mount. The stream carries its FUSE messages.
    Mount {
        /// Where.
        directory: String,
        /// Whether the kernel refuses writes.
        read_only: bool,
    },
    /// Does nothing. The answer's number is the agent's [abilities](super::ability).
    Ping,
    /// From the guest: a connection to the egress proxy. The stream carries its bytes.
    Connect,
    /// Drops all that the kernel has cached of a mount.
    Forget {
        /// Where it is.
        directory: String,
    },
    /// From the guest: a connection that a program has made to a host. The stream carries its bytes.
    Reach {
        /// A name or an address.
        host: String,
        /// Its port.
        port: u16,
    },
    /// Connects to a port of the guest. The stream carries the bytes.
    Dial {
        /// Which.
        port: u16,
    },
    /// The answer's number says how many messages follow, each a [`super::JobInfo`].
    Jobs,
    /// Gives the output that a job has kept. The stream carries input too, as for [`Self::Exec`].
    Attach {
        /// Its id.
        job: u64,
        /// Goes on until the job ends. Else [`Tag::End`] follows the output so far.
        follow: bool,
        /// Leaves out the output so far.
        from_now: bool,
    },
    /// Gives the job with this id some input, and answers once it has taken that.
    Input(u64, JobInput),
    /// Signals all processes of a job.
    Signal {
        /// Its id.
        job: u64,
        /// The signal's number.
        signal: u64,
    },
    /// Grows the root disk's file system to this size.
    Grow {
        /// The disk's.
        bytes: u64,
    },
}

impl Request {
    pub(super) fn encode(&self) -> (u8, Vec<u8>) {
        let mut out = Encoder::default();
        let tag = match self {
            Self::Wake { time_ns, entropy, host_name, certificate } => {
                out.number(*time_ns).bytes(entropy).bytes(host_name.as_bytes());
                out.bytes(certificate.as_bytes());
                0
            }
            Self::Freeze => 1,
            Self::Sync => 2,
            Self::Shutdown => 3,
            Self::Exec(command) => {
                out.list(&command.arguments)
                    .list(&command.environment)
                    .bytes(command.directory.as_bytes());
                out.bytes(&command.terminal.map(WindowSize::encode).unwrap_or_default());
                out.bytes(command.user.as_bytes())
                    .number(command.detach.into())
                    .number(command.is_fed.into())
                    .number(command.unheard.into())
                    .number(command.timeout_ms);
                4
            }
            Self::Kill { pid } => {
                out.number(*pid);
                5
            }
            Self::Mount { directory, read_only } => {
                out.bytes(directory.as_bytes()).number((*read_only).into());
                6
            }
            Self::Ping => 7,
            Self::Connect => 9,
            Self::Forget { directory } => {
                out.bytes(directory.as_bytes());
                8
            }
            Self::Reach { host, port } => {
                out.bytes(host.as_bytes()).number((*port).into());
                10
            }
            Self::Dial { port } => {
                out.number((*port).into());
                11
            }
            Self::Jobs => 12,
            Self::Input(job, input) => {
                match input {
                    JobInput::Bytes(bytes) => out.number(*job).number(0).bytes(bytes),
                    JobInput::Resize(size) => out.number(*job).number(1).bytes(&size.encode()),
                    JobInput::End => out.number(*job).number(2).bytes(&[]),
                };
                16
            }
            Self::Attach { job, follow, from_now } => {
                out.number(*job).number((*follow).into()).number((*from_now).into());
                13
            }
            Self::Signal { job, signal } => {
                out.number(*job).number(*signal);
                14
            }
            Self::Grow { bytes } => {
                out.number(*bytes);
                15
            }
        };
        (tag, out.0)
    }

    pub(super) fn decode(tag: u8, payload: &[u8]) -> io::Result<Self> {
        let mut from = Fields(payload);
        Ok(match tag {
            0 => Self::Wake {
                time_ns: from.number()?,
                entropy: from.bytes()?.to_vec(),
                host_name: from.text()?,
                certificate: from.text()?,
            },
            1 => Self::Freeze,
            2 => Self::Sync,
            3 => Self::Shutdown,
            4 => Self::Exec(Command {
                arguments: from.list()?,
                environment: from.list()?,
                directory: from.text()?,
                terminal: WindowSize::decode(from.bytes()?),
                user: from.text()?,
                detach: from.number()? != 0,
                is_fed: from.number()? != 0,
                unheard: from.number()? != 0,
                timeout_ms: from.number()?,
            }),
            5 => Self::Kill { pid: from.number()? },
            6 => Self::Mount { directory: from.text()?, read_only: from.number()? != 0 },
            7 => Self::Ping,
            8 => Self::Forget { directory: from.text()? },
            9 => Self::Connect,
            10 => Self::Reach { host: from.text()?, port: from.port()? },
            11 => Self::Dial { port: from.port()? },
            12 => Self::Jobs,
            13 => Self::Attach {
                job: from.number()?,
                follow: from.number()? != 0,
                from_now: from.number()? != 0,
            },
            14 => Self::Signal { job: from.number()?, signal: from.number()? },
            15 => Self::Grow { bytes: from.number()? },
            16 => Self::Input(
                from.number()?,
                match (from.number()?, from.bytes()?) {
                    (0, bytes) => JobInput::Bytes(bytes.into()),
                    (_, size) => WindowSize::decode(size).map_or(JobInput::End, JobInput::Resize),
                },
            ),
            _ => return Err(malformed("a request of no known kind")),
        })
    }
}
