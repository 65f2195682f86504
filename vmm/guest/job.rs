//! Every command is a job: a cgroup of its own, its input, and its recent output.
//!
//! All of that is in the guest's memory, so a job forks, suspends and rolls back with its machine.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use crate::wire::{Command, ERRAND_PROGRAM, JOBS_MAX, JobInfo, JobInput, Stream, Tag, WindowSize};
use crate::workload::CGROUP;
use crate::{lock, sys};

/// How much output a job keeps, and how many jobs are kept once they have ended: plain ones, and detached ones.
const KEPT_BYTES: [usize; 2] = [64 << 10, 1 << 20];
const KEPT_JOBS: [usize; 2] = [32, 16];
/// Charged for each part of a log. Output joins the last part while that is shorter than `PART_BYTES`.
const OVERHEAD_BYTES: usize = 64;
const PART_BYTES: usize = 4096;
const ARGUMENTS_MAX: usize = 32;
const ARGUMENT_CHARS_MAX: usize = 256;
/// As `timeout` has it.
const TIMED_OUT: u8 = 124;

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<u64, Arc<Job>>>);

pub struct Job {
    pub id: u64,
    pub cgroup: String,
    /// It is Ramet's own, and is neither listed nor kept.
    is_errand: bool,
    /// `None` once it is closed.
    input: Mutex<Option<Arc<File>>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    info: JobInfo,
    has_timed_out: bool,
    /// Each with its offset in all the output.
    log: VecDeque<(usize, Tag, Vec<u8>)>,
    log_bytes: usize,
    written_bytes: usize,
}

impl Jobs {
    /// Makes a job for `command`, and forgets the oldest of those that are over.
    pub fn add(&self, command: &Command, input: File) -> io::Result<Arc<Job>> {
        let mut jobs = lock(&self.0);
        let id = jobs.last_key_value().map_or(1, |(last, _)| last + 1);
        let is_over = |job: &Job| lock(&job.state).info.ended.is_some();
        if jobs.values().filter(|job| !is_over(job)).count() >= JOBS_MAX {
            return Err(io::Error::other(format!("{JOBS_MAX} commands run already")));
        }
        let mut counts = [0, 0];
        for job in jobs.values().rev().filter(|job| is_over(job)).cloned().collect::<Vec<_>>() {
            let kind = usize::from(lock(&job.state).info.detached);
            counts[kind] += usize::from(!job.is_errand);
            // One that has left a process behind keeps its cgroup, and can still be killed.
            let is_empty = fs::remove_dir(&job.cgroup).is_ok() || !fs::exists(&job.cgroup)?;
            if job.is_errand
                || counts[kind] >= if is_empty { KEPT_JOBS[kind] } else { JOBS_MAX / 2 }
            {
                jobs.remove(&job.id);
            }
        }
        let cgroup = format!("{CGROUP}/job-{id}");
        fs::create_dir(&cgroup)?;
        let arguments = command.arguments.iter().take(ARGUMENTS_MAX);
        let info = JobInfo {
            id,
            pid: 0,
            arguments: arguments
                .map(|text| text.chars().take(ARGUMENT_CHARS_MAX).collect())
                .collect(),
            user: command.user.clone(),
            detached: command.detach,
            terminal: command.terminal.is_some(),
            started: now(),
            ended: None,
        };
        let (input, state) =
            (Mutex::new(Some(input.into())), State { info, ..State::default() }.into());
        let is_errand = command.arguments.first().is_some_and(|program| program == ERRAND_PROGRAM);
        let job = Arc::new(Job { id, cgroup, is_errand, input, state, changed: Condvar::new() });
        jobs.insert(id, job.clone());
        Ok(job)
    }

    pub fn get(&self, id: u64) -> io::Result<Arc<Job>> {
        let absent =
            || io::Error::other(format!("there is no job {id}: `ramet vm jobs` lists them"));
        lock(&self.0).get(&id).filter(|job| !job.is_errand).cloned().ok_or_else(absent)
    }

    /// Kills the job that began with this process.
    pub fn kill_process(&self, pid: u64) {
        let is_it = |job: &&Arc<Job>| lock(&job.state).info.pid == pid;
        let job = lock(&self.0).values().rfind(is_it).cloned();
        job.inspect(|job| job.signal(sys::SIGKILL));
    }

    pub fn list(&self, stream: &Stream) -> io::Result<()> {
        let lines: Vec<_> = lock(&self.0)
            .values()
            .filter(|job| !job.is_errand)
            .map(|job| lock(&job.state).info.encode())
            .collect();
        stream.send_number(Tag::Done, lines.len() as u64)?;
        lines.iter().try_for_each(|line| stream.send(Tag::Bytes, line))
    }
}

impl Job {
    pub fn begin(&self, pid: u32) {
        lock(&self.state).info.pid = pid.into();
    }

