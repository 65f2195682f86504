//! The private directory that one hypervisor runs in.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use crate::error::Doing;
use crate::{Error, Result};

const STATE_BYTES_MAX: u64 = 16 << 20;

/// Holds a hypervisor's sockets, and a link to its files. Dropping it removes it.
pub struct Directory {
    top: PathBuf,
    files: PathBuf,
    handle: File,
}

impl Directory {
    /// Firecracker's jailer wants a chroot of this shape, so every hypervisor gets one.
    pub(super) const WORKING: &str = "firecracker/vm/root";

    /// Makes the directory `top`, in which `files` leads to the given folder.
    pub fn create(top: PathBuf, files: PathBuf) -> Result<Self> {
        let working = top.join(Self::WORKING);
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&working);
        let handle = made
            .and_then(|()| symlink(&files, working.join("files")))
            .and_then(|()| File::open(&working));
        Ok(Self { handle: handle.doing(format_args!("make {}", working.display()))?, top, files })
    }

    /// Removes every directory in `parent`, which an earlier daemon left, and ends what still runs there.
    pub fn clear_all(parent: &Path) {
        for top in fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path()) {
            super::jail::Jail::end_survivor(&top);
            let _ = fs::remove_dir_all(top);
        }
    }

    pub(super) fn top(&self) -> &Path {
        &self.top
    }

    pub(super) fn files(&self) -> &Path {
        &self.files
    }

    pub(super) fn working(&self) -> PathBuf {
        self.top.join(Self::WORKING)
    }

    /// A path to `name` that is short enough for a socket, however deep the store lies.
    pub(super) fn short_path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into()
    }

    pub(super) fn listen(&self, name: &str) -> Result<UnixListener> {
        UnixListener::bind(self.short_path(name)).doing(format_args!("listen on {name}"))
    }

    pub(super) fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        fs::write(self.short_path(name), bytes).doing(format_args!("write the hypervisor's {name}"))
    }

    /// Removes what a hypervisor needs only until it has started.
    pub(super) fn discard_inputs(&self) {
        ["kernel", "initrd", "state"]
            .iter()
            .for_each(|name| drop(fs::remove_file(self.short_path(name))));
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.top) {
            tracing::warn!("cannot remove {}: {error}", self.top.display());
        }
    }
}

/// Takes the device state that a hypervisor has written in `working`.
pub(super) fn take_state(working: &Path) -> Result<Vec<u8>> {
    // A jailed hypervisor owns this directory, and is trusted no more than its guest.
    let flags =
        rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
    let path = working.join("state");
    let file =
        rustix::fs::open(&path, flags, rustix::fs::Mode::empty()).doing("open the device state")?;
    let mut state = Vec::new();
    File::from(file)
        .take(STATE_BYTES_MAX + 1)
        .read_to_end(&mut state)
        .doing("read the device state")?;
    fs::remove_file(path).doing("remove the device state")?;
    if state.len() as u64 > STATE_BYTES_MAX {
        return Err(Error::Hypervisor(format!(
            "its device state exceeds {} MiB",
            STATE_BYTES_MAX >> 20
        )));
    }
    Ok(state)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversized_device_state_is_refused_and_not_cut_short() {
        let working = tempfile::tempdir().unwrap();
        let take = |size_bytes| {
            File::create(working.path().join("state")).unwrap().set_len(size_bytes).unwrap();
            take_state(working.path()).ok().map(|state| state.len() as u64)
        };
        assert_eq!([STATE_BYTES_MAX, STATE_BYTES_MAX + 1].map(take), [Some(STATE_BYTES_MAX), None]);
    }
}
