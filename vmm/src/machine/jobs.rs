//! The commands that a guest remembers.

use ramet_fs::Files;

use super::exec::{Door, Execution, INPUT_CHUNK_BYTES};
use super::parts::Parts;
use super::running::Running;
use super::{Machines, Start, address};
use crate::link::patience;
use crate::wire::{Command, JOBS_MAX, JobInfo, JobInput, Request, ability};
use crate::{Error, Result};

impl Machines {
    /// Starts a command that needs no client, and returns its id.
    pub fn start_job(&self, files: &Files, command: Command) -> Result<(Start, u64)> {
        let (start, door) = self.enter(files)?;
        let stream = door.send(Command { detach: true, is_fed: true, unheard: true, ..command })?;
        Ok((start, door.link.answer(&stream)?))
    }

    /// Oldest first. A suspended machine is woken, and a stopped one has none.
    pub fn jobs(&self, files: &Files) -> Result<Vec<JobInfo>> {
        self.enter_unless_stopped(files)?.map_or(Ok(Vec::new()), |door| door.jobs())
    }

    /// As [`Self::jobs`], with no machine woken: of a suspended one, the last few as they were then.
    pub fn known_jobs(&self, files: &Files) -> Result<Vec<JobInfo>> {
        match self.enter_if_running(files) {
            Some(door) if door.abilities & ability::JOBS != 0 => door.jobs(),
            _ => Parts::of(files)?.saved_jobs(),
        }
    }

    pub(super) fn enter_if_running(&self, files: &Files) -> Option<Door> {
        self.with(&*self.find(files)?, |running| running.as_ref().map(Running::door))
    }

    /// A job's output so far, unless `from_now`, and with `follow` the rest of it and its status.
    pub fn attach(
        &self,
        files: &Files,
        job: u64,
        follow: bool,
        from_now: bool,
    ) -> Result<Execution> {
        Execution::attach(self.enter_for_job(files)?, job, follow, from_now)
    }

    /// A job's output so far, with no machine woken.
    pub fn overhear(&self, files: &Files, job: u64) -> Result<Execution> {
        let door = self.enter_if_running(files).ok_or_else(|| {
            Error::refused(
                format!("{} is not running", address(files)),
                "`ramet vm start` wakes it, with its jobs' output",
            )
        })?;
        door.require(ability::JOBS, "jobs")?;
        Execution::attach(door, job, false, false)
    }

    /// Returns once the job has taken it.
    pub fn give(&self, files: &Files, job: u64, input: &JobInput) -> Result<()> {
        let door = self.enter_for_job(files)?;
        let give = |input| door.link.ask(&Request::Input(job, input));
        match input {
            JobInput::Bytes(bytes) => bytes
                .chunks(INPUT_CHUNK_BYTES)
                .try_for_each(|chunk| give(JobInput::Bytes(chunk.into()))),
            other => give(other.clone()),
        }
    }

    /// Sends a signal to a job and all that it has started.
    pub fn signal(&self, files: &Files, job: u64, signal: u8) -> Result<()> {
        self.enter_for_job(files)?.link.ask(&Request::Signal { job, signal: signal.into() })
    }

    fn enter_for_job(&self, files: &Files) -> Result<Door> {
        let door = self.enter_unless_stopped(files)?.ok_or_else(|| {
            Error::refused(
                format!("{} is stopped, and its jobs ended with it", address(files)),
                "`ramet vm exec --detach` starts another",
            )
        })?;
        door.require(ability::JOBS, "jobs").map(|()| door)
    }

    /// A boot would bring back no process, so what is meant for one starts none.
    pub(super) fn enter_unless_stopped(&self, files: &Files) -> Result<Option<Door>> {
        self.with_machine(files, |running| {
            if running.is_none() && !Parts::of(files)?.is_saved()? {
                return Ok(None);
            }
            Ok(Some(self.ensure_running(files, running, false)?.1.door()))
        })
    }
}

impl Door {
    pub fn jobs(&self) -> Result<Vec<JobInfo>> {
        self.require(ability::JOBS, "jobs")?;
        let stream = self.link.open(&Request::Jobs)?;
        let count = self.link.answer(&stream)?.min(2 * JOBS_MAX as u64);
        let next = |_| {
            // An honest agent cuts each command line far shorter.
            let line = stream.receive_within(patience()).map(|message| message.payload);
            line.and_then(|line| JobInfo::decode(&line[..line.len().min(64 << 10)]))
                .map_err(|error| self.link.explain(&error, patience()))
        };
        (0..count).map(next).collect()
    }
}
