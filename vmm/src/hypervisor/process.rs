//! A hypervisor's process, and the tail of its console.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::error::{Doing, printable};
use crate::{Error, Result};

const CONSOLE_BYTES_MAX: usize = 64 << 10;
const LAST_WORDS: [&[u8]; 3] =
    [b"reboot: Power down\r\n", b"reboot: System halted\r\n", b"System halted instead\r\n"];
const EXIT_DEADLINE: Duration = Duration::from_secs(20);
/// How long a hypervisor may take over one command. Saving much memory is the slowest.
pub(super) const COMMAND_DEADLINE: Duration = Duration::from_secs(300);

/// A running or ended hypervisor. It dies with the daemon.
pub struct Process {
    pid: u32,
    /// `None` once it has been reaped.
    child: Mutex<Option<Child>>,
    ended: Condvar,
    console: Mutex<VecDeque<u8>>,
}

impl Process {
    pub(super) fn spawn(mut command: Command) -> Result<Arc<Self>> {
        let program = command.get_program().to_owned();
        let (output, sink) = io::pipe().doing("make a pipe")?;
        command.stdout(sink.try_clone().doing("make a pipe")?).stderr(sink).process_group(0);
        // SAFETY: the hook makes one system call.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let (report, spawned) = mpsc::channel();
        // The death signal follows the parent thread, so the thread that spawns must also be the one that waits.
        let watch = move || {
            let process = command.spawn().map(|child| {
                let (pid, child) = (child.id(), Mutex::new(Some(child)));
                Arc::new(Self { pid, child, ended: Condvar::new(), console: Mutex::default() })
            });
            drop(command);
            let watched = process.as_ref().ok().cloned();
            let _ = report.send(process);
            watched.map(|process| process.watch(output))
        };
        thread::Builder::new().name("hypervisor".into()).spawn(watch).doing("start a thread")?;
        spawned
            .recv()
            .map_err(io::Error::other)
            .flatten()
            .doing(format_args!("run {}", program.display()))
    }

    fn watch(&self, mut output: impl Read) {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = output.read(&mut buffer) {
            let mut console = self.console.lock();
            console.extend(&buffer[..length]);
            let excess = console.len().saturating_sub(CONSOLE_BYTES_MAX);
            console.drain(..excess);
            // Firecracker stays after its guest has powered off, and either does after a halt.
            let ends_with =
                |words: &&[u8]| console.iter().rev().take(words.len()).eq(words.iter().rev());
            if LAST_WORDS.iter().any(ends_with) {
                break;
            }
        }
        let mut child = self.child.lock();
        if let Some(mut child) = child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
        self.ended.notify_all();
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Whether it still runs.
    pub fn is_alive(&self) -> bool {
        self.child.lock().is_some()
    }

    /// Kills it, and waits until it can write no more.
    pub fn kill(&self) {
        self.child.lock().as_mut().map(Child::kill);
        self.await_exit(EXIT_DEADLINE);
    }

    /// Waits for it to end by itself, and says whether it has.
    pub fn await_exit(&self, deadline: Duration) -> bool {
        let mut child = self.child.lock();
        !self.ended.wait_while_for(&mut child, |child| child.is_some(), deadline).timed_out()
    }

    /// What the guest's kernel and the hypervisor last printed, safe to show on a terminal.
    pub fn console(&self) -> String {
        printable(self.console.lock().make_contiguous())
    }

    /// The line of the console that most likely says why it ended, ready to end a sentence.
    pub fn last_words(&self) -> String {
        let console = self.console();
        let lines = || console.lines().map(str::trim).filter(|line| !line.is_empty());
        let ours =
            lines().rfind(|line| line.starts_with("ramet: ") && *line != crate::wire::BANNER);
        let line = ours
            .or_else(|| lines().find(|line| line.contains("Kernel panic")))
            .or_else(|| lines().next_back());
        line.map(|line| format!(": {:.300}", line.trim_start_matches("ramet: ")))
            .unwrap_or_default()
    }

    /// Accepts a connection, unless the process ends or the deadline passes first.
    pub(crate) fn accept(
        &self,
        listener: &UnixListener,
        deadline: Duration,
    ) -> io::Result<UnixStream> {
        let began = Instant::now();
        while self.is_alive() && began.elapsed() < deadline {
            let tick = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
            if poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&tick))
                .is_ok_and(|ready| ready > 0)
            {
                return Ok(listener.accept()?.0);
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    /// The error for a broken conversation with the hypervisor. That ends it, since a late reply would pass for
    /// the next command's.
    pub(super) fn failure(&self, error: &io::Error) -> Error {
        let ended = self.await_exit(Duration::from_secs(1));
        self.kill();
        Error::Hypervisor(match error.kind() {
            _ if ended => format!("it ended{}", self.last_words()),
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                format!(
                    "it does not answer within {} s, and was stopped",
                    COMMAND_DEADLINE.as_secs()
                )
            }
            _ => format!("{error}, so it was stopped"),
        })
    }
}

/// Kills the process when dropped.
pub(super) struct Owned(pub Arc<Process>);

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.kill();
    }
}
