//! Mounting and unmounting. They name paths of the host, so they are the owner's alone.

use std::path::Path;

use ramet_protocol::Result;
use ramet_protocol::keys::Right::Read;
use ramet_protocol::mounts::{MountRequest, MountView};

use super::Service;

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

    pub fn unmount(&self, path: &Path) -> Result<MountView> {
        self.require_owner("unmount")?;
        self.daemon.mounts.unmount(path)
    }
}
