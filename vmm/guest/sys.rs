//! The system calls that the standard library lacks.

use std::ffi::{CString, c_char, c_int, c_long, c_ulong, c_void};
use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::wire::{Account, WindowSize};

pub const MS_RDONLY: c_ulong = 1;
pub const MS_REMOUNT: c_ulong = 32;
pub const MS_NOATIME: c_ulong = 1024;
pub const MS_BIND: c_ulong = 4096;
pub const MS_MOVE: c_ulong = 8192;
pub const SIGKILL: c_int = 9;
pub const SIGTERM: c_int = 15;
const O_NOCTTY: c_int = 0o400;
const O_CLOEXEC: c_int = 0o2000000;

mod c {
    use super::*;

    #[repr(C)]
    pub struct PollFd(pub c_int, pub i16, pub i16);

    unsafe extern "C" {
        pub safe fn sync();
        pub safe fn syncfs(fd: c_int) -> c_int;
        pub safe fn setsid() -> c_int;
        pub safe fn kill(pid: c_int, signal: c_int) -> c_int;
        pub safe fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
        pub safe fn clock_settime(clock: c_int, time: &[i64; 2]) -> c_int;
        pub safe fn waitpid(pid: c_int, status: &mut c_int, options: c_int) -> c_int;
        pub safe fn waitid(kind: c_int, id: u32, info: &mut [u64; 16], options: c_int) -> c_int;
        pub safe fn setrlimit(resource: c_int, limits: &[u64; 2]) -> c_int;
        pub safe fn gettid() -> u32;
        pub safe fn open_by_handle_at(mount: c_int, handle: &[u32; 5], flags: c_int) -> c_int;
        pub fn utimensat(at: c_int, path: *const c_char, times: &[i64; 4], flags: c_int) -> c_int;
        pub safe fn setuid(uid: u32) -> c_int;
        pub safe fn setgid(gid: u32) -> c_int;
        pub fn setgroups(count: usize, groups: *const u32) -> c_int;
        pub fn connect(socket: c_int, address: *const c_void, length: u32) -> c_int;
        pub fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
        pub fn poll(fds: *mut PollFd, count: c_ulong, timeout_ms: c_int) -> c_int;
        pub fn sethostname(name: *const u8, length: usize) -> c_int;
        pub fn syscall(number: c_long, ...) -> c_long;
        pub fn mount(
            from: *const c_char,
            to: *const c_char,
            kind: *const c_char,
            flags: c_ulong,
            data: *const c_char,
        ) -> c_int;
    }
}

pub fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub fn own(new_fd: c_int) -> io::Result<File> {
    // SAFETY: each caller passes the result of a call that makes a descriptor, which has no other owner.
    check(new_fd).map(|fd| unsafe { File::from_raw_fd(fd) })
}

/// An ioctl that only reads its argument.
fn tell<T>(fd: &impl AsRawFd, request: c_ulong, argument: &T) -> io::Result<()> {
    // SAFETY: each caller passes the structure that its request reads.
    check(unsafe { c::ioctl(fd.as_raw_fd(), request, std::ptr::from_ref(argument)) }).map(drop)
}

pub fn sync() {
    c::sync();
}

/// A write that failed is the workload's to hear of, and no reason not to save it.
pub fn sync_root_disk() -> io::Result<()> {
    File::open("/").map(|root| _ = c::syncfs(root.as_raw_fd()))
}

/// A process that is gone already needs no signal, so this cannot fail.
pub fn kill(pid: i32, signal: c_int) {
    c::kill(pid, signal);
}

pub fn mount(from: &str, to: &str, kind: &str, flags: c_ulong, data: &str) -> io::Result<()> {
    let (from, at, kind, data) =
        (CString::new(from)?, CString::new(to)?, CString::new(kind)?, CString::new(data)?);
    // SAFETY: all four strings outlive the call.
    let result =
        unsafe { c::mount(from.as_ptr(), at.as_ptr(), kind.as_ptr(), flags, data.as_ptr()) };
    check(result).map(drop).map_err(crate::context(format!("mount {to}")))
}

