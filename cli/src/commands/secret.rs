//! `secret set`, `list` and `delete`.

use std::io::{self, IsTerminal, Read};

use clap::{Args, Subcommand};
use ramet_egress::{Pattern, Placement};
use ramet_protocol::address::escape;
use ramet_protocol::secrets::{SecretRequest, SecretView};
use ramet_protocol::{Doing, Result};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

use super::Context;
use super::egress::parse_host;
use crate::output::Table;

/// More than the longest value, which the daemon then refuses by name.
const MAX_INPUT_BYTES: u64 = 64 << 10;

#[derive(Args)]
pub struct Secret {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Store or replace a secret, whose value is read from standard input
    Set(Set),
    /// List the secrets, without their values
    List,
    /// Forget a secret
    Delete {
        /// The secret's name
        name: String,
    },
}

#[derive(Args)]
struct Set {
    /// A name for the secret, not its value
    name: String,
    /// A host that gets it, over HTTPS alone and once `egress allow` admits it; may be repeated
    #[arg(long, value_name = "HOST[:PORT]", value_parser = parse_host, required = true)]
    host: Vec<Pattern>,
    /// Send it as `Authorization: Bearer VALUE`, which is the default
    #[arg(long, group = "placement")]
    bearer: bool,
    /// Send it as this user's password
    #[arg(long, value_name = "USER", group = "placement")]
    basic: Option<String>,
    /// Send it as the value of this header
    #[arg(long, value_name = "NAME", group = "placement")]
    header: Option<String>,
    /// The volume whose guests use it [default: that of the secret it replaces, or the store's only one]
    #[arg(long, value_name = "VOLUME")]
    scope: Option<String>,
    /// Let the guests of every volume use it, now and later
    #[arg(long, conflicts_with = "scope")]
    all_volumes: bool,
}

impl Secret {
    pub fn run(self, context: &Context) -> Result<()> {
        let url = |name: &str| format!("/v1/secrets/{}", escape(name));
        match self.action {
            Action::Set(Set { name, host, basic, header, scope, all_volumes, .. }) => {
                let placement = basic.map(Placement::Basic).or(header.map(Placement::Header));
                let placement = placement.unwrap_or_default();
                let value = read_value().doing("read the value")?;
                let request = SecretRequest { value, hosts: host, placement, scope, all_volumes };
                let secret: SecretView = context.client.call("PUT", &url(&name), &request)?;
                context.print(&secret, |out| write!(out, "{}", table([&secret])))
            }
            Action::List => {
                let secrets: Vec<SecretView> = context.client.get("/v1/secrets")?;
                context.print(&secrets, |out| write!(out, "{}", table(&secrets)))
            }
            Action::Delete { name } => {
                let secret: SecretView = context.client.delete(&url(&name))?;
                context.print(&secret, |out| writeln!(out, "deleted secret {name}"))
            }
        }
    }
}

fn table<'a>(secrets: impl IntoIterator<Item = &'a SecretView>) -> Table {
    let mut table = Table::new(&["NAME", "HOSTS", "SENT AS", "FOR"]);
    for SecretView { name, hosts, placement, scope } in secrets {
        let sent_as = match placement {
            Placement::Bearer => "bearer token".into(),
            Placement::Basic(user) => format!("password of {user}"),
            Placement::Header(name) => format!("header {name}"),
        };
        let scope = scope.as_deref().unwrap_or("every volume");
        table.row([name.clone(), hosts.join(" "), sent_as, scope.into()]);
    }
    table
}

/// All of standard input or, on a terminal, one line that is not shown.
fn read_value() -> io::Result<String> {
    let (input, mut value) = (io::stdin(), String::new());
    if !input.is_terminal() {
        return input.take(MAX_INPUT_BYTES).read_to_string(&mut value).map(|_| value);
    }
    let shown = tcgetattr(&input)?;
    let mut hidden = shown.clone();
    hidden.local_modes = (hidden.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    tcsetattr(&input, OptionalActions::Now, &hidden)?;
    eprint!("Value: ");
    let read = input.read_line(&mut value);
    tcsetattr(&input, OptionalActions::Now, &shown)?;
    read.map(|_| value)
}
