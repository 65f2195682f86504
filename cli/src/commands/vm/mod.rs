//! `vm`: the machine of a branch.

mod conversation;
mod create;
mod exec;
mod jobs;
mod ports;
mod terminal;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use ramet_fs::disk::sparse;
use ramet_protocol::address::Address;
use ramet_protocol::address::escape;
use ramet_protocol::machines::{MachineView, StartRequest};
use ramet_protocol::volumes::VolumeView;
use ramet_protocol::{Doing, Error, Result, units};

use super::{Context, ledger};
use crate::output::{self, Table};

#[derive(Args)]
pub struct Vm {
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct Branch {
    #[arg(value_name = "VOLUME[/BRANCH]")]
    branch: Address,
}

#[derive(Subcommand)]
enum Command {
    /// Give a branch a machine
    Create(create::Create),
    /// Change a machine's memory, processors, disk size or idle time
    Set(create::Set),
    /// Resume a machine, or boot it
    Start {
        #[command(flatten)]
        of: Branch,
        /// Boot from the root disk, and drop the saved memory
        #[arg(long)]
        cold: bool,
    },
    /// Run a command in a machine, which is woken if need be
    Exec(exec::Exec),
    /// List a machine's commands, with their numbers
    Jobs(Branch),
    /// Print a job's recent output
    Logs {
        #[command(flatten)]
        job: jobs::Job,
        /// Go on until the job ends, and exit with its status
        #[arg(short, long)]
        follow: bool,
    },
    /// Join a job's input and output; leaving does not end it
    Attach(jobs::Job),
    /// End a job, with all that it has started
    Kill {
        #[command(flatten)]
        job: jobs::Job,
        /// A name or a number
        #[arg(short, long, default_value = "KILL", value_parser = jobs::parse_signal)]
        signal: u8,
    },
    /// Lead a port on this host's loopback to a port of a machine, until interrupted
    Forward(ports::Forward),
    /// Print an expiring link to a web server in a machine
    Url(ports::Url),
    /// Save a machine's memory in its branch, and free the host's
    Suspend(Branch),
    /// Shut a machine down: its processes end, and its files stay
    Stop(Branch),
    /// List the machines
    List {
        /// Only this volume's
        volume: Option<String>,
    },
    /// Write a machine's root disk to a raw, sparse image
    Export {
        #[arg(value_name = "VOLUME[/REF]")]
        source: Address,
        /// A file that does not exist yet
        file: PathBuf,
    },
    /// Print the end of a running machine's console
    Console(Branch),
    /// Delete a branch's machine with its root disk; checkpoints keep theirs
    Remove {
        #[arg(value_name = "VOLUME/BRANCH")]
        branch: Address,
    },
}

impl Vm {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = &context.client;
        match self.command {
            Command::Create(create) => show(context, &create.run(context)?),
            Command::Exec(exec) => exec.run(context),
            Command::Set(set) => show(context, &set.run(context)?),
            Command::Jobs(of) => jobs::list(context, &of),
            Command::Logs { job, follow } => job.logs(context, follow),
            Command::Attach(job) => job.attach(context),
            Command::Kill { job, signal } => job.kill(context, signal),
            Command::Forward(forward) => forward.run(context),
            Command::Url(url) => url.run(context),
            Command::Start { of, cold } => {
                let machine = client.post(&of.url("start"), &StartRequest { cold })?;
                ledger::warn_of_unseen(context, &of.branch);
                show(context, &machine)
            }
            Command::Suspend(of) => show(context, &client.post(&of.url("suspend"), &())?),
            Command::Stop(of) => show(context, &client.post(&of.url("stop"), &())?),
            Command::List { volume } => list(context, volume),
            Command::Export { source, file } => export(context, &source, &file),
            Command::Console(of) => {
                let console: String = client.get(&of.url("console"))?;
                context.print(&console, |out| out.write_all(console.as_bytes()))
            }
            Command::Remove { branch } => {
                branch.require_ref("vm remove")?;
                let removed: MachineView = client.delete(&branch.ref_url("/machine"))?;
                removed.notices.iter().for_each(output::warn);
                context.print(&removed, |out| writeln!(out, "removed the machine of {branch}"))
            }
        }
    }
}

impl Branch {
    fn url(&self, action: &str) -> String {
        self.branch.ref_url(&format!("/machine/{action}"))
    }
}

fn show(context: &Context, machine: &MachineView) -> Result<()> {
    context.print(machine, |out| {
        machine
            .notices
            .iter()
            .try_for_each(|notice| writeln!(out, "{}", output::printable(notice)))?;
        writeln!(out, "{} is {}", machine.address(), machine.state)
    })
}

fn list(context: &Context, volume: Option<String>) -> Result<()> {
    let query = volume.map(|volume| format!("?volume={}", escape(volume))).unwrap_or_default();
    let machines: Vec<MachineView> = context.client.get(&format!("/v1/machines{query}"))?;
    if query.is_empty() {
        for VolumeView { name, problem, .. } in context.client.get::<Vec<_>>("/v1/volumes")? {
            if let Some(problem) = problem {
                output::warn(format_args!("the machines of {name} are left out: {problem}"));
            }
        }
    }
    context.print(&machines, |out| {
        let mut table = Table::new(&["BRANCH", "STATE", "MEMORY", "CPUS", "DISK", "SHARES"]);
        for machine in &machines {
            let shares: Vec<_> = machine
                .shares
                .iter()
                .map(|share| format!("{}:{}", share.address, share.directory))
                .collect();
            let (memory, disk) =
                (units::size(u64::from(machine.memory_mib) << 20), units::size(machine.disk_bytes));
            table.row([
                machine.address(),
                match machine.host_name.as_ref().zip(machine.host.as_ref()) {
                    Some((name, id)) => format!("{} on {name} ({id})", machine.state),
                    None => machine.state.clone(),
                },
                memory,
                machine.cpus.to_string(),
                disk,
                shares.join(" "),
            ]);
        }
        write!(out, "{table}")
    })
}

fn export(context: &Context, source: &Address, path: &Path) -> Result<()> {
    let mut stream = context.client.send("GET", &source.ref_url("/machine/disk"), b"")?;
    let file = File::create_new(path)
        .map_err(|error| Error::from(error).hint("name a new file in a folder that you can write"));
    let file = file.doing(format_args!("make {}", path.display()))?;
    let size = sparse::receive(&mut stream, |offset, bytes| {
        Ok::<_, Error>(file.write_all_at(bytes, offset)?)
    });
    let size = size
        .and_then(|size| Ok(file.set_len(size).and_then(|()| file.sync_all()).map(|()| size)?));
    let size = size
        .inspect_err(|_| drop(std::fs::remove_file(path)))
        .doing(format_args!("export to {}", path.display()))?;
    let done = serde_json::json!({"file": path.to_string_lossy(), "size_bytes": size});
    context.print(&done, |out| writeln!(out, "wrote {} ({})", path.display(), units::size(size)))
}
