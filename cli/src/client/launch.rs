//! Finding the daemon, and starting one in the background.
//!
//! A new daemon closes its standard output when it is ready, and first writes an error there if it cannot start.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ramet_protocol::store_dir::{ELSEWHERE, StoreDir};
use ramet_protocol::{Doing, Error, Failure, Result};

use super::job;
use crate::output;

/// The hidden flag of `serve` by which a daemon knows that a command waits for it.
pub const READY_FLAG: &str = "report-ready";

/// How long to wait for another daemon that holds the store while it starts or stops.
const LOCK_WAIT: Duration = Duration::from_secs(60);

/// A larger log is set aside when a daemon starts.
const MAX_LOG_BYTES: u64 = 8 << 20;

/// A connection, or `None` when no daemon listens.
pub fn connect(store: &StoreDir) -> Result<Option<UnixStream>> {
    match store.with_socket(|path| UnixStream::connect(path)) {
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            Ok(None)
        }
        result => result
            .map(Some)
            .doing(format_args!("reach the daemon at {}", store.socket().display()))
            .map_err(|error| error.hint(ELSEWHERE)),
    }
}

pub fn start_and_connect(store: &StoreDir) -> Result<UnixStream> {
    if job::ask_for_daemon(store)?
        && let Some(stream) = connect(store)?
    {
        return Ok(stream);
    }
    job::refuse_inside(store)?;
    let deadline = Instant::now() + LOCK_WAIT;
    let mut pause = Duration::from_millis(10);
    loop {
        let started = spawn_daemon(store, ["--store".into(), store.path().into(), "serve".into()]);
        if let Some(stream) = connect(store)? {
            return Ok(stream);
        }
        match started {
            Err(error) if error.code == "locked" && Instant::now() < deadline => {
                std::thread::sleep(pause)
            }
            Err(error) => return Err(error),
            Ok(()) => {
                return Err(Error::new("daemon_lost", "the daemon ended as soon as it started")
                    .hint(format!("see {}", store.log().display())));
            }
        }
        pause = (pause * 2).min(Duration::from_millis(500));
    }
}

/// Runs this program with the `arguments` of a `serve` command, apart from the terminal, and waits until it is ready.
pub fn spawn_daemon(store: &StoreDir, arguments: impl IntoIterator<Item = OsString>) -> Result<()> {
    store.create()?;
    let log = open_log(store).doing(format_args!("write {}", store.log().display()))?;
    spawn_apart(arguments, log.into())
}

/// The same for any command that takes [`READY_FLAG`].
pub fn spawn_apart(arguments: impl IntoIterator<Item = OsString>, log: Stdio) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(arguments)
        .arg(format!("--{READY_FLAG}"))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(log);
    // SAFETY: the closure makes only system calls, and all zeros are an empty set of signals.
    unsafe {
        command.pre_exec(|| {
            // A pipe or a lock that the caller's shell left open must not live as long as the daemon.
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            rustix::process::setsid()?;
            // `run` blocks the signals that it relays, and the daemon must hear them.
            libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
            Ok(())
        });
    }
    let mut daemon = command.spawn().doing("start the daemon")?;
    let mut report = Vec::new();
    if let Some(mut pipe) = daemon.stdout.take() {
        pipe.read_to_end(&mut report)?;
    }
    match serde_json::from_slice::<Failure>(&report) {
        Ok(failure) => {
            daemon.wait()?;
            Err(failure.error)
        }
        Err(_) => Ok(()),
    }
}

/// In a process that [`spawn_apart`] has started: runs `work`, which calls its argument once it is ready.
pub fn report_ready(work: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<()>) -> Result<()> {
    let close_stdout =
        || Ok(rustix::stdio::dup2_stdout(File::create("/dev/null")?).map_err(io::Error::from)?);
    work(&close_stdout).inspect_err(|error| {
        let _ = output::json_line(&mut io::stdout(), &Failure { error: error.clone() });
    })
}

fn open_log(store: &StoreDir) -> io::Result<File> {
    let path = store.log();
    if fs::metadata(&path).is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
        // Another command may have been quicker.
        let _ = fs::rename(&path, path.with_added_extension("old"));
    }
    File::options().create(true).append(true).mode(0o600).open(path)
}
