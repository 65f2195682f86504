//! The daemon's listeners on TCP: S3, the API, and metrics.
//!
//! - A port that the user did not choose is kept across restarts for as long as it is free.
//! - Flags that cannot work stop the start and are not saved. Saved settings that no longer work leave that listener
//!   down and the rest of the daemon up, so that a taken port never stands between a user and their files.
//! - Tokens cross a network in the clear only if the user has said so.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{PathBuf, absolute};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use ramet_fs::Workspaces;
use ramet_gateway::door::{Answer, Door, Gate, Tls, public_url};
use ramet_gateway::s3::{Config, Keyring, Server};
use ramet_protocol::status::ListenerView;
use ramet_protocol::{Doing, Error, Result};
use ramet_store::descriptor_share;
use tokio_util::sync::CancellationToken;

use super::inheritance::Inheritance;
use super::peers::Peers;
use super::settings::{Settings, SettingsFile};
use super::sockets::Sockets;

const S3_PORT: u16 = 7263;
const API_PORT: u16 = 7264;
const MAX_API_CONNECTIONS: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(30);

/// The flags of `serve` for its listeners.
#[derive(clap::Args)]
#[group(id = "listener_options")]
pub struct Options {
    /// Serve the API here, to holders of keys; port 0 takes a free one [default: 127.0.0.1:7264, or a free port]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Serve the API on the store's Unix socket alone
    #[arg(long, conflicts_with = "listen")]
    no_listen: bool,
    /// The URL by which clients reach the API, for `env` to give out; '' goes back to the address
    #[arg(long, value_name = "URL")]
    api_url: Option<String>,
    /// Take the requests of the remote's other hosts at this URL, which must lead to the API; '' ends that
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
    /// Give out links to guests' ports as TOKEN.DOMAIN, which must lead to the API; '' goes back to localhost
    #[arg(long, value_name = "DOMAIN")]
    link_domain: Option<String>,
    /// Serve S3 here; port 0 takes a free one [default: 127.0.0.1:7263, or a free port]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    s3: Option<SocketAddr>,
    /// Do not serve S3
    #[arg(long, conflicts_with = "s3")]
    no_s3: bool,
    /// Serve the API and S3 over TLS, with this certificate chain (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve plain HTTP, beyond loopback too
    #[arg(long, conflicts_with = "tls_cert")]
    no_tls: bool,
    /// The S3 endpoint that `env` and `share` give out; '' goes back to the address
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Also take the host BUCKET.DOMAIN to name a bucket; '' for none
    #[arg(long)]
    domain: Option<String>,
    /// Serve Prometheus metrics at http://ADDR/metrics, to anyone who can connect
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
    /// Do not serve metrics over TCP
    #[arg(long, conflicts_with = "metrics")]
    no_metrics: bool,
}

fn parse_address(text: &str) -> Result<SocketAddr> {
    text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()).ok_or_else(|| {
        Error::misuse(format!("{text:?} is not an address to listen on"))
            .hint("write HOST:PORT, as in 127.0.0.1:9000")
    })
}

impl Options {
    fn apply(self, saved: &mut Settings) -> Result<()> {
        let set = |new: Option<String>, old: &mut Option<String>| {
            *old = new.or(old.take()).filter(|text| !text.is_empty())
        };
        let (s3, api) = (&mut saved.s3, &mut saved.api);
        for (port, address, off) in
            [(&mut s3.port, self.s3, self.no_s3), (&mut api.port, self.listen, self.no_listen)]
        {
            (port.off, port.address) =
                (off || (port.off && address.is_none()), address.or(port.address));
        }
        if let Some((certificate, key)) = self.tls_cert.zip(self.tls_key) {
            (s3.tls, api.in_the_clear) = (Some((absolute(certificate)?, absolute(key)?)), false);
        }
        s3.tls.take_if(|_| self.no_tls);
        // Leave to go without TLS holds for the address that it was given with.
        api.in_the_clear = self.no_tls || (api.in_the_clear && self.listen.is_none());
        set(self.public_url, &mut s3.port.public_url);
        set(self.api_url, &mut api.port.public_url);
        set(self.advertise, &mut api.advertised);
        set(self.link_domain, &mut api.link_domain);
        set(self.domain, &mut s3.domain);
        saved.metrics = self.metrics.or(saved.metrics).filter(|_| !self.no_metrics);
        Ok(())
    }
}

/// The names by which clients may reach the API.
pub struct Site {
    names: Vec<String>,
    tls: Option<ramet_gateway::door::Certificate>,
}

impl Site {
    pub fn is_named(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
            || self.tls.as_ref().is_some_and(|tls| tls.is_for(name))
    }
}

