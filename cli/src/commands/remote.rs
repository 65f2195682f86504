//! `remote`, `sync`, `takeover` and `host`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use clap::{Args, Subcommand};
use ramet_protocol::address::Address;
use ramet_protocol::address::escape;
use ramet_protocol::remote::RemoteSettings;
use ramet_protocol::remote::{HostView, PublicationView, RemoteView, SyncRequest, TakenOver};
use ramet_protocol::{Result, units};

use super::Context;
use super::credentials::AccessFlags;
use super::key_file::KeyFile;
use crate::output::{self, Table, progress_bar, status_line};

const PROGRESS_PERIOD: Duration = Duration::from_millis(200);
/// A line of `status` names at most this many refs.
const MAX_NAMED_REFS: usize = 5;

#[derive(Args)]
pub struct Remote {
    #[command(subcommand)]
    command: RemoteCommand,
}

#[derive(Subcommand)]
enum RemoteCommand {
    /// Publish every volume to a bucket, and attach the volumes that it holds
    Set(Set),
    /// Describe the remote, and how far each volume is published
    Show,
}

#[derive(Args)]
struct Set {
    /// s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///DIR
    url: String,
    #[command(flatten)]
    access: AccessFlags,
    /// The most that published data may take on the local disk [default: until the disk runs short]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    cache: Option<u64>,
    /// The key of an encrypted remote. For a new remote it is made, if there is none. A lost key is a lost bucket
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Have this key, which is made if there is none, open the remote in place of the old one
    #[arg(long, value_name = "FILE")]
    new_key_file: Option<PathBuf>,
}

impl Set {
    fn run(self, context: &Context) -> Result<RemoteView> {
        let access = self.access.gather(&self.url)?;
        let files = [
            self.key_file.map(KeyFile::open).transpose()?,
            self.new_key_file.map(KeyFile::open).transpose()?,
        ];
        let [key, new_key] =
            files.each_ref().map(|file| file.as_ref().map(|file| file.key.clone()));
        let mut set = context.client.call(
            "PUT",
            "/v1/remote",
            &RemoteSettings { access, cache_bytes: self.cache, key, new_key },
        );
        // After any other failure the bucket may have taken a new key.
        if let Err(error) = &mut set
            && ["bad_key", "bad_request", "credentials", "forbidden"].contains(&&*error.code)
        {
            files.iter().flatten().for_each(KeyFile::withdraw);
            let named = files[0].as_ref().filter(|_| error.code == "bad_key");
            error.message.extend(named.map(|file| {
                format!(
                    " ({}{})",
                    file.path.display(),
                    if file.is_new { " does not exist" } else { "" }
                )
            }));
        } else {
            for file in files.iter().flatten().filter(|file| file.is_new && !context.json) {
                output::note(format!(
                    "made the key {}. Keep a copy elsewhere: a lost key is a lost bucket",
                    file.path.display()
                ));
            }
        }
        set
    }
}

impl Remote {
    pub fn run(self, context: &Context) -> Result<()> {
        let view: RemoteView = match self.command {
            RemoteCommand::Show => context.client.get("/v1/remote")?,
            RemoteCommand::Set(set) => set.run(context)?,
        };
        context.print(&view, |out| describe(out, &view))
    }
}

/// The remote's lines of `status`.
pub fn describe(out: &mut dyn Write, view: &RemoteView) -> io::Result<()> {
    let endpoint = view.endpoint.as_ref().map(|url| format!(" at {url}")).unwrap_or_default();
    let limit = view.cache_bytes.map(|bytes| format!(", cache of {}", units::size(bytes)));
    let (fetched, limit) = (units::size(view.fetched_bytes), limit.unwrap_or_default());
    status_line(
        out,
        "remote",
        &format!(
            "{}{endpoint} ({}host {}, {fetched} fetched{limit})",
            view.url,
            if view.encrypted { "encrypted, " } else { "" },
            view.host
        ),
    )?;
    for volume in &view.volumes {
        status_line(out, "", &summary(volume))?;
        if let Some(problem) = &volume.problem {
            status_line(out, "", &format!("  {problem}"))?;
            problem
                .hint
                .iter()
                .try_for_each(|hint| status_line(out, "", &format!("  hint: {hint}")))?;
        }
        volume
            .notices
            .iter()
            .try_for_each(|notice| status_line(out, "", &format!("  {notice}")))?;
    }
    Ok(())
}

