//! Errands: what the agent's own program does in a guest when it is run as a command. So an image needs no tool for them.

use std::io::{self, Read, Write};

use super::fields::{Encoder, Fields};
use super::malformed;

/// The agent's program, from inside the guest. Its arguments are a user, an errand's name and those of that errand.
/// It writes [`Finding`]s, or says why it cannot and exits with an `errno`.
pub const ERRAND_PROGRAM: &str = "/proc/1/exe";

const FINDING_BYTES_MAX: u32 = 256 << 10;

/// A file in a guest.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Absolute.
    pub path: String,
    /// Its type and permissions; for a link that leads somewhere, those of its target.
    pub mode: u64,
    /// In bytes.
    pub size: u64,
    /// A name, or else a number.
    pub owner: String,
    /// The same for its group.
    pub group: String,
    /// Nanoseconds since the epoch.
    pub modified_ns: u64,
    /// Where a link leads; else empty.
    pub target: String,
    /// Its extended attributes, each as `NAME=VALUE`.
    pub attributes: Vec<String>,
}

/// What a guest uses at this instant.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "their names say it")]
pub struct Usage {
    pub cpu_percent: u64,
    pub memory_bytes: u64,
    pub free_memory_bytes: u64,
    pub cache_bytes: u64,
    pub disk_bytes: u64,
    pub free_disk_bytes: u64,
}

/// One thing that an errand tells.
#[derive(Debug)]
pub enum Finding {
    /// A file that was asked for.
    Entry(Entry),
    /// A name below a watched folder, inotify's bits for what became of it, and what is there now.
    Change(String, u64, Option<Entry>),
    /// A watch has begun, or has told all that happened before its last byte of input.
    CaughtUp,
    /// The answer to `usage`.
    Usage(Usage),
    /// A port that a program listens on.
    Port(u16),
}

impl Entry {
    fn encode(&self, out: &mut Encoder) {
        out.bytes(self.path.as_bytes()).number(self.mode).number(self.size);
        out.bytes(self.owner.as_bytes()).bytes(self.group.as_bytes()).number(self.modified_ns);
        out.bytes(self.target.as_bytes()).list(&self.attributes);
    }

    fn decode(from: &mut Fields) -> io::Result<Self> {
        Ok(Self {
            path: from.text()?,
            mode: from.number()?,
            size: from.number()?,
            owner: from.text()?,
            group: from.text()?,
            modified_ns: from.number()?,
            target: from.text()?,
            attributes: from.list()?,
        })
    }
}

impl Finding {
    /// Writes it, after its length.
    pub fn write(&self, sink: &mut impl Write) -> io::Result<()> {
        let mut out = Encoder::default();
        match self {
            Self::Entry(entry) => entry.encode(out.number(0)),
            Self::Change(name, bits, entry) => {
                out.number(1).bytes(name.as_bytes()).number(*bits);
                entry.iter().for_each(|entry| entry.encode(&mut out));
            }
            Self::CaughtUp => _ = out.number(2),
            Self::Usage(usage) => {
                out.number(3).number(usage.cpu_percent).number(usage.memory_bytes);
                out.number(usage.free_memory_bytes).number(usage.cache_bytes);
                out.number(usage.disk_bytes).number(usage.free_disk_bytes);
            }
            Self::Port(port) => _ = out.number(4).number((*port).into()),
        }
        sink.write_all(&u32::try_from(out.0.len()).map_err(io::Error::other)?.to_le_bytes())?;
        sink.write_all(&out.0)
    }

    /// Reads the next, or `None` at the end.
    pub fn read(source: &mut impl Read) -> io::Result<Option<Self>> {
        let mut length = [0; 4];
        if source.read(&mut length[..1])? == 0 {
            return Ok(None);
        }
        source.read_exact(&mut length[1..])?;
        let mut payload = vec![0; u32::from_le_bytes(length).min(FINDING_BYTES_MAX) as usize];
        source.read_exact(&mut payload)?;
        let from = &mut Fields(&payload);
        Ok(Some(match from.number()? {
            0 => Self::Entry(Entry::decode(from)?),
            1 => Self::Change(from.text()?, from.number()?, Entry::decode(from).ok()),
            2 => Self::CaughtUp,
            3 => Self::Usage(Usage {
                cpu_percent: from.number()?,
                memory_bytes: from.number()?,
                free_memory_bytes: from.number()?,
                cache_bytes: from.number()?,
                disk_bytes: from.number()?,
                free_disk_bytes: from.number()?,
            }),
            4 => Self::Port(from.port()?),
            _ => return Err(malformed("a finding of no known kind")),
        }))
    }
}
