//! The commands' side of the API. It blocks and needs no runtime, since starting one costs more than most requests.

pub mod job;
mod launch;
mod wire;

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::launch::{READY_FLAG, spawn_daemon};
use self::wire::{Chunks, Response};
use crate::error::{Doing, Error, Failure, Result};
use crate::store_dir::StoreDir;

/// Escapes one segment of a URL's path, or one value of its query.
pub fn escape(text: impl AsRef<[u8]>) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
    percent_encode(text.as_ref(), RESERVED).to_string()
}

/// Calls the daemon of one store, on a new connection each time.
pub struct Client {
    store: StoreDir,
    starts_daemon: bool,
}

impl Client {
    /// A client that starts the daemon when none runs.
    pub fn new(store: StoreDir) -> Self {
        Self { store, starts_daemon: true }
    }

    /// A client that fails with `no_daemon` when none runs.
    pub fn without_start(&self) -> Self {
        Self { store: self.store.clone(), starts_daemon: false }
    }

    pub fn store(&self) -> &StoreDir {
        &self.store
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
        let mut stream = self.connect()?;
        let head = wire::head(method, url, &format!("Content-Length: {}", body.len()));
        // A daemon that hangs up early has said why in its response.
        let _ = stream.write_all(&[head.as_bytes(), body].concat());
        self.receive(stream)
    }

    /// Streams what `produce` writes as the request's body. If it fails, the daemon sees a broken stream.
    pub fn upload<T: DeserializeOwned>(
        &self,
        method: &str,
        url: &str,
        produce: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<T> {
        let mut stream = self.connect()?;
        let head = wire::head(method, url, "Transfer-Encoding: chunked");
        stream.write_all(head.as_bytes()).map_err(|error| self.lost(error))?;
        let mut chunks = Chunks::new(&stream);
        let sent = produce(&mut chunks).and_then(|()| Ok(chunks.finish()?));
        if !chunks.was_cut_off() {
            sent?;
        }
        self.decode(self.receive(stream)?)
    }

    /// Posts what `produce` writes, on a thread of its own, while the caller reads the response.
    pub fn converse(
        &self,
        url: &str,
        produce: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) -> Result<Response> {
        let mut stream = self.connect()?;
        let head = wire::head("POST", url, "Transfer-Encoding: chunked");
        let writer = stream
            .write_all(head.as_bytes())
            .and_then(|()| stream.try_clone())
            .map_err(|error| self.lost(error))?;
        std::thread::spawn(move || {
            let mut chunks = Chunks::new(&writer);
            produce(&mut chunks).and_then(|()| chunks.finish())
        });
        self.receive(stream)
    }

    /// A connection to the daemon.
    pub fn connect(&self) -> Result<UnixStream> {
        match launch::connect(&self.store)? {
            Some(stream) => Ok(stream),
            None if self.starts_daemon => launch::start_and_connect(&self.store),
            None => Err(Error::new(
                "no_daemon",
                format!("no daemon runs on {}", self.store.path().display()),
            )
            .hint("start one with `ramet serve --detach`")),
        }
    }

    fn receive(&self, stream: UnixStream) -> Result<Response> {
        let response = Response::read(stream).map_err(|error| self.lost(error))?;
        if response.status < 400 {
            return Ok(response);
        }
        Err(self.decode::<Failure>(response)?.error)
    }

    fn decode<T: DeserializeOwned>(&self, mut response: Response) -> Result<T> {
        let mut body = Vec::new();
        response.read_to_end(&mut body).map_err(|error| self.lost(error))?;
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
            .map_err(|error| Error::new("protocol", error).hint(crate::api::OTHER_VERSION_HINT))
            .doing("understand the daemon's answer")
    }

    fn lost(&self, error: io::Error) -> Error {
        Error::new("daemon_lost", format!("the daemon did not answer: {error}")).hint(format!(
            "the request may or may not have taken effect; see {}",
            self.store.log().display()
        ))
    }
}
