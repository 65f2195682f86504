//! A mount of a ref that is on another machine. A process of its own carries its requests, and ends when it is unmounted.

use std::io::{self, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use ramet_fs::fuse::{self, Unserved};
use ramet_protocol::address::Address;
use ramet_protocol::{Doing, Error, Result};
use ramet_vmm::relay::{Kernel, Tether};
use ramet_vmm::wire::fuse::{DATA_BYTES_MAX, MESSAGE_BYTES_MAX};
use rustix::process::{getegid, geteuid};

use crate::client::Client;
use crate::output;

/// A path as the table of mounts has it, found without entering the mount.
fn resolve(path: &Path) -> PathBuf {
    let resolved = path
        .parent()
        .zip(path.file_name())
        .and_then(|(parent, name)| Some(parent.canonicalize().ok()?.join(name)));
    let resolved = resolved.unwrap_or_else(|| path.into());
    if fuse::is_unserved(&resolved) {
        resolved
    } else {
        resolved.canonicalize().unwrap_or(resolved)
    }
}

/// Serves until the directory is unmounted. `ready` is called once it is mounted.
pub fn serve(
    client: &Client,
    address: &Address,
    id: u64,
    path: &Path,
    read_only: bool,
    ready: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let url = address.ref_url(&format!("/mount?uid={uid}&gid={gid}&read_only={read_only}&id={id}"));
    let first = dial(client, &url).map_err(|error| match &*error.code {
        "forbidden" if !read_only => {
            error.hint("add --read-only, or ask for a key that allows writing")
        }
        _ => error,
    })?;
    let path = prepare(path).doing(format_args!("mount {}", path.display()))?;
    let mount = Unserved::mount(&path, &address.label(), read_only, DATA_BYTES_MAX)?;
    let client = client.without_start();
    let again = move || {
        dial(&client, &url).inspect_err(|error| output::warn(error)).map_err(|error| match &*error
            .code
        {
            "unauthorized" | "gone" => io::ErrorKind::PermissionDenied.into(),
            _ => io::Error::other(error),
        })
    };
    let kernel = Kernel::Own { device: mount.device()?, terms: mount.terms.clone() };
    let tether = Tether::start(kernel, first, Box::new(again)).doing("reach the ref's files")?;
    std::env::set_current_dir("/")?;
    ready()?;
    tether.wait();
    Ok(())
}

fn prepare(path: &Path) -> Result<PathBuf> {
    fuse::clear_dead(&resolve(path))?;
    std::fs::create_dir_all(path)?;
    let path = resolve(path);
    let why = if fuse::is_unserved(&path) {
        "a ref is mounted there already"
    } else {
        "it is not empty, and a mount would hide its files"
    };
    if fuse::is_unserved(&path) || std::fs::read_dir(&path)?.next().is_some() {
        return Err(Error::new("refused", why).hint("choose an empty or new directory"));
    }
    Ok(path)
}

/// A socket that carries the two bodies of one request.
fn dial(client: &Client, url: &str) -> Result<UnixStream> {
    let (mut ours, theirs) = UnixStream::pair()?;
    let mut requests = ours.try_clone()?;
    let response = client.converse(url, move |out| {
        let mut buffer = vec![0; MESSAGE_BYTES_MAX];
        while let length @ 1.. = requests.read(&mut buffer)? {
            out.write_all(&buffer[..length]).and_then(|()| out.flush())?;
        }
        // An orderly end would leave the connection waiting for a daemon that may be gone.
        Err(io::ErrorKind::ConnectionAborted.into())
    })?;
    std::thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut BufReader::with_capacity(MESSAGE_BYTES_MAX, response), &mut ours);
        ours.shutdown(Shutdown::Both)
    })?;
    Ok(theirs)
}

/// Unmounts, if such a mount is at `path`, and returns where it was.
pub fn unmount(path: &Path) -> Result<Option<PathBuf>> {
    let path = resolve(path);
    if !fuse::is_unserved(&path) {
        return Ok(None);
    }
    if let Err(error) = std::fs::File::open(&path).and_then(|top| top.sync_all()) {
        output::warn(format_args!("its last writes may not be synced: {error}"));
    }
    Ok(fuse::detach(&path).map(|()| Some(path))?)
}
