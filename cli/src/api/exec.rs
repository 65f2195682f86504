//! Commands in a guest. Request and response both stream, as lines of JSON.

use std::io::{self, BufRead, BufReader};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use base64::prelude::{BASE64_STANDARD, Engine};
use ramet_vmm::link::patience;
use ramet_vmm::machine::{Execution, Output};
use ramet_vmm::wire::{Command, WindowSize};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::machines::start_notices;
use super::refs::RefPath;
use super::{Routes, Shared, blocking_reader, first_line};
use crate::daemon::Daemon;
use crate::error::{Doing, Error, Result};

/// How soon a timeout, or a client that has left, is noticed.
const TICK: Duration = Duration::from_millis(100);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(exec))
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExecRequest {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// `NAME=VALUE` entries.
    pub environment: Vec<String>,
    /// Absolute, or relative to `/workspace`.
    pub directory: String,
    /// Runs it on a terminal of this many rows and columns.
    pub terminal: Option<(u16, u16)>,
    /// Kills its process group after this long, with the error `timeout`.
    pub timeout_ms: Option<u64>,
}

/// A later line of the request.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ExecInput {
    /// In base64.
    Stdin(String),
    Resize(u16, u16),
}

/// A line of the response. The last is `exit` or `error`.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExecEvent {
    Notice(String),
    /// In base64.
    Stdout(String),
    /// In base64.
    Stderr(String),
    Exit(u8),
    Error(Error),
}

/// Run a command in a machine, which is woken or booted if need be
///
/// The body is an `ExecRequest` on one line. Lines of `{"stdin": BASE64}` and `{"resize": [ROWS, COLUMNS]}` may
/// follow, and the body's end is the end of standard input. A client that hangs up kills the command.
/// What the command wrote is durable before its `exit` is sent.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/exec", tag = "machines", params(RefPath),
    request_body(content = ExecRequest, content_type = "application/jsonl"),
    responses((status = OK, description = "One event a line", body = ExecEvent, content_type = "application/jsonl")))]
async fn exec(State(daemon): Shared, Path(path): Path<RefPath>, body: Body) -> Result<Body> {
    let mut input = BufReader::new(blocking_reader(body));
    let (events, mut stream) = mpsc::channel(8);
    let what = format!("run a command in {}", path.label());
    let begin = move |daemon: &Daemon| {
        let ExecRequest { command: arguments, environment, directory, terminal, timeout_ms } =
            first_line(&mut input)?;
        if arguments.is_empty() {
            return Err(Error::misuse("the command is empty"));
        }
        let files = path.files(daemon)?;
        let terminal = terminal.map(|(rows, columns)| WindowSize { rows, columns });
        let (start, execution) = daemon
            .machines
            .exec(&files, Command { arguments, environment, directory, terminal })?;
        let (execution, notices) = (Arc::new(execution), start_notices(daemon, &files, &start)?);
        // Threads of their own: a command may run for days, and the daemon's end does not wait for it.
        let fed = execution.clone();
        thread::Builder::new().name("exec-input".into()).spawn(move || feed(&fed, input))?;
        let report = move || {
            Report { execution, events }.run(notices, timeout_ms.map(Duration::from_millis))
        };
        thread::Builder::new().name("exec-output".into()).spawn(report)?;
        Ok(())
    };
    daemon.blocking(begin).await.doing(what)?;
    Ok(Body::from_stream(futures::stream::poll_fn(move |context| stream.poll_recv(context))))
}

fn feed(execution: &Execution, mut input: impl BufRead) -> Result<()> {
    let mut next = || -> Result<Option<ExecInput>> {
        if input.fill_buf()?.is_empty() { Ok(None) } else { first_line(&mut input).map(Some) }
    };
    loop {
        // A write fails once the command has ended, and what it left in the background must live on.
        match next() {
            Ok(None) => return Ok(execution.end_input()?),
            Ok(Some(ExecInput::Resize(rows, columns))) => {
                execution.resize(WindowSize { rows, columns })?
            }
            Ok(Some(ExecInput::Stdin(text))) if let Ok(bytes) = BASE64_STANDARD.decode(&text) => {
                execution.write(&bytes)?
            }
            // Input that breaks off must not look complete to the command.
            _ => return Ok(execution.kill()?),
        }
    }
}

struct Report {
    execution: Arc<Execution>,
    events: mpsc::Sender<io::Result<Bytes>>,
}

impl Report {
    fn run(self, notices: Vec<String>, timeout: Option<Duration>) {
        notices.into_iter().for_each(|notice| self.send(&ExecEvent::Notice(notice)));
        let ended = self.follow(timeout);
        // The client hears of a timeout once the command is dead, and of a guest that hangs at once.
        if ended.as_ref().is_err_and(|error| error.code == "guest") {
            self.send(&ended.map_or_else(ExecEvent::Error, ExecEvent::Exit));
            let _ = self.execution.kill();
            return;
        }
        let _ = self.execution.kill();
        let ended = match (self.execution.commit().doing("sync the command's writes"), ended) {
            (Ok(()), ended) => ended,
            // Writes that may be lost must not pass for success.
            (Err(error), Ok(0)) => Err(error),
            (Err(error), ended) => {
                self.send(&ExecEvent::Notice(error.message));
                ended
            }
        };
        self.send(&ended.map_or_else(ExecEvent::Error, ExecEvent::Exit));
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
                    self.send(&ExecEvent::Stdout(BASE64_STANDARD.encode(bytes)))
                }
                Some(Output::Stderr(bytes)) => {
                    self.send(&ExecEvent::Stderr(BASE64_STANDARD.encode(bytes)))
                }
                Some(Output::Exit(status)) => return Ok(status),
                None if heard.elapsed() > patience() / 3 => self.execution.check_guest()?,
                None => continue,
            }
            heard = Instant::now();
        }
        Err(Error::new("cancelled", "the client has left"))
    }

    fn send(&self, event: &ExecEvent) {
        let mut line = Vec::new();
        let written = crate::output::json_line(&mut line, event);
        // A client that has left is noticed by `follow`.
        let _ = self.events.blocking_send(written.map(|()| line.into()));
    }
}