pub fn load_module(module: &File) -> io::Result<()> {
    const FINIT_MODULE: c_long = 313;
    // SAFETY: finit_module takes a descriptor, a string and flags.
    let result = unsafe { c::syscall(FINIT_MODULE, module.as_raw_fd(), c"".as_ptr(), 0) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn set_clock(time_ns: u64) -> io::Result<()> {
    let time = [time_ns / 1_000_000_000, time_ns % 1_000_000_000].map(u64::cast_signed);
    check(c::clock_settime(0, &time)).map(drop)
}

pub fn set_host_name(name: &str) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of one string.
    check(unsafe { c::sethostname(name.as_ptr(), name.len().min(64)) }).map(drop)
}

/// Mixes `entropy` into the kernel's pool, and makes every generator start again from that.
pub fn reseed(entropy: &[u8]) -> io::Result<()> {
    const RNDADDENTROPY: c_ulong = 0x4008_5203;
    const RNDRESEEDCRNG: c_ulong = 0x5207;
    #[repr(C)]
    struct Seed(c_int, c_int, [u8; 32]);
    let device = File::open("/dev/urandom")?;
    tell(&device, RNDADDENTROPY, &Seed(256, 32, entropy.try_into().map_err(io::Error::other)?))?;
    tell(&device, RNDRESEEDCRNG, &0)
}

/// An `ifreq`: an interface's name, and a value.
fn interface(name: &str, value: &[u8]) -> [u8; 40] {
    let mut request = [0; 40];
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[16..16 + value.len()].copy_from_slice(value);
    request
}

/// A `sockaddr_in`.
fn socket_address(address: Ipv4Addr) -> [u8; 16] {
    let [a, b, c, d] = address.octets();
    [2, 0, 0, 0, a, b, c, d, 0, 0, 0, 0, 0, 0, 0, 0]
}

fn tell_network<T>(request: c_ulong, argument: &T) -> io::Result<()> {
    tell(&own(c::socket(2, 2 | O_CLOEXEC, 0))?, request, argument)
}

pub fn raise(name: &str) -> io::Result<()> {
    const SIOCSIFFLAGS: c_ulong = 0x8914;
    tell_network(SIOCSIFFLAGS, &interface(name, &[1]))
}

/// Makes an interface with `address` that is the route to everywhere. The file reads and writes its packets.
pub fn open_tun(name: &std::ffi::CStr, address: Ipv4Addr, packet_bytes: u32) -> io::Result<File> {
    const TUNSETIFF: c_ulong = 0x4004_54ca;
    const TUN_WITHOUT_HEADER: u16 = 0x1001;
    const SIOCADDRT: c_ulong = 0x890b;
    const SIOCSIFADDR: c_ulong = 0x8916;
    const SIOCSIFMTU: c_ulong = 0x8922;
    let (text, device) =
        (&name.to_string_lossy(), File::options().read(true).write(true).open("/dev/net/tun")?);
    let mut request = interface(text, &TUN_WITHOUT_HEADER.to_le_bytes());
    // SAFETY: this request reads and writes an `ifreq`.
    check(unsafe { c::ioctl(device.as_raw_fd(), TUNSETIFF, &raw mut request) })?;
    tell_network(SIOCSIFADDR, &interface(text, &socket_address(address)))?;
    tell_network(SIOCSIFMTU, &interface(text, &packet_bytes.to_le_bytes()))?;
    raise(text)?;
    // An `rtentry`: its destination, its mask, the flag that says "up", and its device.
    let mut route = [0u8; 120];
    route[8..24].copy_from_slice(&socket_address(Ipv4Addr::UNSPECIFIED));
    route[40..56].copy_from_slice(&socket_address(Ipv4Addr::UNSPECIFIED));
    route[56] = 1;
    route[88..96].copy_from_slice(&name.as_ptr().expose_provenance().to_le_bytes());
    tell_network(SIOCADDRT, &route).map(|()| device)
}

/// To what a host's services get.
pub fn raise_file_limit() -> io::Result<()> {
    const RLIMIT_NOFILE: c_int = 7;
    check(c::setrlimit(RLIMIT_NOFILE, &[1 << 16, 1 << 20])).map(drop)
}

pub fn become_user(account: &Account) -> io::Result<()> {
    // SAFETY: the pointer and the count are those of one vector.
    check(unsafe { c::setgroups(account.groups.len(), account.groups.as_ptr()) })?;
    check(c::setgid(account.gid))?;
    check(c::setuid(account.uid)).map(drop)
}

pub fn thread_id() -> u32 {
    c::gettid()
}

/// Names a file that the kernel has cached of a FUSE mount, by its node.
pub fn open_node(mount: &File, node: u64) -> io::Result<File> {
    const O_PATH: c_int = 0o10000000;
    const FUSE_HANDLE: u32 = 0x81;
    let [high, low] = [node >> 32, node & 0xffff_ffff].map(|half| u32::try_from(half).unwrap_or(0));
    // Its length, its type, the node, and a generation that is always 0.
    own(c::open_by_handle_at(
        mount.as_raw_fd(),
        &[12, FUSE_HANDLE, high, low, 0],
        O_PATH | O_CLOEXEC,
    ))
}

/// Sets a file's time of modification alone, which inotify reports as a write.
pub fn touch(path: &Path, follow: bool) -> io::Result<()> {
    const AT_FDCWD: c_int = -100;
    const AT_SYMLINK_NOFOLLOW: c_int = 0x100;
    const OMIT_AND_NOW: [i64; 4] = [0, (1 << 30) - 2, 0, (1 << 30) - 1];
    let (path, flags) =
        (CString::new(path.as_os_str().as_bytes())?, if follow { 0 } else { AT_SYMLINK_NOFOLLOW });
    // SAFETY: the string outlives the call.
    check(unsafe { c::utimensat(AT_FDCWD, path.as_ptr(), &OMIT_AND_NOW, flags) }).map(drop)
}

pub fn grow_root_disk(bytes: u64) -> io::Result<()> {
    const EXT4_IOC_RESIZE_FS: c_ulong = 0x4008_6610;
    let root = File::open("/")?;
    tell(&root, EXT4_IOC_RESIZE_FS, &(bytes / root.metadata()?.blksize()))
}

pub fn dial_host(port: u32) -> io::Result<File> {
    const AF_VSOCK: u8 = 40;
    const HOST: u32 = 2;
    let socket = own(c::socket(AF_VSOCK.into(), 1 | O_CLOEXEC, 0))?;
    let address = [AF_VSOCK.into(), port, HOST, 0];
    // SAFETY: the address is a sockaddr_vm of 16 bytes.
    check(unsafe { c::connect(socket.as_raw_fd(), address.as_ptr().cast(), 16) })?;
    Ok(socket)
}

/// A new terminal: the agent's end and the command's.
pub fn open_terminal() -> io::Result<(File, File)> {
    const TIOCSPTLCK: c_ulong = 0x4004_5431;
    const TIOCGPTPEER: c_ulong = 0x5441;
    let ours = File::options().read(true).write(true).open("/dev/ptmx")?;
    tell(&ours, TIOCSPTLCK, &0)?;
    // SAFETY: this request takes flags by value.
    let theirs = own(unsafe { c::ioctl(ours.as_raw_fd(), TIOCGPTPEER, 2 | O_NOCTTY | O_CLOEXEC) })?;
    Ok((ours, theirs))
}

pub fn resize_terminal(terminal: &File, size: WindowSize) -> io::Result<()> {
    const TIOCSWINSZ: c_ulong = 0x5414;
    tell(terminal, TIOCSWINSZ, &[size.rows, size.columns, 0, 0])
}

/// Starts a session, whose controlling terminal is standard input if `terminal`.
pub fn start_session(terminal: bool) -> io::Result<()> {
    const TIOCSCTTY: c_ulong = 0x540e;
    check(c::setsid())?;
    if terminal {
        // SAFETY: this request takes a number by value.
        check(unsafe { c::ioctl(0, TIOCSCTTY, 0) })?;
    }
    Ok(())
}

/// Which of `fds` a read would not block on. A negative one is skipped.
pub fn readable<const N: usize>(fds: [RawFd; N], wait: bool) -> [bool; N] {
    let mut polled = fds.map(|fd| c::PollFd(fd, 1, 0));
    // SAFETY: the pointer and the count are those of one array.
    unsafe { c::poll(polled.as_mut_ptr(), N as c_ulong, if wait { -1 } else { 0 }) };
    polled.map(|fd| fd.2 != 0)
}

/// Waits until a child has ended, and leaves it to be reaped. False if there is no child.
pub fn await_child() -> bool {
    const WEXITED_WNOWAIT: c_int = 0x0100_0004;
    c::waitid(0, 0, &mut [0; 16], WEXITED_WNOWAIT) == 0
}

/// Reaps a child that has ended: its id, and its status as a shell gives it.
pub fn reap_child() -> Option<(u32, u8)> {
    let mut status = 0;
    let pid = u32::try_from(c::waitpid(-1, &mut status, 1)).ok().filter(|pid| *pid > 0)?;
    let [signal, code, ..] = status.to_le_bytes();
    Some((pid, if signal == 0 { code } else { signal | 128 }))
}
