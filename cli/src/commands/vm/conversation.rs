//! Joins this process's input and output to a command in a guest.

use std::io::{self, BufRead, BufReader, Write};
use std::sync::mpsc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use ramet_protocol::exec::{ExecEvent, ExecInput};
use ramet_protocol::{Doing, Error, OWN_FAILURE, PIPE_CLOSED, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde::Serialize;

use super::Context;
use super::terminal::{self, RawMode};
use crate::output;

/// As `timeout` has it.
const TIMED_OUT: u8 = 124;
/// How soon the guest hears that the terminal was resized.
const RESIZE_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
/// Ctrl-].
const LEAVE: u8 = 0x1d;

/// What the command gets of standard input.
#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    None,
    Whole,
    /// On a terminal, a key leaves the command running.
    Visiting,
}

pub struct Conversation {
    pub url: String,
    pub input: Input,
    /// The size of the user's terminal, if the command has one too.
    pub terminal: Option<(u16, u16)>,
}

/// Ends this process as the command ended.
pub fn exit(status: Result<u8>) -> Result<()> {
    match status {
        Ok(0) => Ok(()),
        Ok(status) => Err(Error::silent(status)),
        Err(error) if error.code == "timeout" => Err(error.exiting(TIMED_OUT)),
        Err(error) if error.code == "exit" => Err(error),
        Err(error) => Err(error.exiting(OWN_FAILURE)),
    }
}

impl Conversation {
    /// Returns the command's status.
    pub fn hold(self, context: &Context, request: impl Serialize + Send + 'static) -> Result<u8> {
        let Self { url, input, terminal: size } = self;
        // Carries the daemon's lines, and a failure of either direction.
        let (heard, lines) = mpsc::sync_channel(8);
        let unreadable = heard.clone();
        let response = context.client.converse(&url, move |out| {
            output::json_line(out, &request)?;
            out.flush()?;
            let Err(error) = send_input(out, input, size)? else { return Ok(()) };
            drop(unreadable.send(Err(error)));
            Err(io::ErrorKind::Interrupted.into())
        });
        // Input that fails at once breaks the request off before it is answered.
        let response = response
            .map_err(|error| lines.try_recv().ok().and_then(Result::err).unwrap_or(error))?;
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

/// Sends standard input until it ends, and each new size of the terminal. The inner error ends the conversation.
fn send_input(
    out: &mut dyn Write,
    input: Input,
    size: Option<(u16, u16)>,
) -> io::Result<Result<()>> {
    if input == Input::None {
        return Ok(Ok(()));
    }
    // A job's terminal has the size of whoever had it last.
    let mut told = size.filter(|_| input == Input::Whole);
    let (stdin, mut buffer) = (io::stdin(), vec![0; 48 << 10]);
    loop {
        let ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], size.and(Some(&RESIZE_CHECK)))
            .is_ok_and(|ready| ready > 0);
        let now = size.map(|_| terminal::size());
        if let Some((rows, columns)) = now.filter(|_| now != told) {
            output::json_line(out, &ExecInput::Resize(rows, columns))?;
            out.flush()?;
            told = now;
        }
        if ready {
            let length = match rustix::io::read(&stdin, &mut buffer[..]) {
                // `nohup` says that there is no input with a descriptor that is not open for reading.
                Ok(0) | Err(Errno::BADF) => return Ok(Ok(())),
                Ok(length) => length,
                Err(Errno::INTR | Errno::AGAIN) => continue,
                Err(error) => return Ok(Err(io::Error::from(error)).doing("read standard input")),
            };
            if input == Input::Visiting && size.is_some() && buffer[..length] == [LEAVE] {
                return Ok(Err(Error::silent(0)));
            }
            output::json_line(out, &ExecInput::Stdin(BASE64_STANDARD.encode(&buffer[..length])))?;
            out.flush()?;
        }
    }
}
