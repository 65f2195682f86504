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
const READAHEAD_KIB: &str = "2048";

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

/// The device number, as `MAJOR:MINOR`, of a FUSE mount of Ramet's at exactly this path, whose source begins with `start`.
/// It touches no mount.
pub(super) fn device_at(path: &Path, start: &str) -> Option<String> {
    let escape = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    let listed: Vec<u8> = path.as_os_str().as_bytes().iter().flat_map(escape).collect();
    std::fs::read("/proc/self/mountinfo").ok()?.rsplit(|byte| *byte == b'\n').find_map(|line| {
        let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
        let [_, _, device, _, place, .., kind, source, _] = fields[..] else { return None };
        let is_ours =
            place == listed && kind.starts_with(b"fuse") && source.starts_with(start.as_bytes());
        is_ours.then(|| String::from_utf8_lossy(device).into())
    })
}

pub(super) fn has_mount(path: &Path) -> bool {
    device_at(path, "ramet").is_some()
}

/// Has the kernel read ahead by whole requests, and not by its usual 128 KiB. Only root may.
pub(super) fn widen_readahead(path: &Path) {
    let setting =
        device_at(path, "ramet").map(|device| format!("/sys/class/bdi/{device}/read_ahead_kb"));
    if let Some(Err(error)) = setting.map(|setting| std::fs::write(setting, READAHEAD_KIB)) {
        tracing::debug!(%error, "readahead stays at the kernel's default");
    }
}

/// Removes the mounts that killed daemons have left at an absolute path, if there are any.
pub fn clear_dead(path: &Path) -> Result<()> {
    while has_mount(path)
        && matches!(rustix::fs::statvfs(path), Err(Errno::NOTCONN | Errno::CONNABORTED))
    {
        detach(path)?;
    }
    Ok(())
}

/// Frees a mount point. Processes that still use the mount keep their files until they let go.
pub fn detach(path: &Path) -> Result<()> {
    let by_helper = || Command::new(HELPER).args(["-u", "-z", "--"]).arg(path).output();
    if unmount(path, UnmountFlags::DETACH).is_ok()
        || by_helper().is_ok_and(|output| output.status.success())
    {
        return Ok(());
    }
    let path = path.display();
    Err(refusal(format!("cannot unmount {path}"), format!("run `{HELPER} -uz {path}`")))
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
