//! Keeps a hypervisor to its own files, with no root.
//!
//! - Landlock bounds the paths, and shields every other process from tracing.
//! - A seccomp filter refuses sockets, signals to others, and the changes to a file that Landlock does not see.
//! - It inherits no capability, no descriptor and no variable but those that it is given.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, RestrictionStatus, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch, sock_filter,
};

use super::{Directory, Driver};
use crate::error::Doing;
use crate::{Error, Result};

/// Lets an emulated guest start on a kernel that cannot confine it.
const OVERRIDE: &str = "RAMET_UNCONFINED";
const KEPT_VARIABLES: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "QEMU_MODULE_DIR"];
/// What a program reads under a prefix: the system's, or its own.
const INSTALLED: [&str; 6] = ["bin", "lib", "lib64", "libexec", "share/qemu", "share/seabios"];
const READ: [&str; 6] = [
    "/etc/ld.so.cache",
    "/gnu/store",
    "/nix/store",
    "/proc/cpuinfo",
    "/sys/devices/system/cpu",
    "/sys/kernel/mm/transparent_hugepage",
];
/// From its working directory.
const WRITTEN: [&str; 7] =
    [".", "files", "/dev/kvm", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];

/// Whether the kernel's Landlock knows all of `access`.
fn is_known(access: impl Into<landlock::BitFlags<AccessFs>>) -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(access).is_ok()
}

/// What confines a hypervisor on this kernel, in words.
pub(super) fn describe(driver: Driver) -> &'static str {
    match driver {
        _ if !is_known(AccessFs::ReadFile) => {
            "only seccomp confines the process, since the kernel has no Landlock"
        }
        Driver::Firecracker if !is_known(AccessFs::ResolveUnix) => {
            "Landlock and seccomp confine the process to its own files, but not from the user's Unix sockets"
        }
        _ => "Landlock and seccomp confine the process to its own files",
    }
}

/// Emulation holds no guest in, so without confinement nothing would.
pub(super) fn require_for_emulation() -> Result<()> {
    if is_known(AccessFs::ReadFile) || std::env::var_os(OVERRIDE).is_some_and(|value| value == "1")
    {
        return Ok(());
    }
    Err(Error::missing(
        "the kernel has neither KVM nor Landlock, so nothing would keep a guest from this user's files",
        format!(
            "boot Linux 5.13 or later with Landlock on; or, for guests that you trust, start the daemon with {OVERRIDE}=1"
        ),
    ))
}

/// Has `command` run confined to `directory`, with the descriptors `given` at the numbers that they have here.
pub(super) fn apply(
    command: &mut Command,
    driver: Driver,
    directory: &Directory,
    mut given: Vec<OwnedFd>,
) -> Result<()> {
    let program = Path::new(command.get_program()).canonicalize().doing("find the hypervisor")?;
    let (read, filter) = (readable(program, directory), filter(driver));
    let filter = filter.map_err(io::Error::other).doing("confine the hypervisor")?;
    let kept = KEPT_VARIABLES.map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(kept.into_iter().flatten()).current_dir(directory.working());
    given.sort_by_key(AsRawFd::as_raw_fd);
    let confine = move || {
        // `files` is served by the daemon. Whoever waits for that with its `/dev/fuse` open would, if the daemon
        // were killed just then, wait for good. So it is first looked at here, once that descriptor is closed.
        keep_only(&given).ok()?;
        restrict_paths(&read).ok()?;
        let none = CapabilitySet::empty();
        // With no new privileges, which both filters bring, even root regains none at `exec`.
        set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )
        .ok()?;
        seccompiler::apply_filter(&filter).ok()
    };
    let confine_or_end = move || {
        if confine().is_none() {
            // The pipe that would carry an error is closed too.
            let _ = rustix::io::write(io::stderr(), b"ramet: the kernel refuses to confine it\n");
            // SAFETY: it takes a number, and ends the process.
            unsafe { libc::_exit(1) }
        }
        Ok(())
    };
    // SAFETY: the hook makes system calls only, on what was built before the fork.
    unsafe { command.pre_exec(confine_or_end) };
    Ok(())
}

/// Closes every descriptor but the standard ones and `given`, which are in order.
fn keep_only(given: &[OwnedFd]) -> io::Result<()> {
    let mut first = 3;
    for next in given.iter().map(AsRawFd::as_raw_fd).chain([i32::MAX]) {
        // SAFETY: the process is about to `exec`, and uses no other descriptor again. An empty range is refused, as is
        // any before Linux 5.9, where `exec` closes them.
        unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) };
        first = next.saturating_add(1);
    }
    Ok(given.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))?)
}

