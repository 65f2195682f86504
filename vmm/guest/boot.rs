//! From the initramfs to the root disk.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{chroot, symlink};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use crate::{context, sys};

pub fn enter_root_disk() -> io::Result<()> {
    mount_new("devtmpfs", "/dev", "")?;
    load_modules()?;
    await_device("/dev/vda")?;
    fs::create_dir_all("/disk")?;
    sys::mount("/dev/vda", "/disk", "ext4", sys::MS_NOATIME, "")
        .map_err(context("use the root disk as an ext4 file system"))?;
    std::env::set_current_dir("/disk")?;
    sys::mount(".", "/", "", sys::MS_MOVE, "")?;
    chroot(".")?;

    mount_new("devtmpfs", "/dev", "")?;
    mount_new("proc", "/proc", "")?;
    mount_new("sysfs", "/sys", "")?;
    mount_new("devpts", "/dev/pts", "gid=5,mode=620,ptmxmode=666")?;
    mount_new("tmpfs", "/dev/shm", "mode=1777")?;
    // Without the option, which older kernels lack, each command waits for an RCU grace period.
    mount_new("cgroup2", "/sys/fs/cgroup", "favordynmods")
        .or_else(|_| mount_new("cgroup2", "/sys/fs/cgroup", ""))?;
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"))?;
    }
    // A container's image leaves this file to its runtime.
    if !fs::metadata("/etc/hosts").is_ok_and(|hosts| hosts.len() > 0) {
        let _ = fs::write("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n");
    }
    fs::create_dir_all("/dev/ramet")?;
    sys::raise_file_limit()?;
    sys::raise("lo")
}

/// Waits for a device that its driver announces in the background.
fn await_device(path: &str) -> io::Result<()> {
    for _ in 0..2000 {
        if Path::new(path).exists() {
            return Ok(());
        }
        sleep(Duration::from_millis(5));
    }
    Err(io::Error::other(format!("no {path}: the kernel lacks a virtio driver")))
}

fn mount_new(kind: &str, at: &str, options: &str) -> io::Result<()> {
    fs::create_dir_all(at).map_err(context(format!("make {at}")))?;
    sys::mount(kind, at, kind, 0, options)
}

/// The host has named the modules so that they sort in the order of loading.
fn load_modules() -> io::Result<()> {
    let Ok(entries) = fs::read_dir("/modules") else { return Ok(()) };
    let mut modules: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    modules.sort();
    for module in modules {
        // A module that is needed fails a later step, by name.
        if let Err(error) = sys::load_module(&File::open(&module)?) {
            println!("cannot load {}: {error}", module.display());
        }
        fs::remove_file(module)?;
    }
    Ok(())
}
