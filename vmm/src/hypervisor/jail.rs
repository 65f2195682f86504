//! Firecracker's jailer: a chroot, a mount namespace and a user with no rights.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::Directory;
use crate::error::Doing;
use crate::{Error, Result, programs};

/// Each jail has a user and a group of its own, from a range that systemd and the distributions leave unassigned.
const FIRST_USER: u32 = 0x7100_0000;
static JAILS: AtomicU16 = AtomicU16::new(0);

pub(super) struct Jail {
    jailer: PathBuf,
}

impl Jail {
    pub fn find() -> Result<Self> {
        if !geteuid().is_root() {
            return Err(Error::refused(
                "Firecracker's jailer needs root",
                "run the daemon as root, or leave --jail out",
            ));
        }
        let hint = "it comes with Firecracker: put it on PATH, or name it in $RAMET_JAILER";
        Ok(Self { jailer: programs::find("jailer", Some("RAMET_JAILER"), hint)? })
    }

    /// The command that runs `firecracker` with `directory` as its root. Firecracker's own arguments follow.
    pub fn command(&self, firecracker: &Path, directory: &Directory) -> Result<Command> {
        let (working, top) = (directory.working(), directory.top());
        // The jailer names the chroot after the program, and a release's program has a version in its name.
        let program = top.join("bin/firecracker");
        let files = working.join("files");
        let user = FIRST_USER + u32::from(JAILS.fetch_add(1, Ordering::Relaxed));
        let prepare = || {
            fs::create_dir(top.join("bin"))?;
            fs::hard_link(firecracker, &program)
                .or_else(|_| fs::copy(firecracker, &program).map(drop))?;
            fs::remove_file(&files)?;
            fs::create_dir(&files)?;
            fs::read_dir(&working)?
                .try_for_each(|entry| lchown(entry?.path(), Some(user), Some(user)))
        };
        prepare().doing("prepare the jail")?;

        let mut command = Command::new(&self.jailer);
        command.args(["--id", "vm", "--uid", &user.to_string(), "--gid", &user.to_string()]);
        command.arg("--exec-file").arg(program).arg("--chroot-base-dir").arg(top).arg("--");
        let text =
            |path: PathBuf| CString::new(path.into_os_string().into_vec()).doing("name the jail");
        let (source, target) = (text(directory.files().into())?, text(files)?);
        let bind_files = move || {
            // SAFETY: only the mount namespace is unshared, not the table of descriptors.
            unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
            mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
            Ok(mount_bind(&*source, &*target)?)
        };
        // SAFETY: the hook makes system calls only, on strings that were made before the fork.
        unsafe { command.pre_exec(bind_files) };
        Ok(command)
    }

    /// A change of user clears the signal that would end Firecracker with the daemon, so the next daemon must.
    pub fn record(directory: &Directory, pid: u32) -> Result<()> {
        fs::write(directory.top().join("pid"), pid.to_string()).doing("record the jail's process")
    }

    /// Kills what an earlier daemon left in the jail at `top`.
    pub fn end_survivor(top: &Path) {
        let identity =
            |path: PathBuf| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
        let pid = fs::read_to_string(top.join("pid"))
            .ok()
            .and_then(|pid| Pid::from_raw(pid.parse().ok()?));
        let Some(pid) = pid else { return };
        let root = identity(format!("/proc/{}/root", pid.as_raw_pid()).into());
        if root.is_some() && root == identity(top.join(Directory::WORKING)) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}