/// The listeners, once they have been started.
pub struct Listeners {
    workspaces: Arc<Workspaces>,
    settings: Arc<SettingsFile>,
    peers: Arc<Peers>,
    pub s3: OnceLock<ListenerView>,
    pub api: OnceLock<ListenerView>,
    pub metrics_url: OnceLock<String>,
    s3_server: Mutex<Option<Server>>,
    stopping: CancellationToken,
    pub gate: Arc<Gate>,
    pub sockets: Sockets,
}

impl Listeners {
    pub fn new(
        workspaces: &Arc<Workspaces>,
        settings: &Arc<SettingsFile>,
        peers: &Arc<Peers>,
        left: &mut Inheritance,
    ) -> Self {
        let (s3, api, metrics_url, s3_server, stopping) = Default::default();
        Self {
            workspaces: workspaces.clone(),
            settings: settings.clone(),
            peers: peers.clone(),
            s3,
            api,
            metrics_url,
            s3_server,
            stopping,
            gate: Arc::default(),
            sockets: Sockets::new(left),
        }
    }

    pub async fn start<A: Answer>(
        &self,
        options: Options,
        keyring: Arc<dyn Keyring>,
        api: impl FnOnce(Site) -> A,
        scrapers: impl Answer,
    ) -> Result<()> {
        let (old, asks_for_metrics) = (self.settings.get(), options.metrics.is_some());
        let asks_for_tls = options.tls_cert.is_some() || options.no_tls;
        let (asks_for_s3, asks_for_api) =
            (options.s3.is_some() || asks_for_tls, options.listen.is_some() || asks_for_tls);
        let mut new = old.clone();
        options.apply(&mut new)?;
        let (asks_for_s3, asks_for_api) =
            (asks_for_s3 || new.s3 != old.s3, asks_for_api || new.api != old.api);
        let outcome = |name: &str, was_asked: bool, started: Result<ListenerView>| match started {
            Err(error) if !was_asked => {
                tracing::error!("{name} is down: {error}");
                Ok(ListenerView { problem: Some(error), ..ListenerView::default() })
            }
            started => started,
        };
        if !new.s3.port.off {
            let _ = self.s3.set(outcome("S3", asks_for_s3, self.start_s3(&mut new, keyring))?);
        }
        if new.api.port.off && new.api.advertised.is_some() && asks_for_api {
            return Err(Error::misuse("a daemon that does not listen cannot be advertised")
                .hint("give --listen, or --advertise ''"));
        }
        if !new.api.port.off {
            let _ = self.api.set(outcome(
                "the API on TCP",
                asks_for_api,
                self.start_api(&mut new, api),
            )?);
        }
        if let Some(address) = &mut new.metrics {
            outcome(
                "the listener for metrics",
                asks_for_metrics,
                self.start_metrics(address, scrapers),
            )?;
        }
        match self
            .settings
            .update(|saved| (saved.s3, saved.api, saved.metrics) = (new.s3, new.api, new.metrics))
        {
            Err(error) if asks_for_s3 || asks_for_api || asks_for_metrics => return Err(error),
            // On a full disk the daemon must still start, so that something can be deleted.
            Err(error) => tracing::warn!("the ports may change at the next start: {error}"),
            Ok(()) => {}
        }
        Ok(())
    }

    fn start_s3(&self, saved: &mut Settings, keyring: Arc<dyn Keyring>) -> Result<ListenerView> {
        let tls = certificate(saved)?;
        let (listener, view) =
            saved.s3.port.open(&self.sockets, "S3", "--s3", S3_PORT, tls.is_some())?;
        let config = Config {
            tls: tls.map(|tls| tls.acceptor()),
            domain: saved.s3.domain.clone(),
            gate: self.gate.clone(),
            ..Config::default()
        };
        *self.s3_server.lock() =
            Some(Server::start(listener, self.workspaces.clone(), keyring, config)?);
        Ok(view)
    }

    fn start_api<A: Answer>(
        &self,
        saved: &mut Settings,
        api: impl FnOnce(Site) -> A,
    ) -> Result<ListenerView> {
        let tls = certificate(saved)?;
        if let Some(address) =
            saved.api.port.address.filter(|address| is_exposed(*address, tls.is_some()))
            && !saved.api.in_the_clear
        {
            return Err(Error::new(
                "bad_setting",
                format!("on {address} without TLS, the network could read every token"),
            )
            .hint("give --tls-cert and --tls-key; or --no-tls, on a network that you trust"));
        }
        let (listener, view) =
            saved.api.port.open(&self.sockets, "the API", "--listen", API_PORT, tls.is_some())?;
        if let Some(url) = &saved.api.advertised {
            let url = public_url(listener.local_addr()?, tls.is_some(), Some(url))?;
            if url.starts_with("https:") != tls.is_some() {
                return Err(Error::new("bad_setting", format!("{url} cannot lead to the API, which is served {} TLS", if tls.is_some() { "with" } else { "without" }))
                    .hint("hosts know each other by the daemon's own certificate: write https:// with --tls-cert, and else http://"));
            }
            self.peers.advertise(url, tls.as_ref().map(|tls| tls.der()));
        }
        let public = view
            .url
            .as_ref()
            .and_then(|url| Some(url.parse::<http::Uri>().ok()?.host()?.to_owned()));
        let own = rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase();
        let names = ["localhost".to_owned(), own].into_iter().chain(public).collect();
        let (connections, acceptor) =
            (descriptor_share(16, MAX_API_CONNECTIONS), tls.as_ref().map(|tls| tls.acceptor()));
        let door = Door {
            connections,
            patience: PATIENCE,
            half_close: false,
            tls: acceptor,
            gate: self.gate.clone(),
        };
        tokio::spawn(door.serve(
            listener,
            api(Site { names, tls }),
            self.stopping.clone().cancelled_owned(),
        ));
        Ok(view)
    }

