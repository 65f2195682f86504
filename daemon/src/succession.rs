//! The stages of a [restart](crate::state::restart) that come before a daemon serves.

use std::io::{self, Read};
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use ramet_protocol::Result;
use ramet_protocol::store_dir::StoreDir;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::state::Daemon;
use crate::state::inheritance::Inheritance;
use crate::state::restart::{Stage, Succession};

/// What a trial prints if it succeeds.
const FIT: &str = "fit to serve";
const TRIAL_TIME: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

/// Returns what this process is to serve, or `None` after a trial.
pub fn advance(
    dir: &StoreDir,
    Succession { file, stage }: Succession,
) -> Result<Option<Inheritance>> {
    let failure = match stage {
        Stage::Trial => {
            let runtime = tokio::runtime::Runtime::new()?;
            let tried = runtime.block_on(async { Daemon::try_out(dir, Inheritance::read(file)?) });
            runtime.shutdown_background();
            tried?;
            print!("{FIT}");
            return Ok(None);
        }
        Stage::Judge(program) => {
            let Err(error) = judge(dir, file, &program);
            // It came by way of `/proc/self/exe`.
            let _ = rustix::thread::set_name(c"ramet");
            Some(format!("{} cannot start: {error}", program.display()))
        }
        Stage::Serve => None,
    };
    Ok(Some(Inheritance { failure, ..Inheritance::read(file)? }))
}

fn judge(dir: &StoreDir, file: RawFd, program: &Path) -> io::Result<std::convert::Infallible> {
    // A file, which no amount of output can fill, and no stray child can keep from ending.
    let mut said = std::fs::File::from(rustix::fs::memfd_create(
        "ramet-trial",
        rustix::fs::MemfdFlags::CLOEXEC,
    )?);
    let mut command = Succession { file, stage: Stage::Trial }.command(program, dir)?;
    let mut trial = command
        .env("RAMET_LOG", "off")
        .stdin(Stdio::null())
        .stdout(said.try_clone()?)
        .stderr(said.try_clone()?)
        .spawn()?;
    let process = pidfd_open(Pid::from_child(&trial), PidfdFlags::empty());
    let _ = process
        .and_then(|process| poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&TRIAL_TIME)));
    trial.kill()?;
    let (status, mut output) = (trial.wait()?, Vec::new());
    io::Seek::rewind(&mut said)?;
    said.take(4096).read_to_end(&mut output)?;
    if !status.success() || !output.ends_with(FIT.as_bytes()) {
        return Err(io::Error::other(
            format!("its trial ended with {status}\n{}", String::from_utf8_lossy(&output)).trim(),
        ));
    }
    Err(Succession { file, stage: Stage::Serve }.command(program, dir)?.exec())
}
