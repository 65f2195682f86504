//! Commands in a guest.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use ramet_fs::Files;
use ramet_protocol::exec::*;
use ramet_protocol::keys::Right::{Exec, Read};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Doing, Error, Result, units};
use ramet_vmm::link::patience;
use ramet_vmm::machine::{Execution, Machines, Output, Start};
use ramet_vmm::wire::{Command, JobInfo, JobInput, WindowSize};
use tokio::sync::mpsc;

use super::Service;

/// How soon a timeout, or a client that has left, is noticed.
const TICK: Duration = Duration::from_millis(100);

/// The later lines of a request.
pub type Feed = Box<dyn Iterator<Item = Result<ExecInput>> + Send>;

impl Service {
    /// Checks a request, has `start` begin it in the guest, and records that. Also returns the notices.
    fn start_command<T>(
        &self,
        at: &RefPath,
        request: ExecRequest,
        start: impl FnOnce(&Machines, &Files, Command) -> ramet_vmm::Result<(Start, T)>,
    ) -> Result<(T, Vec<String>)> {
        let ExecRequest { command: arguments, environment, directory, terminal, timeout_ms, user } =
            request;
        let begin = || -> Result<_> {
            let files = self.open(at, (Exec, "vm exec"))?;
            let program =
                arguments.first().cloned().ok_or_else(|| Error::misuse("the command is empty"))?;
            let terminal = terminal.map(|(rows, columns)| WindowSize { rows, columns });
            let (user, timeout_ms) =
                (user.unwrap_or_default(), timeout_ms.map_or(0, |time| time.max(1)));
            let command = Command {
                arguments,
                environment,
                directory,
                terminal,
                user,
                timeout_ms,
                ..Command::default()
            };
            let (start, begun) =
                self.run_guest(&files, "vm exec", |machines| start(machines, &files, command))?;
            // Arguments may hold secrets, and so may a whole line that was given as the program by mistake.
            self.record_on(&files, "vm exec", program.split([' ', '=']).next().unwrap_or_default());
            Ok((begun, self.start_notices(&files, &start)?))
        };
        begin().doing(format_args!("run a command in {}", at.label()))
    }

    /// Starts a command. The end of `input` is that of its standard input, and dropping the events kills it.
    pub fn exec(
        &self,
        at: &RefPath,
        request: ExecRequest,
        input: Feed,
    ) -> Result<mpsc::Receiver<ExecEvent>> {
        let timeout = request.timeout_ms.map(Duration::from_millis);
        let (execution, notices) = self.start_command(at, request, Machines::exec)?;
        converse(execution, Some(input), notices, timeout, false)
    }

    /// Starts a job, and gives its process id and all its output. It outlives the events, and with `has_input` waits for
    /// [`Self::give_input`].
    pub fn spawn(
        &self,
        at: &RefPath,
        request: ExecRequest,
        has_input: bool,
    ) -> Result<(u64, mpsc::Receiver<ExecEvent>)> {
        let timeout = request.timeout_ms.map(Duration::from_millis);
        // The guest's own timer is for when the client has left.
        let timeout_ms = request.timeout_ms.map(|time| time.saturating_add(1000));
        let (execution, _) = self.start_command(
            at,
            ExecRequest { timeout_ms, ..request },
            |machines, files, command| {
                machines.exec(files, Command { detach: true, is_fed: has_input, ..command })
            },
        )?;
        Ok((execution.pid(), converse(execution, None, Vec::new(), timeout, true)?))
    }

    /// What a job writes from now on, and its status.
    pub fn listen(&self, at: &RefPath, job: u64) -> Result<mpsc::Receiver<ExecEvent>> {
        let files = self.open(at, (Exec, "vm attach"))?;
        let execution = self
            .run_guest(&files, "vm attach", |machines| machines.attach(&files, job, true, true))?;
        converse(execution, None, Vec::new(), None, true)
    }

