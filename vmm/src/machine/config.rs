//! A machine's settings.

use std::path::Path;
use std::time::Duration;

use ramet_fs::{Files, Workspaces};
use ramet_store::{RefId, VolumeId};
use serde::{Deserialize, Serialize};

use crate::hypervisor::{Driver, Hardware};
use crate::{Error, Result};

/// Where a guest sees its branch, unless its machine says otherwise.
pub const WORKSPACE: &str = "/workspace";

const MEMORY_MIB: std::ops::RangeInclusive<u32> = 128..=1 << 20;
const CPUS: std::ops::RangeInclusive<u8> = 1..=32;
const DISK_BYTES_MAX: u64 = 1 << 40;
const SHARES_MAX: usize = 16;

/// What a machine is made of. Forks inherit it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Config {
    /// Its memory.
    pub memory_mib: u32,
    /// Its processors.
    pub cpus: u8,
    /// The hypervisor that it boots under; `None` takes the best at hand.
    pub hypervisor: Option<Driver>,
    /// Whether Firecracker runs under its jailer.
    pub jail: bool,
    /// `NAME=VALUE` entries for every command.
    pub environment: Vec<String>,
    /// Other refs that it mounts.
    pub shares: Vec<Share>,
    /// `USER[:GROUP]`, whom commands run as; `None` for root.
    #[serde(default)]
    pub user: Option<String>,
    /// The ids that this user had when the machine was made. The branch's files show as theirs.
    #[serde(default)]
    pub owner: (u32, u32),
    /// Where the guest sees its branch; `None` for [`WORKSPACE`].
    #[serde(default)]
    pub at: Option<String>,
    /// It is suspended once nothing has used it for this long.
    #[serde(default)]
    pub idle_seconds: Option<u64>,
    /// The size that a cold boot grows the root disk to.
    #[serde(default)]
    pub disk_bytes: Option<u64>,
}

/// New values for some of a machine's settings.
#[expect(missing_docs, reason = "they are those of `Config`")]
pub struct Change {
    pub memory_mib: Option<u32>,
    pub cpus: Option<u8>,
    pub disk_bytes: Option<u64>,
    /// 0 for never.
    pub idle_seconds: Option<u64>,
}

/// Another ref, mounted in a guest. It does not fork with the machine.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Share {
    /// `VOLUME/REF`, for people. The ids decide.
    pub address: String,
    /// The volume's id.
    pub volume: u64,
    /// The ref's id.
    pub reference: u64,
    /// Where the guest sees it.
    pub directory: String,
    /// Whether the guest may only read it.
    pub read_only: bool,
}

impl Share {
    /// The shared ref, unless it has been deleted.
    pub fn files(&self, workspaces: &Workspaces) -> Option<Files> {
        workspaces.files_by_id(VolumeId(self.volume), RefId(self.reference)).ok()
    }
}

impl Config {
    pub(super) fn hardware(&self) -> Hardware {
        Hardware { memory_mib: self.memory_mib, cpus: self.cpus }
    }

    /// Where the guest sees its branch.
    pub fn workspace(&self) -> &str {
        self.at.as_deref().unwrap_or(WORKSPACE)
    }

    pub(super) fn idle(&self) -> Option<Duration> {
        self.idle_seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs)
    }

    /// `disk_bytes` is the root disk's size now.
    pub(super) fn apply(&mut self, change: &Change, disk_bytes: u64) -> Result<()> {
        if change.disk_bytes.is_some_and(|wanted| !(disk_bytes..=DISK_BYTES_MAX).contains(&wanted))
        {
            return Err(Error::refused(
                format!(
                    "a root disk can only grow: from its {} MiB, to at most 1 TiB",
                    disk_bytes >> 20
                ),
                "space that is never written costs nothing",
            ));
        }
        self.memory_mib = change.memory_mib.unwrap_or(self.memory_mib);
        self.cpus = change.cpus.unwrap_or(self.cpus);
        self.disk_bytes =
            change.disk_bytes.map(|bytes| bytes.next_multiple_of(1 << 20)).or(self.disk_bytes);
        self.idle_seconds =
            change.idle_seconds.or(self.idle_seconds).filter(|seconds| *seconds > 0);
        self.check()
    }

    pub(super) fn check(&self) -> Result<()> {
        if !MEMORY_MIB.contains(&self.memory_mib) {
            return Err(Error::refused(
                "a machine has from 128 MiB to 1 TiB of memory",
                "write it as --memory 512M",
            ));
        }
        if !CPUS.contains(&self.cpus) || self.shares.len() > SHARES_MAX {
            return Err(Error::refused(
                format!(
                    "a machine has from 1 to {} CPUs, and up to {SHARES_MAX} shares",
                    CPUS.end()
                ),
                "ask for fewer",
            ));
        }
        let mut taken = vec!["/dev", "/proc", "/sys"];
        let shares = self.shares.iter().map(|share| ("a share", &*share.directory));
        for (what, directory) in [("the branch", self.workspace())].into_iter().chain(shares) {
            let plain = directory.starts_with('/')
                && directory[1..].split('/').all(|part| !matches!(part, "" | "." | ".."));
            let overlaps = |other: &&str| {
                Path::new(directory).starts_with(other) || Path::new(other).starts_with(directory)
            };
            if !plain || directory.contains('\0') || taken.iter().any(overlaps) {
                let hint = format!("give an absolute directory apart from {}", taken.join(", "));
                return Err(Error::refused(
                    format!("{what} cannot be mounted at {directory:?}"),
                    hint,
                ));
            }
            taken.push(directory);
        }
        Ok(())
    }
}
