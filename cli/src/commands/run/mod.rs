//! `run`: a command that sees a ref at a fixed path.

mod namespace;
mod signals;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{PathBuf, absolute};
use std::process::{Command, ExitStatus};
use std::thread::{self, JoinHandle};

use clap::Args;
use ramet_protocol::address::Address;
use ramet_protocol::files::Settled;
use ramet_protocol::{Doing, Error, OWN_FAILURE, Result};

use self::signals::Relay;
use super::Context;
use crate::client::job;
use crate::output;

/// The statuses that `env` and `docker run` use too.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Args)]
#[command(after_help = "\
The ref is at the same path in every fork, so virtual environments and build caches hold.
This is no security boundary: the command can reach all that you can. `ramet vm exec` isolates.
Exit status: the command's own, or 125 if Ramet fails, 126 if it cannot be run, 127 if it is not found.")]
pub struct Run {
    /// The ref to work in; a checkpoint is read-only
    #[arg(value_name = "VOLUME[/REF]")]
    address: Address,
    /// Where the command sees the ref, and starts
    #[arg(long, value_name = "DIR", default_value = "/workspace")]
    at: PathBuf,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self, context: &Context) -> Result<()> {
        let own_failure = |error: Error| error.exiting(OWN_FAILURE);
        context.client.store().map_err(own_failure)?;
        let lease = context.client.send("POST", &self.address.ref_url("/lease"), b"");
        let mut lease = lease.map_err(own_failure)?;
        let mut command = self.prepare(context).map_err(own_failure)?;
        let relay = Relay::start(&mut command);
        let mut child = command.spawn().map_err(|error| self.cannot_start(error))?;
        // A job that has ended already, or has become another user's, goes without.
        let _ = job::serve(context.client.store()?, child.id());
        let (client, url) = (context.client.without_start(), self.address.ref_url("/lease"));
        let keep = move || loop {
            io::copy(&mut lease, &mut io::sink())?;
            // It has ended in order: for a restart, if there still is a daemon.
            match client.send("POST", &url, b"") {
                Ok(next) => lease = next,
                Err(_) => return Ok(()),
            }
        };
        let lease = thread::Builder::new().spawn(keep);
        let status =
            relay.until_exit(&mut child).doing("wait for the command").map_err(own_failure)?;
        // A daemon that has gone may have taken unsynced writes with it, which must not pass for success,
        // even if another has started since.
        let broke_off = |lease: JoinHandle<io::Result<()>>| {
            lease.is_finished() && !lease.join().is_ok_and(|ended| ended.is_ok())
        };
        let settled = match lease.is_ok_and(broke_off) {
            true => Err(Error::new("daemon_lost", "the daemon died while the command ran")),
            false => context
                .client
                .without_start()
                .post::<Settled>(&self.address.ref_url("/settle"), &()),
        };
        match settled.doing("sync the command's writes") {
            Err(error) if status.success() => return Err(own_failure(error)),
            Err(error) => output::warn(error),
            Ok(_) => {}
        }
        pass_on(status)
    }

    fn prepare(&self, context: &Context) -> Result<Command> {
        let settled: Settled = context.client.post(&self.address.ref_url("/settle"), &())?;
        let source = settled.path.ok_or_else(|| {
            Error::new("no_mount", format!("no mount shows {}", self.address)).hint(
                "mount the store with `ramet mount --all DIR`; `ramet doctor` says why it is not",
            )
        })?;
        let (at, json) = (absolute(&self.at).doing("find --at")?, context.json);
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env("PWD", &at).env_remove("OLDPWD");
        command.env("RAMET_STORE", context.client.store()?.path());
        // Commands in the job are for this store, wherever those outside go.
        command.env_remove("RAMET_URL").env_remove("RAMET_TOKEN");
        command.env(job::REF_VARIABLE, self.address.label());
        let enter = move || {
            if let Err(error) = namespace::enter(&source, &at) {
                output::report(&error, json);
                // SAFETY: ending the child runs none of the parent's handlers.
                unsafe { libc::_exit(OWN_FAILURE.into()) }
            }
            Ok(())
        };
        // SAFETY: this process has one thread, so its child may allocate and take locks.
        unsafe { command.pre_exec(enter) };
        Ok(command)
    }

    fn cannot_start(&self, error: io::Error) -> Error {
        let status =
            if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE };
        Error::new("cannot_run", format!("cannot run {}: {error}", self.command[0].display()))
            .hint("a relative path starts at the top of the ref; for a shell's syntax, use -- sh -c '…'")
            .exiting(status)
    }
}

/// Ends as the command did, so that a shell that waits for us sees no difference.
fn pass_on(status: ExitStatus) -> Result<()> {
    if let Some(signal) = status.signal() {
        signals::die_of(signal);
    }
    match status.code().or(status.signal().map(|signal| 128 + signal)) {
        Some(0) => Ok(()),
        code => {
            Err(Error::silent(code.and_then(|code| code.try_into().ok()).unwrap_or(OWN_FAILURE)))
        }
    }
}
