//! `vm exec`.

use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use ramet_protocol::exec::{ExecEvent, ExecInput, ExecRequest};
use ramet_protocol::{Doing, Error, OWN_FAILURE, PIPE_CLOSED, Result, units};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::terminal::{self, RawMode};
use super::{Branch, Context};
use crate::output;

/// As `timeout` has it.
const TIMED_OUT: u8 = 124;
/// How soon the guest hears that the terminal was resized.
const RESIZE_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

#[derive(Args)]
pub struct Exec {
    #[command(flatten)]
    of: Branch,
    /// Set a variable; a bare NAME passes this shell's value
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    env: Vec<String>,
    /// The working directory [default: /workspace]
    #[arg(short = 'C', long, value_name = "DIR")]
    workdir: Option<String>,
    /// Kill the command after this long, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    timeout: Option<Duration>,
    /// Run it on a terminal [default: when input and output are terminals]
    #[arg(short, long)]
    tty: bool,
    /// Never use a terminal
    #[arg(short = 'T', long, conflicts_with = "tty")]
    no_tty: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Exec {
    pub fn run(self, context: &Context) -> Result<()> {
        match self.converse(context) {
            Ok(0) => Ok(()),
            Ok(status) => Err(Error::silent(status)),
            Err(error) if error.code == "timeout" => Err(error.exiting(TIMED_OUT)),
            Err(error) => Err(error.exiting(OWN_FAILURE)),
        }
    }

    fn converse(mut self, context: &Context) -> Result<u8> {
        let interactive = io::stdin().is_terminal() && io::stdout().is_terminal() && !context.json;
        let size = (self.tty || (interactive && !self.no_tty)).then(terminal::size);
        if size.is_some() {
            self.env
                .insert(0, format!("TERM={}", std::env::var("TERM").as_deref().unwrap_or("xterm")));
        }
        let request = ExecRequest {
            command: self.command,
            environment: self.env,
            directory: self.workdir.unwrap_or_default(),
            terminal: size,
            timeout_ms: self
                .timeout
                .map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX)),
        };
        // Carries the daemon's lines, and a failure of either direction.
        let (heard, lines) = mpsc::sync_channel(8);
        let unreadable = heard.clone();
        let response = context.client.converse(&self.of.url("exec"), move |out| {
            output::json_line(out, &request)?;
            out.flush()?;
            send_input(out, size)?.inspect_err(|&error| {
                drop(unreadable.send(Err(io::Error::from(error)).doing("read standard input")));
            })?;
            Ok(())
        })?;
        thread::Builder::new().spawn(move || {
            let mut lines = BufReader::new(response).lines().map_while(io::Result::ok);
            lines.try_for_each(|line| heard.send(Ok(line)))?;
            heard.send(Err(daemon_lost()))
        })?;
        let _raw = size.and_then(|_| RawMode::enter());
        loop {
            let line = lines.recv().map_err(|_| daemon_lost())??;
            let event = serde_json::from_str(&line)
                .map_err(io::Error::from)
                .doing("understand the daemon's answer")?;
            let shown = match &event {
                ExecEvent::Error(error) => return Err(error.clone()),
                _ if context.json => output::json_line(&mut io::stdout(), &event),
                ExecEvent::Notice(notice) => write!(
                    io::stderr(),
                    "note: {notice}{}",
                    if size.is_some() { "\r\n" } else { "\n" }
                ),
                ExecEvent::Stdout(text) => show(&mut io::stdout(), text),
                ExecEvent::Stderr(text) => show(&mut io::stderr(), text),
                ExecEvent::Exit(_) => Ok(()),
            };
            match (shown, event) {
                (Err(error), _) if error.kind() == io::ErrorKind::BrokenPipe => {
                    return Ok(PIPE_CLOSED);
                }
                (Err(error), _) => return Err(error).doing("write the command's output"),
                (Ok(()), ExecEvent::Exit(status)) => return Ok(status),
                _ => {}
            }
        }
    }
}

fn daemon_lost() -> Error {
    Error::new("daemon_lost", "the daemon ended before the command did")
}

fn show(out: &mut impl Write, base64: &str) -> io::Result<()> {
    out.write_all(&BASE64_STANDARD.decode(base64).map_err(io::Error::other)?)
        .and_then(|()| out.flush())
}

/// Sends standard input until it ends, and each new size of the terminal. The inner error is a read's.
fn send_input(out: &mut dyn Write, mut size: Option<(u16, u16)>) -> io::Result<Result<(), Errno>> {
    let (stdin, mut buffer) = (io::stdin(), vec![0; 48 << 10]);
    loop {
        let ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], size.and(Some(&RESIZE_CHECK)))
            .is_ok_and(|ready| ready > 0);
        let now = size.map(|_| terminal::size());
        if let Some((rows, columns)) = now.filter(|_| now != size) {
            output::json_line(out, &ExecInput::Resize(rows, columns))?;
            out.flush()?;
            size = now;
        }
        if ready {
            let length = match rustix::io::read(&stdin, &mut buffer[..]) {
                // `nohup` says that there is no input with a descriptor that is not open for reading.
                Ok(0) | Err(Errno::BADF) => return Ok(Ok(())),
                Ok(length) => length,
                Err(Errno::INTR | Errno::AGAIN) => continue,
                Err(error) => return Ok(Err(error)),
            };
            output::json_line(out, &ExecInput::Stdin(BASE64_STANDARD.encode(&buffer[..length])))?;
            out.flush()?;
        }
    }
}

pub fn parse_variable(text: &str) -> Result<String> {
    match text.split_once('=') {
        Some(("", _)) => Err(Error::misuse(format!("{text:?} names no variable"))),
        Some(_) => Ok(text.to_owned()),
        None => std::env::var(text).map(|value| format!("{text}={value}")).map_err(|_| {
            Error::misuse(format!("${text} is not set")).hint(format!("write {text}=VALUE"))
        }),
    }
}
