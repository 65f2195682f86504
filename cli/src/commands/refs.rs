//! `checkpoint`, `branch`, `rollback` and `delete`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use ramet_protocol::address::Address;
use ramet_protocol::refs::{
    BranchRequest, CheckpointRequest, Kind, RefView, RollbackRequest, RolledBack, TtlRequest,
};
use ramet_protocol::volumes::{DeleteRequest, Deleted};
use ramet_protocol::{Error, Result, units};

use super::{Context, ledger};

#[derive(Args)]
pub struct Checkpoint {
    /// The branch to freeze
    #[arg(value_name = "VOLUME[/BRANCH]")]
    branch: Address,
    /// The checkpoint's name; Ramet picks one if there is none
    name: Option<String>,
    /// A note, shown by `list` and `log`
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<String>,
    /// Take a machine's disks alone: from this checkpoint it boots cold
    #[arg(long)]
    no_memory: bool,
    /// Makes a retry safe: the same id returns the first result
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

impl Checkpoint {
    pub fn run(self, context: &Context) -> Result<()> {
        let request = CheckpointRequest {
            name: self.name.map(|name| self.branch.sibling(&name)).transpose()?,
            message: self.message.unwrap_or_default(),
            no_memory: self.no_memory,
            request_id: self.request_id,
        };
        let checkpoint: RefView =
            context.client.post(&self.branch.ref_url("/checkpoint"), &request)?;
        context.print(&checkpoint, |out| writeln!(out, "{}", checkpoint.address()))
    }
}

#[derive(Args)]
pub struct Branch {
    /// The branch or checkpoint to fork
    #[arg(value_name = "VOLUME[/REF]")]
    source: Address,
    /// The new branch's name
    name: String,
    /// Make NAME-1 to NAME-N instead: all of them, or none
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u32>,
    /// Delete the branches after this long, such as 30m, 2h or 7d
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    ttl: Option<Duration>,
    /// Make each a job of its own, whose effects and other branches' do not stop each other
    #[arg(long)]
    independent: bool,
    /// Of another host's branch, fork what the bucket has, and do not ask that host
    #[arg(long)]
    published: bool,
    /// Makes a retry safe: the same id returns the first result
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

impl Branch {
    pub fn run(self, context: &Context) -> Result<()> {
        let request = BranchRequest {
            name: self.source.sibling(&self.name)?,
            count: self.count,
            ttl_seconds: self.ttl.map(|ttl| ttl.as_secs()),
            independent: self.independent,
            published: self.published,
            request_id: self.request_id,
        };
        let branches: Vec<RefView> =
            context.client.post(&self.source.ref_url("/branch"), &request)?;
        if let Some(first) = branches.first().filter(|first| first.unseen_effects != Some(0)) {
            ledger::warn_of_unseen(context, &first.address().parse()?);
        }
        context.print(&branches, |out| {
            branches.iter().try_for_each(|branch| writeln!(out, "{}", branch.address()))
        })
    }
}

/// `set` for a branch. With no `setting` it shows when the branch expires.
pub fn set_ttl(context: &Context, branch: &Address, setting: Option<&String>) -> Result<()> {
    let view: RefView = match setting.and_then(|setting| setting.strip_prefix("ttl=")) {
        None => context.client.get(&branch.ref_url(""))?,
        Some(ttl) => {
            let ttl = (ttl != "none").then(|| units::parse_duration(ttl)).transpose()?;
            let request = TtlRequest { ttl_seconds: ttl.map(|ttl| ttl.as_secs()) };
            context.client.post(&branch.ref_url("/ttl"), &request)?
        }
    };
    context.print(&view, |out| match &view.expires {
        Some(expires) => writeln!(out, "{branch} expires {}", units::relative(expires)),
        None => writeln!(out, "{branch} does not expire"),
    })
}

#[derive(Args)]
pub struct Rollback {
    /// The branch to take back; what it holds now stays for a day as an automatic checkpoint
    #[arg(value_name = "VOLUME/BRANCH")]
    branch: Address,
    /// [default: the checkpoint that the branch last made or went back to, else the one it was forked from]
    checkpoint: Option<String>,
}

impl Rollback {
    pub fn run(self, context: &Context) -> Result<()> {
        let branch = self.branch;
        branch.require_ref("rollback")?;
        let request =
            RollbackRequest { to: self.checkpoint.map(|name| branch.sibling(&name)).transpose()? };
        let done: RolledBack = context.client.post(&branch.ref_url("/rollback"), &request)?;
        ledger::warn_of_unseen(context, &branch);
        context.print(&done, |out| {
            writeln!(out, "rolled {branch} back to {}", done.to.name)?;
            writeln!(out, "to undo, within a day: ramet rollback {branch} {}", done.undo.name)
        })
    }
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("choice").multiple(true))]
pub struct Delete {
    /// Refs to delete; a bare VOLUME is the whole volume
    #[arg(value_name = "VOLUME[/REF]", required = true)]
    addresses: Vec<Address>,
    /// Delete whole volumes without asking
    #[arg(short, long)]
    yes: bool,
    /// Delete the volume's refs whose name starts with this; main and automatic checkpoints stay
    #[arg(long, value_name = "TEXT", group = "choice")]
    prefix: Option<String>,
    /// Delete the volume's refs that were made at least so long ago: 2h, 7d
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration, group = "choice")]
    older_than: Option<Duration>,
    /// Choose only among branches
    #[arg(long, requires = "choice")]
    branches: bool,
    /// Choose only among checkpoints
    #[arg(long, requires = "choice", conflicts_with = "branches")]
    checkpoints: bool,
    /// Delete nothing, and say what would go
    #[arg(short = 'n', long)]
    dry_run: bool,
}

impl Delete {
    pub fn run(self, context: &Context) -> Result<()> {
        if !(self.yes || self.dry_run || self.prefix.is_some() || self.older_than.is_some()) {
            self.addresses
                .iter()
                .filter(|address| address.reference.is_none())
                .try_for_each(confirm)?;
        }
        let request = DeleteRequest {
            keep: false,
            addresses: self.addresses.iter().map(Address::to_string).collect(),
            prefix: self.prefix,
            older_than_seconds: self.older_than.map(|age| age.as_secs()),
            kind: self
                .branches
                .then_some(Kind::Branch)
                .or(self.checkpoints.then_some(Kind::Checkpoint)),
            dry_run: self.dry_run,
        };
        let done: Deleted = context.client.post("/v1/delete", &request)?;
        let verb = if self.dry_run { "would delete" } else { "deleted" };
        context.print(&done, |out| match &done.deleted[..] {
            [] => writeln!(out, "no ref fits"),
            all => all.iter().try_for_each(|address| writeln!(out, "{verb} {address}")),
        })
    }
}

fn confirm(volume: &Address) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::misuse(format!(
            "{volume} is a whole volume, and deleting it cannot be undone"
        ))
        .hint(format!(
            "add --yes to delete it with all of its refs, or name one ref: {volume}/REF"
        )));
    }
    eprint!("Delete volume {volume} with all of its branches and checkpoints? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::new("cancelled", "nothing was deleted")),
    }
}
