//! Hands the connections that a guest opens to its egress proxy.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use ramet_egress::{Egress, Pipe, Session};
use ramet_fs::Files;

use crate::Result;
use crate::link::Service;
use crate::wire::{APT_CONFIG, CERTIFICATE, PROXY_ADDRESS, Request, Stream, Tag};

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const CERTIFICATE_VARIABLES: [&str; 8] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// The `NAME=VALUE` entries that lead a guest's programs to the proxy, and have them trust it.
pub fn environment() -> impl Iterator<Item = String> {
    let proxies = PROXY_VARIABLES.map(|name| format!("{name}=http://{PROXY_ADDRESS}"));
    let local = ["no_proxy", "NO_PROXY"].map(|name| format!("{name}=localhost,127.0.0.1,::1"));
    let trust = CERTIFICATE_VARIABLES.map(|name| format!("{name}={CERTIFICATE}"));
    let others = [format!("APT_CONFIG={APT_CONFIG}"), "NODE_USE_ENV_PROXY=1".into()];
    proxies.into_iter().chain(local).chain(trust).chain(others)
}

/// Its session has ended when it has been dropped, though the link may outlive it.
pub struct Outlet {
    session: Arc<Mutex<Option<Session>>>,
    /// What the guest must trust.
    pub certificate: String,
}

impl Outlet {
    pub fn new(egress: &Arc<Egress>, branch: &Files) -> Result<Self> {
        let session = Arc::new(Mutex::new(Some(egress.session(branch)?)));
        Ok(Self { session, certificate: egress.certificate().into() })
    }

    pub fn service(&self) -> Service {
        let session = self.session.clone();
        Box::new(move |request, stream| {
            // A refused stream closes as it is dropped, which can wait for the guest: not under the lock.
            let stream = Arc::new(stream);
            if let (Request::Connect, Some(session)) = (request, &*session.lock()) {
                session.serve_pipe(Connection(stream.clone()));
            }
        })
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.session.lock().take();
    }
}

struct Connection(Arc<Stream>);

impl Pipe for Connection {
    fn accept(&self) -> io::Result<()> {
        self.0.send_number(Tag::Done, 0)
    }

    fn receive(&self) -> Option<Vec<u8>> {
        self.0.receive().filter(|message| message.tag == Tag::Bytes).map(|message| message.payload)
    }

    /// A save parks the channel, which the guest has read to its end by then.
    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.send(Tag::Bytes, bytes)
    }

    fn close(&self) {
        self.0.close();
    }
}
