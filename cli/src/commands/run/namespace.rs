//! A private mount namespace in which a directory of an existing mount stands at a fixed path.
//!
//! It binds that mount and adds none, so locks and shared mappings hold between all who use it.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ramet_protocol::{Doing, Error, Result};
use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
    mount_change, mount_remount, move_mount, open_tree, unmount,
};
use rustix::process::{getegid, geteuid, pivot_root};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Moves this process, which has one thread, to where `source` is at `at` and is its working directory.
pub fn enter(source: &Path, at: &Path) -> Result<()> {
    let is_usable = |found: PathBuf| found.is_dir() && found != Path::new("/");
    if !at.canonicalize().map_or(at.symlink_metadata().is_err(), is_usable) {
        return Err(Error::misuse(format!("the ref cannot stand at {}", at.display()))
            .hint("give --at a directory other than /, or a path that is free"));
    }
    unshare().doing("make a private mount namespace").map_err(|error| {
        error.hint(
            "allow unprivileged user namespaces: see the sysctls user.max_user_namespaces and \
             kernel.apparmor_restrict_unprivileged_userns, or the container's seccomp profile",
        )
    })?;
    place(source, at).doing(format_args!("show the ref at {}", at.display()))
}

fn unshare() -> io::Result<()> {
    // SAFETY: neither flag unshares the table of descriptors.
    let unshare = |flags| unsafe { unshare_unsafe(flags) };
    if unshare(UnshareFlags::NEWNS).is_err() {
        // The user stays who they are, and loses the right to mount when the command starts.
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    // Later mounts outside come in, and ours never go out.
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

fn place(source: &Path, at: &Path) -> io::Result<()> {
    let workspace = detached_copy(source)?;
    let existing = at.ancestors().find(|above| above.exists()).unwrap_or(at);
    // A mount point is made for good only where the user keeps files, and never in the root.
    if existing != at && (existing == Path::new("/") || fs::create_dir_all(at).is_err()) {
        shadow(&existing.canonicalize()?, at.strip_prefix(existing).map_err(io::Error::other)?)?;
    }
    attach(&workspace, &at.canonicalize()?)?;
    std::env::set_current_dir(at)
}

/// Covers `directory` with a likeness in memory that has all its entries, and the new path `extra`.
/// The likeness is read-only, since what was made directly in it would be lost.
fn shadow(directory: &Path, extra: &Path) -> io::Result<()> {
    let (mut mounts, mut links) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_symlink() => {
                links.push((entry.file_name(), fs::read_link(entry.path())?))
            }
            kind => mounts.push((entry.file_name(), kind.is_dir(), detached_copy(&entry.path())?)),
        }
    }
    // The root cannot be covered where it is. Its likeness is built elsewhere, and then swapped in.
    let is_root = directory == Path::new("/");
    let stage = if is_root { Path::new("/dev") } else { directory };
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    mount("ramet-run", stage, "tmpfs", flags, c"mode=755")?;
    for (name, target) in links {
        std::os::unix::fs::symlink(target, stage.join(name))?;
    }
    for (name, is_directory, copy) in mounts {
        let path = stage.join(name);
        if is_directory { fs::create_dir(&path) } else { fs::write(&path, "") }?;
        attach(&copy, &path)?;
    }
    fs::create_dir_all(stage.join(extra))?;
    mount_remount(stage, flags | MountFlags::BIND | MountFlags::RDONLY, "")?;
    if is_root {
        std::env::set_current_dir(stage)?;
        pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
    }
    Ok(())
}

/// A bind mount of `path` with all that is mounted beneath it, which is nowhere yet.
fn detached_copy(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(open_tree(CWD, path, flags | OpenTreeFlags::AT_RECURSIVE)?)
}

fn attach(copy: &OwnedFd, path: &Path) -> io::Result<()> {
    Ok(move_mount(copy, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}
