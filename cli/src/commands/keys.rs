//! `key`, `env` and `share`.

use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use ramet_protocol::address::escape;
use ramet_protocol::keys::{Credentials, KeyRequest, KeyView, Link, Right, ShareRequest};
use ramet_protocol::{Error, Result, units};

use super::Context;
use crate::output::{self, Table, printable};

/// What a new key may do.
#[derive(Args)]
pub struct Limits {
    /// Hold the key to all refs of a volume, to one ref, or to a path in one
    #[arg(long, value_name = "VOLUME[/REF[/PREFIX]]")]
    scope: Option<String>,
    /// What the key may do [default: read, write and, unless its scope is within one ref, fork]
    #[arg(long, value_name = "RIGHT,…", value_delimiter = ',')]
    can: Option<Vec<Right>>,
    /// A name for people, which `audit` and `log` show
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Let the key change nothing
    #[arg(long, conflicts_with = "can")]
    read_only: bool,
    /// Let the key also read machines' root disks, as the buckets VOLUME--REF--root
    #[arg(long)]
    root_disk: bool,
    /// End the key after this long: 30m, 1h, 7d
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    expires: Option<Duration>,
}

impl Limits {
    pub fn request(self) -> KeyRequest {
        let expires_seconds = self.expires.map(|lifetime| lifetime.as_secs());
        KeyRequest {
            scope: self.scope,
            can: self.can,
            label: self.label.unwrap_or_default(),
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
    /// End a key, its open streams, and the keys and links that it made; the owner key is replaced by a new one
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
                warn_of_forks(context, &made.key);
                let [id, scope, can, _, expires, _, label] = describe(&made.key);
                let [token, url] =
                    [&made.token, &made.url].map(|text| text.clone().unwrap_or_default());
                let names = [
                    "id", "label", "scope", "can", "expires", "token", "api", "secret", "endpoint",
                ];
                let texts = [
                    &id,
                    &label,
                    &scope,
                    &can,
                    &expires,
                    &token,
                    &url,
                    &made.secret,
                    &made.endpoint,
                ];
                let rows = names.into_iter().zip(texts).filter(|(_, text)| !text.is_empty());
                context.print(&made, |out| {
                    rows.into_iter().try_for_each(|(label, text)| {
                        writeln!(out, "{label:<10}{}", printable(text))
                    })
                })
            }
            Action::List => {
                let keys: Vec<KeyView> = context.client.get("/v1/keys")?;
                let mut table =
                    Table::new(&["ID", "SCOPE", "CAN", "CREATED", "EXPIRES", "USED", "LABEL"]);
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

/// A right that looks harmless gives the use of secrets, so whoever grants it is told.
fn warn_of_forks(context: &Context, key: &KeyView) {
    if key.can.contains(&Right::Fork) && !context.json {
        output::note(
            "the key can run machines in its own forks, whose guests use the volume's egress rules and secrets",
        );
    }
}

fn describe(key: &KeyView) -> [String; 7] {
    let rights = Vec::from_iter(key.can.iter().map(Right::to_string)).join(",");
    let can = format!("{rights}{}", if key.s3_only { ", on S3 only" } else { "" });
    let disks = if key.root_disk { ", with root disks" } else { "" };
    let scope = format!("{}{disks}", key.scope.as_deref().unwrap_or("the whole store"));
    let when =
        |time: &Option<String>| time.as_deref().map_or_else(|| "never".to_owned(), units::relative);
    let label = if key.owner { "the owner key" } else { &key.label }.to_owned();
    [
        key.id.clone(),
        scope,
        can,
        units::relative(&key.created),
        when(&key.expires),
        when(&key.last_used),
        label,
    ]
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Clients {
    /// The AWS_ variables. With no other flag, of the owner key
    S3,
    /// RAMET_URL and RAMET_TOKEN. With no flag that limits it, of a new key with every right
    Api,
    /// The E2B_ variables, of a new key that by default can read, fork and exec
    E2b,
}

#[derive(Args)]
pub struct Env {
    /// The clients to point here
    #[arg(long = "for", value_name = "CLIENTS", default_value = "s3")]
    clients: Clients,
    #[command(flatten)]
    limits: Limits,
}

impl Env {
    pub fn run(self, context: &Context) -> Result<()> {
        let mut request = self.limits.request();
        if self.clients == Clients::Api && request.scope.is_none() && !request.read_only {
            request.can.get_or_insert_with(|| Right::value_variants().into());
        }
        if self.clients == Clients::E2b && !request.read_only {
            request.can.get_or_insert(vec![Right::Read, Right::Fork, Right::Exec]);
        }
        let given: Credentials = match request == KeyRequest::default() {
            true => context.client.get("/v1/owner-key")?,
            false => context.client.post("/v1/keys", &request)?,
        };
        // The SDKs know a key by its first word, and turn to the domain for whatever has no URL.
        let (e2b_key, domain) = (
            given.token.as_ref().map(|token| token.replacen("ramet_", "e2b_", 1)),
            "localhost".to_owned(),
        );
        let variables = match (self.clients, given.url.as_ref().zip(given.token.as_ref())) {
            (Clients::Api, Some((url, token))) => vec![("RAMET_URL", url), ("RAMET_TOKEN", token)],
            (Clients::E2b, Some((url, token))) => vec![
                ("E2B_API_KEY", e2b_key.as_ref().unwrap_or(token)),
                ("E2B_API_URL", url),
                ("E2B_SANDBOX_URL", url),
                ("E2B_VOLUME_API_URL", url),
                ("E2B_DOMAIN", &domain),
            ],
            (Clients::S3, _) if !given.endpoint.is_empty() => vec![
                ("AWS_ACCESS_KEY_ID", &given.key.id),
                ("AWS_SECRET_ACCESS_KEY", &given.secret),
                ("AWS_REGION", &given.region),
                ("AWS_DEFAULT_REGION", &given.region),
                ("AWS_ENDPOINT_URL", &given.endpoint),
            ],
            (clients, _) => {
                context.client.delete::<KeyView>(&format!("/v1/keys/{}", given.key.id))?;
                let (code, name, flag) = match clients {
                    Clients::S3 => ("s3_down", "S3", "--s3"),
                    Clients::Api | Clients::E2b => ("api_down", "the API on TCP", "--listen"),
                };
                return Err(Error::new(code, format!("{name} is not being served"))
                    .hint(format!("`ramet status` says why; after `ramet stop`, `ramet serve --detach {flag} 127.0.0.1:0` serves it")));
            }
        };
        context.print(&given, |out| {
            variables
                .iter()
                .try_for_each(|(name, value)| writeln!(out, "export {name}={}", quote(value)))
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
