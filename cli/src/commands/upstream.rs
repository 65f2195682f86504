//! `push`, `pull` and `upstream`.

use std::io::{self, Write};

use clap::{Args, Subcommand};
use ramet_protocol::address::{Address, whole_volume};
use ramet_protocol::review::Status;
use ramet_protocol::upstream::{
    ExchangeView, PullRequest, PullSide, PushRequest, SkippedView, UpstreamView,
};
use ramet_protocol::{Result, units};

use super::Context;
use super::credentials::AccessFlags;
use crate::output::{self, printable};

/// Names on standard error each thing that was left out. Under `--json` the answer does.
pub fn warn_of(context: &Context, skipped: &[SkippedView]) {
    for SkippedView { path, reason } in skipped.iter().filter(|_| !context.json) {
        output::warn(format_args!("left out {path}: {reason}"));
    }
}

/// Lists the changes, and returns how many they are, in words.
fn write_changes(out: &mut dyn Write, done: &ExchangeView) -> io::Result<String> {
    for change in &done.changes {
        let letter = match change.status {
            Status::Added => 'A',
            Status::Removed => 'D',
            _ => 'M',
        };
        writeln!(out, "{letter}  {}", change.path)?;
    }
    Ok(units::count(done.changes.len() as u64, "change", "changes"))
}

#[derive(Args)]
pub struct Push {
    /// The branch to write back, or the checkpoint of it that was reviewed
    #[arg(value_name = "VOLUME/REF")]
    address: Address,
    /// Write nothing, and say what would be written
    #[arg(short = 'n', long)]
    dry_run: bool,
}

impl Push {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { address, dry_run } = self;
        address.require_ref("push")?;
        let done: ExchangeView =
            context.client.post(&address.ref_url("/push"), &PushRequest { dry_run })?;
        warn_of(context, &done.skipped);
        context.print(&done, |out| {
            let url = printable(&done.url);
            if done.changes.is_empty() {
                return writeln!(out, "nothing to push: {url} has every change of {address}");
            }
            let count = write_changes(out, &done)?;
            let size = units::size(done.changes.iter().map(|change| change.size_bytes).sum());
            let (push, keep) =
                if dry_run { ("would push", "would keep") } else { ("pushed", "kept") };
            writeln!(out, "{push} {count} ({size}) to {url}")?;
            if done.kept_bytes > 0 {
                let kept = units::size(done.kept_bytes);
                writeln!(
                    out,
                    "{keep} {kept} of the old objects in the volume, for the refs that need them"
                )?;
            }
            Ok(())
        })
    }
}

#[derive(Args)]
pub struct Pull {
    /// The branch; what it holds now stays for a day as an automatic checkpoint
    #[arg(value_name = "VOLUME[/BRANCH]")]
    address: Address,
    /// Change nothing, and say what would change
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// The side that wins where both have changed a file
    #[arg(long, value_name = "SIDE")]
    prefer: Option<PullSide>,
}

impl Pull {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { address, dry_run, prefer } = self;
        let done: ExchangeView =
            context.client.post(&address.ref_url("/pull"), &PullRequest { dry_run, prefer })?;
        warn_of(context, &done.skipped);
        context.print(&done, |out| {
            let (url, branch) = (printable(&done.url), address.label());
            if done.changes.is_empty() {
                return writeln!(out, "no file to change: {branch} is up to date with {url}");
            }
            let count = write_changes(out, &done)?;
            writeln!(out, "{} {count} from {url}", if dry_run { "would pull" } else { "pulled" })?;
            done.undo.iter().try_for_each(|undo| {
                writeln!(out, "to undo, within a day: ramet rollback {branch} {}", undo.name)
            })
        })
    }
}

#[derive(Args)]
pub struct Upstream {
    #[command(subcommand)]
    command: UpstreamCommand,
}

#[derive(Subcommand)]
enum UpstreamCommand {
    /// Give this host credentials for the bucket, or new ones
    Set {
        /// A volume that was made from a bucket
        #[arg(value_parser = whole_volume)]
        volume: Address,
        #[command(flatten)]
        access: AccessFlags,
    },
    /// Name the bucket, and say whether this host has credentials for it
    Show {
        /// A volume that was made from a bucket
        #[arg(value_parser = whole_volume)]
        volume: Address,
    },
}

impl Upstream {
    pub fn run(self, context: &Context) -> Result<()> {
        let (UpstreamCommand::Set { volume, .. } | UpstreamCommand::Show { volume }) =
            &self.command;
        let (route, name) = (volume.volume_url("/upstream"), volume.volume.clone());
        let mut view: UpstreamView = context.client.get(&route)?;
        if let UpstreamCommand::Set { access, .. } = self.command {
            view = context.client.call("PUT", &route, &access.gather(&view.url)?)?;
        }
        context.print(&view, |out| {
            let endpoint =
                view.endpoint.as_ref().map(|url| format!(" at {url}")).unwrap_or_default();
            writeln!(out, "{}", printable(&format!("{name} shows {}{endpoint}", view.url)))?;
            if !view.has_credentials {
                writeln!(out, "this host has no credentials for it: `ramet upstream set {name}`")?;
            }
            Ok(())
        })
    }
}
