//! The S3 gateway, as the daemon runs it.
//!
//! - A port that the user did not choose is kept across restarts for as long as it is free.
//! - Flags that cannot work stop the start and are not saved. Saved settings that no longer work leave the gateway
//!   down and the rest of the daemon up, so that a taken port never stands between a user and their files.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{PathBuf, absolute};
use std::sync::Arc;

use parking_lot::Mutex;
use ramet_egress::Egress;
use ramet_fs::Workspaces;
use ramet_gateway::Keys;
use ramet_gateway::s3::{Config, Server, Tls};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::settings::SettingsFile;
use crate::error::{Error, Result};

const DEFAULT_PORT: u16 = 7263;

/// The S3 flags of `serve`.
#[derive(clap::Args, Default, PartialEq)]
#[group(id = "s3_options")]
pub struct Options {
    /// Serve S3 here; port 0 takes a free one [default: 127.0.0.1:7263, or a free port]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    s3: Option<SocketAddr>,
    /// Do not serve S3
    #[arg(long, conflicts_with = "s3")]
    no_s3: bool,
    /// Serve S3 over TLS, with this certificate chain (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Go back to plain HTTP
    #[arg(long, conflicts_with = "tls_cert")]
    no_tls: bool,
    /// The S3 endpoint that `env` and `share` give out; '' goes back to the address
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Also take the host BUCKET.DOMAIN to name a bucket; '' for none
    #[arg(long)]
    domain: Option<String>,
}

pub fn parse_address(text: &str) -> Result<SocketAddr> {
    text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()).ok_or_else(|| {
        Error::misuse(format!("{text:?} is not an address to listen on"))
            .hint("write HOST:PORT, as in 127.0.0.1:9000")
    })
}

/// What the flags have set so far.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Saved {
    off: bool,
    address: Option<SocketAddr>,
    last_port: Option<u16>,
    /// The certificate and its key.
    tls: Option<(PathBuf, PathBuf)>,
    public_url: Option<String>,
    domain: Option<String>,
}

impl Saved {
    fn apply(&mut self, options: Options) -> Result<()> {
        self.off = options.no_s3 || self.off && options.s3.is_none();
        self.address = options.s3.or(self.address);
        if let Some((certificate, key)) = options.tls_cert.zip(options.tls_key) {
            self.tls = Some((absolute(certificate)?, absolute(key)?));
        }
        self.tls.take_if(|_| options.no_tls);
        self.public_url =
            options.public_url.or(self.public_url.take()).filter(|url| !url.is_empty());
        self.domain = options.domain.or(self.domain.take()).filter(|domain| !domain.is_empty());
        Ok(())
    }

    async fn start(
        &self,
        workspaces: &Arc<Workspaces>,
        keys: &Arc<Keys>,
        egress: &Arc<Egress>,
    ) -> Result<Server> {
        let asked = self.address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        let start = |port| {
            let egress = egress.clone();
            let config = Config {
                address: SocketAddr::new(asked.ip(), port),
                tls: self.tls.clone().map(|(certificate, key)| Tls { certificate, key }),
                public_url: self.public_url.clone(),
                domain: self.domain.clone(),
                after_fork: Arc::new(move |volume| {
                    let inherited = egress.rules.inherit(volume);
                    inherited
                        .map_err(|error| format!("The branch has no egress rules yet: {error}"))
                }),
                ..Config::default()
            };
            Server::start(workspaces.clone(), keys.clone(), config)
        };
        let preferred = self.last_port.or(self.address.is_none().then_some(DEFAULT_PORT));
        if let Some(port) = preferred.filter(|_| asked.port() == 0) {
            match start(port).await {
                Err(ramet_gateway::Error::Listen(..)) => {
                    tracing::warn!("port {port} is taken: S3 moves to a free one")
                }
                started => return Ok(started?),
            }
        }
        Ok(start(asked.port()).await?)
    }
}

/// The state of the S3 gateway.
#[derive(Clone, Default, Deserialize, Serialize, ToSchema)]
#[schema(as = S3)]
pub struct View {
    /// The endpoint for clients; null if the gateway is off or down.
    pub url: Option<String>,
    /// Where it listens.
    pub address: Option<String>,
    /// Why it is down.
    pub problem: Option<Error>,
    /// What is unsafe about its settings.
    pub warning: Option<String>,
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.url, &self.problem, &self.warning) {
            (Some(url), _, Some(warning)) => write!(f, "{url} (warning: {warning})"),
            (Some(url), _, None) => f.write_str(url),
            (None, Some(problem), _) => write!(f, "down: {problem}"),
            (None, None, _) => f.write_str("off"),
        }
    }
}

/// The gateway and its keys.
pub struct S3 {
    pub keys: Arc<Keys>,
    pub view: View,
    server: Mutex<Option<Server>>,
}

impl S3 {
    pub async fn start(
        workspaces: &Arc<Workspaces>,
        keys: Arc<Keys>,
        egress: &Arc<Egress>,
        settings: &SettingsFile,
        options: Options,
    ) -> Result<Self> {
        let (mut saved, has_flags) = (settings.get().s3, options != Options::default());
        saved.apply(options)?;
        let (mut view, mut running) = (View::default(), None);
        if !saved.off {
            match saved.start(workspaces, &keys, egress).await {
                Ok(server) => {
                    saved.last_port = Some(server.address().port());
                    (view.url, view.address) =
                        (Some(server.url()), Some(server.address().to_string()));
                    view.warning = server.warning();
                    running = Some(server);
                }
                Err(error) if has_flags => return Err(error),
                Err(error) => {
                    tracing::error!("S3 is down: {error}");
                    view.problem = Some(error);
                }
            }
        }
        match settings.update(|settings| settings.s3 = saved) {
            Err(error) if has_flags => return Err(error),
            // On a full disk the daemon must still start, so that something can be deleted.
            Err(error) => tracing::warn!("the S3 port may change at the next start: {error}"),
            Ok(()) => {}
        }
        Ok(Self { keys, view, server: Mutex::new(running) })
    }

    /// The endpoint for clients, or why there is none.
    pub fn url(&self) -> Result<String> {
        self.view.url.clone().ok_or_else(|| {
            let why =
                self.view.problem.as_ref().map_or("it was turned off", |problem| &problem.message);
            Error::new("s3_down", format!("S3 is not being served: {why}"))
                .hint("run `ramet stop`, then `ramet serve --detach --s3 127.0.0.1:0`")
        })
    }

    pub async fn stop(&self) {
        let server = self.server.lock().take();
        if let Some(server) = server {
            server.stop().await;
        }
    }
}
