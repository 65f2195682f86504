//! `serve`, `status`, `metrics`, `restart` and `stop`.

use std::io;

use clap::Args;
use ramet_daemon::{Options, process};
use ramet_protocol::status::{self, RestartRequest, Stopped};
use ramet_protocol::{Error, Result, units};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, pidfd_open};

use super::Context;
use crate::client::{READY_FLAG, job, report_ready, spawn_daemon};
use crate::output::{self, status_line};

/// How long a daemon that has closed its store may take to end.
const EXIT_WAIT: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    options: Options,
    /// Return once the daemon is ready, and leave it running, with its log in the store
    #[arg(short, long)]
    detach: bool,
    #[arg(long = READY_FLAG, hide = true)]
    report_ready: bool,
}

impl Serve {
    pub fn run(self, context: &Context) -> Result<()> {
        let store = context.client.store()?.clone();
        if self.options.is_successor() {
            return process::run(store, self.options, |_| Ok(()));
        }
        if self.report_ready {
            return report_ready(|ready| process::run(store, self.options, |_| ready()));
        }
        job::refuse_inside(&store)?;
        if self.detach {
            spawn_daemon(&store, std::env::args_os().skip(1))?;
            return Status {}.run(context);
        }
        process::run(store, self.options, |status| print_status(context, &status()?))
    }
}

#[derive(Args)]
pub struct Status {}

impl Status {
    pub fn run(self, context: &Context) -> Result<()> {
        print_status(context, &context.client.without_start().get("/v1/status")?)
    }
}

fn print_status(context: &Context, status: &status::Status) -> Result<()> {
    context.print(status, |out| {
        let started = units::relative(&status.started);
        status_line(
            out,
            "daemon",
            &format!("ramet {}, pid {}, started {started}", status.version, status.pid),
        )?;
        let volumes = units::count(status.volumes, "volume", "volumes");
        let free = units::size(status.free_bytes);
        status_line(out, "store", &format!("{} ({volumes}, {free} free)", status.store.display()))?;
        status_line(out, "socket", &status.socket.to_string_lossy())?;
        status_line(out, "api", &status.api.to_string())?;
        status_line(out, "nbd", &status.nbd.to_string_lossy())?;
        status_line(out, "vm", &status.machines.describe())?;
        if let Some(url) = &status.metrics {
            status_line(out, "metrics", url)?;
        }
        for mount in &status.mounts {
            status_line(out, "mount", &super::mounts::describe(mount))?;
        }
        status_line(out, "s3", &status.s3.to_string())?;
        for problem in &status.problems {
            let hint = problem.hint.as_deref().unwrap_or_default();
            status_line(out, "problem", &format!("{problem}; {hint}"))?;
        }
        status.remote.iter().try_for_each(|remote| super::remote::describe(out, remote))
    })
}

#[derive(Args)]
pub struct Metrics {}

impl Metrics {
    pub fn run(self, context: &Context) -> Result<()> {
        let mut page = context.client.without_start().send("GET", "/v1/metrics", b"")?;
        output::to_stdout(|out| io::copy(&mut page, out).map(drop))
    }
}

#[derive(Args)]
pub struct Restart {
    /// Cut off what does not end within ten seconds, such as an attached `vm exec`
    #[arg(long)]
    force: bool,
}

impl Restart {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client.without_start();
        client.store()?;
        let request = RestartRequest { program: std::env::current_exe()?, force: self.force };
        client.post::<()>("/v1/restart", &request).map_err(|error| match &*error.code {
            "no_route" => {
                Error::new("unsupported", "the daemon is of a release that cannot hand over")
                    .hint("run `ramet stop` this once")
            }
            _ => error,
        })?;
        let status: status::Status = client.get("/v1/status")?;
        if let Some(why) = &status.restart_failure {
            return Err(Error::new(
                "not_restarted",
                format!("the old daemon goes on serving, since {why}"),
            ));
        }
        context.print(&status, |out| writeln!(out, "restarted as ramet {}", status.version))
    }
}

#[derive(Args)]
pub struct Stop {}

impl Stop {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client.without_start();
        let process = match client.socket() {
            Err(error) if error.code == "no_daemon" => {
                let nothing = Stopped { pid: None, unpublished: Vec::new() };
                return context.print(&nothing, |out| writeln!(out, "{error}"));
            }
            // The kernel knows the daemon's pid in this namespace, if it has one here.
            connected => rustix::net::sockopt::socket_peercred(connected?)
                .and_then(|peer| pidfd_open(peer.pid, PidfdFlags::empty())),
        };
        let stopped = client.post::<Stopped>("/v1/stop", &());
        let is_ending = stopped.as_ref().err().is_none_or(|error| error.code != "no_space");
        // The store's lock lasts as long as the process.
        let lingers = is_ending
            && process.is_ok_and(|process| {
                poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&EXIT_WAIT)) == Ok(0)
            });
        let stopped = stopped?;
        if lingers {
            return Err(Error::new(
                "timeout",
                "the daemon has closed the store, but has not ended",
            )
            .hint("everything is saved: it is safe to kill it"));
        }
        for volume in &stopped.unpublished {
            output::warn(format_args!("{volume} is not all published; the next start goes on"));
        }
        context.print(&stopped, |out| writeln!(out, "stopped"))
    }
}
