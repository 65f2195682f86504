//! What must be true of the machine and of a directory before it can be mounted on.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use crate::{Error, Result, Workspaces};

const DEVICE: &str = "/dev/fuse";
const HELPER: &str = "fusermount3";

pub(super) fn refusal(why: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::Mount { why: why.into(), hint: hint.into() }
}

/// Whether this process can mount at all.
pub fn check() -> Result<()> {
    if let Err(error) = std::fs::OpenOptions::new().read(true).write(true).open(DEVICE) {
        let hint = match error.kind() {
            io::ErrorKind::PermissionDenied => "have an administrator run `chmod 666 /dev/fuse`",
            _ => "run `modprobe fuse`, or start the container with `--device /dev/fuse`",
        };
        return Err(refusal(format!("cannot open {DEVICE}: {error}"), hint));
    }
    if !rustix::process::geteuid().is_root() && Command::new(HELPER).arg("-V").output().is_err() {
        return Err(refusal(
            format!("{HELPER} is missing, and only root can mount without it"),
            "install the package fuse3",
        ));
    }
    Ok(())
}

/// Whether the kernel lists a FUSE mount of Ramet's at exactly this path. It touches no mount.
pub(super) fn has_mount(path: &Path) -> bool {
    let escape = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    let listed: Vec<u8> = path.as_os_str().as_bytes().iter().flat_map(escape).collect();
    std::fs::read("/proc/self/mounts").unwrap_or_default().split(|byte| *byte == b'\n').any(|line| {
        let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
        matches!(fields[..], [source, place, kind, ..] if source.starts_with(b"ramet") && place == listed && kind.starts_with(b"fuse"))
    })
}

/// Removes the mounts that killed daemons have left at an absolute path, if there are any.
pub fn clear_dead(path: &Path) -> Result<()> {
    while has_mount(path)
        && matches!(rustix::fs::statvfs(path), Err(Errno::NOTCONN | Errno::CONNABORTED))
    {
        let by_helper = || Command::new(HELPER).args(["-u", "-z", "--"]).arg(path).output();
        if unmount(path, UnmountFlags::DETACH).is_err()
            && !by_helper().is_ok_and(|output| output.status.success())
        {
            let path = path.display();
            return Err(refusal(
                format!("cannot clear the dead mount at {path}"),
                format!("run `{HELPER} -uz {path}`"),
            ));
        }
    }
    Ok(())
}

/// Refuses a directory where a mount would hide something that the daemon needs, or that the
/// daemon could reach only through a mount of its own, which would hang it.
pub(super) fn prepare(workspaces: &Workspaces, path: &Path) -> Result<()> {
    let (shown, elsewhere) = (path.display(), "choose another directory");
    for other in workspaces.mount_points.lock().iter().filter(|other| has_mount(other)) {
        if path.starts_with(other) || other.starts_with(path) {
            let other = other.display();
            return Err(refusal(
                format!("cannot mount on {shown}: {other} is mounted"),
                format!("{elsewhere}, or `ramet unmount {other}`"),
            ));
        }
    }
    if workspaces.directory.as_ref().is_some_and(|store| store.starts_with(path)) {
        return Err(refusal(
            format!("cannot mount on {shown}: that would hide the store"),
            elsewhere,
        ));
    }
    check()?;
    clear_dead(path)?;
    if has_mount(path) {
        return Err(refusal(
            format!("cannot mount on {shown}: another store is mounted there"),
            elsewhere,
        ));
    }
    Ok(())
}
