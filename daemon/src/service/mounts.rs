//! Mounts. Those of the daemon name paths of the host, so they are the owner's alone.

use std::path::Path;

use ramet_protocol::Result;
use ramet_protocol::keys::Right::{Read, Write};
use ramet_protocol::mounts::{MountRequest, MountView, RelayQuery};
use ramet_protocol::refs::RefPath;
use ramet_vmm::relay::{self, Terms};
use tokio::net::UnixStream;

use super::{Service, Visit};

impl Service {
    pub fn list_mounts(&self) -> Result<Vec<MountView>> {
        self.require_owner("listing mounts").map(|()| self.daemon.mounts.list())
    }

    pub fn mount(&self, request: &MountRequest) -> Result<MountView> {
        self.require_owner("mount")?;
        let open = |address: &String| self.open_address(&address.parse()?, (Read, "mount"));
        let files = request.address.as_ref().map(open).transpose()?;
        self.daemon.mounts.mount(files.as_ref(), request)
    }

    /// A line to a view of a ref, for a mount on another machine.
    pub fn relay(&self, at: &RefPath, query: &RelayQuery) -> Result<UnixStream> {
        let files = self.open(at, (Read, "mount"))?;
        if !query.read_only {
            self.open(at, (Write, "mount"))?;
            files.reference().check_writable()?;
        }
        if query.id.is_some_and(|id| id != files.reference().id().0) {
            return Err(ramet_store::Error::Gone.into());
        }
        let may_resume = self.visit == Some(Visit::OfOwner);
        let terms = Terms { read_only: query.read_only, owner: (query.uid, query.gid), may_resume };
        let line = relay::serve(&self.daemon.workspaces, files.clone(), terms)?;
        self.record_on(&files, "mount", if query.read_only { "read-only" } else { "" });
        line.set_nonblocking(true)?;
        Ok(UnixStream::from_std(line)?)
    }

    pub fn unmount(&self, path: &Path) -> Result<MountView> {
        self.require_owner("unmount")?;
        self.daemon.mounts.unmount(path)
    }
}
