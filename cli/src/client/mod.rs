//! The commands' side of the API: on the store's socket, or over the network with a key.

pub mod job;
mod launch;
mod network;
mod wire;

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use http::header::{AUTHORIZATION, HOST};
use ramet_protocol::store_dir::StoreDir;
use ramet_protocol::{Doing, Error, Failure, OTHER_VERSION_HINT, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::launch::{READY_FLAG, report_ready, spawn_apart, spawn_daemon};
use self::network::Endpoint;
use self::wire::{Body, Chunks, Connection, Response};

/// Calls one daemon, on a new connection each time.
#[derive(Clone)]
pub enum Client {
    /// That of a store on this machine, as its owner.
    Local { store: StoreDir, starts_daemon: bool },
    /// It never starts a daemon.
    Network(Endpoint),
}

impl Client {
    /// `--store` wins over `RAMET_URL`, and that over `RAMET_STORE`.
    pub fn choose(store: Option<&Path>) -> Result<Self> {
        if store.is_none()
            && let Some(endpoint) = Endpoint::from_environment()?
        {
            return Ok(Self::Network(endpoint));
        }
        let variable = std::env::var_os("RAMET_STORE");
        let store = StoreDir::locate(store.or(variable.as_deref().map(Path::new)))?;
        Ok(Self::Local { store, starts_daemon: true })
    }

    /// A client that fails with `no_daemon` when none runs.
    pub fn without_start(&self) -> Self {
        match self {
            Self::Local { store, .. } => Self::Local { store: store.clone(), starts_daemon: false },
            network => network.clone(),
        }
    }

    /// The store, for a command that works only on its host.
    pub fn store(&self) -> Result<&StoreDir> {
        match self {
            Self::Local { store, .. } => Ok(store),
            Self::Network(_) => Err(Error::misuse(
                "this command works only on the daemon's host, and RAMET_URL is set",
            )
            .hint("run it there, with --store or without RAMET_URL and RAMET_TOKEN")),
        }
    }

    /// Where the daemon says what went wrong.
    pub fn log(&self) -> String {
        self.store()
            .map_or("the daemon's log".to_owned(), |store| store.log().display().to_string())
    }

    pub fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T> {
        self.decode(self.send("GET", url, b"")?)
    }

    pub fn delete<T: DeserializeOwned>(&self, url: &str) -> Result<T> {
        self.decode(self.send("DELETE", url, b"")?)
    }

    pub fn post<T: DeserializeOwned>(&self, url: &str, body: &impl Serialize) -> Result<T> {
        self.call("POST", url, body)
    }

    /// Sends JSON with any method, and returns the JSON that comes back.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        url: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let body = serde_json::to_vec(body).map_err(Error::misuse)?;
        self.decode(self.send(method, url, &body)?)
    }

    /// Returns a successful response, whose body is a stream. One that breaks off is an error to its reader.
    pub fn send(&self, method: &str, url: &str, body: &[u8]) -> Result<Response> {
        self.exchange(self.connect()?, method, url, wire::whole(body))
    }

    /// Streams what `produce` writes as the request's body. If it fails, the daemon sees a broken stream.
    pub fn upload<T: DeserializeOwned>(
        &self,
        method: &str,
        url: &str,
        produce: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<T> {
        let (connection, (mut chunks, body)) = (self.connect()?, Chunks::new());
        let answer = std::thread::scope(|scope| {
            let answer = std::thread::Builder::new()
                .spawn_scoped(scope, || self.read(self.exchange(connection, method, url, body)?))?;
            let sent = produce(&mut chunks).and_then(|()| Ok(chunks.finish()?));
            // A daemon that hangs up early has said why in its response.
            let sent = if chunks.was_cut_off() { Ok(()) } else { sent };
            drop(chunks);
            sent.and(answer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        parse(&answer)
    }

    /// Posts what `produce` writes, on a thread of its own, while the caller reads the response.
    pub fn converse(
        &self,
        url: &str,
        produce: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) -> Result<Response> {
        let (connection, (mut chunks, body)) = (self.connect()?, Chunks::new());
        std::thread::Builder::new()
            .spawn(move || produce(&mut chunks).and_then(|()| chunks.finish()))?;
        self.exchange(connection, "POST", url, body)
    }

    /// A connection to the store's socket.
    pub fn socket(&self) -> Result<UnixStream> {
        let store = self.store()?;
        match launch::connect(store)? {
            Some(stream) => Ok(stream),
            None if matches!(self, Self::Local { starts_daemon: true, .. }) => {
                launch::start_and_connect(store)
            }
            None => Err(Error::new(
                "no_daemon",
                format!("no daemon runs on {}", store.path().display()),
            )
            .hint("start one with `ramet serve --detach`")),
        }
    }

    fn connect(&self) -> Result<Connection> {
        if let Self::Network(endpoint) = self {
            return endpoint.connect();
        }
        let stream = self.socket()?;
        Ok(Connection::open(async {
            stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream))
        })?)
    }

    fn exchange(
        &self,
        connection: Connection,
        method: &str,
        url: &str,
        body: Body,
    ) -> Result<Response> {
        let request = http::Request::builder().method(method).uri(url);
        let request = match self {
            Self::Local { .. } => request.header(HOST, "ramet"),
            Self::Network(Endpoint { url, bearer }) => request
                .header(HOST, url.authority().map_or("", |host| host.as_str()))
                .header(AUTHORIZATION, bearer),
        };
        let response = connection
            .send(request.body(body).map_err(Error::misuse)?)
            .map_err(|error| self.lost(error))?;
        let status = response.status;
        if status.is_success() {
            return Ok(response);
        }
        Err(match (parse::<Failure>(&self.read(response)?), self) {
            (Ok(failure), _) => failure.error,
            (Err(_), Self::Network(Endpoint { url, .. })) => Error::new(
                "protocol",
                format!("{url} answered {status}, and not as Ramet's API does"),
            )
            .hint(
                "`ramet status` on the daemon's host shows the API's URL, which is not that of S3",
            ),
            (Err(error), _) => error,
        })
    }

    fn read(&self, mut response: Response) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        response.read_to_end(&mut body).map(|_| body).map_err(|error| self.lost(error))
    }

    fn decode<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        parse(&self.read(response)?)
    }

    fn lost(&self, error: io::Error) -> Error {
        Error::new("daemon_lost", format!("the daemon did not answer: {error}"))
            .hint(format!("the request may or may not have taken effect; see {}", self.log()))
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(if body.is_empty() { b"null" } else { body })
        .map_err(|error| Error::new("protocol", error).hint(OTHER_VERSION_HINT))
        .doing("understand the daemon's answer")
}
