//! `list` and `log`.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use clap::Args;
use ramet_protocol::address::Address;
use ramet_protocol::address::escape;
use ramet_protocol::graph::Graph;
use ramet_protocol::refs::{Kind, RefView};
use ramet_protocol::volumes::VolumeView;
use ramet_protocol::{Error, Result, units};

use super::Context;
use crate::output::{Table, printable};

#[derive(Args)]
pub struct List {
    /// List this volume's refs instead of the volumes
    volume: Option<Address>,
    /// Automatic checkpoints too
    #[arg(short, long, requires = "volume")]
    all: bool,
    /// Only branches
    #[arg(long, requires = "volume")]
    branches: bool,
    /// Only checkpoints
    #[arg(long, requires = "volume", conflicts_with = "branches")]
    checkpoints: bool,
    /// Only refs whose names start with this
    #[arg(long, value_name = "TEXT", requires = "volume")]
    prefix: Option<String>,
    /// Do not count the bytes that only each ref holds, which takes a walk of the volume's metadata
    #[arg(long, requires = "volume")]
    quick: bool,
}

impl List {
    pub fn run(self, context: &Context) -> Result<()> {
        let Some(volume) = &self.volume else { return list_volumes(context) };
        if volume.reference.is_some() {
            return Err(Error::misuse(format!("list takes a volume, and {volume} is a ref")).hint(
                format!(
                    "`ramet list {}` lists refs, and `ramet ls {volume}` lists files",
                    volume.volume
                ),
            ));
        }
        let kind = match (self.branches, self.checkpoints) {
            (true, _) => "&kind=branch",
            (_, true) => "&kind=checkpoint",
            _ => "",
        };
        let query = format!(
            "/refs?all={}&unique={}&prefix={}{kind}",
            self.all,
            !self.quick,
            escape(self.prefix.unwrap_or_default())
        );
        let refs: Vec<RefView> = context.client.get(&volume.volume_url(&query))?;
        context.print(&refs, |out| write!(out, "{}", ref_table(&refs)))
    }
}

fn list_volumes(context: &Context) -> Result<()> {
    let volumes: Vec<VolumeView> = context.client.get("/v1/volumes")?;
    context.print(&volumes, |out| {
        if volumes.is_empty() {
            return writeln!(out, "no volumes yet: make one with `ramet create NAME --from DIR`");
        }
        let mut table = Table::new(&["VOLUME", ">BRANCHES", ">CHECKPOINTS", ">STORED", "PROBLEM"]);
        for volume in &volumes {
            table.row([
                volume.name.clone(),
                volume.branches.to_string(),
                volume.checkpoints.to_string(),
                units::size(volume.stored_bytes),
                volume.problem.as_ref().map(Error::to_string).unwrap_or_default(),
            ]);
        }
        write!(out, "{table}")
    })
}

fn ref_table(refs: &[RefView]) -> Table {
    let mut table = Table::new(&[
        "REF", "KIND", ">SIZE", ">UNIQUE", "CREATED", "EXPIRES", "FROM", "REMOTE", "MESSAGE",
    ]);
    for view in refs {
        let kind = if view.kind == Kind::Branch { "branch" } else { "checkpoint" };
        table.row([
            view.name.clone(),
            kind.to_owned(),
            units::size(view.size_bytes),
            view.unique_bytes.map(units::size).unwrap_or_default(),
            units::relative(&view.created),
            view.expires.as_deref().map(units::relative).unwrap_or_default(),
            view.origin.clone().unwrap_or_default(),
            publication(view).unwrap_or_default(),
            subject(view).to_owned(),
        ]);
    }
    table
}

/// How far a ref is in the remote.
fn publication(view: &RefView) -> Option<String> {
    view.published.as_ref().map(|published| match (published.followed, published.current) {
        (true, _) => format!("from host {}", published.host),
        (_, true) => "published".to_owned(),
        _ => format!("published as of {}", units::relative(&published.as_of)),
    })
}

/// The first line of a ref's message.
fn subject(view: &RefView) -> &str {
    view.message.lines().next().unwrap_or_default()
}

#[derive(Args)]
pub struct Log {
    /// A volume for all of its refs, or a ref for the checkpoints that led to it
    #[arg(value_name = "VOLUME[/REF]")]
    address: Address,
}

impl Log {
    pub fn run(self, context: &Context) -> Result<()> {
        let query = self
            .address
            .reference
            .as_ref()
            .map(|name| format!("?ref={}", escape(name)))
            .unwrap_or_default();
        let refs: Vec<RefView> =
            context.client.get(&self.address.volume_url(&format!("/log{query}")))?;
        context.print(&refs, |out| draw(out, &refs))
    }
}

fn draw(out: &mut dyn Write, refs: &[RefView]) -> io::Result<()> {
    let mut graph = Graph::default();
    let above: HashMap<_, _> = refs.iter().map(|view| (&view.name, &view.parents)).collect();
    for view in refs {
        // Deleted checkpoints leave lines that only repeat those of a parent.
        let repeated: HashSet<_> =
            view.parents.iter().filter_map(|parent| above.get(parent).copied()).flatten().collect();
        let parents = view.parents.iter().filter(|parent| !repeated.contains(parent));
        let parents: Vec<&str> = parents.map(String::as_str).collect();
        let (mark, note) = match view.kind {
            Kind::Branch => ('@', "branch".to_owned()),
            Kind::Checkpoint => {
                (if view.automatic { '○' } else { '●' }, units::relative(&view.created))
            }
        };
        let step = graph.step(view.name.as_str(), &parents);
        let expiry =
            view.expires.as_ref().map(|time| format!(", expires {}", units::relative(time)));
        let is_news = view.kind == Kind::Checkpoint || view.by != "owner";
        let by = if is_news { format!(", by {}", view.by) } else { String::new() };
        let line = format!(
            "{} {} ({note}{by}{}{}) {}",
            step.node_row(mark),
            view.name,
            expiry.unwrap_or_default(),
            publication(view).map(|state| format!(", {state}")).unwrap_or_default(),
            subject(view)
        );
        writeln!(out, "{}", printable(line.trim_end()))?;
        if let Some(links) = step.link_row() {
            writeln!(out, "{links}")?;
        }
    }
    Ok(())
}
