//! Tells other hosts which machines run here.
//!
//! Each is a file `running/HOST-REF` in this host's scratch tree, which is published with the refs and never forks.
//! It holds the host's name. It counts only while the ref belongs to that host.

use std::sync::Arc;

use ramet_fs::{Files, Ino, NewInode, Workspaces};
use ramet_store::remote::HostId;
use ramet_store::{RefId, Volume};

use crate::Result;
use crate::error::printable;

const FOLDER: &[u8] = b"running";
const NAME_BYTES_MAX: usize = 255;

/// The other host that runs the machine of a ref, and that host's name.
pub fn find(workspaces: &Workspaces, files: &Files) -> Result<Option<(HostId, String)>> {
    let Some(host) = files.reference().info()?.host else { return Ok(None) };
    let name = entry_name(host, files.reference().id());
    for tree in workspaces.foreign_scratches(files.volume()) {
        if let Some(folder) = tree.lookup(Ino::ROOT, FOLDER)?
            && let Some(entry) = tree.lookup(folder.ino, &name)?
        {
            return Ok(Some((host, printable(&tree.read(entry.ino, 0, NAME_BYTES_MAX)?))));
        }
    }
    Ok(None)
}

/// Makes the list of a volume name just the refs that `running` returns, which is asked while others wait.
pub fn announce(
    workspaces: &Workspaces,
    volume: &Arc<Volume>,
    running: impl Fn() -> Vec<RefId>,
) -> Result<()> {
    let Some(host) = workspaces.store().remote().map(|remote| remote.host()) else { return Ok(()) };
    let scratch = workspaces.files_of(volume.scratch()?);
    if running().is_empty()
        && scratch.tree()?.lookup(Ino::ROOT, FOLDER).is_ok_and(|it| it.is_none())
    {
        return Ok(());
    }
    let host_name = rustix::system::uname().nodename().to_bytes().to_vec();
    Ok(workspaces.scratch(volume)?.edit_freeing(|edit| {
        let mut missing: Vec<_> = running().into_iter().map(|id| entry_name(host, id)).collect();
        let tree = edit.tree();
        let folder = match tree.lookup(Ino::ROOT, FOLDER)? {
            Some(folder) => folder.ino,
            None => edit.create(Ino::ROOT, FOLDER, NewInode::directory(0o700))?.0,
        };
        for listed in tree.entries(folder, b"") {
            let listed = listed?.name;
            match missing.iter().position(|name| *name == listed) {
                Some(index) => drop(missing.swap_remove(index)),
                None => edit.unlink(folder, &listed)?,
            }
        }
        missing.iter().try_for_each(|name| {
            let (file, _) = edit.create(folder, name, NewInode::file(0o600))?;
            edit.write(file, 0, &host_name)
        })
    })?)
}

fn entry_name(host: HostId, reference: RefId) -> Vec<u8> {
    format!("{host}-{reference}").into_bytes()
}
