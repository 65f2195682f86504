//! What streams carry. A [`Request`] opens one, and tagged [`Message`]s follow in both directions.

use std::io;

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
    /// The end of a command's input, or of what a guest sends on a connection.
    End,
    /// A command's standard error.
    Stderr,
    /// A terminal's new [`WindowSize`].
    Resize,
    /// A command's exit status, as a shell gives it.
    Exit,
    /// How many FUSE notifications the guest's kernel has taken from this stream.
    Notified,
}

impl Tag {
    pub(super) fn decode(byte: u8) -> io::Result<Self> {
        use Tag::*;
        let known = [Done, Failed, Bytes, End, Stderr, Resize, Exit, Notified];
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
    /// Kills the process group of a command.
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
    /// Does nothing.
    Ping,
    /// From the guest: a connection to the egress proxy. The stream carries its bytes.
    Connect,
    /// Drops all that the kernel has cached of a mount.
    Forget {
        /// Where it is.
        directory: String,
    },
}

impl Request {
    pub(super) fn encode(&self) -> (u8, Vec<u8>) {
        let mut out = Encoder(Vec::new());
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
            }),
            5 => Self::Kill { pid: from.number()? },
            6 => Self::Mount { directory: from.text()?, read_only: from.number()? != 0 },
            7 => Self::Ping,
            8 => Self::Forget { directory: from.text()? },
            9 => Self::Connect,
            _ => return Err(malformed("a request of no known kind")),
        })
    }
}

struct Encoder(Vec<u8>);

impl Encoder {
    fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend(number.to_le_bytes());
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).0.extend(bytes);
        self
    }

    fn list(&mut self, items: &[String]) -> &mut Self {
        items.iter().fold(self.number(items.len() as u64), |out, item| out.bytes(item.as_bytes()))
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn number(&mut self) -> io::Result<u64> {
        let (number, rest) =
            self.0.split_first_chunk().ok_or_else(|| malformed("a short message"))?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*number))
    }

    fn bytes(&mut self) -> io::Result<&'a [u8]> {
        let length = usize::try_from(self.number()?).unwrap_or(usize::MAX);
        self.0.split_off(..length).ok_or_else(|| malformed("a short message"))
    }

    fn text(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    fn list(&mut self) -> io::Result<Vec<String>> {
        (0..self.number()?).map(|_| self.text()).collect()
    }
}