fn summary(volume: &PublicationView) -> String {
    let (named, others) = volume.unpublished.split_at(volume.unpublished.len().min(MAX_NAMED_REFS));
    let mut state = match (named, others.len()) {
        ([], _) => "published".to_owned(),
        (named, 0) => format!("{} not yet published", named.join(", ")),
        (named, more) => format!("{} and {more} more not yet published", named.join(", ")),
    };
    if volume.upload_bytes > 0 {
        state += &format!(
            ", {} of {} sent",
            units::size(volume.sent_bytes),
            units::size(volume.upload_bytes)
        );
    }
    format!("{}: {state}; {} in the bucket", volume.name, units::size(volume.stored_bytes))
}

#[derive(Args)]
pub struct Sync {
    /// Only this volume
    volume: Option<Address>,
}

impl Sync {
    pub fn run(self, context: &Context) -> Result<()> {
        let request = SyncRequest { volume: self.volume.map(|address| address.volume) };
        let (running, ended) = mpsc::channel::<()>();
        let volumes: Vec<PublicationView> = std::thread::scope(|scope| {
            if io::stderr().is_terminal() {
                scope.spawn(move || show_progress(context, &ended));
            }
            let _running = running;
            context.client.post("/v1/sync", &request)
        })?;
        volumes.iter().flat_map(|volume| &volume.notices).for_each(output::warn);
        context.print(&volumes, |out| {
            volumes.iter().try_for_each(|volume| writeln!(out, "{}", summary(volume)))
        })
    }
}

fn show_progress(context: &Context, ended: &mpsc::Receiver<()>) {
    let mut bar = None;
    while ended.recv_timeout(PROGRESS_PERIOD) == Err(RecvTimeoutError::Timeout) {
        let Ok(view) = context.client.without_start().get::<RemoteView>("/v1/remote") else {
            return;
        };
        if let total @ 1.. = view.volumes.iter().map(|volume| volume.upload_bytes).sum() {
            let bar = bar.get_or_insert_with(|| progress_bar(Some(total)));
            bar.set_length(total);
            bar.set_position(view.volumes.iter().map(|volume| volume.sent_bytes).sum());
        }
    }
}

#[derive(Args)]
pub struct Takeover {
    /// If its host does not answer, what that has not published stays there, as a new branch
    #[arg(value_name = "VOLUME/BRANCH")]
    address: Address,
}

impl Takeover {
    pub fn run(self, context: &Context) -> Result<()> {
        self.address.require_ref("takeover")?;
        let taken: TakenOver = context.client.post(&self.address.ref_url("/takeover"), &())?;
        taken.notices.iter().for_each(crate::output::note);
        context.print(&taken, |out| match (&taken.from, &taken.as_of) {
            (Some(host), Some(time)) => {
                writeln!(
                    out,
                    "took {} from host {host}, as published {}",
                    self.address,
                    units::relative(time)
                )
            }
            _ => writeln!(out, "{} already belongs to this host", self.address),
        })
    }
}

#[derive(Args)]
pub struct Host {
    #[command(subcommand)]
    command: HostCommand,
}

#[derive(Subcommand)]
enum HostCommand {
    /// List the hosts that share the remote
    List,
    /// Remove a host that will never come back, and make its refs this host's
    Forget {
        /// As `host list` shows it
        id: String,
    },
}

impl Host {
    pub fn run(self, context: &Context) -> Result<()> {
        if let HostCommand::Forget { id } = self.command {
            let host: HostView = context.client.delete(&format!("/v1/hosts/{}", escape(id)))?;
            let refs = units::count(host.refs, "ref", "refs");
            return context
                .print(&host, |out| writeln!(out, "forgot host {}, and took its {refs}", host.id));
        }
        let hosts: Vec<HostView> = context.client.get("/v1/hosts")?;
        context.print(&hosts, |out| {
            let mut table =
                Table::new(&["HOST", "NAME", ">REFS", "PUBLISHED", ">HOLDS BACK", "ADVERTISED AT"]);
            for host in &hosts {
                table.row([
                    host.id.clone(),
                    format!("{}{}", host.name, if host.this { " (this one)" } else { "" }),
                    host.refs.to_string(),
                    units::relative(&host.last_published),
                    if host.withheld_bytes > 0 {
                        units::size(host.withheld_bytes)
                    } else {
                        String::new()
                    },
                    host.url.clone().unwrap_or_default(),
                ]);
            }
            write!(out, "{table}")
        })
    }
}