    /// Reaches all that it has started, in whatever session.
    pub fn signal(&self, signal: i32) {
        // The kernel's own kill, of Linux 5.14, also gets a process that is being forked just then.
        if signal != sys::SIGKILL || fs::write(format!("{}/cgroup.kill", self.cgroup), "1").is_err()
        {
            let members =
                fs::read_to_string(format!("{}/cgroup.procs", self.cgroup)).unwrap_or_default();
            members.lines().flat_map(str::parse).for_each(|pid| sys::kill(pid, signal));
        }
    }

    pub fn kill_after(&self, timeout: Duration) {
        let waited = self
            .changed
            .wait_timeout_while(lock(&self.state), timeout, |state| state.info.ended.is_none());
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if state.info.ended.is_none() {
            state.has_timed_out = true;
            self.signal(sys::SIGKILL);
        }
    }

    pub fn record(&self, tag: Tag, bytes: &[u8]) {
        let state = &mut *lock(&self.state);
        match state.log.back_mut() {
            Some((_, last, part)) if *last == tag && part.len() < PART_BYTES => part.extend(bytes),
            _ => {
                state.log.push_back((state.written_bytes, tag, bytes.into()));
                state.log_bytes += OVERHEAD_BYTES;
            }
        }
        (state.log_bytes, state.written_bytes) =
            (state.log_bytes + bytes.len(), state.written_bytes + bytes.len());
        while state.log.len() > 1 && state.log_bytes > KEPT_BYTES[usize::from(state.info.detached)]
        {
            state.log_bytes -=
                state.log.pop_front().map_or(0, |part| part.2.len() + OVERHEAD_BYTES);
        }
        self.changed.notify_all();
    }

    pub fn end(&self, status: u8) {
        lock(&self.input).take();
        let mut state = lock(&self.state);
        state.info.ended = Some((now(), if state.has_timed_out { TIMED_OUT } else { status }));
        self.changed.notify_all();
    }

    pub fn give(&self, given: &JobInput) -> io::Result<()> {
        let input =
            lock(&self.input).clone().ok_or_else(|| io::Error::other("its input is closed"));
        match given {
            JobInput::Bytes(bytes) => (&*input?).write_all(bytes),
            JobInput::Resize(size) => sys::resize_terminal(&*input?, *size),
            JobInput::End => {
                lock(&self.input).take();
                Ok(())
            }
        }
    }

    /// Gives it what `stream` carries, until that closes. Only the client that started it ends its input so.
    pub fn feed(&self, stream: &Stream, is_starter: bool) {
        while let Some(message) = stream.receive() {
            let given = match message.tag {
                Tag::Bytes => Some(JobInput::Bytes(message.payload)),
                Tag::Resize => WindowSize::decode(&message.payload).map(JobInput::Resize),
                _ => is_starter.then_some(JobInput::End),
            };
            // A command is free not to read its input.
            given.map(|given| self.give(&given));
        }
        if is_starter {
            lock(&self.input).take();
        }
        // Under the lock, so that whoever waits on this stream's behalf cannot miss it.
        let _state = lock(&self.state);
        self.changed.notify_all();
    }

    /// Sends the output that it has kept, and with `follow` all that comes. A client that is slow misses some, and is told.
    pub fn attach(
        self: Arc<Self>,
        stream: &Arc<Stream>,
        follow: bool,
        from_now: bool,
    ) -> io::Result<()> {
        let written = lock(&self.state).written_bytes;
        stream.send_number(Tag::Done, 0)?;
        let (job, fed) = (self.clone(), stream.clone());
        thread::Builder::new().spawn(move || job.feed(&fed, false))?;
        let mut sent = if from_now { written } else { 0 };
        loop {
            let is_quiet = |state: &mut State| {
                follow
                    && state.written_bytes == sent
                    && state.info.ended.is_none()
                    && !stream.is_closed()
            };
            let state = self
                .changed
                .wait_while(lock(&self.state), is_quiet)
                .unwrap_or_else(PoisonError::into_inner);
            let next = state.log.partition_point(|(start, _, part)| start + part.len() <= sent);
            let part = state.log.get(next).filter(|_| follow || sent < written).cloned();
            let ended = state.info.ended.filter(|_| follow);
            drop(state);
            let Some((start, tag, part)) = part else {
                return ended.map_or_else(
                    || stream.send(Tag::End, &[]),
                    |(_, status)| stream.send_number(Tag::Exit, status.into()),
                );
            };
            if start > sent {
                stream.send(
                    Tag::Stderr,
                    format!("[{} bytes of output were not kept]\n", start - sent).as_bytes(),
                )?;
            }
            stream.send(tag, &part[sent.saturating_sub(start)..])?;
            sent = start + part.len();
        }
    }
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