    fn start_metrics(
        &self,
        address: &mut SocketAddr,
        scrapers: impl Answer,
    ) -> Result<ListenerView> {
        let bound = self.sockets.listen(*address).doing(format_args!("serve metrics on {address}"));
        let listener = bound.map_err(|error| error.hint("choose a free port"))?;
        *address = listener.local_addr()?;
        let door = Door {
            connections: 16,
            patience: PATIENCE,
            half_close: false,
            tls: None,
            gate: self.gate.clone(),
        };
        tokio::spawn(door.serve(listener, scrapers, self.stopping.clone().cancelled_owned()));
        let _ = self.metrics_url.set(format!("http://{address}/metrics"));
        Ok(ListenerView::default())
    }

    /// The S3 endpoint for clients, or why there is none.
    pub fn s3_url(&self) -> Result<String> {
        url_of(self.s3.get(), "s3_down", "S3", "--s3")
    }

    pub fn api_url(&self) -> Result<String> {
        url_of(self.api.get(), "api_down", "the API on TCP", "--listen")
    }

    pub async fn stop(&self) {
        self.sockets.bequeath();
        self.stopping.cancel();
        let server = self.s3_server.lock().take();
        if let Some(server) = server {
            server.stop().await;
        }
    }
}

impl super::settings::Port {
    /// Listens where it did last time, if the user has chosen no port and that one is free.
    fn open(
        &mut self,
        sockets: &Sockets,
        name: &str,
        flag: &str,
        usual: u16,
        has_tls: bool,
    ) -> Result<(tokio::net::TcpListener, ListenerView)> {
        let asked = self.address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        let preferred = self
            .last_port
            .or(self.address.is_none().then_some(usual))
            .filter(|_| asked.port() == 0);
        let kept = preferred.and_then(|port| {
            sockets
                .listen((asked.ip(), port).into())
                .inspect_err(|_| tracing::warn!("port {port} is taken: {name} moves to a free one"))
                .ok()
        });
        let listener = kept.map_or_else(|| sockets.listen(asked), Ok).map_err(|error| {
            Error::new("cannot_listen", format!("cannot listen on {asked}: {error}"))
                .hint(format!("choose another address with `ramet serve {flag} ADDR`"))
        })?;
        let address = listener.local_addr()?;
        self.last_port = Some(address.port());
        let warning = is_exposed(address, has_tls).then(|| {
            format!(
                "{name} listens on {} without TLS, so the network can read all that passes",
                address.ip()
            )
        });
        warning.iter().for_each(|warning| tracing::warn!("{warning}"));
        let url = Some(public_url(address, has_tls, self.public_url.as_deref())?);
        Ok((
            listener,
            ListenerView { url, address: Some(address.to_string()), problem: None, warning },
        ))
    }
}

fn is_exposed(address: SocketAddr, has_tls: bool) -> bool {
    !has_tls && !address.ip().to_canonical().is_loopback()
}

pub(super) fn certificate(saved: &Settings) -> Result<Option<ramet_gateway::door::Certificate>> {
    Ok(saved
        .s3
        .tls
        .clone()
        .map(|(certificate, key)| Tls { certificate, key }.load())
        .transpose()?)
}

fn url_of(view: Option<&ListenerView>, code: &str, name: &str, flag: &str) -> Result<String> {
    view.and_then(|view| view.url.clone()).ok_or_else(|| {
        let why = view
            .and_then(|view| view.problem.as_ref())
            .map_or("it was turned off", |problem| &problem.message);
        Error::new(code, format!("{name} is not being served: {why}"))
            .hint(format!("run `ramet stop`, then `ramet serve --detach {flag} 127.0.0.1:0`"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_http_beyond_loopback_is_exposed() {
        let cases = [
            ("0.0.0.0:1", false),
            ("[::]:1", false),
            ("127.0.0.1:1", false),
            ("[::1]:1", false),
            ("0.0.0.0:1", true),
        ];
        let exposed = cases.map(|(address, has_tls)| is_exposed(address.parse().unwrap(), has_tls));
        assert_eq!(exposed, [true, true, false, false, false]);
    }
}
