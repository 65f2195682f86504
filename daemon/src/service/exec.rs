//! Commands in a guest.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use ramet_protocol::exec::{ExecEvent, ExecInput, ExecRequest};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Doing, Error, Result};
use ramet_vmm::link::patience;
use ramet_vmm::machine::{Execution, Output};
use ramet_vmm::wire::{Command, WindowSize};
use tokio::sync::mpsc;

use super::Service;

/// How soon a timeout, or a client that has left, is noticed.
const TICK: Duration = Duration::from_millis(100);

impl Service {
    /// Starts a command. The end of `input` is that of its standard input, and dropping the events kills it.
    pub fn exec(
        &self,
        at: &RefPath,
        request: ExecRequest,
        input: impl Iterator<Item = Result<ExecInput>> + Send + 'static,
    ) -> Result<mpsc::Receiver<ExecEvent>> {
        let ExecRequest { command: arguments, environment, directory, terminal, timeout_ms } =
            request;
        let begin = || -> Result<_> {
            let files = self.open_to_run(at, "vm exec")?;
            let program =
                arguments.first().cloned().ok_or_else(|| Error::misuse("the command is empty"))?;
            let terminal = terminal.map(|(rows, columns)| WindowSize { rows, columns });
            let command = Command { arguments, environment, directory, terminal };
            let (start, execution) = self.daemon.machines.exec(&files, command)?;
            // Arguments may hold secrets, and so may a whole line that was given as the program by mistake.
            self.record_on(&files, "vm exec", program.split([' ', '=']).next().unwrap_or_default());
            let (execution, notices) = (Arc::new(execution), self.start_notices(&files, &start)?);
            // Threads of their own: a command may run for days, and the daemon's end does not wait for it.
            let (fed, (events, stream)) = (execution.clone(), mpsc::channel(8));
            thread::Builder::new().name("exec-input".into()).spawn(move || feed(&fed, input))?;
            let report = move || {
                Report { execution, events }.run(notices, timeout_ms.map(Duration::from_millis))
            };
            thread::Builder::new().name("exec-output".into()).spawn(report)?;
            Ok(stream)
        };
        begin().doing(format_args!("run a command in {}", at.label()))
    }
}

fn feed(execution: &Execution, input: impl Iterator<Item = Result<ExecInput>>) -> Result<()> {
    for next in input {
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
    Ok(execution.end_input()?)
}

struct Report {
    execution: Arc<Execution>,
    events: mpsc::Sender<ExecEvent>,
}

impl Report {
    fn run(self, notices: Vec<String>, timeout: Option<Duration>) {
        notices.into_iter().for_each(|notice| self.send(ExecEvent::Notice(notice)));
        let ended = self.follow(timeout);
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
