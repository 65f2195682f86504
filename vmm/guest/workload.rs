//! Every process but the agent. They are all below one cgroup, so that they can be frozen at once.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Condvar, Mutex};
use std::thread::sleep;
use std::time::Duration;

use crate::wire::Account;
use crate::{lock, sys};

pub const CGROUP: &str = "/sys/fs/cgroup/workload";

pub struct Workload {
    freezer: File,
    /// Where each command's exit status goes. Held across a spawn, so that none is reaped unheard.
    waiting: Mutex<HashMap<u32, PipeWriter>>,
    spawned: Condvar,
}

impl Workload {
    pub fn new() -> io::Result<Self> {
        fs::create_dir(CGROUP)?;
        // The kernel never picks process 1 when memory runs out, so a greedy command ends and the agent lives.
        let freezer = File::options().write(true).open(format!("{CGROUP}/cgroup.freeze"))?;
        Ok(Self { freezer, waiting: Mutex::default(), spawned: Condvar::new() })
    }

    /// Starts `command` in `cgroup`, in a session of its own. The pipe will carry one byte, its exit status.
    pub fn spawn(
        &self,
        mut command: Command,
        cgroup: &str,
        account: Account,
        terminal: bool,
    ) -> io::Result<(u32, PipeReader)> {
        let members = File::options().write(true).open(format!("{cgroup}/cgroup.procs"))?;
        // SAFETY: the hook makes system calls only, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                (&members).write_all(b"0")?;
                sys::start_session(terminal)?;
                sys::become_user(&account)
            })
        };
        let (status, report) = io::pipe()?;
        let mut waiting = lock(&self.waiting);
        let pid = command.spawn()?.id();
        waiting.insert(pid, report);
        self.spawned.notify_one();
        Ok((pid, status))
    }

    /// The duty of process 1. Never returns.
    pub fn reap(&self) {
        loop {
            let any = sys::await_child();
            let mut waiting = lock(&self.waiting);
            while let Some((pid, status)) = sys::reap_child() {
                waiting.remove(&pid).map(|mut report| report.write_all(&[status]));
            }
            if !any && waiting.is_empty() {
                drop(self.spawned.wait(waiting));
            }
        }
    }

    /// A frozen process runs no more of its own code, though a system call may finish.
    pub fn set_frozen(&self, frozen: bool) -> io::Result<()> {
        (&self.freezer).write_all(if frozen { b"1" } else { b"0" })
    }

    /// Asks all processes to end, and after two seconds makes them.
    pub fn end(&self) {
        let populated = || {
            fs::read_to_string(format!("{CGROUP}/cgroup.events"))
                .is_ok_and(|events| events.contains("populated 1"))
        };
        for signal in [sys::SIGTERM, sys::SIGKILL] {
            sys::kill(-1, signal);
            (0..200).take_while(|_| populated()).for_each(|_| sleep(Duration::from_millis(10)));
        }
    }
}
