//! The connection to the host: vsock under Firecracker, virtio-serial under QEMU.

use std::fs::{self, File};
use std::io;
use std::thread::sleep;
use std::time::Duration;

use crate::{context, sys, wire};

/// The host waits longer than this for nothing, so it is gone, and the guest should end too.
const ATTEMPTS: u32 = 3000;

pub fn dial() -> io::Result<File> {
    // The kernel hands process 1 the words of its command line that it does not know.
    let vsock = std::env::var_os("ramet_channel").is_some_and(|channel| channel == "vsock");
    let mut attempt = 0;
    loop {
        match if vsock { sys::dial_host(wire::VSOCK_PORT) } else { open_port() } {
            Err(_) if attempt < ATTEMPTS => sleep(Duration::from_millis(10)),
            connection => return connection.map_err(context("reach the host")),
        }
        attempt += 1;
    }
}

fn open_port() -> io::Result<File> {
    let port = fs::read_dir("/sys/class/virtio-ports")?.next().ok_or(io::ErrorKind::NotFound)??;
    File::options().read(true).write(true).open(std::path::Path::new("/dev").join(port.file_name()))
}
