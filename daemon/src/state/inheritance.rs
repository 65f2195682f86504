//! What a daemon leaves to the next across a restart, as JSON. Later releases must read it.

use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use ramet_fs::{Files, Workspaces, fuse};
use ramet_protocol::{Doing, Error, Result};
use ramet_store::{RefId, VolumeId};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

#[derive(Default, Deserialize, Serialize)]
pub struct Inheritance {
    /// The store's Unix socket, and those on TCP.
    pub socket: Option<Descriptor>,
    pub listeners: Vec<Descriptor>,
    pub mounts: Vec<LeftMount>,
    pub leased: Vec<Ids>,
    /// The branches whose machines ran.
    pub machines: Vec<Ids>,
    /// What those machines have locked.
    #[serde(default)]
    pub locks: Vec<LeftLocks>,
    /// Why the binary that was to take over has not.
    #[serde(skip)]
    pub failure: Option<String>,
}

/// It is written as its number, and from then on stays open across an `exec`.
pub struct Descriptor(pub OwnedFd);

impl Serialize for Descriptor {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        fcntl_setfd(&self.0, FdFlags::empty()).map_err(ser::Error::custom)?;
        self.0.as_raw_fd().serialize(out)
    }
}

impl<'de> Deserialize<'de> for Descriptor {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        adopt(RawFd::deserialize(input)?).map(Self).map_err(de::Error::custom)
    }
}

fn adopt(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the first call shows that it is open. It was left open for this one owner.
    unsafe {
        match libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) {
            0 => Ok(OwnedFd::from_raw_fd(number)),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[derive(Deserialize, Serialize)]
pub struct LeftMount {
    path: PathBuf,
    device: Descriptor,
    /// In Base64.
    state: String,
}

impl From<fuse::Bequest> for LeftMount {
    fn from(fuse::Bequest { path, device, state }: fuse::Bequest) -> Self {
        Self { path, device: Descriptor(device), state: BASE64_STANDARD.encode(state) }
    }
}

impl LeftMount {
    pub fn hold(self, workspaces: &Workspaces) -> Result<(PathBuf, fuse::Inherited)> {
        let state = BASE64_STANDARD.decode(self.state).map_err(Error::misuse)?;
        let held = fuse::Inherited::new(workspaces, self.device.0, &state);
        Ok((self.path.clone(), held.doing(format_args!("take {} over", self.path.display()))?))
    }
}

/// A ref, and its reserved file locks in Base64.
#[derive(Deserialize, Serialize)]
pub struct LeftLocks(Ids, String);

impl From<(Files, Vec<u8>)> for LeftLocks {
    fn from((files, locks): (Files, Vec<u8>)) -> Self {
        Self((&files).into(), BASE64_STANDARD.encode(locks))
    }
}

impl LeftLocks {
    pub fn reserve(self, workspaces: &Workspaces) -> Result<()> {
        let locks = BASE64_STANDARD.decode(self.1).map_err(Error::misuse)?;
        Ok(self.0.find(workspaces).map_or(Ok(()), |files| files.reserve_locks(&locks))?)
    }
}

/// Of a volume and a ref.
#[derive(Deserialize, Serialize)]
pub struct Ids(u64, u64);

impl From<&Files> for Ids {
    fn from(files: &Files) -> Self {
        Self(files.volume().id().0, files.reference().id().0)
    }
}

impl Ids {
    pub fn find(&self, workspaces: &Workspaces) -> Option<Files> {
        workspaces.files_by_id(VolumeId(self.0), RefId(self.1)).ok()
    }
}

impl Inheritance {
    /// Returns a file in memory, which stays open across an `exec`.
    pub fn write(&self) -> io::Result<OwnedFd> {
        let mut file = std::fs::File::from(memfd_create("ramet-inheritance", MemfdFlags::empty())?);
        file.write_all(&serde_json::to_vec(self)?).map(|()| file.into())
    }

    pub fn read(file: RawFd) -> io::Result<Self> {
        let _file = adopt(file)?;
        Ok(serde_json::from_slice(&std::fs::read(format!("/proc/self/fd/{file}"))?)?)
    }
}
