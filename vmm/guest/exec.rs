//! Runs a command, and carries its input and output.
//!
//! A command outlives its stream, and a background process outlives its command: what they write
//! from then on goes to the job's log alone, so that neither blocks nor dies of a broken pipe.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::process;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::job::{Job, Jobs};
use crate::wire::{Account, Command, JobInput, Stream, Tag, WindowSize};
use crate::workload::Workload;
use crate::{context, sys};

const CHUNK_BYTES: usize = 64 << 10;
/// More than a pipe can be made to hold: all that the command wrote comes before this much.
const LEFTOVER_CHUNKS: usize = 32;

pub fn run(
    workload: &Workload,
    jobs: &Jobs,
    command: &Command,
    stream: &Arc<Stream>,
) -> io::Result<()> {
    let (program, arguments) =
        command.arguments.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let client = Some(&**stream).filter(|_| !command.unheard);
    let account = match account(&command.user) {
        Ok(account) => account,
        Err(error) => return refuse(client, format!("cannot run {program}: {error}"), 126),
    };
    let mut child = process::Command::new(program);
    child.args(arguments).env_clear().env("HOME", &account.home);
    child.envs(account.name.iter().flat_map(|name| [("USER", name), ("LOGNAME", name)]));
    child.envs(command.environment.iter().filter_map(|entry| entry.split_once('=')));
    let directory = account.expand(&command.directory);
    fs::metadata(&directory).map_err(context(format!("enter {directory}")))?;
    child.current_dir(directory);
    let (input, sources) = connect(&mut child, command.terminal, &account)?;
    let job = jobs.add(command, input)?;
    let mut output = Output { job: &job, client, sources, buffer: vec![0; CHUNK_BYTES] };

    let (pid, mut status) =
        match workload.spawn(child, &job.cgroup, account, command.terminal.is_some()) {
            Ok(started) => started,
            Err(error) => {
                let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                let why = format!("cannot run {program}: {error}");
                job.record(Tag::Stderr, format!("{why}\n").as_bytes());
                job.end(status);
                return refuse(client, why, status);
            }
        };
    job.begin(pid);
    if command.detach && !command.is_fed {
        job.give(&JobInput::End)?;
    }
    let _ = stream.send_number(Tag::Done, if command.unheard { job.id } else { pid.into() });
    let (tended, feeder, timeout_ms) = (job.clone(), stream.clone(), command.timeout_ms);
    let tender = match command.detach {
        true if timeout_ms == 0 => Ok(()),
        true => thread::Builder::new()
            .spawn(move || tended.kill_after(Duration::from_millis(timeout_ms)))
            .map(drop),
        false => thread::Builder::new().spawn(move || tended.feed(&feeder, true)).map(drop),
    };
    if tender.is_err() {
        job.signal(sys::SIGKILL);
    }

    while !output.forward(Some(&status), true).has_exited {}
    let _ = (0..LEFTOVER_CHUNKS).all(|_| output.forward(None, false).had_output);
    let mut code = [255];
    let _ = status.read_exact(&mut code);
    job.end(code[0]);
    let _ = stream.send_number(Tag::Exit, code[0].into());
    stream.close();
    while output.sources.iter().any(Option::is_some) {
        output.forward(None, true);
    }
    Ok(())
}

/// A client that stays hears of it as a shell's user would.
fn refuse(client: Option<&Stream>, why: String, status: u8) -> io::Result<()> {
    let client = client.ok_or_else(|| io::Error::other(why.clone()))?;
    client.send_number(Tag::Done, 0)?;
    client.send(Tag::Stderr, format!("{why}\n").as_bytes())?;
    client.send_number(Tag::Exit, status.into())
}

pub fn account(user: &str) -> io::Result<Account> {
    let [passwd, groups] =
        ["/etc/passwd", "/etc/group"].map(|path| fs::read(path).unwrap_or_default());
    let user = if user.is_empty() { "0" } else { user };
    Account::find(user, &String::from_utf8_lossy(&passwd), &String::from_utf8_lossy(&groups))
        .map_err(|why| io::Error::other(format!("{why}; give another with --user")))
}

/// Gives `child` a terminal or three pipes, and returns the other ends. They are the user's, who can so open `/dev/stderr`.
fn connect(
    child: &mut process::Command,
    terminal: Option<WindowSize>,
    account: &Account,
) -> io::Result<(File, [Option<File>; 2])> {
    let give = |end: OwnedFd| fchown(&end, Some(account.uid), None).map(|()| end);
    let file = |end: OwnedFd| File::from(end);
    if let Some(size) = terminal {
        let (ours, theirs) = sys::open_terminal()?;
        sys::resize_terminal(&ours, size)?;
        let theirs = give(theirs.into())?;
        child.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
        return Ok((ours.try_clone()?, [Some(ours), None]));
    }
    let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
    child
        .stdin(give(stdin.0.into())?)
        .stdout(give(stdout.1.into())?)
        .stderr(give(stderr.1.into())?);
    Ok((file(stdin.1.into()), [Some(file(stdout.0.into())), Some(file(stderr.0.into()))]))
}

struct Output<'a> {
    job: &'a Job,
    /// Whoever started it and stays for it. The command waits for that client, which so misses nothing.
    client: Option<&'a Stream>,
    /// Standard output and standard error, until each ends.
    sources: [Option<File>; 2],
    buffer: Vec<u8>,
}

/// What one [`Output::forward`] found.
struct Round {
    had_output: bool,
    has_exited: bool,
}

impl Output<'_> {
    /// Passes on one chunk of each source that has one.
    fn forward(&mut self, status: Option<&PipeReader>, wait: bool) -> Round {
        let [stdout, stderr] =
            self.sources.each_ref().map(|source| source.as_ref().map_or(-1, File::as_raw_fd));
        let [stdout, stderr, has_exited] =
            sys::readable([stdout, stderr, status.map_or(-1, AsRawFd::as_raw_fd)], wait);
        for ((source, ready), tag) in
            self.sources.iter_mut().zip([stdout, stderr]).zip([Tag::Bytes, Tag::Stderr])
        {
            match source.as_mut().filter(|_| ready).map(|file| file.read(&mut self.buffer)) {
                Some(Ok(length @ 1..)) => {
                    self.job.record(tag, &self.buffer[..length]);
                    self.client.map(|client| client.send(tag, &self.buffer[..length]));
                }
                Some(_) => *source = None,
                None => {}
            }
        }
        Round { had_output: stdout || stderr, has_exited }
    }
}
