//! `egress allow`, `deny`, `list` and `log`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use ramet_egress::{Access, Pattern, Rule, Verdict};
use ramet_protocol::address::Address;
use ramet_protocol::address::escape;
use ramet_protocol::egress::RulesRequest;
use ramet_protocol::{Doing, Error, Result, units};

use super::Context;
use crate::output::Table;

const MAX_LIST_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub struct Egress {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Let guests reach hosts
    Allow {
        #[command(flatten)]
        hosts: Hosts,
        /// No request to these hosts is an effect, as for a model's API: none enters the ledger
        #[arg(long)]
        safe: bool,
    },
    /// Close hosts again, or make an exception to a wider rule
    Deny(Hosts),
    /// List the rules
    List(Whom),
    /// List the hosts that guests were allowed and refused
    Log(Whom),
}

#[derive(Args)]
struct Whom {
    /// One branch; a bare VOLUME is all of its branches
    #[arg(value_name = "VOLUME[/BRANCH]")]
    address: Address,
}

#[derive(Args)]
struct Hosts {
    #[command(flatten)]
    whom: Whom,
    /// A name, an address, *.DOMAIN or a URL; with no port it allows 80 and 443
    #[arg(value_name = "HOST[:PORT]", value_parser = parse_host, required_unless_present = "from")]
    hosts: Vec<Pattern>,
    /// Read more from a file, one a line, with # for comments; - is standard input
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

pub fn parse_host(text: &str) -> Result<Pattern> {
    Ok(text.parse()?)
}

impl Egress {
    pub fn run(self, context: &Context) -> Result<()> {
        match self.action {
            Action::Allow { hosts, safe: false } => hosts.set(context, Verdict::Allow),
            Action::Allow { hosts, safe: true } => hosts.set(context, Verdict::Safe),
            Action::Deny(hosts) => hosts.set(context, Verdict::Deny),
            Action::List(whom) => whom.list(context),
            Action::Log(whom) => whom.log(context),
        }
    }
}

impl Hosts {
    fn set(mut self, context: &Context, verdict: Verdict) -> Result<()> {
        if let Some(path) = &self.from {
            self.hosts.extend(read_list(path).doing(format_args!("read {}", path.display()))?);
        }
        let request = RulesRequest { hosts: self.hosts, verdict };
        let rules: Vec<Rule> = context.client.post(&self.whom.url(""), &request)?;
        context.print(&rules, |out| {
            let (word, address) = (word(verdict), &self.whom.address);
            request.hosts.iter().try_for_each(|host| writeln!(out, "{address}: {host} is {word}"))
        })
    }
}

impl Whom {
    fn url(&self, rest: &str) -> String {
        let query = self.address.reference.as_ref().map(|name| format!("?branch={}", escape(name)));
        self.address.volume_url(&format!("/egress{rest}{}", query.unwrap_or_default()))
    }

    fn list(&self, context: &Context) -> Result<()> {
        let rules: Vec<Rule> = context.client.get(&self.url(""))?;
        let mut table = Table::new(&["FOR", "HOST", "IS"]);
        for rule in &rules {
            table.row([rule.scope.clone(), rule.host.to_string(), word(rule.verdict).into()]);
        }
        context.print(&rules, |out| match rules[..] {
            [] => writeln!(out, "no rules: nothing gets out of {}", self.address),
            _ => write!(out, "{table}"),
        })
    }

    fn log(&self, context: &Context) -> Result<()> {
        let log: Vec<Access> = context.client.get(&self.url("/log"))?;
        let mut table = Table::new(&["LAST", "BRANCH", "HOST", "WAS", ">REQUESTS"]);
        let mut refused = BTreeSet::new();
        for Access { branch, host, allowed, requests, last } in &log {
            let was = if *allowed { "allowed" } else { "refused" };
            table.row(
                [&units::relative(last), branch, host, was, &requests.to_string()]
                    .map(String::from),
            );
            _ = if *allowed { refused.remove(&**host) } else { refused.insert(&**host) };
        }
        context.print(&log, |out| {
            write!(out, "{table}")?;
            if refused.is_empty() {
                return Ok(());
            }
            let hosts = Vec::from_iter(refused).join(" ");
            writeln!(out, "\nif you trust them all: ramet egress allow {} {hosts}", self.address)
        })
    }
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Allow => "allowed",
        Verdict::Safe => "allowed, safe",
        Verdict::Deny => "denied",
    }
}

fn read_list(path: &Path) -> Result<Vec<Pattern>> {
    let input: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    if input.take(MAX_LIST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_LIST_BYTES {
        return Err(Error::misuse("it is larger than 1 MiB").hint("is it the right file?"));
    }
    let hosts = ramet_egress::parse_list(&bytes)?;
    if hosts.is_empty() {
        return Err(Error::misuse("it names no host").hint("write one host or URL a line"));
    }
    Ok(hosts)
}