/// The number by which a hypervisor knows a descriptor that it is given.
pub(super) fn give(given: &mut Vec<OwnedFd>, fd: impl Into<OwnedFd>) -> i32 {
    let fd = fd.into();
    let number = fd.as_raw_fd();
    given.push(fd);
    number
}

fn readable(program: PathBuf, directory: &Directory) -> Vec<PathBuf> {
    let own = program.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
    let prefixes = ["/", "/usr", "/usr/local"].map(Path::new).into_iter().chain(own);
    let installed = prefixes.flat_map(|prefix| INSTALLED.map(|folder| prefix.join(folder)));
    // A store may lie anywhere, and must not come along with a folder of programs.
    let installed = installed
        .flat_map(|folder| folder.canonicalize())
        .filter(|folder| !directory.top().starts_with(folder));
    installed.chain(READ.map(PathBuf::from)).chain([program.clone()]).collect()
}

/// As far as the kernel's Landlock goes.
fn restrict_paths(read: &[PathBuf]) -> Result<RestrictionStatus, RulesetError> {
    let abi = ABI::V9;
    Ruleset::default()
        .handle_access(AccessFs::from_all(abi))?
        .handle_access(AccessNet::from_all(abi))?
        .scope(Scope::from_all(abi))?
        .create()?
        .add_rules(path_beneath_rules(read, AccessFs::from_read(abi)))?
        .add_rules(path_beneath_rules(WRITTEN, AccessFs::from_all(abi) & !AccessFs::MakeSym))?
        .restrict_self()
}

/// By their numbers on x86-64, the one architecture with machines.
#[rustfmt::skip]
const REFUSED: [i64; 43] = [
    // kill, tkill, rt_sigqueueinfo, pidfd_send_signal, pidfd_getfd, ptrace, process_vm_readv and _writev, setpriority.
    62, 200, 129, 424, 438, 101, 310, 311, 141,
    // truncate, and openat2, whose flags a filter cannot see.
    76, 437,
    // The kinds of chmod, chown and utime.
    90, 91, 268, 452, 92, 93, 94, 260, 132, 235, 261, 280,
    // Setting and removing extended attributes.
    188, 189, 190, 197, 198, 199, 463, 466,
    // io_uring_setup, which makes sockets too; shmget, shmat, semget and msgget.
    425, 29, 30, 64, 68,
    // add_key, request_key, keyctl, bpf, perf_event_open, unshare, setns.
    248, 249, 250, 321, 298, 272, 308,
];
const OPEN: i64 = 2;
const SOCKET: i64 = 41;
const SOCKETPAIR: i64 = 53;
const TGKILL: i64 = 234;
const OPENAT: i64 = 257;
const RT_TGSIGQUEUEINFO: i64 = 297;
const PRLIMIT: i64 = 302;

fn filter(driver: Driver) -> Result<BpfProgram, BackendError> {
    let when = |argument: u8, test: SeccompCmpOp, value: i32| {
        let value = value.cast_unsigned().into();
        Ok(vec![SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            test,
            value,
        )?])?])
    };
    let mask = |bits: i32| MaskedEq(bits.cast_unsigned().into());
    let (daemon, truncating) = (std::process::id().cast_signed(), libc::O_ACCMODE | libc::O_TRUNC);
    let mut rules: BTreeMap<_, _> = REFUSED.into_iter().map(|call| (call, Vec::new())).collect();
    // Firecracker's API and its guest's channel are Unix sockets that it makes itself.
    let sockets =
        if driver == Driver::Firecracker { when(0, Ne, libc::AF_UNIX) } else { Ok(Vec::new()) };
    for (call, rule) in [
        (SOCKET, sockets),
        // One of a pair for datagrams could send to any other socket.
        (SOCKETPAIR, when(1, mask(0xf), libc::SOCK_DGRAM)),
        // Before Linux 6.2, Landlock lets a file that is opened for reading be cut.
        (OPEN, when(1, mask(truncating), libc::O_TRUNC)),
        (OPENAT, when(2, mask(truncating), libc::O_TRUNC)),
        (TGKILL, when(0, Eq, daemon)),
        (RT_TGSIGQUEUEINFO, when(0, Eq, daemon)),
        (PRLIMIT, when(0, Ne, 0)),
    ] {
        rules.insert(call, rule?);
    }
    let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let program: BpfProgram =
        SeccompFilter::new(rules, SeccompAction::Allow, refusal, TargetArch::x86_64)?.try_into()?;
    // The x32 interface has other numbers for the same calls: load the number, and kill at any of those.
    let step = |code, k, jf| sock_filter { code, jt: 0, jf, k };
    let no_x32 = [
        step(0x20, 0, 0),
        step(0x35, 0x4000_0000, 1),
        step(0x06, libc::SECCOMP_RET_KILL_PROCESS, 0),
    ];
    Ok(no_x32.into_iter().chain(program).collect())
}
