//! Runs a command, and carries its input and output.
//!
//! A command outlives its stream, and a background process outlives its command: what they write
//! from then on is read and dropped, so that neither blocks nor dies of a broken pipe.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::{self, Stdio};
use std::sync::Arc;
use std::thread;

use crate::wire::{Command, Stream, Tag, WindowSize};
use crate::workload::Workload;
use crate::{context, sys};

const CHUNK_BYTES: usize = 64 << 10;
/// More than a pipe can be made to hold: all that the command wrote comes before this much.
const LEFTOVER_CHUNKS: usize = 32;

pub fn run(workload: &Workload, command: &Command, stream: &Arc<Stream>) -> io::Result<()> {
    let (program, arguments) =
        command.arguments.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut child = process::Command::new(program);
    child
        .args(arguments)
        .env_clear()
        .envs(command.environment.iter().filter_map(|entry| entry.split_once('=')));
    std::fs::metadata(&command.directory)
        .map_err(context(format!("enter {}", command.directory)))?;
    child.current_dir(&command.directory);
    let (input, mut output) = connect(&mut child, command.terminal)?;

    let (pid, mut status) = match workload.spawn(child, command.terminal.is_some()) {
        Ok(started) => started,
        Err(error) => {
            stream.send_number(Tag::Done, 0)?;
            stream.send(Tag::Stderr, format!("cannot run {program}: {error}\n").as_bytes())?;
            return stream.send_number(
                Tag::Exit,
                if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
            );
        }
    };
    let _ = stream.send_number(Tag::Done, pid.into());
    let feeder = stream.clone();
    thread::Builder::new().spawn(move || feed(&feeder, input))?;

    while !output.forward(stream, Some(&status), true).has_exited {}
    let _ = (0..LEFTOVER_CHUNKS).all(|_| output.forward(stream, None, false).had_output);
    let mut code = [255];
    let _ = status.read_exact(&mut code);
    let _ = stream.send_number(Tag::Exit, code[0].into());
    stream.close();
    while output.sources.iter().any(Option::is_some) {
        output.forward(stream, None, true);
    }
    Ok(())
}

/// Gives `child` a terminal or three pipes, and returns the other ends.
fn connect(
    child: &mut process::Command,
    terminal: Option<WindowSize>,
) -> io::Result<(File, Output)> {
    let file = |end: OwnedFd| File::from(end);
    let (input, sources) = if let Some(size) = terminal {
        let (ours, theirs) = sys::open_terminal()?;
        sys::resize_terminal(&ours, size)?;
        child.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(Stdio::from(theirs));
        (ours.try_clone()?, [Some(ours), None])
    } else {
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        child.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1);
        (file(stdin.1.into()), [Some(file(stdout.0.into())), Some(file(stderr.0.into()))])
    };
    Ok((input, Output { sources, buffer: vec![0; CHUNK_BYTES] }))
}

fn feed(stream: &Stream, input: File) {
    let mut input = Some(input);
    while let Some(message) = stream.receive() {
        let Some(open) = &mut input else { continue };
        match message.tag {
            // A command is free not to read its input.
            Tag::Bytes => drop(open.write_all(&message.payload)),
            Tag::Resize => drop(
                WindowSize::decode(&message.payload).map(|size| sys::resize_terminal(open, size)),
            ),
            _ => input = None,
        }
    }
}

struct Output {
    /// Standard output and standard error, until each ends.
    sources: [Option<File>; 2],
    buffer: Vec<u8>,
}

/// What one [`Output::forward`] found.
struct Round {
    had_output: bool,
    has_exited: bool,
}

impl Output {
    /// Sends one chunk of each source that has one.
    fn forward(&mut self, stream: &Stream, status: Option<&PipeReader>, wait: bool) -> Round {
        let [stdout, stderr] =
            self.sources.each_ref().map(|source| source.as_ref().map_or(-1, File::as_raw_fd));
        let [stdout, stderr, has_exited] =
            sys::readable([stdout, stderr, status.map_or(-1, AsRawFd::as_raw_fd)], wait);
        for ((source, ready), tag) in
            self.sources.iter_mut().zip([stdout, stderr]).zip([Tag::Bytes, Tag::Stderr])
        {
            match source.as_mut().filter(|_| ready).map(|file| file.read(&mut self.buffer)) {
                Some(Ok(length @ 1..)) => drop(stream.send(tag, &self.buffer[..length])),
                Some(_) => *source = None,
                None => {}
            }
        }
        Round { had_output: stdout || stderr, has_exited }
    }
}