    pub fn give_input(&self, at: &RefPath, job: u64, input: &JobInput) -> Result<()> {
        let files = self.open(at, (Exec, "vm attach"))?;
        self.run_guest(&files, "vm attach", |machines| machines.give(&files, job, input))
    }

    pub fn start_job(&self, at: &RefPath, request: ExecRequest) -> Result<JobStarted> {
        self.start_command(at, request, Machines::start_job)
            .map(|(id, notices)| JobStarted { id, notices })
    }

    pub fn list_jobs(&self, at: &RefPath) -> Result<Vec<JobView>> {
        let files = self.open(at, (Exec, "vm jobs"))?;
        Ok(self
            .run_guest(&files, "vm jobs", |machines| machines.jobs(&files))?
            .into_iter()
            .map(view)
            .collect())
    }

    /// As [`Self::list_jobs`], for one who may only read: no machine is woken.
    pub fn known_jobs(&self, at: &RefPath) -> Result<Vec<JobView>> {
        let files = self.open(at, (Read, "vm jobs"))?;
        Ok(self.daemon.machines.known_jobs(&files)?.into_iter().map(view).collect())
    }

    /// What a job of a running machine has kept of its output. No machine is woken.
    pub fn job_output(&self, at: &RefPath, job: u64) -> Result<Vec<u8>> {
        /// An honest guest keeps less.
        const BYTES_MAX: usize = 2 << 20;
        let (execution, mut kept) =
            (self.daemon.machines.overhear(&self.open(at, (Read, "vm logs"))?, job)?, Vec::new());
        while let Some(Output::Stdout(bytes) | Output::Stderr(bytes)) = execution.read(patience())?
            && kept.len() < BYTES_MAX
            && !bytes.is_empty()
        {
            kept.extend(bytes);
        }
        Ok(kept)
    }

    /// As [`Self::exec`] for a job, which outlives the input and the events.
    pub fn attach(
        &self,
        at: &RefPath,
        AttachRequest { job, follow }: AttachRequest,
        input: Feed,
    ) -> Result<mpsc::Receiver<ExecEvent>> {
        let files = self.open(at, (Exec, "vm attach"))?;
        let execution = self.run_guest(&files, "vm attach", |machines| {
            machines.attach(&files, job, follow, false)
        })?;
        if follow {
            self.record_on(&files, "vm attach", format_args!("job {job}"));
        }
        converse(execution, follow.then_some(input), Vec::new(), None, true)
    }

    pub fn kill_job(&self, at: &RefPath, &KillRequest { job, signal }: &KillRequest) -> Result<()> {
        let (files, signal) = (self.open(at, (Exec, "vm kill"))?, signal.unwrap_or(9));
        if !(1..=64).contains(&signal) {
            return Err(Error::misuse("a signal's number is from 1 to 64"));
        }
        self.run_guest(&files, "vm kill", |machines| machines.signal(&files, job, signal))?;
        self.record_on(&files, "vm kill", format_args!("job {job}, signal {signal}"));
        Ok(())
    }
}

fn view(
    JobInfo { id, pid, arguments, user, detached, terminal, started, ended }: JobInfo,
) -> JobView {
    // A guest gives these times, so they are kept within what a date can show.
    let time =
        |seconds: u64| units::rfc3339(UNIX_EPOCH + Duration::from_secs(seconds.min(1 << 35)));
    JobView {
        id,
        pid,
        command: arguments,
        user: if user.is_empty() { "root".into() } else { user },
        detached,
        terminal,
        started: time(started),
        ended: ended.map(|(ended, _)| time(ended)),
        status: ended.map(|(_, status)| status),
    }
}

