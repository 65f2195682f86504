//! Errands in a guest: its files wherever they lie, and what it uses.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use ramet_fs::Files;

use super::Machines;
use super::exec::{Execution, Output};
use crate::error::printable;
use crate::link::patience;
use crate::wire::{Command, ERRAND_PROGRAM, Finding, ability};
use crate::{Error, Result};

const COMPLAINT_BYTES_MAX: usize = 500;

/// One that is under way. Dropping it ends it.
pub struct Errand {
    execution: Execution,
    unread: io::Cursor<Vec<u8>>,
    complaint: Vec<u8>,
    is_over: bool,
}

impl Machines {
    /// Starts the errand that `arguments` name, as the agent's `errand` module takes them. `user` is by default the machine's.
    pub fn errand(&self, files: &Files, user: Option<&str>, arguments: &[&str]) -> Result<Errand> {
        let door = self.enter(files)?.1;
        door.require(ability::JOBS, "way to its files")?;
        let user = user.or(door.config.user.as_deref()).unwrap_or_default();
        let arguments =
            [ERRAND_PROGRAM, user].iter().chain(arguments).map(|text| (*text).into()).collect();
        let execution =
            Execution::begin(door, Command { arguments, user: "0".into(), ..Command::default() })?;
        Ok(Errand {
            execution,
            unread: io::Cursor::default(),
            complaint: Vec::new(),
            is_over: false,
        })
    }
}

impl Errand {
    /// For its input, and to commit what it wrote.
    pub fn execution(&self) -> &Execution {
        &self.execution
    }

    /// Whether it has output to give, or has ended, within `wait`. Its failure is the error.
    pub fn is_ready(&mut self, wait: Duration) -> Result<bool> {
        while !self.is_over && self.unread.position() == self.unread.get_ref().len() as u64 {
            match self.execution.read(wait)? {
                None => return Ok(false),
                Some(Output::Stdout(bytes)) => self.unread = io::Cursor::new(bytes),
                Some(Output::Stderr(bytes)) => {
                    self.complaint.extend(bytes);
                    self.complaint.truncate(COMPLAINT_BYTES_MAX);
                }
                Some(Output::Exit(0) | Output::Pause) => self.is_over = true,
                Some(Output::Exit(errno)) => {
                    let kind = io::Error::from_raw_os_error(errno.into()).kind();
                    return Err(Error::Errand(kind, printable(&self.complaint)));
                }
            }
        }
        Ok(true)
    }

    /// Waits until it [is ready](Self::is_ready). Removing a large tree is slow, so only a guest that hangs fails early.
    pub fn wait(&mut self) -> Result<()> {
        let began = Instant::now();
        while !self.is_ready(patience() / 3)? {
            self.execution.check_guest()?;
            if began.elapsed() > patience() * 20 {
                return Err(Error::Agent("it takes too long".into()));
            }
        }
        Ok(())
    }

    /// What it tells next, or `None` at its end.
    pub fn finding(&mut self) -> Result<Option<Finding>> {
        Finding::read(self).map_err(|error| {
            error.downcast().unwrap_or_else(|error| Error::Guest(format!("sent {error}")))
        })
    }
}

impl Read for Errand {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait().map_err(io::Error::other)?;
        self.unread.read(buffer)
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        let _ = self.execution.kill();
    }
}
