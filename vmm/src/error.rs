//! What can go wrong with a machine, and what to do about it.

use std::io;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a machine could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{0} has no machine")]
    NoMachine(String),
    #[error("{why}")]
    Refused { why: String, hint: String },
    #[error("its machine has a ref at {0} that is beyond the key")]
    Share(String),
    /// The host lacks a program, a kernel or a device.
    #[error("{what}")]
    Missing { what: String, hint: String },
    #[error("cannot use the image: {0}")]
    Image(String),
    #[error("cannot use the image: {0}")]
    Archive(#[from] ramet_fs::archive::Error),
    #[error("cannot use the kernel: {0}")]
    Kernel(String),
    #[error("the machine of {branch} was saved by {saved}, and this host offers {offered}")]
    Incompatible { branch: String, saved: String, offered: String },
    #[error("the hypervisor failed: {0}")]
    Hypervisor(String),
    /// The guest hangs, has crashed or breaks the protocol.
    #[error("the guest {0}")]
    Guest(String),
    /// A boot did not get as far as the agent.
    #[error("the kernel did not boot: {0}")]
    Silent(Box<Error>),
    /// The agent is well, and could not do it.
    #[error("in the guest: {0}")]
    Agent(String),
    /// An errand has met this.
    #[error("{1}")]
    Errand(io::ErrorKind, String),
    /// The guest's root disk has met this.
    #[error("the root disk failed: {0}")]
    Disk(std::sync::Arc<Error>),
    #[error("cannot {doing}: {source}")]
    Io { doing: String, source: io::Error },
    #[error(transparent)]
    Files(#[from] ramet_fs::Error),
    #[error(transparent)]
    Egress(#[from] ramet_egress::Error),
}

impl From<io::Error> for Error {
    fn from(source: io::Error) -> Self {
        Self::Io { doing: "read the machine's files".into(), source }
    }
}

impl From<ramet_store::Error> for Error {
    fn from(error: ramet_store::Error) -> Self {
        Self::Files(error.into())
    }
}

ramet_store::coded!(Error);

impl Error {
    /// The way out, if there is a known one.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::NoMachine(branch) => Some(format!("make one with `ramet vm create {branch}`")),
            Self::Refused { hint, .. } | Self::Missing { hint, .. } => Some(hint.clone()),
            Self::Image(_) | Self::Archive(ramet_fs::archive::Error::NotArchive) => {
                Some("give an ext4 image, a root folder, tar or zip, an OCI layout or archive, or a registry reference".into())
            }
            Self::Kernel(_) | Self::Silent(_) => Some("give an x86-64 Linux kernel, as vmlinuz or vmlinux, with --kernel".into()),
            Self::Incompatible { branch, .. } => {
                Some(format!("`ramet vm start --cold {branch}` boots it from its disk, without its processes"))
            }
            Self::Guest(_) => Some(
                "`ramet vm stop` ends it and keeps its files; `ramet rollback` goes back to a checkpoint; \
                 `--no-memory` takes a checkpoint without its help"
                    .into(),
            ),
            Self::Archive(error) => error.hint(),
            Self::Disk(error) => error.hint(),
            Self::Files(error) => error.hint(),
            Self::Egress(error) => error.hint(),
            Self::Share(_) | Self::Hypervisor(_) | Self::Agent(_) | Self::Errand(..) | Self::Io { .. } => None,
        }
    }

    /// A stable name, for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NoMachine(_) => "no_machine",
            Self::Refused { .. } => "refused",
            Self::Share(_) => "forbidden",
            Self::Missing { .. } => "missing",
            Self::Image(_) | Self::Archive(_) => "bad_image",
            Self::Kernel(_) | Self::Silent(_) => "bad_kernel",
            Self::Incompatible { .. } => "incompatible",
            Self::Hypervisor(_) => "hypervisor",
            Self::Guest(_) => "guest",
            Self::Errand(io::ErrorKind::NotFound, _) => "not_found",
            Self::Errand(io::ErrorKind::AlreadyExists, _) => "exists",
            Self::Errand(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded, _) => {
                "no_space"
            }
            Self::Agent(_) | Self::Errand(..) => "in_guest",
            Self::Io { .. } => "io",
            Self::Disk(error) => error.code(),
            Self::Files(error) => error.code(),
            Self::Egress(error) => error.code(),
        }
    }

    pub(crate) fn refused(why: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Refused { why: why.into(), hint: hint.into() }
    }

    pub(crate) fn missing(what: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Missing { what: what.into(), hint: hint.into() }
    }
}

/// Says what an I/O error interrupted.
pub(crate) trait Doing<T> {
    fn doing(self, what: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl std::fmt::Display) -> Result<T> {
        self.map_err(|source| Error::Io { doing: what.to_string(), source: source.into() })
    }
}

/// Text from a guest or an image, without the control characters that could steer a terminal.
pub(crate) fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .chars()
        .filter(|c| !c.is_control() || matches!(c, '\n' | '\t'))
        .collect()
}