/// On threads of their own: a command may run for days, and the daemon's end does not wait for it.
/// One that `outlives` its client runs on when the events are dropped.
fn converse(
    execution: Execution,
    input: Option<Feed>,
    notices: Vec<String>,
    timeout: Option<Duration>,
    outlives: bool,
) -> Result<mpsc::Receiver<ExecEvent>> {
    let (execution, (events, stream)) = (Arc::new(execution), mpsc::channel(8));
    if let Some(input) = input {
        let fed = Arc::downgrade(&execution);
        thread::Builder::new().name("exec-input".into()).spawn(move || feed(&fed, input))?;
    }
    thread::Builder::new()
        .name("exec-output".into())
        .spawn(move || Report { execution, events }.run(notices, timeout, outlives))?;
    Ok(stream)
}

/// A client that keeps its input open does not keep a command that is over in use.
fn feed(execution: &Weak<Execution>, input: Feed) -> Result<()> {
    for next in input {
        let Some(execution) = execution.upgrade() else { return Ok(()) };
        // A write fails once the command has ended, and what it left in the background must live on.
        match next {
            Ok(ExecInput::Resize(rows, columns)) => {
                execution.resize(WindowSize { rows, columns })?
            }
            Ok(ExecInput::Stdin(text)) if let Ok(bytes) = BASE64_STANDARD.decode(&text) => {
                execution.write(&bytes)?
            }
            // Input that breaks off must not look complete to the command.
            _ => return Ok(execution.kill()?),
        }
    }
    Ok(execution.upgrade().map_or(Ok(()), |execution| execution.end_input())?)
}

struct Report {
    execution: Arc<Execution>,
    events: mpsc::Sender<ExecEvent>,
}

impl Report {
    fn run(self, notices: Vec<String>, timeout: Option<Duration>, outlives: bool) {
        notices.into_iter().for_each(|notice| self.send(ExecEvent::Notice(notice)));
        let ended = self.follow(timeout);
        if outlives
            && ended.as_ref().is_err_and(|error| ["cancelled", "guest"].contains(&&*error.code))
        {
            return self.send(ended.map_or_else(ExecEvent::Error, ExecEvent::Exit));
        }
        // The client hears of a timeout once the command is dead, and of a guest that hangs at once.
        if ended.as_ref().is_err_and(|error| error.code == "guest") {
            self.send(ended.map_or_else(ExecEvent::Error, ExecEvent::Exit));
            let _ = self.execution.kill();
            return;
        }
        let _ = self.execution.kill();
        let ended = match (self.execution.commit().doing("sync the command's writes"), ended) {
            (Ok(()), ended) => ended,
            // Writes that may be lost must not pass for success.
            (Err(error), Ok(0)) => Err(error),
            (Err(error), ended) => {
                self.send(ExecEvent::Notice(error.message));
                ended
            }
        };
        self.send(ended.map_or_else(ExecEvent::Error, ExecEvent::Exit));
    }

    fn follow(&self, timeout: Option<Duration>) -> Result<u8> {
        let began = Instant::now();
        let mut heard = began;
        while !self.events.is_closed() {
            if let Some(timeout) = timeout.filter(|timeout| began.elapsed() >= *timeout) {
                return Err(Error::new(
                    "timeout",
                    format!("the command was killed after {timeout:?}"),
                ));
            }
            match self.execution.read(TICK)? {
                Some(Output::Stdout(bytes)) => {
                    self.send(ExecEvent::Stdout(BASE64_STANDARD.encode(bytes)))
                }
                Some(Output::Stderr(bytes)) => {
                    self.send(ExecEvent::Stderr(BASE64_STANDARD.encode(bytes)))
                }
                Some(Output::Exit(status)) => return Ok(status),
                Some(Output::Pause) => return Ok(0),
                None if heard.elapsed() > patience() / 3 => self.execution.check_guest()?,
                None => continue,
            }
            heard = Instant::now();
        }
        Err(Error::new("cancelled", "the client has left"))
    }

    fn send(&self, event: ExecEvent) {
        // A client that has left is noticed by `follow`.
        let _ = self.events.blocking_send(event);
    }
}
