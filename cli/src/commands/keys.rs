//! `key`, `env` and `share`.

use std::time::Duration;

use clap::{Args, Subcommand};

use super::Context;
use crate::api::keys::{Credentials, KeyRequest, KeyView, Link, ShareRequest};
use crate::client::escape;
use crate::error::Result;
use crate::output::{Table, printable};
use crate::units;

/// What a new key may do.
#[derive(Args)]
struct Limits {
    /// Hold the key to all refs of a volume, to one ref, or to a path in one
    #[arg(long, value_name = "VOLUME[/REF[/PREFIX]]")]
    scope: Option<String>,
    /// Let the key change nothing
    #[arg(long)]
    read_only: bool,
    /// Let the key also read machines' root disks, as the buckets VOLUME--REF--root
    #[arg(long)]
    root_disk: bool,
    /// End the key after this long: 30m, 1h, 7d
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    expires: Option<Duration>,
}

impl Limits {
    fn request(self) -> KeyRequest {
        let expires_seconds = self.expires.map(|lifetime| lifetime.as_secs());
        KeyRequest {
            scope: self.scope,
            read_only: self.read_only,
            root_disk: self.root_disk,
            expires_seconds,
        }
    }
}

#[derive(Args)]
pub struct Key {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Make a key, and print its secret this once
    Create(Limits),
    /// List the keys, without their secrets
    List,
    /// End a key and every URL that it signed; the owner key is replaced by a new one
    Revoke {
        /// As `ramet key list` shows it
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        id: String,
    },
}

impl Key {
    pub fn run(self, context: &Context) -> Result<()> {
        match self.action {
            Action::Create(limits) => {
                let made: Credentials = context.client.post("/v1/keys", &limits.request())?;
                let [id, scope, access, _, expires] = describe(&made.key);
                let rows = [("id", &id), ("secret", &made.secret), ("endpoint", &made.endpoint)];
                let rows = rows.into_iter().chain([
                    ("scope", &scope),
                    ("access", &access),
                    ("expires", &expires),
                ]);
                context.print(&made, |out| {
                    rows.into_iter().try_for_each(|(label, text)| {
                        writeln!(out, "{label:<10}{}", printable(text))
                    })
                })
            }
            Action::List => {
                let keys: Vec<KeyView> = context.client.get("/v1/keys")?;
                let mut table = Table::new(&["ID", "SCOPE", "ACCESS", "CREATED", "EXPIRES"]);
                keys.iter().for_each(|key| table.row(describe(key)));
                context.print(&keys, |out| write!(out, "{table}"))
            }
            Action::Revoke { id } => {
                let key: KeyView = context.client.delete(&format!("/v1/keys/{}", escape(&id)))?;
                let next = if key.owner { "; `ramet env` prints the new owner key" } else { "" };
                context.print(&key, |out| writeln!(out, "revoked {}{next}", key.id))
            }
        }
    }
}

fn describe(key: &KeyView) -> [String; 5] {
    let access = match (key.owner, key.read_only) {
        (true, _) => "owner",
        (false, true) => "read-only",
        (false, false) => "read-write",
    };
    let disks = if key.root_disk { ", with root disks" } else { "" };
    let scope = format!("{}{disks}", key.scope.as_deref().unwrap_or("the whole store"));
    let expires = key.expires.as_deref().map_or_else(|| "never".to_owned(), units::relative);
    [key.id.clone(), scope, access.to_owned(), units::relative(&key.created), expires]
}

#[derive(Args)]
pub struct Env {
    #[command(flatten)]
    limits: Limits,
}

impl Env {
    pub fn run(self, context: &Context) -> Result<()> {
        let request = self.limits.request();
        let given: Credentials = match request == KeyRequest::default() {
            true => context.client.get("/v1/owner-key")?,
            false => context.client.post("/v1/keys", &request)?,
        };
        let variables = [
            ("ACCESS_KEY_ID", &given.key.id),
            ("SECRET_ACCESS_KEY", &given.secret),
            ("REGION", &given.region),
            ("DEFAULT_REGION", &given.region),
            ("ENDPOINT_URL", &given.endpoint),
        ];
        context.print(&given, |out| {
            variables
                .iter()
                .try_for_each(|(name, value)| writeln!(out, "export AWS_{name}={}", quote(value)))
        })
    }
}

/// Quotes `value` for a shell, if it needs that.
fn quote(value: &str) -> String {
    let is_plain =
        value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte));
    if is_plain { value.to_owned() } else { format!("'{}'", value.replace('\'', r"'\''")) }
}

#[derive(Args)]
pub struct Share {
    /// The file; in a checkpoint, its bytes can never change
    #[arg(value_name = "VOLUME/REF/PATH")]
    address: String,
    /// End the link after this long, at most 7d [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    expires: Option<Duration>,
}

impl Share {
    pub fn run(self, context: &Context) -> Result<()> {
        let expires_seconds = self.expires.map(|lifetime| lifetime.as_secs());
        let link: Link = context
            .client
            .post("/v1/links", &ShareRequest { address: self.address, expires_seconds })?;
        context.print(&link, |out| writeln!(out, "{}", link.url))
    }
}
