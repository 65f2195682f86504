//! `ledger list` and `ledger ack`, and the warning that other commands give of unseen effects.

use clap::{Args, Subcommand};
use ramet_egress::{Effect, Pattern};
use ramet_protocol::address::Address;
use ramet_protocol::address::escape;
use ramet_protocol::ledger::{AckRequest, EffectView};
use ramet_protocol::{Result, units};

use super::Context;
use super::egress::parse_host;
use crate::output::{self, Table};

/// A warning names at most this many effects.
const WARNED_OF: usize = 10;

#[derive(Args)]
pub struct Ledger {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List a volume's effects, and whether a branch has seen each
    List {
        /// A volume, or one of its refs
        #[arg(value_name = "VOLUME[/BRANCH]")]
        address: Address,
        /// Only those that the branch has not seen
        #[arg(long)]
        unseen: bool,
    },
    /// Count a branch's unseen effects as seen, which lets its own through again
    Ack {
        /// The branch; the guest is not told, so it may now repeat them
        #[arg(value_name = "VOLUME/BRANCH")]
        branch: Address,
        /// Only the effects on this host or *.DOMAIN
        #[arg(long, value_parser = parse_host)]
        host: Option<Pattern>,
    },
}

impl Ledger {
    pub fn run(self, context: &Context) -> Result<()> {
        match self.action {
            Action::List { address, unseen } => {
                let views = fetch(context, &address, unseen)?;
                let rows = views.iter().map(|view| (&view.effect, view.seen));
                context.print(&views, |out| write!(out, "{}", table(rows)))
            }
            Action::Ack { branch, host } => {
                branch.require_ref("ledger ack")?;
                let effects: Vec<Effect> =
                    context.client.post(&branch.ref_url("/ledger/ack"), &AckRequest { host })?;
                context.print(&effects, |out| match effects[..] {
                    [] => writeln!(out, "{branch} has nothing to acknowledge"),
                    _ => {
                        write!(out, "{}", table(effects.iter().map(|effect| (effect, Some(true)))))
                    }
                })
            }
        }
    }
}

/// Tells the user what has been done that `branch` does not know of. Its command has succeeded either way.
pub fn warn_of_unseen(context: &Context, branch: &Address) {
    let unseen = match fetch(context, branch, true) {
        Ok(unseen) if unseen.is_empty() => return,
        Ok(unseen) => unseen,
        Err(error) => return output::warn(format_args!("cannot read the ledger: {error}")),
    };
    let branch = branch.label();
    let earlier = unseen.len().saturating_sub(WARNED_OF);
    for EffectView { effect, .. } in &unseen[earlier..] {
        output::warn(format_args!("{branch} has not seen {effect}"));
    }
    if earlier > 0 {
        output::warn(format_args!("nor {earlier} more: `ramet ledger list {branch} --unseen`"));
    }
    output::warn(format_args!("its own effects there get 409 until `ramet ledger ack {branch}`"));
}

fn fetch(context: &Context, address: &Address, unseen: bool) -> Result<Vec<EffectView>> {
    let query = match unseen || address.reference.is_some() {
        true => format!("?ref={}&unseen={unseen}", escape(address.name())),
        false => String::new(),
    };
    context.client.get(&address.volume_url(&format!("/ledger{query}")))
}

fn table<'a>(effects: impl Iterator<Item = (&'a Effect, Option<bool>)>) -> Table {
    let mut table = Table::new(&["WHEN", "BY", "EFFECT", "RESULT", "SEEN"]);
    for (effect, seen) in effects {
        let (when, what) = (units::relative(&effect.time), effect.action.to_string());
        let seen = seen.map_or("", |seen| if seen { "yes" } else { "no" });
        table.row([when, effect.branch.clone(), what, effect.result(), seen.into()]);
    }
    table
}
