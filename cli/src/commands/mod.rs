//! The command line. Each family of commands has a file, where a command is its arguments and a `run` method.

mod audit;
mod changes;
mod copy;
mod create;
mod credentials;
mod daemon;
mod disk;
mod doctor;
mod egress;
mod files;
mod key_file;
mod keys;
mod ledger;
mod list;
mod manual;
mod mcp;
mod mounts;
mod profile;
mod refs;
mod relayed;
mod remote;
mod run;
mod secret;
mod ui;
mod upkeep;
mod upstream;
mod vm;

use std::error::Error as _;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ramet_protocol::{Error, Result};
use serde::Serialize;

use crate::client::Client;
use crate::output;

/// Durable workspaces that fork in milliseconds
#[derive(Parser)]
#[command(name = "ramet", version, max_term_width = 110, after_help = AFTER_HELP)]
struct Cli {
    /// The store's directory [default: the daemon at $RAMET_URL, or $RAMET_STORE, or ~/.local/share/ramet]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    store: Option<OsString>,
    /// Print JSON, for programs
    #[arg(long, global = true, display_order = 101)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
A ref is a branch or a checkpoint, written VOLUME/REF; a bare VOLUME means its main branch.
Exit status: 0 success, 1 failure, 2 misuse, 3 a conflict.";

/// Declares each command once: its line of help, its name, and the type that holds its arguments and runs it.
macro_rules! commands {
    ($($(#[$attribute:meta])* $name:ident($arguments:ty),)*) => {
        // Deferred, so that a command pays for building only its own arguments.
        #[derive(Subcommand)]
        #[command(defer = true)]
        enum Command {
            $($(#[$attribute])* $name($arguments),)*
        }

        impl Command {
            fn run(self, context: &Context) -> Result<()> {
                match self {
                    $(Self::$name(arguments) => arguments.run(context),)*
                }
            }
        }
    };
}

commands! {
    /// Make a volume: empty, or from a folder, a tar archive or a bucket
    Create(create::Create),
    /// List the volumes, or the refs of one
    List(list::List),
    /// Draw the history of a volume or a ref
    Log(list::Log),
    /// Freeze a branch as it is now
    Checkpoint(refs::Checkpoint),
    /// Fork a ref into one or many writable branches
    Branch(refs::Branch),
    /// Take a branch back to a checkpoint
    Rollback(refs::Rollback),
    /// Delete refs, or whole volumes
    Delete(refs::Delete),

    /// Run a command with a ref at /workspace; no security boundary
    Run(run::Run),
    /// Show what a ref has changed
    Diff(changes::Diff),
    /// Bring a ref's changes into a branch, all or none
    Promote(changes::Promote),
    /// Review and promote in a browser
    Ui(ui::Ui),
    /// Give a coding agent tools to fork, run and edit, over the Model Context Protocol
    Mcp(mcp::Mcp),
    /// List a folder of a ref
    Ls(files::Ls),
    /// Print files of a ref
    Cat(files::Cat),
    /// Copy files and folders into, out of and between refs
    Cp(copy::Cp),

    /// Show a ref in a directory
    Mount(mounts::Mount),
    /// Unmount a directory
    Unmount(mounts::Unmount),
    /// Print the `export` lines that point S3 clients, E2B's SDKs, or `ramet` on another machine at this store
    Env(keys::Env),
    /// Make, list and revoke keys, for S3 and the API
    Key(keys::Key),
    /// Show who changed what, and who was refused
    Audit(audit::Audit),
    /// Print a URL with which anyone can read one file for a while
    Share(keys::Share),

    /// Make and import disks for NBD clients
    Disk(disk::Disk),
    /// Give a branch a Linux machine, and run commands in it
    Vm(vm::Vm),
    /// Free the space of deleted data now; the daemon also does so by itself
    Gc(upkeep::Gc),
    /// Check every checksum on the disk, and name each damaged file
    Verify(upkeep::Verify),
    /// Change or show a volume's settings, or a branch's time to live
    Set(upkeep::Set),
    /// Choose the hosts that guests may reach, and see which they tried
    Egress(egress::Egress),
    /// Keep credentials that are added to guests' requests, and that guests never see
    Secret(secret::Secret),
    /// Show and acknowledge what branches have done to the outside world
    Ledger(ledger::Ledger),
    /// Keep the volumes in a bucket, which other hosts can share
    Remote(remote::Remote),
    /// Wait until the bucket has everything, and take in what other hosts have published
    Sync(remote::Sync),
    /// Move another host's branch to this one
    Takeover(remote::Takeover),
    /// List or forget the hosts that share the bucket
    Host(remote::Host),
    /// Write a ref's changes to the bucket that its volume was made from
    Push(upstream::Push),
    /// Take in what has changed in the bucket that a volume was made from
    Pull(upstream::Pull),
    /// Name that bucket, or give this host credentials for it
    Upstream(upstream::Upstream),

    /// Run the daemon; other commands start it when they need it
    Serve(daemon::Serve),
    /// Describe the running daemon; exit 1 if none runs
    Status(daemon::Status),
    /// Print the daemon's metrics, for Prometheus
    Metrics(daemon::Metrics),
    /// Have this binary take over from the running daemon, with its mounts, listeners and machines
    Restart(daemon::Restart),
    /// Unmount everything and stop the daemon
    Stop(daemon::Stop),
    /// Check that this machine can run Ramet, and say how to mend it
    Doctor(doctor::Doctor),

    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Write the man pages into a directory
    Man(manual::Man),
    /// Print the OpenAPI document of the daemon's API
    Openapi(manual::Openapi),
}

/// What every command is given.
pub struct Context {
    pub client: Client,
    pub json: bool,
}

impl Context {
    /// Prints `value` under `--json`, and otherwise what `for_people` writes.
    pub fn print(
        &self,
        value: &impl Serialize,
        for_people: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        output::to_stdout(
            |out| if self.json { output::json_line(out, value) } else { for_people(out) },
        )
    }
}

pub fn main() -> ExitCode {
    let (json, outcome) = match Cli::try_parse() {
        Ok(Cli { store, json, command }) => {
            let client = Client::choose(store.as_deref().map(Path::new));
            (json, client.and_then(|client| command.run(&Context { client, json })))
        }
        Err(error) => {
            let json = std::env::args_os()
                .take_while(|argument| argument != "--")
                .any(|argument| argument == "--json");
            (json, Err(usage_error(&error, json)))
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::report(&error, json);
            ExitCode::from(error.exit_status())
        }
    }
}

/// A value that one of our own parsers refused keeps its code and its hint. Help, and the rest, are clap's to print.
fn usage_error(error: &clap::Error, json: bool) -> Error {
    match error.source().and_then(|source| source.downcast_ref::<Error>()) {
        Some(ours) => ours.clone(),
        None if json && error.use_stderr() => {
            Error::misuse(error.to_string().trim_start_matches("error: ").trim_end())
        }
        None => error.exit(),
    }
}
